"""A table as terminal text, CSV, JSON, Markdown or HTML."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.cells import cell_len

from perfgrove.render import terminal
from perfgrove.render.html import MAX_TOOLTIP_LENGTH, render_template
from perfgrove.render.terminal import Span, pad_text
from perfgrove.utils.notes import Note
from perfgrove.utils.text import (
    MISSING_TEXT,
    escape_unprintable,
    format_quantity,
    shorten_paths,
    truncate_middle,
)

FORMATS = ("table", "csv", "json", "markdown", "latex")
_MAX_DISPLAY_ROWS = 100
"""A display is truncated to this many rows, with a note. CSV and JSON are never truncated."""

_MAX_TEXT_WIDTH, _MIN_TEXT_WIDTH = 90, 24


class Display(NamedTuple):
    """A table prepared for display.

    A column's unit can be the name of another column, in braces, that holds the unit of each row.
    """

    title: str
    table: pd.DataFrame
    units: Mapping[str, str]
    findings: Sequence[str] = ()
    omitted_row_count: int = 0
    max_rows: int = _MAX_DISPLAY_ROWS


class TextColumn(NamedTuple):
    name: str
    is_numeric: bool
    texts: list[str]
    full_texts: list[str]


def format_columns(display: Display, max_width: int = _MAX_TEXT_WIDTH) -> list[TextColumn]:
    """Format the cells of the displayed rows as text."""
    table = display.table.head(display.max_rows)
    unit_columns = {unit[1:-1] for unit in display.units.values() if unit.startswith("{")}
    columns = []
    for name, column in table.items():
        if name in unit_columns:
            continue
        values, unit = column.tolist(), display.units.get(str(name), "")
        is_numeric = column.dtype.kind in "iuf"
        if is_numeric:
            units = table[unit[1:-1]].tolist() if unit.startswith("{") else [unit] * len(values)
            texts = full_texts = [
                format_quantity(value, row_unit) for value, row_unit in zip(values, units, strict=True)
            ]
        else:
            raw_texts = [
                MISSING_TEXT
                if pd.isna(value)
                else ("no", "yes")[value]
                if isinstance(value, bool)
                else str(value)
                for value in values
            ]
            if name == "path":
                texts, full_texts = (
                    shorten_paths(raw_texts, width) for width in (max_width, MAX_TOOLTIP_LENGTH)
                )
            else:
                full_texts = [escape_unprintable(text) for text in raw_texts]
                texts = [_truncate_cell(text, max_width, name == "source") for text in full_texts]
        columns.append(TextColumn(escape_unprintable(str(name)), is_numeric, texts, full_texts))
    return columns


def _truncate_cell(text: str, width: int, keep_end: bool) -> str:
    return f"…{text[1 - width :]}" if keep_end and len(text) > width else truncate_middle(text, width)


def describe_omitted_rows(display: Display) -> list[str]:
    shown_count, row_count = (
        min(len(display.table), display.max_rows),
        len(display.table) + display.omitted_row_count,
    )
    if shown_count == row_count:
        return []
    return [f"Showing {shown_count:,} of {row_count:,} rows; .table, CSV and JSON have them all."]


def format_text(display: Display, colour: bool | None = None) -> str:
    for max_width in range(_MAX_TEXT_WIDTH, _MIN_TEXT_WIDTH - 1, -6):
        columns = format_columns(display, max_width)
        widths = [max(map(cell_len, [column.name, *column.texts])) for column in columns]
        if sum(widths) + 2 * len(widths) - 2 <= terminal.get_width():
            break

    def format_row(texts: Sequence[str]) -> str:
        return "  ".join(
            pad_text(text, width, right=column.is_numeric)
            for text, width, column in zip(texts, widths, columns, strict=True)
        )

    lines: list[list[Span]] = [[(escape_unprintable(display.title), "bold")]]
    lines += [[(escape_unprintable(finding), "")] for finding in display.findings]
    if len(display.table):
        lines += [[], [(format_row([column.name for column in columns]), "bold")]]
        lines += [
            [(format_row(texts), "")] for texts in zip(*(column.texts for column in columns), strict=True)
        ]
    lines += [[(note, "dim")] for note in describe_omitted_rows(display)]
    return terminal.join_lines(lines, colour)


def format_notes(notes: Sequence[str]) -> str:
    """Format `notes` as lines to append to a table."""
    return (
        "\n\n" + terminal.join_lines([(escape_unprintable(note), "dim")] for note in notes) if notes else ""
    )


def format_html(display: Display, notes: Sequence[str]) -> str:
    return render_template(
        "table.html",
        title=display.title,
        findings=display.findings,
        columns=format_columns(display, 70),
        row_count=min(len(display.table), display.max_rows),
        notes=[*describe_omitted_rows(display), *notes],
    )


def escape_markdown(text: str) -> str:
    """Escape the characters that Markdown would interpret."""
    return re.sub(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", escape_unprintable(text))


def format_markdown(display: Display, notes: Sequence[str]) -> str:
    columns = format_columns(display)
    rows = [[column.name for column in columns], *zip(*(column.texts for column in columns), strict=True)]
    lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in rows]
    lines.insert(1, f"|{'|'.join('---:' if column.is_numeric else '---' for column in columns)}|")
    parts = [
        f"**{escape_markdown(display.title)}**",
        *map(escape_markdown, display.findings),
        "\n".join(lines) if len(display.table) else "",
        "\n".join(f"- {escape_markdown(note)}" for note in (*describe_omitted_rows(display), *notes)),
    ]
    return "\n\n".join(filter(None, parts))


def _escape_cell(value: object) -> object:
    """Escape spreadsheet formulas and terminal control sequences in a text value."""
    if not isinstance(value, str):
        return value
    text = "\n".join(map(escape_unprintable, value.split("\n")))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with an apostrophe before any text that starts like a formula."""
    escaped = table.copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind == "O":
            codes, values = pd.factorize(column)
            escaped[name] = np.array([*map(_escape_cell, values), None], object)[codes]
    return escaped.rename(columns=_escape_cell)


def format_csv(table: pd.DataFrame) -> str:
    return escape_formulas(table).to_csv(index=False, lineterminator="\n").removesuffix("\n")


def build_json_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return rows of plain values, with None for missing and infinite values."""
    columns = []
    for _, column in table.items():
        is_valid = (
            np.isfinite(column.to_numpy(float, na_value=np.nan))
            if column.dtype.kind == "f"
            else column.notna()
        )
        columns.append(column.astype(object).where(is_valid, None).tolist())
    names = list(map(str, table.columns))
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def format_json(table: pd.DataFrame, notes: Sequence[Note], **fields: Any) -> str:
    records = [{"code": note.code, "text": str(note)} for note in notes]
    document = {**fields, "rows": build_json_rows(table), "notes": records}
    return json.dumps(
        document,
        allow_nan=False,
        default=lambda value: value.item() if isinstance(value, np.generic) else str(value),
    )
