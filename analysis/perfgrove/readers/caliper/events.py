"""Build a Recording of regions, GPU activities and counters from the records of a Caliper event trace."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.trace.builder import (
    Recording,
    build_empty_counters,
    build_empty_marks,
    build_event_table,
    build_span_table,
    concat_tables,
)
from perfgrove.readers.caliper.activities import Clock, build_activity_spans, get_activity_mask, read_clock
from perfgrove.readers.caliper.processes import assign_processes, get_identifiers
from perfgrove.readers.caliper.records import Records
from perfgrove.readers.caliper.threads import UNKNOWN, HostRecords, assign_threads
from perfgrove.readers.common.caliper_metadata import add_standard_keys
from perfgrove.readers.common.event_matching import match_events
from perfgrove.readers.common.trace_options import TraceOptions
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

_EVENT = re.compile(r"event\.(begin|end)#(.*)", re.DOTALL)
_THREAD = ("omp.thread.id", "pthread.id")
# GPU clocks have priority, because the activities' timestamps use them.
_CLOCKS = {"cupti.timestamp": 1, "rocm.host.timestamp": 1, "time.offset.ns": 1, "time.offset": 1000}
_NON_COUNTER_ATTRIBUTES = re.compile(
    r"(time|mpi|cupti|rocm|omp|pthread|event|cali|ts|loop)\..*|iteration#.*|(region\.)?count"
)


class _Events(NamedTuple):
    """Each record's event type, or -1. The other fields have one entry per event type."""

    type_id: Ints
    is_begin: Mask
    attribute: np.ndarray
    name: np.ndarray
    nested: Mask


def build_recordings(records: Records, options: TraceOptions) -> list[Recording]:
    """Return one recording per file."""
    runs = add_standard_keys(records.files, records.metadata).to_dict("records")
    bounds = np.searchsorted(records.file, np.arange(len(runs) + 1))
    recordings = []
    for index, run in enumerate(runs):
        file_records = (
            records if len(runs) == 1 else records.take_rows(np.arange(bounds[index], bounds[index + 1]))
        )
        metadata = {str(key): value for key, value in run.items() if pd.notna(value)}
        recordings.append(_build_recording(file_records, records.files[index], metadata, options))
    return recordings


def _build_recording(
    records: Records, source: str, metadata: dict[str, Any], options: TraceOptions
) -> Recording:
    events, on_gpu = _classify_events(records), get_activity_mask(records)
    clock = _select_clock(records, (events.type_id >= 0) & ~on_gpu)
    rank, has_mpi_ranks, names = assign_processes(records, options.process_attributes, metadata)
    recording = Recording(
        source,
        build_empty_marks(),
        paths=records.paths,
        processes=names,
        metadata=metadata,
        has_mpi_ranks=has_mpi_ranks,
    )

    host = np.flatnonzero(clock.present & ~on_gpu).astype(np.int32)
    tables = (
        _build_region_spans(records, options, events, clock, rank, host, recording)
        if (events.type_id[host] >= 0).any()
        else []
    )
    if on_gpu.any():
        activities, notes = build_activity_spans(source, records, np.flatnonzero(on_gpu), rank, tables)
        tables.append(activities)
        recording.notes += notes
        if len(tables) > 1 and len(activities) and clock.name.startswith("time."):
            _align_gpu_to_host(*tables)
            recording.notes.append(
                Note(
                    "gpu-times-approximate",
                    f"{source}: the regions have no GPU timestamps, so GPU work is placed only roughly.",
                )
            )
    if not tables:
        raise ReadError(source, "this is a Caliper profile, not an event trace: pg.read reads it")
    recording.spans = concat_tables(tables)
    recording.counters = _build_counters(records, options, clock, rank, host)
    if len(syncs := host[_get_presence_mask(records, "ts.sync")[host]]):
        recording.sync = int(clock.time[syncs].min())
    if not clock.name.startswith("time."):
        recording.epoch = 0
    elif isinstance(seconds := metadata.get("starttime.sec"), int) and 0 <= seconds < 2**32:
        fraction = metadata.get("starttime.nsec")
        recording.epoch = seconds * 10**9 + (fraction % 10**9 if isinstance(fraction, int) else 0)
    return recording


