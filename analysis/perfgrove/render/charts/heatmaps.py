"""Heat maps: ratios by kernel and configuration, and time by region and rank."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from perfgrove.render.charts import style
from perfgrove.utils.text import format_quantity, shorten_name

MAX_COLUMNS = 32
_MAX_RANK_COLUMNS = 256
_PLOT_WIDTH_CHARACTERS = 62
_KEY_PATTERN = r"(?<!\S)(\w+)="
_COLOUR_BAR = {"lenmode": "pixels", "len": 180, "y": 1, "yanchor": "top", "thickness": 14, "outlinewidth": 0}


def draw_ratio_heatmap(
    cells: pd.DataFrame, title: str, max_rows: int = 100, one_sided: bool = False
) -> go.Figure:
    """Draw `ratio` by `row` and `column`, coloured on a logarithmic scale that is centred on 1.

    `column` is a number that orders the columns, `label` their text, and `heading` that of a block of
    them. A cell that `is_invalid` gets a cross and no colour; a row that `is_summary` is always kept.
    `remark` is added to the hover text.
    """
    columns = np.unique(cells["column"])
    if len(columns) > MAX_COLUMNS:
        title += f" (first {MAX_COLUMNS} of {len(columns):,} columns)"
        columns = columns[:MAX_COLUMNS]
        cells = cells[cells["column"] <= columns[-1]]
    cells = cells.assign(log=np.log2(cells["ratio"].where(~cells["is_invalid"] & (cells["ratio"] > 0))))
    row_magnitudes = cells["log"].abs().mask(cells["is_summary"] | cells["is_invalid"], np.inf).fillna(0)
    row_magnitudes = row_magnitudes.groupby(cells["row"].to_numpy(), sort=False).max()
    rows = row_magnitudes.index[row_magnitudes.rank(method="first", ascending=False) <= max_rows]
    if len(rows) < len(row_magnitudes):
        title += f" ({len(rows)} of {len(row_magnitudes):,} rows furthest from 1)"
        cells = cells[cells["row"].isin(rows)]
    y, x = rows.get_indexer(pd.Index(cells["row"])), np.searchsorted(columns, cells["column"])

    def build_matrix(values: pd.Series | list[str], fill_value: float | str) -> np.ndarray:
        matrix = np.full((len(rows), len(columns)), fill_value, type(fill_value) if fill_value else object)
        matrix[y, x] = values
        return matrix

    hover_texts = [
        "<br>".join(
            map(
                style.escape_label,
                filter(
                    None,
                    (
                        row,
                        f"{heading} {label}".replace("\n", " ").strip(),
                        format_quantity(ratio, "x"),
                        remark,
                    ),
                ),
            )
        )
        for row, heading, label, ratio, remark in cells[
            ["row", "heading", "label", "ratio", "remark"]
        ].to_numpy()
    ]
    # Limit the scale to a quantile, so that a few extreme kernels do not compress it.
    colour_limit = float(np.clip(np.nan_to_num(cells["log"].abs().quantile(0.97)), np.log2(1.25), 3))
    upper_half_scale = [(2 * stop - 1, colour) for stop, colour in style.DIVERGING_SCALE if stop >= 0.5]
    texts = ["" if pd.isna(log) else format_quantity(2**log, "x")[:-1] for log in cells["log"]]
    heatmap = go.Heatmap(
        z=build_matrix(cells["log"], np.nan),
        zmin=0 if one_sided else -colour_limit,
        zmax=colour_limit,
        colorscale=upper_half_scale if one_sided else style.DIVERGING_SCALE,
        colorbar=_COLOUR_BAR | style.build_ratio_ticks(np.array([2**colour_limit])),
        text=build_matrix(texts, ""),
        texttemplate="%{text}" if len(columns) <= 24 else None,
        textfont={"size": 11},
        hovertext=build_matrix(hover_texts, ""),
        hoverinfo="text",
        hoverongaps=False,
        xgap=2,
        ygap=1,
    )
    is_invalid = cells["is_invalid"].to_numpy()
    invalid_markers = go.Scatter(
        x=x[is_invalid],
        y=y[is_invalid],
        mode="markers",
        marker={"symbol": "x", "size": 10, "color": style.FOREGROUND},
        hovertext=np.array(hover_texts, object)[is_invalid],
        hoverinfo="text",
        name="wrong checksum",
        showlegend=True,
    )
    column_headers, keys = _extract_common_key(cells.assign(x=x).drop_duplicates("x").sort_values("x"))
    figure = style.build_figure(
        f"{title}, by {keys[0]}" if keys else title,
        [heatmap, invalid_markers] if is_invalid.any() else [heatmap],
        yaxis=style.build_row_axis([style.escape_label(shorten_name(row, 48)) for row in rows]),
        height=style.compute_height(max(len(rows), 9), 19) - 60,
        margin={"t": 45},
        legend={"orientation": "h", "y": 0, "yanchor": "top"},
    )
    return _add_column_headers(figure, column_headers)


def _extract_common_key(column_headers: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Strip a `key=` prefix that all columns share, and return that key for the title."""
    key_tuples = (
        (column_headers["heading"] + " " + column_headers["label"])
        .str.findall(_KEY_PATTERN)
        .map(tuple)
        .unique()
    )
    if len(key_tuples) > 1 or len(key_tuples[0]) != 1:
        return column_headers, []
    stripped_columns = {
        name: column_headers[name].str.replace(_KEY_PATTERN, "", regex=True) for name in ("heading", "label")
    }
    return column_headers.assign(**stripped_columns), list(key_tuples[0])


