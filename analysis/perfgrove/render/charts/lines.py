"""Line charts and dot plots in panels, with a colour and a dash pattern per series."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.errors import format_count
from perfgrove.render.charts import panels, style
from perfgrove.render.charts.axes import Quantity, build_key_axis, build_value_axis
from perfgrove.render.charts.series_traces import REFERENCE_LINE, build_series_traces
from perfgrove.render.legend import Legend
from perfgrove.utils.text import format_quantity, shorten_name

_MAX_MEASURED_TICKS = 16
_MAX_NODE_LABELS = 10


def draw_lines(
    points: pd.DataFrame,
    legend: Legend,
    quantity: Quantity,
    x_name: str,
    title: str,
    subtitle: str,
    *,
    categories: Sequence[str] | None = None,
    log_x: bool | None = None,
) -> go.Figure:
    """Draw `value` against `x` for each `series`, which is a row of `legend.series`.

    Optional columns: the interval from `low` to `high`, and a `kind` of `measured`, `predicted` or `ideal`.
    With `categories`, `x` is an index into them.
    """
    points = _join_legend(points, legend).sort_values(["colour", "series", "x"], kind="stable")
    if categories is None and log_x is None and _is_geometric_with_zero(levels := np.unique(points["x"])):
        # A logarithmic axis has no 0, and a linear one would crowd the small values.
        categories = ["0", *panels.format_measured_values(levels[1:].tolist())]
        points["x"] = np.searchsorted(levels, points["x"])
    x_axis = build_key_axis(points["x"].to_numpy(float), x_name, categories, log_x)
    shared_y_axis = build_value_axis(points, quantity, len(legend.headings) > 1)
    distinct_x = np.unique(points["x"])
    x_labels = dict(zip(distinct_x, panels.format_measured_values(distinct_x.tolist()), strict=True))
    points["position_label"] = [
        f"{x_name} {x_labels[x] if categories is None else categories[int(x)]}" for x in points["x"]
    ]
    has_shared_y = legend.has_shared_scale or quantity.unit in ("x", "%")
    axes = []
    for _, rows in points.groupby("panel"):
        y_axis = shared_y_axis
        if not has_shared_y:
            y_axis = build_value_axis(rows, quantity, True, shared_y_axis["type"] == "log")
        axes.append((x_axis, y_axis))
    grid: panels.PanelGrid = {
        "cells": legend.cells,
        "x_ticks": distinct_x.tolist()
        if categories is None and _fits_tick_per_value(distinct_x, x_axis)
        else [],
        "has_shared_y": has_shared_y,
        "panel_height": 0,
        "label_width": 75,
        "entry_widths": _estimate_entry_widths(legend),
    }
    traces = build_series_traces(points, legend, quantity, is_horizontal=False)
    subtitle += _describe_off_scale_values(points["value"], shared_y_axis)
    return _build_panel_figure(traces, axes, grid, legend, title, subtitle, quantity.reference, "y")


def draw_dots(
    points: pd.DataFrame, legend: Legend, quantity: Quantity, names: Sequence[str], title: str, subtitle: str
) -> go.Figure:
    """Draw a row per name, at the index `x`, with a dot at the `value` of each `series`."""
    points = _join_legend(points, legend).sort_values(["colour", "dash", "x"], kind="stable")
    points["position_label"] = [names[index] for index in points["x"]]
    cell_series = points.groupby(["panel", "x"])["series"]
    points["x"] = points["x"] + 0.7 * ((cell_series.cumcount() + 0.5) / cell_series.transform("size") - 0.5)
    labels = [style.escape_label(name) for name in names]
    row_axis = style.build_row_axis(labels) | {
        "title": {},
        "minor": {"tickvals": np.arange(len(names)) - 0.5, "showgrid": True, "gridcolor": style.GRID_COLOUR},
    }
    value_axis = build_value_axis(points, quantity, len(legend.headings) > 1, max_ticks=4)
    grid: panels.PanelGrid = {
        "cells": legend.cells,
        "x_ticks": [],
        "has_shared_y": True,
        "panel_height": max(len(names) * min(14 + 4 * int(cell_series.size().quantile(0.75)), 56), 60),
        "label_width": 20 + max(map(panels.estimate_width, labels)),
        "entry_widths": _estimate_entry_widths(legend),
    }
    traces = build_series_traces(points, legend, quantity, is_horizontal=True, has_lines=False)
    subtitle += _describe_off_scale_values(points["value"], value_axis)
    axes = [(value_axis, row_axis)] * len(legend.cells)
    return _build_panel_figure(traces, axes, grid, legend, title, subtitle, quantity.reference, "x")


def draw_node_points(
    points: pd.DataFrame, legend: Legend, x_quantity: Quantity, quantity: Quantity, title: str, subtitle: str
) -> go.Figure:
    """Draw a point at `x` and `value` for each node's `name` and `series`. A single panel labels some."""
    points = _join_legend(points, legend).sort_values(["colour", "dash"], kind="stable")
    is_small = len(legend.headings) > 1
    x_axis = build_value_axis(points.assign(value=points["x"]), x_quantity, is_small, max_ticks=4)
    y_axis = build_value_axis(points, quantity, is_small)
    points["position_label"] = [
        f"{x_quantity.name} {format_quantity(x, x_quantity.unit)}" for x in points["x"]
    ]
    points["label"] = (points["name"].astype(object) + " " + points["label"].astype(object)).str.strip()
    traces = build_series_traces(points, legend, quantity, is_horizontal=False, has_lines=False)
    if not is_small:
        traces.append(_build_node_labels(points, x_axis, y_axis))
    grid: panels.PanelGrid = {
        "cells": legend.cells,
        "x_ticks": [],
        "has_shared_y": True,
        "panel_height": 0,
        "label_width": 75,
        "entry_widths": _estimate_entry_widths(legend),
    }
    subtitle += _describe_off_scale_values(points["x"], x_axis)
    subtitle += _describe_off_scale_values(points["value"], y_axis)
    return _build_panel_figure(
        traces, [(x_axis, y_axis)] * len(legend.cells), grid, legend, title, subtitle, None, "y"
    )


