"""Select and order the nodes that a tree displays."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count, format_list
from perfgrove.model.calltree import (
    NO_NODE,
    compute_preorder,
    compute_subtree_ends,
    iterate_levels,
    mark_ancestors,
)
from perfgrove.utils.arrays import Floats, Ints, Mask
from perfgrove.utils.notes import Note
from perfgrove.utils.text import shorten_name

MAX_UNPRUNED_NODES = 250
"""A tree of more nodes than this is pruned to PRUNED_NODE_COUNT by default."""
PRUNED_NODE_COUNT = 60
_MAX_HOTSPOT_DEPTH = 150
_SORT_ORDERS = ("file", "value", "name")


@dataclass(frozen=True)
class Pruning:
    depth: int | None = None
    threshold: float | None = None
    limit: int | None = None
    sort: str = "file"
    hot_path: bool = False

    def __post_init__(self) -> None:
        if self.sort not in _SORT_ORDERS:
            raise build_unknown_name_error("sort order", self.sort, _SORT_ORDERS)
        if self.depth is not None and self.depth < 1:
            raise PerfgroveError("depth must be at least 1 level")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise PerfgroveError("threshold is a share between 0 and 1: 0.01 hides what is under 1%")
        if self.limit is not None and self.limit < 0:
            raise PerfgroveError("limit is a number of nodes, or 0 for all")

    def build_outline(
        self,
        nodes: pd.DataFrame,
        weight: Floats,
        exclusive_weight: Floats | None = None,
        sort_values: Floats | None = None,
    ) -> tuple[pd.DataFrame, list[Note]]:
        """Return the visible rows, and notes on the pruned nodes.

        The rows have `node`, `name`, `parent` (a row index), `depth` and `hidden`, the number of nodes in the
        pruned subtrees directly below.

        Args:
            weight: Each node's priority, as a share of the total.
            exclusive_weight: The five nodes that lead in it are kept too, or named in a note if too deep.
            sort_values: Determines `sort="value"` and the hot path. By default, `weight`.
        """
        parent, depth = nodes["parent"].to_numpy(), nodes["depth"].to_numpy()
        subtree_ends = compute_subtree_ends(nodes)
        priority = _compute_subtree_maxima(parent, depth, weight)
        sort_values = priority if sort_values is None else _compute_subtree_maxima(parent, depth, sort_values)
        is_allowed = _find_hot_path(parent, sort_values) if self.hot_path else np.ones(len(parent), bool)
        is_visible, reasons, too_deep_nodes = self._select_visible_nodes(
            is_allowed, depth, subtree_ends, priority, exclusive_weight
        )
        order = self._sort_nodes(nodes, is_visible, sort_values)
        row_of_node = np.full(len(nodes) + 1, NO_NODE)
        row_of_node[order] = np.arange(len(order))
        pruned_roots = np.flatnonzero(~is_visible & (row_of_node[parent] >= 0))
        hidden_counts = np.bincount(
            row_of_node[parent[pruned_roots]], subtree_ends[pruned_roots] - pruned_roots, len(order)
        ).astype(int)
        rows = pd.DataFrame(
            {
                "node": order,
                "name": nodes["name"].to_numpy()[order],
                "parent": row_of_node[parent[order]],
                "depth": depth[order],
                "hidden": hidden_counts,
            }
        )
        pruned_count = len(nodes) - len(order)
        notes = [
            Note(
                "nodes-pruned",
                f"Omitted: {pruned_count:,} of {format_count(len(nodes), 'node')}, {'; '.join(reasons)}.",
            )
        ]
        if len(too_deep_nodes):
            locations = (
                f"{shorten_name(nodes['name'].iloc[node], 60)} at depth {depth[node]:,}"
                for node in too_deep_nodes
            )
            text = f"Among the most significant, but too deep to draw: {format_list(locations)}."
            notes.append(Note("hotspots-too-deep", text))
        return rows, notes if pruned_count else []

    def _select_visible_nodes(
        self,
        is_visible: Mask,
        depth: Ints,
        subtree_ends: Ints,
        priority: Floats,
        exclusive_weight: Floats | None,
    ) -> tuple[Mask, list[str], Ints]:
        too_deep_nodes = np.zeros(0, int)
        reasons = ["off the hot path"] if self.hot_path else []
        if self.depth is not None and (depth >= self.depth).any():
            is_visible &= depth < self.depth
            reasons.append(f"below level {self.depth}")
        if self.threshold is not None and (priority < self.threshold).any():
            is_visible &= priority >= self.threshold
            reasons.append(f"under {self.threshold * 100:g}%")
        limit = (
            PRUNED_NODE_COUNT if self.limit is None and is_visible.sum() > MAX_UNPRUNED_NODES else self.limit
        )
        if limit and is_visible.sum() > limit:
            is_allowed, is_visible = is_visible, np.zeros(len(is_visible), bool)
            if exclusive_weight is not None and self.limit is None:
                exclusive = np.where(is_allowed, np.nan_to_num(exclusive_weight), 0)
                hotspots = np.argsort(-exclusive, kind="stable")[:5]
                hotspots = hotspots[exclusive[hotspots] > 0]
                is_visible[hotspots[depth[hotspots] < _MAX_HOTSPOT_DEPTH]] = True
                too_deep_nodes = hotspots[depth[hotspots] >= _MAX_HOTSPOT_DEPTH]
            # The stable sort breaks ties by node index, so a parent always precedes its child.
            is_visible[np.argsort(np.where(is_allowed, -priority, np.inf), kind="stable")[:limit]] = True
            is_visible = mark_ancestors(is_visible & is_allowed, subtree_ends)
            reasons.append("the least significant (a limit of 0 shows all)")
        return is_visible, reasons, too_deep_nodes

    def _sort_nodes(self, nodes: pd.DataFrame, is_visible: Mask, priority: Floats) -> Ints:
        visible_nodes = np.flatnonzero(is_visible)
        if self.sort == "file":
            return visible_nodes
        key = -priority if self.sort == "value" else nodes["name"].to_numpy()
        visible_nodes = visible_nodes[np.argsort(key[visible_nodes], kind="stable")]
        children: dict[int, list[int]] = {}
        for node, parent in zip(
            visible_nodes.tolist(), nodes["parent"].to_numpy()[visible_nodes].tolist(), strict=True
        ):
            children.setdefault(parent, []).append(node)
        return np.array(compute_preorder(children), int)


def _compute_subtree_maxima(parent: Ints, depth: Ints, values: Floats) -> Floats:
    maxima = np.nan_to_num(values)
    for level in iterate_levels(depth):
        np.maximum.at(maxima, parent[level], maxima[level])
    return maxima


def _find_hot_path(parent: Ints, priority: Floats) -> Mask:
    hottest_child = pd.Series(priority).groupby(parent).idxmax().to_dict()
    on_path = np.zeros(len(parent), bool)
    node = NO_NODE
    while node in hottest_child:
        node = hottest_child[node]
        on_path[node] = True
    return on_path
