"""Metric and scope names that both HPCToolkit database layouts use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from perfgrove.model.calltree import PathInterner
from perfgrove.model.metrics import GPU_TIME, GPU_TIME_INC, SECONDS_PER_UNIT, TIME, Metric
from perfgrove.readers.common.profile_records import avoid_reserved_name, declare_inclusive_total

_TIMER_EVENTS = ("CPUTIME", "REALTIME", "WALLCLOCK")
# Linux's software clocks, which count nanoseconds but have no unit in the database.
_PERF_CLOCK = re.compile(r"(perf::)?(perf_count_sw_)?(cpu|task)[-_]clock", re.IGNORECASE)
# Kernels, explicit and implicit copies, and fills. GPUOP also sums allocation and host synchronization.
_GPU_WORK_EVENTS = ("GKER", "GXCOPY", "GICOPY", "GMSET")


def _parse_event(event: str) -> tuple[str, str]:
    """Split `CPUTIME (usec)` into name and unit."""
    if match := re.fullmatch(r"(.*?) *\((\w+)\)", event):
        return match[1], match[2]
    return event, "ns" if _PERF_CLOCK.fullmatch(event) else "count"


def declare_event_metrics(events: list[str]) -> dict[str, tuple[Metric, float]]:
    """Map each event to its inclusive metric and unit conversion factor."""
    parsed = {event: _parse_event(event) for event in events}
    durations = {name.upper(): event for event, (name, unit) in parsed.items() if unit in SECONDS_PER_UNIT}
    clocks = [event for name, event in durations.items() if name in _TIMER_EVENTS]
    clocks += sorted(event for event in parsed if _PERF_CLOCK.fullmatch(event))
    standard_names = dict.fromkeys(clocks[:1], TIME)
    if "GPUOP" in durations and durations.keys().isdisjoint(_GPU_WORK_EVENTS):
        standard_names[durations["GPUOP"]] = GPU_TIME
    return {
        event: (
            declare_inclusive_total(
                standard_names.get(event) or avoid_reserved_name(name),
                "s" if unit in SECONDS_PER_UNIT else unit,
            ),
            SECONDS_PER_UNIT.get(unit, 1.0),
        )
        for event, (name, unit) in parsed.items()
    }


def add_gpu_time(rows: dict[str, Any], metrics: Iterable[Metric]) -> dict[str, Any]:
    """Return `rows` with the inclusive GPU time, if they have any of `_GPU_WORK_EVENTS`."""
    parts = [
        rows[metric.name]
        for metric in dict.fromkeys(metrics)
        if metric.source in _GPU_WORK_EVENTS and metric.unit == "s" and metric.name in rows
    ]
    if not parts:
        return rows
    return rows | {GPU_TIME_INC: np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))}


def strip_library_suffix(name: str) -> str:
    """Remove the ` [library]` suffix from a function name, unless the function is unknown."""
    return name if name.startswith("<") else re.sub(r" \[[^\[\]]+\]$", "", name)


def add_source_location(paths: PathInterner, node: int, file: str, line: int) -> None:
    """Record the location, unless `file` is a placeholder such as `<unknown file> [libc.so.6]`."""
    if not file.startswith(("<", "~unknown", "[")):
        paths.add_location(node, file, line)


def format_location(file: str, line: object, *, is_loop: bool) -> str:
    return f"{'Loop@' if is_loop else ''}{os.path.basename(file)}:{line}"
