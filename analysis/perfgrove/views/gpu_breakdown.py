"""Split the time of each GPU and stream into compute, communication, copies and the causes of idle time."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.trace.intervals import compute_union_length
from perfgrove.model.trace.trace import COPY, KERNEL, ROUNDING
from perfgrove.utils.arrays import Floats, Ints, Mask, divide_or_nan

TIME_PARTS = {
    "compute": "compute",
    "exposed_communication": "exposed communication",
    "exposed_copy": "exposed copies",
    "idle_host": "idle: waiting for the host",
    "idle_stream": "idle: waiting for another stream",
    "idle_latency": "idle: launch latency",
    "idle_unknown": "idle: cause unknown",
}
"""The columns of the device table that add up to a GPU's time window, and their labels."""


class _IdleGaps(NamedTuple):
    """The idle intervals that end at the start of an operation.

    Attributes:
        next_row, previous_row: The operation that ends the gap, and the one after which it starts, or -1.
        start, end: The bounds of the gap.
        queued: The time in the gap from which the next operation was submitted; NaN if unknown.
    """

    next_row: Ints
    previous_row: Ints
    start: Floats
    end: Floats
    queued: Floats


def summarize_devices(operations: pd.DataFrame, limits: tuple[float, float] | None) -> pd.DataFrame:
    """Return a row per rank and GPU. `operations` is sorted by `start`."""
    rows = []
    for (rank, device), device_operations in operations.groupby(["rank", "device"]):
        kernels, copies = (
            device_operations[device_operations["category"] == name] for name in (KERNEL, COPY)
        )
        rows.append(
            {
                "rank": rank,
                "device": device,
                **_split_device_time(device_operations, limits),
                "kernels": len(kernels),
                "kernel_time": kernels["duration"].sum(),
                "copies": len(copies),
                "copy_time": copies["duration"].sum(),
                "bytes_copied": copies["bytes"].sum(skipna=False),
                "latency": kernels["latency"].dropna().median(),
            }
        )
    return pd.DataFrame(rows)


def summarize_streams(operations: pd.DataFrame) -> pd.DataFrame:
    """Return a row per stream, for the time from its first operation to its last."""
    rows = []
    for (rank, device), device_operations in operations.groupby(["rank", "device"]):
        end_times = np.sort(np.append(device_operations["end"][device_operations["duration"] > 0], -np.inf))
        for stream, stream_operations in device_operations.groupby("stream", sort=False):
            start, end = stream_operations["start"].to_numpy(), stream_operations["end"].to_numpy()
            gaps = _find_idle_gaps(stream_operations, start[0])
            # A queued operation was blocked until the last operation of another stream that ended before it.
            unblock_time = end_times[np.searchsorted(end_times, gaps.end + ROUNDING) - 1]
            stream_wait = np.maximum(np.minimum(unblock_time, gaps.end) - gaps.queued, 0)
            times = _summarize_idle_time(
                compute_union_length(start, end), end.max() - start[0], gaps, stream_wait
            )
            rows.append({"rank": rank, "device": device, "stream": stream, "operations": len(start), **times})
    return pd.DataFrame(rows)


def _split_device_time(operations: pd.DataFrame, limits: tuple[float, float] | None) -> dict[str, float]:
    start, end = operations["start"].to_numpy(), operations["end"].to_numpy()
    window_start, window_end = limits or (start[0], end.max())

    def measure_union(mask: Mask) -> float:
        return compute_union_length(start[mask], end[mask])

    is_kernel, is_communication = (
        (operations["category"] == KERNEL).to_numpy(),
        operations["is_communication"].to_numpy(),
    )
    compute, communication = measure_union(is_kernel & ~is_communication), measure_union(is_communication)
    any_kernel, busy = measure_union(is_kernel), compute_union_length(start, end)
    exposed_communication = _round_time(any_kernel - compute)

    # No stream runs during these gaps. What remains of a wait for another stream is the time to resume.
    gaps, stream = _find_idle_gaps(operations, window_start), operations["stream"].to_numpy()
    follows_other_stream = (gaps.previous_row >= 0) & (stream[gaps.previous_row] != stream[gaps.next_row])
    stream_wait = np.where(follows_other_stream & (gaps.queued <= gaps.start), gaps.end - gaps.start, 0)
    return {
        **_summarize_idle_time(busy, window_end - window_start, gaps, stream_wait),
        "compute": compute,
        "communication": communication,
        "overlap": float(np.clip(1 - divide_or_nan(exposed_communication, communication), 0, 1)),
        "exposed_communication": exposed_communication,
        "exposed_copy": _round_time(busy - any_kernel),
    }


def _find_idle_gaps(operations: pd.DataFrame, window_start: float) -> _IdleGaps:
    start, end, submitted = (operations[name].to_numpy() for name in ("start", "end", "submitted"))
    max_end = np.maximum.accumulate(end)
    last_row = np.maximum.accumulate(np.where(end == max_end, np.arange(len(end)), 0))
    gap_start, previous_row = np.append(window_start, max_end[:-1]), np.append(-1, last_row[:-1])
    rows = np.flatnonzero(start - gap_start > ROUNDING)
    queued = np.clip(submitted[rows], gap_start[rows], start[rows])
    return _IdleGaps(rows, previous_row[rows], gap_start[rows], start[rows], queued)


def _summarize_idle_time(
    busy: float, duration: float, gaps: _IdleGaps, stream_wait: Floats
) -> dict[str, float]:
    idle = _round_time(duration - busy)
    host_wait, queued_time = np.nansum(gaps.queued - gaps.start), np.nansum(gaps.end - gaps.queued)
    return {
        "busy": busy,
        "idle": idle,
        "utilization": min(float(divide_or_nan(busy, duration)), 1.0),
        "idle_host": _round_time(host_wait),
        "idle_stream": _round_time(np.nansum(stream_wait)),
        "idle_latency": _round_time(queued_time - np.nansum(stream_wait)),
        "idle_unknown": _round_time(idle - host_wait - queued_time),
    }


def _round_time(seconds: float) -> float:
    """Round a difference of sums to whole nanoseconds, which removes its floating-point error."""
    return max(round(float(seconds), 9), 0.0)
