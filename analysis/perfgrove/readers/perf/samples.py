"""Parse the output of `perf script` into samples and their call stacks.

A sample is one line. With `perf record -g`, its frames follow, innermost first, and then an empty line.
Otherwise its only frame ends that line. With `-F +srcline`, a source location follows each frame.
"""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError
from perfgrove.readers.common.call_stacks import UNKNOWN_FUNCTION, StackFrame, format_unknown_function
from perfgrove.readers.common.text_lines import read_lines
from perfgrove.readers.perf.patterns import FRAME_PATTERN, SAMPLE_PATTERN
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

_SOURCE_LINE_PATTERN = r"^  (?:[^\s].*)?(?::\d+|\[[0-9a-f]+\]|\+0x[0-9a-f]+|\+\d+)(?: \(inlined\))?$"
_SOURCE_LOCATION = re.compile(r"  ([^?].*):(\d{1,9})(?: \(inlined\))?")


class Samples(NamedTuple):
    """The samples of a file.

    Attributes:
        fields: A row per sample, with the groups of `SAMPLE_PATTERN` as text.
        frames: The distinct stack frames.
        frame_ids: The frames of all samples in file order, as indices into `frames`.
        sample_indices: The sample of each of `frame_ids`.
        comments: The lines that `--header` adds.
    """

    fields: pa.StructArray
    frames: list[StackFrame]
    frame_ids: Ints
    sample_indices: Ints
    comments: list[str]
    notes: list[Note]


def parse_samples(path: str) -> Samples:
    lines = read_lines(path)
    is_empty = _to_mask(pc.equal(lines, ""))
    is_comment = _to_mask(pc.starts_with(lines, "#"))
    candidate_rows = np.flatnonzero(~(is_empty | is_comment | _to_mask(pc.starts_with(lines, "\t"))))
    # Records such as those of --show-task-events are not samples.
    is_sideband = _to_mask(pc.match_substring(lines.take(candidate_rows), " PERF_RECORD_"))
    sideband_rows, candidate_rows = candidate_rows[is_sideband], candidate_rows[~is_sideband]
    fields = pc.extract_regex(lines.take(candidate_rows), SAMPLE_PATTERN)
    sample_rows, fields = candidate_rows[_to_mask(fields.is_valid())], fields.drop_null()
    if not len(sample_rows):
        raise ReadError(path, "the output of perf script contains no sample")

    is_stack_line = ~(is_empty | is_comment)
    is_stack_line[sample_rows] = is_stack_line[sideband_rows] = False
    frame_rows, location_rows = _split_stack_lines(lines, np.flatnonzero(is_stack_line))
    sample_indices = np.searchsorted(sample_rows, frame_rows) - 1
    # The frames of a sample directly follow it, so a gap means that a sample's first line is lost.
    previous_rows = frame_rows - 1
    is_orphan = (sample_indices < 0) | is_empty[previous_rows] | is_comment[previous_rows]
    if is_orphan.any():
        row = int(frame_rows[is_orphan.argmax()])
        raise _build_line_error(path, lines, row, "the first line of a sample")

    has_stack = np.bincount(sample_indices, minlength=len(sample_rows)) > 0
    flat_samples = np.flatnonzero(~has_stack)
    texts = pa.concat_arrays([lines.take(frame_rows), fields.field("details").take(flat_samples)])
    rows = np.concatenate([frame_rows, sample_rows[flat_samples]])
    frames, frame_ids = _parse_frames(
        texts, lines.take(pa.array(rows + 1, mask=~np.isin(rows + 1, location_rows)))
    )
    if (is_invalid := frame_ids[: len(frame_rows)] < 0).any():
        row = int(frame_rows[is_invalid.argmax()])
        raise _build_line_error(path, lines, row, "a sample or a stack frame")
    sample_indices = np.concatenate([sample_indices, flat_samples])

    notes = []
    if has_stack.any() and not is_empty[sample_rows[-1] :].any() and (has_stack[-1] or frame_ids[-1] < 0):
        fields = fields[:-1]
        text = f"{path}: no empty line ends the last sample. Its stack may be truncated, so it is left out."
        notes.append(Note("incomplete-sample", text))
    order = np.argsort(sample_indices, kind="stable")
    order = order[(frame_ids[order] >= 0) & (sample_indices[order] < len(fields))]
    comments = lines.filter(is_comment).to_pylist()
    return Samples(fields, frames, frame_ids[order], sample_indices[order], comments, notes)


def _to_mask(values: pa.Array) -> Mask:
    return np.asarray(values.to_numpy(zero_copy_only=False))


def _build_line_error(path: str, lines: pa.Array, row: int, expected: str) -> ReadError:
    return ReadError(path, f"expected {expected}, not {lines[row].as_py().strip()[:60]!r}", row + 1)


def _split_stack_lines(lines: pa.Array, rows: Ints) -> tuple[Ints, Ints]:
    """Return those of `rows` that should hold a frame, and those that hold a source location."""
    is_location = _to_mask(pc.match_substring_regex(lines, _SOURCE_LINE_PATTERN))[rows]
    return rows[~is_location], rows[is_location]


def _parse_frames(texts: pa.Array, locations: pa.Array) -> tuple[list[StackFrame], Ints]:
    """Return the distinct frames, and the index of each of `texts` among them, or -1 if it is no frame."""
    encoded_texts, encoded_locations = texts.dictionary_encode(), locations.fill_null("").dictionary_encode()
    text_codes, location_codes = encoded_texts.indices.to_numpy(), encoded_locations.indices.to_numpy()
    matches = pc.extract_regex(encoded_texts.dictionary, FRAME_PATTERN)
    names = [
        symbol if symbol not in ("", UNKNOWN_FUNCTION) else format_unknown_function(binary)
        for symbol, binary in zip(
            *(matches.field(key).to_pylist() for key in ("symbol", "binary")), strict=True
        )
    ]
    source_locations = [
        (match[1], int(match[2])) if (match := _SOURCE_LOCATION.fullmatch(text)) else ("", 0)
        for text in encoded_locations.dictionary.to_pylist()
    ]
    frame_ids, first_rows = compute_group_ids(text_codes, location_codes)
    frames = [
        StackFrame(names[text_code], *source_locations[location_code])
        for text_code, location_code in zip(
            text_codes[first_rows].tolist(), location_codes[first_rows].tolist(), strict=True
        )
    ]
    return frames, np.where(_to_mask(matches.is_valid())[text_codes], frame_ids, -1)
