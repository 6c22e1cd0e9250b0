"""A forest plot: a ratio and its confidence interval per row, over a tolerance band."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.text import format_quantity


def draw_forest_plot(rows: pd.DataFrame, title: str, margin: float, colours: Mapping[str, str]) -> go.Figure:
    """Draw `rows`, with `path`, `series`, `verdict`, `ratio`, `low` and `high`, from the top.

    A row without a ratio shows its verdict as text.
    """
    has_ratio = (rows["ratio"] > 0).to_numpy()
    log_ratios = np.log2(rows[["ratio", "low", "high"]].where(rows[["ratio", "low", "high"]] > 0))
    labels = [
        f"{path}  <i>{style.escape_label(series)}</i>" if series else path
        for path, series in zip(style.format_path_labels(rows["path"], 40), rows["series"], strict=True)
    ]
    traces = []
    for verdict, colour in colours.items():
        row_indices = np.flatnonzero(rows["verdict"] == verdict)
        if not len(row_indices):
            continue
        verdict_logs, has_marker = log_ratios.iloc[row_indices], has_ratio[row_indices]
        hover_texts = [
            "{}<br>{}: {} ({} to {})".format(
                labels[row], verdict, *(format_quantity(ratio, "x") for ratio in ratios)
            )
            for row, ratios in zip(row_indices, np.exp2(verdict_logs.to_numpy()), strict=True)
        ]
        traces.append(
            go.Scatter(
                x=verdict_logs["ratio"].fillna(0),
                y=row_indices,
                name=verdict,
                mode="markers+text",
                marker={"color": colour, "size": 9, "symbol": np.where(has_marker, "circle", "x")},
                error_x={
                    "array": (verdict_logs["high"] - verdict_logs["ratio"]).fillna(0),
                    "arrayminus": (verdict_logs["ratio"] - verdict_logs["low"]).fillna(0),
                    "color": colour,
                    "width": 0,
                },
                text=np.where(has_marker, "", f"  {verdict}, no ratio"),
                textposition="middle right",
                textfont={"color": colour},
                hovertext=hover_texts,
                hoverinfo="text",
            )
        )
    log_margin = float(np.log2(1 + margin))
    # Clip the intervals, so that a very wide one does not compress the axis.
    estimates = np.append(log_ratios["ratio"].dropna(), [-2 * log_margin - 0.01, 2 * log_margin + 0.01])
    padding = np.ptp(estimates) / 2
    bounds = np.append(
        np.clip(log_ratios.to_numpy().ravel(), estimates.min() - padding, estimates.max() + padding),
        estimates,
    )
    figure = style.build_figure(
        title,
        traces,
        subtitle="Lines are 95% intervals, and the band is the margin.",
        yaxis=style.build_row_axis(labels),
        height=style.compute_height(len(rows), 22) + 20,
        showlegend=True,
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        margin={"t": 80},
    )
    figure.add_vrect(
        -log_margin,
        log_margin,
        fillcolor=style.GRID_COLOUR,
        line_width=0,
        layer="below",
        exclude_empty_subplots=False,
    )
    return figure.update_xaxes(
        style.build_ratio_ticks(np.exp2(bounds)),
        range=[np.nanmin(bounds) - padding / 10, np.nanmax(bounds) + padding / 10],
        title="candidate over baseline",
        zerolinecolor=style.FOREGROUND,
    )
