"""The node records of .cali files: attribute definitions, call paths and metadata in one tree."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from perfgrove.readers.caliper.fields import NODE, Fields, split_lists, unescape_text
from perfgrove.readers.common.caliper_attributes import Attribute
from perfgrove.utils.arrays import Ints, compute_group_ids, concat_ranges

# Ids 0 to 11 are predefined: the types, and the attributes that define attributes.
_PREDEFINED_COUNT = 12
_TYPES = ("usr", "int", "uint", "string", "addr", "double", "bool", "type", "", "", "", "ptr")
_NAME, _TYPE, _PROPERTIES = 8, 9, 10
_HIDDEN, _NESTED = 128, 256
_ID_BITS = 40
_MAX_TABLE_SPARSITY = 16
_MAX_DEFINITION_DEPTH = 64


class Definition(NamedTuple):
    attribute: Attribute
    type: str
    nested: bool


class RowLists(NamedTuple):
    """A list of rows for each of some lines. Equal lists of one file are stored once.

    Attributes:
        rows: The concatenated lists.
        source_lines: For each of `rows`, the first line that has its list.
        starts, lengths: Each line's slice of `rows`.
    """

    rows: Ints
    source_lines: Ints
    starts: Ints
    lengths: Ints


class _RowIndex:
    """Maps a file's node id to its row. Caliper's dense node ids allow a direct table."""

    def __init__(self, keys: Ints, file_count: int, id_stride: int) -> None:
        predefined_rows = np.tile(np.arange(_PREDEFINED_COUNT), file_count)
        predefined_keys = predefined_rows + np.repeat(np.arange(file_count) * id_stride, _PREDEFINED_COUNT)
        rows = np.concatenate([predefined_rows, np.arange(len(keys)) + _PREDEFINED_COUNT])
        keys = np.concatenate([predefined_keys, keys])
        self._sparse_keys = None
        if file_count * id_stride < _MAX_TABLE_SPARSITY * len(keys):
            self._rows = np.full(file_count * id_stride, -1)
            self._rows[keys] = rows
            self.is_unique = np.count_nonzero(self._rows >= 0) == len(keys)
        else:
            self._sparse_keys, self._rows = pd.Index(keys), np.append(rows, -1)
            self.is_unique = self._sparse_keys.is_unique

    def find_rows(self, keys: Ints) -> Ints:
        """Return the row of each key, or -1."""
        return self._rows[keys if self._sparse_keys is None else self._sparse_keys.get_indexer(keys)]


class Context:
    """The nodes of all files, as rows. The first rows are the predefined nodes, shared by all files.

    Attributes:
        parent: Each row's parent row, or -1.
        code: Each row's value, as an index into `texts`.
        definitions: The distinct attributes.
        defines: The attribute that a row defines, or -1.
        attribute: The attribute that a row is a value of, or -1 for a predefined one.
    """

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        lines = fields.find_lines(NODE)
        id_by_shape = self._parse_id_field(b"id=")
        if (id_by_shape[id_by_shape >= 0] < _PREDEFINED_COUNT).any():
            lines = lines[id_by_shape[fields.shape[lines]] >= _PREDEFINED_COUNT]
        # The last key of each file is that of no node.
        self._id_stride = int(id_by_shape.max(initial=_PREDEFINED_COUNT)) + 2
        shapes, first_keys = fields.shape[lines], fields.file_of_line[lines] * self._id_stride
        keys = first_keys + id_by_shape[shapes]
        self._index = _RowIndex(keys, len(fields.files), self._id_stride)
        if not self._index.is_unique:
            kept = self._find_distinct_nodes(lines, keys)
            lines, shapes, first_keys = lines[kept], shapes[kept], first_keys[kept]
            self._index = _RowIndex(keys[kept], len(fields.files), self._id_stride)
        # Row -1 is defined after the last line.
        self._lines = np.concatenate([np.full(_PREDEFINED_COUNT, -1), lines, [len(fields.shape)]])

        def resolve_field(key: bytes) -> Ints:
            rows = self._resolve_ids(self._parse_id_field(key), shapes, first_keys, lines)
            return np.concatenate([np.full(_PREDEFINED_COUNT, -1), rows])

        self._attribute_row, self.parent = resolve_field(b"attr="), resolve_field(b"parent=")
        codes, texts = fields.get_encoded_field(NODE, b"data=")
        self.texts = [*map(unescape_text, texts.to_pylist()), ""]
        self.code = np.concatenate(
            [np.full(_PREDEFINED_COUNT, len(texts)), (codes % len(self.texts))[shapes]]
        )

        self.definitions, self.defines = self._parse_definitions()
        self.attribute = self.defines[self._attribute_row]
        has_undefined_attribute = (self.attribute < 0) & (
            (self._attribute_row < _NAME) | (self._attribute_row > _PROPERTIES)
        )
        fields.reject_lines(
            lines[has_undefined_attribute[_PREDEFINED_COUNT:]], "this node's attribute is not defined as one"
        )

    def _parse_ids(self, texts: pa.Array, get_line: Callable[[int], int]) -> Ints:
        """Parse `texts` as node ids. `get_line` returns the first line that contains a text."""
        ids = self._fields.parse_numbers(texts, pa.int64(), get_line)
        for index in np.flatnonzero(ids >> _ID_BITS)[:1]:
            raise self._fields.build_error(get_line(index), f"a node id must be between 0 and 2^{_ID_BITS}")
        return ids

    def _parse_id_field(self, key: bytes) -> Ints:
        """Return the node id that each node shape has under `key`, or -1."""
        codes, texts = self._fields.get_encoded_field(NODE, key)
        ids = self._parse_ids(texts, lambda code: int(np.argmax(codes[self._fields.shape] == code)))
        return np.append(ids, -1)[codes]

    def _resolve_ids(self, ids: Ints, codes: Ints, first_keys: Ints, source_lines: Ints) -> Ints:
        """Return the rows of the references `ids[codes]` in `source_lines`, and -1 where the id is -1.

        `first_keys` has for each reference the key of id 0 in its file.
        """
        bounded_ids = np.where((ids < 0) | (ids >= self._id_stride), self._id_stride - 1, ids)
        rows = self._index.find_rows(first_keys + bounded_ids[codes])
        for index in np.flatnonzero((self._lines[rows] >= source_lines) & (ids >= 0)[codes])[:1]:
            raise self._fields.build_error(
                source_lines[index], f"node {ids[codes[index]]} is not defined before this line"
            )
        return rows

    def resolve_lists(self, record_type: bytes, lines: Ints, key: bytes) -> RowLists:
        """Return the rows that `lines` list under `key`."""
        fields = self._fields
        code_by_shape, texts = fields.get_encoded_field(record_type, key)
        items, item_counts = split_lists(texts)
        ids = self._parse_ids(
            items,
            lambda item: int(
                np.argmax(code_by_shape[fields.shape] == np.searchsorted(item_counts.cumsum(), item, "right"))
            ),
        )
        lengths = np.append(item_counts, 0)
        codes, files = code_by_shape[fields.shape[lines]], fields.file_of_line[lines]
        group_ids, first = compute_group_ids(files, codes)
        sizes = lengths[codes[first]]
        source_lines = np.repeat(lines[first], sizes)
        rows = self._resolve_ids(
            ids,
            concat_ranges((np.cumsum(lengths) - lengths)[codes[first]], sizes),
            np.repeat(files[first] * self._id_stride, sizes),
            source_lines,
        )
        return RowLists(rows, source_lines, (np.cumsum(sizes) - sizes)[group_ids], sizes[group_ids])

    def _find_distinct_nodes(self, lines: Ints, keys: Ints) -> Ints:
        """Return the indices of `lines` without the nodes that another thread wrote before.

        Conflicting nodes indicate a partly overwritten file.
        """
        shapes = self._fields.shape[lines]
        parts = (
            self._fields.get_encoded_field(NODE, key)[0][shapes] for key in (b"attr=", b"data=", b"parent=")
        )
        _, first = compute_group_ids(keys, *parts)
        is_conflict = pd.Index(keys[first]).duplicated()
        self._fields.reject_lines(
            lines[first[is_conflict]], "this node id is already defined: the file holds parts of two runs"
        )
        return first

    def walk_ancestors(self, rows: Ints, max_steps: int | None = None) -> tuple[Ints, Ints]:
        """Return each of `rows` and its ancestors, nearest first, as an index into `rows` and a row."""
        origin = np.arange(len(rows))
        origins, visited = [origin], [rows]
        while len(rows) and len(visited) != max_steps:
            rows = self.parent[rows]
            origin, rows = origin[rows >= 0], rows[rows >= 0]
            origins.append(origin)
            visited.append(rows)
        return np.concatenate(origins), np.concatenate(visited)

    def _parse_definitions(self) -> tuple[list[Definition], Ints]:
        defining = np.flatnonzero(self._attribute_row == _NAME)
        origin, row = (column[::-1] for column in self.walk_ancestors(defining, _MAX_DEFINITION_DEPTH))
        attribute_row = self._attribute_row[row]
        annotations = np.flatnonzero(attribute_row >= _PREDEFINED_COUNT)
        annotation_names = self.code[attribute_row[annotations]]

        def find_nearest(indices: Ints, values: Ints, default: int) -> Ints:
            nearest_values = np.full(len(defining), default)
            nearest_values[origin[indices]] = values[row[indices]]
            return nearest_values

        def find_annotation(*names: str) -> Ints:
            codes = [self.texts.index(name) for name in names if name in self.texts]
            return find_nearest(annotations[np.isin(annotation_names, codes)], self.code, -1)

        columns = (
            self.code[defining],
            find_annotation("attribute.alias"),
            find_annotation("attribute.unit", "time.unit"),
            find_nearest(np.flatnonzero(attribute_row == _PROPERTIES), self.code, -1),
            find_nearest(np.flatnonzero(row < _PREDEFINED_COUNT), np.arange(_PREDEFINED_COUNT), 0),
        )
        ids, first = compute_group_ids(*columns)
        definitions = []
        for index, name, alias, unit, properties, type_id in zip(
            first.tolist(), *(column[first].tolist() for column in columns), strict=True
        ):
            text = self.texts[properties] or "0"
            if not (text.isascii() and text.isdigit() and len(text) < 12):
                raise self._fields.build_error(
                    self._lines[defining[index]], f"{text[:40]!r} is not a set of attribute properties"
                )
            attribute = Attribute(
                self.texts[name], self.texts[alias].strip(), self.texts[unit], bool(int(text) & _HIDDEN)
            )
            definitions.append(Definition(attribute, _TYPES[type_id], bool(int(text) & _NESTED)))
        defines = np.full(len(self._lines), -1)
        defines[defining] = ids
        return definitions, defines
