"""Convert between exclusive and inclusive values, on the sparse rows of many runs and ranks at once."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd

from perfgrove.model.calltree import iterate_levels
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, find_indices

# Profilers round what they write, to six digits or to microseconds, so children can exceed their
# parent by this much each in a valid file.
_RELATIVE_ROUNDING = 1e-5
_ABSOLUTE_ROUNDING = 1e-6


class Forest:
    """Rows that form several call trees, such as one per run and rank.

    The key of a row is `tree_id * len(nodes) + node`. The keys are sorted and unique.
    """

    def __init__(self, nodes: pd.DataFrame, keys: Ints) -> None:
        self.nodes, self.keys = nodes, keys
        self.node = keys % max(len(nodes), 1)
        parent = nodes["parent"].to_numpy()[self.node]
        self.is_root = parent < 0
        self.parent_row = np.where(self.is_root, -1, find_indices(keys, keys - self.node + parent))

    def add_ancestors(self) -> Forest:
        """Return this forest with a row added for every missing ancestor."""
        orphans = self.keys[(self.parent_row < 0) & ~self.is_root]
        if not len(orphans):
            return self
        parent, node_count = self.nodes["parent"].to_numpy(), len(self.nodes)
        key_arrays = [self.keys]
        frontier = orphans[:0]
        for level in iterate_levels(self.nodes["depth"].to_numpy()[orphans % node_count]):
            frontier = np.concatenate([frontier, orphans[level]])
            frontier = np.unique(frontier - frontier % node_count + parent[frontier % node_count])
            frontier = frontier[find_indices(self.keys, frontier) < 0]
            key_arrays.append(frontier)
        return Forest(self.nodes, np.sort(np.concatenate(key_arrays)))

    @cached_property
    def _levels(self) -> list[Ints]:
        return list(iterate_levels(self.nodes["depth"].to_numpy()[self.node]))

    def compute_inclusive(self, exclusive: Floats, measured: Floats | None = None) -> Floats:
        """Return the subtree sums of `exclusive`; NaN if a whole subtree is. `measured` takes precedence."""
        if measured is None:
            measured = np.full(len(exclusive), np.nan)
        is_unmeasured = np.isnan(measured)
        if not is_unmeasured.any():
            return measured
        totals = np.where(is_unmeasured, exclusive, measured)
        has_value = ~np.isnan(totals)
        totals[~has_value] = 0.0
        for level in self._levels:
            rows = level[has_value[level] & is_unmeasured[self.parent_row[level]]]
            np.add.at(totals, self.parent_row[rows], totals[rows])
            has_value[self.parent_row[rows]] = True
        totals[~has_value] = np.nan
        return totals

    def sum_children(self, values: Floats) -> tuple[Floats, Floats]:
        """Return the sum over each row's children, and the error that rounding in a file can explain."""
        rows = np.flatnonzero(~self.is_root & ~np.isnan(values))
        parent = self.parent_row[rows]
        child_counts = np.bincount(parent, minlength=len(values))
        rounding = _RELATIVE_ROUNDING * np.abs(values) + _ABSOLUTE_ROUNDING * (child_counts + 1)
        return np.bincount(parent, values[rows], len(values)).astype(float), rounding

    def sum_child_rows(self, matrix: Floats) -> Floats:
        """Return, for a matrix with a row per row of the forest, the sum over each row's children."""
        rows, width = np.flatnonzero(self.parent_row >= 0), matrix.shape[1]
        targets = (self.parent_row[rows, None] * width + np.arange(width)).ravel()
        sums = np.bincount(targets, np.nan_to_num(matrix[rows]).ravel(), matrix.size)
        return sums.astype(float, copy=False).reshape(matrix.shape)

    def sum_subtree_rows(self, matrix: Floats, is_leaf: Mask) -> Floats:
        """Return the subtree sums of `matrix`, ignoring the children of rows in `is_leaf`. NaN propagates."""
        sums = matrix.copy()
        for level in self._levels:
            rows = level[~is_leaf[self.parent_row[level]] & sums[level].any(axis=1)]
            if len(rows):
                parents = Groups(self.parent_row[rows])
                sums[parents.keys] += np.add.reduceat(sums[rows[parents.order]], parents.starts)
        return sums

    def compute_exclusive(self, inclusive: Floats) -> tuple[Floats, Mask]:
        """Return `inclusive` minus the children's sum, and a mask of the rows where it is negative (NaN)."""
        child_sums, rounding = self.sum_children(inclusive)
        exclusive = inclusive - child_sums
        is_negative = (exclusive < 0) & (child_sums != 0)
        is_exceeded = is_negative & (exclusive < -rounding)
        # The sum of the children has a floating-point error of a few units in the last place.
        exclusive[is_negative | (np.abs(exclusive) < 1e-15 * child_sums)] = 0.0
        exclusive[is_exceeded] = np.nan
        return exclusive, is_exceeded


def build_forest(nodes: pd.DataFrame, data: pd.DataFrame) -> Forest:
    """Return the Forest of `data`, whose rows are sorted by run, rank and node."""
    tree_keys = encode_tree_keys(data["run"].to_numpy(), get_rank_numbers(data))
    return Forest(nodes, tree_keys * len(nodes) + data["node"].to_numpy())


def encode_tree_keys(run: Ints, rank: Ints) -> Ints:
    """Return one integer per `run` and `rank` that sorts by run and then by rank."""
    return run.astype(np.int64) * (int(rank.max(initial=0)) + 2) + rank + 1


def get_rank_numbers(rows: pd.DataFrame) -> Ints:
    """Return the `rank` column as plain integers, with -1 for a summary over ranks."""
    return rows["rank"].to_numpy(np.int32, na_value=-1)


def to_nullable(numbers: Ints) -> pd.arrays.IntegerArray:
    """Return `numbers` as a nullable Int32 array in which negative values are null."""
    return pd.arrays.IntegerArray(numbers.astype(np.int32), numbers < 0)
