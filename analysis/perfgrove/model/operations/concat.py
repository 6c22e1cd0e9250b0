"""Concatenate GraphFrames over the union of their call trees."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.builder import build_row_table
from perfgrove.model.calltree import PATH_ONLY, PathInterner
from perfgrove.model.design.assignment import assign_roles
from perfgrove.model.design.roles import get_fixed_roles
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import order_run_columns
from perfgrove.model.metrics import ROW_KEYS, STANDARD_METRICS, Metric, build_metric_table, parse_metric_table
from perfgrove.model.operations.derived_metrics import recompute_formulas
from perfgrove.model.operations.expression import Expression
from perfgrove.model.ownership import detach_tables
from perfgrove.model.rollup import encode_tree_keys, get_rank_numbers, to_nullable
from perfgrove.utils.arrays import Ints
from perfgrove.utils.notes import deduplicate_notes


def concat(frames: Iterable[GraphFrame]) -> GraphFrame:
    """Concatenate the runs of several GraphFrames, matching nodes by call path.

    A metric whose unit or scope differs between the frames is kept separate, as `name [unit]`.

    Args:
        frames: The GraphFrames, in the order that their runs should have.

    Returns:
        A new GraphFrame with all runs.

    Raises:
        PerfgroveError: `frames` is empty, or an element is not a GraphFrame.
    """
    frames = [frames] if isinstance(frames, GraphFrame) else list(frames)
    if not all(isinstance(frame, GraphFrame) for frame in frames):
        raise PerfgroveError("concat takes a list of graph-frames; pg.read takes a list of files")
    if not frames:
        raise PerfgroveError("there is nothing to concatenate")
    return (
        detach_tables(frames[0], frames[0])
        if len(frames) == 1
        else assign_roles(concat_in_order(frames, None))
    )


def concat_frames(frames: Iterable[GraphFrame]) -> GraphFrame:
    """Concatenate without assigning roles, for a caller that adds more runs or assigns them itself."""
    frames = list(frames)
    if not frames:
        raise PerfgroveError("there is nothing to concatenate")
    return frames[0] if len(frames) == 1 else concat_in_order(frames, None)


def concat_in_order(frames: Sequence[GraphFrame], sort_key: Ints | None) -> GraphFrame:
    """Concatenate `frames`, and sort the runs stably by `sort_key`, which has one entry per run."""
    starts = np.cumsum([0, *(len(frame.runs) for frame in frames)])
    order = np.arange(starts[-1]) if sort_key is None else np.argsort(sort_key, kind="stable")
    run_map = np.argsort(order)
    paths = PathInterner()
    path_ids = [paths.add_nodes(frame.nodes) for frame in frames]
    nodes, row_of_path = paths.build_nodes(np.arange(len(paths)))
    if any(PATH_ONLY in frame.nodes for frame in frames):
        rows = [
            row_of_path[ids[:-1]][frame.is_path_only] for frame, ids in zip(frames, path_ids, strict=True)
        ]
        nodes[PATH_ONLY] = np.bincount(np.concatenate(rows), minlength=len(nodes)) > 0
    metrics, renames = reconcile_metrics([parse_metric_table(frame.metrics) for frame in frames])

    def concat_attribute(attribute: str) -> pd.DataFrame | None:
        parts = [
            (table, row_of_path[ids], run_map[start : start + len(frame.runs)], rename)
            for frame, ids, start, rename in zip(frames, path_ids, starts, renames, strict=False)
            if (table := getattr(frame, attribute)) is not None
        ]
        return _concat_row_tables(parts, len(nodes), by_node=attribute == "data") if parts else None

    data = concat_attribute("data")
    assert data is not None
    runs = concat_run_tables([frame.runs for frame in frames])
    merged = GraphFrame(
        nodes=nodes,
        runs=order_run_columns(runs if sort_key is None else runs.take(order)),
        data=pd.DataFrame({name: data[name] for name in (*ROW_KEYS, *metrics)}, copy=False),
        metrics=build_metric_table(metrics.values()),
        notes=tuple(deduplicate_notes(note for frame in frames for note in frame.notes)),
        threads=concat_attribute("threads"),
        series=concat_attribute("series"),
        inputs=frozenset().union(*(frame.inputs for frame in frames)),
        role_assignments=get_fixed_roles(*(frame.role_assignments for frame in frames)),
    )
    return recompute_formulas(merged)


def reconcile_metrics(
    metrics_by_frame: list[dict[str, Metric]],
) -> tuple[dict[str, Metric], list[dict[str, str]]]:
    """Return the merged metric definitions, and the column renames for each frame."""
    definitions_by_name: dict[str, list[Metric]] = {}
    for metric in dict.fromkeys(metric for metrics in metrics_by_frame for metric in metrics.values()):
        definitions_by_name.setdefault(metric.name, []).append(metric)
    new_names = {}
    for name, definitions in definitions_by_name.items():
        for metric in definitions if len(definitions) > 1 else ():
            differences = [
                getattr(metric, field) or f"no {field}"
                for field in Metric._fields[1:]
                if len({getattr(definition, field) for definition in definitions}) > 1
            ]
            if metric != STANDARD_METRICS.get(name):
                new_names[metric] = f"{name} [{', '.join(differences)}]"
    renames = [
        {metric.name: new_names[metric] for metric in metrics.values() if metric in new_names}
        for metrics in metrics_by_frame
    ]
    merged: dict[str, Metric] = {}
    for metrics, rename in zip(metrics_by_frame, renames, strict=True):
        for metric in metrics.values():
            name = rename.get(metric.name, metric.name)
            if name not in merged:
                merged[name] = metric._replace(name=name, source=rename.get(metric.source, metric.source))
    renamed = {metric.name for metric in new_names}
    for name, metric in merged.items():
        # A formula whose input now means different things in different runs can only keep its values.
        if metric.merge == "formula" and not renamed.isdisjoint(Expression(metric.source).names):
            merged[name] = metric._replace(merge="none", source="")
    return {name: merged[name] for name in STANDARD_METRICS if name in merged} | merged, renames


def _concat_row_tables(
    parts: Sequence[tuple[pd.DataFrame, Ints, Ints, dict[str, str]]], node_count: int, by_node: bool
) -> pd.DataFrame:
    """Concatenate row tables one column at a time, to limit peak memory.

    Each of `parts` is a table, its node index map, its run index map and its column renames.
    """
    node = np.concatenate(
        [rows[table["node"].to_numpy(np.int32, na_value=-1)] for table, rows, _, _ in parts]
    )
    run = np.concatenate([runs[table["run"].to_numpy()] for table, _, runs, _ in parts])
    rank = np.concatenate([get_rank_numbers(table) for table, *_ in parts])
    key = encode_tree_keys(run, rank) * node_count + node if by_node else run
    order: slice | Ints = slice(None) if (key[1:] >= key[:-1]).all() else np.argsort(key, kind="stable")
    columns = {"node": node[order], "run": run[order], "rank": rank[order]}
    arrays = [
        {rename.get(name, name): table[name].to_numpy() for name in table.columns if name not in ROW_KEYS}
        for table, _, _, rename in parts
    ]
    for name in dict.fromkeys(name for part in arrays for name in part):
        pieces = [
            part[name] if name in part else np.full(len(table), np.nan)
            for part, (table, *_) in zip(arrays, parts, strict=True)
        ]
        columns[name] = np.concatenate(pieces)[order]
    table = build_row_table(columns)
    if isinstance(parts[0][0]["node"].dtype, pd.Int32Dtype):
        table["node"] = to_nullable(columns["node"])
    return table


def concat_run_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate `runs` tables. A key that is absent from some of them keeps its type."""
    starts = np.cumsum([0, *map(len, tables)])
    pieces: dict[str, list[tuple[int, pd.Series]]] = {}
    for start, table in zip(starts, tables, strict=False):
        for key, column in table.items():
            pieces.setdefault(str(key), []).append((start, column))
    columns: dict[str, pd.Series] = {}
    for key, parts in pieces.items():
        dtype = parts[0][1].dtype
        if isinstance(dtype, np.dtype) and all(column.dtype == dtype for _, column in parts):
            # The common cases, without the overhead of pd.concat and reindex.
            if len(parts) == len(tables):
                columns[key] = pd.Series(
                    np.concatenate([c.to_numpy() for _, c in parts]), dtype=dtype, copy=False
                )
                continue
            if dtype.kind in "Of":
                values = np.full(starts[-1], np.nan, dtype)
                for start, column in parts:
                    values[start : start + len(column)] = column.to_numpy()
                columns[key] = pd.Series(values, dtype=dtype, copy=False)
                continue
        if len({column.dtype for _, column in parts}) > 1:
            parts = [(start, column) for start, column in parts if column.notna().any()] or parts[:1]
        dtype_kinds = {column.dtype.kind for _, column in parts}
        is_mixed = len(dtype_kinds) > 1 and not dtype_kinds <= set("iuf")
        merged = pd.concat(
            [part.astype(object) if is_mixed else part for _, part in parts], ignore_index=True
        )
        if len(merged) < starts[-1]:
            merged.index = pd.Index(np.concatenate([start + np.arange(len(part)) for start, part in parts]))
            nullable_dtype = {"i": "Int64", "b": "boolean"}.get(merged.dtype.kind)
            merged = (merged.astype(nullable_dtype) if nullable_dtype else merged).reindex(range(starts[-1]))
        columns[key] = merged.astype(float) if isinstance(merged.dtype, pd.Float64Dtype) else merged
    return pd.DataFrame(columns, pd.RangeIndex(starts[-1]), copy=False)
