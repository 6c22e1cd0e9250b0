"""Spans over time, in lanes, with nested ones below their parents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.text import TIME_UNITS, format_quantity, shorten_name

_UNITS = TIME_UNITS[:3]
_COLOURS = style.SERIES_COLOURS[:-1]
_OTHER_COLOUR, _EDGE_COLOUR = "#6f7b8a", "rgba(20,24,30,0.55)"
_LANE_GAP = 0.6
_PLOT_WIDTH_CHARACTERS = 150


def draw_timeline(
    bars: pd.DataFrame,
    blocks: pd.DataFrame,
    lanes: pd.DataFrame,
    extent: tuple[float, float],
    top_families: Sequence[str],
    title: str,
    remarks: Sequence[str],
) -> go.Figure:
    """Draw `bars` and merged `blocks`, both with `family`, `row`, `start` and `duration`.

    A bar has a `name`; a block has a number of `spans`, which are `busy` for some of its time. Each
    of the `lanes` has a `label`, its `top` row and a number of `rows`. The first of the `leading`
    families get distinct colours.
    """
    total_duration = max(extent[1] - extent[0], 1e-9)
    unit_seconds, unit = next((step for step in _UNITS if extent[1] >= step[0]), _UNITS[-1])
    lane_tops = lanes["top"].to_numpy()
    row_count = int(lanes["rows"].sum())
    row_height = int(np.clip(900 // row_count, 9, 22))

    def compute_row_position(row: np.ndarray | int) -> Any:
        return row + _LANE_GAP * (np.searchsorted(lane_tops, row, "right") - 1)

    def build_geometry(spans: pd.DataFrame) -> dict[str, Any]:
        base, durations = (spans[name].to_numpy() / unit_seconds for name in ("start", "duration"))
        return {
            "base": base,
            "x": durations,
            "y": compute_row_position(spans["row"].to_numpy()),
            "width": 0.9,
        }

    traces = []
    coloured_families = list(top_families[: len(_COLOURS)])
    for family_index, (family, colour) in enumerate(
        [*zip(coloured_families, _COLOURS, strict=False), (None, _OTHER_COLOUR)]
    ):
        family_bars, family_blocks = (
            spans[~spans["family"].isin(coloured_families) if family is None else spans["family"] == family]
            for spans in (bars, blocks)
        )
        name = "other" if family is None else style.escape_label(shorten_name(family, 28))
        trace_options = {
            "name": name,
            "legendgroup": str(family_index),
            "orientation": "h",
            "hoverinfo": "text",
        }
        if len(family_bars):
            bar_style = _build_bar_style(
                family_bars, colour, total_duration, unit_seconds, unit, labelled=row_height >= 13
            )
            traces.append(go.Bar(**trace_options, **build_geometry(family_bars), **bar_style))
        if len(family_blocks):
            traces.append(
                go.Bar(
                    **trace_options,
                    **build_geometry(family_blocks),
                    **_build_block_style(family_blocks, colour),
                    showlegend=family_bars.empty,
                )
            )

    bottom = compute_row_position(row_count - 1) + 0.8
    axis = style.build_row_axis([style.escape_label(shorten_name(label, 40)) for label in lanes["label"]])
    return style.build_figure(
        title,
        traces,
        subtitle=" ".join(remarks),
        barmode="overlay",
        xaxis={
            "title": {"text": f"time ({unit})"},
            "range": [extent[0] / unit_seconds, (extent[0] + total_duration) / unit_seconds],
        },
        yaxis=axis
        | {"tickvals": compute_row_position(lane_tops).tolist(), "range": [bottom, -0.8], "fixedrange": True},
        height=int(190 + row_height * max(bottom, 3)),
        margin={"t": 60, "b": 110},
        showlegend=True,
        legend={"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "font": {"size": 12}},
        shapes=[
            {
                "type": "line",
                "xref": "paper",
                "x0": 0,
                "x1": 1,
                "y0": y,
                "y1": y,
                "line": {"color": style.GRID_COLOUR},
            }
            for y in (compute_row_position(lane_tops[1:]) - 0.5 - _LANE_GAP / 2).tolist()
        ],
    )


def _build_bar_style(
    bars: pd.DataFrame, colour: str, total_duration: float, unit_seconds: float, unit: str, labelled: bool
) -> dict[str, Any]:
    names = {name: style.escape_label(shorten_name(name, 100)) for name in bars["name"].unique()}
    character_counts = (bars["duration"].to_numpy() / total_duration * _PLOT_WIDTH_CHARACTERS).astype(int)
    spans = list(zip(bars["name"], bars["start"], bars["duration"], character_counts.tolist(), strict=True))
    # An outline separates wide adjacent bars, but would hide the colour of a narrow one.
    edge_colours = [_EDGE_COLOUR if character_count else colour for character_count in character_counts]
    return {
        "marker": {"color": colour, "line": {"width": 0.5, "color": edge_colours}},
        "hovertext": [
            f"{names[name]}<br>{format_quantity(duration, 's')}, from {start / unit_seconds:.9g} {unit}"
            for name, start, duration, _ in spans
        ],
        "text": [
            style.escape_label(shorten_name(name, character_count))
            if labelled and character_count >= min(len(name), 8)
            else ""
            for name, _, _, character_count in spans
        ],
        "textposition": "inside",
        "insidetextanchor": "start",
        "textangle": 0,
        "textfont": {"size": 11},
    }


def _build_block_style(blocks: pd.DataFrame, colour: str) -> dict[str, Any]:
    """Return the style of merged blocks, whose opacity increases with their busy fraction."""
    busy_fractions = (blocks["busy"] / blocks["duration"]).fillna(1).clip(0, 1).to_numpy()
    rows = zip(blocks["spans"], blocks["busy"], blocks["family"], strict=True)
    return {
        "marker": {
            "color": colour,
            "opacity": 0.2 + 0.45 * busy_fractions,
            "line": {"width": 0.3, "color": colour},
        },
        "hovertext": [
            f"{count:,} merged, {format_quantity(busy, 's')} in all<br>"
            f"mostly {style.escape_label(shorten_name(family, 100))}"
            for count, busy, family in rows
        ],
    }
