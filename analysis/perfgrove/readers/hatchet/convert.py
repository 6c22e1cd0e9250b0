"""Convert Hatchet's graph and table to a GraphFrame."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model import callgraph
from perfgrove.model.builder import SUMMARY_RANK, build_frame
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.locations import NO_LOCATION, Location
from perfgrove.model.metadata import build_typed_table, get_numeric_column
from perfgrove.model.metrics import (
    RANKS_PRESENT,
    TIME,
    TIME_INC,
    Metric,
    build_metric_table,
    parse_metric_table,
)
from perfgrove.model.operations.derived_metrics import find_metric, recompute_formulas
from perfgrove.model.operations.expression import Expression
from perfgrove.model.privacy.ingestion import sanitize_frame
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.readers.common.caliper_metadata import add_standard_keys
from perfgrove.readers.common.rajaperf_runs import normalize_suite_runs
from perfgrove.readers.hatchet.columns import MetricColumns, read_columns
from perfgrove.readers.hatchet.export_info import read_export_info
from perfgrove.readers.hatchet.graph_table import GraphTable
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, concat_ranges
from perfgrove.utils.notes import Note


def convert_to_graphframe(
    graph: GraphTable,
    sources: list[str],
    metadata: list[dict[str, Any]],
    run_of_row: Ints,
    time_unit: str | None,
) -> GraphFrame:
    """Convert the data of Hatchet or Thicket. `run_of_row` indexes `sources` and `metadata`."""
    table = graph.table
    records = [
        {str(key): _to_metadata_scalar(value) for key, value in record.items() if key != "source"}
        for record in metadata
    ]
    runs = add_standard_keys(sources, build_typed_table(records))
    for key, dtype in read_export_info(table).date_types.items():
        # The user may have dropped the key or changed its type.
        with contextlib.suppress(KeyError, ValueError, TypeError):
            runs[key] = runs[key].astype(dtype)
    columns = read_columns(graph, time_unit, get_numeric_column(runs, "ranks")[run_of_row])
    rows: dict[str, Any] = {
        "run": run_of_row,
        **_get_rank_and_thread_columns(table, columns, runs, run_of_row),
    }

    function_of_row, caller, callee = graph.node_of_row, graph.caller, graph.callee
    names = _get_node_names(graph)
    is_measured = _find_measured_rows(columns, rows, function_of_row)
    if not is_measured.any():
        raise PerfgroveError("the table holds no measurement")
    rows = {
        name: values[is_measured]
        for name, values in ({"node": function_of_row} | rows | columns.values).items()
    }

    paths = PathInterner()
    notes: list[Note] = [*columns.notes]
    function_ids: Ints
    if (np.bincount(callee, minlength=len(names)) <= 1).all() and (caller < callee).all():
        parents = np.full(len(names), NO_NODE)
        parents[callee] = caller
        path_ids, function_ids = paths.add_tree(names, parents.tolist())[:-1], np.arange(len(names))
        rows["node"] = path_ids[rows["node"]]
    else:
        rows, (path_ids, function_ids, _) = _unfold_rows(paths, names, caller, callee, rows, columns.metrics)
        notes.append(callgraph.UNFOLDED_NOTE)
    if locations := _find_locations(graph):
        for path_id, function_id in zip(path_ids.tolist(), function_ids.tolist(), strict=True):
            paths.add_location(path_id, *locations.get(function_id, NO_LOCATION))
    order = np.argsort(rows["node"], kind="stable")
    gf = build_frame(
        paths, {name: values[order] for name, values in rows.items()}, runs, columns.metrics.values(), notes
    )
    gf = sanitize_frame(gf)
    if columns.is_exported or gf.is_kernel.any():
        return _recompute_valid_formulas(gf)
    return normalize_suite_runs(gf)


def _to_metadata_scalar(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(str, value))}]"
    if not pd.api.types.is_scalar(value):
        return str(value)
    if pd.isna(value):
        return None
    return value.item() if isinstance(value, np.number | np.bool_) else value


def _get_rank_and_thread_columns(
    table: pd.DataFrame, columns: MetricColumns, runs: pd.DataFrame, run_of_row: Ints
) -> dict[str, Ints]:
    keys = {}
    if "thread" in table.index.names:
        keys["thread"] = pd.factorize(table.index.get_level_values("thread"), sort=True)[0]
    if "rank" not in table.index.names:
        is_summary = RANKS_PRESENT in columns.values or f"{TIME_INC} max" in columns.values
        return keys | {
            "rank": np.where(
                is_summary | (get_numeric_column(runs, "ranks")[run_of_row] > 1), SUMMARY_RANK, 0
            )
        }
    rank = table.index.get_level_values("rank").to_numpy(float)
    if not ((rank >= 0) & (rank < MAX_RANKS) & (rank % 1 == 0)).all():
        raise PerfgroveError(f"a rank must be a non-negative integer below {MAX_RANKS:,}")
    return keys | {"rank": rank.astype(np.int64)}


def _get_node_values(graph: GraphTable, key: str) -> list[Any]:
    """Return an attribute of each node: from its frame or, as for HPCToolkit's loops, from the table."""
    values = [frame.get(key) for frame in graph.frames]
    if key in graph.table and not all(values):
        table_values = graph.table[key].groupby(graph.node_of_row).first().dropna().to_dict()
        return [value or table_values.get(index) for index, value in enumerate(values)]
    return values


