"""Group-by on plain integer arrays, several times faster than that of pandas."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

Aggregation = Literal["sum", "mean", "median", "min", "max", "constant", "none"]
_AGGREGATIONS = frozenset(get_args(Aggregation))


def compute_group_ids(*columns: Any) -> tuple[Ints, Ints]:
    """Factorize the rows of `columns` in order of appearance. Return the ids and each id's first row."""
    # The columns are the digits of one mixed-radix key, which is factorized only before it would overflow.
    keys, key_limit = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        digits, radix = _encode_as_digits(column)
        if key_limit * radix >= 2**63:
            keys, distinct_keys = pd.factorize(keys)
            key_limit = len(distinct_keys)
        if radix > 1:
            keys *= radix
            keys += digits
            key_limit *= radix
    ids = pd.factorize(keys)[0]
    return ids, np.flatnonzero(np.diff(np.maximum.accumulate(ids), prepend=-1) > 0)


def _encode_as_digits(column: Any) -> tuple[Ints, int]:
    """Return integers from 0 to below a radix that are equal where the values are, and that radix."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "ib" and len(column):
        min_value, max_value = int(column.min()), int(column.max())
        if max_value - min_value < 2**31:
            return np.subtract(column, min_value, dtype=np.int64), max_value - min_value + 1
    codes, values = pd.factorize(column)
    return codes + 1, len(values) + 1


def concat_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `arange(start, start + length)` for each start and length."""
    ends = np.cumsum(lengths)
    indices = np.repeat(starts - (ends - lengths), lengths)
    indices += np.arange(len(indices))
    return indices


