"""Split .cali files into lines, and each line into its shape and its values.

A line's shape is the line without its measured values. A million trace records have a few thousand
shapes, and the profiles of a campaign share most of theirs, so each shape is parsed only once.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError
from perfgrove.utils.arrays import Ints, Mask

COMMA, NEWLINE = b",\n"
_EQUALS, _BACKSLASH = b"=\\"
_ESCAPE_PLACEHOLDERS = {COMMA: 1, _EQUALS: 2}
"""Bytes that replace an escaped comma or equals sign, so that it is not treated as a separator."""

_MAX_BYTES = 2**31 - 16
_MAX_LINE_BYTES = 2**24
# The arrays made from a block of this size stay in the processor's cache.
_BLOCK_BYTES = 2**20
_DATA_KEY = b",data="


class Lines(NamedTuple):
    """The lines of some files, numbered across them.

    Attributes:
        shapes: The distinct shapes, in the order of their first lines.
        shape: Each line's entry in `shapes`.
        values: The `a=b=c` list of values of each measurement that has one.
        first_lines: The first line of each file, followed by the total line count.
    """

    shapes: pa.Array
    shape: Ints
    values: pa.ChunkedArray
    first_lines: Ints


def split_lines(files: Sequence[str], contents: Iterable[bytes]) -> Lines:
    """Split `contents`, one per file. They are consumed lazily, so that their memory is reused."""
    shapes, values = [], []
    line_ends: list[Ints] = []
    file_offsets, block_offset = [0], 0

    def reject_lines(invalid_ends: Ints, cause: str) -> None:
        for offset in block_offset + invalid_ends[:1]:
            file_index = int(np.searchsorted(file_offsets, offset, "right")) - 1
            first_line, line = np.searchsorted(np.concatenate(line_ends), [file_offsets[file_index], offset])
            raise ReadError(files[file_index], cause, int(line - first_line) + 1)

    for block in _iterate_blocks(_iterate_checked_contents(files, contents, file_offsets)):
        data = pad_block(block)
        ends = np.flatnonzero(data == NEWLINE)
        starts = np.append(0, ends[:-1] + 1)
        line_ends.append((block_offset + ends).astype(np.int32))
        reject_lines(
            ends[ends - starts > _MAX_LINE_BYTES],
            f"this line is longer than the limit of {_MAX_LINE_BYTES >> 20} MiB",
        )
        has_values, value_starts = _find_values(data, starts, ends)
        block_values, indices_with_commas = _extract_values(data, value_starts[has_values], ends[has_values])
        reject_lines(ends[has_values][indices_with_commas], "this record's data is not its last field")
        shapes.append(encode_slices(data, starts, value_starts))
        values.append(block_values)
        block_offset += int(ends[-1]) + 1
    first_lines = np.searchsorted(np.concatenate(line_ends), np.array(file_offsets, np.int32))
    encoded = pa.chunked_array(shapes).unify_dictionaries().combine_chunks()
    return Lines(encoded.dictionary, encoded.indices.to_numpy(), pa.chunked_array(values), first_lines)


def _iterate_checked_contents(
    files: Sequence[str], contents: Iterable[bytes], file_offsets: list[int]
) -> Iterator[bytes]:
    """Yield each content with LF line ends, and append the offset of its end to `file_offsets`."""
    for file, content in zip(files, contents, strict=True):
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n")
        if not content.endswith(b"\n"):
            # A truncated number still parses, so an unterminated line is an error.
            raise ReadError(
                file, "the file is cut short: its last line has no line end", content.count(b"\n") + 1
            )
        file_offsets.append(file_offsets[-1] + len(content))
        if file_offsets[-1] > _MAX_BYTES:
            raise ReadError(file, "a .cali file may hold at most 2 GiB")
        yield content


def _iterate_blocks(contents: Iterable[bytes]) -> Iterator[bytearray]:
    """Yield the complete lines of `contents` in blocks of about `_BLOCK_BYTES`."""
    block = bytearray()
    for content in contents:
        offset = 0
        while offset < len(content):
            end = content.find(b"\n", offset + _BLOCK_BYTES - len(block)) + 1 or len(content)
            block += memoryview(content)[offset:end]
            offset = end
            if len(block) >= _BLOCK_BYTES:
                yield block
                block = bytearray()
    if block:
        yield block


def pad_block(block: bytearray) -> np.ndarray:
    """Return `block` as an array, padded so that an 8-byte load at any offset is in bounds."""
    block += bytes(16)
    return np.frombuffer(block, np.uint8)


def match_prefix(data: np.ndarray, starts: Ints, prefix: bytes) -> Mask:
    """Return whether padded `data` has `prefix`, of at most 8 bytes, at each offset in `starts`."""
    words = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))[starts]
    return words & np.uint64(2 ** (8 * len(prefix)) - 1) == np.uint64(int.from_bytes(prefix, "little"))


def replace_escaped_separators(data: np.ndarray) -> None:
    """Replace each escaped separator in padded `data` by its placeholder."""
    backslashes = np.flatnonzero(data == _BACKSLASH)
    index = np.arange(len(backslashes))
    run_start = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, index, 0))
    escaped = backslashes[(index - run_start) % 2 == 0] + 1
    for byte, placeholder in _ESCAPE_PLACEHOLDERS.items():
        data[escaped[data[escaped] == byte]] = placeholder


def _find_values(data: np.ndarray, starts: Ints, ends: Ints) -> tuple[Mask, Ints]:
    """Return which lines are measurements with values, and the offset of those values or the line's end."""
    measurements = _view_slices(data, np.append(starts, ends[-1]), match_prefix(data, starts, b"__rec=ct"))
    key_offsets = pc.find_substring(measurements, _DATA_KEY).fill_null(-1).to_numpy()
    has_values = key_offsets >= 0
    return has_values, np.where(has_values, starts + key_offsets + len(_DATA_KEY), ends)


