"""The vectorised interval algorithms, compared with naive reference implementations."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from perfgrove.model.trace import intervals

INTERVALS = st.lists(st.tuples(st.integers(0, 1), st.integers(0, 20), st.integers(0, 12)), max_size=25)


def build_columns(rows):
    lane, begin, length = np.array(rows, np.int64).reshape(-1, 3).T
    return lane, begin, begin + length


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), max_size=40))
def test_pair_events_matches_a_stack_implementation(events):
    stacks, ends, unmatched_ends = {}, {}, []
    for index, (key, is_begin) in enumerate(events):
        if is_begin:
            stacks.setdefault(key, []).append(index)
            ends[index] = -1
        elif stacks.get(key):
            ends[stacks[key].pop()] = index
        else:
            unmatched_ends.append(index)
    key, is_begin = np.array(events, np.int64).reshape(-1, 2).T
    pairs = intervals.pair_events(key, is_begin == 1)
    assert dict(zip(pairs.begin, pairs.end, strict=True)) == ends
    assert pairs.unmatched_ends.tolist() == unmatched_ends


@given(INTERVALS)
def test_enclosing_interval_is_the_innermost_container(rows):
    lane, begin, end = build_columns(rows)
    order = sorted(range(len(rows)), key=lambda index: (begin[index], -end[index]))
    expected = {}
    for position, index in enumerate(order):
        enclosing = [
            i
            for i in order[:position]
            if lane[i] == lane[index] and end[i] >= end[index] and end[i] > begin[i]
        ]
        expected[index] = enclosing[-1] if enclosing else -1
    assert dict(enumerate(intervals.find_enclosing_intervals(lane, begin, end))) == expected


@given(INTERVALS)
def test_intervals_do_not_cross_within_a_layer(rows):
    lane, begin, end = build_columns(rows)
    layered_lane = lane * 100 + intervals.assign_layers(lane, begin, end, np.ones(len(lane), bool))
    for i, j in np.ndindex(len(rows), len(rows)):
        assert not (layered_lane[i] == layered_lane[j] and begin[i] < begin[j] < end[i] < end[j])
    assert not intervals.find_crossing_intervals(
        layered_lane, begin, end, intervals.find_enclosing_intervals(layered_lane, begin, end)
    ).any()


@given(INTERVALS)
def test_union_length_counts_overlaps_once(rows):
    _, begin, end = build_columns(rows)
    assert intervals.compute_union_length(begin, end) == len(
        {t for a, b in zip(begin, end, strict=True) for t in range(a, b)}
    )
