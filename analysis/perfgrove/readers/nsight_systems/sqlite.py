"""The SQLite export of NVIDIA Nsight Systems.

An export also contains the run's environment variables and its host's processes. They are never read.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.model.trace.builder import MAX_TIMESTAMP, Recording, build_event_table, concat_tables
from perfgrove.model.trace.trace import COPY, FILL, HOST, KERNEL
from perfgrove.readers.common import gpu_spans
from perfgrove.readers.common.sqlite_database import NULL, Database, open_database
from perfgrove.readers.common.trace_repair import build_repaired_spans, drop_invalid_marks, find_trace_end
from perfgrove.utils.notes import Note

# ENUM_NSYS_EVENT_TYPE. The second of each pair is imported from an NVTXT file.
_MARK_TYPES, _PUSH_POP_TYPES, _START_END_TYPES = (34, 65), (59, 70), (60, 71)
# ENUM_NSYS_EVENT_CLASS. `--cudabacktrace` adds a second row for a call.
_DRIVER_CLASS, _BACKTRACE_CLASS = 1, 67
_COPY_KINDS = {1: "HtoD", 2: "DtoH", 3: "HtoA", 4: "AtoH", 5: "AtoA", 6: "AtoD", 7: "DtoA", 8: "DtoD"}
_COPY_KINDS |= {9: "HtoH", 10: "PtoP", 11: "unified HtoD", 12: "unified DtoH", 13: "unified DtoD"}
_FIRST_MIGRATION_KIND = 11
_ID_BITS = 24
_GPU_COLUMNS = ("start", "end", "deviceId", "streamId", "correlationId", "globalPid")


class _Export:
    """The tables of an export, which omits empty tables. Older versions have fewer columns."""

    def __init__(self, database: Database) -> None:
        self.path, self.tables, self.fetch_rows = database.path, database.tables, database.fetch_rows
        self._database, self._strings = database, dict(database.fetch_rows("StringIds", "id", "value"))

    def fetch_integers(self, table: str, *columns: str) -> pd.DataFrame:
        """Return integer `columns`, the first two being `start` and `end`. Other NULL values are -1."""
        values = self._database.fetch_integers(table, *columns)
        start, end = (values[name].clip(-MAX_TIMESTAMP // 2, MAX_TIMESTAMP // 2) for name in columns[:2])
        return values.clip(lower=-1).assign(start=start, end=end.where(values["end"] != NULL, NULL))

    def resolve_strings(self, ids: pd.Series, transform: Callable[[str], str] = str) -> np.ndarray:
        return gpu_spans.map_unique(
            ids, lambda string_id: transform(str(self._strings.get(string_id, "(unnamed)")))
        )


def is_export(path: str) -> bool:
    """Return whether an SQLite file is an export. True for a corrupt file, so that reading reports it."""
    try:
        with open_database(path) as database:
            return "StringIds" in database.tables
    except ReadError:
        return True


def read_recording(path: str) -> Recording:
    with open_database(path) as database:
        return _build_recording(_Export(database))


def _build_recording(export: _Export) -> Recording:
    rows = concat_tables([_read_nvtx_ranges(export), *_read_api_calls(export), *_read_gpu_operations(export)])
    if rows.empty:
        raise ReadError(
            export.path, "the export has no CUDA, NVTX or MPI event. Record with `nsys profile -t cuda,nvtx`"
        )
    process = rows["process"].to_numpy()
    mpi_ranks = _read_mpi_ranks(export)
    has_mpi_ranks = (
        bool(mpi_ranks)
        and np.isin(process, list(mpi_ranks)).all()
        and len(set(mpi_ranks.values())) == len(mpi_ranks)
    )
    process_ids, process_index = np.unique(process, return_inverse=True)
    rows["rank"] = pd.Series(process).map(mpi_ranks).to_numpy() if has_mpi_ranks else process_index
    recording = Recording(export.path, pd.DataFrame(), has_mpi_ranks=bool(has_mpi_ranks))
    if not has_mpi_ranks:
        recording.processes = {rank: f"process {pid}" for rank, pid in enumerate(process_ids.tolist())}
    is_mark, begin = rows.pop("mark").to_numpy(), rows["begin"].to_numpy()
    has_no_end = rows["end"].to_numpy() == NULL
    end = np.where(is_mark | has_no_end, begin, rows["end"])
    # A host range can be open when profiling stops. A GPU operation without an end is invalid.
    is_open = has_no_end & ~is_mark & (rows["device"].to_numpy() == HOST)
    rows["end"] = np.where(is_open, find_trace_end(begin, end), end - (has_no_end & ~is_mark))
    if open_count := int(is_open.sum()):
        text = f"{format_count(open_count, 'range')} still open, counted up to the end of the trace."
        recording.notes.append(Note("unclosed-ranges", f"{export.path}: {text}"))
    recording.marks, rows = rows.loc[is_mark, recording.marks.columns], rows[~is_mark]
    columns = {str(name): rows[name].to_numpy() for name in rows if name != "process"}
    columns["launch"] = gpu_spans.find_launch_spans(
        columns["rank"], columns["correlation"], columns["device"]
    )
    recording.spans, notes = build_repaired_spans(export.path, columns)
    recording.notes += notes
    drop_invalid_marks(recording)
    if gpu_models := sorted({str(name) for _, name in export.fetch_rows("TARGET_INFO_GPU", "id", "name")}):
        recording.metadata["gpu"] = ", ".join(gpu_models)
    for (epoch,) in export.fetch_rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")[:1]:
        if isinstance(epoch, int) and 0 <= epoch < MAX_TIMESTAMP:
            recording.epoch, recording.metadata["date"] = epoch, pd.Timestamp(epoch).floor("s")
    return recording


def _extract_process_id(global_id: Any) -> Any:
    return (global_id >> _ID_BITS) % 2**_ID_BITS


def _read_mpi_ranks(export: _Export) -> dict[int, int]:
    """Return the rank of each process. An export has them only if MPI was traced."""
    return {
        _extract_process_id(thread): rank
        for thread, rank in export.fetch_rows("MPI_RANKS", "globalTid", "rank")
        if isinstance(thread, int) and isinstance(rank, int) and 0 <= rank < MAX_RANKS
    }


def _build_event_rows(table: pd.DataFrame, id_column: str, **columns: Any) -> pd.DataFrame:
    """Build the columns that all events have. `id_column` has global thread or process ids."""
    ids = np.maximum(table[id_column].to_numpy(), 0)
    defaults = {
        "lane": gpu_spans.format_thread_lanes(ids % 2**_ID_BITS),
        "begin": table["start"].to_numpy(),
        "end": table["end"].to_numpy(),
        "process": _extract_process_id(ids),
        "correlation": table.get("correlationId", -1),
        **{"device": HOST, "stream": -1, "bytes": np.nan, "loose": False, "mark": False},
    }
    return build_event_table(**defaults | columns)


def _read_nvtx_ranges(export: _Export) -> pd.DataFrame:
    table = export.fetch_integers("NVTX_EVENTS", "start", "end", "eventType", "globalTid", "textId")
    texts = np.array([text for *_, text in export.fetch_rows("NVTX_EVENTS", "start", "end", "text")], object)
    names = export.resolve_strings(table["textId"])
    has_text = pd.notna(texts) & (texts != "")
    names[has_text] = gpu_spans.map_unique(texts[has_text], str)
    event_type = table["eventType"].to_numpy()
    rows = _build_event_rows(
        table,
        "globalTid",
        name=names,
        category="nvtx",
        loose=np.isin(event_type, _START_END_TYPES),
        mark=np.isin(event_type, _MARK_TYPES),
    )
    return rows[np.isin(event_type, _MARK_TYPES + _PUSH_POP_TYPES + _START_END_TYPES)]


def _read_api_calls(export: _Export) -> list[pd.DataFrame]:
    table = export.fetch_integers(
        "CUPTI_ACTIVITY_KIND_RUNTIME", "start", "end", "globalTid", "correlationId", "nameId", "eventClass"
    )
    table = table[table["eventClass"] != _BACKTRACE_CLASS]
    names = export.resolve_strings(table["nameId"], lambda name: re.sub(r"_v\d{4,}$", "", name))
    category = np.where(table["eventClass"] == _DRIVER_CLASS, "cuda_driver", "cuda_runtime").astype(object)
    tables = [_build_event_rows(table, "globalTid", name=names, category=category)]
    for name in sorted(name for name in export.tables if re.fullmatch(r"MPI_[A-Z0-9_]+_EVENTS", name)):
        table = export.fetch_integers(name, "start", "end", "globalTid", "textId")
        # A call that completes several requests has a row for each.
        table = table.drop_duplicates()
        tables.append(
            _build_event_rows(
                table, "globalTid", name=export.resolve_strings(table["textId"]), category="mpi"
            )
        )
    return tables


def _read_gpu_operations(export: _Export) -> list[pd.DataFrame]:
    kernels = export.fetch_integers("CUPTI_ACTIVITY_KIND_KERNEL", *_GPU_COLUMNS, "demangledName", "shortName")
    copies = export.fetch_integers("CUPTI_ACTIVITY_KIND_MEMCPY", *_GPU_COLUMNS, "bytes", "copyKind")
    fills = export.fetch_integers("CUPTI_ACTIVITY_KIND_MEMSET", *_GPU_COLUMNS, "bytes")
    # By default a CUDA graph is traced as one operation, and its kernels have no rows.
    graphs = export.fetch_integers("CUPTI_ACTIVITY_KIND_GRAPH_TRACE", *_GPU_COLUMNS)
    kernel_names = kernels["demangledName"].where(kernels["demangledName"] >= 0, kernels["shortName"])
    copy_names = gpu_spans.map_unique(
        copies["copyKind"], lambda copy_kind: f"memcpy {_COPY_KINDS.get(copy_kind, '')}".strip()
    )
    tables = []
    for table, names, category in (
        (kernels, export.resolve_strings(kernel_names), KERNEL),
        (copies, copy_names, COPY),
        (fills, "memset", FILL),
        (graphs, "CUDA graph", KERNEL),
    ):
        device = np.maximum(table["deviceId"].to_numpy(), 0)
        lanes = gpu_spans.format_gpu_lanes(device, "stream", table["streamId"].to_numpy())
        byte_counts = table["bytes"].where(table["bytes"] >= 0).astype(float) if "bytes" in table else np.nan
        tables.append(
            _build_event_rows(
                table,
                "globalPid",
                name=names,
                category=category,
                lane=lanes,
                device=device,
                # Page migrations belong to no stream, whatever their `streamId`.
                stream=np.where(table.get("copyKind", 0) >= _FIRST_MIGRATION_KIND, -1, table["streamId"]),
                bytes=byte_counts,
            )
        )
    return tables
