"""AMD's profilers: the traces, statistics and counters of rocprof, rocprofv3 and rocprof-compute."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from perfgrove.errors import ReadError, format_count
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.signatures import SQLITE_MAGIC, has_rocprof_lanes, read_first_events
from perfgrove.readers.common.tables import has_header
from perfgrove.readers.common.trace_merge import fold_jobs
from perfgrove.readers.common.trace_options import TraceOptions
from perfgrove.readers.rocprof.grouping import group_by_execution, group_files
from perfgrove.utils.files import HEADER_SIZE, read_bytes
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.model.trace.builder import Recording
    from perfgrove.readers.rocprof.counter_rows import CounterRows
    from perfgrove.readers.rocprof.records import TableType

FileType = Literal[
    "rocpd",
    "tool_json",
    "json",
    "stub",
    "calls",
    "kernels",
    "copies",
    "dispatches",
    "statistics",
    "counter_rows",
    "counter_columns",
]
_PathsByType = dict[FileType | None, list[str]]

_TRACE_TABLE_TYPES: tuple[TableType, ...] = ("calls", "kernels", "copies", "dispatches")
_HEADERS: dict[FileType, tuple[str, ...]] = {
    "calls": ("Domain", "Function", "Start_Timestamp", "End_Timestamp"),
    "kernels": ("Kind", "Kernel_Name", "Start_Timestamp", "End_Timestamp"),
    "copies": ("Direction", "Start_Timestamp", "End_Timestamp"),
    "dispatches": ("KernelName", "gpu-id", "BeginNs", "EndNs"),
    "statistics": ("Name", "Calls", "TotalDurationNs"),
}
_SIGNATURE_HEADINGS = (b"starttimestamp", b"beginns", b"totaldurationns")
_TOOL_JSON_START = re.compile(rb'\s*\{\s*"rocprofiler-sdk-tool"\s*:')
_HARDWARE_COUNTERS = re.compile(rb"SQ_INSTS_VALU_|TCC_EA")
_KERNEL_HEADER = re.compile(rb'^[^\n]{0,200}?\bKernel_?Name"?[,;\t|](.*)', re.MULTILINE | re.IGNORECASE)
_COUNTER_COLUMN = re.compile(rb"\b(SQ|TCC|TCP|GRBM)_[A-Z]", re.IGNORECASE)


def _is_rocpd(path: str) -> bool:
    from perfgrove.readers.common.sqlite_database import open_database
    from perfgrove.readers.rocprof.rocpd import TABLE_PREFIX

    with suppress(ReadError), open_database(path) as database:
        return any(name.startswith(TABLE_PREFIX) for name in database.tables)
    return False


def _detect_file_type(path: str, header_bytes: bytes) -> FileType | None:
    if header_bytes.startswith(SQLITE_MAGIC):
        return "rocpd" if _is_rocpd(path) else None
    if _TOOL_JSON_START.match(header_bytes):
        return "tool_json"
    if has_rocprof_lanes(read_first_events(path, header_bytes)):
        return "json"
    if header_bytes.lstrip().startswith(b",") and has_rocprof_lanes(header_bytes):
        return "stub"
    kernel_header = _KERNEL_HEADER.search(header_bytes, 0, 2000)
    headings = header_bytes[kernel_header.start(1) :].partition(b"\n")[0] if kernel_header else b""
    if has_header(header_bytes, "Kernel_Name", "Counter_Name"):
        return "counter_rows"
    squeezed_header = header_bytes.lower().translate(None, b" _")
    if any(name in squeezed_header for name in _SIGNATURE_HEADINGS) and not _HARDWARE_COUNTERS.search(
        headings
    ):
        for file_type, names in _HEADERS.items():
            if has_header(header_bytes, *names):
                return file_type
    return "counter_columns" if _COUNTER_COLUMN.search(headings) else None


def matches_format(path: str, header_bytes: bytes) -> bool:
    # rocprof-compute stores the timestamps of its counter passes in this format.
    directory, name = os.path.split(path)
    if name == "timestamps.csv" and os.path.exists(os.path.join(directory, "pmc_perf.csv")):
        return False
    return _detect_file_type(path, header_bytes) is not None


def _group_by_file_type(paths: Sequence[str]) -> _PathsByType:
    paths_by_type: _PathsByType = {}
    for path in paths:
        paths_by_type.setdefault(_detect_file_type(path, read_bytes(path, HEADER_SIZE)), []).append(path)
    if list(paths_by_type) == ["stub"]:
        raise ReadError(paths[0], "this file has no trace events; read the CSV files in its directory")
    return paths_by_type


def read_recordings(paths: Sequence[str], options: TraceOptions) -> list[Recording]:
    executions = map(_group_by_file_type, group_by_execution(paths))
    return [recording for execution in executions for recording in _read_trace(execution)]


def _read_trace(paths_by_type: _PathsByType) -> list[Recording]:
    """Read the most complete trace of an execution. The other files duplicate parts of it."""
    from perfgrove.readers.rocprof import columns, records, rocpd, tool_json, version1_json

    readers: dict[FileType, Callable[[str], Recording]] = {
        "rocpd": rocpd.read_database,
        "tool_json": tool_json.read_tool_json,
        "json": version1_json.read_json_trace,
    }
    for file_type, read_file in readers.items():
        if file_type in paths_by_type:
            # A process that never used a GPU, such as a launcher, leaves a file without spans.
            recordings = map(read_file, paths_by_type[file_type])
            return [recording for recording in recordings if len(recording.spans)]
    files = [
        (file_type, path) for file_type in _TRACE_TABLE_TYPES for path in paths_by_type.get(file_type, ())
    ]
    tables = [(file_type, columns.read_columns(path, _HEADERS[file_type])) for file_type, path in files]
    has_rows = any(len(table["name"]) for _, table in tables)
    return [records.build_recording(files[0][1], tables)] if has_rows else []


def _read_counter_rows(paths_by_type: _PathsByType) -> CounterRows | None:
    """Read the counters of an execution from one of the files that store them."""
    from perfgrove.readers.rocprof import counter_tables, rocpd, tool_json

    if paths := paths_by_type.get("counter_rows"):
        return counter_tables.read_counter_rows(paths[0], *paths_by_type.get("kernels", ())[:1])
    if paths := paths_by_type.get("rocpd"):
        return rocpd.read_counter_rows(paths[0])
    return tool_json.read_counter_rows(paths[0]) if (paths := paths_by_type.get("tool_json")) else None


def _read_counter_passes(passes: list[CounterRows], first_execution: _PathsByType) -> GraphFrame:
    """Return the run of the counted kernels, with a note if its trace has further spans."""
    from perfgrove.readers.rocprof.counter_rows import pivot_counter_rows
    from perfgrove.readers.rocprof.counters import build_counter_run

    source, launches = passes[0].source, pivot_counter_rows(passes)
    span_count = sum(len(recording.spans) for recording in _read_trace(first_execution))
    if (uncounted_count := span_count - len(launches.kernel_codes)) > 0:
        text = (
            f"{source}: the profile has the kernels with counters. The trace of the run has "
            f"{format_count(uncounted_count, 'further span')}: see `perfgrove timeline`, or "
            "pg.read_trace(...).fold() for its profile."
        )
        launches.notes.append(Note("uncounted-spans-omitted", text))
    return build_counter_run(source, launches)


def _read_execution(paths_by_type: _PathsByType) -> GraphFrame | None:
    if paths := paths_by_type.get("counter_columns"):
        from perfgrove.readers.rocprof.counter_tables import read_counter_columns
        from perfgrove.readers.rocprof.counters import build_counter_run

        return build_counter_run(paths[0], read_counter_columns(paths[0]))
    from perfgrove.readers.rocprof.statistics import read_statistics

    if recordings := _read_trace(paths_by_type):
        return fold_jobs(recordings)
    return read_statistics(paths) if (paths := paths_by_type.get("statistics")) else None


def read_profile(paths: Sequence[str]) -> list[GraphFrame] | None:
    """Return one run for all executions that have counter records, and one for each other execution."""
    executions = list(map(_group_by_file_type, group_by_execution(paths)))
    passes, counted_executions, frames = [], [], []
    for execution in executions:
        if rows := _read_counter_rows(execution):
            passes.append(rows)
            counted_executions.append(execution)
        elif (gf := _read_execution(execution)) is not None:
            frames.append(gf)
    return [_read_counter_passes(passes, counted_executions[0]), *frames] if passes else frames or None


FORMAT = FileFormat(
    matches=matches_format, read=read_profile, group_files=group_files, read_recordings=read_recordings
)
