"""Build a run from sampled call stacks."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.size_limits import MAX_DEPTH
from perfgrove.readers.common.profile_records import build_single_run
from perfgrove.utils.arrays import Floats, Groups, Ints, compute_group_ids
from perfgrove.utils.notes import Note

SAMPLES = Metric("samples", "count")
UNKNOWN_FUNCTION = "[unknown]"
MAX_METRICS = 256
SECONDS_PER_LONG_UNIT = {"seconds": 1.0, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}


class StackFrame(NamedTuple):
    name: str
    file: str = ""
    line: int = 0


def format_unknown_function(binary: str) -> str:
    """Return the node name for an address without a symbol in the executable or library `binary`."""
    return f"[{os.path.basename(binary).strip('[]')}]" if binary else UNKNOWN_FUNCTION


def check_metric_count(source: str, metric_count: int) -> None:
    if metric_count > MAX_METRICS:
        raise ReadError(source, f"it has {metric_count:,} event types, and the limit is {MAX_METRICS}")


def check_stack_depth(source: str, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ReadError(source, f"its calls are nested {depth:,} deep, and the limit is {MAX_DEPTH:,}")


def intern_stacks(
    source: str,
    paths: PathInterner,
    frames: Sequence[StackFrame],
    frame_ids: Ints,
    depths: Ints,
    weights: Floats,
) -> Ints:
    """Add call stacks to `paths`, and return the node of each.

    Args:
        source: The file, for error messages.
        paths: Receives the call paths and their source locations.
        frames: The frames that `frame_ids` refers to.
        frame_ids: The concatenated stacks, each with its outermost frame first.
        depths: The length of each stack, at least 1.
        weights: The cost of each stack. Of a node's source lines, the most expensive is its location.
    """
    check_stack_depth(source, depths.max(initial=0))
    name_codes, names = pd.factorize(np.array([frame.name for frame in frames], object))
    ends = np.cumsum(depths)
    node_of_entry = np.empty(len(frame_ids), np.int64)
    entries, remaining_ends, parents = ends - depths, ends, np.full(len(depths), NO_NODE)
    while len(entries):
        codes = name_codes[frame_ids[entries]]
        group_ids, first_rows = compute_group_ids(parents * len(names) + codes)
        children = map(paths.add_child, parents[first_rows].tolist(), names[codes[first_rows]].tolist())
        node_of_entry[entries] = nodes = np.fromiter(children, np.int64)[group_ids]
        is_deeper = entries + 1 < remaining_ends
        entries, remaining_ends, parents = entries[is_deeper] + 1, remaining_ends[is_deeper], nodes[is_deeper]
    if len(depths) and any(frame.file for frame in frames):
        _add_hottest_locations(paths, frames, frame_ids, node_of_entry, depths, weights)
    return node_of_entry[ends - 1]


def _add_hottest_locations(
    paths: PathInterner,
    frames: Sequence[StackFrame],
    frame_ids: Ints,
    node_of_entry: Ints,
    depths: Ints,
    weights: Floats,
) -> None:
    """Give each node the frame with the highest exclusive cost or, among equals, inclusive cost."""
    group_ids, first_entries = compute_group_ids(node_of_entry * len(frames) + frame_ids)
    exclusive = np.bincount(group_ids[np.cumsum(depths) - 1], weights, len(first_entries))
    inclusive = np.bincount(group_ids, np.repeat(weights, depths))
    entries = first_entries[np.lexsort([inclusive, exclusive])]
    for node, frame_id in zip(node_of_entry[entries].tolist(), frame_ids[entries].tolist(), strict=True):
        if frames[frame_id].file:
            paths.locations[node] = frames[frame_id][1:]


def build_sampled_run(
    source: str,
    paths: PathInterner,
    node: Ints,
    thread: Ints | None,
    values: Mapping[Metric, Floats],
    notes: Iterable[Note] = (),
    **metadata: Any,
) -> GraphFrame:
    """Build a run from exclusive totals. The first of `values` is the default metric if none is `time`."""
    rows: dict[str, Any] = {"node": node, **{metric.name: column for metric, column in values.items()}}
    if thread is not None and len(Groups(thread)) > 1:
        rows["thread"] = thread
    metrics = [*values, *(metric.to_inclusive() for metric in values)]
    gf = build_single_run(source, paths, rows, metrics, notes, **metadata)
    # A function that is never at the top of a stack has an exclusive value of zero, not a missing one.
    for table in (gf.data, gf.threads):
        if table is not None:
            for metric in values:
                table[metric.name] = table[metric.name].fillna(0)
    return gf
