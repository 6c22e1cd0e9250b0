"""The `where` and `metrics` of a read, applied to each part as it is parsed and then to the whole."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.model.design.key_names import is_implied_key
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, TIME, Metric, parse_metric_table
from perfgrove.model.operations.concat import concat_run_tables
from perfgrove.model.operations.derived_metrics import find_metric
from perfgrove.model.operations.projection import list_required_metrics, select_metrics
from perfgrove.model.operations.run_filter import Conditions, RunFilter
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.privacy.ingestion import sanitize_metadata
from perfgrove.readers.rank_files import list_rank_files
from perfgrove.utils.arrays import Mask

if TYPE_CHECKING:
    from perfgrove.readers.snapshot.load import Snapshot


class Omissions(NamedTuple):
    """What a part had before the selection, so that errors can name the valid choices.

    Attributes:
        values: A sample of the rejected runs, with the filter's keys.
    """

    values: pd.DataFrame
    keys: list[str]
    metric_names: list[str]


@dataclass(frozen=True)
class Selection:
    """The runs and metrics to keep. None keeps all metrics."""

    run_filter: RunFilter = field(default_factory=RunFilter)
    metric_names: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, where: Conditions, metrics: str | Iterable[str] | None) -> Selection:
        names = (metrics,) if isinstance(metrics, str) else None if metrics is None else tuple(metrics)
        if names is not None and not (names and all(isinstance(name, str) for name in names)):
            raise PerfgroveError(f"metrics takes one or more names, not {metrics!r}")
        return cls(RunFilter.parse(where), names)

    def __bool__(self) -> bool:
        return bool(self.run_filter.conditions) or self.metric_names is not None

    @property
    def needs_all_runs(self) -> bool:
        """Whether the filter uses a key that exists only once the runs of all files are related."""
        return any(map(is_implied_key, self.run_filter.keys))

    def without_filter(self) -> Selection:
        return replace(self, run_filter=RunFilter())

    def list_metrics_to_read(self, definitions: Mapping[str, Metric]) -> list[str]:
        """Return the selected metrics, and those that identify copies and unlike repeats."""
        if self.metric_names is None or definitions.keys().isdisjoint((TIME, GPU_TIME)):
            return list(definitions)
        return list_required_metrics(definitions, [*self.metric_names, TIME, GPU_TIME, "ProblemSize"])

    def match_snapshot(self, snapshot: Snapshot) -> tuple[Mask, Omissions]:
        runs = snapshot.read_runs(self.run_filter.keys)
        keep = self.run_filter.match_part(runs)
        return keep, Omissions(
            self.run_filter.sample_values(runs, ~keep), snapshot.run_keys, list(snapshot.metrics)
        )

    def load_snapshot(self, path: str) -> tuple[GraphFrame | None, Omissions]:
        """Return the selected part of a snapshot, or None if no run matches."""
        from perfgrove.readers.snapshot.load import open_snapshot

        with open_snapshot(path) as snapshot:
            keep, omissions = self.match_snapshot(snapshot)
            gf = snapshot.load(keep, self.list_metrics_to_read(snapshot.metrics)) if keep.any() else None
        return gf, omissions

    def filter_part(self, gf: GraphFrame) -> tuple[GraphFrame | None, Omissions]:
        """Return the selected part of the runs that one job parsed, or None if no run matches."""
        keep = self.run_filter.match_part(gf.runs)
        # The metadata of a per-rank file changes when it is merged with the rest of its job.
        if len(rank_files := list_rank_files(gf, ~keep)):
            keep[rank_files["run"]] = True
        omissions = Omissions(
            self.run_filter.sample_values(gf.runs, ~keep), list(gf.runs.columns), list(gf.metrics.index)
        )
        gf = select_metrics(gf, self.list_metrics_to_read(parse_metric_table(gf.metrics)))
        return filter_runs(gf, keep) if keep.any() else None, omissions

    def match_runs(self, runs: pd.DataFrame, omissions: Sequence[Omissions]) -> Mask:
        """Return the mask of the matching `runs`, or raise the error that a filter on all runs would."""
        if not self.run_filter.conditions:
            return np.ones(len(runs), bool)
        keys = self.run_filter.keys
        known_keys = dict.fromkeys([*runs.columns, *(key for part in omissions for key in part.keys)])
        for key in keys:
            if key not in known_keys:
                raise build_unknown_name_error("metadata key", key, known_keys)
        table = runs[runs.columns.intersection(keys)]
        if rejected := [part.values for part in omissions if len(part.values)]:
            table = concat_run_tables([table, sanitize_metadata(concat_run_tables(rejected))])
        keep = self.run_filter.match(table.reindex(columns=keys))[: len(runs)]
        if not keep.any():
            raise PerfgroveError("no run matches where")
        return keep

    def apply(self, gf: GraphFrame, omissions: Sequence[Omissions]) -> GraphFrame:
        """Return exactly the selected runs and metrics of the merged parts."""
        gf = filter_runs(gf, self.match_runs(gf.runs, omissions))
        gf = replace(gf, filters=tuple(map(str, self.run_filter.conditions)))
        if self.metric_names is None:
            return gf
        self.validate_metrics(parse_metric_table(gf.metrics), omissions)
        return select_metrics(gf, self.metric_names)

    def validate_metrics(self, definitions: Mapping[str, Metric], omissions: Sequence[Omissions]) -> None:
        """Raise PerfgroveError unless the selected runs, which have `definitions`, have every metric."""
        for name in self.metric_names or ():
            if find_metric(definitions, name) is None:
                known_names = [*definitions, *(known for part in omissions for known in part.metric_names)]
                if name in known_names:
                    raise PerfgroveError(f"none of the selected runs has the metric {name!r}")
                raise build_unknown_name_error("metric", name, known_names)
