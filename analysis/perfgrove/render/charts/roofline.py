"""The roofline chart: kernels as points under labelled roofs, on logarithmic axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.charts import style
from perfgrove.render.charts.label_placement import (
    HEIGHT,
    LINE_COST,
    AxisRanges,
    OccupancyGrid,
    Rectangle,
    estimate_text_width,
    position_label,
)
from perfgrove.render.charts.roofs import (
    LEVEL_STYLES,
    RoofLine,
    build_annotation,
    build_line_trace,
    draw_roofs,
    get_level_style,
)
from perfgrove.render.kernel_names import format_kernel_names
from perfgrove.render.series_styles import assign_styles
from perfgrove.utils.text import format_quantity, shorten_name, shorten_path

_MAX_ARROWS = 400
_RING_PADDING = 7
"""The extra diameter, in pixels, of the ring around a point above its roof."""


def draw_roofline(
    points: pd.DataFrame,
    lines: Sequence[RoofLine],
    labelled_paths: Sequence[str],
    unit: str,
    title: str,
    caption: str,
) -> go.Figure:
    """Draw `points`, a row per kernel, `series` and `level`, sorted by series. Label the `named` paths."""
    has_multiple_series = points["series"].nunique() > 1
    ridges = _compute_ridge_points(lines)
    intensity_limit = _compute_intensity_limit(points, ridges)
    size = (6 + 18 * np.sqrt(points["seconds"] / points["seconds"].max())).fillna(14)
    points = points.assign(x=np.minimum(points["intensity"], intensity_limit), size=size)
    ranges = _compute_axis_ranges(points, lines, ridges)
    grid = OccupancyGrid()
    for row in points.nlargest(600, "size").itertuples():
        diameter = row.size + _RING_PADDING * row.above_roof
        grid.mark_occupied(Rectangle(ranges.compute_pixel(row.x, row.gops), diameter, diameter))
    traces, annotations = draw_roofs(lines, ranges, unit, grid, coloured=not has_multiple_series)
    traces += (
        _build_arrow_traces(points, labelled_paths)
        if has_multiple_series
        else [_build_level_connectors(points)]
    )
    traces += _build_marker_traces(points, unit, has_multiple_series)
    annotations += _build_kernel_labels(points, labelled_paths, ranges, grid)
    legend_sentences = ["Size shows time.", *["Arrows lead from each run to the next."] * has_multiple_series]
    legend_sentences += [f"Intensities above {intensity_limit:,.6g} are drawn at {intensity_limit:,.6g}."] * (
        intensity_limit < math.inf
    )
    return style.build_figure(
        title,
        traces,
        subtitle=" ".join([*legend_sentences, caption]),
        annotations=annotations,
        height=HEIGHT + 160,
        margin={"t": 60},
        hovermode="closest",
        legend={
            "itemsizing": "constant",
            "orientation": "h",
            "yref": "container",
            "y": 0,
            "yanchor": "bottom",
        },
        xaxis=_build_log_axis(
            ranges.left, ranges.right, f"intensity ({unit}/byte)", intensity_limit, constraintoward="left"
        ),
        # The fixed ratio keeps the labels parallel to their roofs at any size.
        yaxis=_build_log_axis(
            ranges.bottom,
            ranges.top,
            f"G{unit}/s",
            constraintoward="top",
            scaleanchor="x",
            scaleratio=ranges.slope,
        ),
    )


def _compute_intensity_limit(points: pd.DataFrame, ridges: list[float]) -> float:
    """Return the intensity at which to clip points far beyond the ridge, which would compress the axis."""
    if not ridges:
        return math.inf
    intensity = points["intensity"]
    median_intensity = points.drop_duplicates("kernel")["intensity"].median()
    upper_bound = 10.0 ** math.ceil(math.log10(max(*ridges, median_intensity)) + 2)
    if intensity.max() <= upper_bound:
        return math.inf
    return min(
        upper_bound, 10.0 ** math.ceil(math.log10(2 * max(*ridges, *intensity[intensity <= upper_bound])))
    )


def _build_log_axis(
    low: float, high: float, title: str, intensity_limit: float = math.inf, **overrides: Any
) -> dict[str, Any]:
    powers = range(math.floor(low), math.ceil(high) + 1)
    values = [step * 10.0**power for power in powers for step in ((1, 2, 5) if high - low < 3 else (1,))]
    values = [value for value in values if value <= intensity_limit]
    texts = [
        "≥ " * (value == intensity_limit) + (f"{value:,.0f}" if 1 <= value < 1e7 else f"{value:g}")
        for value in values
    ]
    ticks = {"tickvals": values, "ticktext": texts, "ticklabelstandoff": 4, "showline": True}
    return {
        "type": "log",
        "range": [low, high],
        "constrain": "domain",
        "title": {"text": title},
        **ticks,
        **overrides,
    }


def _compute_ridge_points(lines: Sequence[RoofLine]) -> list[float]:
    peaks = [line.rate for line in lines if line.is_peak]
    return [max(peaks) / line.rate for line in lines if peaks and not line.is_peak]


def _compute_axis_ranges(points: pd.DataFrame, lines: Sequence[RoofLine], ridges: list[float]) -> AxisRanges:
    """Return ranges that cover the points, the ridges, the roofs above the points and the roof labels."""
    peaks = [line.rate for line in lines if line.is_peak]
    bandwidths = [line.rate for line in lines if not line.is_peak]
    x = np.log10([*points["x"], *(ridge * 6 for ridge in ridges), *(ridge / 5 for ridge in ridges)])
    y = np.log10([*points["gops"], *(peaks or (bandwidth * points["x"].max() for bandwidth in bandwidths))])
    span = max(np.ptp(x), 1)
    bottom = min(y.min() - 0.3, y.max() - 1.5)
    left = x.min() - span * (0.16 if bandwidths else 0.08)
    return AxisRanges(left, x.max() + 0.08 * span, bottom, y.max() + 0.08 * (y.max() - bottom))


def _build_level_connectors(points: pd.DataFrame) -> go.Scatter:
    """Return a thin line through the memory levels of each kernel."""
    spans = points.groupby("kernel").agg(low=("x", "min"), high=("x", "max"), y=("gops", "first"))
    spans = spans[spans["high"] > spans["low"]].assign(gap=np.nan)
    x, y = (spans[names].to_numpy().ravel().tolist() for names in (["low", "high", "gap"], ["y", "y", "gap"]))
    return build_line_trace(x, y, "levels of a kernel", color="rgba(128,128,128,0.35)", width=1)


def _build_arrow_traces(points: pd.DataFrame, named: Sequence[str]) -> list[go.Scatter]:
    """Return arrows from each kernel's point in one series to the next, at its first level if present."""
    # Many arrows would hide the points, so then only the `named` kernels get them.
    if points["kernel"].nunique() > _MAX_ARROWS or points["series"].nunique() > 3:
        points = points[points["path"].isin(named)]
    is_other_level = points["level"] != points.groupby("path")["level"].transform("first")
    endpoints = points[
        ~is_other_level | is_other_level.groupby(points["kernel"]).transform("all")
    ].drop_duplicates("kernel")
    endpoints = endpoints.take(np.argsort(pd.factorize(endpoints["path"])[0], kind="stable"))
    start_indices = np.flatnonzero(endpoints["path"].to_numpy()[:-1] == endpoints["path"].to_numpy()[1:])
    if not len(start_indices):
        return []

    def interleave_segments(first: Any, second: Any, gap: float) -> list[float]:
        return (
            np.column_stack(np.broadcast_arrays(first, second, np.full(len(start_indices), gap)))
            .ravel()
            .tolist()
        )

    x, y = (
        interleave_segments(
            endpoints[name].to_numpy()[start_indices], endpoints[name].to_numpy()[start_indices + 1], np.nan
        )
        for name in ("x", "gops")
    )
    size, standoff = (
        interleave_segments(0, 10, 0),
        interleave_segments(0, endpoints["size"].to_numpy()[start_indices + 1] / 2, 0),
    )
    arrowhead = {
        "symbol": "arrow",
        "angleref": "previous",
        "size": size,
        "standoff": standoff,
        "color": style.FOREGROUND,
    }
    arrows = build_line_trace(x, y, "arrows", color=style.FOREGROUND, width=1)
    return [arrows.update(mode="lines+markers", marker=arrowhead | {"line": {"width": 0}, "opacity": 1})]


