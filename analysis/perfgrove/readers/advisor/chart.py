"""Parse the points and roofs of Advisor's roofline page. Coordinates are base-10 logarithms."""

from __future__ import annotations

from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import ELAPSED, GPU_TIME, TIME
from perfgrove.model.roofs import Roofs, normalize_level_name
from perfgrove.model.work_metrics import DEVICE, THREADS_USED, format_part_name
from perfgrove.readers.advisor.names import (
    disambiguate_names,
    estimate_thread_counts,
    split_flops_by_precision,
)
from perfgrove.readers.common.advisor import build_named_roofs, format_export_commands
from perfgrove.readers.common.kernel_records import (
    GIGA,
    build_kernel_frame,
    intern_flat_names,
    transpose_records,
)

_OPERATIONS = {"GFLOPS": "flops", "GINTOPS": "intops"}


def build_chart_frame(path: str, page: dict[str, Any]) -> GraphFrame:
    chart = page.get("rooflineData", page)
    if chart.get("withCallstacks") or chart["measureY"] not in _OPERATIONS:
        cause = "this chart shows call stacks or mixed operations, so exclusive counts cannot be derived"
        raise ReadError(path, f"{cause}. {format_export_commands()}")
    is_gpu = "selfTime" not in chart["attrs"]
    # A loop's point includes those of its compiled versions.
    loops = [loop for loop in chart["loops"] if loop.get("parent") is None]
    operations = _OPERATIONS[chart["measureY"]]
    records = {loop["id"]: _parse_loop(loop, operations, is_gpu) for loop in loops}
    for points in (chart, page.get("rooflineAdditionalDataLoopData") or {}):
        for point in points.get("loops", ()):
            for level in _parse_memory_levels(point.get("memoryLevelPref") or points["memoryLevelPref"]):
                if point["id"] in records:
                    records[point["id"]][format_part_name("bytes", level)] = point["selfMem"] * GIGA
    columns = transpose_records([records[loop["id"]] for loop in loops])
    names = [str(loop["name"]) for loop in loops]
    run: dict[str, Any] = {"source": path, DEVICE: "gpu" if is_gpu else "cpu"}
    if not is_gpu and loops:
        names = disambiguate_names(names, [loop["key"] for loop in loops])
        if team_size := page.get("threadsInfo", {}).get("usedNumberOfThreads"):
            run["threads"] = int(team_size)
        columns[THREADS_USED] = estimate_thread_counts(columns[TIME], columns[ELAPSED], run.get("threads"))
        if operations == "flops":
            data_types = [chart.get("loopTypes", {}).get(loop.get("type"), "") for loop in loops]
            columns |= split_flops_by_precision(columns["flops"], data_types)
    return build_kernel_frame(
        *intern_flat_names(names), columns, run, roofs=_parse_roofs(page, chart, run[DEVICE])
    )


def _parse_loop(loop: dict[str, Any], operations: str, is_gpu: bool) -> dict[str, float]:
    seconds = float(loop["selfElapsedTime"])
    times = {GPU_TIME: seconds} if is_gpu else {TIME: float(loop["selfTime"]), ELAPSED: seconds}
    return {**times, operations: 10.0 ** loop.get("y", -np.inf) * seconds * GIGA}


def _parse_memory_levels(label: str) -> list[str]:
    """Split a label such as `L3-DRAM-`: levels with equal traffic share a point. A CPU's CARM is L1."""
    names = filter(None, label.replace("CARM (L1 + NTS)", "L1").split("-"))
    return [normalize_level_name(name.partition(" (")[0]) for name in names]


def _parse_roofs(page: dict[str, Any], chart: dict[str, Any], device: str) -> Roofs | None:
    """Return a GPU's roofs, or a CPU's per thread count under the page's selected strategy."""
    current_roofs = page.get("currentRoofs", {})
    strategy = "rsiSingleThread" if current_roofs.get("useSTRoofsStrategy") else "rsiMultiThread"
    roof_sets = [
        roof_set
        for roof_set in chart.get("allRoofs", ())
        if roof_set["strategyId"] == strategy
        and roof_set.get("packageCount", 0) in (0, current_roofs.get("packageCount"))
    ]
    rates = [
        (roof["name"], 10.0 ** roof["val"], roof_set.get("threadCount"))
        for roof_set in (chart, *roof_sets, current_roofs)
        for roof in roof_set.get("roofs", ())
    ]
    return build_named_roofs(rates, device, _get_machine_name(page.get("summaryInfo", {}))) if rates else None


def _get_machine_name(summary: dict[str, Any]) -> str:
    items = [*summary.get("platformInfo", {}).get("GPU Info", ()), *summary.get("platform", ())]
    name_items = (item for item in items if item.get("title") == "Name" or item.get("caption") == "CPU Name")
    return next((str(item["value"]) for item in name_items if item.get("value")), "")
