"""The Recording that trace readers produce, and its conversion to a nested, sorted Trace with call paths."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfgrove.errors import ReadError, format_count
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.trace import intervals
from perfgrove.model.trace.trace import HOST, Trace
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

MAX_TIMESTAMP = 2**62
"""The largest timestamp in nanoseconds that a reader may accept, so that a sum of two fits in int64."""
MAX_RELATIVE_START = 3600 * 10**9
"""A first timestamp above this is relative to boot or to the Unix epoch."""
_SPAN_DEFAULTS = {
    "rank": 0,
    "device": HOST,
    "bytes": np.nan,
    "launch": -1,
    "context": NO_NODE,
    "loose": False,
}


def build_event_table(**columns: Any) -> pd.DataFrame:
    """Return `columns` as a table. Scalars are broadcast; string columns must be object arrays."""
    row_count = max(len(column) for column in columns.values() if np.ndim(column))
    index = pd.RangeIndex(row_count)
    table: dict[str, Any] = {}
    for name, column in columns.items():
        values = np.asarray(column, object if isinstance(column, str) else None)
        if not values.ndim:
            values = values.reshape(1).repeat(row_count)
        table[name] = pd.Series(values, index, object, copy=False) if values.dtype == object else values
    return pd.DataFrame(table, index, copy=False)


def build_span_table(**columns: Any) -> pd.DataFrame:
    """Return the span table of a Recording.

    Args:
        name, category, lane: Strings.
        begin, end: Integer nanoseconds.
        rank, device, bytes: As in a Trace; optional, like all that follow.
        launch: For a GPU operation, the row index of the host span that launched it.
        context: The span's parent call path, if the file reports it.
        loose: Whether the span's kind is allowed to overlap others on its thread without nesting.
        opened, closed: Event sequence numbers, which determine the nesting of spans with equal times.
    """
    return build_event_table(**_SPAN_DEFAULTS | columns)


@cache
def build_empty_marks() -> pd.DataFrame:
    empty = np.zeros(0, np.int64)
    return build_event_table(name="", category="", rank=empty, lane="", begin=empty, end=empty)


@cache
def build_empty_counters() -> pd.DataFrame:
    empty = np.zeros(0, np.int64)
    return build_event_table(name="", rank=empty, time=empty, value=np.zeros(0))


def concat_tables(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the rows of `tables`, which have the same columns."""
    non_empty = [table for table in tables if len(table)] or tables[:1]
    return non_empty[0] if len(non_empty) == 1 else pd.concat(non_empty, ignore_index=True, join="inner")


@dataclass
class Recording:
    """The events of one file, or of several related files, on the file's clock.

    Attributes:
        spans, marks, counters: See `build_span_table`, `build_empty_marks` and `build_empty_counters`.
        paths: The call paths that `context` refers to.
        has_mpi_ranks: Whether the file reports its ranks, so that other files can hold the rest of the job.
        epoch: The clock's zero, in nanoseconds of a clock that the files share.
        start_time: When recording began on that shared clock, if not at `epoch`.
        sync: The timestamp of a synchronisation point that every rank recorded.
        tolerance: The nanoseconds by which rounding can make a span end after its parent.
    """

    source: str
    spans: pd.DataFrame
    marks: pd.DataFrame = field(default_factory=build_empty_marks)
    counters: pd.DataFrame = field(default_factory=build_empty_counters)
    paths: PathInterner = field(default_factory=PathInterner)
    processes: dict[int, str] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    has_mpi_ranks: bool = False
    epoch: int | None = None
    start_time: int | None = None
    sync: int | None = None
    tolerance: int = 0

    @cached_property
    def ranks(self) -> list[int]:
        tables = (self.spans, self.marks, self.counters)
        return sorted({rank for table in tables for rank in pd.unique(table["rank"].to_numpy()).tolist()})


