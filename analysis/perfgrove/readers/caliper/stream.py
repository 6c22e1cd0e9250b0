"""Parse .cali files into records. Small files are parsed in batches, which amortizes the fixed costs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.metadata import build_typed_column
from perfgrove.model.trace.intervals import argsort_stable, compute_depths
from perfgrove.readers.caliper.context import Context
from perfgrove.readers.caliper.fields import CTX, GLOBALS, Fields, unescape_text
from perfgrove.readers.caliper.records import Labels, Records
from perfgrove.readers.caliper.values import RecordGroups, TextValues, read_values
from perfgrove.utils.arrays import Groups, Ints, compute_group_ids, concat_ranges
from perfgrove.utils.files import read_bytes

MAX_CALI_BYTES = 2**31


def parse_files(files: Sequence[str]) -> Records:
    fields = Fields(files, (read_bytes(file, max_size=MAX_CALI_BYTES) for file in files))
    context = Context(fields)
    records = _group_records(fields, CTX)
    _, lines, group, first = records
    values = read_values(fields, context, records)
    paths, chains = PathInterner(), PathInterner()
    path, chains_by_group = _resolve_paths(context, lines[first], paths, chains)
    label_sets, label_set = _build_label_sets(context, chains, chains_by_group, group, values.texts)
    return Records(
        files=files,
        metadata=_parse_metadata(fields, context),
        paths=paths,
        label_sets=label_sets,
        file=fields.file_of_line[lines],
        line=fields.get_line_numbers(lines),
        path=path[group],
        label_set=label_set,
        values=values.numbers,
        remainders=values.remainders,
        attribute_names=frozenset(definition.attribute.name for definition in context.definitions),
        nested=frozenset(
            definition.attribute.name for definition in context.definitions if definition.nested
        ),
    )


def _group_records(fields: Fields, record_type: bytes) -> RecordGroups:
    lines = fields.find_lines(record_type)
    return RecordGroups(
        record_type, lines, *compute_group_ids(fields.file_of_line[lines], fields.shape[lines])
    )


def _resolve_references(context: Context, record_type: bytes, lines: Ints) -> tuple[Ints, Ints]:
    """Return for each reference the index of its line in `lines`, and its context row."""
    rows, _, starts, lengths = context.resolve_lists(record_type, lines, b"ref=")
    return np.repeat(np.arange(len(lines)), lengths), rows[concat_ranges(starts, lengths)]


def _resolve_paths(
    context: Context, lines: Ints, paths: PathInterner, chains: PathInterner
) -> tuple[Ints, Ints]:
    """Return each line's call path, and a slot matrix with its label chains."""
    record, row = _resolve_references(context, CTX, lines)
    path_by_row, chain_by_row = _intern_ancestors(context, row, paths, chains)
    path = np.full(len(lines), NO_NODE)
    nested = np.flatnonzero(path_by_row[row] >= 0)
    path[record[nested][::-1]] = path_by_row[row[nested]][::-1]
    for reference_index in nested[1:][np.diff(record[nested]) == 0].tolist():
        path[record[reference_index]] = paths.add_path(
            paths.get_names(path_by_row[row[reference_index]]), parent=path[record[reference_index]]
        )
    chain = chain_by_row[row]
    return path, _build_slot_matrix(len(lines), record[chain >= 0], chain[chain >= 0])


def _encode_label(context: Context, attribute: int, value: str) -> str:
    """Return the name under which a label is interned in a chain, like a name in a call path."""
    return f"{context.definitions[attribute].attribute.name}\0{value}"


def _intern_ancestors(
    context: Context, referenced: Ints, paths: PathInterner, chains: PathInterner
) -> tuple[Ints, Ints]:
    """Return the call path and the label chain of each context row reachable from `referenced`."""
    reached = np.zeros(len(context.parent) + 1, bool)
    reached[-1] = True
    rows = referenced
    while len(rows := pd.unique(rows[~reached[rows]])):
        reached[rows] = True
        rows = context.parent[rows]
    rows = np.flatnonzero(reached[:-1] & (context.attribute >= 0))
    local = np.full(len(reached), -1)
    local[rows] = np.arange(len(rows))
    parent, attribute, code = local[context.parent[rows]], context.attribute[rows], context.code[rows]
    nested = np.array([definition.nested for definition in context.definitions], bool)[attribute]
    path_by_row, chain_by_row = np.full((2, len(rows) + 1), NO_NODE)
    step = attribute * len(context.texts) + code
    depth = compute_depths(parent)
    # Breadth-first, so that a node that many files share is interned only once.
    for level in np.split(argsort_stable(depth), np.cumsum(np.bincount(depth))[:-1]):
        path_by_row[level], chain_by_row[level] = path_by_row[parent[level]], chain_by_row[parent[level]]
        if len(level_rows := level[nested[level]]):
            group_ids, first = _group_pairs(path_by_row[level_rows], code[level_rows])
            pairs = zip(
                path_by_row[level_rows[first]].tolist(), code[level_rows[first]].tolist(), strict=True
            )
            path_by_row[level_rows] = np.array(
                [paths.add_child(parent_id, context.texts[name]) for parent_id, name in pairs]
            )[group_ids]
        if len(level_rows := level[~nested[level]]):
            group_ids, first = _group_pairs(chain_by_row[level_rows], step[level_rows])
            triples = zip(
                *(column[level_rows[first]].tolist() for column in (chain_by_row, attribute, code)),
                strict=True,
            )
            chain_ids = [
                chains.add_child(parent_id, _encode_label(context, attribute_id, context.texts[text]))
                for parent_id, attribute_id, text in triples
            ]
            chain_by_row[level_rows] = np.array(chain_ids)[group_ids]
    return path_by_row[local], chain_by_row[local]


