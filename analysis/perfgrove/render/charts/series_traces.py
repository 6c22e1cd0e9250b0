"""The traces of a chart in panels: one per series, and the entries of the legend."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from perfgrove.render import series_styles
from perfgrove.render.charts import panels, style
from perfgrove.render.charts.axes import Quantity
from perfgrove.render.legend import Legend
from perfgrove.utils.text import format_quantity

_SYMBOL_SUFFIXES = ("", "-open", "-open-dot")
REFERENCE_LINE = {"color": "rgba(128,128,128,0.75)", "dash": "3px,3px", "width": 1}
_MAX_MARKER_COUNT = 20


def build_series_traces(
    points: pd.DataFrame, legend: Legend, quantity: Quantity, *, is_horizontal: bool, has_lines: bool = True
) -> list[dict[str, Any]]:
    position_axis, value_axis = "yx" if is_horizontal else "xy"
    mode = "lines+markers" if has_lines else "markers"
    is_small = len(legend.headings) > 1 and not is_horizontal
    columns = {str(name): column.to_numpy() for name, column in points.items()}
    hover_texts = np.array(_format_hover_texts(points, quantity), object)
    traces: list[dict[str, Any]] = []
    ideal_traces: list[dict[str, Any]] = []
    listed_colours = set()
    for indices in points.groupby(["series", "kind"], sort=False).indices.values():
        kind, panel, colour, dash = (
            columns[name][indices[0]] for name in ("kind", "panel", "colour", "dash")
        )
        values, suffix = columns["value"][indices].astype(float), panels.get_axis_suffix(panel)
        trace = {
            "type": "scatter",
            position_axis: columns["x"][indices].astype(float),
            value_axis: values,
            "xaxis": f"x{suffix}",
            "yaxis": f"y{suffix}",
            "hovertext": hover_texts[indices].tolist(),
            "hoverinfo": "text",
        }
        if kind == "ideal":
            ideal_style = {"name": "ideal", "legendgroup": "ideal", "mode": "lines", "line": REFERENCE_LINE}
            ideal_traces.append(trace | ideal_style | {"showlegend": not ideal_traces})
            continue
        trace |= _build_series_style(legend, colour, dash, mode)
        trace["marker"]["size"] = (6 if is_small else 8) * (
            0.6 if len(indices) > _MAX_MARKER_COUNT and has_lines else 1
        )
        trace["line"]["width"] = 1.4 if is_small else 2
        trace["showlegend"] = (
            kind == "measured"
            and not legend.dash_labels
            and colour not in listed_colours
            and bool(trace["name"])
        )
        if kind == "predicted":
            trace["name"] += ", predicted"
            trace["line"]["dash"] = "dot"
            trace["marker"] |= {"symbol": "circle-open", "size": [0, *[8] * (len(indices) - 1)]}
        else:
            listed_colours.add(colour)
        low, high = (columns[name][indices].astype(float) for name in ("low", "high"))
        if not np.isnan(low).all():
            # A logarithmic axis cannot show a bound of 0 or less, and JSON has no infinity.
            low = np.where(values > 0, np.maximum(low, 1e-6 * values), low)
            bounds = {"array": np.minimum(high, 1e6 * np.abs(values)) - values, "arrayminus": values - low}
            trace[f"error_{value_axis}"] = bounds | {
                "thickness": 1,
                "width": 2,
                "color": trace["line"]["color"],
            }
        traces.append(trace)
    return [*traces, *_build_legend_traces(legend, mode), *ideal_traces]


def _build_series_style(legend: Legend, colour: int, dash: int, mode: str) -> dict[str, Any]:
    series_style = legend.styles[colour]
    suffix = _SYMBOL_SUFFIXES[dash % len(_SYMBOL_SUFFIXES)]
    return {
        "mode": mode,
        "name": style.escape_label(legend.colour_labels[colour]),
        "legendgroup": str(colour),
        "line": {"color": series_style.colour, "dash": series_styles.DASHES[dash]},
        "marker": {"color": series_style.colour, "symbol": series_style.symbol + suffix},
    }


def _build_legend_traces(legend: Legend, mode: str) -> list[dict[str, Any]]:
    """Return empty traces that list the colours and the dash patterns separately, if both are used."""
    if not legend.dash_labels:
        return []
    entries = [
        _build_series_style(legend, colour, 0, mode)
        for colour, label in enumerate(legend.colour_labels)
        if label
    ]
    entries += [
        {
            "mode": "markers" if mode == "markers" else "lines",
            "name": style.escape_label(label),
            "legendgroup": f"dash {dash}",
            "line": {"color": style.FOREGROUND, "dash": series_styles.DASHES[dash], "width": 1.6},
            "marker": {
                "color": style.FOREGROUND,
                "symbol": "circle" + _SYMBOL_SUFFIXES[dash % len(_SYMBOL_SUFFIXES)],
            },
        }
        for dash, label in enumerate(legend.dash_labels)
    ]
    return [entry | {"type": "scatter", "x": [None], "y": [None]} for entry in entries]


def _format_hover_texts(points: pd.DataFrame, quantity: Quantity) -> list[str]:
    texts = []
    columns = (points[name].tolist() for name in ("label", "position_label", "kind", "value", "low", "high"))
    for label, position, kind, value, low, high in zip(*columns, strict=True):
        text = f"{format_quantity(value, quantity.unit)} at {position}"
        if kind != "measured":
            text += f" ({kind})"
        elif not np.isnan(low):
            text += f" ({format_quantity(low, quantity.unit)} to {format_quantity(high, quantity.unit)})"
        texts.append("<br>".join(map(style.escape_label, filter(None, (label, text)))))
    return texts
