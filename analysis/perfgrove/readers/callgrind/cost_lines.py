"""Tokenize the cost lines of the Callgrind format: positions, then a count per event."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.utils.arrays import Ints, Mask

_NUMBER_PATTERN = r"^(-?\d{1,18}|0x[0-9a-fA-F]{1,15})$"


class CostLineError(ValueError):
    """An invalid cost line, which is at `line_index` of the parsed lines."""

    def __init__(self, cause: str, line_index: int) -> None:
        super().__init__(cause)
        self.line_index = line_index


class CostFields(NamedTuple):
    """An entry per number. A line omits its trailing zeros."""

    line_indices: Ints
    column_indices: Ints
    values: Ints


def find_cost_lines(lines: pa.Array) -> Mask:
    """Return a mask of the lines that start with a position, which may be relative to the previous one."""
    return np.array(pc.match_substring_regex(lines, r"^[-+*0-9]"), bool)


def split_fields(lines: pa.Array) -> pa.Array:
    return pc.ascii_split_whitespace(pc.ascii_rtrim_whitespace(lines))


def parse_fields(fields: pa.Array, column_count: int, skipped_count: int = 0) -> CostFields:
    """Parse the result of `split_fields`: up to `column_count` numbers after `skipped_count` positions."""
    lengths = np.asarray(pc.list_value_length(fields))
    line_indices = np.repeat(np.arange(len(lengths)), lengths)
    column_indices = np.arange(len(line_indices)) - np.repeat(
        np.cumsum(lengths) - lengths + skipped_count, lengths
    )
    texts = fields.flatten()
    if skipped_count:
        is_kept = column_indices >= 0
        texts, line_indices, column_indices = (
            texts.filter(is_kept),
            line_indices[is_kept],
            column_indices[is_kept],
        )
    if (is_excess := column_indices >= column_count).any():
        cause = f"this line has more counts than the {column_count} of the line `events:`"
        raise CostLineError(cause, int(line_indices[is_excess.argmax()]))
    try:
        return CostFields(line_indices, column_indices, np.asarray(texts.cast(pa.int64())))
    except pa.ArrowInvalid:
        index = pc.index(pc.match_substring_regex(texts, _NUMBER_PATTERN), False).as_py()
        raise CostLineError(
            f"{texts[index].as_py()[:30]!r} is not a count", int(line_indices[index])
        ) from None
