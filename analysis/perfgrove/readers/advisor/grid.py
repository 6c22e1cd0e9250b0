"""Parse the grids of Advisor's full report, which are serialized as flat arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import ELAPSED, GPU_TIME, TIME
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.roofs import Roofs
from perfgrove.model.work_metrics import DEVICE, THREADS_USED, format_part_name
from perfgrove.readers.advisor.names import disambiguate_names, estimate_thread_counts, is_transfer
from perfgrove.readers.common.advisor import build_named_roofs, format_export_commands
from perfgrove.readers.common.kernel_records import (
    GIGA,
    build_kernel_frame,
    intern_flat_names,
    transpose_records,
)
from perfgrove.utils.arrays import Floats

_OPERATIONS = {"flops": "fdSelfGFLOPcount", "intops": "fdSelfGINTOPcount"}
_GPU_LEVELS = {"CARM": "fdGpuCarmTotalGb", "SLM": "fdGpuSharedLocalMemoryGb", "L3": "fdGpuL3ShaderMemoryGb"}
_CPU_LEVELS = {
    "L1": "fdSelfL1TransferredGBs",
    "L2": "fdSelfL2GBs",
    "L3": "fdSelfL3GBs",
    "DRAM": "fdSelfDRAMGBs",
}
_FLOATING_POINT = 2


class _Grid:
    """The named top-level rows of a grid. Child rows duplicate their values."""

    def __init__(self, grid: dict[str, Any]) -> None:
        self.fields = grid["columns"][2::4]
        name_index = self._find_value_index("fdFunctionName") or 7
        self.rows = [
            row
            for row, parent in zip(grid["rows"], grid["struct"][::2], strict=True)
            if parent == -1 and row[name_index]
        ]
        self.names = [str(row[name_index]) for row in self.rows]

    def _find_value_index(self, field: str) -> int | None:
        """Return the index of `field` in a row: six leading items, then a text and a value per column."""
        return 7 + 2 * self.fields.index(field) if field in self.fields else None

    def get_numbers(self, field: str) -> Floats:
        index = self._find_value_index(field)
        return np.array(
            [np.nan if index is None or row[index] in ("", None) else row[index] for row in self.rows], float
        )

    def get_work_columns(self, levels: dict[str, str]) -> dict[str, Floats]:
        columns = {name: self.get_numbers(field) * GIGA for name, field in _OPERATIONS.items()}
        for level, field in levels.items():
            if ((gigabytes := self.get_numbers(field)) > 0).any():
                columns[format_part_name("bytes", level)] = gigabytes * GIGA
        return columns


def build_report_frame(path: str, report: dict[str, Any]) -> GraphFrame:
    """Build one run for the GPU kernels and one for the CPU loops, if the report has their work."""
    gpu, cpu = report.get("gpu", report) or {}, report.get("cpu") or {}
    frames = []
    if gpu.get("gpu_bottom_up") and (grid := _Grid(gpu["gpu_bottom_up"])).rows:
        frames.append(_build_gpu_run(path, gpu, grid))
    if cpu.get("bottom_up") and ((grid := _Grid(cpu["bottom_up"])).get_numbers(_CPU_LEVELS["L1"]) > 0).any():
        frames.append(_build_cpu_run(path, grid))
    if not frames:
        raise ReadError(path, f"this Advisor report contains no roofline data. {format_export_commands()}")
    return concat_frames(frames)


def _build_gpu_run(path: str, gpu: dict[str, Any], grid: _Grid) -> GraphFrame:
    template = gpu.get("roofline_data", {}).get("template", {})
    outermost_level = "GTI" if template.get("memoryLevel", "GTIgpu") == "GTIgpu" else "DRAM"
    columns = {
        GPU_TIME: grid.get_numbers("fdGpuElapsedTime"),
        "calls": grid.get_numbers("fdGpuComputeTaskCount"),
    }
    is_kernel = np.array([not is_transfer(name) for name in grid.names])
    work = grid.get_work_columns({**_GPU_LEVELS, outermost_level: "fdGpuMemoryGb"})
    columns |= {name: np.where(is_kernel, values, np.nan) for name, values in work.items()}
    instruction_mixes = gpu.get("operations_maps") or {}
    precision_splits = [
        _split_flops_by_precision(instruction_mixes.get(row[0], []), flops)
        for row, flops in zip(grid.rows, columns["flops"], strict=True)
    ]
    run = {"source": path, DEVICE: "gpu"}
    return build_kernel_frame(
        *intern_flat_names(grid.names),
        columns | transpose_records(precision_splits),
        run,
        roofs=_parse_gpu_roofs(template),
    )


def _split_flops_by_precision(instruction_mix: list[float], flops: float) -> dict[str, float]:
    """Split `flops` by the mix (tuples of operation, type, bits and two counts) if it sums to them."""
    counts: dict[str, float] = {}
    for data_type, bits, count in zip(
        instruction_mix[1::5], instruction_mix[2::5], instruction_mix[3::5], strict=True
    ):
        if data_type == _FLOATING_POINT and bits in (16, 32, 64):
            name = format_part_name("flops", f"fp{bits}")
            counts[name] = counts.get(name, 0) + count * GIGA
    total = sum(counts.values())
    # The mix can include moves. It still determines the precision if there is only one.
    if len(counts) == 1 or (total and abs(total - flops) <= 1e-3 * flops):
        return {name: flops * count / total for name, count in counts.items() if total}
    return {}


def _parse_gpu_roofs(template: dict[str, Any]) -> Roofs | None:
    rates = [
        (roof["name"], 10.0 ** roof["val"], None)
        for roof_set in template.get("roofs", ())
        for roof in roof_set["data"]
    ]
    return build_named_roofs(rates, "gpu") if rates else None


def _build_cpu_run(path: str, grid: _Grid) -> GraphFrame:
    elapsed, time = grid.get_numbers("fdSelfElapsedTime"), grid.get_numbers("fdSelfTime")
    columns = {
        TIME: np.where(np.isnan(time), elapsed, time),
        ELAPSED: elapsed,
        **grid.get_work_columns(_CPU_LEVELS),
    }
    if not np.isnan(time).all():
        columns[THREADS_USED] = estimate_thread_counts(time, elapsed)
    names = disambiguate_names(grid.names, range(1, len(grid.names) + 1))
    return build_kernel_frame(*intern_flat_names(names), columns, {"source": path, DEVICE: "cpu"})
