"""Vectorized access to the fields of all lines in a batch of .cali files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError
from perfgrove.readers.caliper.lines import (
    COMMA,
    NEWLINE,
    encode_slices,
    match_prefix,
    pad_block,
    replace_escaped_separators,
    split_lines,
)
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.decoding import decode_text

NODE, CTX, GLOBALS = b"node", b"ctx", b"globals"
_KEYS = (b"id=", b"attr=", b"data=", b"parent=", b"ref=")
_UNESCAPED = {b"\x01": b",", b"\x02": b"=", b"n": b"\n"}


def unescape_text(raw: bytes) -> str:
    if b"\\" in raw:
        raw = re.sub(rb"\\(.)", lambda match: _UNESCAPED.get(match[1], match[1]), raw, flags=re.DOTALL)
    return decode_text(raw)


class Fields:
    """The `key=value` fields of every line of some files. Lines are numbered across the files.

    Attributes:
        shape: Each line's shape id. Lines with the same shape differ only in their values.
    """

    def __init__(self, files: Sequence[str], contents: Iterable[bytes]) -> None:
        self.files = files
        shapes, shape, self._values, self._first_line = split_lines(files, contents)
        # NumPy converts a narrower index array each time that it is used.
        self.shape = shape.astype(np.intp)
        self.file_of_line = np.repeat(np.arange(len(files)), np.diff(self._first_line))

        text = pc.binary_join_element_wise(shapes, b"", b"\n")
        self._bytes = pad_block(bytearray(text.buffers()[2][: text.total_values_length]))
        replace_escaped_separators(self._bytes)
        self._ends = np.flatnonzero((self._bytes == COMMA) | (self._bytes == NEWLINE))
        self._starts = np.append(0, self._ends[:-1] + 1)
        last_fields = np.flatnonzero(self._bytes[self._ends] == NEWLINE)
        self._first_field = np.append(0, last_fields[:-1] + 1)
        field_counts = last_fields - self._first_field + 1

        self._field_by_key = self._index_keys(np.repeat(np.arange(len(shapes)), field_counts))
        self._mask_by_record_type = {
            record_type: self._match_record_type(record_type) for record_type in (NODE, CTX, GLOBALS)
        }
        blank = self._starts[self._first_field] == self._ends[last_fields]
        is_record = (
            self._mask_by_record_type[NODE]
            | self._mask_by_record_type[CTX]
            | self._mask_by_record_type[GLOBALS]
        )
        known_field_counts = sum(fields >= 0 for fields in self._field_by_key.values())
        for is_invalid, cause in (
            (~is_record & ~blank, "this line is not a Caliper record"),
            (known_field_counts != field_counts - 1, "this record has an unknown or repeated field"),
            (
                self._mask_by_record_type[NODE]
                & ((self._field_by_key[b"id="] < 0) | (self._field_by_key[b"attr="] < 0)),
                "this node lacks its id or attribute",
            ),
        ):
            if is_invalid.any():
                self.reject_lines(np.flatnonzero(is_invalid[self.shape]), cause)

    def _index_keys(self, shape_of_field: Ints) -> dict[bytes, Ints]:
        """Return by key each shape's field index, or -1."""
        field_by_key: dict[bytes, Ints] = {}
        initials = self._bytes[self._starts]
        for key in _KEYS:
            fields = np.flatnonzero(initials == key[0])
            fields = fields[match_prefix(self._bytes, self._starts[fields], key)]
            field_by_key[key] = np.full(len(self._first_field), -1)
            field_by_key[key][shape_of_field[fields]] = fields
        return field_by_key

    def _match_record_type(self, record_type: bytes) -> Mask:
        starts = self._starts[self._first_field]
        has_length = self._ends[self._first_field] - starts == len(b"__rec=" + record_type)
        return (
            has_length
            & match_prefix(self._bytes, starts, b"__rec=")
            & match_prefix(self._bytes, starts + 6, record_type)
        )

    def find_lines(self, record_type: bytes) -> Ints:
        return np.flatnonzero(self._mask_by_record_type[record_type][self.shape])

    def has_field(self, lines: Ints, key: bytes) -> Mask:
        return self._field_by_key[key][self.shape[lines]] >= 0

    def get_encoded_field(self, record_type: bytes, key: bytes) -> tuple[Ints, pa.Array]:
        """Return each shape's value of `key` as a code, and the distinct texts.

        The code is -1 for a shape that lacks `key` or is not of `record_type`.
        """
        has_key = self._mask_by_record_type[record_type] & (self._field_by_key[key] >= 0)
        fields = self._field_by_key[key][has_key]
        texts = encode_slices(self._bytes, self._starts[fields] + len(key), self._ends[fields])
        codes = np.full(len(has_key), -1)
        codes[has_key] = texts.indices.to_numpy()
        return codes, texts.dictionary

    def get_values(self, record_type: bytes) -> pa.ChunkedArray:
        """Return the `data` field of each line of `record_type` that has one."""
        if record_type == CTX:
            return self._values
        code_by_shape, texts = self.get_encoded_field(record_type, b"data=")
        codes = code_by_shape[self.shape]
        return pa.chunked_array([texts.take(codes[codes >= 0])])

    def parse_numbers(
        self, texts: pa.Array, data_type: pa.DataType, get_line: Callable[[int], int]
    ) -> np.ndarray:
        """Cast `texts` to `data_type`. On failure, bisect to the first invalid text and report its line."""
        try:
            return pc.cast(texts, data_type).to_numpy()
        except pa.ArrowInvalid:
            low, high = 0, len(texts)
        while high - low > 1:
            middle = (low + high) // 2
            try:
                pc.cast(texts[low:middle], data_type)
                low = middle
            except pa.ArrowInvalid:
                high = middle
        expected = "a number" if data_type == pa.float64() else "a node id"
        raise self.build_error(get_line(low), f"{unescape_text(texts[low].as_py())[:40]!r} is not {expected}")

    def get_line_numbers(self, lines: Any) -> Any:
        """Convert batch-wide line indices to 1-based line numbers within their files."""
        return lines - self._first_line[self.file_of_line[lines]] + 1

    def get_last_line(self, file: int) -> int:
        return int(self._first_line[file + 1]) - 1

    def build_error(self, line: int, cause: str) -> ReadError:
        return ReadError(self.files[self.file_of_line[line]], cause, int(self.get_line_numbers(line)))

    def reject_lines(self, lines: Ints, cause: str) -> None:
        """Raise a ReadError for the first of `lines`, unless it is empty."""
        if len(lines):
            raise self.build_error(int(lines.min()), cause)


def split_lists(texts: pa.Array) -> tuple[pa.Array, Ints]:
    """Return the items of `a=b=c` lists in one array, and the length of each list."""
    lists = pc.split_pattern(texts, "=")
    return lists.values, np.diff(lists.offsets.to_numpy())
