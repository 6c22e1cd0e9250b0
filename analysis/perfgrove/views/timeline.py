"""The timeline of a trace, and the summary table of its lanes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.result import Result
from perfgrove.model.trace import intervals
from perfgrove.model.trace.fold import compute_exclusive_time
from perfgrove.model.trace.trace import HOST, TimeBound, Trace
from perfgrove.utils.arrays import Floats, Groups, Mask, divide_or_nan
from perfgrove.utils.text import format_quantity

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

MAX_BARS = 4000
MAX_LANES = 48
_MAX_ROWS = 96
_WIDTH_PIXELS = 1200


@dataclass(eq=False, repr=False, kw_only=True)
class LaneSummary(Result):
    """A trace's notebook display. Its `table` has one row per lane, with the busy time."""


def build_timeline(
    trace: Trace, window: tuple[TimeBound, TimeBound], ranks: int | Sequence[int] | None, depth: int | None
) -> Figure:
    from perfgrove.render.charts.timeline import draw_timeline

    if window != (None, None):
        trace = trace.window(*window)
    if depth is not None and depth < 1:
        raise PerfgroveError("depth must be at least 1 level")
    caveats: list[str] = []
    spans, lane = trace.spans, trace.lane_of_span
    is_selected = _select_lanes(trace, ranks, caveats)
    level = intervals.compute_depths(np.where(spans["device"] == HOST, spans["parent"], -1))
    lane_depths = np.where(is_selected, Groups(lane).combine(level.astype(float) + 1, "max"), 0).astype(
        np.int64
    )
    max_depth = depth or max(
        candidate_depth
        for candidate_depth in range(1, _MAX_ROWS + 1)
        if np.minimum(lane_depths, candidate_depth).sum() <= _MAX_ROWS
    )
    if lane_depths.max() > max_depth:
        caveats.append(f"The top {max_depth} of {lane_depths.max():,} levels; depth shows more.")
    heights = np.minimum(lane_depths, max_depth)
    top_rows = np.cumsum(heights) - heights

    families = _group_name_families(trace.nodes["name"])
    bars = spans[["name", "start", "duration"]].assign(
        family=families[spans["node"].to_numpy()],
        row=top_rows[lane] + level,
        exclusive=compute_exclusive_time(spans),
    )
    bars = bars[level < heights[lane]]
    start, end = trace.extent
    has_bar = _select_individual_spans(bars["duration"].to_numpy(), (end - start) / _WIDTH_PIXELS)
    if not has_bar.all():
        caveats.append(
            f"{int((~has_bar).sum()):,} of {format_count(len(bars), 'span')}, none over "
            f"{format_quantity(bars['duration'][~has_bar].max(), 's')}, "
            "are merged into pale blocks; a window shows more."
        )
    lanes = pd.DataFrame({"label": _build_lane_labels(trace), "top": top_rows, "rows": heights})[is_selected]
    family_times = bars.groupby("family", observed=True)["exclusive"].sum().sort_values(ascending=False)
    return draw_timeline(
        bars[has_bar],
        _merge_short_spans(bars[~has_bar], start, end),
        lanes,
        (start, end),
        family_times.index.tolist(),
        f"Timeline: {format_count(len(spans), 'span')} over {format_quantity(end - start, 's')}",
        caveats,
    )


def _select_lanes(trace: Trace, ranks: int | Sequence[int] | None, caveats: list[str]) -> Mask:
    rank = trace.lanes["rank"].to_numpy()
    requested_ranks = np.unique(rank) if ranks is None else np.atleast_1d(ranks)
    for missing_rank in [requested for requested in requested_ranks.tolist() if requested not in rank] or (
        [] if len(requested_ranks) else [ranks]
    ):
        raise build_unknown_name_error("rank", missing_rank, np.unique(rank))
    is_selected = np.isin(rank, requested_ranks)
    if is_selected.sum() > MAX_LANES:
        caveats.append(
            f"The first {MAX_LANES} of {int(is_selected.sum()):,} lanes; choose ranks to see others."
        )
    return is_selected & (np.cumsum(is_selected) <= MAX_LANES)


def _build_lane_labels(trace: Trace) -> list[str]:
    lanes = trace.lanes
    if len(trace.processes) == 1:
        return lanes["lane"].tolist()
    processes = [trace.processes[rank] for rank in lanes["rank"].tolist()]
    if lanes["rank"].is_unique:
        return processes
    return [f"{process}, {lane}" for process, lane in zip(processes, lanes["lane"], strict=True)]


def _group_name_families(names: pd.Series) -> pd.Categorical:
    """Map names that differ only in a number, such as `Step 1` and `Step 2`, to one family, `Step #`."""
    templates = pd.Series([re.sub(r"(?<![\w<])\d+\b", "#", name) for name in names], names.index, object)
    return pd.Categorical(templates.where(names.groupby(templates).transform("nunique") > 1, names))


def _select_individual_spans(duration: Floats, pixel_duration: float) -> Mask:
    """Return a mask of the spans drawn individually: all up to MAX_BARS, else the longest visible ones."""
    if len(duration) <= MAX_BARS:
        return np.ones(len(duration), bool)
    return duration > max(pixel_duration, np.partition(duration, -MAX_BARS - 1)[-MAX_BARS - 1])


def _merge_short_spans(short_spans: pd.DataFrame, start: float, end: float) -> pd.DataFrame:
    """Merge `short_spans` by row and time bin. A block gets the family with the largest total duration."""
    bin_count = min(_WIDTH_PIXELS // 3, MAX_BARS // max(short_spans["row"].nunique(), 1))
    bin_index = ((short_spans["start"] - start) / max(end - start, 1e-9) * bin_count).astype(np.int64)
    short_spans = short_spans.assign(
        block=short_spans["row"] * (bin_count + 1) + bin_index,
        end=short_spans["start"] + short_spans["duration"],
    )
    blocks = short_spans.groupby("block").agg(
        row=("row", "first"),
        start=("start", "min"),
        end=("end", "max"),
        busy=("duration", "sum"),
        spans=("row", "size"),
    )
    family_times = (
        short_spans.groupby(["block", "family"], observed=True)["duration"].sum().sort_values().reset_index()
    )
    family = family_times.drop_duplicates("block", keep="last").set_index("block")["family"]
    return blocks.assign(duration=blocks["end"] - blocks["start"], family=family)


def summarize_lanes(trace: Trace) -> LaneSummary:
    """Return the busy time of each lane."""
    start, end = trace.extent
    table = trace.lanes.drop(columns="device")
    table["busy"] = np.bincount(trace.lane_of_span, compute_exclusive_time(trace.spans))
    table["share"] = divide_or_nan(table["busy"], end - start)
    return LaneSummary(
        title=f"Trace: {trace.summary}",
        table=table,
        notes=trace.notes,
        findings=["plot() draws the timeline, and fold() gives the profile."],
        units={"busy": "s", "share": "%"},
    )
