"""Convert a Result to the plain values that the report template renders."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from perfgrove.apps.study_selection import TABLE_REFERENCE, build_optional_chart
from perfgrove.model.result import Result
from perfgrove.render.charts.embed import SerializedFigure
from perfgrove.render.html import truncate_path
from perfgrove.render.kernel_names import strip_suite_groups
from perfgrove.render.tables import Display, format_columns
from perfgrove.studies.common.extra_tables import MultiTableResult
from perfgrove.studies.registry import Study
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_ROWS = 1000
_SUMMARY_WORD_COUNT = 200
"""About a minute of reading."""
_MAX_SUMMARY_FINDINGS = 5
_MIN_LEADING_FINDINGS = 3
"""The first section answers the main question, so these findings are quoted whatever their length."""
_SORT_COLUMNS = {
    "hotspots": "time",
    "imbalance": "time_lost",
    "overhead": "ratio",
    "tunings": "margin",
    "stats": "std",
    "rates": "gbytes_per_s",
    "roofline": "gain",
}
"""The column whose largest values come first. The studies sort by it only within each configuration."""


@dataclass
class Section:
    """A section of the report.

    Attributes:
        summary: The findings that the top of the report may quote, most important first.
    """

    name: str
    title: str
    caption: str = ""
    summary: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    chart: SerializedFigure | None = None
    tree: str = ""
    tables: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select_summary(sections: Sequence[Section]) -> list[tuple[Section, list[str]]]:
    """Return each section's first finding, and its next ones in turn while the word budget lasts."""
    summary: list[tuple[Section, list[str]]] = [(section, []) for section in sections if section.summary]
    word_count = 0
    for index in range(_MAX_SUMMARY_FINDINGS):
        for section, findings in summary:
            if len(findings) == index < len(section.summary):
                finding_word_count = len(section.summary[index].split())
                is_required = index < (_MIN_LEADING_FINDINGS if section is summary[0][0] else 1)
                if is_required or word_count + finding_word_count <= _SUMMARY_WORD_COUNT:
                    findings.append(section.summary[index])
                    word_count += finding_word_count
    return summary


def build_study_section(
    study: Study,
    result: Result,
    omitted_notes: Collection[str],
    draw_chart: Callable[[], Figure] | None = None,
) -> Section:
    """Build the section for `result`, without the `omitted_notes` that another section shows.

    `draw_chart` replaces the result's default chart.
    """
    notes = [note for note in result.notes if note not in omitted_notes]
    section = Section(
        study.name,
        study.title,
        caption=result.title,
        findings=[TABLE_REFERENCE.sub(r"table “\1” below", finding) for finding in result.findings],
        chart=build_optional_chart(draw_chart or result.plot, result.title),
        notes=[TABLE_REFERENCE.sub(r"table “\1”", note) for note in notes],
    )
    section.summary = [finding for finding in result.findings if not TABLE_REFERENCE.search(finding)]
    if study.kind == "gate":
        section.summary[:1] = [" ".join([f"{result.title}.", *section.summary[:1]])]
    elif study.name == "design":  # The heading has the levels, which leaves the warnings.
        section.summary = [finding for finding in result.findings if isinstance(finding, Note)]
    elif study.name == "tunings":  # The count of ties comes first, but the best tunings matter more.
        section.summary = section.summary[1:] + section.summary[:1]
    if len(result.table):
        section.tables.append(
            build_sortable_table(_build_full_display(result, _SORT_COLUMNS.get(study.name)))
        )
    if isinstance(result, MultiTableResult):
        for name in dict.fromkeys(TABLE_REFERENCE.findall(" ".join([*result.findings, *notes]))):
            display = _build_full_display(result.select_view(name), None)
            # The page identifies a run by its file.
            display = display._replace(table=display.table.drop(columns="run", errors="ignore"))
            section.tables.append(build_sortable_table(display) | {"name": name})
    return section


def _build_full_display(result: Result, sort_column: str | None) -> Display:
    """Return the display of all rows: by descending `sort_column`, or those that the terminal omits last."""
    full_result = copy.copy(result)
    full_result.shown = None
    if sort_column in result.table and result.table[sort_column].count():
        full_result.table = result.table.sort_values(str(sort_column), ascending=False, kind="stable")
    elif result.shown is not None:
        full_result.table = result.table.take(np.argsort(~result.shown, kind="stable"))
    return full_result.build_display()


def _move_wide_columns_last(table: pd.DataFrame) -> pd.DataFrame:
    """Move the file names, and the keys that most rows lack, which would push the values off the screen."""
    keys = table.columns[: list(table.columns).index("path")]
    last_columns = [key for key in keys if key == "source" or table[key].count() < len(table) / 2]
    return table[[*table.columns.drop(last_columns), *last_columns]]


def build_sortable_table(display: Display) -> dict[str, Any]:
    """Format the cells as text, with a sort key for each numeric cell."""
    total_row_count = len(display.table) + display.omitted_row_count
    table = display.table.head(_MAX_ROWS)
    unit_columns = {unit[1:-1] for unit in display.units.values() if unit.startswith("{")}
    table = table[[name for name in table.columns if name in unit_columns or table[name].notna().any()]]
    if "path" in table:
        table = _move_wide_columns_last(
            table.assign(path=[truncate_path(strip_suite_groups(path)) for path in table["path"]])
        )
    display = display._replace(table=table, max_rows=_MAX_ROWS)
    columns = format_columns(display, 70)
    names = [name for name in display.table.columns if name not in unit_columns]
    sort_keys = [
        ["" if pd.isna(value) else f"{value:.9g}" for value in table[name]] if column.is_numeric else None
        for name, column in zip(names, columns, strict=True)
    ]
    return {
        "columns": list(zip(columns, sort_keys, strict=True)),
        "row_count": len(table),
        "total_row_count": total_row_count,
    }
