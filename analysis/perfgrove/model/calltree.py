"""The call tree as integer arrays: path interning, preorder layout and iterative traversals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from perfgrove.model.locations import (
    NO_LOCATION,
    Location,
    assign_locations,
    iterate_locations,
    merge_locations,
)
from perfgrove.utils.arrays import Ints, Mask

NO_NODE = -1
PATH_ONLY = "path_only"


class PathInterner:
    """Assigns an integer id to each distinct call path. Siblings with the same name share an id."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.parents: list[int] = []
        self.locations: dict[int, Location] = {}
        self._ids: dict[tuple[int, str], int] = {}

    def __len__(self) -> int:
        return len(self.names)

    def add_child(self, parent: int, name: str) -> int:
        """Return the id of the child `name` of `parent`, which is NO_NODE for a root."""
        key = (parent, name)
        node = self._ids.get(key)
        if node is None:
            node = self._ids[key] = len(self.names)
            self.names.append(name)
            self.parents.append(parent)
        return node

    def add_location(self, node: int, file: str, line: int = 0) -> None:
        """Record where `node` is in the source. Of several locations, it keeps what they agree on."""
        if file and (previous := self.locations.setdefault(node, (file, line))) != (file, line):
            self.locations[node] = merge_locations(previous, (file, line))

    def add_path(self, names: Iterable[str], parent: int = NO_NODE) -> int:
        """Return the id of the path `names`, given outermost first, below the node `below`."""
        for name in names:
            parent = self.add_child(parent, name)
        return parent

    def add_tree(self, names: Iterable[str], parents: Iterable[int]) -> Ints:
        """Add a tree whose parents precede their children, and return the id of each node.

        The result ends with a NO_NODE sentinel, so that it can be indexed with NO_NODE.
        """
        path_ids: list[int] = []
        for name, parent in zip(names, parents, strict=True):
            path_ids.append(self.add_child(path_ids[parent] if parent >= 0 else NO_NODE, name))
        return np.array([*path_ids, NO_NODE])

    def add_nodes(self, nodes: pd.DataFrame) -> Ints:
        """Call `add_tree` with the `nodes` table of a GraphFrame, and add its source locations."""
        path_ids = self.add_tree(nodes["name"].tolist(), nodes["parent"].tolist())
        for index, location in iterate_locations(nodes):
            self.add_location(int(path_ids[index]), *location)
        return path_ids

    def get_names(self, node: int) -> list[str]:
        """Return the names on the path from the root to `node`."""
        names = []
        while node != NO_NODE:
            names.append(self.names[node])
            node = self.parents[node]
        return names[::-1]

    def build_nodes(self, used_ids: Ints) -> tuple[pd.DataFrame, Ints]:
        """Return the `nodes` table of `used_ids` and their ancestors, and the row of each path id in it.

        Siblings are ordered by first occurrence in `used_ids`.
        """
        parents = self.parents
        children: dict[int, list[int]] = {}
        visited = {NO_NODE}
        for node in pd.unique(used_ids).tolist():
            while node not in visited:
                visited.add(node)
                children.setdefault(parents[node], []).append(node)
                node = parents[node]
        order = compute_preorder(children)
        row_of_path = np.full(len(self) + 1, NO_NODE, np.int32)
        row_of_path[ordered_ids := np.array(order, np.int64)] = np.arange(len(order))
        parent = row_of_path[np.array(parents, np.int64)[ordered_ids]]
        nodes = build_node_table([self.names[node] for node in order], parent)
        if self.locations:
            assign_locations(nodes, [self.locations.get(node, NO_LOCATION) for node in order])
        return nodes, row_of_path


def compute_preorder(children: dict[int, list[int]]) -> list[int]:
    """Return the descendants of NO_NODE in preorder."""
    order: list[int] = []
    stack = children.get(NO_NODE, [])[::-1]
    while stack:
        order.append(node := stack.pop())
        if node in children:
            stack += children[node][::-1]
    return order


def build_node_table(names: list[str], parent: Ints) -> pd.DataFrame:
    """Return the `nodes` table for `names` and `parent`, which must be in preorder."""
    depth: list[int] = []
    for parent_index in parent.tolist():
        depth.append(depth[parent_index] + 1 if parent_index >= 0 else 0)
    return pd.DataFrame(
        {
            "name": pd.Series(names, dtype=object),
            "parent": parent.astype(np.int32),
            "depth": np.array(depth, np.int32),
        }
    ).rename_axis("node")


def iterate_levels(depth: Ints) -> Iterator[Ints]:
    """Yield the indices at each depth, deepest first, excluding the roots."""
    order = np.argsort(depth.astype(np.uint16 if depth.max(initial=0) < 2**16 else int), kind="stable")
    bounds = np.cumsum(np.bincount(depth))
    for level in range(len(bounds) - 1, 0, -1):
        yield order[bounds[level - 1] : bounds[level]]


def compute_subtree_ends(nodes: pd.DataFrame) -> Ints:
    """Return, for each node, the exclusive end of the contiguous row range of its subtree."""
    parent = nodes["parent"].to_numpy()
    ends = np.arange(1, len(nodes) + 1)
    for level in iterate_levels(nodes["depth"].to_numpy()):
        np.maximum.at(ends, parent[level], ends[level])
    return ends


def mark_descendants(mask: Mask, ends: Ints) -> Mask:
    """Return `mask` extended to all descendants. `ends` is from `compute_subtree_ends`."""
    return np.maximum.accumulate(np.where(mask, ends, 0)) > np.arange(len(mask))


def mark_ancestors(mask: Mask, ends: Ints) -> Mask:
    """Return `mask` extended to all ancestors. `ends` is from `compute_subtree_ends`."""
    prefix_sums = np.concatenate([[0], np.cumsum(mask)])
    return prefix_sums[ends] > prefix_sums[:-1]


def filter_nodes(nodes: pd.DataFrame, keep: Mask) -> tuple[pd.DataFrame, Ints]:
    """Return the nodes in the ancestor-closed mask `keep`, and the old-to-new index map."""
    index_map = np.append(np.where(keep, np.cumsum(keep) - 1, NO_NODE), NO_NODE).astype(np.int32)
    filtered = nodes[keep].reset_index(drop=True).rename_axis("node")
    return filtered.assign(parent=index_map[filtered["parent"].to_numpy()]), index_map
