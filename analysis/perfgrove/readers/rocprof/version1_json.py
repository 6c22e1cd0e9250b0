"""The results.json of rocprof version 1, which is trace-event JSON with its own conventions."""

from __future__ import annotations

import numpy as np

from perfgrove.model.trace.builder import Recording
from perfgrove.model.trace.trace import BARRIER, HOST, KERNEL
from perfgrove.readers.common import gpu_spans
from perfgrove.readers.common.event_list import ArgumentSchema, Label, match_any, parse_ids, read_events
from perfgrove.readers.common.flow_events import find_flow_launches
from perfgrove.readers.common.trace_repair import build_repaired_spans
from perfgrove.readers.rocprof.records import mark_invalid_times, normalize_kernel_name, resolve_range_threads

_ARGUMENTS = ArgumentSchema(labels=(("dev-id", Label), ("queue-id", Label)), integers=("BeginNs", "EndNs"))
# A `pid` is a lane: these, and then the GPUs, and then their barriers.
_HOST_LANES = {0: "roctx", 2: "hip_runtime", 3: "hsa_runtime"}
_COPY_LANE, _FIRST_GPU_LANE, _FIRST_BARRIER_LANE = 1, 6, 518
_MICROSECOND = 1000


def read_json_trace(path: str) -> Recording:
    events = read_events(path, _ARGUMENTS)
    rows = events.find_rows("X")
    name = events.get_names(rows)
    begin, end = mark_invalid_times(events.integers["BeginNs"][rows], events.integers["EndNs"][rows])
    lane, thread, reported_device, queue = (
        events.get_track_values(parse_ids(events.tracks[key]), rows)
        for key in ("pid", "tid", "dev-id", "queue-id")
    )
    is_copy = lane == _COPY_LANE
    is_gpu = is_copy | (lane >= _FIRST_GPU_LANE)
    lane_device = np.where(
        lane >= _FIRST_GPU_LANE, (lane - _FIRST_GPU_LANE) % (_FIRST_BARRIER_LANE - _FIRST_GPU_LANE), 0
    )
    device = np.where(is_gpu, np.where(reported_device >= 0, reported_device, lane_device), HOST)

    category = gpu_spans.map_unique(lane, lambda lane_id: _HOST_LANES.get(lane_id, "host"))
    category[lane >= _FIRST_GPU_LANE] = KERNEL
    category[is_copy] = gpu_spans.map_unique(name[is_copy], gpu_spans.classify_gpu_activity)
    category[
        (lane >= _FIRST_BARRIER_LANE) | (is_gpu & match_any(name, ("Unknown command type", "Marker")))
    ] = BARRIER
    lanes = gpu_spans.format_thread_lanes(resolve_range_threads(thread, ~is_gpu & (thread != 0)))
    lanes[is_gpu] = gpu_spans.format_gpu_lanes(device[is_gpu], "queue", queue[is_gpu])
    lanes[is_copy] = gpu_spans.format_gpu_lanes(device, "", np.full(len(lane), -1))[is_copy] + " copies"

    # Flow events use the microsecond clock, where a call can end in the tick after `ts + dur`. In
    # some versions they start as the call ends, which may be the tick in which the next call begins.
    coarse_end = events.time[rows] + events.duration[rows] + _MICROSECOND
    launch = find_flow_launches(
        events, rows, coarse_end, is_gpu, np.full(len(rows), -1), lookback_ns=_MICROSECOND // 2
    )
    columns = {
        "name": gpu_spans.map_unique(name, normalize_kernel_name),
        "category": category,
        "lane": lanes,
        "begin": begin,
        "end": end,
        "device": device,
        "launch": launch,
        "loose": ~is_gpu & (thread == 0),
    }
    spans, notes = build_repaired_spans(path, columns, has_absolute_clock=True)
    return Recording(path, spans, notes=[*events.notes, *notes], processes={0: "process"}, epoch=0)
