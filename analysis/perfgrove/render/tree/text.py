"""Render a tree as lines of text."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from rich.cells import cell_len

from perfgrove.render import terminal
from perfgrove.render.terminal import Span, pad_text
from perfgrove.utils.text import escape_unprintable, shorten_name, truncate_middle

if TYPE_CHECKING:
    from perfgrove.render.tree.layout import Column, Tree

_BAR_WIDTH = 10
_MAX_INDENT_DEPTH = 24
_MIN_NAME_WIDTH, _MAX_NAME_WIDTH, _MAX_HEADER_WIDTH = 24, 80, 28


class _ColumnLayout(NamedTuple):
    """The padded header and cells of one column."""

    header: list[str]
    rows: list[list[Span]]
    width: int
    has_value: np.ndarray


def render_tree_text(tree: Tree, colour: bool | None, width: int | None, notes: bool) -> str:
    width = width or terminal.get_width()
    names_width = max(
        (
            2 * min(depth, _MAX_INDENT_DEPTH) + len(name) + 1
            for name, depth in zip(tree.outline["name"], tree.outline["depth"], strict=True)
        ),
        default=0,
    )
    blocks = [
        [_lay_out_column(column) for column in block]
        for _, block in groupby(tree.columns, lambda column: column.block)
    ]
    lines: list[Sequence[Span]] = [[(escape_unprintable(tree.caption), "bold")]]
    pages = _paginate_blocks(blocks, width - min(names_width, max(width // 3, 36)))
    for page in pages:
        lines += [[], *_render_page(tree.outline, page, width, omit_empty_rows=len(pages) > 1)]
    if tree.legend:
        legend_entries = [(f"  ■ {text}", name) for name, text in tree.legend]
        is_coloured = terminal.is_colour_enabled() if colour is None else colour
        lines += (
            [[], [(f"{escape_unprintable(tree.legend_title)}:", "dim"), *legend_entries]]
            if is_coloured
            else [[]]
        )
    lines += [[(escape_unprintable(note), "dim")] for note in tree.notes if notes]
    return terminal.join_lines(lines, colour).rstrip("\n")


def _lay_out_column(column: Column) -> _ColumnLayout:
    header = [truncate_middle(escape_unprintable(line), _MAX_HEADER_WIDTH) for line in column.header]
    fields = [(column.format_values(), True)]
    if column.share is not None:
        fields.append((column.format_shares(), True))
    if column.bar:
        fields.append(([pad_text(_format_bar(share), _BAR_WIDTH) for share in column.share], False))
    widths = [max(map(len, texts), default=0) for texts, _ in fields]
    numbers_width = sum(widths[:2]) + len(widths[:2]) - 1
    content_width = max([numbers_width, *map(cell_len, header)])
    widths[0] += content_width - numbers_width
    remarks_width = max(map(len, column.remarks or ()), default=-1) + 1
    rows = []
    for row, colour in enumerate(column.colour):
        text = " ".join(
            pad_text(texts[row], field_width, right=right)
            for (texts, right), field_width in zip(fields, widths, strict=True)
        )
        remark = (
            pad_text(f" {column.remarks[row]}", remarks_width) if column.remarks and remarks_width else ""
        )
        rows.append([("  " + text, colour or "dim"), (remark, "dim")])
    total_width = 2 + sum(widths) + len(widths) - 1 + remarks_width
    has_value = ~pd.isna(column.values) | (np.asarray(column.colour) != "")
    return _ColumnLayout(
        [pad_text("  " + pad_text(line, content_width, right=True), total_width) for line in header],
        rows,
        total_width,
        has_value,
    )


def _format_bar(share: float) -> str:
    eighths = 0 if pd.isna(share) else round(min(share, 1) * _BAR_WIDTH * 8)
    return "█" * (eighths // 8) + ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")[eighths % 8]


def _paginate_blocks(blocks: list[list[_ColumnLayout]], available_width: int) -> list[list[_ColumnLayout]]:
    """Pack blocks of columns greedily into pages of at most `available_width`."""
    pages: list[list[_ColumnLayout]] = []
    for block in blocks:
        if pages and sum(layout.width for layout in pages[-1] + block) <= available_width:
            pages[-1] += block
        else:
            pages.append(list(block))
    return pages


def _render_page(
    outline: pd.DataFrame, page: list[_ColumnLayout], width: int, omit_empty_rows: bool
) -> list[list[Span]]:
    parent = outline["parent"].tolist()
    is_visible = (
        np.any([layout.has_value for layout in page], axis=0)
        if omit_empty_rows
        else np.ones(len(parent), bool)
    )
    for row in range(len(parent) - 1, -1, -1):
        if is_visible[row] and parent[row] >= 0:
            is_visible[parent[row]] = True
    rows = np.flatnonzero(is_visible).tolist()
    available_width = width - sum(layout.width for layout in page)
    labels = _build_row_labels(outline, rows, available_width)
    label_width = max((sum(cell_len(text) for text, _ in label) for label in labels), default=0)
    height = max(len(layout.header) for layout in page)
    headers = [[" " * layout.width] * (height - len(layout.header)) + layout.header for layout in page]
    lines = [[(" " * label_width + "".join(line), "bold")] for line in zip(*headers, strict=True)]
    for row, label in zip(rows, labels, strict=True):
        padding = " " * (label_width - sum(cell_len(text) for text, _ in label))
        lines.append([*label, (padding, ""), *(span for layout in page for span in layout.rows[row])])
    return lines


def _build_row_labels(outline: pd.DataFrame, rows: list[int], available_width: int) -> list[list[Span]]:
    """Return each row's guide lines, name and count of hidden descendants."""
    name, parent, depth, hidden, colour = (
        outline[key].tolist() for key in ("name", "parent", "depth", "hidden", "colour")
    )
    last_child = {parent[row]: row for row in rows}
    prefixes = {-1: ""}
    labels = []
    for row in rows:
        is_last = last_child[parent[row]] == row
        prefix = prefixes[parent[row]]
        guide = "" if depth[row] == 0 else prefix + ("└ " if is_last else "├ ")
        if depth[row] > _MAX_INDENT_DEPTH:
            guide += f"[{depth[row]}] "
        is_indented = 0 < depth[row] < _MAX_INDENT_DEPTH
        prefixes[row] = prefix + ("  " if is_last else "│ ") if is_indented else prefix
        hidden_suffix = f" +{hidden[row]:,}" if hidden[row] else ""
        name_width = min(
            max(available_width - len(guide) - len(hidden_suffix), _MIN_NAME_WIDTH), _MAX_NAME_WIDTH
        )
        labels.append(
            [(guide, "dim"), (shorten_name(name[row], name_width), colour[row]), (hidden_suffix, "dim")]
        )
    return labels
