"""Parse trace-event JSON from Chrome, Perfetto, PyTorch, PerfFlowAspect and perfgrove."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.metadata import STANDARD_KEYS
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.model.trace.builder import Recording, build_empty_counters, build_event_table
from perfgrove.model.trace.trace import HOST
from perfgrove.readers.common.event_list import EventList, format_label, match_any, read_events
from perfgrove.readers.common.event_matching import match_events
from perfgrove.readers.common.flow_events import find_flow_launches
from perfgrove.readers.common.gpu_spans import find_launch_spans, map_unique
from perfgrove.readers.common.trace_repair import build_repaired_spans, drop_invalid_marks, find_trace_end
from perfgrove.readers.trace_event import pytorch
from perfgrove.readers.trace_event.tracks import (
    ARGUMENTS,
    LEGACY_GPU_PID,
    PYTHON_CATEGORY,
    RUNTIME_CATEGORIES,
    Tracks,
    classify_xla_operation,
)
from perfgrove.utils.arrays import Ints, compute_group_ids
from perfgrove.utils.sorting import get_natural_sort_key

# Many producers round `ts` and `dur` to microseconds.
_ROUNDING_NS = 1000


def read_recording(path: str) -> Recording:
    recording = Recording(path, pd.DataFrame())
    parser = _EventParser(recording)
    columns, is_kineto = parser.parse_events(), parser.is_kineto
    # Release the events before the spans are repaired, which may copy them.
    del parser
    recording.spans, notes = build_repaired_spans(
        path, columns, recording.tolerance, has_absolute_clock=is_kineto
    )
    recording.notes += notes
    drop_invalid_marks(recording)
    if recording.epoch is not None and len(recording.spans):
        # Kineto's base time is the same for three months.
        recording.start_time = recording.epoch + int(recording.spans["begin"].min())
    return recording


class _EventParser:
    """Fills a Recording from the events of its source."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._events = events = read_events(recording.source, ARGUMENTS)
        other_data = _get_object(events.header, "otherData")
        self._is_perfgrove = other_data.get("writer") == "perfgrove"
        self._tracks = Tracks(recording.source, events, self._is_perfgrove)
        self.is_kineto = self._tracks.is_kineto
        recording.notes += [*events.notes, *self._tracks.notes]
        if self._is_perfgrove:
            recording.metadata = {
                key: other_data[key] for key in STANDARD_KEYS if _is_valid_metadata(key, other_data.get(key))
            }
        else:
            base_time = events.header.get("baseTimeNanoseconds", 0)
            recording.epoch = base_time if type(base_time) is int and 0 <= base_time < 2**61 else 0
            recording.tolerance = _ROUNDING_NS

    def parse_events(self) -> dict[str, Any]:
        """Set the marks, counters and processes, and return the columns for `build_repaired_spans`."""
        events, tracks = self._events, self._tracks
        rows = events.find_rows("X")
        end = events.time[rows] + events.duration[rows]
        trace_end = find_trace_end(events.time[rows], end)
        paired_rows, paired_end = self._pair_events("BE", trace_end)
        rows, end = np.append(rows, paired_rows), np.append(end, paired_end)
        is_mark = events.get_track_values(tracks.is_annotation, rows)
        async_rows, async_end = self._pair_events("be", trace_end)
        instant_rows = events.find_rows("iInR")
        mark_rows = np.concatenate([rows[is_mark], async_rows, instant_rows])
        mark_end = np.concatenate([end[is_mark], async_end, events.time[instant_rows]])
        rows, end = rows[~is_mark], end[~is_mark]
        if not len(rows) and (notes := self._recording.notes):
            cause = notes[-1].removeprefix(f"{self._recording.source}: ").removesuffix(".")
            raise ReadError(self._recording.source, f"the trace holds no region, call or kernel; {cause}")

        track_ranks = self._assign_ranks(rows, mark_rows)
        self._recording.marks = build_event_table(**self._build_columns(mark_rows, mark_end, track_ranks))
        self._recording.counters = _build_counters(events, track_ranks)
        return self._build_span_columns(rows, end, track_ranks)

    def _build_columns(self, rows: Ints, end: Ints, track_ranks: Ints) -> dict[str, Any]:
        """Return the columns that spans and marks share."""
        track = self._events.track[rows]
        return {
            "name": self._events.get_names(rows),
            "category": self._tracks.category[track],
            "rank": track_ranks[track],
            "lane": self._tracks.lane[track],
            "begin": self._events.time[rows],
            "end": end,
        }

    def _build_span_columns(self, rows: Ints, end: Ints, track_ranks: Ints) -> dict[str, Any]:
        events, tracks, recording = self._events, self._tracks, self._recording
        track = events.track[rows]
        device, correlation = tracks.device[track], events.integers["correlation"][rows]
        launch = _find_correlated_launches(compute_group_ids(tracks.pid)[0][track], correlation, device)
        launch = find_flow_launches(events, rows, end, device != HOST, launch)
        columns = self._build_columns(rows, end, track_ranks) | {"device": device, "launch": launch}
        # GPU work belongs to the process that launched it.
        columns["rank"][launch >= 0] = columns["rank"][launch[launch >= 0]]
        byte_counts = events.integers["bytes"][rows]
        columns["bytes"] = np.where((device != HOST) & (byte_counts >= 0), byte_counts, np.nan)
        if self._is_perfgrove:
            contexts = [
                recording.paths.add_path(map(format_label, names)) if type(names) is tuple else -1
                for names in events.tracks["context"]
            ]
            return columns | {"context": np.array(contexts, np.int64)[track]}

        columns |= {"stream": tracks.stream[track], "correlation": correlation}
        is_xla = tracks.is_xla_stream[track]
        columns["category"][is_xla] = map_unique(columns["name"][is_xla], classify_xla_operation)
        recording.notes += pytorch.clip_crossing_spans(
            recording.source,
            compute_group_ids(tracks.pid, tracks.lane)[0][track],
            columns["begin"],
            end,
            is_call=match_any(tracks.category, RUNTIME_CATEGORIES)[track],
            is_frame=(tracks.category == PYTHON_CATEGORY)[track],
        )
        if (is_legacy_range := (tracks.pid == LEGACY_GPU_PID)[track]).any():
            recording.notes += pytorch.split_nested_gpu_ranges(recording.source, columns, is_legacy_range)
        return columns

    def _pair_events(self, phases: str, trace_end: int) -> tuple[Ints, Ints]:
        """Match begin and end events: `BE` by thread, `be` by id. Return the begin rows and the end times."""
        events, tracks = self._events, self._events.tracks
        rows = events.find_rows(phases)
        if not len(rows):
            return rows, rows
        lane_keys = compute_group_ids(tracks["pid"], tracks["tid" if phases == "BE" else "cat"])[0]
        lane = events.get_track_values(lane_keys, rows)
        if phases == "be":
            lane = compute_group_ids(lane, events.id_hash[rows])[0]
        order = np.lexsort([events.time[rows], lane])
        rows, lane = rows[order], lane[order]
        is_begin = events.get_track_values(tracks["ph"] == phases[0], rows)
        name, time = events.name_code[rows], events.time[rows]
        # An end need not repeat its name. Where ends do, an unmatched one cannot close another region.
        end_names = name[~is_begin]
        has_named_ends = (
            len(end_names)
            and (events.names != "")[end_names].all()
            and np.isin(end_names, name[is_begin]).mean() >= 0.5
        )
        begin_indices, _, end, notes = match_events(
            self._recording.source,
            lane,
            compute_group_ids(lane, name)[0] if has_named_ends else lane,
            is_begin,
            time,
            max(trace_end, find_trace_end(time, time)),
            lambda index: events.names[name[index]],
        )
        self._recording.notes += notes
        return rows[begin_indices], end

    def _assign_ranks(self, span_rows: Ints, mark_rows: Ints) -> Ints:
        """Return the rank of each track, and name the processes. Only a pid with host spans is a process."""
        events, tracks, recording = self._events, self._tracks, self._recording
        span_tracks = pd.unique(events.track[span_rows])
        host_pids = sorted(
            set(tracks.pid[span_tracks[tracks.device[span_tracks] == HOST]]), key=get_natural_sort_key
        )
        all_pids = {*tracks.pid[span_tracks], *tracks.pid[pd.unique(events.track[mark_rows])]}
        job = _get_object(events.header, "distributedInfo")
        if self._is_perfgrove and all(re.fullmatch("[0-9]{1,7}", pid) for pid in all_pids):
            recording.has_mpi_ranks, rank_by_pid = True, {pid: int(pid) for pid in all_pids}
        elif len(host_pids) <= 1 and type(job.get("rank")) is int and 0 <= job["rank"] < MAX_RANKS:
            recording.has_mpi_ranks, rank_by_pid = True, dict.fromkeys(all_pids, job["rank"])
            if _is_valid_metadata("ranks", job.get("world_size")):
                recording.metadata["ranks"] = job["world_size"]
        else:
            rank_by_pid = {pid: rank for rank, pid in enumerate(host_pids)}
        for pid, rank in rank_by_pid.items():
            if self._is_perfgrove:
                recording.processes[rank] = tracks.process_names.get(pid, f"process {pid}")
            elif not recording.has_mpi_ranks:
                recording.processes[rank] = f"{tracks.process_names.get(pid, 'process')} {pid}"
        default_rank = min(rank_by_pid.values(), default=0)
        return np.array([rank_by_pid.get(pid, default_rank) for pid in tracks.pid], np.int64)


