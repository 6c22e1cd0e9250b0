"""Lines over the iterations of a program."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style

_MAX_MARKERS = 60


def draw_time_series(
    lines: Sequence[tuple[str, pd.DataFrame]], title: str, over: str, name: str, unit: str
) -> go.Figure:
    """Draw a line for each label and its table of `x` and `value`."""
    traces = [
        go.Scatter(
            x=points["x"].to_numpy(float),
            y=points["value"].to_numpy(float),
            name=style.escape_label(label),
            mode="lines+markers" if len(points) <= _MAX_MARKERS else "lines",
            line={"width": 1.8},
            hovertemplate="%{y:.4~s}" + style.escape_label("" if unit == "count" else unit),
        )
        for label, points in lines
    ]
    return style.build_figure(
        title,
        traces,
        xaxis={"title": {"text": over}},
        yaxis=style.build_unit_axis(name, unit) | {"rangemode": "tozero"},
        hovermode="x unified",
        showlegend=True,
        height=420,
    )
