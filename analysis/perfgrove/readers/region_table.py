"""Read a region table: a CSV file of seconds, operations and bytes per region."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_list
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED
from perfgrove.model.roofs import (
    FLOAT_PRECISIONS,
    INTEGER_PRECISIONS,
    normalize_level_name,
    normalize_precision_name,
)
from perfgrove.model.work_metrics import (
    format_part_name,
)
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.region_frame import build_region_frame
from perfgrove.readers.common.tables import (
    Table,
    format_unterminated_note,
    has_header,
    normalize_heading,
    read_table,
)
from perfgrove.readers.common.total_rows import drop_total_rows
from perfgrove.utils.arrays import Floats
from perfgrove.utils.compression import OPTIONAL_SUFFIX
from perfgrove.utils.files import InputFile
from perfgrove.utils.notes import Note

_NUMERIC_COLUMNS = ("seconds", "flops", "intops", "bytes", "calls", "threads")
_PART_COLUMN = re.compile(r"(flops|intops|bytes)[\s_]*[(\[_ ]\s*([^()\[\]]+?)\s*[)\]]?", re.IGNORECASE)
_SCALED_COLUMN = re.compile(r"[kmgt]i?(flops?|bytes?|b|intops?)(/s|pers)?|(flops|bytes)(/|per)\w+")
_NON_LEVEL_QUALIFIER = re.compile(r"[KMGT]I?B(YTES?)?|PER.*|READ|WRITTEN|TOTAL|INC")
_RANK_FILE_NAME = re.compile(
    r"(?P<stem>.*)\.rank-(?P<rank>\d{1,9})-of-(?P<ranks>\d{1,9})\.csv" + OPTIONAL_SUFFIX, re.DOTALL
)
_MISSING_VALUES = ("", "n/a", "na", "-")


def matches_format(path: str, header_bytes: bytes) -> bool:
    return has_header(header_bytes, "region", "seconds")


def group_files(files: Sequence[InputFile]) -> list[list[str]]:
    """Group the tables of one MPI job, `NAME.rank-R-of-N.csv`, into one run."""
    runs: dict[object, list[str]] = {}
    for file in files:
        match = _RANK_FILE_NAME.fullmatch(file.path)
        runs.setdefault(match.group("stem", "ranks") if match else file.path, []).append(file.path)
    return list(runs.values())


def read_profile(paths: Sequence[str]) -> GraphFrame:
    notes: list[Note] = []
    tables = [pd.DataFrame(_read_columns(path, notes)) for path in paths]
    if not any(map(len, tables)):
        raise ReadError(paths[0], "the region table has no rows")
    rows = pd.concat([table for table in tables if len(table)], ignore_index=True)
    rows = rows.fillna({"rank": 0, "thread": 0, "precision": ""})
    run: dict[str, Any] = {"source": paths[0]}
    if match := _RANK_FILE_NAME.fullmatch(paths[0]):
        run["ranks"], recorded_count = int(match["ranks"]), len(paths)
        if recorded_count < run["ranks"]:
            run[RANKS_RECORDED] = recorded_count
    return build_region_frame({str(name): column.to_numpy() for name, column in rows.items()}, run, notes)


def _read_columns(path: str, notes: list[Note]) -> dict[str, Any]:
    # Editors and spreadsheets omit the last line end, so its absence is no sign of truncation.
    table = read_table(path, "region", "seconds", complete_cell_pattern=".")
    names = [_parse_column_name(table, heading) for heading in table.header]
    if (
        not table.is_terminated
        and table.row_count
        and names[-1]
        and (last_cell := table.get_texts(len(names) - 1)[-1])
    ):
        notes.append(format_unterminated_note(path, last_cell))
    additive_columns = [index for index, name in enumerate(names) if name not in (None, "threads")]
    table, total_lines = drop_total_rows(table, additive_columns, _MISSING_VALUES)
    if total_lines:
        notes.append(
            Note(
                "total-rows-dropped",
                f"{path}: not read as a region: the sum of other rows on line {format_list(total_lines)}.",
            )
        )
    columns: dict[str, Any] = {"region": table.get_texts("region")}
    if "" in columns["region"]:
        raise table.build_error(columns["region"].index(""), "the region name is empty")
    ignored_columns = []
    for index, (heading, name) in enumerate(zip(table.header, names, strict=True)):
        if name is None:
            if heading and normalize_heading(heading) not in ("region", "precision", "thread", "rank"):
                ignored_columns.append(heading)
        elif name in columns:
            raise ReadError(table.path, f"there are two columns for {name!r}", table.header_line)
        else:
            columns[name] = table.parse_numbers(index, () if name == "seconds" else _MISSING_VALUES)
    for key in ("thread", "rank"):
        if table.find_column(key) is not None:
            columns[key] = _parse_ids(table, key, 2**53 if key == "thread" else 2**31 - 1)
    if table.find_column("precision") is not None:
        columns["precision"] = _parse_precisions(table)
    if "rank" not in columns and (match := _RANK_FILE_NAME.fullmatch(path)):
        columns["rank"] = np.full(table.row_count, int(match["rank"]))
    if ignored_columns:
        notes.append(
            Note("unknown-columns-ignored", f"{path}: ignored the columns {format_list(ignored_columns)}.")
        )
    return columns


def _parse_column_name(table: Table, heading: str) -> str | None:
    """Return the name of a numeric column for `build_region_frame`, or None for any other column."""
    if normalize_heading(heading) in _NUMERIC_COLUMNS:
        return normalize_heading(heading)
    if match := _PART_COLUMN.fullmatch(heading):
        total_name = match[1].lower()
        qualifier = (
            normalize_level_name(match[2]) if total_name == "bytes" else normalize_precision_name(match[2])
        )
        if qualifier in {"flops": FLOAT_PRECISIONS, "intops": INTEGER_PRECISIONS}.get(total_name, ()) or (
            total_name == "bytes" and not _NON_LEVEL_QUALIFIER.fullmatch(qualifier)
        ):
            return format_part_name(total_name, qualifier)
    if match or _SCALED_COLUMN.fullmatch(normalize_heading(heading)):
        total_name = (
            "flops" if "flop" in heading.lower() else "intops" if "op" in heading.lower() else "bytes"
        )
        if table.find_column(total_name) is None:
            cause = (
                f"the column {heading!r} is not in the table's units. Give totals, not rates or multiples, "
                "in columns such as `flops`, `flops (fp64)`, `bytes` and `bytes (L2)`"
            )
            raise ReadError(table.path, cause, table.header_line)
    return None


def _parse_ids(table: Table, column: str, upper_bound: int) -> Floats:
    values = table.parse_numbers(column, ())
    if (is_invalid := (values != np.floor(values)) | (values >= upper_bound)).any():
        raise table.build_error(
            int(is_invalid.argmax()), f"a {column} must be an integer from 0 to {upper_bound - 1:,}"
        )
    return values


def _parse_precisions(table: Table) -> list[str]:
    cells = table.get_texts("precision")
    for cell in dict.fromkeys(cells):
        if cell and normalize_precision_name(cell) not in FLOAT_PRECISIONS:
            cause = f"the precision {cell[:40]!r} is not one of {format_list(FLOAT_PRECISIONS, 9)}"
            raise table.build_error(cells.index(cell), cause)
    return cells


FORMAT = FileFormat(matches=matches_format, read=read_profile, group_files=group_files)