def _get_object(header: dict[str, Any], key: str) -> dict[str, Any]:
    return header[key] if isinstance(header.get(key), dict) else {}


def _is_valid_metadata(key: str, value: Any) -> bool:
    if key in ("ranks", "threads"):
        return type(value) is int and 0 < value <= MAX_RANKS
    return isinstance(value, int | float) or (isinstance(value, str) and format_label(value) == value)


def _find_correlated_launches(process: Ints, correlation: Ints, device: Ints) -> Ints:
    """Return `find_launch_spans`. A GPU has its own pid, so an id that two processes use is ambiguous."""
    is_call = (device == HOST) & (correlation >= 0)
    if len(pd.unique(process[is_call])) > 1:
        calls = pd.DataFrame({"process": process[is_call], "id": correlation[is_call]}).drop_duplicates()
        correlation = np.where(np.isin(correlation, calls["id"][calls["id"].duplicated()]), -1, correlation)
    return find_launch_spans(None, correlation, device)


def _build_counters(events: EventList, track_ranks: Ints) -> pd.DataFrame:
    """Return one counter per series of the C events."""
    counter_rows = events.find_rows("C")
    samples = [
        (row, name if series == "value" else f"{name} {format_label(series)}".strip(), float(value))
        for row, name in zip(counter_rows.tolist(), events.get_names(counter_rows), strict=True)
        for series, value in events.untyped_arguments.get(row, {}).items()
        if type(value) in (int, float) and abs(value) < 1e300
    ]
    if not samples:
        return build_empty_counters()
    rows, names, values = map(list, zip(*samples, strict=True))
    rank = track_ranks[events.track[rows]]
    return build_event_table(name=np.array(names, object), rank=rank, time=events.time[rows], value=values)
