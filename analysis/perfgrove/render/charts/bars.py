"""Horizontal bar charts of values and ratios by path."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render import palette
from perfgrove.render.charts import style
from perfgrove.render.series_styles import assign_styles
from perfgrove.utils.text import format_quantity

MAX_SERIES = len(style.SERIES_COLOURS)
_MAX_BARS = 80
_MIN_DRAWN_SHARE = 0.75
_MIN_BAR_FRACTION = 0.002
"""A bar shorter than this fraction of the longest would be invisible."""


def draw_value_bars(
    rows: pd.DataFrame, title: str, name: str, unit: str, max_rows: int = 20, *, is_cost: bool = True
) -> go.Figure:
    """Draw the largest `value`s by `path`, a bar per `series`. Heat colours apply only if `is_cost`."""
    rows, title = select_top_rows(rows, rows["value"], title, max_rows)
    colour_classes = (
        palette.classify_heat(rows["value"] / rows["value"].max()) if is_cost else ["cold"] * len(rows)
    )
    figure = _draw_bars(rows, title, rows["value"], unit, colour_classes)
    return figure.update_xaxes(style.build_unit_axis(name, unit, rows["value"].max()))


def draw_ratio_bars(rows: pd.DataFrame, title: str, max_rows: int = 25) -> go.Figure:
    """Draw the `value`s furthest from 1 by `path` on a logarithmic axis, a bar per `series`."""
    rows = rows[rows["value"] > 0]
    rows, title = select_top_rows(rows, np.abs(np.log2(rows["value"])), title, max_rows)
    figure = _draw_bars(rows, title, np.log2(rows["value"]), "x", palette.classify_change(rows["value"]))
    axis_title = "candidate over baseline"
    low, high = (extreme(np.log2(rows["value"].to_numpy()), initial=0) for extreme in (np.min, np.max))
    text_padding = 0.16 * (high - low) or 0.1
    return figure.update_xaxes(
        style.build_ratio_ticks(rows["value"].to_numpy()),
        title=axis_title,
        zerolinecolor=style.FOREGROUND,
        range=[low - text_padding, high + text_padding / 2],
    )


def select_top_rows(
    rows: pd.DataFrame, size: pd.Series | np.ndarray, title: str, max_rows: int
) -> tuple[pd.DataFrame, str]:
    """Return the rows of the largest paths and series with their `position`, and the updated title.

    If the series that fit hold too little of the total, each path keeps its largest row, in one unnamed
    series. `label` has every row's original series.
    """
    # pandas would rehash each path, which is slow for the long paths of a deep tree.
    path_indices = {path: index for index, path in enumerate(dict.fromkeys(rows["path"].tolist()))}
    path_codes = np.fromiter(map(path_indices.__getitem__, rows["path"].tolist()), int, len(rows))
    rows = rows.assign(size=size, path_code=path_codes, label=rows["series"])
    series_sizes = rows.groupby("series", sort=False)["size"].sum()
    top_series, remarks = series_sizes.nlargest(MAX_SERIES), []
    if top_series.sum() < _MIN_DRAWN_SHARE * series_sizes.sum():
        rows = rows.sort_values("size", ascending=False, kind="stable").drop_duplicates("path_code")
        rows = rows.assign(series="")
        remarks.append("each at its maximum over all configurations")
    elif len(top_series) < len(series_sizes):
        rows = rows[rows["series"].isin(top_series.index)]
        remarks.append("in the configurations with the largest totals")
    path_sizes = rows.groupby("path_code")["size"].max()
    visible_sizes = path_sizes[path_sizes >= _MIN_BAR_FRACTION * path_sizes.max()]
    paths = visible_sizes.nlargest(min(max_rows, _MAX_BARS // max(rows["series"].nunique(), 1))).index
    rows = rows.assign(position=paths.get_indexer(pd.Index(rows["path_code"])))
    if len(paths) < len(path_indices):
        remarks.insert(0, f"top {len(paths)} of {len(path_indices):,}")
    return rows[rows["position"] >= 0], f"{title} ({', '.join(remarks)})" if remarks else title


def _draw_bars(
    rows: pd.DataFrame, title: str, length: pd.Series | np.ndarray, unit: str, colour_classes: Iterable[str]
) -> go.Figure:
    rows = rows.assign(
        length=length, colour=[palette.COLOURS.get(name, palette.GREY) for name in colour_classes]
    )
    series_count = rows["series"].nunique()
    traces, styles = [], assign_styles(rows["series"].unique())
    for series, series_rows in rows.groupby("series", sort=False):
        texts = [format_quantity(value, unit) for value in series_rows["value"]]
        hover_texts = [
            f"{path}<br>{style.escape_label(label)} {text}"
            for path, label, text in zip(
                style.format_path_labels(series_rows["path"], 120), series_rows["label"], texts, strict=True
            )
        ]
        traces.append(
            go.Bar(
                x=series_rows["length"],
                y=series_rows["position"],
                orientation="h",
                name=style.escape_label(series),
                marker={
                    "color": series_rows["colour"] if series_count == 1 else styles[str(series)].colour,
                    "line": {"width": 0},
                },
                text=texts if series_count <= 3 else None,
                textposition="outside",
                constraintext="none",
                cliponaxis=False,
                hovertext=hover_texts,
                hoverinfo="text",
            )
        )
    paths = rows.drop_duplicates("position").sort_values("position")["path"]
    return style.build_figure(
        title,
        traces,
        yaxis=style.build_row_axis(style.format_path_labels(paths)),
        height=style.compute_height(
            len(paths), 24 if series_count <= 1 else 8 + series_count * (13 if series_count <= 3 else 7)
        ),
        showlegend=series_count > 1,
        margin={"r": 70},
    )
