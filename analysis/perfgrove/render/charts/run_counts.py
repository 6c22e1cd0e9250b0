"""The number of runs in each cell of an experiment's design."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from perfgrove.render.charts import style
from perfgrove.utils.text import truncate_middle

MAX_ROWS = 60
MAX_COLUMNS = 40
_MAX_LEVEL_CHARACTERS = 60
_COLOR_SCALE = [(0.0, "#c6dbef"), (1.0, "#2171b5")]


def draw_run_counts(
    counts: NDArray[np.integer],
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    column_key: str,
    scope: str,
) -> go.Figure:
    """Draw a heat map of `counts`, in which a cell without runs is empty."""
    subtitle = f"{scope}. An empty cell has no run."
    if len(row_labels) > MAX_ROWS or len(column_labels) > MAX_COLUMNS:
        subtitle += (
            f" Showing {min(len(row_labels), MAX_ROWS)} of {len(row_labels):,} rows and "
            f"{min(len(column_labels), MAX_COLUMNS)} of {len(column_labels):,} columns; narrow with where."
        )
    counts = counts[:MAX_ROWS, :MAX_COLUMNS]
    rows = [style.escape_label(truncate_middle(label, 64)) for label in row_labels[:MAX_ROWS]]
    columns = [style.escape_label(truncate_middle(label, 24)) for label in column_labels[:MAX_COLUMNS]]
    heat_map = go.Heatmap(
        z=np.where(counts > 0, counts, np.nan),
        text=np.where(counts > 0, counts.astype(str), ""),
        texttemplate="%{text}",
        textfont={"size": 12},
        hovertext=[
            [f"{row}<br>{style.escape_label(column_key)}={column}" for column in columns] for row in rows
        ],
        hovertemplate="%{hovertext}<br>%{z} runs<extra></extra>",
        hoverongaps=False,
        colorscale=_COLOR_SCALE,
        zmin=1,
        zmax=max(int(counts.max()), 4),
        showscale=False,
        xgap=2,
        ygap=2,
    )
    x_axis = {"title": {"text": style.escape_label(column_key)}, "showgrid": False, "zeroline": False}
    if sum(map(len, columns)) > _MAX_LEVEL_CHARACTERS:
        # Plotly's own angle makes the last label run off the right edge.
        x_axis["tickangle"] = -35
    return style.build_figure(
        "Runs per configuration",
        [heat_map],
        subtitle=subtitle,
        xaxis=x_axis | {"tickvals": list(range(len(columns))), "ticktext": columns},
        yaxis=style.build_row_axis(rows),
        height=style.compute_height(len(rows), 20) + 40,
    )
