"""Render a Result as text or HTML."""

from __future__ import annotations

from perfgrove.errors import build_unknown_name_error
from perfgrove.model.result import Result
from perfgrove.render import tables
from perfgrove.render.latex import format_latex


def build_result_display(result: Result) -> tables.Display:
    """Return the rows and columns of `result.table` that `shown` and `hidden` select for display."""
    columns = [name for name in result.table.columns if name not in result.hidden]
    rows = result.table if result.shown is None else result.table[result.shown]
    omitted_row_count = len(result.table) - len(rows)
    if omitted_row_count and "path" in columns:
        # A key that only the omitted configurations have would be a column of dashes.
        keys = columns[: columns.index("path")]
        columns = [name for name in columns if name not in keys or rows[name].notna().any()]
    return tables.Display(result.title, rows[columns], result.units, result.findings, omitted_row_count)


def format_result(result: Result, format: str) -> str:
    """Return `result` as text in one of `tables.FORMATS`."""
    match format:
        case "table":
            return tables.format_text(result.build_display())
        case "csv":
            return tables.format_csv(result.table)
        case "json":
            return tables.format_json(result.table, result.notes)
        case "markdown":
            return tables.format_markdown(result.build_display(), result.notes)
        case "latex":
            return format_latex(result.build_display(), result.notes)
    raise build_unknown_name_error("format", format, tables.FORMATS)


def format_result_with_notes(result: Result) -> str:
    return result.formatted() + tables.format_notes(result.notes)


def format_result_html(result: Result) -> str:
    return tables.format_html(result.build_display(), result.notes)