def _build_node_labels(
    points: pd.DataFrame, x_axis: dict[str, Any], y_axis: dict[str, Any]
) -> dict[str, Any]:
    """Return a text trace that names the highest points, unless a name would cover a name or a point."""

    def compute_fractions(values: pd.Series, axis: dict[str, Any]) -> pd.Series:
        scaled = values.where(values > 0).apply(np.log10) if axis["type"] == "log" else values
        return (scaled - axis["range"][0]) / np.ptp(axis["range"])

    points = points.assign(
        left=compute_fractions(points["x"], x_axis), top=compute_fractions(points["value"], y_axis)
    )
    rows = points.dropna(subset=["left", "top"]).sort_values("value", ascending=False)
    rows = rows.drop_duplicates("name").head(10 * _MAX_NODE_LABELS)
    indices: list[int] = []
    for index, (left, top) in enumerate(rows[["left", "top"]].to_numpy()):
        labelled = rows.take(indices)
        is_near = ((labelled["left"] - left).abs() < 0.45) & ((labelled["top"] - top).abs() < 0.07)
        distance = (points["left"] - left) * (-1 if left > 0.5 else 1)
        is_covered = distance.between(0.005, 0.24) & (points["top"] - top).between(0.005, 0.06)
        if len(indices) < _MAX_NODE_LABELS and not is_near.any() and not is_covered.any():
            indices.append(index)
    rows = rows.take(indices)
    return {
        "type": "scatter",
        "mode": "text",
        "x": rows["x"].to_numpy(),
        "y": rows["value"].to_numpy(),
        "text": [f"\u00a0{style.escape_label(shorten_name(name, 24))}\u00a0" for name in rows["name"]],
        "textposition": np.where(rows["left"] > 0.5, "top left", "top right").tolist(),
        "textfont": {"size": 11},
        "cliponaxis": False,
        "showlegend": False,
        "hoverinfo": "skip",
    }


