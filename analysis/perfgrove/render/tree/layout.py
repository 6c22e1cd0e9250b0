"""A tree with its columns of values, ready to render as text or HTML."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity


@dataclass(frozen=True)
class Column:
    """A value for each row of a tree.

    Attributes:
        header: The lines of the column header.
        colour: Each value's name in the palette.
        share: Each value's share of the total, to show as a percentage and, with `bar`, as a bar.
        remarks: A short annotation after each value.
        signed: Whether to write the plus sign.
        block: Columns of one block stay together when a terminal is too narrow for all.
    """

    header: tuple[str, ...]
    values: Any
    unit: str
    colour: Any
    share: Any = None
    bar: bool = False
    remarks: Sequence[str] | None = None
    signed: bool = False
    block: int = 0

    @property
    def name(self) -> str:
        return " ".join(self.header)

    def format_values(self) -> list[str]:
        return [
            ("+" if self.signed and value > 0 else "") + format_quantity(value, self.unit)
            for value in self.values
        ]

    def format_shares(self) -> list[str]:
        return ["" if pd.isna(share) else format_quantity(share, "%") for share in self.share]


@dataclass(frozen=True, repr=False)
class Tree:
    """A call tree with columns of values: coloured text when printed, collapsible in a notebook.

    Attributes:
        outline: A row per displayed node, in preorder: `name`, `parent`, `depth`, `colour` and `hidden`.
        columns: The columns of values.
        caption: The metric, runs, ranks and reduction that are shown.
        legend_title: The title of the colour legend.
        legend: The colour class and label of each legend entry.
        notes: Caveats, and what was omitted.
    """

    outline: pd.DataFrame
    columns: Sequence[Column]
    caption: str
    legend_title: str
    legend: Sequence[tuple[str, str]]
    notes: Sequence[Note]

    def text(self, *, colour: bool | None = None, width: int | None = None, notes: bool = True) -> str:
        """Render the tree as text.

        Args:
            colour: Whether to use ANSI colours. By default, only in a terminal or notebook.
            width: The maximum line width. By default the terminal's.
            notes: Whether to append the notes.

        Returns:
            The lines of the tree, joined by newlines.
        """
        from perfgrove.render.tree.text import render_tree_text

        return render_tree_text(self, colour, width, notes)

    def html(self) -> str:
        """Render the tree as HTML.

        Returns:
            An HTML fragment that needs no JavaScript.
        """
        from perfgrove.render.tree.html import render_tree_html

        return render_tree_html(self)

    def as_table(self, paths: Sequence[str]) -> tuple[pd.DataFrame, dict[str, str]]:
        """Convert the displayed rows to a table.

        Args:
            paths: The path of each row of `outline`.

        Returns:
            The paths and values, and the unit of each column.
        """
        columns = {"path": paths} | {column.name: column.values for column in self.columns}
        return pd.DataFrame(columns), {column.name: column.unit for column in self.columns}

    def __repr__(self) -> str:
        return self.text()

    def __contains__(self, text: str) -> bool:
        return text in self.text(colour=False)

    def _repr_html_(self) -> str:
        return self.html()
