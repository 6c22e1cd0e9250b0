"""Interval algorithms on bare arrays: begin/end matching, nesting, layering and union length."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from perfgrove.utils.arrays import Floats, Ints, Mask

MAX_LAYERS = 64


def argsort_stable(keys: Ints) -> Ints:
    """Return the stable sort order of non-negative `keys`. NumPy radix-sorts 16-bit keys in linear time."""
    return np.argsort(keys.astype(np.uint16) if keys.max(initial=0) < 2**16 else keys, kind="stable")


def _argsort_outer_first(lane: Ints, begin: Ints, end: Ints) -> Ints:
    """Return the stable order by `lane`, then `begin`, then descending `end`."""
    order = argsort_stable(lane)
    step = np.diff(begin[order])
    in_order = (step > 0) | ((step == 0) & (np.diff(end[order]) <= 0)) | (np.diff(lane[order]) > 0)
    return order if in_order.all() else np.lexsort([-end, begin, lane])


def find_enclosing_intervals(lane: Ints, begin: Ints, end: Ints, tolerance: int = 0) -> Ints:
    """Return, for each interval, the innermost other interval on its lane that contains it, or -1.

    An interval that lies mostly inside another may end up to `tolerance` after it, to allow for rounding.
    """
    order = _argsort_outer_first(lane, begin, end)
    lane, begin, end = lane[order], begin[order], end[order]
    candidate = np.arange(-1, len(order) - 1)
    candidate[1:][np.diff(lane) != 0] = -1
    rows = np.flatnonzero(candidate >= 0)
    # Pointer jumping: an interval that a candidate skipped cannot contain a later one either.
    while len(rows):
        candidate_rows = candidate[rows]
        excess = end[rows] - end[candidate_rows]
        is_enclosed = (excess <= 0) & (end[candidate_rows] > begin[candidate_rows])
        if tolerance:
            is_enclosed |= (excess > 0) & (excess <= tolerance) & (excess < end[candidate_rows] - begin[rows])
        rows = rows[~is_enclosed]
        candidate[rows] = candidate[candidate_rows[~is_enclosed]]
        rows = rows[candidate[rows] >= 0]
    parent = np.empty(len(order), np.int64)
    parent[order] = np.where(candidate >= 0, order[candidate], -1)
    return parent


def find_innermost_intervals(
    lane: Ints, begin: Ints, end: Ints, query_lanes: Ints, query_times: Ints
) -> Ints:
    """Return, for each query, the innermost closed interval on its lane that contains its time, or -1."""
    interval_count = len(lane)
    # An instant has length 0 and encloses nothing. Doubling the times gives every interval a length.
    parents = find_enclosing_intervals(
        np.concatenate([lane, query_lanes]),
        np.concatenate([2 * begin, 2 * query_times]),
        np.concatenate([2 * end + 1, 2 * query_times]),
    )
    return parents[interval_count:]


def find_crossing_intervals(lane: Ints, begin: Ints, end: Ints, parent: Ints, tolerance: int = 0) -> Mask:
    """Return a mask of the intervals that begin before an earlier sibling on the same lane ends."""
    sibling_group = np.where(parent >= 0, parent, len(parent) + lane)
    order = _argsort_outer_first(lane, begin, end)
    order = order[argsort_stable(sibling_group[order])]
    is_crossing = np.zeros(len(order), bool)
    is_crossing[order[1:]] = (np.diff(sibling_group[order]) == 0) & (
        begin[order[1:]] + tolerance < end[order[:-1]]
    )
    return is_crossing


def assign_layers(lane: Ints, begin: Ints, end: Ints, may_nest: Mask, tolerance: int = 0) -> Ints:
    """Return each interval's layer by first fit: the lowest in which it crosses no other of its lane."""
    layer = np.zeros(len(lane), np.int64)
    order = _argsort_outer_first(lane, begin, end)
    stacks: list[list[int]] = []
    current_lane = -1
    columns = (column[order].tolist() for column in (lane, begin, end, may_nest))
    for row, row_lane, start, stop, can_nest in zip(order.tolist(), *columns, strict=True):
        if row_lane != current_lane:
            current_lane, stacks = row_lane, [[] for _ in range(MAX_LAYERS)]
        for layer_index, open_ends in enumerate(stacks):
            while open_ends and open_ends[-1] <= start + tolerance and (open_ends[-1] < stop or not can_nest):
                open_ends.pop()
            layer[row] = layer_index
            if not open_ends or (can_nest and stop <= open_ends[-1] + tolerance):
                open_ends.append(stop)
                break
    return layer


class EventPairs(NamedTuple):
    """Indices of the begin events, of each one's end event (-1 if none), and of the unmatched ends."""

    begin: Ints
    end: Ints
    unmatched_ends: Ints


def pair_events(key: Ints, is_begin: Mask) -> EventPairs:
    """Match each end with the latest open begin of the same key. The events are in time order."""
    order = argsort_stable(key)
    key, is_open = key[order], is_begin[order]
    begin, end_of_event = np.flatnonzero(is_begin), np.full(len(key), -1)
    if is_open[::2].all() and not is_open[1::2].any() and np.array_equal(key[::2], key[1::2]):
        # Fast path: every event is matched, and no key is nested in itself.
        end_of_event[order[::2]] = order[1::2]
        return EventPairs(begin, end_of_event[begin], begin[:0])
    level, is_unmatched = _compute_nesting_levels(np.diff(key, prepend=-1) != 0, is_open)
    matched_rows = np.flatnonzero(~is_unmatched)
    matched_rows = matched_rows[argsort_stable(level[matched_rows])]
    end_rows = np.flatnonzero(~is_open[matched_rows])
    end_of_event[order[matched_rows[end_rows - 1]]] = order[matched_rows[end_rows]]
    return EventPairs(begin, end_of_event[begin], np.sort(order[is_unmatched]))


def _compute_nesting_levels(is_first_of_key: Mask, is_open: Mask) -> tuple[Ints, Mask]:
    """Return each event's nesting level within its key, and a mask of the ends without an open begin."""
    # Each key is offset below the previous one, so that one running minimum serves all keys.
    balance = np.cumsum(np.where(is_open, 1, -1) - is_first_of_key * (len(is_first_of_key) + 1))
    running_minimum = np.minimum.accumulate(balance - (is_first_of_key & is_open))
    return balance - running_minimum - is_open, ~is_open & (
        is_first_of_key | (np.diff(running_minimum, prepend=0) < 0)
    )


def compute_depths(parent: Ints) -> Ints:
    """Return each row's depth in the forest `parent`, by pointer jumping."""
    depth = (parent >= 0).astype(np.int64)
    ancestor = parent.copy()
    rows = np.flatnonzero(ancestor >= 0)
    while len(rows):
        ancestor_rows = ancestor[rows]
        depth[rows] += depth[ancestor_rows]
        ancestor[rows] = ancestor[ancestor_rows]
        rows = rows[ancestor[rows] >= 0]
    return depth


def compute_union_length(begin: Ints | Floats, end: Ints | Floats) -> float:
    """Return the length of the union of the intervals."""
    order = np.argsort(begin, kind="stable")
    begin, max_end = begin[order], np.maximum.accumulate(end[order])
    return float((max_end - np.maximum(begin, np.append(begin[:1], max_end[:-1]))).sum())
