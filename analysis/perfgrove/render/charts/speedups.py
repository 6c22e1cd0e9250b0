"""A dot plot of speedups by path."""

from __future__ import annotations

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.errors import NotApplicableError
from perfgrove.render.charts import style
from perfgrove.render.kernel_names import format_kernel_names
from perfgrove.utils.text import format_quantity

_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "x")


def draw_speedup_dots(points: pd.DataFrame, title: str, subtitle: str, max_rows: int) -> go.Figure:
    """Draw `value` on a logarithmic axis, with a row per `path` and a marker per `series`, best row first."""
    points = points[points["value"] > 0]
    if points.empty:
        raise NotApplicableError("no kernel has a speedup")
    row_means = np.log(points["value"]).groupby(points["path"].to_numpy(object), sort=False).mean()
    if len(row_means) > max_rows:
        title += f" ({max_rows} of {len(row_means):,} furthest from 1)"
        row_means = row_means[row_means.abs().rank(method="first", ascending=False) <= max_rows]
    paths = row_means.sort_values(ascending=False, kind="stable").index
    points = points.assign(row=paths.get_indexer(pd.Index(points["path"]))).query("row >= 0")
    labels = [style.escape_label(name) for name in format_kernel_names(paths.tolist(), 40)]
    traces = [
        go.Scatter(
            x=rows["value"],
            y=rows["row"],
            mode="markers",
            name=style.escape_label(series),
            marker={
                "size": 9,
                "symbol": _SYMBOLS[index % len(_SYMBOLS)],
                "color": style.get_series_colour(index),
            },
            hovertext=[
                f"{labels[row]}<br>{style.escape_label(series)} {format_quantity(value, 'x')}"
                for row, value in zip(rows["row"], rows["value"], strict=True)
            ],
            hoverinfo="text",
        )
        for index, (series, rows) in enumerate(points.groupby("series", sort=False))
    ]
    values = np.append(points["value"].to_numpy(), 1.0)
    axis = style.build_log_axis(values, "speedup (right of 1× is faster)", "x")
    bounds = np.log10([values.min(), values.max()])
    figure = style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        xaxis=axis | {"range": bounds + np.array([-1, 1]) * (0.04 * np.ptp(bounds) + 0.01), "side": "top"},
        yaxis=style.build_row_axis(labels) | {"showgrid": True, "tickfont": {"size": 12}},
        height=style.compute_height(len(paths), 17 if len(paths) > 20 else 26),
        margin={"t": 100, "b": 20},
        showlegend=any(points["series"]),
    )
    return figure.add_vline(1, line={"color": style.FOREGROUND, "width": 1.5})
