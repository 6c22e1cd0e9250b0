"""Group rows into (configuration, node) cells, rank them, and format their labels."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from perfgrove.errors import format_list
from perfgrove.model.design.configurations import Configurations
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.rollup import Forest
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask
from perfgrove.utils.text import shorten_name, shorten_paths


class NodeGroups(Groups):
    """Rows grouped by `group` and `node`, sorted in that order."""

    def __init__(self, gf: GraphFrame, group: ArrayLike, node: ArrayLike) -> None:
        super().__init__(np.asarray(group, np.int64) * len(gf.nodes) + np.asarray(node))
        self.group, self.node = np.divmod(self.keys, len(gf.nodes))
        self._nodes = gf.nodes

    def build_forest(self) -> Forest:
        """Return a Forest with one tree per group. The parent of every cell must be a cell too."""
        return Forest(self._nodes, self.keys)


def rank_within_groups(group: Ints, size: Floats) -> tuple[Ints, Ints]:
    """Return the row indices sorted by `group` and descending `size`, and their 0-based ranks."""
    groups = Groups(group)
    return groups.argsort_values(-size), np.arange(len(group)) - np.repeat(groups.starts, groups.sizes)


def get_top_row_mask(position: Ints, group_count: int, max_rows: int = 20) -> Mask:
    """Return a mask of the top rows of each group: `max_rows` in total, but at least 3 per group."""
    return position < max(3, max_rows // group_count)


def filter_rows(rows: pd.DataFrame, keep: Any) -> pd.DataFrame:
    """Return the rows in the mask `keep` with a new index, or `rows` itself if all are kept."""
    return rows if keep.all() else rows[keep].reset_index(drop=True)


def build_path_table(gf: GraphFrame, rows: pd.DataFrame, *names: str) -> pd.DataFrame:
    """Return a table with the `path` of each row's `node` and the columns `names`, which are not copied."""
    return pd.DataFrame({"path": gf.paths[rows["node"]], **{name: rows[name] for name in names}}, copy=False)


def get_leaf_mask(gf: GraphFrame) -> Mask:
    return gf.subtree_ends == np.arange(1, len(gf.nodes) + 1)


def format_node_name(gf: GraphFrame, node: Any) -> str:
    """Return the abbreviated name of `node`, or its abbreviated path if the name is ambiguous."""
    names = gf.nodes["name"].to_numpy()
    # An array operand, because NumPy strips trailing NUL characters from a string scalar.
    same_name_nodes = np.flatnonzero(names == names[[int(node)]])
    if len(same_name_nodes) == 1:
        return shorten_name(names[int(node)], 60)
    return shorten_paths(gf.paths[same_name_nodes], 60)[np.searchsorted(same_name_nodes, int(node))]


def format_node_names(gf: GraphFrame, nodes: Any, max_count: int = 4) -> str:
    """Return the distinct `nodes` as a list truncated to `max_count` names."""
    distinct = np.flatnonzero(np.bincount(nodes))
    return format_list(
        [*(format_node_name(gf, node) for node in distinct[:max_count]), *distinct[max_count:]], max_count
    )


def format_group_suffix(groups: Configurations, group: Any) -> str:
    """Return a label suffix such as ` (RAJA_Seq ranks=4)`, or an empty string if there is one group."""
    return f" ({groups.get_label(int(group))})" if groups.label_keys else ""


def format_flags(flags: dict[str, Mask]) -> NDArray[np.object_]:
    """Return, per row, the comma-separated names of the `flags` that are set."""
    bits = sum(mask.astype(np.int64) << bit for bit, mask in enumerate(flags.values()))
    texts = [
        ", ".join(name for bit, name in enumerate(flags) if pattern >> bit & 1)
        for pattern in range(2 ** len(flags))
    ]
    return np.array(texts, object)[bits]
