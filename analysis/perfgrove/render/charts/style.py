"""The style shared by all charts. Import this module only to draw a chart: plotly is slow to import."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.series_styles import SERIES_COLOURS
from perfgrove.utils.text import escape_unprintable, format_quantity, shorten_paths

FOREGROUND = "#7a828c"
"""The colour of text and lines: a grey that is legible on light and dark backgrounds."""
GRID_COLOUR = "rgba(128,128,128,0.22)"

DIVERGING_SCALE = [(0.0, "#2166ac"), (0.25, "#85b8dc"), (0.5, "#ececec"), (0.75, "#f0a07f"), (1.0, "#c0262c")]
"""Faster in blue, slower in red."""
HEAT_SCALE = [(0.0, "#dbe7f3"), (0.12, "#f5ecc4"), (0.35, "#f7d170"), (0.7, "#ef8b3c"), (1.0, "#c0262c")]
"""Cold to hot."""

TITLE_LINE_HEIGHT = 20
"""The height of one title line, in pixels."""

_TOP_MARGIN = 60
_LOG_TICK_STEPS = (
    [1, 1.1, 1.2, 1.4, 1.6, 1.8, 2, 2.2, 2.5, 3, 3.5, 4, 4.5, 5, 6, 7, 8, 9],
    [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8],
    [1, 1.5, 2, 3, 5, 7],
    [1, 2, 5],
    [1, 3],
    [1],
)
_AXIS = {
    "gridcolor": GRID_COLOUR,
    "zerolinecolor": GRID_COLOUR,
    "linecolor": GRID_COLOUR,
    "automargin": True,
    "ticks": "",
    "title": {"standoff": 10, "font": {"size": 13}},
}
_TEMPLATE = {
    "layout": {
        "font": {
            "family": "system-ui, -apple-system, 'Segoe UI', Helvetica, Arial, sans-serif",
            "size": 13,
            "color": FOREGROUND,
        },
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "colorway": SERIES_COLOURS,
        "title": {"x": 0.01, "xanchor": "left", "font": {"size": 15}},
        "margin": {"l": 20, "r": 20, "t": _TOP_MARGIN, "b": 40},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "legend": {"tracegroupgap": 0},
        "hoverlabel": {"align": "left", "namelength": -1, "bgcolor": "#22272e", "font": {"color": "#f0f3f6"}},
        "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": FOREGROUND, "activecolor": palette.BLUE},
    }
}


def build_figure(title: str, traces: Sequence[Any] = (), *, subtitle: str = "", **layout: Any) -> go.Figure:
    """Return a figure in the shared style. Titles are escaped here; use `escape_label` for other text.

    Plotly clips a title at the edge, so long titles are wrapped and the figure's height is increased.
    """
    lines = [
        escape_label(line) for line in textwrap.wrap(escape_unprintable(title), 95, break_on_hyphens=False)
    ]
    title_layout = {
        "text": "".join(lines[:1]),
        "yref": "container",
        "y": 1,
        "yanchor": "top",
        "pad": {"t": 12},
    }
    margin = {"t": _TOP_MARGIN, **layout.pop("margin", {})}
    figure = go.Figure(
        list(traces), {"template": _TEMPLATE, "title": title_layout, "margin": margin, **layout}
    )
    return add_subtitle(_append_title_lines(figure, lines[1:]), subtitle)


def add_subtitle(figure: go.Figure, text: str) -> go.Figure:
    lines = textwrap.wrap(escape_unprintable(text), 125, break_on_hyphens=False)
    return _append_title_lines(
        figure, [f'<span style="font-size:12px">{escape_label(line)}</span>' for line in lines]
    )


def _append_title_lines(figure: go.Figure, lines: list[str]) -> go.Figure:
    if lines:
        layout, added_height = figure.layout, TITLE_LINE_HEIGHT * len(lines)
        layout.title.text, layout.title.pad.t = "<br>".join([layout.title.text, *lines]), 24
        layout.margin.t += added_height
        if layout.height:
            layout.height += added_height
    return figure


def escape_label(text: object) -> str:
    """Escape `text`, in which plotly would otherwise interpret tags, `%{...}` and `$...$`."""
    return (
        html.escape(escape_unprintable(str(text)), quote=False).replace("%{", "&#37;{").replace("$", "&#36;")
    )


def format_path_labels(paths: Iterable[str], width: int = 48) -> list[str]:
    return [escape_label(label) for label in shorten_paths(paths, width)]


def build_row_axis(labels: Sequence[str]) -> dict[str, Any]:
    """Return an axis with a row per label at 0, 1, ... from the top, so that equal labels stay distinct."""
    return {
        "tickvals": list(range(len(labels))),
        "ticktext": list(labels),
        "range": [len(labels) - 0.5, -0.5],
        "showgrid": False,
        "zeroline": False,
        "ticklabelstandoff": 6,
    }


def build_colour_bar(title: str, unit: str, max_value: float = 0) -> dict[str, Any]:
    """Return a narrow colour bar with the title and tick format of an axis."""
    axis = build_unit_axis(title, unit, max_value)
    return axis | {
        "title": axis["title"] | {"side": "right", "font": {"size": 13}},
        "thickness": 12,
        "outlinewidth": 0,
    }


def get_hover_format(unit: str) -> str:
    """Return the suffix that formats a hover template's value with `unit`, to append to `%{y`."""
    if unit == "%":
        return ":.1%}"
    return ":.4~g}" if unit in ("", "count") else f":.3~s}}{escape_label(unit)}"


