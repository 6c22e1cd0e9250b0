"""Horizontal bars that are divided into the parts of a total."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.text import format_quantity

# A part that is narrower than this fraction of the longest bar has no room for its label.
_MIN_LABELLED_FRACTION = 0.05


def draw_stacked_bars(
    parts: pd.DataFrame, colours: Sequence[str], title: str, name: str, unit: str, subtitle: str = ""
) -> go.Figure:
    """Draw a bar per row of `parts`, labelled with the index, and a segment per column that is not all 0."""
    totals = parts.sum(axis=1)
    labels = [style.escape_label(label) for label in parts.index]
    traces = []
    for (part_name, values), colour in zip(parts.items(), colours, strict=True):
        if values.any():
            shares = [format_quantity(share, "%") for share in values / totals]
            is_labelled = values >= _MIN_LABELLED_FRACTION * totals.max()
            traces.append(
                go.Bar(
                    x=values.to_numpy(),
                    y=list(range(len(parts))),
                    orientation="h",
                    name=style.escape_label(part_name),
                    marker={"color": colour, "line": {"width": 0}},
                    text=[
                        share if has_label else ""
                        for share, has_label in zip(shares, is_labelled, strict=True)
                    ],
                    textposition="inside",
                    insidetextanchor="middle",
                    textangle=0,
                    hovertext=[
                        f"{label}<br>{style.escape_label(part_name)}: {format_quantity(value, unit)}, {share}"
                        for label, value, share in zip(labels, values, shares, strict=True)
                    ],
                    hoverinfo="text",
                )
            )
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        barmode="stack",
        xaxis=style.build_unit_axis(name, unit),
        yaxis=style.build_row_axis(labels),
        height=max(style.compute_height(len(parts), 30), 290),
        showlegend=True,
        legend={"traceorder": "normal"},
    )
