"""Aggregate a Trace into a GraphFrame."""

from __future__ import annotations

import dataclasses
import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED
from perfgrove.model.metrics import GPU_TIME, TIME, Metric
from perfgrove.model.trace.intervals import compute_union_length
from perfgrove.model.trace.trace import COPY, HOST, ROUNDING
from perfgrove.utils.arrays import Floats, Ints, Mask

if TYPE_CHECKING:
    from perfgrove.model.trace.trace import Trace

BYTES_COPIED = Metric("bytes copied", "B")


def compute_exclusive_time(spans: pd.DataFrame) -> Floats:
    """Return each span's duration minus that of the host spans nested in it."""
    duration, parent = spans["duration"].to_numpy(), spans["parent"].to_numpy()
    host_duration = np.where(spans["device"].to_numpy() == HOST, duration, 0)
    exclusive = duration - np.bincount(parent + 1, host_duration, len(spans) + 1)[1:]
    return np.where(exclusive > ROUNDING, exclusive, 0)


def fold_trace(trace: Trace) -> GraphFrame:
    spans, lanes, lane = trace.spans, trace.lanes, trace.lane_of_span
    on_gpu = spans["device"].to_numpy() != HOST
    parent = spans["parent"].to_numpy()
    # GPU operations are attributed to the thread that launched them.
    lane = np.where(on_gpu & (parent >= 0), lane[parent], lane)
    row, keys = pd.factorize(lane * len(trace.nodes) + spans["node"].to_numpy())

    def sum_by_row(values: Floats, mask: Mask) -> Floats:
        is_present = np.bincount(row, mask, len(keys)) > 0
        return np.where(is_present, np.bincount(row, np.where(mask, values, 0), len(keys)), np.nan)

    exclusive = compute_exclusive_time(spans)
    columns = {"calls": np.bincount(row).astype(float)}
    if not on_gpu.all():
        columns[TIME] = sum_by_row(exclusive, ~on_gpu)
    if on_gpu.any():
        columns[GPU_TIME] = sum_by_row(exclusive, on_gpu)
        is_sized_copy = (spans["category"].to_numpy() == COPY) & spans["bytes"].notna().to_numpy()
        if is_sized_copy.any():
            columns[BYTES_COPIED.name] = sum_by_row(spans["bytes"].to_numpy(), is_sized_copy)

    paths = PathInterner()
    lane_of_row, node = np.divmod(keys, len(trace.nodes))
    rows = pd.DataFrame({"node": paths.add_nodes(trace.nodes)[node], "lane": lane_of_row, **columns})
    if TIME in columns:
        rows = pd.concat([rows, _compute_outside_time(trace)], ignore_index=True)
    lane_of_row = rows.pop("lane").to_numpy()
    rows["rank"] = lanes["rank"].to_numpy()[lane_of_row]
    if lanes.loc[lanes["device"] == HOST, "rank"].duplicated().any():
        rows["thread"] = _assign_thread_numbers(lanes)[lane_of_row]

    run = dict(trace.metadata)
    if len(trace.processes) < max(run.get("ranks") or 0, max(trace.processes) + 1):
        run[RANKS_RECORDED] = len(trace.processes)
    run["ranks"] = max(run.get("ranks") or 0, max(trace.processes) + 1)
    gf = build_frame(
        paths, {name: rows[name].to_numpy() for name in map(str, rows)}, [run], [BYTES_COPIED], trace.notes
    )
    return dataclasses.replace(gf, inputs=trace.inputs)


def _compute_outside_time(trace: Trace) -> pd.DataFrame:
    """Return, per rank, the time between its first and last host span that no span of any thread covers."""
    spans = trace.spans
    is_root = (spans["parent"] < 0) & (spans["device"] == HOST)
    rows = []
    for _, root_spans in spans[is_root].assign(lane=trace.lane_of_span[is_root]).groupby("rank"):
        start = root_spans["start"].to_numpy()
        end = start + root_spans["duration"].to_numpy()
        gap_time = round(end.max() - start.min() - compute_union_length(start, end), 9)
        rows.append({"node": NO_NODE, "lane": root_spans["lane"].min(), TIME: max(gap_time, 0.0)})
    return pd.DataFrame(rows)


def _assign_thread_numbers(lanes: pd.DataFrame) -> Ints:
    """Return each lane's thread number: from the lane names if all have one, else counted from 0."""
    on_host = (lanes["device"] == HOST).to_numpy()
    matches = [re.fullmatch(r"thread (\d{1,18})", name) for name in lanes["lane"][on_host]]
    reported_numbers = [int(match[1]) for match in matches if match]
    thread_numbers = np.zeros(len(lanes), np.int64)
    thread_numbers[on_host] = (
        reported_numbers
        if len(reported_numbers) == len(matches)
        else lanes[on_host].groupby("rank").cumcount()
    )
    # GPU operations without a launch call are attributed to the rank's first thread.
    first_thread = pd.Series(thread_numbers).groupby(lanes["rank"].to_numpy()).transform("first").to_numpy()
    return np.where(on_host, thread_numbers, first_thread)