def _extract_values(data: np.ndarray, starts: Ints, ends: Ints) -> tuple[pa.Array, Ints]:
    """Return the slices with placeholders for escaped separators, and the indices of those with a comma."""
    values = _extract_slices(data, starts, ends)
    text = bytearray(values.buffers()[2][: values.total_values_length])
    if _BACKSLASH not in text and COMMA not in text:
        return values, np.zeros(0, int)
    text_data, offsets = pad_block(text), np.append(0, np.cumsum(ends - starts))
    replace_escaped_separators(text_data)
    comma_offsets = np.flatnonzero(text_data == COMMA)
    return _view_slices(text_data, offsets), np.searchsorted(offsets, comma_offsets, "right") - 1


def _view_slices(data: np.ndarray, offsets: Ints, is_valid: Mask | None = None) -> pa.Array:
    """Return the slices of `data` between consecutive `offsets` without a copy. Kernels skip invalid ones."""
    validity = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [validity, pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _view_slices_and_gaps(data: np.ndarray, starts: Ints, ends: Ints) -> pa.Array:
    """Return sorted, non-overlapping slices of `data` at even indices, and their gaps as nulls."""
    offsets = np.empty(2 * len(starts) + 1, np.int32)
    offsets[:-1:2], offsets[1::2], offsets[-1] = starts, ends, len(data)
    is_slice = np.zeros(2 * len(starts), bool)
    is_slice[::2] = True
    return _view_slices(data, offsets, is_slice)


def _extract_slices(data: np.ndarray, starts: Ints, ends: Ints) -> pa.Array:
    """Copy sorted, non-overlapping slices of `data` into a binary array."""
    return _view_slices_and_gaps(data, starts, ends).take(np.arange(0, 2 * len(starts), 2))


def encode_slices(data: np.ndarray, starts: Ints, ends: Ints) -> pa.DictionaryArray:
    """Return `_extract_slices(data, starts, ends)` dictionary-encoded. Only distinct slices are copied."""
    return (
        _view_slices_and_gaps(data, starts, ends).dictionary_encode().take(np.arange(0, 2 * len(starts), 2))
    )