def find_indices(sorted_keys: Ints, query_keys: Ints) -> Ints:
    """Return the index of each of `query_keys` in `sorted_keys`, or -1 if it is absent."""
    if not len(sorted_keys):
        return np.full(len(query_keys), -1)
    if sorted_keys[0] >= 0 and sorted_keys[-1] < 4 * len(query_keys):
        lookup_table = np.full(sorted_keys[-1] + 2, -1)
        lookup_table[sorted_keys[::-1]] = np.arange(len(sorted_keys))[::-1]
        return lookup_table[np.clip(query_keys, -1, sorted_keys[-1] + 1)]
    indices = np.minimum(np.searchsorted(sorted_keys, query_keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == query_keys, indices, -1)


class Groups:
    """Rows grouped by an integer key, in ascending key order.

    Keys in a narrow range are counted, and are sorted only when `order` is accessed.

    Attributes:
        keys: The key of each group.
        sizes: The row count of each group.
        starts: The offset of each group in `order`.
    """

    def __init__(self, keys: Ints) -> None:
        self._row_count = len(keys)
        self._is_sorted = bool((keys[1:] >= keys[:-1]).all())
        if not self._is_sorted and keys.min() >= 0 and keys.max() < 4 * len(keys):
            counts = np.bincount(keys)
            self.keys = np.flatnonzero(counts).astype(keys.dtype, copy=False)
            self.sizes = counts[self.keys]
            self.starts = np.cumsum(self.sizes) - self.sizes
            is_dense = len(self.keys) == len(counts)
            self._ids = keys.astype(np.int64, copy=False) if is_dense else (np.cumsum(counts > 0) - 1)[keys]
            return
        if not self._is_sorted:
            self.order = np.argsort(keys, kind="stable")
            keys = keys[self.order]
        self.starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        self.sizes = np.diff(self.starts, append=len(keys))
        self.keys = keys[self.starts]

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def order(self) -> Ints:
        """The row indices, stably sorted by group."""
        if self._is_sorted:
            return np.arange(self._row_count)
        # numpy sorts 16-bit integers by radix.
        return np.argsort(self._ids.astype(np.uint16) if len(self) <= 2**16 else self._ids, kind="stable")

    @cached_property
    def first_rows(self) -> Ints:
        """The first row of each group."""
        if self._is_sorted:
            return self.starts
        first_rows = np.full(len(self), self._row_count)
        np.minimum.at(first_rows, self._ids, np.arange(self._row_count))
        return first_rows

    @cached_property
    def _ids(self) -> Ints:
        ids = np.repeat(np.arange(len(self)), self.sizes)
        if not self._is_sorted:
            ids[self.order] = ids.copy()
        return ids

    def get_ids(self) -> Ints:
        """Return the group index of each row. The array is shared and must not be modified."""
        return self._ids

    def argsort_values(self, values: Floats) -> Ints:
        """Return the row indices, stably sorted by group and then by `values`, with NaN last."""
        if (matrix := self._build_padded_matrix(values)) is None:
            return np.lexsort([values, self._ids])
        rows = np.argsort(matrix, axis=1, kind="stable") + self.starts[:, None]
        return self.order[rows[self._matrix_mask]]

    def sort_values(self, values: Floats) -> Floats:
        """Return `values[self.argsort_values(values)]`, computed several times faster."""
        if (matrix := self._build_padded_matrix(values)) is None:
            return values[self.argsort_values(values)]
        matrix.sort(axis=1)
        return matrix[self._matrix_mask]

    @cached_property
    def _matrix_mask(self) -> Mask:
        return np.arange(self.sizes.max(initial=0)) < self.sizes[:, None]

    def _build_padded_matrix(self, values: Floats) -> Floats | None:
        """Return a NaN-padded matrix with a row per group, or None if it would be mostly padding."""
        if len(self) * self.sizes.max(initial=0) > 4 * self._row_count:
            return None
        matrix = np.full(self._matrix_mask.shape, np.nan)
        matrix[self._matrix_mask] = values if self._is_sorted else values[self.order]
        return matrix

    def count_values(self, values: Floats) -> Ints:
        """Return the number of non-NaN values in each group."""
        is_nan = np.isnan(values)
        return (
            self.sizes - np.bincount(self._ids[is_nan], minlength=len(self)) if is_nan.any() else self.sizes
        )

    def combine(self, values: NDArray[Any], how: Aggregation) -> Floats:
        """Aggregate `values` by group, skipping NaN. A group without values gives NaN.

        `how="constant"` gives the value if all values of the group are equal, and `how="none"` gives it if
        the group has exactly one. Both give NaN otherwise.
        """
        if how not in _AGGREGATIONS:
            raise ValueError(f"how must be one of {sorted(_AGGREGATIONS)}, not {how!r}")
        if len(self) == len(values):
            return values if self._is_sorted else values[self.first_rows]
        if how == "constant":
            maximum = self.combine(values, "max")
            return np.where(maximum == self.combine(values, "min"), maximum, np.nan)
        values = np.asarray(values, np.float64)
        if how == "median":
            return pd.Series(values).groupby(self._ids).median().to_numpy()
        if how in ("min", "max"):
            extreme = np.full(len(self), np.nan)
            (np.fmin if how == "min" else np.fmax).at(extreme, self._ids, values)
            return extreme
        counts = self.count_values(values)
        if counts is not self.sizes:
            values = np.where(np.isnan(values), 0.0, values)
        totals = np.zeros(len(self))
        np.add.at(totals, self._ids, values)
        totals[counts != 1 if how == "none" else counts == 0] = np.nan
        return totals / np.maximum(counts, 1) if how == "mean" else totals

    def find_extreme(self, values: Floats, how: Literal["min", "max"]) -> tuple[Floats, Ints]:
        """Return the minimum or maximum of each group, and the first row with that value (-1 if none)."""
        extreme = self.combine(values, how)
        rows = np.flatnonzero(values == extreme[self._ids])
        first_rows = np.full(len(self), self._row_count)
        np.minimum.at(first_rows, self._ids[rows], rows)
        return extreme, np.where(first_rows < self._row_count, first_rows, -1)


def join_indices(left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Return the index pairs of an inner join of `left` and `right`, in the order of `right`."""
    groups = Groups(left)
    group = find_indices(groups.keys, right)
    matched = np.flatnonzero(group >= 0)
    sizes = groups.sizes[group[matched]]
    return groups.order[concat_ranges(groups.starts[group[matched]], sizes)], np.repeat(matched, sizes)


def divide_or_nan(numerator: ArrayLike, denominator: ArrayLike) -> Floats:
    """Divide elementwise, with NaN instead of infinity where `denominator` is zero."""
    denominator = np.asarray(denominator, float)
    return np.asarray(numerator, float) / np.where(denominator == 0, np.nan, denominator)
