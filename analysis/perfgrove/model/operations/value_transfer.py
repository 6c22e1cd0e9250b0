"""Map the rows of one GraphFrame to those of another, given the matching runs and nodes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import Metric
from perfgrove.model.reduction import reduce_ranks
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, find_indices


def find_destinations(other: GraphFrame, target: Ints) -> Ints:
    """Return, per node of `other`, the target of its nearest matched ancestor or of itself, or -1."""
    destination = target.tolist()
    for node, parent in enumerate(other.nodes["parent"].tolist()):
        if destination[node] < 0 <= parent:
            destination[node] = destination[parent]
    return np.array(destination)


class ValueTransfer:
    """Gives the `metrics` of `other` for the rows of `gf.data`: rank by rank if possible, else rank means.

    Columns are transferred one at a time, since allocating them all costs more than computing them.

    Args:
        other_groups: The configuration of each run of `other`.
        partner: The configuration of `other` for each run of `gf`, or -1.
        target: The node of `gf` for each node of `other`, or -1.
        is_gpu_kernel: A mask of the nodes of `other`.
    """

    def __init__(
        self,
        gf: GraphFrame,
        other: GraphFrame,
        metrics: Sequence[Metric],
        other_groups: Ints,
        partner: Ints,
        target: Ints,
        is_gpu_kernel: Mask,
    ) -> None:
        node, run, rank = gf.data["node"].to_numpy(), gf.data["run"].to_numpy(), get_rank_numbers(gf.data)
        other_rank, rank_counts = get_rank_numbers(other.data), get_rank_counts(gf.runs)
        other_rank_counts = get_rank_counts(other.runs)[Groups(other_groups).first_rows]
        self._weight: Floats | None = None
        if (
            min(rank.min(), other_rank.min()) >= 0
            and (other_rank_counts[partner] == rank_counts)[partner >= 0].all()
        ):
            self._rows, stride = other.data, int(max(rank.max(), other_rank.max())) + 1
            source_trees = other_groups[other.data["run"].to_numpy()] * stride + other_rank
            trees = partner[run] * stride + rank
        else:
            self._rows = reduce_ranks(other, [metric.name for metric in metrics])
            source_trees, trees = other_groups[self._rows["run"].to_numpy()], partner[run]
            if rank.max() >= 0:
                # The mean over all ranks is conserved where only some ranks have the node.
                ranks = Groups(run.astype(np.int64) * len(gf.nodes) + node)
                self._weight = np.where(rank < 0, 1, rank_counts[run] / ranks.sizes[ranks.get_ids()])
        self._repeats = Groups(source_trees * len(other.nodes) + self._rows["node"].to_numpy())
        source_tree, source_node = np.divmod(self._repeats.keys, len(other.nodes))
        destination = find_destinations(other, target)[source_node]
        self._cells = Groups(np.where(destination >= 0, source_tree * len(gf.nodes) + destination, -1))
        cell_of_row = np.where(trees >= 0, find_indices(self._cells.keys, trees * len(gf.nodes) + node), -1)
        self._is_matched = target[source_node] >= 0
        self._is_enclosed = ~self._is_matched & is_gpu_kernel[source_node]
        self._unmatched_rows = np.flatnonzero(cell_of_row < 0)
        # A grouping without merges is a permutation, which is folded into the final index.
        self._index = cell_of_row
        self._merges_nodes = not self._is_matched.all() or len(self._cells) < len(source_node)
        self._merges_repeats = self._merges_nodes or len(self._repeats) < len(self._rows)
        if not self._merges_nodes:
            self._index = self._cells.first_rows[self._index]
        if not self._merges_repeats:
            self._index = self._repeats.first_rows[self._index]

    def compute_column(self, metric: Metric) -> Floats:
        """Return a new array with the value of `metric` for each row of `gf.data`, or NaN."""
        values = self._rows[metric.name].to_numpy(float)
        if self._merges_repeats:
            values = self._repeats.combine(values, "mean")
        if self._merges_nodes:
            values = self._merge_nodes(metric, values)
        column = values.take(self._index)
        column[self._unmatched_rows] = np.nan
        if metric.merge == "sum" and self._weight is not None:
            column *= self._weight
        return column

    def _merge_nodes(self, metric: Metric, values: Floats) -> Floats:
        if metric.merge == "sum":
            return self._cells.combine(values, "sum")
        # A ratio cannot be summed: a range has it only from itself, or from its single kernel.
        direct, enclosed = (
            self._cells.combine(np.where(mask, values, np.nan), metric.same_node_rule)
            for mask in (self._is_matched, self._is_enclosed)
        )
        return np.where(np.isnan(direct), enclosed, direct)
