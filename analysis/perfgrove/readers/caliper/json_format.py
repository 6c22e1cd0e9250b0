"""Caliper's two JSON forms: `json-split`, and a list of records."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import build_typed_table
from perfgrove.readers.caliper.profile import build_profiles
from perfgrove.readers.caliper.records import Labels, Records
from perfgrove.readers.common.caliper_aliases import TEXT_ALIASES, is_summary_alias
from perfgrove.readers.common.caliper_attributes import Attribute, resolve_column
from perfgrove.readers.common.caliper_metadata import parse_untyped_value
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.signatures import read_search_window
from perfgrove.utils.arrays import Ints, compute_group_ids
from perfgrove.utils.files import read_json

_SPLIT_DATA = re.compile(rb'\s*\{\s*"data"\s*:\s*\[\s*\[')
_SPLIT_COLUMNS = re.compile(rb'"column_metadata"\s*:\s*\[')
_RECORDS = re.compile(rb'\s*(\{\s*"records"\s*:\s*)?\[\s*\{')
_PATH = re.compile(rb'"path"\s*:\s*"')
_MEASURE = re.compile(rb'"(time|time \(\w+\)|count|[^"]*(#[^"]*|time/rank|time\.duration))"\s*:\s*\d')
_FOREIGN = re.compile(rb'"(frame|ph)"\s*:')
_STRUCTURE = ("data", "columns", "column_metadata", "nodes")
_CALL_STACK = "source.function#callpath.address"


def matches_format(path: str, header_bytes: bytes) -> bool:
    if _SPLIT_DATA.match(header_bytes):
        return True
    if _RECORDS.match(header_bytes):
        is_candidate = _MEASURE.search(header_bytes) and not _FOREIGN.search(header_bytes)
        # Records outside all regions have no path, and may come first.
        return bool(is_candidate and _PATH.search(read_search_window(path, header_bytes)))
    # Tools that sort keys put the metadata, which can be long, before the columns.
    is_object = header_bytes.lstrip().startswith(b"{")
    return is_object and bool(_SPLIT_COLUMNS.search(read_search_window(path, header_bytes)))


def read(paths: Sequence[str]) -> list[GraphFrame] | None:
    (path,) = paths
    document = read_json(path)
    try:
        if isinstance(document, list):
            records = _parse_record_list(path, document, {})
        elif "records" in document:
            records = _parse_record_list(path, document["records"], document.get("globals", {}))
        elif document.keys() & {"column_metadata", "nodes"}:
            records = _parse_split_json(path, document)
        else:
            return None
    except KeyError as error:
        raise ReadError(path, f"this Caliper JSON lacks the key {error}") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise ReadError(path, f"this is not the JSON that Caliper writes: {error}") from None
    return build_profiles(records)


def _parse_split_json(path: str, document: dict[str, Any]) -> Records:
    names, rows, nodes = document["columns"], document["data"], document["nodes"]
    for number, row in enumerate(rows, 1):
        if len(row) != len(names):
            raise ValueError(f"row {number} of data has {len(row)} values for {len(names)} columns")
    for number, node in enumerate(nodes):
        if type(parent := node.get("parent", NO_NODE)) is not int or not NO_NODE <= parent < number:
            raise ValueError(f"the parent of node {number}, {parent!r}, is not a node before it")
        if not isinstance(node["label"], str | int | float):
            raise ValueError(f"node {number} has no name")
    tree = PathInterner()
    path_of_node = tree.add_tree(
        [str(node["label"]) for node in nodes], [node.get("parent", NO_NODE) for node in nodes]
    )
    metadata = {key: value for key, value in document.items() if key not in _STRUCTURE}
    # Caliper wrote microseconds, and no metadata, until version 2.2.
    is_legacy = not metadata and not any(
        "attribute.unit" in column_metadata for column_metadata in document["column_metadata"]
    )

    is_summary = any(map(is_summary_alias, names))
    values, references, texts = {}, {}, {}
    for index, (name, column_metadata) in enumerate(zip(names, document["column_metadata"], strict=True)):
        cells = [row[index] for row in rows]
        if not column_metadata["is_value"]:
            if invalid := [cell for cell in cells if cell is not None and cell not in range(len(nodes))]:
                raise ValueError(f"column {name!r} refers to node {invalid[0]!r}, which does not exist")
            references[name] = path_of_node[
                np.array([NO_NODE if cell is None else cell for cell in cells], np.int64)
            ]
        elif _is_text_column(name, cells):
            texts[name] = cells
        else:
            unit = (
                "usec"
                if is_legacy and name.endswith("duration")
                else str(column_metadata.get("attribute.unit", ""))
            )
            values[resolve_column(name, unit, is_summary)] = np.array(cells, float)
    if not references:
        raise ValueError("no column refers to the nodes")
    nested = [name for name in references if name in ("path", _CALL_STACK)] or [next(iter(references))]
    call_paths = references.pop("path" if "path" in nested else nested[0])
    labels = {
        name: [tuple(tree.get_names(node)) for node in column.tolist()] for name, column in references.items()
    }
    labels |= {
        name: [() if cell is None else (str(cell),) for cell in cells] for name, cells in texts.items()
    }
    if nested == [_CALL_STACK]:
        labels.pop("source.function#cali.sampler.pc", None)  # the stack already ends in that function
    return _build_records(path, metadata, tree, call_paths, values, labels)


def _parse_record_list(path: str, rows: list[dict[str, Any]], metadata: dict[str, Any]) -> Records:
    tree = PathInterner()
    texts = [row.get("path") for row in rows]
    path_by_text = {
        text: tree.add_path(text.split("/")) if text else NO_NODE for text in dict.fromkeys(texts)
    }
    values = {}
    labels: dict[str, list[tuple[str, ...]]] = {}
    names = dict.fromkeys(name for row in rows for name in row if name != "path")
    is_summary = any(map(is_summary_alias, names))
    for name in names:
        cells = [row.get(name) for row in rows]
        if _is_text_column(name, cells):
            labels[name] = [() if cell is None else (str(cell),) for cell in cells]
        else:
            values[resolve_column(name, is_summary=is_summary)] = np.array(cells, float)
    return _build_records(
        path, metadata, tree, np.array([path_by_text[text] for text in texts], np.int64), values, labels
    )


def _is_text_column(name: str, cells: list[Any]) -> bool:
    cell_types = set(map(type, cells)) - {type(None)}
    if cell_types - {int, float} and cell_types - {str, bool}:
        invalid = next(
            index for index, cell in enumerate(cells) if type(cell) not in (int, float, type(None))
        )
        raise ValueError(f"record {invalid + 1} has {str(cells[invalid])[:40]!r} for {name!r}, not a number")
    return bool(cell_types & {str, bool})


def _build_records(
    path: str,
    metadata: dict[str, Any],
    tree: PathInterner,
    call_paths: Ints,
    values: dict[Attribute, Any],
    labels: dict[str, list[tuple[str, ...]]],
) -> Records:
    zeros = np.zeros(len(call_paths), np.int64)
    label_set, first = compute_group_ids(
        zeros, *(pd.Series(column, dtype=object) for column in labels.values())
    )
    label_sets: list[Labels] = [
        {TEXT_ALIASES.get(name, name): column[index] for name, column in labels.items() if column[index]}
        for index in first
    ]
    table = build_typed_table([{key: parse_untyped_value(value) for key, value in metadata.items()}])
    return Records(
        files=[path],
        metadata=table,
        paths=tree,
        label_sets=label_sets,
        file=zeros,
        line=zeros,
        path=call_paths,
        label_set=label_set,
        values=values,
    )


FORMAT = FileFormat(matches=matches_format, read=read, uses_rajaperf_reports=True)
