"""Classify the tracks of a trace-event file as host work, GPU work or annotations, by allow-list."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.trace.trace import COPY, FILL, GPU_CATEGORIES, HOST, KERNEL
from perfgrove.readers.common.event_list import (
    ArgumentSchema,
    EventList,
    Label,
    format_label,
    match_any,
    parse_ids,
)
from perfgrove.readers.common.gpu_spans import classify_gpu_activity, format_gpu_lanes, map_unique
from perfgrove.utils.arrays import Mask
from perfgrove.utils.notes import Note

# `context` is a call path in perfgrove's files, and a CUDA context id in Kineto's.
ARGUMENTS = ArgumentSchema(
    labels=(("device", Label), ("stream", Label), ("context", tuple[str, ...] | Label)),
    integers=("correlation", "bytes"),
)
PYTHON_CATEGORY = "python_function"
LEGACY_GPU_PID = "CUDA functions"
"""The GPU track of torch.autograd.profiler before Kineto. Its `tid` is the device."""

# The activity types of Kineto's ActivityType.h. Capitalised names are those of versions before 2022.
_GPU_WORK_CATEGORIES = (*GPU_CATEGORIES, "Kernel", "Memcpy", "Memset")
RUNTIME_CATEGORIES = (
    *("cuda_runtime", "cuda_driver", "xpu_runtime", "xpu_driver", "mtia_runtime", "glow_runtime"),
    *("privateuse1_runtime", "privateuse1_driver", "Runtime"),
)
_KINETO_HOST_CATEGORIES = (
    *("cpu_op", "user_annotation", PYTHON_CATEGORY, "hpu_op", "collective_comm", "Operator"),
    *RUNTIME_CATEGORIES,
)
# Spans that duplicate others, or in which nothing runs.
_ANNOTATION_CATEGORIES = (
    *("Trace", "gpu_user_annotation", "overhead", "cuda_sync", "cuda_event", "cuda_profiler_range"),
    *("xpu_sync", "xpu_scope_profiler"),
)
# Caliper's converter marks GPU work only by these thread ids.
_CALIPER_GPU_THREADS = ("cuda", "rocm")
# The process and thread names of the XLA profiler of TensorFlow and JAX.
_XLA_DEVICE = re.compile(r"/device:[A-Z]+:(\d{1,9})")
_XLA_STREAM = re.compile(r"Stream #(\d{1,9})")


class Tracks:
    """The meaning of each row of `EventList.tracks`. Every array has one element per track.

    Attributes:
        pid: The process, which for host work is the one that the thread belongs to.
        device, stream: The GPU's number or HOST, and the stream's number or -1.
        is_annotation: Whether the track's intervals are marks, outside the call tree.
        is_xla_stream: Whether only the event names distinguish kernels from copies.
    """

    def __init__(self, path: str, events: EventList, is_perfgrove: bool) -> None:
        table = events.tracks
        self.pid, self.tid, self.category = (table[key].to_numpy(copy=True) for key in ("pid", "tid", "cat"))
        self.process_names, thread_names = _parse_metadata_names(events)
        self.lane = _format_thread_lanes(self.pid, self.tid, thread_names)
        self.device, self.stream = parse_ids(table["device"]), parse_ids(table["stream"])
        self.is_annotation, self.is_xla_stream = np.zeros((2, len(table)), bool)
        self.is_kineto = not is_perfgrove and _is_kineto_trace(events.header, self.category)
        self.notes: list[Note] = []
        is_gpu = match_any(self.category, _GPU_WORK_CATEGORIES) & ((self.device >= 0) | (self.stream >= 0))
        if not is_perfgrove:
            self.is_annotation |= match_any(self.category, _ANNOTATION_CATEGORIES)
            if self.is_kineto:
                is_gpu = self._classify_kineto_tracks(path, events)
            is_gpu = is_gpu | match_any(self.tid, _CALIPER_GPU_THREADS) | self._classify_gpu_processes(path)
        self.category[is_gpu] = map_unique(self.category[is_gpu], classify_gpu_activity)
        self.device = np.where(is_gpu, np.maximum(self.device, 0), HOST)
        if not is_perfgrove:
            self.lane[is_gpu] = format_gpu_lanes(self.device[is_gpu], "stream", self.stream[is_gpu])

    def _classify_kineto_tracks(self, path: str, events: EventList) -> Mask:
        """Return the mask of GPU work. Kineto's `pid` is a process id on the host, and otherwise a device."""
        is_gpu = match_any(self.category, _GPU_WORK_CATEGORIES)
        # XPU activities have no `stream` argument: their `tid` is the SYCL queue.
        self.device = np.where(self.device >= 0, self.device, parse_ids(self.pid))
        self.stream = np.where(self.stream >= 0, self.stream, parse_ids(self.tid))

        is_host = match_any(self.category, _KINETO_HOST_CATEGORIES)
        # The Python tracer has no ids for a thread that started before profiling and ran no operator.
        has_no_ids = (self.category == PYTHON_CATEGORY) & (self.pid == "0") & (self.tid == "0")
        host_pids = pd.unique(self.pid[is_host & ~has_no_ids])
        is_unknown = match_any(events.tracks["ph"], "XBE") & ~(is_host | is_gpu | self.is_annotation)
        if len(host_pids):
            self.pid[has_no_ids], self.lane[has_no_ids] = host_pids[0], "unidentified threads"
            is_unknown &= ~match_any(self.pid, host_pids)
        else:
            is_unknown &= match_any(self.pid, self.pid[is_gpu])
        if is_unknown.any():
            self.is_annotation |= is_unknown
            text = (
                f"{path}: kept {format_count(int(is_unknown[events.track].sum()), 'event')} of category "
                f"{format_list(sorted(map(repr, set(self.category[is_unknown]))))} as marks, outside the "
                "profile: they are not known to be host or GPU work."
            )
            self.notes.append(Note("unknown-event-categories", text))
        return is_gpu

    def _classify_gpu_processes(self, path: str) -> Mask:
        """Return the mask of the GPU work that is identified by the name of its process."""
        is_gpu = self.pid == LEGACY_GPU_PID
        self.device[is_gpu], self.category[is_gpu] = parse_ids(self.tid[is_gpu]), KERNEL
        device_names = {}
        for row, pid in enumerate(self.pid):
            if device := _XLA_DEVICE.search(self.process_names.get(pid, "")):
                device_names[pid] = device[0]
                # The other threads of a device, such as `XLA Ops` and `Steps`, are derived from the streams.
                if stream := _XLA_STREAM.match(self.lane[row]):
                    self.device[row], self.stream[row] = int(device[1]), int(stream[1])
                    self.category[row], self.is_xla_stream[row] = KERNEL, True
                else:
                    self.is_annotation[row] = True
        # A TPU has no streams.
        if pids := device_names.keys() - set(self.pid[self.is_xla_stream]):
            text = (
                f"{path}: {format_list(sorted(device_names[pid] for pid in pids))} has no `Stream #` thread, "
                "so its events are marks and it has no GPU time."
            )
            self.notes.append(Note("device-without-streams", text))
        return is_gpu | self.is_xla_stream


