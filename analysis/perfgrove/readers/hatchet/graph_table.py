"""Hatchet's graph and table as plain data, taken from its objects or from its JSON."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.calltree import NO_NODE
from perfgrove.utils.arrays import Ints


class GraphTable(NamedTuple):
    """A call graph whose nodes are numbered in depth-first preorder, and its table.

    Attributes:
        table: Hatchet's dataframe. Only the levels `rank` and `thread` of its index are used.
        node_of_row: The node of each row of `table`.
        frames: The attributes of each node.
        caller: For each edge, the calling node.
        callee: For each edge, the called node.
    """

    table: pd.DataFrame
    node_of_row: Ints
    frames: list[Mapping[str, Any]]
    caller: Ints
    callee: Ints
    exclusive_metrics: Collection[str]
    inclusive_metrics: Collection[str]


def extract_from_objects(hatchet_frame: Any) -> GraphTable:
    """Convert a Hatchet or Thicket object. Nodes are distinguished by identity.

    Hatchet's equality compares node ids, which are unique only within one graph.
    """
    table = hatchet_frame.dataframe
    if isinstance(table.index, pd.MultiIndex):
        index = table.index.remove_unused_levels()
        level = index.names.index("node")
        codes, objects = np.asarray(index.codes[level]), list(index.levels[level])
    else:
        codes, objects = np.arange(len(table)), list(table.index)
    nodes, index_of_key, edges = _traverse_graph(
        [*hatchet_frame.graph.roots, *objects], id, attrgetter("children")
    )
    node_of_row = np.array([index_of_key[id(node)] for node in objects], np.int64)[codes]
    frames = [node.frame.attrs for node in nodes]
    return GraphTable(
        table, node_of_row, frames, *edges, hatchet_frame.exc_metrics, hatchet_frame.inc_metrics
    )


def extract_from_literal(roots: list[Any]) -> GraphTable:
    """Convert the output of `to_literal`, which repeats a node below each of its callers, with one id."""

    def get_key(entry: Any) -> object:
        node_id = entry["metrics"].get("_hatchet_nid", -1)
        return id(entry) if node_id == -1 else (node_id, entry["frame"].get("name"))

    has_ids = any("_hatchet_nid" in root["metrics"] for root in roots)
    entries, _, edges = _traverse_graph(roots, get_key if has_ids else id, methodcaller("get", "children"))
    table = pd.DataFrame([entry["metrics"] for entry in entries])
    # Depending on the type of a node, its name may be outside its frame.
    frames = [
        entry["frame"] if entry["frame"].get("name") else entry["frame"] | {"name": entry["name"]}
        for entry in entries
    ]
    inclusive_metrics = [name for name in table.columns if "(inc)" in name]
    exclusive_metrics = [name for name in table.columns if "(inc)" not in name]
    return GraphTable(table, np.arange(len(entries)), frames, *edges, exclusive_metrics, inclusive_metrics)


def extract_from_json(document: dict[str, Any]) -> GraphTable:
    """Convert the output of `to_json`, which has the nodes by id, in a dict per root."""
    entry_of_id = {int(node_id): entry for graph in document["graph"] for node_id, entry in graph.items()}
    called_ids = {int(child) for entry in entry_of_id.values() for child in entry["children"]}
    start_ids = sorted(entry_of_id, key=called_ids.__contains__)
    node_ids, index_of_id, edges = _traverse_graph(
        start_ids, int, lambda node_id: entry_of_id[int(node_id)]["children"]
    )
    table = pd.DataFrame(document["dataframe"])
    node_of_row = np.array([index_of_id[node_id] for node_id in table["node"].tolist()], np.int64)
    return GraphTable(
        table.set_index(document["dataframe_indices"]),
        node_of_row,
        [entry_of_id[int(node_id)]["data"] for node_id in node_ids],
        *edges,
        document["exclusive_metrics"],
        document["inclusive_metrics"],
    )


def _traverse_graph(
    start_nodes: list[Any], get_key: Callable[[Any], object], get_children: Callable[[Any], Sequence[Any]]
) -> tuple[list[Any], dict[object, int], tuple[Ints, Ints]]:
    """Return the reachable nodes in preorder, the index of each key, and each edge's caller and callee."""
    nodes: list[Any] = []
    index_of_key: dict[object, int] = {}
    edges: list[int] = []
    stack = [(NO_NODE, node) for node in reversed(start_nodes)]
    while stack:
        caller_index, node = stack.pop()
        index = index_of_key.setdefault(get_key(node), len(nodes))
        if index == len(nodes):
            nodes.append(node)
            if children := get_children(node):
                stack += zip(repeat(index), reversed(children))
        if caller_index != NO_NODE:
            edges.append(caller_index << 32 | index)
    caller, callee = np.divmod(pd.unique(np.array(edges, np.int64)), 2**32)
    return nodes, index_of_key, (caller, callee)