def compute_height(row_count: int, row_height: int = 24) -> int:
    return 150 + row_height * max(row_count, 3)


def build_unit_axis(name: str, unit: str, max_value: float = 0) -> dict[str, Any]:
    """Return an axis titled with `name` and `unit`, whose ticks use SI prefixes, except for kiloseconds."""
    if unit == "%":
        return {"title": {"text": escape_label(name)}, "tickformat": ".0%"}
    title = (
        name if unit in ("", "count") else f"{name} in {unit}" if name.endswith(")") else f"{name} ({unit})"
    )
    # Without the suffix, 6m could be mistaken for minutes.
    suffix = {"ticksuffix": "s", "minexponent": 1} if unit == "s" else {}
    if unit == "s" and max_value >= 100:
        suffix["exponentformat"] = "none"
    return {"title": {"text": escape_label(title)}, "exponentformat": "SI", "minexponent": 2, **suffix}


def build_log_axis(values: Any, name: str, unit: str, max_ticks: int = 7) -> dict[str, Any]:
    """Return a logarithmic axis with `unit` on each tick. Plotly's minor ticks are bare digits."""
    logs = np.log10(values[values > 0]) if (values > 0).any() else np.zeros(1)
    exponents = np.arange(np.floor(logs.min()), logs.max() + 1)
    candidates = [np.outer(10.0**exponents, steps).ravel() for steps in _LOG_TICK_STEPS]
    candidates += [10.0 ** exponents[exponents % stride == 0] for stride in (2, 3, 6)]
    for ticks in candidates:
        if ((np.log10(ticks) >= logs.min()) & (np.log10(ticks) <= logs.max())).sum() <= max_ticks:
            break
    texts = [escape_label(_strip_trailing_zeros(format_quantity(tick, unit))) for tick in ticks]
    return {"title": {"text": escape_label(name)}, "type": "log", "tickvals": ticks, "ticktext": texts}


def _strip_trailing_zeros(text: str) -> str:
    return re.sub(r"\.\d+", lambda decimals: decimals[0].rstrip("0").rstrip("."), text)


def build_ratio_ticks(ratios: Any) -> dict[str, Any]:
    """Return ticks for an axis or colour bar whose values are the base-2 logarithms of `ratios`."""
    logs = np.abs(np.log2(ratios[np.isfinite(ratios) & (ratios > 0)]))
    max_ratio = 2 ** logs.max(initial=0.05)
    scales: list[tuple[float, list[float]]] = [
        (1.12, [1.02, 1.05, 1.1]),
        (1.6, [1.1, 1.25, 1.5]),
        (2.2, [1.25, 1.5, 2]),
        (3.5, [1.5, 2, 3]),
        (12, [2, 4, 8]),
    ]
    steps = next((steps for upper_bound, steps in scales if max_ratio <= upper_bound), [3, 10, 30, 100, 1000])
    ticks = [*(1 / step for step in reversed(steps)), 1, *steps]
    return {
        "tickvals": np.log2(ticks).tolist(),
        "ticktext": [f"{tick:.2g}×" if tick < 1 else f"{tick:g}×" for tick in ticks],
    }


def get_series_colour(index: int) -> str:
    """Return the colour of a series that has only a position, such as a cluster."""
    return SERIES_COLOURS[index % len(SERIES_COLOURS)]
