"""Unfold a call graph with cycles and shared callees into a call tree with the same totals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.utils.arrays import Floats, Groups, Ints, concat_ranges
from perfgrove.utils.notes import Note

UNFOLDED_NOTE = Note(
    "call-graph-unfolded",
    "The file records callers, not full call paths. Each function's exclusive values are exact; "
    "their distribution over its call paths is estimated.",
)

_MAX_NODES = 200_000
_MAX_UNPRUNED_PATHS = 5_000
_MIN_COST_SHARE = 1e-4


class UnfoldedGraph(NamedTuple):
    """One row per call path: its id, its function, and its share of that function for each weight column."""

    path: Ints
    function: Ints
    share: Floats


def unfold_call_graph(
    paths: PathInterner, names: Sequence[str], cost: Floats, caller: Ints, callee: Ints, weights: Floats
) -> UnfoldedGraph:
    """Add a path for each function below each path of its callers. The shares of a function sum to 1.

    Back edges are dropped. If there would be too many paths, negligible ones are pruned and their share is
    redistributed over the function's other paths.

    Args:
        paths: Receives the new call paths.
        names: The name of each function.
        cost: The exclusive cost of each function, which determines what is negligible.
        caller: For each call, the calling function, or NO_NODE for an external call.
        callee: For each call, the called function.
        weights: A row per call. Each column gives a column of shares. The first also apportions the callee's
            outgoing calls.
    """
    weights = np.nan_to_num(np.abs(weights))
    order, calls, unreached = _sort_topologically(len(names), caller, callee, weights[:, 0])
    caller = np.concatenate([caller[calls], np.full(len(unreached), NO_NODE)])
    callee = np.concatenate([callee[calls], unreached])
    fractions = _normalize_by_group(
        np.vstack([weights[calls], np.ones((len(unreached), weights.shape[1]))]), Groups(callee)
    )
    position = np.argsort(order)
    edges = np.argsort(position[callee], kind="stable")
    caller, callee, fractions = caller[edges], callee[edges], fractions[edges]
    level, path_counts, inclusive_cost = _measure_functions(cost, caller, callee, fractions[:, 0])

    is_pruned = path_counts.sum() > _MAX_UNPRUNED_PATHS + len(names)
    max_paths_per_function = max(_MAX_NODES // len(names), 1) if is_pruned else _MAX_UNPRUNED_PATHS + 1
    min_cost = _MIN_COST_SHARE * inclusive_cost[NO_NODE] if is_pruned else -1
    # A row per path. The paths of a function are consecutive, and row 0 is the external caller's.
    capacity = int(np.minimum(path_counts, max_paths_per_function).sum())
    path_ids, functions = np.full(capacity, NO_NODE), np.full(capacity, NO_NODE)
    shares = np.ones((capacity, weights.shape[1]))
    first_rows, row_counts = np.zeros(len(names) + 1, np.int64), np.ones(len(names) + 1, np.int64)
    row_count, levels = 1, Groups(level[callee])
    for level_edges in np.split(levels.order, levels.starts[1:]):
        callers = caller[level_edges]
        parent_rows = concat_ranges(first_rows[callers], row_counts[callers])
        edges = np.repeat(level_edges, row_counts[callers])
        level_shares = shares[parent_rows, :1] * fractions[edges]
        kept = _select_paths(
            level_shares.max(axis=1), callee[edges], inclusive_cost, min_cost, max_paths_per_function
        )
        rows = slice(row_count, row_count + len(kept))
        functions[rows] = callee[edges[kept]]
        groups = Groups(functions[rows])
        shares[rows] = _normalize_by_group(level_shares[kept], groups)
        kept_names = map(names.__getitem__, functions[rows].tolist())
        path_ids[rows] = list(map(paths.add_child, path_ids[parent_rows[kept]].tolist(), kept_names))
        first_rows[groups.keys], row_counts[groups.keys] = row_count + groups.starts, groups.sizes
        row_count += len(kept)
    sorted_rows = 1 + np.argsort(position[functions[1:row_count]], kind="stable")
    return UnfoldedGraph(path_ids[sorted_rows], functions[sorted_rows], shares[sorted_rows])


def _measure_functions(
    cost: Floats, caller: Ints, callee: Ints, fraction: Floats
) -> tuple[Ints, Ints, Floats]:
    """Return each function's longest path length, path count and inclusive cost.

    The edges are in the topological order of `callee`. The results end with an entry for NO_NODE.
    """
    edges = list(zip(caller.tolist(), callee.tolist(), fraction.tolist(), strict=True))
    inclusive_cost = [*np.nan_to_num(np.abs(cost)).tolist(), 0.0]
    level, path_counts = [0] * len(inclusive_cost), [0] * len(cost) + [1]
    for source, target, _ in edges:
        if level[source] >= level[target]:
            level[target] = level[source] + 1
        path_count = path_counts[target] + path_counts[source]
        path_counts[target] = path_count if path_count < _MAX_NODES else _MAX_NODES
    for source, target, share in reversed(edges):
        inclusive_cost[source] += share * inclusive_cost[target]
    return np.array(level), np.array(path_counts), np.array(inclusive_cost)


def _select_paths(
    share: Floats, function: Ints, inclusive_cost: Floats, min_cost: float, max_count: int
) -> Ints:
    """Return the paths to keep, by function and descending `share`. Each function keeps at least one."""
    order = np.lexsort([-share, function])
    rank = np.arange(len(order)) - np.searchsorted(function[order], function[order])
    is_significant = (share * inclusive_cost[function])[order] > min_cost
    return order[(rank == 0) | (is_significant & (rank < max_count))]


def _normalize_by_group(weights: Floats, groups: Groups) -> Floats:
    """Scale each column to sum to 1 over the rows of each group.

    Where a group's column is all zeros, it becomes the mean of the other columns, or else uniform.
    """
    if len(groups) == len(weights):
        return np.ones_like(weights)
    group_ids = groups.get_ids()
    totals = np.add.reduceat(weights[groups.order], groups.starts)[group_ids]
    if totals.all():
        return weights / totals
    shares = np.divide(weights, totals, out=np.zeros_like(weights), where=totals > 0)
    weighted_counts = (totals > 0).sum(axis=1)
    fallback = np.where(
        weighted_counts, shares.sum(axis=1) / np.maximum(weighted_counts, 1), 1 / groups.sizes[group_ids]
    )
    return np.where(totals > 0, shares, fallback[:, None])


def _sort_topologically(
    function_count: int, caller: Ints, callee: Ints, weight: Floats
) -> tuple[Ints, Ints, Ints]:
    """Return the functions in topological order, the calls that are not back edges, and the further roots.

    The depth-first search follows the heaviest calls first. A function that it does not reach from the
    external caller starts another search, and is a further root.
    """
    callees = callee.tolist()
    outgoing: list[list[int]] = [[] for _ in range(function_count + 1)]
    by_weight = np.argsort(-weight, kind="stable")
    for call, source in zip(by_weight.tolist(), caller[by_weight].tolist(), strict=True):
        outgoing[source].append(call)
    is_called = np.bincount(callee[caller != callee], minlength=function_count) > 0

    is_visited, is_on_stack = [False] * (function_count + 1), [False] * (function_count + 1)
    postorder, forward_calls, roots = [], [], []
    for start in [NO_NODE, *np.argsort(is_called, kind="stable").tolist()]:
        if is_visited[start]:
            continue
        roots.append(start)
        is_visited[start] = is_on_stack[start] = True
        stack = [(start, iter(outgoing[start]))]
        while stack:
            for call in stack[-1][1]:
                if not is_on_stack[target := callees[call]]:
                    forward_calls.append(call)
                    if not is_visited[target]:
                        is_visited[target] = is_on_stack[target] = True
                        stack.append((target, iter(outgoing[target])))
                        break
            else:
                postorder.append(function := stack.pop()[0])
                is_on_stack[function] = False
    order = np.array(postorder[::-1])
    return order[order != NO_NODE], np.array(forward_calls, np.int64), np.array(roots[1:], np.int64)
