"""Distributions drawn from summary statistics: quartiles over repeats, and mean and max over ranks."""

from __future__ import annotations

import pandas as pd
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.charts import style
from perfgrove.render.charts.bars import select_top_rows
from perfgrove.render.series_styles import assign_styles
from perfgrove.utils.text import format_quantity

_BOX_STATISTICS = ["min", "q1", "median", "q3", "max"]


def draw_quartile_boxes(
    rows: pd.DataFrame, title: str, name: str, unit: str, max_rows: int, relative: bool
) -> go.Figure:
    """Draw a box from `q1` to `q3` with whiskers to `min` and `max`, by `path` and `series`."""
    rows, title = select_top_rows(rows, rows["median"].abs(), title, max_rows)
    axis = style.build_unit_axis(name, unit)
    if relative:
        rows = rows.assign(**{column: rows[column] / rows["median"] - 1 for column in _BOX_STATISTICS})
        axis = style.build_unit_axis(f"{name} against its median", "%") | {"tickformat": "+.1~%"}
    elif rows["min"].min() > 0 and rows["max"].max() > 30 * rows["min"].min():
        axis = style.build_log_axis(rows[["min", "max"]].to_numpy(), name, unit)
    styles = assign_styles(rows["series"].unique())
    traces = [
        go.Box(
            y=trace_rows["position"],
            lowerfence=trace_rows["min"],
            q1=trace_rows["q1"],
            median=trace_rows["median"],
            q3=trace_rows["q3"],
            upperfence=trace_rows["max"],
            orientation="h",
            name=style.escape_label(series),
            line={"width": 1.5, "color": styles[str(series)].colour},
            hoverinfo="x+name",
        )
        for series, trace_rows in rows.groupby("series", sort=False)
    ]
    paths = rows.drop_duplicates("position").sort_values("position")["path"]
    return style.build_figure(
        title,
        traces,
        boxmode="group",
        xaxis=axis,
        yaxis=style.build_row_axis(style.format_path_labels(paths)) | {"showgrid": len(traces) > 1},
        height=style.compute_height(len(paths), 14 + 10 * len(traces)),
        showlegend=len(traces) > 1,
    )


def draw_rank_ranges(rows: pd.DataFrame, title: str, unit: str) -> go.Figure:
    """Draw each `path`'s `mean` and the excess of its slowest rank (`max`), coloured by `kind`."""
    rows = rows.assign(position=range(len(rows)), lost=rows["max"] - rows["mean"])
    segments = [
        ("mean over ranks", rows, "mean", "rgba(128,138,150,0.55)"),
        ("lost in work", rows[rows["kind"] == "work"], "lost", palette.RED),
        ("lost in work or waiting", rows[rows["kind"] == "mixed"], "lost", palette.ORANGE),
        ("lost in waiting", rows[rows["kind"] == "wait"], "lost", palette.BLUE),
    ]
    traces = [
        go.Bar(
            x=trace_rows[column],
            y=trace_rows["position"],
            orientation="h",
            name=name,
            marker={"color": colour, "line": {"width": 0}},
            hovertext=[
                f"{name}: {style.escape_label(format_quantity(value, unit))}" for value in trace_rows[column]
            ],
            hoverinfo="text",
        )
        for name, trace_rows, column, colour in segments
        if len(trace_rows)
    ]
    return style.build_figure(
        title,
        traces,
        barmode="stack",
        legend={"traceorder": "normal"},
        xaxis=style.build_unit_axis("the slowest rank", unit),
        yaxis=style.build_row_axis(style.format_path_labels(rows["path"])),
        height=style.compute_height(len(rows)),
    )
