"""Build a run from a pprof profile: a metric per sample type, and a node per inlined frame."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import STANDARD_METRICS, TIME, Metric
from perfgrove.readers.common.call_stacks import (
    SECONDS_PER_LONG_UNIT,
    UNKNOWN_FUNCTION,
    StackFrame,
    build_sampled_run,
    check_metric_count,
    check_stack_depth,
    format_unknown_function,
    intern_stacks,
)
from perfgrove.readers.common.profile_records import avoid_reserved_name
from perfgrove.readers.pprof.schema import build_profile_class
from perfgrove.utils.arrays import Floats, Ints, Mask, concat_ranges
from perfgrove.utils.decoding import decode_text
from perfgrove.utils.files import read_bytes
from perfgrove.utils.third_party import translate_parser_errors

MAX_STACK_ENTRIES = 2**28
"""The total over all samples. Inlined frames multiply the entries that the file itself lists."""

_CLOCK_TYPES = ("cpu", "cpu-time", "cpu_time", "wall", "wall-time", "wall_time", "time")


def read_pprof(path: str) -> GraphFrame:
    content, profile_class = read_bytes(path), build_profile_class()
    with translate_parser_errors(path, "pprof profile"):
        profile = profile_class.FromString(content)
        strings = dict(enumerate(map(decode_text, profile.string_table)))
        try:
            values = _read_values(path, profile, strings)
            frames, frame_ids, depths = _read_stacks(path, profile, strings)
            is_dropped = _match_frames(frames, strings[profile.drop_frames])
            is_dropped &= ~_match_frames(frames, strings[profile.keep_frames])
        except KeyError as error:
            raise ValueError(f"it lacks the string or function with the id {error}") from None
        if is_dropped.any():
            frame_ids, depths = _prune_stacks(frame_ids, depths, is_dropped)
        paths = PathInterner()
        node = intern_stacks(path, paths, frames, frame_ids, depths, next(iter(values.values())))
        date = pd.Timestamp(profile.time_nanos // 10**9, unit="s") if profile.time_nanos > 0 else None
        return build_sampled_run(path, paths, node, None, values, date=date)


def _read_values(path: str, profile: Any, strings: dict[int, str]) -> dict[Metric, Floats]:
    """Return a column per sample type, starting with the one that pprof shows by default."""
    types = [(strings[entry.type], strings[entry.unit]) for entry in profile.sample_type]
    check_metric_count(path, len(types))
    rows = [sample.value[:] for sample in profile.sample]
    if not rows or not types:
        raise ReadError(path, "the profile contains no sample")
    if other_lengths := set(map(len, rows)) - {len(types)}:
        raise ValueError(f"a sample has {other_lengths.pop()} values for {len(types)} sample types")
    matrix = np.array(rows, float)
    names = [name for name, _ in types]
    default_name = strings[profile.default_sample_type]
    default_index = names.index(default_name) if default_name and default_name in names else len(types) - 1
    values: dict[Metric, Floats] = {}
    for index in dict.fromkeys([default_index, *range(len(types))]):
        name, unit = types[index]
        scale = SECONDS_PER_LONG_UNIT.get(unit)
        if scale and name in _CLOCK_TYPES and STANDARD_METRICS[TIME] not in values:
            metric = STANDARD_METRICS[TIME]
        else:
            name = name if name and names.count(name) == 1 else f"{name or 'value'} {index + 1}"
            metric = Metric(avoid_reserved_name(name), "s" if scale else {"bytes": "B"}.get(unit, unit))
        values[metric] = matrix[:, index] * (scale or 1)
    return values


def _read_stacks(path: str, profile: Any, strings: dict[int, str]) -> tuple[list[StackFrame], Ints, Ints]:
    """Return the frames, the concatenated stacks with their outermost frame first, and their depths."""
    binaries = {mapping.id: strings[mapping.filename] for mapping in profile.mapping}
    functions = {
        entry.id: (strings[entry.name or entry.system_name], strings[entry.filename], entry.start_line)
        for entry in profile.function
    }
    # The id 0 is invalid in a file, and stands for the location of a sample that has none.
    frames, location_ids, frame_counts = [StackFrame(UNKNOWN_FUNCTION)], [0], [1]
    for location in profile.location:
        # The last line is the function into which the others were inlined.
        lines = [(*functions[line.function_id], line.line) for line in location.line if line.function_id]
        for name, file, start_line, line in reversed(lines or [("", "", 0, 0)]):
            name = name or format_unknown_function(binaries.get(location.mapping_id, ""))
            frames.append(StackFrame(name, file, start_line or line))
        location_ids.append(location.id)
        frame_counts.append(len(lines) or 1)
    if len(set(location_ids)) < len(location_ids):
        raise ValueError("a location id is 0 or occurs twice")

    stacks = [sample.location_id[:][::-1] or [0] for sample in profile.sample]
    sampled_ids = np.fromiter(chain.from_iterable(stacks), np.uint64)
    indices = pd.Index(np.array(location_ids, np.uint64)).get_indexer(pd.Index(sampled_ids))
    if (indices < 0).any():
        raise ValueError(f"it lacks the location with the id {sampled_ids[indices.argmin()]}")
    counts, lengths = np.array(frame_counts), np.fromiter(map(len, stacks), np.int64)
    depths = np.add.reduceat(counts[indices], np.cumsum(lengths) - lengths)
    check_stack_depth(path, depths.max())
    if depths.sum() > MAX_STACK_ENTRIES:
        raise ReadError(path, f"its stacks hold more than the limit of {MAX_STACK_ENTRIES:,} frames in all")
    return frames, concat_ranges((np.cumsum(counts) - counts)[indices], counts[indices]), depths


def _match_frames(frames: list[StackFrame], pattern: str) -> Mask:
    """Match names without their argument lists. RE2 is the file's dialect, and runs in linear time."""
    if not pattern:
        return np.zeros(len(frames), bool)
    names = pa.array([frame.name for frame in frames], pa.string())
    return np.array(pc.match_substring_regex(names, rf"^(?:{pattern})(?:\(.*)?$"), bool)


def _prune_stacks(frame_ids: Ints, depths: Ints, is_dropped: Mask) -> tuple[Ints, Ints]:
    """Cut each stack before its first dropped frame below a kept one, as pprof does for `drop_frames`."""
    starts = np.cumsum(depths) - depths

    def count_within_stack(mask: Mask) -> Ints:
        totals = np.cumsum(mask)
        return totals - np.repeat((totals - mask)[starts], depths)

    is_match = is_dropped[frame_ids]
    is_kept = count_within_stack(is_match & (count_within_stack(~is_match) > 0)) == 0
    return frame_ids[is_kept], np.add.reduceat(is_kept.astype(np.int64), starts)
