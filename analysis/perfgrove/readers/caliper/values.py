"""Parse the immediate values of .cali records into one column per attribute."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.readers.caliper.context import Context
from perfgrove.readers.caliper.fields import Fields, split_lists
from perfgrove.readers.common.caliper_attributes import Attribute
from perfgrove.utils.arrays import Floats, Ints, concat_ranges

_NUMERIC_TYPES = ("int", "uint", "double")
_MAX_EXACT_INTEGER = 2**53


class RecordGroups(NamedTuple):
    """Records of one type, grouped by file and shape.

    Attributes:
        lines, group: Each record's line and group.
        first_records: The first record of each group.
    """

    record_type: bytes
    lines: Ints
    group: Ints
    first_records: Ints


class TextValues(NamedTuple):
    """Unparsed values, each with its record and attribute index."""

    record: Ints
    attribute: Ints
    texts: pa.Array


class Values(NamedTuple):
    """Numeric columns by attribute, their integer remainders (see `Records`), and the text values."""

    numbers: dict[Attribute, Floats]
    remainders: dict[str, Ints]
    texts: TextValues


def read_values(fields: Fields, context: Context, records: RecordGroups, as_text: bool = False) -> Values:
    record_type, lines, group, first_records = records
    rows, source_lines, starts, lengths = context.resolve_lists(record_type, lines[first_records], b"attr=")
    attributes = context.defines[rows]
    fields.reject_lines(
        source_lines[attributes < 0],
        "this record uses a node as an attribute that is not defined as one",
    )
    has_data = fields.has_field(lines[first_records], b"data=")
    _check_value_counts(fields, lines[first_records][~has_data], lengths[~has_data], 0 * lengths[~has_data])

    columns: dict[Attribute, int] = {}
    column_by_definition = np.full(len(context.definitions), -1)
    for definition_id in np.flatnonzero(np.bincount(attributes)):
        if context.definitions[definition_id].type in _NUMERIC_TYPES and not as_text:
            column_by_definition[definition_id] = columns.setdefault(
                context.definitions[definition_id].attribute, len(columns)
            )
    matrix = np.full((len(columns), len(lines)), np.nan)
    remainders = None
    text_parts = [TextValues(np.zeros(0, np.int64), np.zeros(0, np.int64), pa.array([], pa.binary()))]

    pending = np.flatnonzero(has_data[group])
    for chunk in fields.get_values(record_type).chunks:
        chunk_records, pending = pending[: len(chunk)], pending[len(chunk) :]
        texts, counts = split_lists(chunk)
        _check_value_counts(fields, lines[chunk_records], lengths[group[chunk_records]], counts)
        record, attribute = (
            np.repeat(chunk_records, counts),
            attributes[concat_ranges(starts[group[chunk_records]], counts)],
        )
        column = column_by_definition[attribute]
        if (is_text := column < 0).any():
            text_parts.append(TextValues(record[is_text], attribute[is_text], texts.filter(is_text)))
            record, column, texts = record[~is_text], column[~is_text], texts.filter(~is_text)
        numbers = fields.parse_numbers(texts, pa.float64(), lambda index, record=record: lines[record[index]])  # type: ignore[misc]
        cell = column * len(lines) + record
        matrix.ravel()[cell] = numbers
        if len(large := np.flatnonzero(numbers >= _MAX_EXACT_INTEGER)):
            remainders = np.zeros(matrix.shape, np.int16) if remainders is None else remainders
            remainders.ravel()[cell[large]] = _compute_remainders(texts.take(large), numbers[large])

    record_parts, attribute_parts, value_parts = zip(*text_parts, strict=True)
    return Values(
        dict(zip(columns, matrix, strict=True)),
        {}
        if remainders is None
        else {
            column_attribute.name: remainders[index]
            for column_attribute, index in columns.items()
            if remainders[index].any()
        },
        TextValues(
            np.concatenate(record_parts), np.concatenate(attribute_parts), pa.concat_arrays(value_parts)
        ),
    )


def _check_value_counts(fields: Fields, lines: Ints, attribute_counts: Ints, value_counts: Ints) -> None:
    if len(mismatched := np.flatnonzero(attribute_counts != value_counts)):
        index = mismatched[0]
        raise fields.build_error(
            lines[index],
            f"this record has {attribute_counts[index]} attributes but {value_counts[index]} values",
        )


def _compute_remainders(texts: pa.Array, rounded: Floats) -> Ints:
    is_integer = pc.ascii_is_decimal(texts.view(pa.string())).to_numpy(zero_copy_only=False) & (
        rounded < 2**63
    )
    remainders = np.zeros(len(texts), np.int64)
    remainders[is_integer] = pc.cast(texts.filter(is_integer), pa.int64()).to_numpy() - rounded[
        is_integer
    ].astype(np.int64)
    return remainders
