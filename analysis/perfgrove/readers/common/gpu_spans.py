"""Lane names, categories and launch correlation for the GPU trace readers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from perfgrove.errors import format_count
from perfgrove.model.trace.trace import BARRIER, COPY, FILL, HOST, KERNEL
from perfgrove.utils.arrays import Ints, compute_group_ids
from perfgrove.utils.notes import Note

_CATEGORIES = {"kernel": KERNEL, "memset": FILL, "fill": FILL, "cpy": COPY, "copy": COPY, "migrat": COPY}


def classify_gpu_activity(activity_type: str) -> str:
    """Return the span category for a profiler's `activity_type`."""
    return next(
        (category for keyword, category in _CATEGORIES.items() if keyword in activity_type.lower()), BARRIER
    )


def format_gpu_lanes(device: Ints, stream_label: str, stream: Ints) -> np.ndarray:
    """Return lane names such as `GPU 0 stream 7`. A negative `stream` is unknown."""
    lane_ids, first_rows = compute_group_ids(device, stream)
    pairs = zip(device[first_rows].tolist(), stream[first_rows].tolist(), strict=True)
    names = [
        f"GPU {gpu} {stream_label} {stream_id}" if stream_id >= 0 else f"GPU {gpu}"
        for gpu, stream_id in pairs
    ]
    return np.array(names, object)[lane_ids]


def format_thread_lanes(thread: np.ndarray) -> np.ndarray:
    codes, threads = pd.factorize(thread)
    return np.array([f"thread {thread_id}" for thread_id in threads], object)[codes]


def map_unique(values: ArrayLike, function: Callable[[Any], object]) -> np.ndarray:
    """Map `values` through `function`, calling it once per unique value."""
    codes, unique_values = pd.factorize(np.asarray(values, object))
    return np.array(list(map(function, unique_values)), object)[codes]


def find_launch_spans(process: Ints | None, correlation: Ints, device: Ints) -> Ints:
    """Return, per GPU span, the first host span with its correlation id and, if given, process; or -1.

    A negative id is missing. Timestamps are not used: a kernel can run long after its call returns.
    """
    launch = np.full(len(device), -1)
    rows = np.flatnonzero(correlation >= 0)
    is_call = device[rows] == HOST
    group_ids, first_rows = compute_group_ids(
        correlation[rows], *([] if process is None else [process[rows]])
    )
    call_by_group = np.full(len(first_rows), -1)
    call_by_group[group_ids[is_call][::-1]] = rows[is_call][::-1]
    launch[rows[~is_call]] = call_by_group[group_ids[~is_call]]
    return launch


def build_unlaunched_notes(spans: pd.DataFrame) -> list[Note]:
    is_gpu = spans["device"] != HOST
    unlaunched_count = int((is_gpu & (spans["launch"] < 0) & (spans["context"] < 0)).sum())
    if not unlaunched_count or is_gpu.all():
        return []
    return [
        Note(
            "gpu-work-without-launch",
            f"{unlaunched_count:,} of {format_count(int(is_gpu.sum()), 'GPU operation')} are "
            "root nodes: no launch is recorded.",
        )
    ]
