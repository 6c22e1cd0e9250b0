"""Derive work and roofs from Nsight Compute's counters."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from perfgrove.errors import format_list
from perfgrove.model.metrics import GPU_TIME
from perfgrove.model.roofs import COMPUTE, MEMORY, Roof, Roofs
from perfgrove.model.work_metrics import MATRIX_FLOPS, format_part_name
from perfgrove.readers.common.kernel_records import GIGA
from perfgrove.readers.nsight_compute.quantities import TRAFFIC_COUNTERS
from perfgrove.readers.nsight_compute.tensor_cores import get_tensor_peaks, sum_tensor_operations
from perfgrove.utils.arrays import Floats, divide_or_nan
from perfgrove.utils.notes import Note

Metrics = Mapping[str, Floats]
"""A value per launch, in base units, keyed by the short names of `find_quantity`."""

_PRECISIONS = {"d": "fp64", "f": "fp32", "h": "fp16"}
# An fp16 instruction operates on a pair of values.
_FLOPS_PER_INSTRUCTION = {
    letter: {f"{letter}add": lanes, f"{letter}mul": lanes, f"{letter}fma": 2 * lanes}
    for letter, lanes in (("d", 1), ("f", 1), ("h", 2))
}
_OPTIONAL_FLOPS_PER_INSTRUCTION = {"f": {"fadd2": 2, "fmul2": 2, "ffma2": 4}}
"""The packed instructions, which only some GPUs have."""


def compute_work(metrics: Metrics, is_volta: bool) -> tuple[dict[str, Floats], list[Note]]:
    """Return `gpu time` and totals per launch (rates, if there is no duration), and notes."""
    seconds = metrics.get("seconds")
    if "cycles" in metrics and "clock" in metrics:
        cycle_seconds = divide_or_nan(metrics["cycles"], metrics["clock"])
        seconds = cycle_seconds if seconds is None else np.where(np.isnan(seconds), cycle_seconds, seconds)
    rates = _compute_rates(metrics)
    work = rates if seconds is None else {name: rate * seconds for name, rate in rates.items()}
    notes = []
    if seconds is not None:
        work |= {GPU_TIME: seconds, **_compute_totals(metrics)}
    elif work or _compute_totals(metrics):
        notes.append(
            Note(
                "launches-without-duration",
                "The launches have no duration: add the metric gpu__time_duration.sum.",
            )
        )
    if missing_counters := _find_missing_counters(metrics, work):
        work = {name: values for name, values in work.items() if not name.startswith("flops")}
        notes.append(
            Note(
                "missing-flop-counters",
                f"The flops are unknown, because the counts of {format_list(missing_counters)} "
                "instructions are missing.",
            )
        )
    matrix_flops = _compute_matrix_flops(metrics, seconds, is_volta)
    if (operations := matrix_flops.pop("int8", None)) is not None:
        work[format_part_name("intops", "int8")] = operations
        work["intops"] = work.get("intops", 0) + operations
    for precision, flops in matrix_flops.items() if not missing_counters else ():
        work[format_part_name(MATRIX_FLOPS, precision)] = flops
        work[format_part_name("flops", precision)] = work.get(format_part_name("flops", precision), 0) + flops
    if not matrix_flops and operations is None and (instructions := np.nansum(metrics.get("tensor", 0))):
        notes.append(
            Note(
                "tensor-instructions-excluded",
                f"The flops exclude {instructions:,.0f} tensor instructions, whose size depends on the GPU. "
                "The metrics sm__ops_path_tensor_src_*.sum count their operations.",
            )
        )
    return work, notes


def _compute_matrix_flops(metrics: Metrics, seconds: Floats | None, is_volta: bool) -> dict[str, Floats]:
    if seconds is not None and (totals := sum_tensor_operations(metrics, "")):
        return totals
    if "clock" in metrics and (per_cycle := sum_tensor_operations(metrics, " per cycle")):
        cycles = metrics["clock"] * (1 if seconds is None else seconds)
        return {precision: flops * cycles for precision, flops in per_cycle.items()}
    return (
        {"fp16": 512 * metrics["tensor"]} if is_volta and seconds is not None and "tensor" in metrics else {}
    )


def _compute_flops(metrics: Metrics, suffix: str) -> dict[str, Floats]:
    columns = {}
    for letter, weights in _FLOPS_PER_INSTRUCTION.items():
        if all(name + suffix in metrics for name in weights):
            weights = weights | _OPTIONAL_FLOPS_PER_INSTRUCTION.get(letter, {})
            columns[format_part_name("flops", _PRECISIONS[letter])] = np.sum(
                [
                    flops * metrics[name + suffix]
                    for name, flops in weights.items()
                    if name + suffix in metrics
                ],
                axis=0,
            )
    return columns


def _find_missing_counters(metrics: Metrics, work: Metrics) -> list[str]:
    """Return the missing instruction counters of each precision that has some of them."""
    missing_counters = []
    for letter, names in _FLOPS_PER_INSTRUCTION.items():
        absent = [name for name in names if name not in metrics]
        if len(absent) < len(names) and format_part_name("flops", _PRECISIONS[letter]) not in work:
            missing_counters += absent
    return missing_counters


def _select_traffic_counter(metrics: Metrics, level: str) -> str:
    """Return the one counter that gives both the traffic and the roof of `level`, if possible."""

    def get_preference(counter: str) -> tuple[bool, bool]:
        return counter in metrics or f"{counter} rate" in metrics, f"{counter} peak" in metrics

    return max(TRAFFIC_COUNTERS[level], key=get_preference)


def _get_memory_traffic(metrics: Metrics, suffix: str) -> dict[str, Floats]:
    traffic = {
        level: metrics.get(_select_traffic_counter(metrics, level) + suffix) for level in TRAFFIC_COUNTERS
    }
    if traffic["DRAM"] is None and {f"dram read{suffix}", f"dram write{suffix}"} <= metrics.keys():
        traffic["DRAM"] = metrics[f"dram read{suffix}"] + metrics[f"dram write{suffix}"]
    return {
        format_part_name("bytes", level): values for level, values in traffic.items() if values is not None
    }


def _compute_totals(metrics: Metrics) -> dict[str, Floats]:
    integer_columns = {"intops": metrics["integer"]} if "integer" in metrics else {}
    return _compute_flops(metrics, "") | integer_columns | _get_memory_traffic(metrics, "")


def _compute_rates(metrics: Metrics) -> dict[str, Floats]:
    clock = metrics.get("smsp clock", metrics.get("clock"))
    flops = (
        {}
        if clock is None
        else {name: per_cycle * clock for name, per_cycle in _compute_flops(metrics, " per cycle").items()}
    )
    return flops | _get_memory_traffic(metrics, " rate")


def build_roofs(metrics: Metrics, seconds: Floats | None, machine: str) -> Roofs | None:
    """Return the theoretical roofs of a roofline section, at the launches' time-weighted mean clock."""
    clock = metrics.get("clock")
    candidates = [
        (
            Roof(COMPUTE, precision, _FLOPS_PER_INSTRUCTION[letter][f"{letter}fma"]),
            metrics.get(f"{letter}fma peak"),
            clock,
        )
        for letter, precision in _PRECISIONS.items()
    ]
    candidates += [
        (Roof(COMPUTE, precision, 1, None, "matrix"), peak, clock)
        for precision, peak in get_tensor_peaks(metrics).items()
    ]
    candidates += [
        (
            Roof(MEMORY, level, 1),
            metrics.get(f"{_select_traffic_counter(metrics, level)} peak"),
            metrics.get(f"{level.lower()} clock"),
        )
        for level in TRAFFIC_COUNTERS
    ]
    roofs = []
    # A candidate's `rate` is the flops or bytes per counted event.
    for roof, per_cycle, frequency in candidates:
        if per_cycle is not None and frequency is not None:
            rate = roof.rate * per_cycle * frequency / GIGA
            weight = np.ones(len(rate)) if seconds is None else seconds
            if (is_valid := (rate > 0) & (weight > 0)).any():
                roofs.append(roof._replace(rate=float(np.average(rate[is_valid], weights=weight[is_valid]))))
    return Roofs(tuple(roofs), machine, "gpu") if roofs else None
