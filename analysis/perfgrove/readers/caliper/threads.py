"""Infer the thread and the chronological order of the records of an event trace.

Caliper writes the records thread by thread, usually without an id, and the buffers of a long-running
thread in reverse order. A discontinuity in the clock therefore starts a segment, which is either a new
thread or another buffer of a known one.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from perfgrove.model.calltree import NO_NODE
from perfgrove.utils.arrays import Floats, Ints

UNKNOWN = -1


class HostRecords(NamedTuple):
    """The records of the host, in the order of the file.

    Attributes:
        previous: The time of the thread's previous record: 0 if there is none, or UNKNOWN.
        before, after: The call path before and after the record.
    """

    time: Ints
    previous: Ints
    before: Ints
    after: Ints


def assign_threads(records: HostRecords, reported_ids: Floats) -> tuple[Ints, Ints]:
    """Return each record's thread, and a permutation that is chronological within each thread."""
    # OpenMP's thread 0 has that id only while it is in a parallel region.
    lacks_id = np.isnan(reported_ids) | ((reported_ids == 0) & np.isnan(reported_ids).any())
    if lacks_id.all():
        return _infer_threads(records)
    thread = np.nan_to_num(reported_ids).astype(np.int64)
    if lacks_id.any():
        inferred, _ = _infer_threads(HostRecords(*(column[lacks_id] for column in records)))
        thread[lacks_id] = np.setdiff1d(np.arange(len(thread) + 1), thread[~lacks_id])[inferred]
    # Records with equal times are ordered by the start time of their buffers.
    by_thread = np.argsort(thread, kind="stable")
    time = records.time[by_thread]
    jumps = np.append(True, (np.diff(time) < 0) | (np.diff(thread[by_thread]) != 0))
    return thread, by_thread[np.lexsort([time[jumps][np.cumsum(jumps) - 1], time])]


def _infer_threads(records: HostRecords) -> tuple[Ints, Ints]:
    time, previous, before, after = records
    is_discontinuous = np.where(previous[1:] == UNKNOWN, before[1:] != after[:-1], previous[1:] != time[:-1])
    segment_starts = np.flatnonzero(np.append(True, is_discontinuous | (np.diff(time) < 0)))
    segment_ends = np.append(segment_starts[1:], len(time)) - 1
    by_time = np.argsort(time[segment_starts], kind="stable")

    thread_by_segment = [0] * len(segment_starts)
    last_records: list[int] = []  # the last record so far of each thread
    thread_by_end_time: dict[int, int] = {}
    for segment, first, last in zip(
        by_time.tolist(), segment_starts[by_time].tolist(), segment_ends[by_time].tolist(), strict=True
    ):
        thread = thread_by_end_time.pop(int(previous[first]), None) if previous[first] > 0 else None
        if thread is None and previous[first] != 0:
            thread = _find_continued_thread(records, first, last_records)
        if thread is None:
            thread = len(last_records)
            last_records.append(last)
        thread_by_segment[segment], last_records[thread], thread_by_end_time[int(time[last])] = (
            thread,
            last,
            thread,
        )

    sizes = segment_ends - segment_starts + 1
    order = np.concatenate(
        [np.arange(segment_starts[index], segment_ends[index] + 1) for index in by_time.tolist()]
    )
    return np.repeat(np.array(thread_by_segment, np.int32), sizes), order


def _find_continued_thread(records: HostRecords, first: int, last_records: list[int]) -> int | None:
    """Return the thread that the segment at `first` continues: by call path, or by adjacency in the file."""
    ends = np.array(last_records, np.int64)
    stopped = records.time[ends] <= records.time[first]
    has_same_path = stopped & (records.after[ends] == records.before[first])
    is_adjacent = stopped & (ends == first - 1)
    for candidates in (
        has_same_path & is_adjacent,
        has_same_path & (records.before[first] != NO_NODE),
        is_adjacent,
        has_same_path,
    ):
        if candidates.any():
            return int(np.flatnonzero(candidates)[np.argmax(records.time[ends[candidates]])])
    return None