def _get_presence_mask(records: Records, name: str) -> Mask:
    if not any(name in labels for labels in records.label_sets):
        return ~np.isnan(records.get_numbers(name))
    return np.array([name in labels for labels in records.label_sets])[records.label_set]


def _classify_events(records: Records) -> _Events:
    event_types: dict[tuple[str, str, str], int] = {}
    type_by_label_set = []
    for labels in records.label_sets:
        match = next(filter(None, map(_EVENT.fullmatch, labels)), None)
        type_by_label_set.append(
            event_types.setdefault((match[1], match[2], labels[match[0]][-1]), len(event_types))
            if match
            else -1
        )
    type_id = np.array(type_by_label_set, np.int32)[records.label_set]
    texts = {attribute for _, attribute, _ in event_types}
    for attribute, values in records.values.items():
        if match := _EVENT.fullmatch(attribute.name):
            rows = np.flatnonzero(~np.isnan(values))
            codes, numbers = pd.factorize(values[rows])
            names = (f"{match[2].removeprefix('iteration#')} {number:.15g}" for number in numbers.tolist())
            type_id[rows] = np.array(
                [event_types.setdefault((match[1], match[2], name), len(event_types)) for name in names], int
            )[codes]
    phase, attributes, event_names = np.array([*event_types, ("", "", "")], object).T
    used = set(attributes[:-1])
    regions = used & records.nested or texts or used
    return _Events(
        type_id,
        phase == "begin",
        attributes,
        event_names,
        np.array([attribute in regions for attribute in attributes]),
    )


def _select_clock(records: Records, required_mask: Mask) -> Clock:
    """Return the first clock that all records in `required_mask` have."""
    clocks = []
    for name in (name for name in _CLOCKS if any(attribute.name == name for attribute in records.values)):
        clocks.append(read_clock(records, name, _CLOCKS[name]))
        if clocks[-1].present[required_mask].all():
            return clocks[-1]
    if required_mask.any():
        invalid_row = np.flatnonzero(required_mask & ~clocks[0].present if clocks else required_mask)[0]
        raise records.build_error(
            invalid_row, "this event has no timestamp; record with CALI_CONFIG=event-trace"
        )
    return Clock("", np.zeros(len(required_mask), np.int64), required_mask)


def _build_host_records(records: Records, events: _Events, clock: Clock, host: Ints) -> HostRecords:
    type_id, path = events.type_id[host], records.path[host]
    pair_ids, pairs = pd.factorize(
        (path + 1) * np.int64(len(events.name)) + type_id % len(events.name), size_hint=1024
    )
    after = []
    for shifted_path, event in (divmod(pair, len(events.name)) for pair in pairs.tolist()):
        if events.attribute[event] not in records.nested:
            after.append(shifted_path - 1)
        elif events.is_begin[event]:
            after.append(records.paths.add_child(shifted_path - 1, events.name[event]))
        else:
            after.append(records.paths.parents[shifted_path - 1] if shifted_path else -1)
    time, previous = clock.time[host], np.full(len(host), UNKNOWN)
    if clock.name == "time.offset.ns":
        elapsed = records.get_numbers("time.duration.ns")[host]
        np.subtract(time, elapsed, out=previous, where=(elapsed >= 0) & (elapsed <= time), casting="unsafe")
    return HostRecords(time, previous, path, np.array(after, np.int32)[pair_ids])


