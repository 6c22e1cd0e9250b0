"""Convert text cells to numbers, with the decimal mark and digit grouping of any locale."""

from __future__ import annotations

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.utils.arrays import Floats, Ints

DecimalMark = Literal[".", ","]

_GROUP_SEPARATORS = {".": ", \u00a0\u202f'", ",": ". \u00a0\u202f'"}
_NUMBER_PATTERNS = {
    mark: rf"^[-+]?(([1-9]\d{{0,2}}([{separators}]\d{{3}})+|\d+)([{mark}]\d+)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, separators in _GROUP_SEPARATORS.items()
}


class InvalidCellError(ValueError):
    """The cell at `index` cannot be converted. The message completes a sentence about the cell."""

    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def _reject_cells(is_invalid: pa.ChunkedArray, cause: str) -> None:
    if (index := pc.index(is_invalid, True).as_py()) >= 0:
        raise InvalidCellError(index, cause)


def detect_decimal_mark(cells: pa.ChunkedArray, row_count: int) -> DecimalMark | None:
    """Return the mark of the first unambiguous number in row order. `cells` is in column-major order."""
    has_point, has_comma = (pc.match_substring_regex(cells, _NUMBER_PATTERNS[mark]) for mark in ".,")
    indices = np.flatnonzero(pc.xor(has_point, has_comma).fill_null(False).to_numpy())
    if not len(indices):
        return None
    return "." if has_point[int(indices[(indices % row_count).argmin()])].as_py() else ","


def infer_decimal_mark(cells: pa.ChunkedArray, separator: str) -> DecimalMark:
    """Return the mark of a column in a table without an unambiguous number. Reject `1.234` if in doubt."""
    if mark := detect_decimal_mark(cells, len(cells)):
        return mark
    if separator != ",":
        marks = ".," if separator == ";" else ","
        _reject_cells(
            pc.match_substring_regex(cells, rf"^[-+]?[1-9]\d{{0,2}}[{marks}]\d{{3}}([eE][-+]?\d+)?$"),
            "could be a decimal or have a thousands separator; save it without grouping",
        )
    return "."


def _normalize_numbers(cells: pa.ChunkedArray, mark: DecimalMark) -> pa.ChunkedArray:
    """Validate `cells`, and return them with a decimal point and without grouping."""
    if (index := pc.index(pc.match_substring_regex(cells, _NUMBER_PATTERNS[mark]), False).as_py()) >= 0:
        has_other_mark = detect_decimal_mark(cells[index : index + 1], 1) is not None
        detail = f" with the decimal mark {mark!r} that other cells use" if has_other_mark else ""
        raise InvalidCellError(index, f"is not a number{detail}")
    content = _get_content(cells)
    for separator in _GROUP_SEPARATORS[mark]:
        if separator.encode() in content:
            cells = pc.replace_substring(cells, separator, "")
    if mark == ",":
        cells = pc.replace_substring(cells, ",", ".")
    return pc.ascii_ltrim(cells, "+") if b"+" in content else cells


def _get_content(cells: pa.ChunkedArray) -> bytes:
    """Return bytes that include those of `cells`. Searching them is faster than searching each cell."""
    return b"".join(chunk.buffers()[2] or b"" for chunk in cells.chunks)


def parse_floats(cells: pa.ChunkedArray, mark: DecimalMark) -> Floats:
    """Return finite, non-negative numbers, and NaN for null cells."""
    try:
        # A cast that fails is slow, because Arrow formats an error for every invalid cell.
        numbers = cells.cast(pa.float64()) if mark == "." and b"," not in _get_content(cells) else None
    except pa.ArrowInvalid:
        numbers = None
    if numbers is None or not pc.all(pc.is_finite(numbers), min_count=0).as_py():
        numbers = _normalize_numbers(cells, mark).cast(pa.float64())
    values = np.array(numbers.to_numpy(), float)
    if (values < 0).any():
        raise InvalidCellError(int((values < 0).argmax()), "is negative")
    if np.isinf(values).any():
        raise InvalidCellError(int(np.isinf(values).argmax()), "is too large")
    return values


def parse_exact_integers(cells: pa.ChunkedArray, mark: DecimalMark) -> Ints:
    """Return int64 values without conversion to float, which would round a timestamp."""
    cells = _normalize_numbers(cells, mark)
    _reject_cells(
        pc.match_substring(cells, "e", ignore_case=True),
        "was rounded, as by a spreadsheet; use the profiler's original file",
    )
    cells = pc.replace_substring_regex(cells, r"\.0+$", "")
    _reject_cells(
        pc.invert(pc.match_substring_regex(cells, r"^-?(\d{1,18}|[1-8]\d{18})$")), "is not a 64-bit integer"
    )
    return np.asarray(cells.cast(pa.int64()).to_numpy())
