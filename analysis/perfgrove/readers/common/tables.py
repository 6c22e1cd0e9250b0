"""The CSV reader of all formats. It accepts files as profilers write them and as spreadsheets save them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError, format_list
from perfgrove.readers.common import number_parsing
from perfgrove.readers.common.csv_tokenizer import iterate_rows, tokenize_rows
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.decoding import decode_text
from perfgrove.utils.files import read_bytes
from perfgrove.utils.notes import Note

UNTERMINATED_LINE_MESSAGE = (
    "the file may be truncated: its last line has no line end. Add one if the file is complete"
)

_SEPARATORS = ",;\t|"
_SAMPLE_ROW_COUNT = 5
_IGNORED_HEADING_BYTES = b'_"' + bytes([*range(33), *range(128, 256)])


def format_unterminated_note(path: str, last_number: str) -> Note:
    return Note(
        "unterminated-last-line",
        f"{path}: the last line has no line end. If the file was truncated, {last_number} lacks digits.",
    )


def normalize_heading(text: str) -> str:
    """Return a column name in lower case, without whitespace and underscores."""
    return re.sub(r"[\s_]", "", text).lower()


def _find_header(content: bytes, column_names: Iterable[str], start: int = 0) -> tuple[int, str] | None:
    """Return the offset and separator of the first line that has all `column_names`."""
    required_names = set(map(normalize_heading, column_names))
    for match in re.compile(rb"[^\r\n]+").finditer(content, start):
        line = re.sub(r'[^\S\t]|[_"]', "", decode_text(match[0])).lower()
        if all(name in line for name in required_names):
            for separator in _SEPARATORS:
                if required_names <= set(line.split(separator)):
                    return match.start(), separator
    return None


def has_header(header_bytes: bytes, *column_names: str) -> bool:
    """Return whether `header_bytes` contains a CSV header with all `column_names`."""
    # Most files are not CSV, and one search rejects them faster than parsing each line.
    text = header_bytes.translate(None, _IGNORED_HEADING_BYTES).decode().lower()
    has_names = all(normalize_heading(name) in text for name in column_names)
    return has_names and _find_header(header_bytes, column_names) is not None


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """The stripped cells of a CSV file, without its empty rows.

    Attributes:
        cells: Text columns, named by their index in `header`.
        cell_counts: The number of cells of each row in the file.
        record_indices: The index of each row among the records after line `line_offset`.
        body_content: The content after line `line_offset`, for line numbers.
        preamble_content: The content above the header.
        is_terminated: Whether the last line has a line end.
        text_columns: Indices of columns that do not determine the decimal mark.
    """

    path: str
    separator: str
    header: list[str]
    header_line: int
    cells: pa.Table
    cell_counts: Ints
    record_indices: Ints
    line_offset: int
    body_content: bytes = field(default=b"", repr=False)
    preamble_content: bytes = field(default=b"", repr=False)
    is_terminated: bool = True
    text_columns: tuple[int, ...] = ()

    @classmethod
    def from_rows(
        cls, path: str, header: list[str], rows: list[list[str]], header_line: int, line_offset: int
    ) -> Table:
        """Build a table from `rows` of the header's length, one per line after `line_offset`."""
        columns = {
            str(index): pa.array([row[index] for row in rows], pa.string()) for index in range(len(header))
        }
        return cls(
            path=path,
            separator=",",
            header=header,
            header_line=header_line,
            cells=pa.table(columns),
            cell_counts=np.full(len(rows), len(header)),
            record_indices=np.arange(len(rows)),
            line_offset=line_offset,
        )

    @property
    def row_count(self) -> int:
        return len(self.record_indices)

    @cached_property
    def preamble(self) -> list[list[str]]:
        """The non-empty rows above the header."""
        return [
            row for _, row in iterate_rows(self.path, self.preamble_content, self.separator, 0) if any(row)
        ]

    @cached_property
    def rows(self) -> list[list[str]]:
        """The cells as lists. For a large table, use `get_column`."""
        rows = zip(*(column.to_pylist() for column in self.cells.columns), strict=True)
        return [list(row[:count]) for row, count in zip(rows, self.cell_counts.tolist(), strict=True)]

    @cached_property
    def lines(self) -> list[int]:
        """The line number on which each row ends."""
        # Only a quoted cell can span lines.
        if b'"' not in self.body_content:
            return list((self.record_indices + self.line_offset + 1).tolist())
        records = iterate_rows(self.path, self.body_content, self.separator, self.line_offset)
        return list(np.take([line for line, _ in records], self.record_indices, mode="clip").tolist())

    @cached_property
    def _headings(self) -> list[str]:
        return list(map(normalize_heading, self.header))

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that is in the header."""
        headings = self._headings
        return next(
            (headings.index(name) for name in map(normalize_heading, names) if name in headings), None
        )

    def get_column_index(self, *names: str) -> int:
        """Return the index of the first of `names` that is in the header, or raise ReadError."""
        if (index := self.find_column(*names)) is None:
            cause = f"there is no column {names[0]!r} among {format_list(self.header, 12)}"
            raise ReadError(self.path, cause, self.header_line)
        return index

    def get_column(self, column: str | int) -> pa.ChunkedArray:
        """Return the cells of `column`, a name or an index. A row that is too short has an empty cell."""
        key = str(self.get_column_index(column) if isinstance(column, str) else column)
        if self.cells.schema.get_field_index(key) < 0:
            return pa.chunked_array([pa.repeat("", self.row_count)])
        return self.cells[key]

    def get_texts(self, column: str | int) -> list[str]:
        return list(self.get_column(column).to_pylist())

    def parse_numbers(
        self,
        column: str | int,
        missing: Sequence[str] = ("",),
        *,
        rows: Ints | None = None,
    ) -> Floats:
        """Return `column`, or its `rows`, as non-negative numbers, with NaN for `missing` (lower case)."""
        cells = self.get_column(column) if rows is None else self.get_column(column).take(rows)
        return self._parse_cells(column, cells, missing, rows)

    def parse_texts(self, column: str | int, texts: Sequence[str], missing: Sequence[str]) -> Floats:
        """Like `parse_numbers`, for the `texts` of `column` after preprocessing, such as unit removal."""
        return self._parse_cells(column, pa.chunked_array([pa.array(texts, pa.string())]), missing, None)

    def _parse_cells(
        self, column: str | int, cells: pa.ChunkedArray, missing: Sequence[str], rows: Ints | None
    ) -> Floats:
        if missing:
            is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(missing, pa.string()))
            cells = pc.if_else(is_missing, pa.scalar(None, pa.string()), cells)
        with self._translate_cell_errors(column, cells, rows):
            return number_parsing.parse_floats(cells, self._get_decimal_mark(cells))

    def parse_integers(self, column: str | int) -> Ints:
        """Return `column` as exact int64 values."""
        cells = self.get_column(column)
        try:
            return np.asarray(cells.cast(pa.int64()).to_numpy())
        except pa.ArrowInvalid:
            with self._translate_cell_errors(column, cells, None):
                return number_parsing.parse_exact_integers(cells, self._get_decimal_mark(cells))

    @contextmanager
    def _translate_cell_errors(
        self, column: str | int, cells: pa.ChunkedArray, rows: Ints | None
    ) -> Iterator[None]:
        try:
            yield
        except number_parsing.InvalidCellError as error:
            name = column if isinstance(column, str) else self.header[column]
            cause = f"{cells[error.index].as_py()[:40]!r} in column {name!r} {error}"
            raise self.build_error(error.index if rows is None else rows[error.index], cause) from None

    def _get_decimal_mark(self, cells: pa.ChunkedArray) -> number_parsing.DecimalMark:
        if pc.all(pc.ascii_is_decimal(cells), min_count=0).as_py():
            return "."
        return self._decimal_mark or number_parsing.infer_decimal_mark(cells, self.separator)

    @cached_property
    def _decimal_mark(self) -> number_parsing.DecimalMark | None:
        """The decimal mark of the first unambiguous number in the table."""
        table = self.cells.drop_columns([str(index) for index in self.text_columns])
        for sample in (table.slice(0, _SAMPLE_ROW_COUNT), table):
            cells = pa.chunked_array(
                [chunk for column in sample.columns for chunk in column.chunks], pa.string()
            )
            if mark := number_parsing.detect_decimal_mark(cells, len(sample)):
                return mark
        return None

    def replace_column(self, index: int, cells: pa.ChunkedArray | Sequence[str]) -> Table:
        """Return a copy with other `cells` in column `index`, such as numbers without their unit."""
        column = cells if isinstance(cells, pa.ChunkedArray) else pa.array(cells, pa.string())
        position = self.cells.schema.get_field_index(str(index))
        return replace(self, cells=self.cells.set_column(position, str(index), column))

    def take_rows(self, rows: Ints) -> Table:
        return replace(
            self,
            cells=self.cells.take(rows),
            cell_counts=self.cell_counts[rows],
            record_indices=self.record_indices[rows],
        )

    def drop_leading_rows(self, count: int) -> Table:
        """Return the table without its first `count` rows, for formats with a multi-row header."""
        return self.take_rows(np.arange(count, self.row_count))

    def validate_cell_counts(self) -> None:
        """Raise ReadError for a row that is shorter than the header or has values beyond it."""
        is_invalid = self.cell_counts < len(self.header)
        for index in range(len(self.header), self.cell_counts.max(initial=0)):
            is_invalid |= pc.not_equal(self.get_column(index), "").to_numpy()
        if is_invalid.any():
            row = int(is_invalid.argmax())
            cause = f"this row has {self.cell_counts[row]} cells where the header has {len(self.header)}"
            raise self.build_error(row, cause)

    def build_error(self, row: int, cause: str) -> ReadError:
        return ReadError(self.path, cause, self.lines[row])


def factorize_cells(cells: pa.ChunkedArray) -> tuple[Ints, list[str]]:
    """Return each cell's index into the unique texts, and those texts in order of appearance."""
    texts = pc.unique(cells)
    return np.asarray(pc.index_in(cells, texts), np.int64), texts.to_pylist()


