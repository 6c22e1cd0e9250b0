"""Build a validated GraphFrame from parsed records."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import format_count
from perfgrove.model import size_limits
from perfgrove.model.calltree import PathInterner
from perfgrove.model.consistency import find_mismatched_rows, format_mismatch_note
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import build_run_table, get_rank_counts
from perfgrove.model.metrics import (
    ELAPSED,
    ROW_KEYS,
    STANDARD_METRICS,
    TIME,
    TIME_INC,
    TIME_OUTSIDE_REGIONS,
    Metric,
    build_metric_table,
)
from perfgrove.model.rollup import Forest, encode_tree_keys, to_nullable
from perfgrove.utils.arrays import Floats, Groups, Ints
from perfgrove.utils.notes import Note

SUMMARY_RANK = -1
"""The rank of a row that holds all-rank means."""

Columns = dict[str, Floats]


def build_frame(
    paths: PathInterner,
    rows: Mapping[str, Any],
    runs: pd.DataFrame | Sequence[Mapping[str, Any]],
    metrics: Iterable[Metric] = (),
    notes: Iterable[Note] = (),
    series: Mapping[str, Any] | None = None,
) -> GraphFrame:
    """Build a GraphFrame from a reader's records.

    Records with the same node, run and rank are merged by each metric's merge rule, and a parent without a
    record gets a row. The missing one of an exclusive and inclusive pair of totals is derived. If both are
    given and inconsistent, a note is added.

    Args:
        paths: The call paths that `rows` refers to, with any source locations (`paths.add_location`).
        rows: Columns of equal length: `node` (an id from `paths`, or NO_NODE for time outside all regions),
            optionally `run` and `rank` (0 by default; SUMMARY_RANK for means over all ranks) and `thread`,
            and one per metric.
        runs: A row of metadata per run, including `source`.
        metrics: The definitions of the non-standard metric columns.
        notes: The reader's notes.
        series: Rows per time step, with `node`, `run`, `rank` and `step`. They are not merged.
    """
    path_ids = np.asarray(rows["node"], np.int64)
    run = np.broadcast_to(np.asarray(rows.get("run", 0), np.int64), path_ids.shape)
    rank = np.broadcast_to(np.asarray(rows.get("rank", 0), np.int64), path_ids.shape)
    columns = {
        name: np.asarray(values, np.float64)
        for name, values in rows.items()
        if name not in (*ROW_KEYS, "thread")
    }
    metrics_by_name = _resolve_metrics(columns, metrics)
    run_table = build_run_table(runs, run, rank)
    size_limits.check_ranks(run_table)
    if TIME_OUTSIDE_REGIONS not in run_table:
        run_table[TIME_OUTSIDE_REGIONS] = _compute_outside_time(run_table, path_ids, run, rank, columns)

    has_path = path_ids >= 0
    nodes, row_of_path = paths.build_nodes(path_ids[has_path])
    size_limits.check_tree(nodes, run_table, row_of_path[path_ids[has_path]], run[has_path])
    key_columns = {"run": run[has_path], "rank": rank[has_path]}
    node = row_of_path[path_ids[has_path]]
    if not has_path.all():
        columns = {name: values[has_path] for name, values in columns.items()}
    tree_keys = encode_tree_keys(key_columns["run"], key_columns["rank"])

    threads = None
    if "thread" in rows:
        thread = np.asarray(rows["thread"], np.int64)[has_path]
        thread_keys = Groups(
            tree_keys * (len(thread) + 1) + np.unique(thread, return_inverse=True)[1]
        ).get_ids()
        threads, _ = _merge_records(
            nodes, run_table, node, thread_keys, {**key_columns, "thread": thread}, columns, metrics_by_name
        )
    data, merge_notes = _merge_records(
        nodes, run_table, node, tree_keys, key_columns, columns, metrics_by_name
    )
    if threads is not None and TIME_INC in threads and ELAPSED not in data:
        row_keys = encode_tree_keys(threads["run"], threads["rank"]) * len(nodes) + threads["node"]
        data[ELAPSED] = Groups(row_keys).combine(threads[TIME_INC], "max")
        metrics_by_name[ELAPSED] = STANDARD_METRICS[ELAPSED]

    names = [name for name in STANDARD_METRICS if name in metrics_by_name] + [
        name for name in metrics_by_name if name not in STANDARD_METRICS
    ]
    return GraphFrame(
        nodes=nodes,
        runs=run_table,
        data=build_row_table({name: data[name] for name in (*ROW_KEYS, *names)}),
        metrics=build_metric_table(metrics_by_name[name] for name in names),
        notes=(*notes, *merge_notes),
        threads=None if threads is None else build_row_table(threads),
        series=None if series is None else _build_series_table(series, row_of_path),
    )


def build_row_table(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return `columns` as a DataFrame with the key dtypes of `gf.data`, without copying the metrics."""
    keys = {
        "node": columns["node"].astype(np.int32, copy=False),
        "run": columns["run"].astype(np.int32, copy=False),
        "rank": to_nullable(columns["rank"]),
    }
    return pd.DataFrame({**keys, **columns, **keys}, copy=False)


