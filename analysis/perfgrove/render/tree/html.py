"""Render a tree as nested `<details>` elements, which collapse without JavaScript."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from perfgrove.render.html import render_template
from perfgrove.utils.text import escape_unprintable, shorten_name, truncate_middle

if TYPE_CHECKING:
    from perfgrove.render.tree.layout import Column, Tree

# Browsers flatten elements that are nested a few hundred deep, so deeper rows are not collapsible.
_MAX_NESTING_DEPTH = 100
_MAX_INDENT_DEPTH = 24
_MAX_NAME_WIDTH = 64
_MAX_COLUMNS_WITH_SHARES = 4
"""With more columns the shares become tooltips, so that the columns fit on a screen."""


def render_tree_html(tree: Tree) -> str:
    columns = [
        _build_column_context(column, len(tree.columns) <= _MAX_COLUMNS_WITH_SHARES)
        for column in tree.columns
    ]
    depths = tree.outline["depth"].tolist()
    nesting = [min(depth, _MAX_NESTING_DEPTH) for depth in depths] + [0]
    rows = [
        {
            "name": shorten_name(name, _MAX_NAME_WIDTH),
            "title": escape_unprintable(name),
            "colour": colour,
            "hidden": f"{hidden:,}" if hidden else "",
            "indent": 2 * min(depths[index], _MAX_INDENT_DEPTH),
            "opens": nesting[index + 1] > nesting[index],
            "closes": max(nesting[index] - nesting[index + 1], 0),
        }
        for index, (name, colour, hidden) in enumerate(
            zip(tree.outline["name"], tree.outline["colour"], tree.outline["hidden"], strict=True)
        )
    ]
    name_width = max((row["indent"] + len(row["name"]) + len(row["hidden"]) + 6 for row in rows), default=8)
    return render_template("tree.html", tree=tree, rows=rows, columns=columns, name_width=name_width)


def _build_column_context(column: Column, has_inline_shares: bool) -> dict[str, Any]:
    texts = column.format_values()
    shares = column.format_shares() if column.share is not None else None
    header = [truncate_middle(escape_unprintable(line), 28) for line in column.header]
    value_width = max(map(len, texts), default=0) + (7 if shares and has_inline_shares else 0)
    return {
        "header": header,
        "title": escape_unprintable(column.name),
        "texts": texts,
        "shares": shares if has_inline_shares else None,
        "tooltips": None if has_inline_shares else shares,
        "bars": np.round(np.nan_to_num(column.share).clip(0, 1) * 100, 1).tolist() if column.bar else None,
        "colour": column.colour,
        "width": max([value_width, *map(len, header)]) + 2,
        "remarks": column.remarks,
        "remarks_width": max(map(len, column.remarks or ()), default=0) + 1,
    }