def _build_marker_traces(points: pd.DataFrame, unit: str, has_multiple_series: bool) -> list[go.Scatter]:
    """Return a trace per level or, with several series, a trace per series with a symbol per level."""
    traces = []
    levels = sorted(
        set(points["level"]), key=lambda level: ([*LEVEL_STYLES, level].index(level), level), reverse=True
    )
    styles = assign_styles(points["series"].unique())
    for name in points["series"].unique() if has_multiple_series else levels:
        rows = points[points["series" if has_multiple_series else "level"] == name]
        marker = {
            "size": rows["size"].to_numpy(),
            "symbol": [get_level_style(level)[1] for level in rows["level"]],
            "color": styles[name].colour if has_multiple_series else get_level_style(name)[0],
            "opacity": np.where(rows["limiting"], 0.9, 0.55),
            "line": {"width": 0},
        }
        hover_texts = [_format_hover_text(row, unit) for row in rows.itertuples()]
        traces.append(
            _build_point_trace(
                rows["x"],
                rows["gops"],
                shorten_name(name, 40),
                marker,
                hoverinfo="text",
                hovertext=hover_texts,
            )
        )
    for level in levels if has_multiple_series else ():
        traces.append(
            _build_point_trace(
                [None], [None], level, {"symbol": get_level_style(level)[1], "color": style.FOREGROUND}
            )
        )
    if len(above_roof := points[points["above_roof"]]):
        ring = {
            "symbol": "circle-open",
            "color": palette.RED,
            "size": above_roof["size"].to_numpy() + _RING_PADDING,
            "opacity": 1,
        }
        traces.append(
            _build_point_trace(
                above_roof["x"],
                above_roof["gops"],
                "above its roof",
                ring | {"line": {"width": 1.2}},
                hoverinfo="skip",
            )
        )
    return traces