def _resolve_metrics(columns: Columns, metrics: Iterable[Metric]) -> dict[str, Metric]:
    """Return the metric of each column, and the missing one of each exclusive and inclusive pair."""
    definitions = STANDARD_METRICS | {metric.name: metric for metric in metrics}
    metrics_by_name = {name: definitions[name] for name in columns}
    for metric in definitions.values():
        if (
            metric.merge == "subtree"
            and metric.source
            and metrics_by_name.keys() & {metric.name, metric.source}
        ):
            metrics_by_name[metric.source] = definitions.get(
                metric.source, Metric(metric.source, metric.unit)
            )
            metrics_by_name[metric.name] = metric
    return metrics_by_name


def _compute_outside_time(
    runs: pd.DataFrame, path_ids: Ints, run: Ints, rank: Ints, columns: Columns
) -> Floats:
    """Return, per run, the mean over ranks of the host time in records without a call path."""
    outside_time = np.full(len(runs), np.nan)
    time = columns.get(TIME, columns.get(TIME_INC))
    if time is not None:
        is_outside = path_ids < 0
        rank_counts = np.where(rank[is_outside] == SUMMARY_RANK, 1, get_rank_counts(runs)[run[is_outside]])
        groups = Groups(run[is_outside])
        # Without a path there are no children, so inclusive time substitutes for missing exclusive time.
        seconds = np.where(
            np.isnan(time[is_outside]), columns.get(TIME_INC, time)[is_outside], time[is_outside]
        )
        outside_time[groups.keys] = groups.combine(seconds / rank_counts, "sum")
    return outside_time


def _merge_records(
    nodes: pd.DataFrame,
    runs: pd.DataFrame,
    node: Ints,
    tree_keys: Ints,
    key_columns: Mapping[str, Ints],
    columns: Columns,
    metrics_by_name: dict[str, Metric],
) -> tuple[dict[str, Any], list[Note]]:
    """Return one row per node of each tree, and notes on inconsistent values."""
    groups = Groups(tree_keys * len(nodes) + node)
    measured_forest = Forest(nodes, groups.keys)
    forest = measured_forest.add_ancestors()
    merged = {
        name: groups.combine(values, metrics_by_name[name].same_node_rule) for name, values in columns.items()
    }
    record_of_row = groups.first_rows
    if forest is not measured_forest:
        indices = np.searchsorted(forest.keys, groups.keys)
        for name, values in merged.items():
            merged[name] = np.full(len(forest.keys), np.nan)
            merged[name][indices] = values
        record_of_row = record_of_row[np.searchsorted(groups.keys, forest.keys - forest.node)]

    notes: list[Note] = []
    all_nan = np.full(len(forest.keys), np.nan)
    for metric in metrics_by_name.values():
        if metric.merge != "subtree" or not metric.source:
            continue
        exclusive, reported_inclusive = merged.get(metric.source, all_nan), merged.get(metric.name, all_nan)
        merged[metric.name] = forest.compute_inclusive(exclusive, reported_inclusive)
        if metric.source in merged and reported_inclusive is not all_nan and not notes:
            rows, expected = find_mismatched_rows(forest, exclusive, merged[metric.name])
            if len(rows):
                source = runs["source"].iloc[key_columns["run"][record_of_row[rows[0]]]]
                node_name, reported = nodes["name"].iloc[forest.node[rows[0]]], reported_inclusive[rows[0]]
                notes.append(
                    format_mismatch_note(source, node_name, metric.name, metric.unit, reported, expected[0])
                )
        needs_exclusive = np.isnan(exclusive) & ~np.isnan(reported_inclusive)
        if needs_exclusive.any():
            derived, is_exceeded = forest.compute_exclusive(merged[metric.name])
            exclusive = np.where(needs_exclusive, derived, exclusive)
            if exceeded_count := int((is_exceeded & needs_exclusive).sum()):
                notes.append(
                    Note(
                        "children-exceed-parent",
                        f"In {format_count(exceeded_count, 'row')} the children's {metric.name!r} exceeds "
                        "their parent's, so the parent's exclusive value is missing.",
                    )
                )
        merged[metric.source] = exclusive
    return {
        "node": forest.node,
        **{name: values[record_of_row] for name, values in key_columns.items()},
        **merged,
    }, notes


def _build_series_table(series: Mapping[str, Any], row_of_path: Ints) -> pd.DataFrame:
    table = build_row_table({**series, "node": row_of_path[series["node"]]})
    table["node"] = to_nullable(table["node"].to_numpy())
    return table.sort_values(["run", "rank", "step"], kind="stable", ignore_index=True)
