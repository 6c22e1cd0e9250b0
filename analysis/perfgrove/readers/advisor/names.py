"""Loop names, data types and thread counts, as all of Advisor's report formats express them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from perfgrove.model.work_metrics import format_part_name
from perfgrove.utils.arrays import Floats


def is_transfer(task: str) -> bool:
    """Return whether a GPU task is a driver command, which the host link limits instead of the roofs."""
    return task.startswith(("zeCommand", "clEnqueue"))


def disambiguate_names(names: Sequence[str], ids: Sequence[object]) -> list[str]:
    """Append the id to duplicate names: loops without line numbers and inlined copies share a name."""
    name_counts = Counter(names)
    return [
        name if name_counts[name] == 1 else f"{name} #{loop_id}"
        for name, loop_id in zip(names, ids, strict=True)
    ]


def split_flops_by_precision(flops: Floats, data_types: Sequence[str]) -> dict[str, Floats]:
    """Return flops per precision, for loops with one floating-point type or one marked in bold."""
    precision_by_types = {}
    for types in set(data_types):
        executed_types = types.partition("[")[0]
        bit_widths = set(
            re.findall(r"<b>Float(\d\d)", executed_types) or re.findall(r"\bFloat(\d\d)", executed_types)
        )
        precision_by_types[types] = f"fp{bit_widths.pop()}" if len(bit_widths) == 1 else ""
    precision = np.array([precision_by_types[types] for types in data_types], object)
    return {
        format_part_name("flops", name): np.where(precision == name, flops, np.nan)
        for name in ("fp64", "fp32")
    }


def estimate_thread_counts(time: Floats, elapsed: Floats, team_size: float | None = None) -> Floats:
    """Return 1 for a serial loop and `team_size` for a parallel one.

    `time / elapsed` is a loop's mean number of busy threads. `team_size` defaults to its maximum.
    """
    rounding_error = 0.001
    busy_threads = np.ceil((time - rounding_error) / (np.abs(elapsed) + rounding_error) - 0.1)
    if team_size is None:
        # Samples are 10 ms apart, so a short loop's ratio is noise.
        is_long = elapsed >= 0.05
        team_size = np.nanmax(busy_threads[is_long] if is_long.any() else busy_threads, initial=1)
    return np.where(elapsed > 0, np.where(busy_threads > 1, team_size, 1.0), np.nan)
