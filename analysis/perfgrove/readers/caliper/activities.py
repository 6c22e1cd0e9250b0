"""The CUDA and ROCm activity records of a Caliper event trace, which are written late and unordered."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.trace.builder import MAX_TIMESTAMP, build_span_table
from perfgrove.model.trace.trace import KERNEL
from perfgrove.readers.caliper.records import Labels, Records
from perfgrove.readers.common.gpu_spans import classify_gpu_activity, format_gpu_lanes
from perfgrove.readers.common.trace_repair import drop_invalid_spans
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.notes import Note

_ACTIVITY_TYPES = ("cupti.activity.kind", "rocm.activity")
_STARTS = ("cupti.activity.start", "rocm.starttime")


class Clock(NamedTuple):
    """An attribute's values as whole nanoseconds, and which records have one."""

    name: str
    time: Ints
    present: Mask


def read_clock(records: Records, name: str, factor: int = 1) -> Clock:
    values = records.get_numbers(name) * factor
    if len(invalid := np.flatnonzero((values < 0) | (values > MAX_TIMESTAMP))):
        raise records.build_error(invalid[0], f"{name} cannot be {values[invalid[0]] / factor:g}")
    present = ~np.isnan(values)
    values[~present] = 0
    return Clock(name, np.rint(values).astype(np.int64) + records.remainders.get(name, 0), present)


def get_activity_mask(records: Records) -> Mask:
    has_activity_type = np.array(
        [any(name in labels for name in _ACTIVITY_TYPES) for labels in records.label_sets], bool
    )
    if not has_activity_type.any():
        return np.zeros(len(records.file), bool)
    return has_activity_type[records.label_set] & ~np.isnan(records.get_numbers(*_STARTS))


def _read_activity_times(records: Records, rows: Ints, *names: str) -> tuple[Ints, Mask]:
    """Return per row the first of `names` that it has, or -1 if out of range, and whether it has one."""
    time, present = np.full(len(rows), -1), np.zeros(len(rows), bool)
    for name in reversed(names):
        values = records.get_numbers(name)[rows]
        is_valid = (values >= 0) & (values <= MAX_TIMESTAMP)
        remainders = np.broadcast_to(records.remainders.get(name, 0), len(records.file))[rows]
        exact_values = np.rint(np.where(is_valid, values, 0)).astype(np.int64) + remainders
        time = np.where(np.isnan(values), time, np.where(is_valid, exact_values, -1))
        present |= ~np.isnan(values)
    return time, present


def _get_name_and_category(labels: Labels) -> tuple[str, str]:
    """Return an activity's name, as in Caliper's profiles, and its category."""
    activity_type = next((labels[name][-1] for name in _ACTIVITY_TYPES if name in labels), "")
    kernel = next(
        (labels[name][-1] for name in ("cupti.kernel.name", "rocm.kernel.name") if name in labels), ""
    )
    return (kernel, KERNEL) if kernel else (activity_type, classify_gpu_activity(activity_type))


def _get_devices(records: Records, rows: Ints) -> Ints:
    """Return the GPU of each activity at `rows`."""
    # A ROCm copy has a source and a destination agent, and the host is an agent too.
    directions = [labels.get("rocm.activity", ("",))[-1] for labels in records.label_sets]
    to_device, from_device = (
        np.array([marker in direction for direction in directions])[records.label_set]
        for marker in ("_TO_DEVICE", "DEVICE_TO_")
    )
    agent = np.select(
        [to_device, from_device],
        [records.get_numbers("rocm.dst.agent"), records.get_numbers("rocm.src.agent")],
        np.nan,
    )
    reported = records.get_numbers("rocm.activity.device", "rocm.agent")
    device = np.where(np.isnan(reported), agent, reported)[rows]
    is_valid = (device >= 0) & (device < 2**31)
    if is_valid.any():
        # An activity without a GPU, such as a copy within the host, must not create one.
        return np.where(is_valid, device, device[is_valid].min()).astype(np.int64)
    return np.maximum(pd.factorize(records.get_labels("cupti.device.uuid")[rows])[0], 0).astype(np.int64)


def build_activity_spans(
    source: str, records: Records, rows: Ints, rank: Ints, host: list[pd.DataFrame]
) -> tuple[pd.DataFrame, list[Note]]:
    """Return the spans of the valid activities at `rows`. `host` is empty or has the host's span table.

    Late end timestamps are not clipped: Caliper records no stream, and the kernels of a queue can overlap.
    """
    begin, _ = _read_activity_times(records, rows, *_STARTS)
    duration, has_duration = _read_activity_times(
        records, rows, "cupti.activity.duration", "rocm.activity.duration"
    )
    stop, _ = _read_activity_times(records, rows, "cupti.activity.end", "rocm.endtime")
    end = np.where(begin < 0, begin - 1, np.where(has_duration, begin + duration, stop))
    names, categories = np.array(list(map(_get_name_and_category, records.label_sets)), object)[
        records.label_set[rows]
    ].T
    device = _get_devices(records, rows)
    queue = records.get_numbers("rocm.activity.queue")[rows]
    columns: dict[str, Any] = {
        "name": names,
        "category": categories,
        "rank": rank[rows],
        "lane": format_gpu_lanes(
            device, "queue", np.where((queue >= 0) & (queue < 2**63), queue, -1).astype(np.int64)
        ),
        "begin": begin,
        "end": end,
        "device": device,
        "bytes": records.get_numbers("cupti.memcpy.bytes", "rocm.activity.bytes", "rocm.bytes")[rows],
        "context": records.path[rows],
        "launch": np.full(len(rows), -1),
    }
    notes = drop_invalid_spans(source, columns, has_absolute_clock=True)
    spans = build_span_table(**columns, opened=0, closed=0)
    if host and len(spans):
        spans["launch"] = _match_launches(records, host[0], spans)
    return spans, notes


def _match_launches(records: Records, host: pd.DataFrame, gpu: pd.DataFrame) -> Ints:
    """Return the index of the host span that launched each activity, or -1.

    Caliper records only the call path, so the span is known if that path was entered exactly once, or
    once per activity. The activity's position in the call tree is correct in either case.
    """
    codes, distinct_calls = pd.factorize(pd.MultiIndex.from_frame(host[["context", "name"]]))
    path = np.array(
        [records.paths.add_child(parent_path, name) for parent_path, name in distinct_calls], np.int64
    )[codes]
    calls = host[["rank", "begin"]].assign(context=path, launch=np.arange(len(host)))
    tables = []
    for table in (gpu[["rank", "context", "begin"]].assign(row=np.arange(len(gpu))), calls):
        table = table.sort_values("begin", kind="stable")
        by_path = table.groupby(["rank", "context"])["begin"]
        tables.append(table.assign(occurrence=by_path.cumcount(), count=by_path.transform("size")))
    launch = np.full(len(gpu), -1)
    ordered_matches = tables[0].merge(tables[1], on=["rank", "context", "occurrence", "count"])
    unique_matches = tables[0].merge(tables[1][tables[1]["count"] == 1], on=["rank", "context"])
    for matches in (ordered_matches, unique_matches):
        launch[matches["row"]] = matches["launch"]
    return launch
