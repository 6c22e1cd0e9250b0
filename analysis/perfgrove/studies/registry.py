"""The registered studies. This module imports none of them, nor pandas, so that start-up is fast."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

StudyKind = Literal["analysis", "comparison", "gate"]
"""An analysis takes one GraphFrame. A comparison or a gate takes a baseline, then a candidate."""


class RunSummary(NamedTuple):
    """The properties of a set of runs from which the explorer and the report select studies."""

    configuration_count: int
    max_repeat_count: int
    varying_keys: Collection[str]


class Study(NamedTuple):
    """A registry entry.

    Attributes:
        name: The name of the function in `module`, of `pg.NAME` and of the command.
        module: The module, which is imported on first use.
        title: The title of the explorer's tab and of the report's section.
        kind: Which inputs the function takes. A gate's title states a verdict.
        is_relevant: Whether the explorer and the report call the study. It may still raise
            NotApplicableError.
        get_default_options: The keyword arguments that the explorer and the report pass.
        parameter_names: The parameter that receives an argument of `pg.explore` and `pg.report`,
            where the two names differ.
        accepts_dataset: Whether the analysis also takes a Dataset, so that its command scans large inputs.
    """

    name: str
    module: str
    title: str
    kind: StudyKind = "analysis"
    is_relevant: Callable[[RunSummary], bool] = lambda runs: True
    get_default_options: Callable[[RunSummary], Mapping[str, object]] = lambda runs: {}
    parameter_names: Mapping[str, str] = {}
    accepts_dataset: bool = False

    def load_function(self) -> Callable[..., Any]:
        return getattr(importlib.import_module(self.module), self.name)


def _get_scaling_options(runs: RunSummary) -> dict[str, str]:
    is_thread_scaling = "threads" in runs.varying_keys and "ranks" not in runs.varying_keys
    return {"over": "threads"} if is_thread_scaling else {}


STUDIES = (
    Study("check", "perfgrove.studies.check.study", "Regressions", kind="gate"),
    Study(
        "design", "perfgrove.studies.design", "Design", is_relevant=lambda runs: runs.configuration_count > 1
    ),
    Study("compare", "perfgrove.studies.compare.study", "Changes", kind="comparison"),
    Study("hotspots", "perfgrove.studies.hotspots", "Hotspots", accepts_dataset=True),
    Study("overhead", "perfgrove.studies.overhead.study", "Overhead"),
    Study("imbalance", "perfgrove.studies.imbalance", "Imbalance"),
    Study("roofline", "perfgrove.studies.roofline.study", "Roofline"),
    Study(
        "scaling",
        "perfgrove.studies.scaling.study",
        "Scaling",
        get_default_options=_get_scaling_options,
        parameter_names={"scaling": "kind"},
    ),
    Study("tunings", "perfgrove.studies.tunings", "Tunings"),
    Study("saturation", "perfgrove.studies.saturation.study", "Saturation"),
    # The explorer and the report have the roofs of one machine, and this study needs those of each.
    Study("portability", "perfgrove.studies.portability.study", "Portability", parameter_names={"roofs": ""}),
    Study("history", "perfgrove.studies.history.study", "History"),
    Study("rates", "perfgrove.studies.rates", "Rates"),
    Study("mix", "perfgrove.studies.mix", "Instruction mix"),
    Study(
        "stats",
        "perfgrove.studies.stats",
        "Repeats",
        is_relevant=lambda runs: runs.max_repeat_count > 1,
        accepts_dataset=True,
    ),
    Study("topdown", "perfgrove.studies.topdown.study", "Top-down"),
    Study(
        "clusters",
        "perfgrove.studies.clusters.study",
        "Clusters",
        get_default_options=lambda runs: {"of": "regions"},
    ),
)
"""In the order of the explorer's tabs and the report's sections."""

STUDY_MODULES = {study.name: study.module for study in STUDIES}


def get_study_names() -> list[str]:
    return [study.name for study in STUDIES]


def get_study(name: str) -> Study:
    return STUDIES[get_study_names().index(name)]
