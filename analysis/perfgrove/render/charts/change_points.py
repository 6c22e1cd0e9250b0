"""Values by run with the level of each segment between change points, a panel per kernel or region."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.charts import style
from perfgrove.utils.text import format_quantity, truncate_middle

_PANEL_PIXELS, _GAP_PIXELS, _MAX_TICKS = 105, 62, 5
_MAX_VALUE_TO_LEVEL_RATIO = 2.5


def draw_level_panels(panels: Sequence[pd.DataFrame], title: str, key: str, unit: str) -> go.Figure:
    """Draw `panels`, each with a row per run in order: `path`, `series`, `label`, `value`, `step`, `level`.

    The column `label` holds the run's value of `key`.
    """
    total_height = len(panels) * (_PANEL_PIXELS + _GAP_PIXELS) - _GAP_PIXELS
    traces: list[dict[str, Any]] = []
    layout: dict[str, Any] = {"annotations": []}
    for panel_number, panel in enumerate(panels, 1):
        suffix = "" if panel_number == 1 else str(panel_number)
        top = 1 - (panel_number - 1) * (_PANEL_PIXELS + _GAP_PIXELS) / total_height
        change_points = np.flatnonzero(np.diff(panel["step"])) + 1
        axes = {"type": "scatter", "xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        traces += [trace | axes for trace in _build_panel_traces(panel, change_points, unit)]
        ticks = _select_ticks(len(panel), change_points)
        layout[f"xaxis{suffix}"] = {
            "anchor": axes["yaxis"],
            "range": [-1, len(panel)],
            "tickvals": ticks,
            "ticktext": [
                style.escape_label(truncate_middle(text, 22)) for text in panel["label"].take(ticks)
            ],
            "tickangle": 0,
            "tickfont": {"size": 11},
            "zeroline": False,
            "title": {"text": style.escape_label(key) if panel_number == len(panels) else ""},
        }
        layout[f"yaxis{suffix}"] = {
            "anchor": axes["xaxis"],
            "domain": (max(top - _PANEL_PIXELS / total_height, 0), top),
            "rangemode": "tozero" if panel["level"].max() > 1.3 * panel["level"].min() else "normal",
            "tickformat": "~s" if unit else "",
            "ticksuffix": unit if unit in ("s", "B", "B/s") else "",
            "nticks": 4,
        }
        path_label = style.format_path_labels(panel["path"][:1], 70)[0]
        name = f"<b>{path_label}</b>  {style.escape_label(panel['series'].iloc[0])}"
        anchor = {"x": 0, "y": top, "xref": "paper", "yref": "paper", "xanchor": "left", "yanchor": "bottom"}
        layout["annotations"].append({"text": name, "showarrow": False, **anchor})
    return style.build_figure(
        title, traces, height=total_height + 150, showlegend=False, margin={"t": 80, "b": 70}, **layout
    )


def _build_panel_traces(panel: pd.DataFrame, change_points: np.ndarray, unit: str) -> list[dict[str, Any]]:
    """Return the traces of the values, the levels, the ratio at each change point and clipped outliers."""
    level, segment_starts = panel["level"].to_numpy(), np.append(0, change_points)
    levels_before, levels_after = level[change_points - 1], level[change_points]
    codes, texts = pd.factorize(panel["label"])
    ratios = [
        level_after / level_before if level_before else np.inf
        for level_before, level_after in zip(levels_before, levels_after, strict=True)
    ]
    hover_template = f"%{{customdata}}: %{{y:.3~s}} {style.escape_label(unit)}<extra></extra>"
    values, run_labels = (
        panel["value"].to_numpy(),
        np.array([style.escape_label(text) for text in texts], object)[codes],
    )
    max_value = _MAX_VALUE_TO_LEVEL_RATIO * np.nanmax(level) or np.inf
    clipped_indices = np.flatnonzero(values > max_value)
    points = {
        "x": np.arange(len(panel)),
        "y": np.where(values > max_value, np.nan, values),
        "mode": "markers",
        "marker": {"color": palette.GREY, "size": 6 if len(panel) < 200 else 3},
        "customdata": run_labels,
        "hovertemplate": hover_template,
    }
    clipped_points = {
        "x": clipped_indices,
        "y": np.full(len(clipped_indices), max_value),
        "mode": "markers",
        "marker": {"color": palette.GREY, "size": 8, "symbol": "triangle-up"},
        "hovertext": [
            f"{run_labels[index]}: {style.escape_label(format_quantity(values[index], unit))}, off the scale"
            for index in clipped_indices
        ],
        "hoverinfo": "text",
    }
    line = {
        "x": np.append(segment_starts, len(panel)) - 0.5,
        "y": level[np.append(segment_starts, -1)],
        "mode": "lines",
        "line": {"color": palette.TEAL, "shape": "hv"},
        "hoverinfo": "skip",
    }
    labels = {
        "x": change_points - 0.5,
        "y": np.maximum(levels_before, levels_after),
        "mode": "text",
        "text": [f"<b>{format_quantity(ratio, 'x')}</b>" for ratio in ratios],
        "textposition": np.where(levels_after > levels_before, "top left", "top right"),
        "textfont": {"color": np.where(levels_after > levels_before, palette.RED, palette.BLUE)},
        "cliponaxis": False,
        "hoverinfo": "skip",
    }
    return [points, line, labels, clipped_points]


def _select_ticks(run_count: int, change_points: np.ndarray) -> list[int]:
    """Return the run indices of the change points, plus evenly spaced ones that do not overlap them."""
    ticks: list[int] = []
    for candidate in [
        *change_points.tolist(),
        *np.linspace(0, run_count - 1, _MAX_TICKS).round().astype(int).tolist(),
    ]:
        if all(abs(candidate - other) > run_count / (_MAX_TICKS + 2) for other in ticks):
            ticks.append(candidate)
    return sorted(ticks)
