"""`gf.groupby`: group runs by metadata, and merge repeats into one run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count, format_list
from perfgrove.model.builder import build_row_table
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.values import Keys, encode_values, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column, get_rank_counts, order_run_columns
from perfgrove.model.metrics import (
    RUN_REDUCTIONS,
    TIME_OUTSIDE_REGIONS,
    Metric,
    RunReduction,
    build_metric_table,
    parse_metric_table,
)
from perfgrove.model.operations import derived_metrics
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.ownership import detach_tables
from perfgrove.model.rollup import encode_tree_keys, get_rank_numbers
from perfgrove.model.suite_jobs import assign_repeats, find_pooled_suite
from perfgrove.utils.arrays import Groups, Ints, compute_group_ids
from perfgrove.utils.notes import Note

RUNS_PRESENT = Metric("runs present", "count", merge="none")


class RunGroups(Mapping[Any, GraphFrame]):
    """A mapping from metadata values to GraphFrames, in sorted order. A missing value is None.

    With several keys, the mapping's keys are tuples. The reductions merge the repeats of each group rank by
    rank, and never merge different configurations.
    """

    def __init__(self, gf: GraphFrame, by: Keys, config: Keys) -> None:
        self._gf, self._by, self._config = gf, validate_keys(gf.runs, by), config
        if not self._by:
            raise PerfgroveError("groupby needs a metadata key")
        groups = group_configurations(gf, [], by=self._by)
        self._group_of_run = groups.group_of_run
        table = groups.table.astype(object).where(groups.table.notna(), None)
        rows = table.itertuples(index=False, name=None)
        self._index_by_key = {row[0] if len(row) == 1 else row: index for index, row in enumerate(rows)}

    def __getitem__(self, key: Any) -> GraphFrame:
        if key not in self._index_by_key:
            raise _UnknownGroupError(str(build_unknown_name_error("group", key, self._index_by_key)))
        return detach_tables(filter_runs(self._gf, self._group_of_run == self._index_by_key[key]), self._gf)

    def __contains__(self, key: object) -> bool:
        return key in self._index_by_key

    def __iter__(self) -> Iterator[Any]:
        return iter(self._index_by_key)

    def __len__(self) -> int:
        return len(self._index_by_key)

    def __repr__(self) -> str:
        sizes = zip(self, np.bincount(self._group_of_run).tolist(), strict=True)
        groups = format_list((f"{key!r} ({format_count(size, 'run')})" for key, size in sizes), 12)
        return f"<Runs by {', '.join(self._by)}: {groups}>"

    def mean(self) -> GraphFrame:
        """Merge repeats by their mean.

        Returns:
            A new GraphFrame with one run per group and configuration.
        """
        return self.reduce("mean")

    def median(self) -> GraphFrame:
        """Merge repeats by their median.

        Returns:
            A new GraphFrame with one run per group and configuration.
        """
        return self.reduce("median")

    def min(self) -> GraphFrame:
        """Merge repeats by their minimum.

        Returns:
            A new GraphFrame with one run per group and configuration.
        """
        return self.reduce("min")

    def max(self) -> GraphFrame:
        """Merge repeats by their maximum.

        Returns:
            A new GraphFrame with one run per group and configuration.
        """
        return self.reduce("max")

    def reduce(self, how: RunReduction) -> GraphFrame:
        """Merge repeats.

        Args:
            how: `mean`, `median`, `min` or `max`.

        Returns:
            A new GraphFrame with one run per group and configuration.

        Raises:
            PerfgroveError: `how` or a key in `config` is unknown.
        """
        if how not in RUN_REDUCTIONS:
            raise build_unknown_name_error("reduction over runs", how, RUN_REDUCTIONS)
        gf = self._gf
        groups = group_configurations(gf, self._config, by=self._by)
        # Rows merge rank by rank, so the runs of a group must have the same ranks.
        is_summary = np.bincount(gf.data["run"], get_rank_numbers(gf.data) < 0, len(gf.runs)) > 0
        group_of_run = Groups(
            groups.group_of_run * len(gf.runs) + compute_group_ids(get_rank_counts(gf.runs), is_summary)[0]
        ).get_ids()
        notes: list[Note] = [
            Note("repeats-merged", f"Each run is the {how} of its repeats, over those that have the node.")
        ]
        notes += assign_repeats(gf, group_of_run).notes
        if (run_count := int(group_of_run.max()) + 1) > len(self):
            keys = [key for key in groups.label_keys if key not in self._by] or ["ranks"]
            notes.append(
                Note(
                    "configurations-not-merged",
                    f"Runs that differ in {format_list(keys)} are not merged: "
                    f"{run_count:,} runs, not {len(self):,}.",
                )
            )
        if gf.threads is not None or gf.series is not None:
            notes.append(
                Note("threads-and-series-dropped", "The rows per thread and per time step are dropped.")
            )
        metrics = parse_metric_table(gf.metrics) | {RUNS_PRESENT.name: RUNS_PRESENT}
        merged = GraphFrame(
            nodes=gf.nodes,
            runs=_merge_metadata(gf.runs, group_of_run, how),
            data=_merge_rows(gf, group_of_run, how),
            metrics=build_metric_table(metrics.values()),
            notes=(*gf.notes, *notes),
            inputs=gf.inputs,
            role_assignments=gf.role_assignments,
        )
        return detach_tables(derived_metrics.recompute_formulas(merged), gf)


class _UnknownGroupError(PerfgroveError, KeyError):
    """Also a KeyError, which `Mapping.get` requires."""

    __str__ = PerfgroveError.__str__


def _merge_metadata(runs: pd.DataFrame, group_of_run: Ints, how: RunReduction) -> pd.DataFrame:
    """Return one row per group, with the metadata that is constant within the group."""
    groups = Groups(group_of_run)
    first_runs = runs.take(groups.first_rows).reset_index(drop=True)
    columns = {}
    for key, column in first_runs.items():
        is_constant = ~np.isnan(groups.combine(encode_values(runs[key]).astype(float), "constant"))
        if is_constant.all():
            columns[key] = column
        elif is_constant.any():
            columns[key] = column.astype(
                {"i": "Int64", "b": "boolean"}.get(column.dtype.kind, column.dtype)
            ).where(is_constant)
    sources = zip(first_runs["source"].tolist(), groups.sizes.tolist(), strict=True)
    columns["source"] = pd.Series(
        [source if size == 1 else f"{how} of {source} and {size - 1:,} more" for source, size in sources],
        dtype=object,
    )
    columns[TIME_OUTSIDE_REGIONS] = groups.combine(get_numeric_column(runs, TIME_OUTSIDE_REGIONS), how)
    return order_run_columns(pd.DataFrame(columns))


def _merge_rows(gf: GraphFrame, group_of_run: Ints, how: RunReduction) -> pd.DataFrame:
    node, run, rank = gf.data["node"].to_numpy(), gf.data["run"].to_numpy(), get_rank_numbers(gf.data)
    group, node_count = group_of_run[run], len(gf.nodes)
    rows = Groups(encode_tree_keys(group, rank) * node_count + node)
    first_rows = Groups(run.astype(np.int64) * node_count + node).first_rows
    cell_keys, runs_with_node = np.unique(
        group[first_rows] * node_count + node[first_rows], return_counts=True
    )
    present_counts = runs_with_node[np.searchsorted(cell_keys, (group * node_count + node)[rows.first_rows])]

    suite = find_pooled_suite(gf, rows.keys, rows.sizes)
    columns = {"node": node[rows.first_rows], "run": group[rows.first_rows], "rank": rank[rows.first_rows]}
    for name, metric in parse_metric_table(gf.metrics).items():
        values = gf.data[name].to_numpy()
        if how == "mean" and metric.is_total:
            # A rank that skipped the node, in a run that has it, contributes zero.
            reduced = rows.combine(values, "sum") / np.maximum(
                rows.count_values(values) + present_counts - rows.sizes, 1
            )
        elif metric.merge == "constant":
            # A ratio, such as a top-down fraction, is constant within a run but varies between repeats.
            reduced = rows.combine(values, "constant")
            if (rows.count_values(values)[np.isnan(reduced)] > 0).any():
                reduced = np.where(np.isnan(reduced), rows.combine(values, how), reduced)
        else:
            reduced = rows.combine(values, metric.same_node_rule if metric.merge in ("min", "max") else how)
        columns[name] = (
            reduced
            if suite is None
            else suite.rebuild_partial_cells(metric, reduced, rows.combine(values, "mean"))
        )
    if suite is not None:
        present_counts = np.where(suite.is_partial, suite.repeat_counts, present_counts)
    return build_row_table(columns | {RUNS_PRESENT.name: present_counts.astype(float)})
