"""HPCToolkit's XML database: experiment.xml, and optionally a .metric-db file per thread."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.profile_records import build_single_run, concat_records
from perfgrove.readers.hpctoolkit.names import (
    add_gpu_time,
    add_source_location,
    declare_event_metrics,
    format_location,
    strip_library_suffix,
)
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.compression import OPTIONAL_SUFFIX
from perfgrove.utils.files import read_bytes
from perfgrove.utils.notes import Note

Element = ElementTree.Element

_METRIC_FILE_NAME = re.compile(rf"-(\d+)-(\d+)-\w+-\d+-\d+\.metric-db{OPTIONAL_SUFFIX}$")
_HEADER = struct.Struct(">23sc2i")
# `CPUTIME (usec):Sum (I)` is a sum over all threads, and `CPUTIME (usec).[3,0] (I)` one thread's.
_COLUMN_NAME = re.compile(r"(?:\d+\.)?(?P<event>.*?)(?::Sum|\.\[(?P<rank>\d+),(?P<thread>\d+)\])? \(I\)")


def read_database(path: str) -> GraphFrame:
    root = ElementTree.fromstring(read_bytes(path))
    paths = PathInterner()
    scopes = list(_iterate_scopes(root, paths))
    directory = os.path.dirname(path)
    files = [
        os.path.join(directory, name)
        for name in sorted(os.listdir(directory or "."))
        if _METRIC_FILE_NAME.search(name)
    ]
    name = next((header.get("n") for header in root.iter("Header")), None)
    if files and root.find(".//MetricDB") is not None:
        return _build_from_metric_files(path, root, paths, scopes, files, name)
    return _build_from_xml_values(path, root, paths, scopes, name)


def _iterate_scopes(root: Element, paths: PathInterner) -> Iterator[tuple[Element, int]]:
    """Yield each function, loop and statement with its node. Call sites get no node."""
    procedures = {entry.get("i"): entry.get("n", "") for entry in root.iter("Procedure")}
    files = {entry.get("i"): entry.get("n", "") for entry in root.iter("File")}
    stack = [
        (root_scope, NO_NODE, "")
        for data in root.iter("SecCallPathProfileData")
        for root_scope in reversed(data)
    ]
    while stack:
        element, node, file = stack.pop()
        file = files.get(element.get("f"), file)
        name = ""
        if element.tag in ("PF", "Pr"):
            name = strip_library_suffix(procedures[element.attrib["n"]])
        elif element.tag in ("L", "S"):
            name = format_location(file, element.get("l"), is_loop=element.tag == "L")
        if name:
            node = paths.add_child(node, name)
            add_source_location(paths, node, file, int(element.get("l", 0)))
            yield element, node
        stack += [(child, node, file) for child in reversed(element) if child.tag != "M"]


def _build_from_metric_files(
    path: str,
    root: Element,
    paths: PathInterner,
    scopes: list[tuple[Element, int]],
    files: list[str],
    program: str | None,
) -> GraphFrame:
    columns = {int(entry.attrib["i"]): entry.attrib["n"] for entry in root.iter("MetricDB")}
    events = {
        index: columns[key][:-4] for index, key in enumerate(sorted(columns)) if columns[key].endswith(" (I)")
    }
    metrics = declare_event_metrics(list(events.values()))
    node = np.array([node for _, node in scopes], int)
    row = np.array([int(element.attrib["i"]) - 1 for element, _ in scopes], int)
    parts: list[dict[str, Any]] = []
    ranks = []
    for file in files:
        rank, thread = map(int, _METRIC_FILE_NAME.findall(file)[0])
        values = _read_metric_file(file, row, len(columns))
        nonzero_mask = values[:, list(events)].any(axis=1)
        measured = {
            metrics[event][0].name: values[nonzero_mask, index] * metrics[event][1]
            for index, event in events.items()
        }
        parts.append({"node": node[nonzero_mask], "rank": rank, "thread": thread, **measured})
        ranks.append(rank)
    declared = [metric for metric, _ in metrics.values()]
    rows = add_gpu_time(concat_records(parts), declared)
    return build_single_run(path, paths, rows, declared, ranks=ranks, program=program)


def _read_metric_file(file: str, rows: Ints, metric_count: int) -> Floats:
    content = read_bytes(file)
    magic, _, node_count, column_count = _HEADER.unpack_from(content.ljust(_HEADER.size))
    if (
        not magic.startswith(b"HPCPROF-metricdb")
        or len(content) < _HEADER.size + 8 * node_count * column_count
    ):
        raise ReadError(file, "this HPCToolkit metric file is corrupt or truncated")
    if column_count != metric_count or ((rows < 0) | (rows >= node_count)).any():
        raise ReadError(file, "this metric file does not match the experiment.xml in its directory")
    return (
        np.frombuffer(content, ">f8", node_count * column_count, _HEADER.size)
        .reshape(node_count, column_count)[rows]
        .astype(float)
    )


def _build_from_xml_values(
    path: str, root: Element, paths: PathInterner, scopes: list[tuple[Element, int]], program: str | None
) -> GraphFrame:
    """Build the run from the values in experiment.xml: per thread if present, otherwise their sums."""
    matches = {entry.get("i"): _COLUMN_NAME.fullmatch(entry.get("n", "")) for entry in root.iter("Metric")}
    columns = {
        key: column
        for key, column in matches.items()
        if column and not re.search(r":\w+ *$", column["event"].rpartition(")")[2])
    }
    per_thread = {key: column for key, column in columns.items() if column["rank"]}
    columns = per_thread or columns
    metrics = declare_event_metrics([column["event"] for column in columns.values()])
    records = []
    for element, node in scopes:
        for value in element.findall("M"):
            if column := columns.get(value.get("n")):
                metric, factor = metrics[column["event"]]
                keys_of_row = {
                    "node": node,
                    "rank": int(column["rank"] or 0),
                    "thread": int(column["thread"] or 0),
                }
                records.append(keys_of_row | {metric.name: float(value.attrib["v"]) * factor})
    keys = dict.fromkeys(["node", *(key for record in records for key in record)])
    rows = {key: [record.get(key, np.nan) for record in records] for key in keys}
    notes = [
        Note(
            "hpctoolkit-summed-ranks",
            "The values are sums over all ranks and threads. hpcprof --metric-db yes separates them.",
        )
    ]
    ranks = [int(column["rank"]) for column in per_thread.values()] or None
    declared_metrics = [metric for metric, _ in metrics.values()]
    return build_single_run(
        path,
        paths,
        add_gpu_time(rows, declared_metrics),
        declared_metrics,
        [] if per_thread else notes,
        ranks,
        program=program,
    )