def _group_pairs(parent_id: Ints, step: Ints) -> tuple[Ints | slice, Ints | slice]:
    """Call `compute_group_ids`, except on small levels, where its fixed cost would dominate a deep chain."""
    return compute_group_ids(parent_id, step) if len(parent_id) > 8 else (slice(None), slice(None))


def _build_slot_matrix(count: int, owner: Ints, chain: Ints) -> Ints:
    """Return a matrix with one column per owner, containing its chains padded with NO_NODE."""
    groups = Groups(owner)
    slots = np.full((groups.sizes.max(initial=1), count), NO_NODE)
    slots[concat_ranges(np.zeros(len(groups), int), groups.sizes), owner[groups.order]] = chain[groups.order]
    return slots


def _build_label_sets(
    context: Context, chains: PathInterner, slots: Ints, group: Ints, immediate: TextValues
) -> tuple[list[Labels], Ints]:
    """Return the distinct label sets and each record's index into them."""
    if len(immediate.record):
        encoded = immediate.texts.dictionary_encode()
        codes, texts = encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
        group_ids, first = compute_group_ids(immediate.attribute, codes)
        single_label_chains = [
            chains.add_child(
                NO_NODE,
                _encode_label(context, immediate.attribute[index], unescape_text(texts[codes[index]])),
            )
            for index in first
        ]
        slots = np.vstack(
            [
                slots[:, group],
                _build_slot_matrix(len(group), immediate.record, np.array(single_label_chains)[group_ids]),
            ]
        )
        group = np.arange(len(group))
    label_set, first = compute_group_ids(*slots)
    label_sets = []
    for combination in slots[:, first].T.tolist():
        labels: dict[str, list[str]] = {}
        for end in combination:
            for label in chains.get_names(end):
                name, _, value = label.partition("\0")
                labels.setdefault(name, []).append(value)
        label_sets.append({name: tuple(values) for name, values in labels.items()})
    return label_sets, label_set[group]


def _parse_metadata(fields: Fields, context: Context) -> pd.DataFrame:
    lines = fields.find_lines(GLOBALS)
    file_of_record = fields.file_of_line[lines]
    fields.reject_lines(
        lines[1:][np.diff(file_of_record) == 0], "a second globals record: the file holds parts of two runs"
    )
    if len(lines) < len(fields.files):
        truncated_file = int(np.setdiff1d(np.arange(len(fields.files)), file_of_record)[0])
        raise fields.build_error(
            fields.get_last_line(truncated_file), "the file is cut short: it ends without its globals record"
        )

    record, start = _resolve_references(context, GLOBALS, lines)
    origin, row = (column[::-1] for column in context.walk_ancestors(start))
    immediate = read_values(fields, context, _group_records(fields, GLOBALS), as_text=True).texts
    texts = [*context.texts, *map(unescape_text, immediate.texts.to_pylist())]
    file = np.concatenate([record[origin], immediate.record])
    attribute = np.concatenate([context.attribute[row], immediate.attribute])
    code = np.concatenate([context.code[row], len(context.texts) + np.arange(len(immediate.record))])

    # If a key was set twice, the value nearest to the reference is the later one and has priority.
    used = [
        index
        for index in pd.unique(attribute).tolist()
        if index >= 0 and not context.definitions[index].attribute.hidden
    ]
    codes = np.full((len(context.definitions) + 1, len(lines)), -1)
    codes[attribute, file] = code
    columns: dict[str, list[Any]] = {}
    for index in used:
        definition = context.definitions[index]
        file_codes = codes[index].tolist()
        typed = {code: _parse_value(texts[code], definition.type) for code in set(file_codes) if code >= 0}
        values = list(map(typed.get, file_codes))
        if earlier := columns.get(definition.attribute.name):
            values = [
                previous if value is None else value for previous, value in zip(earlier, values, strict=True)
            ]
        columns[definition.attribute.name] = values
    return pd.DataFrame(
        {key: build_typed_column(values) for key, values in columns.items()}, index=range(len(lines))
    )


def _parse_value(text: str, type_name: str) -> str | int | float | bool:
    try:
        if type_name in ("int", "uint"):
            return int(text)
        if type_name == "double":
            return float(text)
    except ValueError:
        return text
    return text.lower() in ("true", "1") if type_name == "bool" else text