def read_table(
    path: str,
    *column_names: str,
    allow_ragged_rows: bool = False,
    complete_cell_pattern: str = "",
    column_filter: Callable[[str], object] | None = None,
    header_pattern: re.Pattern[bytes] | None = None,
) -> Table:
    """Read a CSV file from the first header that has all `column_names`.

    Args:
        path: The file.
        *column_names: The required columns, compared by `normalize_heading`.
        allow_ragged_rows: Accept rows that are shorter than the header or have values beyond it.
        complete_cell_pattern: Matches a complete last cell. A last line without a line end may have lost
            digits, so it must end in this pattern or in a closing quote.
        column_filter: Loads only the columns for whose name it returns true.
        header_pattern: Finds the start of a header that may follow other output on its line.

    Raises:
        ReadError: The header is missing, a row has the wrong cell count, or the file is truncated.
    """
    content = _read_normalized_bytes(path)
    match = header_pattern.search(content) if header_pattern else None
    if (location := _find_header(content, column_names, match.start() if match else 0)) is None:
        raise ReadError(path, f"there is no header with the columns {format_list(column_names)}")
    header_offset, separator = location
    is_terminated = _check_last_line(path, content, complete_cell_pattern)
    preamble_content, content = content[:header_offset], content[header_offset:]
    line_offset = preamble_content.count(b"\n")
    leading_rows = iterate_rows(path, content, separator, line_offset)
    header_line, header = next(leading_rows)
    if not set(map(normalize_heading, column_names)) <= set(map(normalize_heading, header)):
        raise ReadError(path, "the header has an unbalanced quote", line_offset + 1)
    column_count = len(next((row for _, row in leading_rows if any(row)), header))
    while not header[-1]:
        header.pop()
    skipped_columns = {
        index for index, name in enumerate(header) if column_filter and not column_filter(name)
    }
    header_line_count = header_line - line_offset
    body_content = b"".join(content.split(b"\n", header_line_count)[header_line_count:])
    try:
        cells, cell_counts = tokenize_rows(body_content, separator, column_count, skipped_columns)
    except pa.ArrowInvalid as error:
        raise ReadError(path, f"this is not valid CSV: {str(error)[:120]}") from None
    table = Table(
        path=path,
        separator=separator,
        header=header,
        header_line=header_line,
        cells=cells,
        cell_counts=cell_counts,
        record_indices=np.arange(len(cells)),
        line_offset=header_line,
        body_content=body_content,
        preamble_content=preamble_content,
        is_terminated=is_terminated,
    )
    table = _drop_empty_rows(table)
    if not allow_ragged_rows:
        table.validate_cell_counts()
    return table


def _read_normalized_bytes(path: str) -> bytes:
    """Return the content as valid UTF-8 with LF line ends."""
    content = read_bytes(path)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content if content.isascii() else decode_text(content).encode()


def _check_last_line(path: str, content: bytes, complete_cell_pattern: str) -> bool:
    """Return whether the last line is terminated. Raise ReadError if it may be truncated."""
    last_line = content[content.rfind(b"\n") + 1 :].decode().strip()
    is_complete = (last_line.endswith('"') and last_line.count('"') % 2 == 0) or (
        complete_cell_pattern and re.search(f"(?:{complete_cell_pattern})$", last_line)
    )
    if last_line and not is_complete:
        raise ReadError(path, UNTERMINATED_LINE_MESSAGE, content.count(b"\n") + 1)
    return not last_line


def _drop_empty_rows(table: Table) -> Table:
    """Drop blank lines, and the rows of bare separators that spreadsheets save."""
    has_value = np.zeros(table.row_count, bool)
    for column in table.cells.columns:
        has_value |= pc.binary_length(column).to_numpy() > 0
        if has_value.all():
            return table
    return table.take_rows(np.flatnonzero(has_value))
