"""Charts of many runs: a heat map, stacked bars, a metric against a key, and parallel coordinates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.charts import panels, style
from perfgrove.render.charts.histograms import build_origin_hover
from perfgrove.render.series_styles import assign_styles
from perfgrove.utils.text import TIME_UNITS, escape_unprintable, truncate_middle

_MAX_TICKS = 40


class Axis(NamedTuple):
    """A value per point: numbers, or positions in `categories`."""

    name: str
    values: Any
    unit: str = ""
    categories: Sequence[str] | None = None


def _format_label(text: str, width: int = 36) -> str:
    return style.escape_label(truncate_middle(text, width))


def draw_run_heatmap(
    values: np.ndarray,
    paths: Sequence[str],
    runs: np.ndarray,
    groups: Axis,
    title: str,
    subtitle: str,
    name: str,
    unit: str,
) -> go.Figure:
    """Draw a row of `values` per path and a column per run. The runs of a group are adjacent.

    Values in the unit `x` are ratios, and use a diverging scale centred on 1.
    """
    colours: dict[str, Any] = {"z": values.astype(np.float32), "colorscale": style.HEAT_SCALE}
    colour_bar, hover_value = style.build_colour_bar(name, unit), "%{z" + style.get_hover_format(unit)
    if unit == "x":
        log_ratios = np.log2(np.where(values > 0, values, np.nan)).astype(np.float32)
        log_limit = float(np.clip(np.nan_to_num(np.abs(log_ratios)).max(), 0.1, 2))
        colours = {
            "z": log_ratios,
            "colorscale": style.DIVERGING_SCALE,
            "zmin": -log_limit,
            "zmax": log_limit,
            "text": values.round(2),
        }
        colour_bar, hover_value = (
            style.build_colour_bar(name, "") | style.build_ratio_ticks(np.array([2**log_limit])),
            "%{text:.2f}×",
        )
    group_codes, group_of_run, group_sizes = np.unique(groups.values, return_inverse=True, return_counts=True)
    labels = [_format_label((groups.categories or ())[group]) for group in group_codes]
    group_ends = np.cumsum(group_sizes)
    step = -(-len(labels) // _MAX_TICKS)
    columns = [f"{labels[group]} run {run}".strip() for group, run in zip(group_of_run, runs, strict=True)]
    # Offset from the column centres, where a tick's text would replace the run's in the hover label.
    ticks = {
        "tickvals": (group_ends - group_sizes / 2 - 0.48)[::step],
        "ticktext": labels[::step],
        "tickangle": -40,
    }
    dividers = [
        {
            "type": "line",
            "x0": end - 0.5,
            "x1": end - 0.5,
            "y0": 0,
            "y1": 1,
            "yref": "paper",
            "line": {"color": style.FOREGROUND, "width": 1},
        }
        for end in (group_ends[:-1] if step == 1 and group_sizes.max() > 1 else ())
    ]
    gap = int(len(columns) <= 40)
    trace = {
        "type": "heatmap",
        "x": columns,
        "colorbar": colour_bar,
        "xgap": gap,
        "ygap": 1,
        "hoverongaps": False,
    }
    return style.build_figure(
        title,
        [trace | colours | {"hovertemplate": f"%{{y}}<br>%{{x}}<br>{hover_value}<extra></extra>"}],
        subtitle=subtitle,
        xaxis={"type": "category", "showgrid": False} | (ticks if len(labels) > 1 else {"nticks": 12}),
        yaxis=style.build_row_axis(style.format_path_labels(paths)),
        shapes=dividers,
        height=style.compute_height(len(paths), 20) + 90,
    )


def draw_stacked_bars(
    values: np.ndarray,
    paths: Sequence[str],
    rest: np.ndarray | None,
    labels: Sequence[str],
    title: str,
    subtitle: str,
    name: str,
    unit: str,
) -> go.Figure:
    """Draw a bar per label, with a segment per path from `values` and a last one from `rest`."""
    colours = style.SERIES_COLOURS[:-1]
    segments: list[tuple[str, Any, dict[str, Any]]] = [
        (
            text,
            row,
            {
                "color": colours[index % len(colours)],
                "pattern": {"shape": "/" if index >= len(colours) else ""},
            },
        )
        for index, (text, row) in enumerate(zip(style.format_path_labels(paths, 40), values, strict=True))
    ]
    if rest is not None:
        segments.append(("everything else", rest, {"color": palette.GREY, "opacity": 0.45}))
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "x": row,
            "name": text,
            "marker": marker,
            "hovertemplate": f"%{{y}}<br>%{{x{style.get_hover_format(unit)}",
        }
        for text, row, marker in segments
    ]
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        barmode="stack",
        legend={"traceorder": "normal"},
        xaxis=style.build_unit_axis(name, unit),
        yaxis=style.build_row_axis([_format_label(label, 56) for label in labels]),
        showlegend=True,
        height=max(style.compute_height(len(labels), 26), 130 + 21 * len(traces)),
    )


def draw_scatter(
    x: Axis, y: Axis, series: Axis, origins: pd.DataFrame, title: str, subtitle: str
) -> go.Figure:
    """Draw a point per value and, if `x` is numeric, a line through the means of each series."""
    rows = origins.assign(x=x.values, y=y.values, series=series.values)
    names = series.categories or ()
    hover = f"{_format_label(x.name)} %{{x}}: %{{y{style.get_hover_format(y.unit)}"
    traces = []
    styles = assign_styles(names)
    for code, series_rows in rows.groupby("series"):
        colour, symbol = styles[names[int(str(code))]]
        name = _format_label(names[int(str(code))], 56)
        trace_style = {
            "name": name,
            "legendgroup": str(code),
            "line": {"color": colour},
        }
        marker = {"symbol": symbol, "size": 7 if len(rows) < 500 else 3}
        traces.append(
            trace_style
            | {
                "type": "scatter" if len(rows) < 3000 else "scattergl",
                "mode": "markers",
                "x": series_rows["x"].to_numpy(),
                "y": series_rows["y"].to_numpy(),
                "marker": marker | {"color": colour},
            }
            | build_origin_hover(series_rows, hover)
        )
        means = series_rows.groupby("x")["y"].mean()
        if x.categories is None and 1 < len(means) <= 100:
            line = {
                "x": means.index.to_numpy(),
                "y": means.to_numpy(),
                "showlegend": False,
                "hoverinfo": "skip",
            }
            traces.append(trace_style | line | {"type": "scatter", "mode": "lines"})
    xaxis = _build_key_axis(x)
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        xaxis=xaxis,
        yaxis=style.build_unit_axis(y.name, y.unit)
        | _select_value_scale(y.values, xaxis.get("type") == "log"),
        showlegend=rows["series"].nunique() > 1,
        height=420,
    )


def _select_value_scale(values: np.ndarray, x_is_logarithmic: bool) -> dict[str, Any]:
    """Use a log scale if x is logarithmic and `values` span over two decades; otherwise start at 0."""
    low, high = np.min(values), np.max(values)
    if x_is_logarithmic and low > 0 and high > 100 * low:
        return {"type": "log", "dtick": 1}
    return {"rangemode": "tozero"}


def _build_key_axis(x: Axis) -> dict[str, Any]:
    axis = style.build_unit_axis(x.name, x.unit) | {"zeroline": False}
    if x.categories is not None:
        ticks = np.arange(len(x.categories))[:: -(-len(x.categories) // _MAX_TICKS)]
        return axis | {"tickvals": ticks, "ticktext": [_format_label(x.categories[index]) for index in ticks]}
    unique_values = np.unique(x.values)
    gaps = np.diff(unique_values)
    if (
        len(gaps) > 1
        and gaps.max() > 3 * gaps.min()
        and unique_values[0] > 0
        and unique_values[-1] > 7 * unique_values[0]
    ):
        axis["type"] = "log"
    if len(unique_values) > 12:
        return axis
    return axis | {
        "tickvals": unique_values,
        "ticktext": panels.format_measured_values(unique_values.tolist()),
    }


def _select_display_unit(axis: Axis) -> tuple[float, str]:
    """Return a divisor and unit. Parallel axes have no tick suffix, and 50m looks like minutes."""
    if axis.unit != "s":
        return 1, axis.unit
    largest = np.abs(axis.values).max()
    return next((step for step in TIME_UNITS if largest >= step[0]), TIME_UNITS[0])


def draw_parallel_coordinates(
    axes: Sequence[Axis], coloured_by: Axis, title: str, subtitle: str
) -> go.Figure:
    """Draw a line per run across `axes`."""
    dimensions = []
    for axis in axes:
        name, (unit_scale, unit) = _format_label(axis.name, 26), _select_display_unit(axis)
        dimension = {
            "label": f"{name} ({_format_label(unit)})" if unit else name,
            "values": axis.values / unit_scale if unit_scale != 1 else axis.values,
        }
        if axis.categories is not None:
            ticks = np.arange(len(axis.categories))[:: -(-len(axis.categories) // 20)]
            # Unlike all its other labels, plotly renders these as plain text.
            texts = [truncate_middle(escape_unprintable(axis.categories[index]), 20) for index in ticks]
            dimension |= {"tickvals": ticks, "ticktext": texts}
        else:
            dimension["tickformat"] = ".3~g" if axis.unit == "s" and axis.values.max() < 1000 else ".3~s"
        dimensions.append(dimension)
    font = {"color": style.FOREGROUND, "size": 12, "shadow": "none"}
    trace = {
        "type": "parcoords",
        "dimensions": dimensions,
        "line": {
            "color": coloured_by.values,
            "colorscale": [(0, style.SERIES_COLOURS[0]), (0.5, style.SERIES_COLOURS[1]), (1, palette.RED)],
            "showscale": True,
            "colorbar": style.build_colour_bar(coloured_by.name, coloured_by.unit) | {"xpad": 45},
        },
        "labelangle": -18,
        "labelfont": font,
        "tickfont": font,
        "rangefont": font,
    }
    return style.build_figure(
        title, [trace], subtitle=subtitle, height=510, margin={"l": 130, "t": 130, "b": 30}
    )
