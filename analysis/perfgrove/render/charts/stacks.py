"""Stacked bars of fractions by path."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.text import format_quantity, shorten_name

_SLOT_COLOURS = {
    **{"retiring": "#009e73", "light ops": "#009e73", "heavy ops": "#6fcbb0"},
    **{"bad speculation": "#b565a0", "branch mispredict": "#b565a0", "machine clears": "#dfb0d2"},
    **{"frontend bound": "#e69f00", "frontend latency": "#e69f00", "frontend bandwidth": "#f3cf7a"},
    **{"backend bound": "#0072b2", "memory bound": "#0072b2", "core bound": "#8c7ae6"},
    **{"L1 bound": "#b5dcf5", "L2 bound": "#77bce8", "L3 bound": "#3b97d3", "main memory bound": "#0a5c94"},
}


def draw_fraction_stacks(
    parts: pd.DataFrame, paths: Iterable[str], series: Sequence[str], flags: Sequence[str], title: str
) -> go.Figure:
    """Draw a bar per row of `parts`, not normalized: negative parts extend left, and sums may not be 1."""
    # Words that all labels share would displace those that distinguish them.
    label_words = [name.split() for name in series]
    shared_words = set.intersection(*map(set, label_words)) if len(set(series)) > 1 else set()
    names = [" ".join(word for word in words if word not in shared_words) for words in label_words]
    labels = [
        f"{path} · {style.escape_label(shorten_name(name, 30))}" if name else path
        for path, name in zip(style.format_path_labels(paths, 40), names, strict=True)
    ]
    traces = [
        go.Bar(
            x=values,
            y=list(range(len(parts))),
            orientation="h",
            name=style.escape_label(name),
            marker={"color": _SLOT_COLOURS.get(str(name)), "line": {"width": 0}},
            text=[f"{value:.0%}" if value >= 0.06 else "" for value in values],
            textposition="inside",
            insidetextanchor="middle",
            hovertext=[
                f"{label}<br>{style.escape_label(name)} {format_quantity(value, '%')}<br>{flag}"
                for label, value, flag in zip(labels, values, flags, strict=True)
            ],
            hoverinfo="text",
        )
        for name, values in parts.items()
        if values.notna().any()
    ]
    flagged_labels = [f"{label} *" if flag else label for label, flag in zip(labels, flags, strict=True)]
    axis_title = "share of all slots" + (
        " (* a negative value, or a sum that is not 1)" if any(flags) else ""
    )
    return style.build_figure(
        title,
        traces,
        barmode="relative",
        bargap=0.15,
        xaxis=style.build_unit_axis(axis_title, "%"),
        yaxis=style.build_row_axis(flagged_labels),
        height=style.compute_height(max(len(parts), len(traces)), 22),
        showlegend=True,
    )


def add_ideal_line(figure: go.Figure, totals: Sequence[float]) -> go.Figure:
    """Add a line through the ideal `totals` to a figure of horizontal stacked bars."""
    line = {"dash": "dash", "color": style.FOREGROUND, "width": 1.5}
    marker = {"symbol": "diamond", "size": 10, "color": "#f0f3f6", "line": {"color": "#22272e", "width": 1.5}}
    return figure.add_scatter(
        x=totals, name="ideal", mode="lines+markers", line=line, marker=marker, y0=0, dy=1
    )
