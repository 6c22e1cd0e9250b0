"""Distributions: histograms, box plots and violin plots."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.render.series_styles import PATTERNS, assign_styles
from perfgrove.utils.text import format_quantity, truncate_middle

_MAX_POINTS = 400
"""With more values than this, only the outliers are drawn as points."""


def build_origin_hover(rows: pd.DataFrame, template: str) -> dict[str, Any]:
    """Return hover settings that append each point's `run` and, if present, `rank` to `template`."""
    keys = [key for key in ("run", "rank") if key in rows]
    origin = ", ".join(f"{key} %{{customdata[{index}]}}" for index, key in enumerate(keys))
    return {"customdata": rows[keys].to_numpy(np.int32), "hovertemplate": f"{template}<br>{origin}"}


def draw_histogram(
    rows: pd.DataFrame, title: str, subtitle: str, name: str, unit: str, sample_noun: str, bins: int | None
) -> go.Figure:
    """Draw the count of `value`s per bin, stacked by `series`."""
    values = rows["value"].to_numpy()
    edges, styles = _compute_bin_edges(values, bins), assign_styles(rows["series"].unique())
    bin_labels = [
        f"{format_quantity(low, unit)} to {format_quantity(high, unit)}" for low, high in pairwise(edges)
    ]
    traces = [
        {
            "type": "bar",
            "x": edges[:-1],
            "offset": 0.02 * (edges[1] - edges[0]),
            "y": np.histogram(series_rows["value"], edges)[0],
            "width": 0.96 * (edges[1] - edges[0]),
            "name": style.escape_label(series),
            "marker": {
                "color": styles[str(series)].colour,
                "pattern": {"shape": PATTERNS[index // len(style.SERIES_COLOURS) % len(PATTERNS)]},
            },
            "customdata": list(map(style.escape_label, bin_labels)),
            "hovertemplate": f"%{{customdata}}<br>{sample_noun}: %{{y}}",
        }
        for index, (series, series_rows) in enumerate(rows.groupby("series", sort=False))
    ]
    max_count = np.histogram(values, edges)[0].max()
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        barmode="stack",
        xaxis=style.build_unit_axis(name, unit),
        yaxis={"title": {"text": sample_noun}} | ({"dtick": 1} if max_count < 8 else {}),
        showlegend=len(traces) > 1,
        height=400,
    )


def _compute_bin_edges(values: np.ndarray, bins: int | None) -> np.ndarray:
    """Return the edges of `bins` equal bins, or by default of bins with a round width."""
    low, high = values.min(), values.max()
    if high - low <= 1e-9 * np.abs(values).max():
        half_width = abs(low) / 20 or 0.5
        low, high = low - half_width, high + half_width
    if bins:
        return np.linspace(low, high, bins + 1)
    max_width = (high - low) / np.clip(2 * np.sqrt(len(values)), 9, 40)
    widths = 10 ** np.floor(np.log10(max_width)) * np.array([0.5, 1, 2, 5])
    width = widths[widths <= max_width].max()
    first_bin, last_bin = np.floor([low / width, high / width])
    edges = np.arange(first_bin, last_bin + 2) * width
    edges[0] = min(edges[0], low)
    return edges


def draw_boxes(
    rows: pd.DataFrame,
    labels: Sequence[str],
    title: str,
    subtitle: str,
    name: str,
    unit: str,
    *,
    violin: bool,
) -> go.Figure:
    """Draw boxes or violins of `value` by `row` and `series`. `rows` has `run`, and optionally `rank`."""
    points = "all" if len(rows) <= _MAX_POINTS else "outliers"
    trace_style: dict[str, Any] = (
        {
            "type": "violin",
            "points": points,
            "spanmode": "hard",
            "scalemode": "width",
            "meanline": {"visible": True},
        }
        if violin
        else {"type": "box", "boxpoints": points}
    )
    styles = assign_styles(rows["series"].unique())
    colours = {series: styles[series].colour for series in rows["series"].unique()}
    cells = rows.groupby(["series", "row"], sort=False)["value"]
    has_spread = cells.size().max() > 1
    traces: list[dict[str, Any]] = []
    series_in_legend = set()
    # Violins in one trace share a density scale, on which the narrowest would flatten the others.
    for _, series_rows in rows.groupby(["series", "row"] if violin else ["series"], sort=False):
        series = series_rows["series"].iloc[0]
        traces.append(
            trace_style
            | {
                "x": series_rows["value"].to_numpy(),
                "y": series_rows["row"].to_numpy(),
                "name": style.escape_label(series) or " ",
                **dict.fromkeys(["legendgroup", "offsetgroup"], str(list(colours).index(series))),
                "showlegend": series not in series_in_legend,
                "orientation": "h",
                "pointpos": 0,
                "jitter": 0.5 * has_spread,
                "marker": {
                    "color": colours[series],
                    "size": 3 if points != "all" else 5 if has_spread else 10,
                },
                "line": {"width": 1.5 * has_spread},
            }
            | ({"scalegroup": str(len(traces))} if violin else {})
            | build_origin_hover(series_rows, f"%{{x{style.get_hover_format(unit)}")
        )
        series_in_legend.add(series)
    xaxis = style.build_unit_axis(name, unit) | {"rangemode": "tozero" if len(labels) > 1 else "normal"}
    values, medians = rows["value"].to_numpy(), cells.median()
    if medians.max() > 10 * medians.min() and values.min() > 1e-3 * medians.min() > 0:
        xaxis = style.build_log_axis(values, name, unit)
    row_height = 24 if len(colours) == 1 and not violin else 14 + len(colours) * (24 if violin else 14)
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        xaxis=xaxis,
        yaxis=style.build_row_axis([style.escape_label(truncate_middle(text, 72)) for text in labels])
        | {"showgrid": not has_spread},
        showlegend=len(colours) > 1,
        height=style.compute_height(len(labels), row_height) - 30,
        **{"violinmode" if violin else "boxmode": "group"},
    )
