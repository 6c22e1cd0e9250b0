"""Join rows of integer codes in which -1, an unknown value, matches any value."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfgrove.utils.arrays import Ints, compute_group_ids, join_indices

# The labels of the two blocks in which a key is unknown on one side. Known codes follow them.
_LEFT_UNKNOWN, _RIGHT_UNKNOWN, _FIRST_CODE = 0, 1, 2


def join_best_matches(columns: Sequence[Ints], left: Ints, right: Ints) -> tuple[Ints, Ints]:
    """Return the pairs of the rows `left` and `right` of `columns`, sorted by right row and left row.

    Equal rows pair. A row without an equal one pairs with the compatible rows that share the most known keys.
    """
    if not len(left) or not len(right):
        return left[:0], right[:0]
    rows = np.concatenate([left, right])
    columns = [column[rows] for column in columns]
    left_rows, right_rows = np.arange(len(left)), np.arange(len(left), len(rows))
    optional_columns = [column for column in columns if column.min() < 0]
    blocks = compute_group_ids(0 * rows, *(column for column in columns if column.min() >= 0))[0]
    ids = compute_group_ids(blocks, *optional_columns)[0]
    left_indices, right_indices = join_indices(ids[left_rows], ids[right_rows])
    pairs = [np.array([right_rows[right_indices], left_indices])]
    if optional_columns:
        optional_columns.sort(key=lambda column: np.count_nonzero(column < 0))
        unmatched_left, unmatched_right = (np.setdiff1d(side, pairs[0]) for side in (left_rows, right_rows))
        pairs.append(_find_best_matches(optional_columns, blocks, unmatched_right, left_rows))
        pairs.append(_find_best_matches(optional_columns, blocks, unmatched_left, right_rows)[::-1])
    right_matches, left_matches = np.unique(rows[np.hstack(pairs)], axis=1)
    return left_matches, right_matches


def _find_best_matches(columns: Sequence[Ints], blocks: Ints, left: Ints, right: Ints) -> Ints:
    """Return, as two rows, each of `left` with those of `right` in its block that share the most keys.

    Partition refinement: each column splits the blocks, and every left row of a block stays compatible with
    every right row of it. The cost follows the compatible pairs, not the pairs of null patterns.
    """
    left_blocks, right_blocks, shared_counts = blocks[left], blocks[right], np.zeros(len(left), int)
    for column in columns:
        if not len(left):
            break
        left_codes, right_codes, stride = column[left], column[right], column.max() + _FIRST_CODE + 1
        is_known = left_codes >= 0
        left_keys = np.append(
            left_blocks * stride + np.where(is_known, left_codes + _FIRST_CODE, _LEFT_UNKNOWN),
            left_blocks[is_known] * stride + _RIGHT_UNKNOWN,
        )
        right_keys = np.append(
            right_blocks * stride + np.where(right_codes >= 0, right_codes + _FIRST_CODE, _RIGHT_UNKNOWN),
            right_blocks * stride + _LEFT_UNKNOWN,
        )
        block_index = pd.Index(np.intersect1d(left_keys, right_keys))
        left_blocks, right_blocks = (
            block_index.get_indexer(pd.Index(keys)) for keys in (left_keys, right_keys)
        )
        keep_left, keep_right = left_blocks >= 0, right_blocks >= 0
        shared_counts = np.append(shared_counts + is_known, shared_counts[is_known])[keep_left]
        left, left_blocks = np.append(left, left[is_known])[keep_left], left_blocks[keep_left]
        right, right_blocks = np.tile(right, 2)[keep_right], right_blocks[keep_right]
    max_shared_counts = np.zeros(len(blocks), int)
    np.maximum.at(max_shared_counts, left, shared_counts)
    is_best = shared_counts == max_shared_counts[left]
    right_indices, left_indices = join_indices(right_blocks, left_blocks[is_best])
    return np.array([left[is_best][left_indices], right[right_indices]])