def _add_column_headers(figure: go.Figure, column_headers: pd.DataFrame) -> go.Figure:
    """Add each column's `label` at the top, under its block's `heading`. Long labels are rotated."""
    labels = [shorten_name(text, 28) for text in column_headers["label"]]
    max_label_length, column_width = max(map(len, labels)), _PLOT_WIDTH_CHARACTERS / len(labels)
    is_slanted = max_label_length + 1 > column_width
    header_height = 20 + (5 * max_label_length if is_slanted else 8)
    blocks = [
        ([shorten_name(line, 28) for line in str(heading).split("\n")], block["x"])
        for heading, block in column_headers[column_headers["heading"] != ""].groupby("heading")
    ]
    is_vertical = any(max(map(len, lines)) + 1 > column_width * len(x) for lines, x in blocks)
    for lines, x in blocks:
        anchor = {"x": x.mean(), "y": 1, "yref": "paper", "yanchor": "bottom", "yshift": header_height}
        text = f"<b>{'<br>'.join(map(style.escape_label, lines))}</b>"
        figure.add_annotation(
            anchor, text=text, showarrow=False, textangle=-90 * is_vertical, font={"size": 12}
        )
        if x.min() > 0:
            figure.add_vline(x.min() - 0.5, line={"color": style.FOREGROUND, "width": 2})
    header_height += max(
        (9 * max(map(len, lines)) if is_vertical else 18 * len(lines) for lines, _ in blocks), default=0
    )
    figure.update_layout(
        margin_t=figure.layout.margin.t + header_height, height=figure.layout.height + header_height
    )
    return figure.update_xaxes(
        tickvals=column_headers["x"].tolist(),
        ticktext=list(map(style.escape_label, labels)),
        tickangle=-40 if is_slanted else 0,
        range=[-0.5, len(labels) - 0.5],
        side="top",
        showgrid=False,
        zeroline=False,
    )


def draw_rank_heatmap(paths: Sequence[str], excess: np.ndarray, title: str, unit: str) -> go.Figure:
    """Draw the deviation of each rank (a column of `excess`) from each path's mean.

    A column that bins several ranks shows the largest deviation, so that a straggler stays visible.
    """
    rank_count = excess.shape[1]
    ranks_per_column = -(-rank_count // _MAX_RANK_COLUMNS)
    bins = np.pad(excess, ((0, 0), (0, -rank_count % ranks_per_column)), constant_values=np.nan).reshape(
        len(paths), -1, ranks_per_column
    )
    extreme_indices = np.nan_to_num(np.abs(bins), nan=-1).argmax(axis=2)
    values = np.take_along_axis(bins, extreme_indices[..., None], 2)[..., 0]
    ranks = extreme_indices + ranks_per_column * np.arange(bins.shape[1])
    colour_limit = float(np.nan_to_num(np.abs(values)).max()) or 1.0
    hover_texts = [
        [
            f"{path}<br>rank {rank}: {'+' * int(value > 0)}{format_quantity(value, unit)} from the mean"
            for rank, value in zip(row_ranks, row_values, strict=True)
        ]
        for path, row_ranks, row_values in zip(
            style.format_path_labels(paths, 80), ranks, values, strict=True
        )
    ]
    ticks = np.linspace(-colour_limit, colour_limit, 5)
    heatmap = go.Heatmap(
        z=values,
        x0=(ranks_per_column - 1) / 2,
        dx=ranks_per_column,
        zmin=-colour_limit,
        zmax=colour_limit,
        colorscale=style.DIVERGING_SCALE,
        colorbar=_COLOUR_BAR
        | {
            "tickvals": ticks,
            "ticktext": [style.escape_label(format_quantity(tick, unit)) for tick in ticks],
        },
        hovertext=hover_texts,
        hoverinfo="text",
        hoverongaps=False,
        xgap=2 if rank_count <= 64 else 0,
        ygap=2,
    )
    axis_title = (
        "rank"
        if ranks_per_column == 1
        else f"rank (of each {ranks_per_column}, the one furthest from the mean)"
    )
    return style.build_figure(
        title,
        [heatmap],
        xaxis={
            "title": axis_title,
            "showgrid": False,
            "zeroline": False,
            "dtick": 1 if rank_count <= 32 else None,
        },
        yaxis=style.build_row_axis(style.format_path_labels(paths)),
        height=style.compute_height(max(len(paths), 6)),
    )
