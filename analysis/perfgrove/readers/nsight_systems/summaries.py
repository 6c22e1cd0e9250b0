"""Read the summary reports of `nsys stats` as a flat profile."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, TIME, TIME_INC, Metric
from perfgrove.readers.common.gpu_summaries import build_summary_frame
from perfgrove.readers.common.tables import UNTERMINATED_LINE_MESSAGE, Table, normalize_heading, read_table
from perfgrove.utils.arrays import Floats
from perfgrove.utils.files import read_text
from perfgrove.utils.notes import Note

PROJECTED_GPU_TIME = Metric("projected gpu time", "s", "inclusive", "none")
"""The time from a range's first GPU operation to its last, including gaps."""

UNCLASSIFIED_TIME = Metric("unclassified time", "s", "inclusive", "none")
"""The time in a report or category that is not known to be host or GPU time."""

# `nsys stats --timeunit` changes the unit in the headings.
_UNITS_PER_SECOND = {"ns": 1e9, "us": 1e6, "µs": 1e6, "μs": 1e6, "ms": 1e3, "s": 1.0, "sec": 1.0}
_TOTAL_COLUMNS = {
    f"{name} ({unit})": factor
    for name in ("Total Time", "Total Range Time")
    for unit, factor in _UNITS_PER_SECOND.items()
}
_PROJECTED_COLUMNS = {f"Total Proj Time ({unit})": factor for unit, factor in _UNITS_PER_SECOND.items()}
_COUNT_COLUMNS = ("Instances", "Range Instances", "Num Calls", "Count", "Operations")
# The first entry whose columns a report has determines its metric.
_REPORT_METRICS = (
    (("Range",), TIME_INC),  # nvtx_sum, nvtx_gpu_proj_sum
    (("Num Calls",), TIME),  # cuda_api_sum, osrt_sum, openacc_sum, syscall_sum
    (("Source", "Name"), TIME),  # mpi_event_sum
    (("Count", "Name"), TIME_INC),  # openmp_sum, whose events nest
    (("Count", "Operation"), GPU_TIME),  # cuda_gpu_mem_time_sum
    (("Operations", "Operation"), GPU_TIME),  # the same report in 2020
    (("Instances", "Name"), GPU_TIME),  # cuda_gpu_kern_sum, cuda_gpu_kern_gb_sum
)
# The `Category` column of cuda_gpu_sum and cuda_api_gpu_sum.
_CATEGORY_METRICS = {"CUDA_API": TIME, "CUDA_KERNEL": GPU_TIME, "MEMORY_OPER": GPU_TIME}
_HEADER_UNDERLINE = re.compile(r"^ *-{3,}( +-{3,})+ *$", re.MULTILINE)
_BOX_BORDER = re.compile(r"^ *\+(-{3,}\+){2,} *$", re.MULTILINE)
_LOG_MESSAGE = re.compile(r"Processing|SKIPPED|\*\*")


def read_summaries(paths: Sequence[str]) -> GraphFrame:
    reports = [_parse_report(table) for path in paths for table in _read_tables(path)]
    gf = build_summary_frame(paths[0], reports, [PROJECTED_GPU_TIME, UNCLASSIFIED_TIME])
    if row_count := sum(
        report[UNCLASSIFIED_TIME.name].count() for report in reports if UNCLASSIFIED_TIME.name in report
    ):
        text = (
            f"{paths[0]}: the time of {format_count(row_count, 'row')} is not known to be host or GPU "
            f"time, and is in the metric {UNCLASSIFIED_TIME.name!r}."
        )
        return dataclasses.replace(gf, notes=(*gf.notes, Note("unclassified-report-rows", text)))
    return gf


def _parse_report(table: Table) -> pd.DataFrame:
    total_seconds, count_index = _parse_seconds(table, _TOTAL_COLUMNS), table.find_column(*_COUNT_COLUMNS)
    name_index = table.find_column("Range", "Name", "Operation")
    if total_seconds is None or count_index is None or name_index is None:
        raise ReadError(table.path, "this report lacks its names, counts or total times", table.header_line)
    names = table.get_texts(name_index)
    if table.find_column("Range") is not None:
        # A range is named `domain:name`, and the default domain is empty.
        names = [name[1:] if re.match(":[^:]", name) else name for name in names]
    row_metrics = np.array(_classify_rows(table), object)
    report = {
        "name": names,
        **{
            metric: np.where(row_metrics == metric, total_seconds, np.nan)
            for metric in pd.unique(row_metrics)
        },
        "calls": table.parse_numbers(count_index, ()),
    }
    if (projected_seconds := _parse_seconds(table, _PROJECTED_COLUMNS)) is not None:
        report[PROJECTED_GPU_TIME.name] = projected_seconds
    return pd.DataFrame(report)


