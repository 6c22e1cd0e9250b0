"""Drop or clip the spans whose timestamps a GPU profiler lost or recorded late, and count them in notes."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.trace.builder import MAX_RELATIVE_START, Recording, build_span_table
from perfgrove.model.trace.trace import BARRIER, HOST
from perfgrove.readers.common.gpu_spans import build_unlaunched_notes
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.notes import Note

MAX_TRACE_NS = 365 * 86_400 * 10**9
"""The longest plausible duration of a span, and distance of its start from the median start."""
_INVALID_TIMES = "with a lost timestamp, or with a negative or implausibly long duration"


def find_invalid_intervals(begin: Ints, end: Ints, is_zero_lost: Mask | bool = False) -> Mask:
    """Return a mask of the intervals that end before they begin, are implausibly long or distant, or lost.

    An interval at time 0, long before all others, is lost if it is empty or in `is_zero_lost`.
    """
    is_invalid = (end < begin) | (end - begin > MAX_TRACE_NS)
    valid_starts = begin[~is_invalid & (begin != 0)]
    if len(valid_starts):
        # Profilers write 0 for a lost timestamp, which no clock that counts from boot or 1970 gives.
        if valid_starts.min() > MAX_RELATIVE_START:
            is_invalid |= (begin == 0) & (is_zero_lost | (end == 0))
        valid_starts.partition(middle := len(valid_starts) // 2)
        median = int(valid_starts[middle])
        is_invalid |= (begin < median - MAX_TRACE_NS) | (begin > median + MAX_TRACE_NS)
    return is_invalid


def find_trace_end(begin: Ints, end: Ints) -> int:
    """Return the last end of a valid interval, at which the intervals that were never closed end."""
    return int(end.max(where=~find_invalid_intervals(begin, end), initial=-(2**62)))


def drop_invalid_marks(recording: Recording) -> None:
    """Drop the marks and counter samples whose times do not fit the clock of the recording's spans."""
    span_starts = recording.spans["begin"].to_numpy()
    if not len(span_starts):
        return
    first_start, last_start = int(span_starts.min()), int(span_starts.max())

    def is_valid_time(time: pd.Series) -> pd.Series:
        is_lost = (time == 0) & (first_start > MAX_RELATIVE_START)
        return time.between(first_start - MAX_TRACE_NS, last_start + MAX_TRACE_NS) & ~is_lost

    marks, counters = recording.marks, recording.counters
    is_valid_mark = is_valid_time(marks["begin"]) & (marks["end"] - marks["begin"]).between(0, MAX_TRACE_NS)
    is_valid_sample = is_valid_time(counters["time"])
    names = np.append(marks["name"].to_numpy()[~is_valid_mark], counters["name"].to_numpy()[~is_valid_sample])
    if len(names):
        recording.marks, recording.counters = marks[is_valid_mark], counters[is_valid_sample]
        text = f"{recording.source}: dropped {_format_spans(names, 'mark')} with an invalid time."
        recording.notes.append(Note("invalid-marks-dropped", text))


def build_repaired_spans(
    source: str, columns: dict[str, Any], tolerance: int = 0, *, has_absolute_clock: bool = False
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the span table of `columns` without the invalid spans, and notes. `columns` is consumed.

    Args:
        columns: The arrays for `build_span_table`, with `device` and `launch`. If `stream` and
            `correlation` are among them, GPU spans of one rank and device with the same non-negative
            `stream` execute in order, unless they have the same `correlation` id.
        tolerance: The nanoseconds by which rounding can make such spans overlap.
        has_absolute_clock: Whether the producer never counts from the start of the trace.

    Raises:
        ReadError: Every span is invalid.
    """
    span_count = len(columns["begin"])
    notes = drop_invalid_spans(source, columns, has_absolute_clock)
    if span_count and not len(columns["begin"]):
        raise ReadError(source, f"the trace has only {format_count(span_count, 'span')} {_INVALID_TIMES}")
    if "stream" in columns:
        notes += _clip_late_ends(source, columns, tolerance)
    for name in ("stream", "correlation"):
        columns.pop(name, None)
    spans = build_span_table(**columns)
    return spans, [*notes, *build_unlaunched_notes(spans)]


def _format_spans(names: np.ndarray, noun: str) -> str:
    distinct_names = dict.fromkeys(repr(name[:60]) for name in names[:100])
    return f"{format_count(len(names), noun)} ({format_list(distinct_names, 3)})"


def drop_invalid_spans(source: str, columns: dict[str, Any], has_absolute_clock: bool) -> list[Note]:
    """Remove the invalid spans from `columns`. The arguments are those of `build_repaired_spans`."""
    begin, launch = columns["begin"], columns["launch"]
    is_invalid = find_invalid_intervals(
        begin, columns["end"], has_absolute_clock or columns["device"] != HOST
    )
    zero_rows = np.flatnonzero((begin == 0) & (launch >= 0))
    is_invalid[zero_rows[begin[launch[zero_rows]] > 0]] = True
    if not is_invalid.any():
        return []
    description = f"{_format_spans(columns['name'][is_invalid], 'span')} {_INVALID_TIMES}"
    columns["launch"] = np.append(np.where(is_invalid, -1, np.cumsum(~is_invalid) - 1), -1)[launch]
    for name, values in columns.items():
        columns[name] = values[~is_invalid] if np.ndim(values) else values
    return [Note("invalid-spans-dropped", f"{source}: dropped {description}.")]


def _clip_late_ends(source: str, columns: dict[str, Any], tolerance: int) -> list[Note]:
    """End each operation that contains the next one of its stream at the start of that one."""
    rows = np.flatnonzero((columns["device"] != HOST) & (columns["stream"] >= 0))
    rows = rows[columns["category"][rows] != BARRIER]
    stream_keys = [columns[name][rows] for name in ("stream", "device", "rank")]
    order = np.lexsort([columns["end"][rows], columns["begin"][rows], *stream_keys])
    rows = rows[order]
    begin, end, correlation = (columns[name][rows] for name in ("begin", "end", "correlation"))
    is_late = end[1:] + tolerance < end[:-1]
    for key in stream_keys:
        is_late &= np.diff(key[order]) == 0
    # The nodes of a graph share a launch, and may run concurrently under one stream id.
    is_late &= (correlation[1:] != correlation[:-1]) | (correlation[1:] < 0)
    if not is_late.any():
        return []
    late_rows = rows[:-1][is_late]
    columns["end"] = columns["end"].copy()
    columns["end"][late_rows] = begin[1:][is_late]
    text = (
        f"{source}: clipped {_format_spans(columns['name'][late_rows], 'GPU operation')} at the start of the "
        "next operation of the same stream, which ended before the recorded end."
    )
    return [Note("late-ends-clipped", text)]