def build_trace(recording: Recording) -> Trace:
    spans, marks, counters = recording.spans, recording.marks, recording.counters
    if spans.empty:
        raise ReadError(recording.source, "the trace holds no region, call or kernel")
    lane, parent, nesting_notes = _nest_spans(spans, recording.tolerance)
    begin, end = spans["begin"].to_numpy(), spans["end"].to_numpy()
    depth = intervals.compute_depths(parent)
    node = _intern_call_paths(recording.paths, spans, parent, depth)

    order = np.arange(len(spans)) if (np.diff(begin) > 0).all() else np.lexsort([depth, begin])
    sorted_row = np.full(len(order) + 1, -1)
    sorted_row[order] = np.arange(len(order))
    nodes, row_of_path = recording.paths.build_nodes(node[order])
    first_timestamp = min(
        int(times.min()) for times in (begin, marks["begin"], counters["time"]) if len(times)
    )
    origin = 0 if 0 <= first_timestamp <= MAX_RELATIVE_START else first_timestamp
    columns = {
        **{name: spans[name].to_numpy() for name in ("name", "category", "rank")},
        "lane": lane,
        "start": (begin - origin) / 1e9,
        "duration": (end - begin) / 1e9,
        "parent": sorted_row[parent],
        "node": row_of_path[node],
        **{name: spans[name].to_numpy() for name in ("device", "bytes")},
    }
    if (np.diff(order) < 0).any():
        columns = {name: values[order] for name, values in columns.items()}
    marks = marks.assign(
        start=(marks["begin"] - origin) / 1e9, duration=(marks["end"] - marks["begin"]) / 1e9
    )
    counters = counters.assign(time=(counters["time"] - origin) / 1e9)
    return Trace(
        spans=build_event_table(**columns),
        nodes=nodes,
        marks=marks[list(columns)[:6]].sort_values("start", kind="stable", ignore_index=True),
        counters=counters.sort_values("time", kind="stable", ignore_index=True),
        processes={rank: recording.processes.get(rank, f"rank {rank}") for rank in recording.ranks},
        metadata={"source": recording.source, **recording.metadata},
        notes=tuple(dict.fromkeys([*recording.notes, *nesting_notes])),
    )


def _nest_spans(spans: pd.DataFrame, tolerance: int) -> tuple[NDArray[np.object_], Ints, list[Note]]:
    """Return each span's lane and parent, and notes. Spans that overlap without nesting get extra lanes."""
    lane_names, rank = spans["lane"].to_numpy(), spans["rank"].to_numpy()
    on_host = spans["device"].to_numpy() == HOST
    begin, end = spans["begin"].to_numpy(), spans["end"].to_numpy()
    if "opened" in spans:
        begin, end = np.where(on_host, spans["opened"], begin), np.where(on_host, spans["closed"], end)
    # Of two spans with equal times the outer is the one that was opened first, or closed last.
    tie_order = slice(None, None, -1 if (np.diff(end) >= 0).sum() > (np.diff(begin) >= 0).sum() else 1)
    host_rows = np.flatnonzero(on_host)[tie_order]

    def find_parents() -> tuple[Ints, Ints, Mask]:
        lane = compute_group_ids(rank, lane_names)[0]
        parent = np.full(len(lane), -1)
        parent[host_rows] = np.append(host_rows, -1)[
            intervals.find_enclosing_intervals(lane[host_rows], begin[host_rows], end[host_rows], tolerance)
        ]
        crossing_lanes = lane[intervals.find_crossing_intervals(lane, begin, end, parent, tolerance)]
        return lane, parent, np.isin(lane, crossing_lanes)

    lane, parent, on_crossing_lane = find_parents()
    if (is_loose := on_crossing_lane & spans["loose"].to_numpy()).any():
        lane_names = np.where(is_loose, lane_names + " ranges", lane_names)
        lane, parent, on_crossing_lane = find_parents()
    if on_crossing_lane.any():
        layer = np.zeros(len(lane), np.int64)
        layer[on_crossing_lane] = intervals.assign_layers(
            lane[on_crossing_lane],
            begin[on_crossing_lane],
            end[on_crossing_lane],
            on_host[on_crossing_lane],
            tolerance,
        )
        suffixes = np.array(["", *(f" ({number + 2})" for number in range(intervals.MAX_LAYERS))], object)
        lane_names = lane_names + suffixes[layer]
        parent = find_parents()[1]
    notes = []
    if moved_count := int(
        ((lane_names != spans["lane"].to_numpy()) & on_host).sum()
        if is_loose.any() or on_crossing_lane.any()
        else 0
    ):
        notes.append(
            Note(
                "spans-moved-to-extra-lanes",
                f"Moved to extra lanes, which count as threads: {format_count(moved_count, 'span')} "
                "that may overlap others without nesting.",
            )
        )
    return lane_names, np.where(on_host, parent, spans["launch"].to_numpy()), notes


def _intern_call_paths(paths: PathInterner, spans: pd.DataFrame, parent: Ints, depth: Ints) -> Ints:
    """Return each span's call path: its name below its `context`, or else below its parent's path."""
    name_codes, names = pd.factorize(spans["name"].to_numpy(), size_hint=1024)
    context = spans["context"].to_numpy()
    node = np.full(len(parent) + 1, NO_NODE)
    for rows in np.split(intervals.argsort_stable(depth), np.cumsum(np.bincount(depth))[:-1]):
        parent_paths = np.where(context[rows] >= 0, context[rows], node[parent[rows]])
        key_codes, keys = pd.factorize((parent_paths + 1) * len(names) + name_codes[rows])
        path_ids = [paths.add_child(key // len(names) - 1, names[key % len(names)]) for key in keys.tolist()]
        node[rows] = np.array(path_ids)[key_codes]
    return node[:-1]
