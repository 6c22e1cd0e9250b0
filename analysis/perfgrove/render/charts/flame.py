"""Flame graphs with the root at the top (icicle charts). Clicking a box zooms in on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.charts import style
from perfgrove.utils.text import escape_unprintable, format_quantity, shorten_name, truncate_middle

_PLOT_WIDTH_CHARACTERS = 105
_MAX_NAME_LENGTH = 48
_ROW_HEIGHT, _MIN_ROW_HEIGHT = 26, 21
"""In a lower row plotly would shrink the labels below their minimum size, and then hide them all."""


def draw_flame_graph(
    boxes: Mapping[str, pd.DataFrame], title: str, subtitle: str, name: str, unit: str
) -> go.Figure:
    """Draw one flame graph for each key of `boxes`, with a menu if there are several.

    A table has a row per box, parents first: `name`, `path`, `parent` (-1 for the root), `depth`, the
    inclusive `value` and `hidden`, the number of nodes not drawn below it. With `baseline`,
    `ratio`, its bounds `low` and `high`, and `assured_ratio` (1 for a change within noise) it is coloured
    by the change, and otherwise by the exclusive value.
    """
    tables = [_add_exclusive_values(rows) for rows in boxes.values()]
    if "ratio" in tables[0]:
        ratios = np.concatenate([_get_colour_ratios(rows).to_numpy() for rows in tables])
        traces = [_build_icicle_trace(rows, unit, _build_change_colours(rows, ratios)) for rows in tables]
    else:
        traces = [_build_icicle_trace(rows, unit, _build_heat_colours(rows, name, unit)) for rows in tables]
    for trace in traces[1:]:
        trace["visible"] = False
    top_margin = 70 if len(traces) == 1 else 100
    level_count = max(int(rows["depth"].max()) for rows in tables) + 1
    return style.build_figure(
        title,
        traces,
        subtitle=subtitle,
        height=top_margin + 10 + max(min(_ROW_HEIGHT * level_count, 400), _MIN_ROW_HEIGHT * level_count, 190),
        margin={"t": top_margin, "b": 10, "l": 10},
        uniformtext={"minsize": 10, "mode": "hide"},
        updatemenus=[_build_menu(list(boxes))] if len(traces) > 1 else [],
    )


def _add_exclusive_values(rows: pd.DataFrame) -> pd.DataFrame:
    child_totals = np.bincount(rows["parent"] + 1, rows["value"], len(rows) + 1)[1:]
    return rows.assign(exclusive=(rows["value"] - child_totals).clip(lower=0))


def _build_heat_colours(rows: pd.DataFrame, name: str, unit: str) -> dict[str, Any]:
    return {
        "colors": rows["exclusive"].to_numpy(),
        "colorscale": style.HEAT_SCALE,
        "cmin": 0,
        "cmax": rows["exclusive"].max(),
        "colorbar": style.build_colour_bar(f"exclusive {name}", unit, rows["exclusive"].max()),
    }


def _get_colour_ratios(rows: pd.DataFrame) -> pd.Series:
    return rows["ratio"].mask(rows["assured_ratio"] == 1, 1.0)


def _build_change_colours(rows: pd.DataFrame, all_ratios: np.ndarray) -> dict[str, Any]:
    """Colour by log ratio, clipped at 2× and 0.5× so that one outlier does not compress the scale."""
    log_ratios = np.log2(_get_colour_ratios(rows).where(rows["ratio"] > 0))
    positive_ratios = all_ratios[all_ratios > 0]
    log_limit = float(
        np.clip(np.abs(np.log2(positive_ratios)).max(initial=0), np.log2(palette.LARGE_RATIO), 1)
    )
    fallback_colours = np.where(
        rows["baseline"].isna() & (rows["path"] != ""), palette.COLOURS["one-sided"], palette.GREY
    )
    return {
        "colors": log_ratios.astype(object).where(log_ratios.notna(), fallback_colours).tolist(),
        "colorscale": style.DIVERGING_SCALE,
        "cmin": -log_limit,
        "cmax": log_limit,
        "colorbar": style.build_colour_bar("ratio to baseline", "")
        | style.build_ratio_ticks(np.array([2**log_limit])),
    }


def _build_icicle_trace(rows: pd.DataFrame, unit: str, colours: dict[str, Any]) -> dict[str, Any]:
    shares = (rows["value"] / rows["value"].iloc[0]).tolist()
    parent_names = np.append(rows["name"].to_numpy(object), "")[rows["parent"]]
    return {
        "type": "icicle",
        "ids": np.arange(len(rows)).astype(str).astype(object),
        "parents": np.where(rows["parent"] < 0, "", rows["parent"].astype(str)).astype(object),
        "labels": np.array(list(map(_format_box_label, rows["name"], parent_names, shares)), object),
        # With branchvalues="total", plotly draws nothing if rounding makes children exceed their parent.
        "values": rows["exclusive"].to_numpy(),
        "branchvalues": "remainder",
        "customdata": rows["path"].to_numpy(object),
        "hovertext": np.array(
            [
                _format_hover_text(row, share, unit)
                for row, share in zip(rows.itertuples(), shares, strict=True)
            ],
            object,
        ),
        "hoverinfo": "text",
        "textinfo": "label",
        "textposition": "middle center",
        "tiling": {"orientation": "v", "pad": 0},
        "pathbar": {"thickness": 20},
        "leaf": {"opacity": 1},
        "marker": colours | {"showscale": True, "line": {"width": 0.5, "color": "rgba(70,70,70,0.55)"}},
    }


def _format_box_label(name: str, parent_name: str, share: float) -> str:
    """Shorten `name` to its box. In a very narrow box it stays long, and is shown after zooming in."""
    max_length = int(share * _PLOT_WIDTH_CHARACTERS)
    if len(name) > max_length and parent_name:
        name = name.removeprefix(f"{parent_name}_")
    return style.escape_label(shorten_name(name, max_length if max_length >= 9 else _MAX_NAME_LENGTH))


def _format_hover_text(row: Any, share: float, unit: str) -> str:
    name = truncate_middle(escape_unprintable(row.name), 600)
    lines = [
        f"<b>{style.escape_label(name[offset : offset + 100])}</b>" for offset in range(0, len(name), 100)
    ]
    unit = style.escape_label(unit)
    lines.append(f"{format_quantity(row.value, unit)}, {format_quantity(share, '%')} of all")
    if not hasattr(row, "ratio"):
        hidden_text = f", with {row.hidden:,} below it that are not drawn" if row.hidden else ""
        lines.append(f"exclusive: {format_quantity(row.exclusive, unit)}{hidden_text}")
    elif pd.notna(row.baseline):
        lines.append(
            f"baseline: {format_quantity(row.baseline, unit)}, ratio: {format_quantity(row.ratio, 'x')}"
        )
        if pd.notna(row.low):
            lines.append(f"95% interval: {format_quantity(row.low, 'x')} to {format_quantity(row.high, 'x')}")
    elif row.path:
        lines.append("not in the baseline")
    return "<br>".join(lines)


def _build_menu(labels: list[str]) -> dict[str, Any]:
    return {
        "buttons": [
            {
                "label": style.escape_label(truncate_middle(text, 80)),
                "method": "restyle",
                "args": [{"visible": [trace_index == index for trace_index in range(len(labels))]}],
            }
            for index, text in enumerate(labels)
        ],
        "x": 0,
        "xanchor": "left",
        "y": 1,
        "yanchor": "bottom",
        "pad": {"b": 26},
        "bgcolor": "#e4e9ef",
        "bordercolor": style.FOREGROUND,
        "font": {"color": "#22272e"},
    }