def _get_node_names(graph: GraphTable) -> list[str]:
    names = _get_node_values(graph, "name")
    if all(names):
        return list(map(str, names))
    return [
        str(name or {key: str(value) for key, value in sorted(frame.items())})
        for name, frame in zip(names, graph.frames, strict=True)
    ]


def _find_locations(graph: GraphTable) -> dict[int, Location]:
    """Return the location of each node that has one. Placeholders are like `<unknown file>` and `~`."""
    if not any(files := _get_node_values(graph, "file")):
        return {}
    lines = pd.to_numeric(pd.Series(_get_node_values(graph, "line"), dtype=object), errors="coerce")
    line_numbers = np.where((lines > 0) & (lines < 2**31), lines, 0).astype(np.int64).tolist()
    return {
        index: (file, line)
        for index, (file, line) in enumerate(zip(files, line_numbers, strict=True))
        if isinstance(file, str) and not file.startswith(("<", "~"))
    }


def _find_measured_rows(columns: MetricColumns, rows: dict[str, Any], function_of_row: Ints) -> Mask:
    """Return a mask that excludes padding: NaN for a profile and 0 for a rank that lacks the node."""
    is_present = np.any([~np.isnan(values) for values in columns.values.values()], axis=0)
    is_nonzero = np.any([np.nan_to_num(values) != 0 for values in columns.values.values()], axis=0)
    groups = Groups(rows["run"].astype(np.int64) * (function_of_row.max(initial=0) + 1) + function_of_row)
    return is_nonzero | (
        is_present & (groups.combine(is_nonzero.astype(float), "max") == 0)[groups.get_ids()]
    )


def _unfold_rows(
    paths: PathInterner,
    names: list[str],
    caller: Ints,
    callee: Ints,
    rows: dict[str, Any],
    metrics: dict[str, Metric],
) -> tuple[dict[str, Any], callgraph.UnfoldedGraph]:
    """Unfold a call graph into a tree. Hatchet has no edge weights, so callers' inclusive values serve."""
    additive_names = [name for name in rows if name in metrics and metrics[name].merge == "sum"]
    if not additive_names:
        raise PerfgroveError("a call graph needs an exclusive metric to become a tree")
    cost = TIME if TIME in additive_names else additive_names[0]

    def sum_by_function(values: Floats) -> Floats:
        return np.bincount(rows["node"], np.nan_to_num(values), len(names)).astype(float)

    weight = (
        sum_by_function(rows[f"{cost} (inc)"])[caller] if f"{cost} (inc)" in rows else np.ones(len(caller))
    )
    tree = callgraph.unfold_call_graph(
        paths, names, sum_by_function(rows[cost]), caller, callee, weight[:, None]
    )
    groups = Groups(tree.function)
    copy_counts = groups.sizes[rows["node"]]
    source_rows = np.repeat(np.arange(len(copy_counts)), copy_counts)
    tree_rows = groups.order[concat_ranges(groups.starts[rows["node"]], copy_counts)]
    keys = {name: rows[name][source_rows] for name in ("run", "rank", "thread") if name in rows}
    return (
        keys
        | {"node": tree.path[tree_rows]}
        | {name: rows[name][source_rows] * tree.share[tree_rows, 0] for name in additive_names}
    ), tree


def _recompute_valid_formulas(gf: GraphFrame) -> GraphFrame:
    """Recompute derived metrics. One whose inputs were dropped keeps its values and loses its formula."""
    metrics = parse_metric_table(gf.metrics)
    for name, metric in metrics.items():
        inputs = Expression(metric.source).names if metric.merge == "formula" else ()
        if not all(find_metric(metrics, input_name) or input_name in gf.runs for input_name in inputs):
            metrics[name] = metric._replace(merge="none", source="")
    return recompute_formulas(dataclasses.replace(gf, metrics=build_metric_table(metrics.values())))
