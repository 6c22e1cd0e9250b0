"""Throughput against problem size, with the saturation points."""

from __future__ import annotations

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.render.series_styles import SeriesStyle, assign_styles
from perfgrove.utils.text import format_quantity, shorten_name

_MAX_SERIES = len(style.SERIES_COLOURS)
_DASHES = ("solid", "dash", "dot", "dashdot")
_POINT_MARKER = {"symbol": "circle-open", "size": 14, "line": {"width": 2}}


def draw_saturation_panels(points: pd.DataFrame, max_panels: int, subtitle: str) -> go.Figure:
    """Draw a panel per `node`, titled `name`, with a line of `rate` against `problem_size` per `label`.

    The lines of one `series` share a colour and a legend entry, and differ in their dashes.
    `rate` is in GFLOP/s where `uses_flops`, and otherwise in GB/s. A ring marks a `saturation_point`.
    """
    title = "Throughput against problem size"
    nodes = np.unique(points["node"])
    if len(nodes) > max_panels:
        title += f" (first {max_panels} of {len(nodes):,} kernels)"
        nodes = nodes[:max_panels]
    points = points[points["node"].isin(nodes)]
    series = points["series"].unique().tolist()
    if len(series) > _MAX_SERIES:
        subtitle += f". Showing the first {_MAX_SERIES} of {len(series):,} configurations; filter with where"
        series = series[:_MAX_SERIES]
    if points.groupby(["node", "series"])["label"].nunique().max() > 1:
        subtitle += ". Dashes distinguish tunings"
    styles = assign_styles(series)
    column_count = min(len(nodes), 3)
    row_count = -(-len(nodes) // column_count)
    legend_height = 20 * (1 + len(series) // 4)
    figure = style.build_figure(
        title,
        subtitle=subtitle,
        height=150 + legend_height + (200 if row_count > 1 else 300) * row_count,
        legend={"orientation": "h", "yref": "container", "y": 0, "font": {"size": 12}},
        margin={"t": 70},
    )
    figure.set_subplots(row_count, column_count, vertical_spacing=0.32 / row_count, horizontal_spacing=0.09)
    series_in_legend = set()
    for panel_index, (_, panel) in enumerate(points.groupby("node")):
        row, column = panel_index // column_count + 1, panel_index % column_count + 1
        unit, axis_title = ("flop/s", "GFLOP/s") if panel["uses_flops"].iloc[0] else ("B/s", "GB/s")
        for name, lines in panel[panel["series"].isin(series)].groupby("series", sort=False):
            for line_index, (_, line) in enumerate(lines.groupby("label", sort=False)):
                traces = _build_curve_traces(
                    line, series.index(name), styles[str(name)], _DASHES[line_index % len(_DASHES)], unit
                )
                traces[0].showlegend = len(series) > 1 and name not in series_in_legend
                series_in_legend.add(name)
                figure.add_traces(traces, rows=row, cols=column)
        heading = {"x": 0.5, "y": 1, "xref": "x domain", "yref": "y domain", "yanchor": "bottom"}
        text = style.escape_label(shorten_name(panel["name"].iloc[0], 32))
        figure.add_annotation(heading, text=text, showarrow=False, row=row, col=column)
        figure.update_yaxes(title={"text": axis_title, "standoff": 4}, row=row, col=column)
        if panel_index + column_count >= len(nodes):
            figure.update_xaxes(title_text="problem size", row=row, col=column)
    marker = _POINT_MARKER | {"color": style.FOREGROUND}
    figure.add_scatter(x=[None], y=[None], mode="markers", marker=marker, name="saturation point")
    figure.update_xaxes(type="log", exponentformat="SI", minexponent=2)
    if np.ptp(np.log10(points["problem_size"])) > 1.5:
        figure.update_xaxes(dtick=1)
    return figure.update_yaxes(rangemode="tozero", nticks=6).update_layout(showlegend=True)


def _build_curve_traces(
    line: pd.DataFrame, series_index: int, series_style: SeriesStyle, dash: str, unit: str
) -> list[go.Scatter]:
    colour = series_style.colour
    name, label = (style.escape_label(line[column].iloc[0]) for column in ("series", "label"))
    curve = go.Scatter(
        x=line["problem_size"],
        y=line["rate"],
        name=name,
        legendgroup=str(series_index),
        legendrank=series_index,
        mode="lines+markers",
        line={"color": colour, "width": 1.5, "dash": dash},
        marker={"size": 5, "symbol": series_style.symbol},
        hovertext=[
            f"{label}<br>{format_quantity(1e9 * rate, unit)} at {format_quantity(size)}"
            for size, rate in zip(line["problem_size"], line["rate"], strict=True)
        ],
        hoverinfo="text",
    )
    point = line[line["saturation_point"]]
    ring = go.Scatter(
        x=point["problem_size"],
        y=point["rate"],
        legendgroup=str(series_index),
        mode="markers",
        marker=_POINT_MARKER | {"color": colour},
        showlegend=False,
        hoverinfo="skip",
    )
    return [curve, ring]
