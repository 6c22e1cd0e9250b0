"""Select and run the registered studies for a set of runs, for both the explorer and the report."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, build_unknown_name_error
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.key_names import ARGUMENT_PREFIX
from perfgrove.model.design.labels import is_blob
from perfgrove.model.design.values import encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.result import Result
from perfgrove.render.charts.embed import SerializedFigure, serialize_figure
from perfgrove.studies import registry
from perfgrove.studies.registry import RunSummary, Study

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.roofs import Roofs

ScalingKind = Literal["strong", "weak"]

TABLE_REFERENCE = re.compile(r"`(\w+)` table \(--show \1\)")
"""How a finding refers to another table of its result."""
MAX_TREE_COLUMNS = 8
"""The number of configurations that fit beside a tree on a laptop's screen."""
_MAX_MAIN_PARAMETERS = 8


@dataclass(frozen=True)
class StudyRequest:
    """A study and the keyword arguments to call it with.

    Attributes:
        has_baseline: Whether a baseline GraphFrame is the first argument.
        is_required: Whether the user supplied an input for this study, so that its failure is an error.
    """

    study: Study
    options: Mapping[str, object]
    has_baseline: bool = False
    is_required: bool = False

    def run_study(self, gf: GraphFrame, baseline: GraphFrame | None = None) -> Any:
        frames = [baseline, gf] if self.has_baseline else [gf]
        return self.study.load_function()(*frames, **self.options)

    def run_if_applicable(self, gf: GraphFrame, baseline: GraphFrame | None) -> Result | PerfgroveError:
        """Return the result or, if an optional study does not apply, the error that says why."""
        if self.is_required:
            return self.run_study(gf, baseline)
        try:
            return self.run_study(gf, baseline)
        except PerfgroveError as error:
            # A gate also refuses sides that can be compared, such as two rank counts. Its error is displayed.
            if isinstance(error, NotApplicableError) or self.study.kind == "gate":
                return error
            raise


class StudySelector:
    """Builds a request for each study that is relevant to `gf`.

    Args:
        scaling: The kind of scaling, or None to infer it from the runs.
        roofs: The roofs, or their file, for the studies with a `roofs` parameter.
    """

    def __init__(
        self,
        gf: GraphFrame,
        scaling: ScalingKind | None = None,
        roofs: Roofs | str | os.PathLike[str] | None = None,
    ) -> None:
        if scaling not in (None, *get_args(ScalingKind)):
            raise build_unknown_name_error("kind of scaling", scaling, get_args(ScalingKind))
        arguments = {
            "scaling": scaling,
            "roofs": os.fspath(roofs) if isinstance(roofs, os.PathLike) else roofs,
        }
        self._user_arguments = {name: value for name, value in arguments.items() if value is not None}
        groups = group_configurations(gf)
        self._runs = RunSummary(len(groups), int(groups.run_counts.max()), list(groups.table.columns))
        self._studies = [
            (study, inspect.signature(study.load_function()).parameters)
            for study in registry.STUDIES
            if study.is_relevant(self._runs)
        ]

    def build_requests(
        self, has_baseline: bool, split_options: Mapping[str, object], **options: object
    ) -> list[StudyRequest]:
        """Return a request for each callable study, with those `options` that it accepts.

        A comparison or gate needs either a baseline GraphFrame or `split_options`: the `by` and
        `baseline` arguments that split one GraphFrame into two sides.
        """
        requests = []
        for study, parameters in self._studies:
            user_options = _filter_options(study, self._user_arguments, parameters)
            study_options = {
                **study.get_default_options(self._runs),
                **user_options,
                **_filter_options(study, options, parameters),
            }
            if any(
                parameter.kind == parameter.KEYWORD_ONLY and parameter.default is parameter.empty
                for name, parameter in parameters.items()
                if name not in study_options
            ):
                continue
            if study.kind == "analysis":
                requests.append(StudyRequest(study, study_options, is_required=bool(user_options)))
            elif has_baseline:
                is_required = study.kind == "comparison"
                requests.append(
                    StudyRequest(study, study_options, has_baseline=True, is_required=is_required)
                )
            elif split_options and split_options.keys() <= parameters.keys():
                requests.append(StudyRequest(study, {**split_options, **study_options}))
        return requests


def _filter_options(
    study: Study, options: Mapping[str, object], parameters: Mapping[str, inspect.Parameter]
) -> dict[str, object]:
    renamed = {study.parameter_names.get(name, name): value for name, value in options.items()}
    return {name: value for name, value in renamed.items() if name in parameters}


def select_main_parameters(groups: Configurations) -> list[str]:
    """Return the few parameters by which a reader would choose among `groups`, label keys first.

    Omitted are a key that most runs lack, and one that divides the runs as an earlier key does.
    """
    other_keys = [key for key in groups.parameter_keys if not key.startswith(ARGUMENT_PREFIX)]
    main_keys: list[str] = []
    partitions = set()
    for key in dict.fromkeys([*groups.label_keys, *other_keys]):
        codes = encode_values(groups.table[key])
        is_common = float(np.average(codes >= 0, weights=groups.run_counts)) >= 0.5
        if key in groups.label_keys:
            # A key that only some runs have can still be the one that distinguishes them.
            is_eligible = is_common or float(np.mean(codes >= 0)) >= 0.1
        else:
            is_eligible = is_common and codes.max() > 0 and not any(map(is_blob, groups.table[key].unique()))
        if is_eligible and (partition := pd.factorize(codes)[0].tobytes()) not in partitions:
            partitions.add(partition)
            main_keys.append(key)
            if len(main_keys) == _MAX_MAIN_PARAMETERS:
                break
    return main_keys


def build_optional_chart(draw_figure: Callable[[], Figure], heading: str = "") -> SerializedFigure | None:
    """Return the serialized figure, or None if the chart does not apply."""
    try:
        return serialize_figure(draw_figure(), heading)
    except NotApplicableError:
        return None
