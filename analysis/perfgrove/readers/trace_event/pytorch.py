"""Adjust the spans of PyTorch's profilers that would otherwise count the same time twice."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import format_count
from perfgrove.model.trace.intervals import find_innermost_intervals
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.notes import Note

# Each iteration resolves one level of nested operators or annotations.
_MAX_ITERATIONS = 64


def clip_crossing_spans(
    source: str, lane: Ints, begin: Ints, end: Ints, is_call: Mask, is_frame: Mask
) -> list[Note]:
    """Clip, in place, the runtime calls and Python frames that cross a bound of another span of their lane.

    A `record_function` range starts inside the frame `__enter__` and ends inside `__exit__`. A runtime call
    is timed with another clock than its operator. Operators and annotations keep their durations.
    """
    clipped_counts = {
        "runtime call": _clip_spans(lane, begin, end, is_call, ~is_call & ~is_frame),
        "Python frame": _clip_spans(lane, begin, end, is_frame, ~is_frame),
    }
    if not any(clipped_counts.values()):
        return []
    counts = " and ".join(format_count(count, noun) for noun, count in clipped_counts.items() if count)
    text = f"{source}: clipped {counts} at the start or end of an annotation or operator, so that they nest."
    return [Note("crossing-spans-clipped", text)]


def _clip_spans(lane: Ints, begin: Ints, end: Ints, may_clip: Mask, is_fixed: Mask) -> int:
    """Cut spans at the bounds of the fixed spans that they cross, and keep the longer part. Count them."""
    rows = np.flatnonzero(may_clip)
    if not len(rows):
        return 0
    fixed_rows = np.flatnonzero(is_fixed & (end - begin > 1) & np.isin(lane, pd.unique(lane[rows])))
    # Most spans contain no bound of a fixed span on any lane, and then cross none.
    fixed_bounds = np.sort(np.append(begin[fixed_rows], end[fixed_rows]))
    rows = rows[fixed_bounds.searchsorted(begin[rows], "right") < fixed_bounds.searchsorted(end[rows])]
    is_clipped = np.zeros(len(lane), bool)
    for _ in range(_MAX_ITERATIONS):
        if not (len(rows) and len(fixed_rows)):
            break
        # The innermost fixed span that strictly contains each bound.
        outer_at_begin, outer_at_end = (
            find_innermost_intervals(
                lane[fixed_rows], begin[fixed_rows] + 1, end[fixed_rows] - 1, lane[rows], bounds[rows]
            )
            for bounds in (begin, end)
        )
        outer_end, outer_begin = end[fixed_rows[outer_at_begin]], begin[fixed_rows[outer_at_end]]
        crosses_end = (outer_at_begin >= 0) & (outer_end < end[rows])
        is_crossing = crosses_end | ((outer_at_end >= 0) & (outer_begin > begin[rows]))
        rows, cut = rows[is_crossing], np.where(crosses_end, outer_end, outer_begin)[is_crossing]
        keeps_first_part = cut - begin[rows] >= end[rows] - cut
        end[rows[keeps_first_part]] = cut[keeps_first_part]
        begin[rows[~keeps_first_part]] = cut[~keeps_first_part]
        is_clipped[rows] = True
    return int(is_clipped.sum())


def split_nested_gpu_ranges(source: str, columns: dict[str, Any], is_range: Mask) -> list[Note]:
    """Replace, in `columns`, each GPU range that contains others by the parts that they do not cover.

    The legacy profiler times every operator with CUDA events, so a range includes those of nested operators.
    """
    rows = np.flatnonzero(is_range & (columns["end"] > columns["begin"]))
    device, begin, end = (columns[name][rows] for name in ("device", "begin", "end"))
    bound_device, bound_time = np.unique([np.tile(device, 2), np.append(begin, end)], axis=1)
    owner = find_innermost_intervals(device, begin, end - 1, bound_device, bound_time)
    parts = np.flatnonzero(owner >= 0)
    if (bound_time[parts + 1] - bound_time[parts]).sum() == (end - begin).sum():
        return []
    kept_rows = np.setdiff1d(np.arange(len(is_range)), rows)
    selected_rows = np.append(kept_rows, rows[owner[parts]])
    for name, values in columns.items():
        columns[name] = values[selected_rows]
    columns["begin"][len(kept_rows) :] = bound_time[parts]
    columns["end"][len(kept_rows) :] = bound_time[parts + 1]
    launch = columns["launch"]
    columns["launch"] = np.where(launch < 0, -1, np.searchsorted(kept_rows, launch))
    text = (
        f"{source}: the legacy PyTorch profiler records nested GPU ranges, not kernels. Each range is "
        "split into the parts outside its nested ranges, and each part counts as a call."
    )
    return [Note("gpu-ranges-split", text)]
