"""Build a Recording from rocprof's tables of calls, kernels and copies, whichever format stored them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from perfgrove.model.trace.builder import MAX_TIMESTAMP, Recording, build_event_table, concat_tables
from perfgrove.model.trace.trace import COPY, HOST, KERNEL
from perfgrove.readers.common import gpu_spans
from perfgrove.readers.common.trace_repair import build_repaired_spans
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids

TableType = Literal["calls", "kernels", "copies", "dispatches"]
Columns = dict[str, np.ndarray]
"""The strings `name`, `domain` and `guid`, and integers that are -1 if unknown: `begin`, `end`, `process`,
`thread`, `correlation`, `agent`, `stream`, `queue`, `source`, `destination` and `bytes`.
Only the name and the times are required."""

_CATEGORIES = {"marker": "roctx", "hip": "hip_runtime", "hsa": "hsa_runtime", "rccl": "rccl"}


def normalize_kernel_name(name: str) -> str:
    return re.sub(r"( \[clone \.kd\]|\.kd)$", "", name)


def resolve_range_threads(thread: Ints, has_thread: Mask) -> Ints:
    """Assign start/stop ranges, which have thread 0, to the process's thread if it has only one."""
    threads = np.unique(thread[has_thread])
    return np.where(thread == 0, threads[0], thread) if len(threads) == 1 else thread


def mark_invalid_times(begin: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Return `begin` and `end`, with a negative duration for each pair that is out of range."""
    is_valid = (np.minimum(begin, end) >= 0) & (np.maximum(begin, end) < MAX_TIMESTAMP)
    return np.where(is_valid, begin, 0), np.where(is_valid, end, -1)


def build_recording(source: str, tables: Sequence[tuple[TableType, Columns]]) -> Recording:
    rows = concat_tables([_build_event_rows(table_type, columns) for table_type, columns in tables])
    columns = {str(name): rows[name].to_numpy() for name in rows}
    thread, is_host = columns.pop("thread"), columns["device"] == HOST
    rank, processes = _assign_ranks(columns.pop("guid"), columns.pop("process"), thread)
    lanes = columns["lane"].copy()
    lanes[is_host] = gpu_spans.format_thread_lanes(
        resolve_range_threads(thread, is_host & (thread != 0))[is_host]
    )
    # Without a trace of the calls, a kernel has the id of the innermost open range.
    priority_order = np.argsort(columns["category"] == "roctx", kind="stable")
    launch_rows = gpu_spans.find_launch_spans(
        *(values[priority_order] for values in (rank, columns["correlation"], columns["device"]))
    )
    launch = np.empty(len(rows), np.int64)
    launch[priority_order] = np.append(priority_order, -1)[launch_rows]
    columns |= {"rank": rank, "lane": lanes, "launch": launch, "loose": is_host & (thread == 0)}
    spans, notes = build_repaired_spans(source, columns, has_absolute_clock=True)
    return Recording(source, spans, notes=notes, processes=processes, epoch=0)


def _assign_ranks(guid: np.ndarray, process: Ints, thread: Ints) -> tuple[Ints, dict[int, str]]:
    """Number the processes in order of their ids. Processes on different nodes differ only in `guid`."""
    guid_code = pd.factorize(guid)[0]
    # A GPU row has at most a thread id and a guid. The calls with the same ones have the process id.
    for keys in ((guid_code, thread), (guid_code,)):
        group_ids, first_rows = compute_group_ids(*keys)
        known_rows = np.flatnonzero(process >= 0)[::-1]
        process_of_group = np.full(len(first_rows), -1)
        process_of_group[group_ids[known_rows]] = process[known_rows]
        process = np.where(process >= 0, process, process_of_group[group_ids])
    group_ids, first_rows = compute_group_ids(guid_code, process)
    order = np.argsort(process[first_rows], kind="stable")
    process_ids = process[first_rows[order]].tolist()
    names = {rank: f"process {rank if pid < 0 else pid}" for rank, pid in enumerate(process_ids)}
    return np.argsort(order)[group_ids], names


def _classify_domain(domain: str) -> str:
    """Return the category of a domain such as HIP_RUNTIME_API. An unknown one keeps its name."""
    return _CATEGORIES.get(domain.lower().removeprefix("rocm_").partition("_")[0], domain.lower())


def _build_event_rows(table_type: TableType, cells: Columns) -> pd.DataFrame:
    def get_integers(name: str) -> Ints:
        return cells.get(name, np.full(len(names), -1))

    names, byte_counts = cells["name"], cells.get("bytes", np.full(len(cells["name"]), -1))
    columns: dict[str, Any] = {"device": HOST, "lane": "", "stream": -1}
    if table_type == "calls":
        columns["category"] = gpu_spans.map_unique(cells["domain"], _classify_domain)
    elif table_type == "copies":
        is_to_host = gpu_spans.map_unique(names, lambda name: name.upper().endswith("TO_HOST")).astype(bool)
        device = np.maximum(np.where(is_to_host, get_integers("source"), get_integers("destination")), 0)
        lanes = gpu_spans.format_gpu_lanes(device, "", np.full(len(device), -1)) + " copies"
        columns |= {"category": COPY, "device": device, "lane": lanes}
    else:
        names = gpu_spans.map_unique(names, normalize_kernel_name)
        device, stream = np.maximum(get_integers("agent"), 0), get_integers("stream")
        stream_label = "stream" if (stream >= 0).any() else "queue"
        columns |= {
            "category": KERNEL,
            "device": device,
            "lane": gpu_spans.format_gpu_lanes(device, stream_label, get_integers(stream_label)),
            # Stream 0 may also mean an unknown stream, so only kernels of one queue execute in order.
            "stream": np.where(stream >= 0, compute_group_ids(stream, get_integers("queue"))[0], -1),
        }
    begin, end = mark_invalid_times(cells["begin"], cells["end"])
    return build_event_table(
        name=names,
        begin=begin,
        end=end,
        guid=cells.get("guid", ""),
        **{name: get_integers(name) for name in ("thread", "process")},
        correlation=np.where(get_integers("correlation") > 0, get_integers("correlation"), -1),
        bytes=np.where(byte_counts >= 0, byte_counts, np.nan),
        **columns,
    )
