"""Pivot rocprofv3's counter records, whichever format stored them, into a row per kernel launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.utils.arrays import Floats, Groups, Ints, compute_group_ids
from perfgrove.utils.notes import Note

MAX_COUNTERS = 4096
MAX_COUNTER_VALUES = 2**28
# A clock that counts from boot or from 1970 is past this value, so its 0 is a lost timestamp.
_MIN_ABSOLUTE_TIMESTAMP = 10**12

EncodedNames = tuple[Ints, Sequence[str]]
"""A code per row, and the name of each code."""


class CounterRows(NamedTuple):
    """The records of one pass. Each array has an entry per launch, counter and hardware instance.

    Attributes:
        process: The process, numbered in order of occurrence. Process ids differ between passes.
        seconds: NaN if the launch's timestamps are invalid, and None without any.
        architectures: The GPUs' target names, such as `gfx950`, if the file has them.
    """

    source: str
    kernels: EncodedNames
    counters: EncodedNames
    process: Ints
    dispatch: Ints
    value: Floats
    start: Ints | Floats
    seconds: Floats | None
    architectures: frozenset[str] = frozenset()


class Launches(NamedTuple):
    """A row per kernel launch. The fields are as in `CounterRows`."""

    kernel_codes: Ints
    kernel_names: list[str]
    seconds: Floats | None
    counters: dict[str, Floats]
    notes: list[Note]
    has_counter_rows: bool = False
    architectures: frozenset[str] = frozenset()


def compute_seconds(start: Ints | Floats, end: Ints | Floats) -> Floats:
    """Return the durations, or NaN where the timestamps are reversed or `start` is lost."""
    is_valid = end >= start
    if is_valid.any() and np.median(start[is_valid]) > _MIN_ABSOLUTE_TIMESTAMP:
        is_valid &= start > 0
    return np.where(is_valid, (end - start) * 1e-9, np.nan)


def _concat_names(parts: Sequence[EncodedNames]) -> tuple[Ints, list[str]]:
    codes_by_name: dict[str, int] = {}
    codes = [
        np.array([codes_by_name.setdefault(name, len(codes_by_name)) for name in names])[part_codes]
        for part_codes, names in parts
    ]
    return np.concatenate(codes), list(codes_by_name)


def pivot_counter_rows(passes: Sequence[CounterRows]) -> Launches:
    """Sum a counter's rows within a pass, which are its hardware instances, and average over the passes."""
    kernel, kernel_names = _concat_names([rows.kernels for rows in passes])
    counter, counter_names = _concat_names([rows.counters for rows in passes])
    process, dispatch, value, start = (
        np.concatenate([getattr(rows, name) for rows in passes])
        for name in ("process", "dispatch", "value", "start")
    )
    pass_index = np.repeat(np.arange(len(passes)), [len(rows.value) for rows in passes])
    launch_ids, launch_rows = compute_group_ids(process, dispatch, kernel)
    if len(counter_names) > MAX_COUNTERS or len(counter_names) * len(launch_rows) > MAX_COUNTER_VALUES:
        cause = f"it exceeds the limit of {MAX_COUNTERS:,} counters, or of {MAX_COUNTER_VALUES:,} values"
        raise ReadError(passes[0].source, cause)
    pass_ids, pass_rows = compute_group_ids(launch_ids, pass_index, start)
    seconds, durations = [rows.seconds for rows in passes if rows.seconds is not None], None
    if len(seconds) == len(passes):
        durations = Groups(launch_ids[pass_rows]).combine(np.concatenate(seconds)[pass_rows], "median")
    readings = Groups(pass_ids * len(counter_names) + counter)
    cells = Groups((counter * len(launch_rows) + launch_ids)[readings.first_rows])
    matrix = np.full((len(counter_names), len(launch_rows)), np.nan)
    matrix.flat[cells.keys] = cells.combine(readings.combine(value, "sum"), "mean")
    counters = dict(zip(counter_names, matrix, strict=True))
    return Launches(kernel[launch_rows], kernel_names, durations, counters, [], True, passes[0].architectures)