def _parse_seconds(table: Table, factor_by_heading: dict[str, float]) -> Floats | None:
    for heading, factor in factor_by_heading.items():
        if (index := table.find_column(heading)) is not None:
            return table.parse_numbers(index, ()) / factor
    return None


def _classify_rows(table: Table) -> list[str]:
    """Return the name of the metric that each row's total time belongs to."""
    if table.find_column("Category") is not None:
        categories = table.get_texts("Category")
        return [_CATEGORY_METRICS.get(category.upper(), UNCLASSIFIED_TIME.name) for category in categories]
    metrics = (
        metric
        for columns, metric in _REPORT_METRICS
        if all(table.find_column(column) is not None for column in columns)
    )
    return [next(metrics, UNCLASSIFIED_TIME.name)] * table.row_count


def _is_header(cells: Sequence[str]) -> bool:
    headings = set(map(normalize_heading, cells))
    return all(headings & set(map(normalize_heading, names)) for names in (_TOTAL_COLUMNS, _COUNT_COLUMNS))


def _read_tables(path: str) -> Iterator[Table]:
    """Return a table per report. Captured stdout has several, with log messages between them."""
    text = read_text(path)
    if _BOX_BORDER.search(text) and (boxed_tables := list(_split_boxed_tables(path, text))):
        return iter(boxed_tables)
    return (_split_fixed_width_tables if _HEADER_UNDERLINE.search(text) else _split_csv_tables)(path, text)


def _split_csv_tables(path: str, text: str) -> Iterator[Table]:
    normalized_text = normalize_heading(text)
    first_total_column = min(
        _TOTAL_COLUMNS, key=lambda name: normalized_text.find(normalize_heading(name)) % (len(text) + 1)
    )
    combined = read_table(path, first_total_column, allow_ragged_rows=True)
    rows = combined.rows
    headers = [(0, combined.header, combined.header_line)]
    headers += [(index + 1, row, combined.lines[index]) for index, row in enumerate(rows) if _is_header(row)]
    for start, header, header_line in headers:
        stop = start
        while stop < len(rows) and not (_is_header(rows[stop]) or _LOG_MESSAGE.match(rows[stop][0])):
            stop += 1
        table = dataclasses.replace(
            combined.take_rows(np.arange(start, stop)), header=header, header_line=header_line
        )
        table.validate_cell_counts()
        yield table


def _split_boxed_tables(path: str, text: str) -> Iterator[Table]:
    """Yield the tables of `--format table`. Cells are cut at the border's corners: a name may contain `|`."""
    lines = text.split("\n")
    borders = [index for index, line in enumerate(lines) if _BOX_BORDER.fullmatch(line)]
    for top, middle, bottom in zip(borders, borders[1:], [*borders[2:], None], strict=False):
        corners = [match.start() for match in re.finditer(r"\+", lines[top])]
        columns = [slice(start + 1, stop) for start, stop in pairwise(corners)]
        header = [lines[top + 1][column].strip() for column in columns]
        if middle == top + 2 and _is_header(header):
            if bottom is None or lines[bottom] != lines[top]:
                raise ReadError(path, "the table has no bottom border, so the file is truncated", len(lines))
            rows = [[line[column].strip() for column in columns] for line in lines[middle + 1 : bottom]]
            yield Table.from_rows(path, header, rows, header_line=middle, line_offset=middle + 1)


def _split_fixed_width_tables(path: str, text: str) -> Iterator[Table]:
    """Yield the tables whose column widths are given by the dashes below the header."""
    lines = text.split("\n")
    if lines[-1].strip():
        raise ReadError(path, UNTERMINATED_LINE_MESSAGE, len(lines))
    for index, line in enumerate(lines):
        if index and _HEADER_UNDERLINE.fullmatch(line):
            starts = [match.start() for match in re.finditer("-+", line)]
            columns = [slice(*bounds) for bounds in zip(starts, [*starts[1:], None], strict=True)]
            stop = next(end for end in range(index, len(lines)) if not lines[end].strip())
            header, _, *rows = (
                [row[column].strip() for column in columns] for row in lines[index - 1 : stop]
            )
            if _is_header(header):
                yield Table.from_rows(path, header, rows, header_line=index, line_offset=index + 1)
