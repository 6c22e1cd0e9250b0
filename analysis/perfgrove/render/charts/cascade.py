"""The cascade plot of performance portability, after Sewall, Pennycook and others (P3HPC 2020)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.arrays import Floats, divide_or_nan
from perfgrove.utils.text import format_quantity, shorten_name

_ROW_HEIGHT, _LINE_PANEL_HEIGHT = 24, 320


def draw_cascade(
    labels: Sequence[str], efficiency: Floats, machines: Sequence[str], efficiency_name: str, subtitle: str
) -> go.Figure:
    """Draw each row of `efficiency` in descending order, with its running harmonic mean.

    `efficiency` has a row per label and a column per machine. A table below names the machines in that order.
    """
    title = f"Cascade plot: {efficiency_name} (solid) and performance portability (dashed)"
    if len(labels) > len(style.SERIES_COLOURS):
        title += f", {len(style.SERIES_COLOURS)} of {len(labels):,}"
        labels = labels[: len(style.SERIES_COLOURS)]
    counts = np.arange(1, len(machines) + 1)
    traces = []
    for index, label in enumerate(style.escape_label(shorten_name(label, 44)) for label in labels):
        order = np.argsort(-efficiency[index], kind="stable")
        values, colour = efficiency[index][order], style.get_series_colour(index)
        portability = np.where(values == 0, 0, counts / np.cumsum(divide_or_nan(1, values)))
        names = [style.escape_label(shorten_name(machines[machine], 24)) for machine in order]
        texts = [format_quantity(value, "%") if value else "unsupported" for value in values]
        hover_texts = [
            f"{label}<br>{name}: {text}<br>portability up to here: {format_quantity(score, '%')}"
            for name, text, score in zip(names, texts, portability, strict=True)
        ]
        shared = {"x": counts, "hovertext": hover_texts, "hoverinfo": "text", "name": label}
        traces += [
            go.Scatter(shared, y=values, mode="lines+markers", line={"color": colour}),
            go.Scatter(
                shared, y=portability, mode="lines", line={"color": colour, "dash": "dash", "width": 1.5}
            ),
            go.Scatter(
                shared,
                y=np.full(len(counts), index),
                yaxis="y2",
                mode="text",
                text=[
                    f"{name} {text}" if len(counts) <= 4 else name
                    for name, text in zip(names, texts, strict=True)
                ],
                textfont={"color": colour, "size": 12},
            ),
        ]
    table_height = _ROW_HEIGHT * len(labels)
    table_share = table_height / (table_height + _LINE_PANEL_HEIGHT)
    row_labels = [
        f"{style.escape_label(shorten_name(label, 44))} "
        f'<span style="color:{style.get_series_colour(index)}">●</span>'
        for index, label in enumerate(labels)
    ]
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        xaxis={
            "title": "machines, from the best to the worst",
            "dtick": 1,
            "range": [0.5, len(counts) + 0.5],
            "anchor": "y2",
            "showgrid": False,
        },
        yaxis={"tickformat": ".0%", "rangemode": "tozero", "domain": [table_share + 0.04, 1]},
        yaxis2=style.build_row_axis(row_labels) | {"domain": [0, table_share], "automargin": True},
        height=130 + table_height + _LINE_PANEL_HEIGHT,
        showlegend=False,
    )
