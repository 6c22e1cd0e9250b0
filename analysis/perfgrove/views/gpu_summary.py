"""The GPU summary of a trace: compute, communication, copies, idle time, kernels and launch latency."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, build_unknown_name_error, format_count
from perfgrove.model.path_syntax import escape_name
from perfgrove.model.result import Result
from perfgrove.model.trace.communication import COLLECTIVE_KERNEL_PATTERN
from perfgrove.model.trace.trace import BARRIER, COPY, FILL, HOST, KERNEL, Trace
from perfgrove.utils.arrays import divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity, shorten_name
from perfgrove.views.gpu_breakdown import TIME_PARTS, summarize_devices, summarize_streams

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

LAUNCH_CATEGORIES = (
    *("cuda_runtime", "cuda_driver", "hip_runtime", "hsa_runtime", "xpu_runtime", "xpu_driver"),
    *("privateuse1_runtime", "privateuse1_driver", "Runtime", "cupti.runtimeAPI", "rocm.api"),
)
"""Categories of GPU runtime API calls. Launch latency is undefined for any other parent span."""
Grouping = Literal["kernel", "gpu", "stream"]

_KIND_OF_CATEGORY = {KERNEL: "kernel", COPY: "copy", FILL: "fill"}
_MAX_ROWS_PER_KIND = 15
_MAX_REPORTED_DEVICES = 2
_MAX_PLOTTED_DEVICES = 64
_TIME_COLUMNS = (
    "time",
    "mean",
    "max",
    "latency",
    "busy",
    "idle",
    "communication",
    "kernel_time",
    "copy_time",
)
_UNITS = {
    **dict.fromkeys((*_TIME_COLUMNS, *TIME_PARTS), "s"),
    **dict.fromkeys(("share", "utilization", "overlap"), "%"),
    **{"bytes": "B", "bytes_copied": "B", "bandwidth": "B/s"},
}
_HIDDEN_COLUMNS = {
    "kernel": ["name", "max"],
    "gpu": ["busy", "kernels", "kernel_time", "copies", "copy_time", "bytes_copied", "latency"],
    "stream": ["device"],
}
_PART_COLOURS = ("#2f6db3", "#d9662b", "#2a9d6f", "#8b939c", "#b49bd1", "#c9ced4", "#e6dcb8")


@dataclass(eq=False, repr=False, kw_only=True)
class GpuSummary(Result):
    """The result of `Trace.gpu_summary`. By default its `table` has one row per kernel or copy.

    Attributes:
        kernels: One row per kernel, copy or fill name.
        devices: One row per rank and GPU, with its compute, communication, copy and idle time.
        streams: One row per stream, with its busy time and the causes of its idle time.
    """

    kernels: pd.DataFrame
    devices: pd.DataFrame
    streams: pd.DataFrame

    def plot(self, top: int = _MAX_ROWS_PER_KIND) -> Figure:
        """Draw the GPU time of each kernel and copy as a bar chart.

        Args:
            top: The number of bars, largest first.

        Returns:
            A plotly figure.

        Raises:
            PerfgroveError: If an option is unknown.
        """
        from perfgrove.render.charts.bars import draw_value_bars

        bars = pd.DataFrame({"path": self.kernels["path"], "value": self.kernels["time"], "series": ""})
        return draw_value_bars(bars, "GPU time by kernel and copy", "GPU time", "s", top)

    def plot_breakdown(self) -> Figure:
        """Draw each GPU's time as a bar of compute, communication, copies and the causes of idle time.

        Returns:
            A plotly figure of up to 64 GPUs.
        """
        from perfgrove.render.charts.stacked_bars import draw_stacked_bars

        devices = self.devices.head(_MAX_PLOTTED_DEVICES)
        labels = "GPU " + devices["device"].astype(str)
        if self.devices["rank"].nunique() > 1:
            labels = "rank " + devices["rank"].astype(str) + ", " + labels
        parts = devices[list(TIME_PARTS)].rename(columns=TIME_PARTS).set_axis(labels)
        subtitle = "Exposed time is not overlapped by compute"
        if len(devices) < len(self.devices):
            subtitle += f"; the first {len(devices)} of {len(self.devices):,} GPUs"
        return draw_stacked_bars(parts, _PART_COLOURS, "GPU time breakdown", "time", "s", subtitle)


def summarize_gpu(trace: Trace, by: Grouping = "kernel") -> GpuSummary:
    if by not in get_args(Grouping):
        raise build_unknown_name_error("grouping", by, get_args(Grouping))
    operations = _get_gpu_operations(trace)
    kernels, devices = _summarize_kernels(operations), summarize_devices(operations, trace.limits)
    streams = summarize_streams(operations)
    table = {"kernel": kernels, "gpu": devices, "stream": streams}[by]
    hidden = [*_HIDDEN_COLUMNS[by], *(name for name in table.columns if table[name].isna().all())]
    hidden += [name for name in (*TIME_PARTS, "communication") if name in table and not table[name].any()]
    return GpuSummary(
        title=f"GPU summary: {format_count(len(operations), 'operation')} "
        f"on {format_count(len(devices), 'GPU')}, {'summed' if by == 'kernel' else f'by {by}'}",
        table=table,
        kernels=kernels,
        devices=devices,
        streams=streams,
        findings=[*_describe_devices(trace, devices), *_describe_operations(operations, kernels, devices)],
        notes=[*_build_notes(trace, operations, by), *trace.notes],
        units={name: unit for name, unit in _UNITS.items() if name in table},
        hidden=hidden,
        shown=(table.groupby("kind").cumcount() < _MAX_ROWS_PER_KIND).to_numpy() if by == "kernel" else None,
    )


def _summarize_kernels(operations: pd.DataFrame) -> pd.DataFrame:
    table = (
        operations.groupby(["kind", "name"], sort=False)
        .agg(
            calls=("duration", "size"),
            time=("duration", "sum"),
            mean=("duration", "mean"),
            max=("duration", "max"),
            latency=("latency", "median"),
            bytes=("bytes", "sum"),
            sized_count=("bytes", "count"),
        )
        .reset_index()
        .sort_values("time", ascending=False, kind="stable", ignore_index=True)
    )
    table["bytes"] = table["bytes"].where(table.pop("sized_count") == table["calls"])
    table.insert(4, "share", divide_or_nan(table["time"], table["time"].sum()))
    table["bandwidth"] = divide_or_nan(table["bytes"], table["time"])
    table.insert(0, "path", table["name"].map(escape_name))
    return table


def _build_notes(trace: Trace, operations: pd.DataFrame, by: Grouping) -> list[Note]:
    notes = []
    if trace.limits is None or by == "stream":
        subject = "stream" if by == "stream" else "GPU"
        text = f"Idle time is counted between a {subject}'s first and last operation."
        notes.append(Note("gpu-idle-interval", text))
    if unknown_count := int(operations["latency"].isna().sum()):
        notes.append(
            Note(
                "launch-latency-unknown",
                f"No launching call is recorded for {unknown_count:,} of "
                f"{format_count(len(operations), 'operation')}, "
                "so their latency is unknown.",
            )
        )
    return notes


def _get_gpu_operations(trace: Trace) -> pd.DataFrame:
    spans = trace.spans
    operations = spans[(spans["device"] != HOST) & (spans["category"] != BARRIER)]
    if operations.empty:
        raise NotApplicableError(
            "this trace holds no GPU work. Record it with `nsys profile`, `rocprofv3 --kernel-trace` "
            "or Caliper's event-trace with cuda.activities or rocm.activities"
        )
    launch = spans.iloc[operations["parent"].to_numpy()]
    latency = operations["start"].to_numpy() - launch["start"].to_numpy()
    has_launch_call = (operations["parent"].to_numpy() >= 0) & launch["category"].isin(
        LAUNCH_CATEGORIES
    ).to_numpy()
    # A call that blocks has submitted its operation by the time that this starts.
    submitted = np.where(has_launch_call, (launch["start"] + launch["duration"]).to_numpy(), np.nan)
    if trace.limits:
        has_launch_call = has_launch_call & (launch["start"].to_numpy() > trace.limits[0])
    name_codes, names = pd.factorize(operations["name"])
    is_collective = np.array([bool(re.match(COLLECTIVE_KERNEL_PATTERN, name)) for name in names])
    is_communication = is_collective[name_codes] & (operations["category"] == KERNEL).to_numpy()
    # Operations that overlap on one stream are on lanes such as `GPU 0 stream 7 (2)`.
    lane_codes, lanes = pd.factorize(operations["lane"])
    return operations.assign(
        kind=operations["category"].map(_KIND_OF_CATEGORY).mask(is_communication, "communication"),
        is_communication=is_communication,
        stream=np.array([re.sub(r" \(\d+\)$", "", lane) for lane in lanes], object)[lane_codes],
        end=operations["start"] + operations["duration"],
        submitted=submitted,
        latency=np.where(has_launch_call & (latency >= 0), latency, np.nan),
    )


def _describe_devices(trace: Trace, devices: pd.DataFrame) -> list[str]:
    """Describe every GPU or, if there are more than two, their mean and the least busy one."""

    def get_label(gpu: dict[Any, Any]) -> str:
        process_text = f" of {trace.processes[gpu['rank']]}" if len(trace.processes) > 1 else ""
        return f"GPU {gpu['device']}{process_text}"

    if len(devices) <= _MAX_REPORTED_DEVICES:
        return [line for gpu in devices.to_dict("records") for line in _describe_device(get_label(gpu), gpu)]
    mean_gpu = devices.mean().to_dict()
    (least_busy,) = devices.sort_values("utilization").head(1).to_dict("records")
    return [
        *_describe_device(f"The mean of {len(devices):,} GPUs", mean_gpu),
        f"The least busy is {get_label(least_busy)}, at {format_quantity(least_busy['utilization'], '%')}.",
    ]


def _describe_device(label: str, gpu: dict[Any, Any]) -> list[str]:
    def format_parts(*names: str) -> str:
        return ", ".join(
            f"{format_quantity(gpu[name], 's')} {TIME_PARTS[name].removeprefix('idle: ')}"
            for name in names
            if gpu[name] > 0
        )

    utilization = float(divide_or_nan(gpu["busy"], gpu["busy"] + gpu["idle"]))
    findings = [
        f"{label} is busy for {format_quantity(gpu['busy'], 's')} ({format_quantity(utilization, '%')}) "
        f"and idle for {format_quantity(gpu['idle'], 's')}."
    ]
    if gpu["exposed_communication"] + gpu["exposed_copy"] > 0:
        findings.append(f"Busy: {format_parts('compute', 'exposed_communication', 'exposed_copy')}.")
    if gpu["idle_unknown"] < gpu["idle"]:
        findings.append(f"Idle: {format_parts('idle_host', 'idle_stream', 'idle_latency', 'idle_unknown')}.")
    if gpu["communication"] > 0:
        overlap = max(1 - gpu["exposed_communication"] / gpu["communication"], 0)
        findings.append(
            f"Communication takes {format_quantity(gpu['communication'], 's')}, "
            f"of which {format_quantity(overlap, '%')} overlaps compute."
        )
    return findings


def _describe_operations(operations: pd.DataFrame, table: pd.DataFrame, devices: pd.DataFrame) -> list[str]:
    findings = []
    for top_kernel in table[table["kind"] == "kernel"].head(1).to_dict("records"):
        findings.append(
            f"{shorten_name(top_kernel['name'], 70)} is the top compute kernel: "
            f"{format_quantity(top_kernel['time'], 's')} in "
            f"{format_count(top_kernel['calls'], 'call')}, "
            f"{format_quantity(top_kernel['share'], '%')} of GPU time."
        )
    if copy_count := devices["copies"].sum():
        byte_count = devices["bytes_copied"].sum(skipna=False)
        size_text = "" if pd.isna(byte_count) else f" for {format_quantity(byte_count, 'B')}"
        count_text = "1 copy takes" if copy_count == 1 else f"{copy_count:,} copies take"
        findings.append(f"{count_text} {format_quantity(devices['copy_time'].sum(), 's')}{size_text}.")
    latency = operations.loc[operations["category"] == KERNEL, "latency"].dropna()
    if len(latency):
        findings.append(
            f"The median launch latency of a kernel is "
            f"{format_quantity(latency.median(), 's')} "
            f"(from the start of its launch call); the maximum is {format_quantity(latency.max(), 's')}."
        )
    return findings
