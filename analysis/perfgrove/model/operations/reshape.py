"""Reshape a call tree into a flat profile or an inverted (bottom-up) tree."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, format_count
from perfgrove.model.builder import build_frame, build_row_table
from perfgrove.model.calltree import NO_NODE, PATH_ONLY, PathInterner, build_node_table
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.locations import NO_LOCATION, assign_locations, merge_by_label
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import RANKS_PRESENT, build_metric_table, parse_metric_table
from perfgrove.model.operations import derived_metrics
from perfgrove.model.operations.expression import Expression
from perfgrove.model.operations.selection import match_node_filters
from perfgrove.model.path_syntax import NameMapping, Patterns
from perfgrove.model.rollup import encode_tree_keys, get_rank_numbers
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

MAX_CALLER_NODES = 250_000


def flatten_tree(gf: GraphFrame, by: NameMapping) -> GraphFrame:
    """Implement `GraphFrame.flat`, which documents the arguments."""
    gf = derived_metrics.add_inclusive_metrics(gf)
    label, names = pd.factorize(gf.nodes["name"].to_numpy())
    if by is not None:
        rename = by.get if isinstance(by, Mapping) else by
        group, names = pd.factorize(np.array([str(rename(name) or name) for name in names], object))
        label = group[label]
    is_outermost = _mark_outermost_nodes(label, gf.subtree_ends)
    metrics = [
        metric._replace(merge="overlap") if metric.merge == "subtree" else metric
        for metric in parse_metric_table(gf.metrics).values()
    ]
    notes = [
        Note(
            "flat-profile",
            f"Flat: {format_count(len(gf.nodes), 'call path')} "
            f"merged into {format_count(len(names), 'name')}.",
        )
    ]
    if gf.series is not None:
        notes.append(Note("series-dropped", "The time series is dropped."))
    nodes = build_node_table(names.tolist(), np.full(len(names), NO_NODE))
    location_of_label = merge_by_label(gf.nodes, label.tolist())
    assign_locations(nodes, [location_of_label.get(index, NO_LOCATION) for index in range(len(names))])
    if gf.is_path_only.any():
        nodes[PATH_ONLY] = np.bincount(label, ~gf.is_path_only) == 0
    merged = dataclasses.replace(
        gf,
        nodes=nodes,
        data=_merge_rows_by_label(gf, gf.data, label, is_outermost),
        metrics=build_metric_table(metrics),
        notes=(*gf.notes, *notes),
        threads=None if gf.threads is None else _merge_rows_by_label(gf, gf.threads, label, is_outermost),
        series=None,
    )
    return derived_metrics.recompute_formulas(merged)


def _mark_outermost_nodes(label: Ints, ends: Ints) -> Mask:
    """Return the mask of the nodes that have no ancestor with the same `label`."""
    order = np.argsort(label, kind="stable")
    offset = label[order].astype(np.int64) * (len(label) + 1)
    max_ends = np.maximum.accumulate(offset + ends[order])
    is_outermost = np.ones(len(label), bool)
    is_outermost[order[1:]] = max_ends[:-1] <= (offset + order)[1:]
    return is_outermost


def _merge_rows_by_label(gf: GraphFrame, rows: pd.DataFrame, label: Ints, is_outermost: Mask) -> pd.DataFrame:
    """Merge the rows with equal label, run, rank and thread. Only outermost nodes add inclusive values."""
    node, run, rank = rows["node"].to_numpy(), rows["run"].to_numpy(), get_rank_numbers(rows)
    keys = {"node": label[node], "run": run, "rank": rank}
    tree_keys = encode_tree_keys(run, rank)
    if "thread" in rows:
        keys["thread"] = rows["thread"].to_numpy()
        tree_keys = compute_group_ids(tree_keys, keys["thread"])[0]
    groups = Groups(tree_keys * len(label) + keys["node"])
    columns: dict[str, Any] = {name: values[groups.first_rows] for name, values in keys.items()}
    counts = {"exclusive": groups.sizes, "inclusive": groups.combine(is_outermost[node].astype(float), "sum")}
    for name, metric in parse_metric_table(gf.metrics).items():
        if name not in rows:
            continue
        values = rows[name].to_numpy()
        if metric.scope == "inclusive":
            values = np.where(is_outermost[node], values, np.nan)
        if metric.same_node_rule != "none":
            columns[name] = groups.combine(values, metric.same_node_rule)
            continue
        maximum = groups.combine(values, "max")
        is_derivable = counts[metric.scope] == 1
        if name == RANKS_PRESENT:
            is_derivable |= maximum == get_rank_counts(gf.runs)[columns["run"]]
        columns[name] = np.where(is_derivable, maximum, np.nan)
    return build_row_table(columns)


def invert_tree(gf: GraphFrame, pattern: Patterns, depth: int | None) -> GraphFrame:
    """Implement `GraphFrame.callers`, which documents the arguments."""
    if depth is not None and depth < 1:
        raise PerfgroveError(f"depth must be at least 1, not {depth}")
    definitions = parse_metric_table(gf.metrics)
    totals = [metric for metric in definitions.values() if metric.merge == "sum"]
    if not totals:
        raise PerfgroveError("the caller tree requires an exclusive total, and these runs have none")
    node = gf.data["node"].to_numpy()
    is_included = gf.data[[metric.name for metric in totals]].notna().any(axis=1).to_numpy()
    is_included = is_included & match_node_filters(gf, pattern, None, None, None)[node]
    if not is_included.any():
        raise PerfgroveError("these nodes have no exclusive value to attribute to their callers")
    paths, reversed_ids, truncation_depth = _reverse_paths(gf.nodes, np.unique(node[is_included]), depth)
    if location_of_name := merge_by_label(gf.nodes, gf.nodes["name"].tolist()):
        for path_id, name in enumerate(paths.names):
            paths.add_location(path_id, *location_of_name.get(name, NO_LOCATION))

    notes = [
        Note(
            "inverted-tree",
            "Callers: a root has a name's exclusive totals, and each level below splits them by caller.",
        )
    ]
    if truncation_depth:
        notes.append(
            Note("callers-truncated", f"Callers beyond level {truncation_depth} are counted in that level.")
        )
    records = {
        "node": reversed_ids[node[is_included]],
        "run": gf.data["run"].to_numpy()[is_included],
        "rank": get_rank_numbers(gf.data)[is_included],
    }
    records |= {metric.name: gf.data[metric.name].to_numpy()[is_included] for metric in totals}
    inverted = build_frame(
        paths, records, gf.runs, [*totals, *(metric.to_inclusive() for metric in totals)], [*gf.notes, *notes]
    )
    inverted = dataclasses.replace(inverted, role_assignments=gf.role_assignments, inputs=gf.inputs)
    derivable = {
        metric: np.full(len(inverted.data), np.nan)
        for metric in definitions.values()
        if metric.merge == "formula"
        and all(
            definitions[name] in totals if name in definitions else name in gf.runs
            for name in Expression(metric.source).names
        )
    }
    return derived_metrics.recompute_formulas(derived_metrics.assign_metrics(inverted, derivable))


def _reverse_paths(nodes: pd.DataFrame, starts: Ints, depth: int | None) -> tuple[PathInterner, Ints, int]:
    """Intern the reversed call path of each node in `starts`.

    Return the paths, each node's path id, and the depth at which they were truncated (0 if not).
    """
    name, parent = nodes["name"].to_numpy(), nodes["parent"].to_numpy()
    code = pd.factorize(name)[0]
    paths, path_ids = PathInterner(), np.full(len(nodes), NO_NODE)
    frontier, level = starts, 0
    while len(starts):
        if level == depth or (depth is None and len(paths) > MAX_CALLER_NODES):
            return paths, path_ids, level
        group_ids, first_rows = compute_group_ids(path_ids[starts] * len(nodes) + code[frontier])
        steps = zip(path_ids[starts[first_rows]].tolist(), name[frontier[first_rows]].tolist(), strict=True)
        path_ids[starts] = np.array([paths.add_child(*step) for step in steps])[group_ids]
        has_parent = parent[frontier] >= 0
        starts, frontier, level = starts[has_parent], parent[frontier[has_parent]], level + 1
    return paths, path_ids, 0
