"""Synthetic GPU traces: in each step, a range contains an API call that launches a kernel."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

_RANGE_COUNT, _KERNEL_COUNT = 20, 200


def _iterate_steps(span_count: int) -> Iterator[tuple[int, int]]:
    """Yield the 1-based number of each step and its start time in nanoseconds."""
    return ((step, step * 10_000) for step in range(1, span_count // 3 + 1))


def generate_trace_json(span_count: int) -> str:
    def format_event(name: str, category: str, process: int, start: int, duration: int, step: int) -> str:
        fields = {"ph": "X", "name": name, "cat": category, "pid": process, "tid": 7}
        return json.dumps(fields | {"ts": start / 1000, "dur": duration, "args": {"correlation": step}})

    events = (
        event_json
        for step, start in _iterate_steps(span_count)
        for event_json in (
            format_event(f"range{step % _RANGE_COUNT}", "cpu_op", 100, start, 8, step),
            format_event("cudaLaunchKernel", "cuda_runtime", 100, start + 1000, 2, step),
            format_event(f"kernel{step % _KERNEL_COUNT}", "kernel", 0, start + 4000, 5, step),
        )
    )
    return '{"traceEvents": [\n' + ",\n".join(events) + "\n]}\n"


def write_nsys(path: Path, span_count: int) -> None:
    steps, process = list(_iterate_steps(span_count)), 1 << 24
    names = ["cudaLaunchKernel_v7000", *(f"kernel{index}" for index in range(_KERNEL_COUNT))]
    tables = {
        "StringIds(id, value)": list(enumerate(names)),
        "NVTX_EVENTS(start, end, eventType, text, globalTid)": [
            (start, start + 8000, 59, f"range{step % _RANGE_COUNT}", process + 7) for step, start in steps
        ],
        "CUPTI_ACTIVITY_KIND_RUNTIME(start, end, globalTid, correlationId, nameId)": [
            (start + 1000, start + 3000, process + 7, step, 0) for step, start in steps
        ],
        "CUPTI_ACTIVITY_KIND_KERNEL(start, end, deviceId, streamId, correlationId, globalPid, shortName)": [
            (start + 4000, start + 9000, 0, 7, step, process, 1 + step % _KERNEL_COUNT)
            for step, start in steps
        ],
    }
    _write_tables(path, tables)


def _write_tables(path: Path, tables: dict[str, list]) -> None:
    with closing(sqlite3.connect(path)) as connection, connection:
        for table, rows in tables.items():
            connection.execute(f"CREATE TABLE {table}")
            connection.executemany(f"INSERT INTO {table} VALUES ({','.join('?' * len(rows[0]))})", rows)


def write_rocprof(directory: Path, span_count: int) -> None:
    common_columns = "Correlation_Id,Start_Timestamp,End_Timestamp\n"
    api_header = f"Domain,Function,Process_Id,Thread_Id,{common_columns}"
    ranges, launches, kernels = (
        [api_header],
        [api_header],
        [f"Kind,Agent_Id,Queue_Id,Thread_Id,Kernel_Name,{common_columns}"],
    )
    for step, start in _iterate_steps(span_count):
        ranges.append(f"MARKER_CORE_API,range{step % _RANGE_COUNT},5,5,{2 * step},{start},{start + 8000}\n")
        launches.append(f"HIP_RUNTIME_API,hipLaunchKernel,5,5,{2 * step + 1},{start + 1000},{start + 3000}\n")
        kernels.append(
            f"KERNEL_DISPATCH,1,1,5,kernel{step % _KERNEL_COUNT},{2 * step + 1},"
            f"{start + 4000},{start + 9000}\n"
        )
    directory.mkdir()
    for trace_name, lines in {"marker_api": ranges, "hip_api": launches, "kernel": kernels}.items():
        (directory / f"5_{trace_name}_trace.csv").write_text("".join(lines))


def write_rocpd(path: Path, span_count: int) -> None:
    steps = list(_iterate_steps(span_count))
    strings = ["MARKER_CORE_RANGE_API", "HIP_RUNTIME_API", "roctxThreadRangeA", "hipLaunchKernel"]
    events, regions, kernels = [], [], []
    for step, start in steps:
        message = json.dumps({"message": f"range{step % _RANGE_COUNT}"})
        events += [(3 * step, 0, 2 * step, message), *((3 * step + i, 1, 2 * step + 1, "{}") for i in (1, 2))]
        regions += [
            (start, start + 8000, 5, 5, 3 * step, 2),
            (start + 1000, start + 3000, 5, 5, 3 * step + 1, 3),
        ]
        kernels.append((start + 4000, start + 9000, 5, 5, 3 * step + 2, step % _KERNEL_COUNT, 1, 1, 1))
    activity = "start, end, pid, tid, event_id"
    tables = {
        "rocpd_string(id, string)": list(enumerate(strings)),
        "rocpd_info_process(id, pid)": [(5, 5)],
        "rocpd_info_thread(id, tid)": [(5, 5)],
        "rocpd_info_kernel_symbol(id, display_name)": [(i, f"kernel{i}") for i in range(_KERNEL_COUNT)],
        "rocpd_event(id, category_id, stack_id, extdata)": events,
        f"rocpd_region({activity}, name_id)": regions,
        f"rocpd_kernel_dispatch({activity}, kernel_id, agent_id, queue_id, stream_id)": kernels,
    }
    _write_tables(path, tables)


def generate_rocprofv3_json(span_count: int) -> str:
    def build_record(correlation_id: int, start: int, end: int, **fields: object) -> dict[str, object]:
        times = {"start_timestamp": start, "end_timestamp": end}
        return (
            {"kind": 0, "operation": 0, "thread_id": 5, "correlation_id": {"internal": correlation_id}}
            | times
            | fields
        )

    steps = list(_iterate_steps(span_count))
    process = {
        "metadata": {"pid": 5},
        "strings": {
            "buffer_records": [{"kind": "HIP_RUNTIME_API", "operations": ["hipLaunchKernel"]}],
            "marker_api": [{"key": 2 * step, "value": f"range{step % _RANGE_COUNT}"} for step, _ in steps],
        },
        "kernel_symbols": [
            {"kernel_id": i, "formatted_kernel_name": f"kernel{i}"} for i in range(_KERNEL_COUNT)
        ],
        "buffer_records": {
            "marker_api": [build_record(2 * step, start, start + 8000) for step, start in steps],
            "hip_api": [build_record(2 * step + 1, start + 1000, start + 3000) for step, start in steps],
            "kernel_dispatch": [
                build_record(
                    2 * step + 1,
                    start + 4000,
                    start + 9000,
                    dispatch_info={"kernel_id": step % _KERNEL_COUNT},
                )
                for step, start in steps
            ],
        },
    }
    return json.dumps({"rocprofiler-sdk-tool": [process]})