def _build_point_trace(
    x: Iterable[float | None], y: Iterable[float | None], name: str, marker: dict[str, Any], **overrides: Any
) -> go.Scatter:
    return go.Scatter(
        x=list(x),
        y=list(y),
        mode="markers",
        marker=marker,
        name=style.escape_label(name),
        showlegend=True,
        **overrides,
    )


def _format_hover_text(row: Any, unit: str) -> str:
    lines = [
        row.configuration,
        f"{format_quantity(row.gops, f'G{unit}/s')} at {format_quantity(row.intensity, f'{unit}/byte')}",
        f"{format_quantity(row.gbytes_per_s, 'GB/s')} at {row.level}",
        format_quantity(row.seconds, "s") if row.seconds > 0 else "",
    ]
    if row.utilization > 0:
        lines.append(
            f"{format_quantity(row.utilization, '%')} of the {row.roof} roof" + ", its limit" * row.limiting
        )
        lines += [f"{format_quantity(row.gain, 's')} to gain" if row.gain > 0 else "", row.advice]
    name = f"<b>{style.escape_label(shorten_path(row.path, 80))}</b>"
    return "<br>".join([name, *(style.escape_label(line) for line in lines if line)])


def _build_kernel_labels(
    points: pd.DataFrame, named: Sequence[str], ranges: AxisRanges, grid: OccupancyGrid
) -> list[dict[str, Any]]:
    """Return labels beside the limiting points, positioned to overlap no point or other label."""
    first_points = points.drop_duplicates("path").set_index("path")
    for _, rows in points[points["kernel"].isin(first_points.loc[list(named), "kernel"])].groupby("kernel"):
        left, right = (
            ranges.compute_pixel(x, rows["gops"].iloc[0]) for x in (rows["x"].min(), rows["x"].max())
        )
        grid.mark_occupied(Rectangle.from_segment(left, right, 2), LINE_COST)
    annotations = []
    for path, text in zip(named, format_kernel_names(named), strict=True):
        x, y, size = first_points.loc[path, ["x", "gops", "size"]]
        if offset := position_label(ranges.compute_pixel(x, y), size / 2, estimate_text_width(text), grid):
            leader_line = {
                "ax": offset[0],
                "ay": offset[1],
                "standoff": size / 2,
                "arrowwidth": 0.7,
                "arrowhead": 0,
            }
            alignment = {"xanchor": "left" if offset[0] > 0 else "right", "yanchor": "middle"}
            annotations.append(
                build_annotation(
                    text,
                    x,
                    y,
                    style.FOREGROUND,
                    showarrow=True,
                    arrowcolor=style.FOREGROUND,
                    **leader_line,
                    **alignment,
                )
            )
    return annotations
