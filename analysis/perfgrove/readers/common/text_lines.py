"""The lines of a text file as an Arrow array, for formats that are parsed a column at a time."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import ReadError
from perfgrove.utils.files import read_text


def split_lines(text: str) -> pa.Array:
    return pc.split_pattern(pa.array([text], pa.large_string()), "\n").flatten()


def read_lines(path: str) -> pa.Array:
    """Return the lines without trailing whitespace. Raise ReadError if the last one is unterminated."""
    lines = pc.ascii_rtrim_whitespace(split_lines(read_text(path)))
    if lines[-1].as_py():
        cause = "the file may be truncated: its last line has no newline. Add one if the file is complete"
        raise ReadError(path, cause, len(lines))
    return lines[:-1]
