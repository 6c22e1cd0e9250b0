"""Link GPU spans to their launching calls through the flow events of a trace-event file."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.model.trace.intervals import find_innermost_intervals
from perfgrove.readers.common.event_list import EventList
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids


def find_flow_launches(
    events: EventList, rows: Ints, end: Ints, is_gpu: Mask, launch: Ints, lookback_ns: int = 0
) -> Ints:
    """Return `launch`, completed for each GPU span that has none with the host span in which its flow starts.

    The spans begin at the events `rows`, and `end`, `is_gpu` and `launch` have an element for each. A flow
    ends where its GPU span begins, and starts anywhere in its call. A call at `lookback_ns` before the
    flow's start takes precedence.
    """
    if not (is_gpu & (launch < 0)).any():
        return launch
    track_lanes = compute_group_ids(events.tracks["pid"], events.tracks["tid"])[0]
    track_categories = compute_group_ids(events.tracks["cat"])[0]

    def build_table(event_rows: Ints) -> pd.DataFrame:
        lane = events.get_track_values(track_lanes, event_rows)
        return pd.DataFrame({"lane": lane, "time": events.time[event_rows]})

    def build_flow_table(phases: str) -> pd.DataFrame:
        flow_rows = events.find_rows(phases)
        category = events.get_track_values(track_categories, flow_rows)
        return build_table(flow_rows).assign(category=category, id=events.id_hash[flow_rows])

    gpu_spans, flow_ends = (
        build_table(rows[is_gpu]).assign(span=np.flatnonzero(is_gpu)),
        build_flow_table("tf"),
    )
    unlinked_times = gpu_spans["time"][launch[is_gpu] < 0]
    gpu_spans, flow_ends = (table[table["time"].isin(unlinked_times)] for table in (gpu_spans, flow_ends))
    # Spans that begin in the same clock tick are matched to their flows in order.
    gpu_spans, flow_ends = (
        table.assign(ordinal=table.groupby(["lane", "time"]).cumcount()) for table in (gpu_spans, flow_ends)
    )
    targets = gpu_spans.merge(flow_ends, on=["lane", "time", "ordinal"])[["span", "category", "id"]]
    flow_starts = build_flow_table("s").drop_duplicates(["category", "id"], keep="last")
    flows = targets[launch[targets["span"]] < 0].merge(flow_starts, on=["category", "id"])
    if flows.empty:
        return launch

    span, flow_lane, flow_time = (flows[name].to_numpy() for name in ("span", "lane", "time"))
    calls = np.flatnonzero(~is_gpu)
    call_lane, call_begin = events.get_track_values(track_lanes, rows[calls]), events.time[rows[calls]]
    launch = launch.copy()
    for shift in dict.fromkeys([0, lookback_ns]):
        call = find_innermost_intervals(call_lane, call_begin, end[calls], flow_lane, flow_time - shift)
        launch[span[call >= 0]] = calls[call[call >= 0]]
    return launch
