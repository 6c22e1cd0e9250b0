"""The JSON output of rocprofv3. Its command line and configuration are never read."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np
import pandas as pd

from perfgrove.model.trace.builder import Recording
from perfgrove.readers.common.event_list import convert_to_integers
from perfgrove.readers.common.typed_json import decode_document
from perfgrove.readers.rocprof.counter_rows import CounterRows, compute_seconds
from perfgrove.readers.rocprof.records import Columns, TableType, build_recording
from perfgrove.utils.files import read_bytes

_GPU_AGENT_TYPE = 2
_API_TABLES = ("hip_api", "hsa_api", "marker_api", "rccl_api", "rocdecode_api", "rocjpeg_api")


class _Handle(msgspec.Struct, frozen=True, gc=False):
    handle: int = -1


class _CorrelationId(msgspec.Struct, frozen=True, gc=False):
    internal: int = -1


class _DispatchInfo(msgspec.Struct, frozen=True, gc=False):
    kernel_id: int = -1
    dispatch_id: int = -1
    agent_id: _Handle = _Handle()
    queue_id: _Handle = _Handle()


class _Record(msgspec.Struct, gc=False):
    """The fields of API calls, kernel dispatches and copies."""

    start_timestamp: int = -1
    end_timestamp: int = -1
    kind: int = -1
    operation: int = -1
    thread_id: int = -1
    correlation_id: _CorrelationId = _CorrelationId()
    stream_id: _Handle = _Handle()
    dispatch_info: _DispatchInfo = _DispatchInfo()
    src_agent_id: _Handle = _Handle()
    dst_agent_id: _Handle = _Handle()
    bytes: int = -1


class _Agent(msgspec.Struct):
    id: _Handle = _Handle()
    type: int = 0
    node_id: int = 0
    logical_node_id: int = -1
    name: str = ""
    product_name: str = ""


class _KernelSymbol(msgspec.Struct):
    kernel_id: int = -1
    formatted_kernel_name: str = ""


class _RecordKind(msgspec.Struct):
    kind: str = ""
    operations: list[str] = []


class _Message(msgspec.Struct):
    key: int
    value: str


class _Strings(msgspec.Struct):
    buffer_records: list[_RecordKind] = []
    marker_api: list[_Message] = []


class _Metadata(msgspec.Struct):
    pid: int = -1


_Tables = msgspec.defstruct(
    "_Tables", [(name, list[_Record], []) for name in (*_API_TABLES, "kernel_dispatch", "memory_copy")]
)


class _Counter(msgspec.Struct):
    id: _Handle = _Handle()
    name: str = ""


class _CounterValue(msgspec.Struct, gc=False):
    counter_id: _Handle = _Handle()
    value: float = np.nan


class _CounterRecord(msgspec.Struct, gc=False):
    dispatch_data: _Record
    records: list[_CounterValue] = []


class _CallbackRecords(msgspec.Struct):
    counter_collection: list[_CounterRecord] = []


class _Process(msgspec.Struct):
    buffer_records: _Tables  # type: ignore[valid-type]
    callback_records: _CallbackRecords = msgspec.field(default_factory=_CallbackRecords)
    metadata: _Metadata = msgspec.field(default_factory=_Metadata)
    strings: _Strings = msgspec.field(default_factory=_Strings)
    agents: list[_Agent] = []
    counters: list[_Counter] = []
    kernel_symbols: list[_KernelSymbol] = []


class _Document(msgspec.Struct):
    processes: Annotated[list[_Process], msgspec.Meta(min_length=1)] = msgspec.field(
        name="rocprofiler-sdk-tool"
    )


def read_tool_json(path: str) -> Recording:
    processes = _decode_document(path).processes
    tables = [table for index, process in enumerate(processes) for table in _build_tables(process, index)]
    recording = build_recording(path, tables)
    agents = [agent for process in processes for agent in process.agents if agent.type == _GPU_AGENT_TYPE]
    if gpu_models := sorted({agent.product_name for agent in agents} - {""}):
        recording.metadata["gpu"] = ", ".join(gpu_models)
    return recording


def read_counter_rows(path: str) -> CounterRows | None:
    """Return the counter records, if the file has any."""
    # Searching the bytes takes a fraction of the time to decode them.
    if b'"counter_id"' not in read_bytes(path):
        return None
    processes = _decode_document(path).processes
    launches: list[_CounterRecord] = []
    kernel_names, counter_names, process_indices = [], [], []
    for index, process in enumerate(processes):
        records = process.callback_records.counter_collection
        symbols = {symbol.kernel_id: symbol.formatted_kernel_name for symbol in process.kernel_symbols}
        counters = {counter.id: counter.name for counter in process.counters}
        launches += records
        process_indices += [index] * len(records)
        for record in records:
            kernel_names.append(symbols.get(record.dispatch_data.dispatch_info.kernel_id) or "(unnamed)")
            counter_names += [counters.get(value.counter_id) or "(unnamed)" for value in record.records]
    if not counter_names:
        return None
    launch = np.repeat(np.arange(len(launches)), [len(record.records) for record in launches])
    dispatches = [record.dispatch_data for record in launches]
    dispatch, start, end = (
        _extract_integers(dispatches, field)[launch]
        for field in ("dispatch_info.dispatch_id", "start_timestamp", "end_timestamp")
    )
    counter_codes, distinct_counters = pd.factorize(np.array(counter_names, object))
    return CounterRows(
        path,
        (launch, kernel_names),
        (counter_codes, distinct_counters.tolist()),
        np.array(process_indices)[launch],
        dispatch,
        np.array([value.value for record in launches for value in record.records]),
        start,
        compute_seconds(start, end) if (end > 0).any() else None,
        frozenset(agent.name for process in processes for agent in process.agents),
    )


def _decode_document(path: str) -> _Document:
    return decode_document(path, _Document, "rocprofv3 output")


def _extract_integers(records: Sequence[_Record], field: str) -> np.ndarray:
    return convert_to_integers(list(map(attrgetter(field), records)))


def _build_tables(process: _Process, process_index: int) -> list[tuple[TableType, Columns]]:
    kinds = dict(enumerate(process.strings.buffer_records))
    kernel_names = {symbol.kernel_id: symbol.formatted_kernel_name for symbol in process.kernel_symbols}
    messages = {message.key: message.value for message in process.strings.marker_api}
    operations = {
        (kind_id, operation_id): name
        for kind_id, kind in kinds.items()
        for operation_id, name in enumerate(kind.operations)
    }
    agent_numbers = {
        agent.id.handle: agent.logical_node_id if agent.logical_node_id >= 0 else agent.node_id
        for agent in process.agents
    }

    def build_columns(records: Sequence[_Record], names: list[str | None], **columns: np.ndarray) -> Columns:
        return {
            "name": np.array([name or "(unnamed)" for name in names], object),
            "begin": _extract_integers(records, "start_timestamp"),
            "end": _extract_integers(records, "end_timestamp"),
            "thread": _extract_integers(records, "thread_id"),
            "correlation": _extract_integers(records, "correlation_id.internal"),
            "process": convert_to_integers([process.metadata.pid]).repeat(len(records)),
            "guid": np.full(len(records), str(process_index), object),
            **columns,
        }

    def get_operation_names(records: Sequence[_Record]) -> list[str | None]:
        return list(map(operations.get, map(attrgetter("kind", "operation"), records)))

    def get_agents(records: Sequence[_Record], field: str) -> np.ndarray:
        handles = map(attrgetter(f"{field}.handle"), records)
        return convert_to_integers([agent_numbers.get(handle, -1) for handle in handles])

    records_by_table: Any = process.buffer_records
    tables: list[tuple[TableType, Columns]] = []
    for table_name in _API_TABLES:
        calls = getattr(records_by_table, table_name)
        names = get_operation_names(calls)
        if table_name == "marker_api":
            names = [
                messages.get(call.correlation_id.internal, name)
                for call, name in zip(calls, names, strict=True)
            ]
        tables.append(("calls", build_columns(calls, names, domain=np.full(len(calls), table_name, object))))
    kernels, copies = records_by_table.kernel_dispatch, records_by_table.memory_copy
    # With counters but no kernel trace, only the counter records have the kernels' times.
    kernels = kernels or [record.dispatch_data for record in process.callback_records.counter_collection]
    kernel_columns = build_columns(
        kernels,
        [kernel_names.get(kernel.dispatch_info.kernel_id) for kernel in kernels],
        agent=get_agents(kernels, "dispatch_info.agent_id"),
        queue=_extract_integers(kernels, "dispatch_info.queue_id.handle"),
        stream=_extract_integers(kernels, "stream_id.handle"),
    )
    copy_columns = build_columns(
        copies,
        get_operation_names(copies),
        source=get_agents(copies, "src_agent_id"),
        destination=get_agents(copies, "dst_agent_id"),
        bytes=_extract_integers(copies, "bytes"),
    )
    return [*tables, ("kernels", kernel_columns), ("copies", copy_columns)]
