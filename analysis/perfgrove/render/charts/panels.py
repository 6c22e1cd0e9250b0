"""The layout of a grid of panels. A figure stores its grid in `layout.meta`, to be arranged again."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from perfgrove.render.charts import style
from perfgrove.utils.text import truncate_middle

SCREEN_WIDTH = 860
"""The figure width, in pixels, for which tick labels and headings are fitted by default."""
MAX_COLUMNS = 5
_CHARACTER_WIDTH = 6.8
_MIN_PANEL_WIDTH = 150
_LINE_HEIGHT = 16
_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class PanelGrid(TypedDict):
    """What `arrange_panels` needs beside the layout.

    Attributes:
        cells: The row and column of each panel.
        x_ticks: The measured x values to label, or an empty list to keep the axis' ticks.
        has_shared_y: Whether only the first column needs y tick labels.
        panel_height: In pixels, or 0 to derive it from the panel's width.
        label_width: The width of the y axis' labels and title, in pixels.
        entry_widths: The width of each legend entry, in pixels.
    """

    cells: list[tuple[int, int]]
    x_ticks: list[float]
    has_shared_y: bool
    panel_height: int
    label_width: int
    entry_widths: list[int]


def get_axis_suffix(panel_index: int) -> str:
    return str(panel_index + 1) if panel_index else ""


def estimate_width(text: str) -> int:
    return round(_CHARACTER_WIDTH * len(text))


def estimate_legend_height(entry_widths: Sequence[int], width: int) -> int:
    """Return the height of a horizontal legend in a figure of `width` pixels."""
    row_count, row_width = 1, 0
    for entry_width in entry_widths:
        row_width += entry_width
        if row_width > width - 20:
            row_count, row_width = row_count + 1, entry_width
    return 10 + 20 * row_count


def wrap_cells(panel_count: int, max_columns: int = 4) -> list[tuple[int, int]]:
    """Return the cells of the fewest rows that hold `panel_count` panels, filled evenly."""
    row_count = -(-panel_count // max_columns)
    return [divmod(index, -(-panel_count // row_count)) for index in range(panel_count)]


def format_measured_values(values: Sequence[float]) -> list[str]:
    """Format parameter values without rounding: `1024`, `12,345`, `25M` or, if some are long, `2²⁰`."""
    numbers = np.asarray(values, float)
    if (
        len(numbers) > 1
        and numbers.min() >= 1
        and numbers.max() >= 2**16
        and not (np.log2(numbers) % 1).any()
    ):
        return ["2" + str(int(exponent)).translate(_SUPERSCRIPTS) for exponent in np.log2(numbers)]
    if numbers.max(initial=0) >= 1e6 and all(float(f"{number:.2g}") == number for number in numbers):
        return [_format_with_prefix(number) for number in numbers.tolist()]
    return [
        f"{number:.12g}" if abs(number) < 1e4 or not number.is_integer() else f"{number:,.0f}"
        for number in numbers.tolist()
    ]


def _format_with_prefix(number: float) -> str:
    factor, prefix = next((pair for pair in _PREFIXES if number >= pair[0]), (1, ""))
    return f"{number / factor:g}{prefix}"


def arrange_panels(layout: dict[str, Any], width: int) -> None:
    """Set the domains, axis titles, tick labels, legend position and height of `layout` for `width` pixels.

    The first annotations of `layout` are the panels' headings.
    """
    grid: PanelGrid = layout["meta"]["panels"]
    cells, available_width = grid["cells"], width - grid["label_width"] - 20
    max_columns = max(available_width // _MIN_PANEL_WIDTH, 1)
    if max(column for _, column in cells) >= max_columns:
        cells = wrap_cells(len(cells), max_columns)
    row_count, column_count = (max(indices) + 1 for indices in zip(*cells, strict=True))
    has_side_legend = column_count == 1 and width > 700
    available_width -= 200 * has_side_legend
    column_gap = 18 if grid["has_shared_y"] else 66
    panel_width = (available_width - column_gap * (column_count - 1)) / column_count
    panel_height = grid["panel_height"] or int(
        np.clip(0.66 * panel_width, 115, 340 if row_count == 1 else 200)
    )
    heading_height = _wrap_headings(layout["annotations"][: len(cells)], panel_width + column_gap - 18)
    axes = [
        (layout[f"xaxis{suffix}"], layout[f"yaxis{suffix}"])
        for suffix in map(get_axis_suffix, range(len(cells)))
    ]
    x_title, y_title = (max(pair[side]["title"].get("text", "") for pair in axes) for side in (0, 1))
    occupied_cells = set(map(tuple, cells))
    row_gap = heading_height + 30 + 50 * (axes[0][0].get("type") == "linear" and "tickangle" in axes[0][0])
    plot_height = row_count * (panel_height + row_gap) - row_gap
    for (row, column), (x_axis, y_axis) in zip(cells, axes, strict=True):
        left = column * (panel_width + column_gap) / available_width
        top = 1 - row * (panel_height + row_gap) / plot_height
        x_axis["domain"] = [left, min(left + panel_width / available_width, 1)]
        y_axis["domain"] = [max(top - panel_height / plot_height, 0), top]
        is_first = not any((row, other) in occupied_cells for other in range(column))
        is_last = not any((other, column) in occupied_cells for other in range(row + 1, row_count))
        x_axis["title"] = x_axis["title"] | {"text": x_title if is_last else ""}
        has_y_title = is_first and (
            estimate_width(y_title) + 20 < panel_height + row_gap or row == (row_count - 1) // 2
        )
        y_axis["title"] = y_axis["title"] | {"text": y_title if has_y_title else ""}
        y_axis["showticklabels"] = is_first or not grid["has_shared_y"]
        if ticks := grid["x_ticks"]:
            x_axis.update(tickvals=ticks, ticktext=_fit_tick_labels(ticks, x_axis, panel_width))
    legend_height = 0
    if has_side_legend:
        layout["legend"] |= {"orientation": "v"}
    elif layout["showlegend"]:
        legend_height = estimate_legend_height(grid["entry_widths"], width) + 20 * bool(
            layout["legend"]["title"].get("text")
        )
        layout["legend"] |= {
            "orientation": "h",
            "yref": "container",
            "y": 0,
            "yanchor": "bottom",
            "xref": "container",
            "x": 0.01,
        }
    title_line_count = layout["title"]["text"].count("<br>") + 1 if "title" in layout else 0
    top_margin = (
        heading_height + 8 + (style.TITLE_LINE_HEIGHT * (title_line_count + 1) if title_line_count else 0)
    )
    layout["margin"] = {"t": top_margin, "b": 52 + legend_height}
    layout["height"] = top_margin + plot_height + 52 + legend_height


def _wrap_headings(headings: list[dict[str, Any]], width: float) -> int:
    """Wrap each heading to `width` pixels, and return the height of the tallest."""
    max_length, max_line_count = int(width / _CHARACTER_WIDTH), 0
    for heading in headings:
        text = html.unescape(heading["hovertext"])
        lines = textwrap.wrap(text, max_length, break_long_words=False, break_on_hyphens=False)
        lines = [truncate_middle(line, max_length) for line in [*lines[:2], " ".join(lines[2:])] if line]
        heading["text"] = "<br>".join(map(style.escape_label, lines))
        max_line_count = max(max_line_count, len(lines))
    return _LINE_HEIGHT * max_line_count + 4


def _fit_tick_labels(ticks: list[float], axis: dict[str, Any], width: float) -> list[str]:
    """Return the labels of `ticks`, with the smallest stride at which they do not overlap."""
    texts = format_measured_values(ticks)
    positions = (
        (np.log10(ticks) if axis["type"] == "log" else np.array(ticks)) * width / np.ptp(axis["range"])
    )
    half_widths = np.array([estimate_width(text) / 2 + 3 for text in texts])
    for stride in range(1, len(ticks) + 1):
        # The largest value is always labelled.
        indices = np.arange(len(ticks))[::-stride][::-1]
        if (np.diff(positions[indices]) >= half_widths[indices][1:] + half_widths[indices][:-1]).all():
            break
    return [text if index in indices else "" for index, text in enumerate(texts)]
