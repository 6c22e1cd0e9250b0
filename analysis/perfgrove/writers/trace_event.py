"""Traces as trace-event JSON, which Perfetto and chrome://tracing open."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.model.metadata import STANDARD_KEYS
from perfgrove.model.trace.trace import HOST, Trace
from perfgrove.utils.arrays import Ints
from perfgrove.utils.atomic_write import open_atomic_file

_BATCH_ROWS = 2**15


def write_trace(
    trace: Trace, path: str | os.PathLike[str], *, counters: str | Sequence[str] | None = None
) -> None:
    """Write a trace as trace-event JSON, gzipped if the name ends in `.gz`.

    Args:
        counters: The counters to write. By default, all that the trace has.
    """
    if counters is not None:
        trace = trace.with_counters(counters)
    # These files are often shared, so omit users, hosts and the environment.
    metadata = {key: trace.metadata[key] for key in STANDARD_KEYS if pd.notna(trace.metadata.get(key))}
    source = os.path.basename(trace.metadata["source"])
    header = {"otherData": {"writer": "perfgrove", "source": source, **metadata}, "displayTimeUnit": "ns"}
    lanes = _LaneIds(trace)
    with open_atomic_file(path, trace.inputs) as file:
        name_events = ",\n".join(json.dumps(event) for event in lanes.generate_name_events())
        file.write(f'{json.dumps(header, default=str)[:-1]},\n"traceEvents":[\n{name_events}'.encode())
        for events in _generate_event_fragments(trace, lanes):
            file.writelines(_generate_buffers(events))
        file.write(b"\n]}\n")


class _LaneIds:
    """The format's `pid` and `tid`: the rank, and the lane's number counted from 1."""

    def __init__(self, trace: Trace) -> None:
        self._processes = trace.processes
        keys = [*zip(trace.lanes["rank"].tolist(), trace.lanes["lane"].tolist(), strict=True)]
        self._mark_keys = [*zip(trace.marks["rank"].tolist(), trace.marks["lane"].tolist(), strict=True)]
        self._rows = {key: row for row, key in enumerate(dict.fromkeys(keys + self._mark_keys))}
        self._id_fragments = pa.array(
            [f',"pid":{rank},"tid":{row + 1}' for (rank, _), row in self._rows.items()]
        )

    def format_ids(self, rows: Ints) -> pa.Array:
        return pa.DictionaryArray.from_arrays(rows, self._id_fragments)

    def format_mark_ids(self) -> pa.Array:
        return self.format_ids(np.array([self._rows[key] for key in self._mark_keys], np.int64))

    def generate_name_events(self) -> Iterator[dict[str, Any]]:
        for rank, name in self._processes.items():
            yield {"ph": "M", "name": "process_name", "pid": rank, "args": {"name": name}}
            yield {"ph": "M", "name": "process_sort_index", "pid": rank, "args": {"sort_index": rank}}
        for (rank, name), row in self._rows.items():
            lane_fields = {"ph": "M", "pid": rank, "tid": row + 1}
            yield {**lane_fields, "name": "thread_name", "args": {"name": name}}
            yield {**lane_fields, "name": "thread_sort_index", "args": {"sort_index": row}}


def _generate_event_fragments(trace: Trace, lanes: _LaneIds) -> Iterator[list[Any]]:
    """Yield the JSON fragments of each event type: constant strings, and arrays with one row per event."""
    spans, marks, counters = trace.spans, trace.marks, trace.counters
    start, lane_ids = _convert_to_microseconds(spans["start"]), lanes.format_ids(trace.lane_of_span)
    yield [
        *(',\n{"ph":"X"', *_format_name_and_category(spans), lane_ids),
        *(',"ts":', start, ',"dur":', _convert_to_microseconds(spans["duration"]), _format_args(trace), "}"),
    ]

    parent = spans["parent"].to_numpy()
    launched_rows = np.flatnonzero((spans["device"].to_numpy() != HOST) & (parent >= 0))
    for phase, rows in (('"s"', parent[launched_rows]), ('"f","bp":"e"', launched_rows)):
        flow = f',\n{{"ph":{phase},"name":"launch","cat":"launch","id":'
        yield [flow, pa.array(launched_rows), lane_ids.take(rows), ',"ts":', start.take(rows), "}"]

    # A mark with a duration need not nest, which the format allows only for asynchronous events.
    has_duration = marks["duration"].to_numpy() > 0
    shared_fragments = [*_format_name_and_category(marks), lanes.format_mark_ids()]
    for phase, rows, time in (
        ('"i","s":"t"', np.flatnonzero(~has_duration), marks["start"]),
        ('"b"', np.flatnonzero(has_duration), marks["start"]),
        ('"e"', np.flatnonzero(has_duration), marks["start"] + marks["duration"]),
    ):
        fragments = [fragment.take(rows) for fragment in shared_fragments]
        async_id = [',"id2":{"local":"', pa.array(rows), '"}'] if len(phase) == 3 else []
        yield [
            f',\n{{"ph":{phase}',
            *fragments,
            *async_id,
            ',"ts":',
            _convert_to_microseconds(time).take(rows),
            "}",
        ]

    counters = counters[np.isfinite(counters["value"])]
    yield [
        *(
            ',\n{"ph":"C"',
            _format_string_field("name", counters["name"]),
            ',"pid":',
            pa.array(counters["rank"]),
        ),
        *(
            ',"ts":',
            _convert_to_microseconds(counters["time"]),
            ',"args":{"value":',
            pa.array(counters["value"]),
            "}}",
        ),
    ]


def _convert_to_microseconds(seconds: pd.Series) -> pa.Array:
    nanoseconds = np.round(seconds.to_numpy() * 1e9)
    values = nanoseconds / 1e3
    # Perfetto truncates to nanoseconds, so a parent that is rounded down would end before its child.
    is_rounded_down = values * 1e3 < nanoseconds
    values[is_rounded_down] = np.nextafter(values[is_rounded_down], np.inf)
    return pa.array(values)


def _format_name_and_category(table: pd.DataFrame) -> list[pa.Array]:
    return [_format_string_field("name", table["name"]), _format_string_field("cat", table["category"])]


def _format_string_field(key: str, texts: pd.Series) -> pa.Array:
    codes, distinct = pd.factorize(texts.to_numpy())
    quoted = pa.array([f',"{key}":{json.dumps(text)}' for text in distinct], pa.string())
    return pa.DictionaryArray.from_arrays(codes, quoted)


def _format_args(trace: Trace) -> Any:
    """Return each span's `args`: device, correlation, bytes, and any call path not implied by nesting."""
    spans = trace.spans
    device, parent, node = (spans[name].to_numpy() for name in ("device", "parent", "node"))
    parent_node = trace.nodes["parent"].to_numpy()[node]
    correlation = np.where(device != HOST, parent, -1)
    launches = correlation[correlation >= 0]
    correlation[launches] = launches
    needs_context = (parent_node >= 0) & ((parent < 0) | (node[parent] != parent_node))
    fragments = []
    for key, values in (
        ("device", device),
        ("correlation", correlation),
        ("bytes", spans["bytes"].to_numpy()),
    ):
        if (values >= 0).any():
            fragments.append(_concat_fragments([f'"{key}":', pa.array(values, mask=~(values >= 0))]))
    if needs_context.any():
        codes, distinct = pd.factorize(parent_node)
        context_nodes = set(parent_node[needs_context].tolist())
        texts = [
            f'"context":{json.dumps(_get_path_names(trace, context_node))}'
            if context_node in context_nodes
            else ""
            for context_node in distinct
        ]
        fragments.append(pa.array(texts).take(pa.array(codes, mask=~needs_context)))
    if not fragments:
        return ""
    fields = fragments[0]
    for fragment in fragments[1:]:
        fields = pc.coalesce(_concat_fragments([fields, ",", fragment]), fields, fragment)
    return _concat_fragments([',"args":{', fields, "}"]).fill_null("")


def _get_path_names(trace: Trace, node: int) -> list[str]:
    names, parents = trace.nodes["name"].to_numpy(), trace.nodes["parent"].to_numpy()
    path = []
    while node >= 0:
        path.append(names[node])
        node = parents[node]
    return path[::-1]


def _concat_fragments(fragments: list[Any]) -> pa.Array:
    texts = [fragment if isinstance(fragment, str) else fragment.cast(pa.string()) for fragment in fragments]
    return pc.binary_join_element_wise(*texts, "")


def _generate_buffers(fragments: list[Any]) -> Iterator[pa.Buffer]:
    event_count = next(len(fragment) for fragment in fragments if not isinstance(fragment, str))
    for offset in range(0, event_count, _BATCH_ROWS):
        batch = [
            fragment if isinstance(fragment, str) else fragment.slice(offset, _BATCH_ROWS)
            for fragment in fragments
        ]
        lines = _concat_fragments(batch).view(pa.binary())
        yield lines.buffers()[2][: lines.total_values_length]