def _sort_events(
    records: Records, options: TraceOptions, events: _Events, clock: Clock, rank: Ints, host: Ints
) -> tuple[Ints, Ints, list[str]]:
    """Return the event records in chronological order per lane, their lanes, and the lane names."""
    host_records = _build_host_records(records, events, clock, host)
    reported_ids = get_identifiers(records, options.thread_attributes, _THREAD)[host]
    rank, is_event = rank[host], (events.type_id >= 0)[host]
    lanes, orders = [], []
    names: list[str] = []
    by_rank = Groups(rank) if rank.min() < rank.max() else None
    for rank_rows in np.split(by_rank.order, by_rank.starts[1:]) if by_rank else [slice(None)]:
        thread, order = assign_threads(
            HostRecords(*(column[rank_rows] for column in host_records)), reported_ids[rank_rows]
        )
        order = order[is_event[rank_rows][order]]
        codes, numbers = pd.factorize(thread, size_hint=16)
        lanes.append(codes.astype(np.int32)[order] + len(names))
        orders.append(host[rank_rows][order])
        names += [f"thread {number}" for number in numbers.tolist()]
    return np.concatenate(orders), np.concatenate(lanes), names


def _build_region_spans(
    records: Records,
    options: TraceOptions,
    events: _Events,
    clock: Clock,
    rank: Ints,
    host: Ints,
    recording: Recording,
) -> list[pd.DataFrame]:
    """Return the host's span table. Add its marks and notes to `recording`."""
    row, lane, lane_names = _sort_events(records, options, events, clock, rank, host)
    type_id, time = events.type_id[row], clock.time[row]
    region_ids = compute_group_ids(events.attribute, events.name)[0]
    key = lane.astype(np.int64) * len(region_ids) + region_ids[type_id]
    end_time = int(clock.time[host].max())
    opened, closed, end, notes = match_events(
        recording.source,
        lane,
        key,
        events.is_begin[type_id],
        time,
        end_time,
        lambda event: events.name[type_id[event]],
    )
    recording.notes += notes

    def build_columns(selected_mask: Mask) -> dict[str, Any]:
        first = opened[selected_mask]
        return {
            "name": events.name[type_id[first]],
            "category": events.attribute[type_id[first]],
            "rank": rank[row[first]],
            "lane": np.array(lane_names, object)[lane[first]],
            "begin": time[first],
            "end": end[selected_mask],
        }

    nested = events.nested[type_id[opened]]
    if not nested.all():
        recording.marks = build_event_table(**build_columns(~nested))
    event_order = {"opened": opened[nested], "closed": closed[nested]}
    return [
        build_span_table(**build_columns(nested), **event_order, context=records.path[row[opened[nested]]])
    ]


def _align_gpu_to_host(host: pd.DataFrame, gpu: pd.DataFrame) -> None:
    """Shift the GPU spans to the earliest time at which none starts before its launch."""
    if len(host):
        earliest = np.append(host["begin"], host["begin"].min())[gpu["launch"]]
        gpu[["begin", "end"]] += int((earliest - gpu["begin"]).max())


def _build_counters(
    records: Records, options: TraceOptions, clock: Clock, rank: Ints, host: Ints
) -> pd.DataFrame:
    measured = [
        attribute.name
        for attribute in records.values
        if not attribute.hidden and not _NON_COUNTER_ATTRIBUTES.fullmatch(attribute.name)
    ]
    identities = (*options.process_attributes, *options.thread_attributes)
    tables = [build_empty_counters()]
    for name in dict.fromkeys([*(name for name in measured if name not in identities), *options.counters]):
        values = records.get_numbers(name)
        rows = host[np.isfinite(values[host])]
        names: str | np.ndarray = name
        if name.startswith("umpire.alloc."):
            pools = [
                " ".join([name, *labels.get("umpire.alloc.name", ())[-1:]]) for labels in records.label_sets
            ]
            names = np.array(pools, object)[records.label_set[rows]]
        tables.append(
            build_event_table(name=names, rank=rank[rows], time=clock.time[rows], value=values[rows])
        )
    return concat_tables(tables)