def _describe_off_scale_values(values: pd.Series, axis: dict[str, Any]) -> str:
    count = int((values <= 0).sum()) if axis["type"] == "log" else 0
    return f" Not drawn: {format_count(count, 'value')} at or below 0 on a logarithmic axis." * (count > 0)


def _is_geometric_with_zero(values: np.ndarray) -> bool:
    return 3 < len(values) <= _MAX_MEASURED_TICKS and values[0] == 0 and values[-1] >= 100 * values[1]


def _fits_tick_per_value(values: np.ndarray, axis: dict[str, Any]) -> bool:
    """Return whether the sorted, distinct `values` are few enough, and far enough apart, for a tick each."""
    gaps = np.diff(np.log10(values) if axis["type"] == "log" else values)
    return len(values) <= _MAX_MEASURED_TICKS and bool((gaps > 0.01 * np.ptp(axis["range"])).all())


def _join_legend(points: pd.DataFrame, legend: Legend) -> pd.DataFrame:
    defaults: dict[str, Any] = {"kind": "measured", "low": np.nan, "high": np.nan}
    points = points.assign(**{name: value for name, value in defaults.items() if name not in points})
    columns = points.columns.intersection(["series", "x", "value", "name", *defaults])
    return points[columns].join(legend.series, on="series", how="inner").reset_index(drop=True)


def _estimate_entry_widths(legend: Legend) -> list[int]:
    labels = [*legend.colour_labels, *legend.dash_labels]
    return [48 + panels.estimate_width(label) for label in labels]


def _build_panel_figure(
    traces: list[dict[str, Any]],
    axes: Sequence[tuple[dict[str, Any], dict[str, Any]]],
    grid: panels.PanelGrid,
    legend: Legend,
    title: str,
    subtitle: str,
    reference: float | None,
    value_axis: str,
) -> go.Figure:
    figure = style.build_figure(title, traces, subtitle=" ".join([subtitle, *legend.caveats]))
    layout: dict[str, Any] = {
        "title": figure.layout.title.to_plotly_json(),
        "meta": {"panels": grid},
        "annotations": [],
        "shapes": [],
        "legend": {
            "title": {"text": style.escape_label(legend.title), "side": "top", "font": {"size": 12}},
            "font": {"size": 12},
        },
        "showlegend": any(trace.get("showlegend", True) for trace in traces),
        "hovermode": "closest",
    }
    tick_font = {"tickfont": {"size": 11 if len(axes) > 1 else 13}}
    for index, (heading, (x_axis, y_axis)) in enumerate(zip(legend.headings, axes, strict=True)):
        suffix = panels.get_axis_suffix(index)
        layout[f"xaxis{suffix}"] = x_axis | tick_font | {"anchor": f"y{suffix}", "showline": True}
        layout[f"yaxis{suffix}"] = y_axis | tick_font | {"anchor": f"x{suffix}", "ticklabelstandoff": 3}
        domain = {"xref": f"x{suffix} domain", "yref": f"y{suffix} domain"}
        anchor = {
            "x": 0.5,
            "y": 1,
            "xanchor": "center",
            "yanchor": "bottom",
            "showarrow": False,
            "font": {"size": 12},
        }
        layout["annotations"].append(
            domain | anchor | {"hovertext": style.escape_label(heading), "visible": bool(heading)}
        )
        if reference is not None:
            extent = {"x0": 0, "x1": 1, "y0": 0, "y1": 1, f"{value_axis}ref": f"{value_axis}{suffix}"}
            extent |= dict.fromkeys((f"{value_axis}0", f"{value_axis}1"), reference)
            layout["shapes"].append(
                domain | extent | {"type": "line", "line": REFERENCE_LINE, "layer": "below"}
            )
    panels.arrange_panels(layout, panels.SCREEN_WIDTH)
    figure.layout = layout | {"template": figure.layout.template}
    return figure