def classify_xla_operation(name: str) -> str:
    return COPY if name.startswith("Memcpy") else FILL if name.startswith("Memset") else KERNEL


def _is_kineto_trace(header: dict[str, Any], categories: np.ndarray) -> bool:
    return "deviceProperties" in header or bool(
        match_any(categories, _KINETO_HOST_CATEGORIES).any()
        and ("schemaVersion" in header or match_any(categories, ("cpu_op", "cuda_runtime")).any())
    )


def _parse_metadata_names(events: EventList) -> tuple[dict[str, str], dict[tuple[str, str], str]]:
    """Return the names of the processes by `pid`, and of the threads by `pid` and `tid`."""
    process_names, thread_names = {}, {}
    phase, pid, tid = (events.tracks[key].to_numpy() for key in ("ph", "pid", "tid"))
    for row in np.flatnonzero((phase == "M")[events.track]).tolist():
        track, event_name = events.track[row], events.names[events.name_code[row]]
        name = format_label(events.untyped_arguments.get(row, {}).get("name"))
        if event_name == "process_name" and name.strip():
            process_names[pid[track]] = name
        elif event_name == "thread_name" and name.strip():
            thread_names[pid[track], tid[track]] = name.strip()
    return process_names, thread_names


def _format_thread_lanes(
    pids: np.ndarray, tids: np.ndarray, thread_names: dict[tuple[str, str], str]
) -> np.ndarray:
    name_counts = Counter((pid, name) for (pid, _), name in thread_names.items())
    lanes = []
    for pid, tid in zip(pids, tids, strict=True):
        name = thread_names.get((pid, tid), f"thread {tid}".strip())
        lanes.append(f"{name} {tid}" if name_counts[pid, name] > 1 else name)
    return np.array(lanes, object)
