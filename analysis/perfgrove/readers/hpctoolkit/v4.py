"""HPCToolkit's database, version 4: the tree is in meta.db, and each thread's values in profile.db."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.locations import NO_LOCATION, Location
from perfgrove.readers.common.profile_records import build_single_run, concat_records
from perfgrove.readers.hpctoolkit.names import (
    add_gpu_time,
    add_source_location,
    declare_event_metrics,
    format_location,
    strip_library_suffix,
)
from perfgrove.utils.arrays import find_indices
from perfgrove.utils.decoding import decode_text
from perfgrove.utils.files import read_bytes

_FUNCTION, _LOOP, _LINE = 0, 1, 2
_HAS_FUNCTION, _HAS_SOURCE, _HAS_POINT = 1, 2, 4
_IS_SUMMARY = 1
_VALUE_DTYPE = np.dtype([("metric", "<u2"), ("value", "<f8")])
_CONTEXT_START_DTYPE = np.dtype([("context", "<u4"), ("start", "<u8")])


class _DatabaseFile:
    """A binary file of structures that reference each other by offset."""

    def __init__(self, path: str, footer: bytes) -> None:
        self.content = read_bytes(path)
        if not self.content.endswith(footer):
            raise ReadError(path, "this HPCToolkit file is truncated: its footer is missing")
        if self.content[14] != 4:
            raise ReadError(path, f"this HPCToolkit database has version {self.content[14]}, not 4")

    def read_fields(self, layout: str, offset: int) -> Any:
        return struct.unpack_from(f"<{layout}", self.content, offset)

    def read_pointer(self, offset: int) -> int:
        return self.read_fields("Q", offset)[0]

    def get_section_offset(self, section_index: int) -> int:
        return self.read_pointer(24 + 16 * section_index)

    def read_string(self, pointer_offset: int) -> str:
        """Return the null-terminated string that the pointer at `pointer_offset` references."""
        start = self.read_pointer(pointer_offset)
        return decode_text(self.content[start : self.content.index(0, start)]) if start else ""

    def get_element_offsets(self, start: int, count: int, element_size: int) -> range:
        if element_size == 0 or start + count * element_size > len(self.content):
            raise ValueError("a table extends past the end of the file")
        return range(start, start + count * element_size, element_size)


def read_database(meta_path: str, profile_path: str) -> GraphFrame:
    meta, profiles = _DatabaseFile(meta_path, b"_meta.db"), _DatabaseFile(profile_path, b"_prof.db")
    events = _read_inclusive_events(meta)
    metrics = declare_event_metrics(list(events.values()))
    paths = PathInterner()
    node_of = _read_context_tree(meta, paths)
    contexts = np.array(sorted(node_of))
    nodes = np.array([node_of[context] for context in contexts.tolist()])
    names_offset, name_count = meta.read_fields("QB", meta.get_section_offset(1))
    identifier_types = [
        meta.read_string(offset).lower() for offset in meta.get_element_offsets(names_offset, name_count, 8)
    ]

    parts, remaining_bytes = [], len(profiles.content)
    thread_by_rank: dict[int, int] = {}
    for rank, _, offset in sorted(_iterate_profiles(profiles, identifier_types)):
        value_count, values_offset, context_count, starts_offset = profiles.read_fields("QQI4xQ", offset)
        thread_by_rank[rank] = thread_by_rank.get(rank, -1) + 1
        remaining_bytes -= value_count * _VALUE_DTYPE.itemsize + context_count * _CONTEXT_START_DTYPE.itemsize
        if remaining_bytes < 0:
            raise ReadError(profile_path, "this HPCToolkit file lists more values than its size allows")
        values = np.frombuffer(profiles.content, _VALUE_DTYPE, value_count, values_offset)
        starts = np.frombuffer(profiles.content, _CONTEXT_START_DTYPE, context_count, starts_offset)
        context = starts["context"][np.searchsorted(starts["start"], np.arange(value_count), "right") - 1]
        context_index = find_indices(contexts, context)
        for metric_id in np.intersect1d(values["metric"], list(events)).tolist():
            metric, factor = metrics[events[metric_id]]
            row_mask = (values["metric"] == metric_id) & (context_index >= 0)
            columns = {metric.name: values["value"][row_mask] * factor}
            parts.append(
                {
                    "node": nodes[context_index[row_mask]],
                    "rank": rank,
                    "thread": thread_by_rank[rank],
                    **columns,
                }
            )
    if not parts:
        raise ReadError(profile_path, "the profile contains no measurements")
    declared = [metric for metric, _ in metrics.values()]
    return build_single_run(
        meta_path,
        paths,
        add_gpu_time(concat_records(parts), declared),
        declared,
        ranks=thread_by_rank,
        program=meta.read_string(meta.get_section_offset(0)),
    )


def _iterate_profiles(
    profiles: _DatabaseFile, identifier_types: list[str]
) -> Iterator[tuple[int, float, int]]:
    """Yield the rank, thread id and offset of each profile. A GPU stream has an infinite id, to sort last."""
    for offset in profiles.get_element_offsets(*profiles.read_fields("QIB", profiles.get_section_offset(0))):
        identifiers_offset, flags = profiles.read_fields("32xQI", offset)
        if identifiers_offset and not flags & _IS_SUMMARY:
            identifiers = dict(_iterate_identifiers(profiles, identifiers_offset, identifier_types))
            yield identifiers.get("rank", 0), identifiers.get("thread", math.inf), offset


def _read_inclusive_events(meta: _DatabaseFile) -> dict[int, str]:
    """Return the event names by the metric ID under which profiles store their inclusive values."""
    start, count, size, scope_size = meta.read_fields("QIBB", meta.get_section_offset(2))
    events = {}
    for offset in meta.get_element_offsets(start, count, size):
        scopes, scope_count = meta.read_fields("8xQ8xH", offset)
        for instance in meta.get_element_offsets(scopes, scope_count, scope_size):
            scope, metric_id = meta.read_fields("QH", instance)
            if meta.read_string(scope) == "execution":
                events[metric_id] = meta.read_string(offset)
    return events


def _iterate_identifiers(
    profiles: _DatabaseFile, start: int, identifier_types: list[str]
) -> Iterator[tuple[str, int]]:
    """Yield the pairs that identify a profile, such as `("rank", 3)`."""
    for offset in profiles.get_element_offsets(start + 8, profiles.read_fields("H", start)[0], 16):
        type_index, identifier = profiles.read_fields("B3xI", offset)
        yield identifier_types[type_index], identifier


def _read_context_tree(meta: _DatabaseFile, paths: PathInterner) -> dict[int, int]:
    """Map context IDs to nodes. A line or instruction that is only a call site gets no node."""
    node_of: dict[int, int] = {}
    stack = []
    for offset in meta.get_element_offsets(*meta.read_fields("QHB", meta.get_section_offset(3))):
        children_size, children_offset, context = meta.read_fields("QQI", offset)
        node_of[context] = paths.add_child(NO_NODE, meta.read_string(offset + 24))
        stack.append((children_offset, children_offset + children_size, node_of[context]))
    visited = set()
    while stack:
        offset, end, parent = stack.pop()
        if offset >= end:
            continue
        if offset in visited:
            raise ValueError("its tree has a cycle")
        visited.add(offset)
        children_size, children_offset, context, flags, _, lexical_type, word_count = meta.read_fields(
            "QQI4B", offset
        )
        stack.append((offset + 32 + 8 * word_count, end, parent))
        if lexical_type in (_FUNCTION, _LOOP) or not children_size:
            parent = node_of[context] = paths.add_child(
                parent, _read_context_name(meta, offset + 32, flags, lexical_type)
            )
            add_source_location(
                paths, parent, *_read_context_location(meta, offset + 32, flags, lexical_type)
            )
        stack.append((children_offset, children_offset + children_size, parent))
    return node_of


def _read_context_location(meta: _DatabaseFile, offset: int, flags: int, lexical_type: int) -> Location:
    """Read the location of the context at `offset`. That of a function is its definition."""
    if flags & _HAS_FUNCTION and lexical_type == _FUNCTION:
        file_offset, line = meta.read_fields("24xQI", meta.read_pointer(offset))
    elif flags & _HAS_SOURCE:
        file_offset, line = meta.read_fields("QI", offset + (8 if flags & _HAS_FUNCTION else 0))
    else:
        return NO_LOCATION
    return (meta.read_string(file_offset + 8), line) if file_offset else NO_LOCATION


def _read_context_name(meta: _DatabaseFile, offset: int, flags: int, lexical_type: int) -> str:
    """Read a context's name at `offset`: a function, a file and line, or a module and address."""
    if flags & _HAS_FUNCTION:
        if lexical_type == _FUNCTION:
            return strip_library_suffix(meta.read_string(meta.read_pointer(offset))) or "<unknown function>"
        offset += 8
    if flags & _HAS_SOURCE:
        if lexical_type in (_LOOP, _LINE):
            return format_location(
                meta.read_string(meta.read_pointer(offset) + 8),
                meta.read_fields("I", offset + 8)[0],
                is_loop=lexical_type == _LOOP,
            )
        offset += 16
    if flags & _HAS_POINT:
        return format_location(
            meta.read_string(meta.read_pointer(offset) + 8),
            hex(meta.read_pointer(offset + 8)),
            is_loop=lexical_type == _LOOP,
        )
    return "<unknown function>"
