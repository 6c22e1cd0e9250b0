"""The roofs of the roofline chart, as lines with their labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.render.charts.label_placement import (
    HEIGHT,
    LINE_COST,
    AxisRanges,
    OccupancyGrid,
    Rectangle,
    estimate_text_width,
)
from perfgrove.utils.text import format_quantity

LEVEL_STYLES = {
    "DRAM": ("#d55e00", "circle"),
    "GTI": ("#cc79a7", "hexagon"),
    "L3": ("#d99500", "diamond"),
    "L2": ("#009e73", "square"),
    "L1": ("#2b8fd0", "triangle-up"),
    "SLM": ("#8c7ae6", "triangle-down"),
    "LDS": ("#8c7ae6", "triangle-down"),
}
_LABEL_OFFSETS = [side * pixels for pixels in range(9, 40, 2) for side in (1, -1)]
"""The candidate distances from a roof to the centre of its label, in pixels."""


class RoofLine(NamedTuple):
    """A compute peak in Gop/s or a bandwidth in GB/s. Roofs with equal `roof_set_index` intersect."""

    label: str
    rate: float
    is_peak: bool
    scope: str = ""
    is_secondary: bool = False
    roof_set_index: int = 0


def get_level_style(level: str) -> tuple[str, str]:
    """Return the colour and marker symbol of a memory level."""
    return LEVEL_STYLES.get(level, ("#8a8a8a", "pentagon"))


def build_line_trace(x: Sequence[float], y: Sequence[float], name: str, **line_style: Any) -> go.Scatter:
    return go.Scatter(
        x=x,
        y=y,
        mode="lines",
        line=line_style,
        name=style.escape_label(name),
        showlegend=False,
        hoverinfo="skip",
    )


def build_annotation(text: str, x: float, y: float, colour: str, **overrides: Any) -> dict[str, Any]:
    defaults = {"showarrow": False, "font": {"size": 11.5, "color": colour}}
    return {"x": math.log10(x), "y": math.log10(y), "text": style.escape_label(text), **defaults, **overrides}


def draw_roofs(
    lines: Sequence[RoofLine], ranges: AxisRanges, unit: str, grid: OccupancyGrid, coloured: bool
) -> tuple[list[go.Scatter], list[dict[str, Any]]]:
    """Return the traces and labels of the roofs and of main memory's ridge, and mark them in `grid`."""
    traces, annotations = _draw_ridges(lines, ranges, grid)
    labels = []
    for line in sorted(lines, key=lambda line: -line.rate):
        intersecting_rates = [
            other.rate
            for other in lines
            if other.roof_set_index == line.roof_set_index and other.is_peak != line.is_peak
        ]
        if line.is_peak:
            x = [
                line.rate / max(intersecting_rates) if intersecting_rates else 10**ranges.left,
                10**ranges.right,
            ]
            y = [line.rate, line.rate]
        else:
            x = [
                max(10**ranges.left, 10**ranges.bottom / line.rate),
                max(intersecting_rates, default=10**ranges.top) / line.rate,
            ]
            y = [line.rate * intensity for intensity in x]
        colour = get_level_style(line.label)[0] if coloured and not line.is_peak else style.FOREGROUND
        # A bandwidth label omits the scope, which its line style and intersecting peak identify.
        scope = f", {line.scope}" if line.scope and (line.is_peak or not intersecting_rates) else ""
        text = f"{line.label}{scope}: {format_quantity(line.rate, f'G{unit}/s' if line.is_peak else 'GB/s')}"
        dash = "dot" if line.is_secondary else "dash" if line.roof_set_index else "solid"
        traces.append(
            build_line_trace(
                x,
                y,
                text,
                color=colour,
                width=1 if line.is_secondary or line.roof_set_index else 1.8,
                dash=dash,
            )
        )
        grid.mark_occupied(
            Rectangle.from_segment(ranges.compute_pixel(x[0], y[0]), ranges.compute_pixel(x[1], y[1]), 2),
            LINE_COST,
        )
        labels.append((text, colour, x, y, line.is_peak))
    return traces, annotations + [_build_roof_label(*label, ranges, grid) for label in labels]


def _draw_ridges(
    lines: Sequence[RoofLine], ranges: AxisRanges, grid: OccupancyGrid
) -> tuple[list[go.Scatter], list[dict[str, Any]]]:
    traces, annotations = [], []
    primary_roofs = [line for line in lines if not line.roof_set_index and not line.is_secondary]
    peaks, bandwidths = (
        [line.rate for line in primary_roofs if line.is_peak == is_peak] for is_peak in (True, False)
    )
    for peak in dict.fromkeys([max(peaks), min(peaks)]) if peaks and bandwidths else ():
        ridge, min_rate = peak / min(bandwidths), 10**ranges.bottom
        text, top = f"ridge {format_quantity(ridge)}", ranges.compute_pixel(ridge, peak)
        label = Rectangle((top[0] + estimate_text_width(text) / 2, HEIGHT - 9), estimate_text_width(text))
        if peak == max(peaks) or not grid.compute_cost(label):
            traces.append(
                build_line_trace(
                    [ridge, ridge], [min_rate, peak], text, color=style.FOREGROUND, width=1, dash="dot"
                )
            )
            annotations.append(
                build_annotation(text, ridge, min_rate, style.FOREGROUND, xanchor="left", yanchor="bottom")
            )
            grid.mark_occupied(label)
            grid.mark_occupied(
                Rectangle.from_segment(top, ranges.compute_pixel(ridge, min_rate), 2), LINE_COST
            )
    return traces, annotations


def _build_roof_label(
    text: str,
    colour: str,
    x: list[float],
    y: list[float],
    is_peak: bool,
    ranges: AxisRanges,
    grid: OccupancyGrid,
) -> dict[str, Any]:
    """Return a label along a roof, as near to its outer end as other roofs and labels allow."""
    (x0, y0), (x1, y1) = (ranges.compute_pixel(*end) for end in zip(x, y, strict=True))
    length, width = max(math.hypot(x1 - x0, y1 - y0), 1), estimate_text_width(text)
    angle = 0 if is_peak else math.atan(ranges.slope)
    cos, sin = math.cos(angle), math.sin(angle)
    positions, rectangles, penalties = [], [], []
    for distance in np.arange(width / 2 + 8, max(length - width / 2, width / 2 + 9), 12):
        fraction = 1 - distance / length if is_peak else distance / length
        for offset in _LABEL_OFFSETS:
            centre = x0 + fraction * (x1 - x0) - offset * sin, y0 + fraction * (y1 - y0) - offset * cos
            positions.append((fraction, offset))
            rectangles.append(Rectangle(centre, width + 8, angle=angle))
            penalties.append(distance / 10 + 2.5 * abs(offset) + 8 * (offset < 0))
    best_index = grid.find_min_cost_index(rectangles, penalties)
    grid.mark_occupied(rectangles[best_index])
    fraction, offset = positions[best_index]
    anchor = x[0] * (x[1] / x[0]) ** fraction, y[0] * (y[1] / y[0]) ** fraction
    shift = {"xshift": -offset * sin, "yshift": offset * cos, "xanchor": "center", "yanchor": "middle"}
    return build_annotation(text, anchor[0], anchor[1], colour, textangle=-math.degrees(angle), **shift)
