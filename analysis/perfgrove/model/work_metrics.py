"""Work metrics: operation counts by precision, and bytes by memory level."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import numpy as np

from perfgrove.model.metrics import STANDARD_METRICS, Metric
from perfgrove.utils.arrays import Floats

THREADS_USED = "threads used"
SELF_ELAPSED = "self elapsed"
"""Exclusive wall-clock seconds, if the tool measures them."""
MATRIX_FLOPS = "matrix flops"
"""`matrix flops (fp16)` is the part of `flops (fp16)` that tensor or matrix units executed."""
PER_SECOND = " per s"
"""The name suffix of work that a file reports only as a rate, without a duration."""
VECTOR_FLOPS, FMA_FLOPS = "vector flops", "fma flops"
"""The parts of `flops` that vector instructions and fused multiply-adds executed. They overlap."""
SIMULATED_LEVELS = "simulated levels"
"""The metadata key that lists the memory levels whose bytes come from a cache simulation: `L2, DRAM`."""

DEVICE, HOSTS = "device", "numhosts"
"""Metadata keys: `cpu` or `gpu`, and the number of machines that a run used."""

_UNITS = {"flops": "flop", MATRIX_FLOPS: "flop", "intops": "op", "bytes": "B"}
_WORK_METRIC_PATTERN = re.compile(rf"({'|'.join(_UNITS)})(?: \((?!inc\))([^()]+)\))?")
_AUXILIARY_METRICS = {
    THREADS_USED: Metric(THREADS_USED, "count", merge="max"),
    SELF_ELAPSED: Metric(SELF_ELAPSED, "s", merge="none"),
}


def format_part_name(total: str, part: str) -> str:
    """Return the metric name of one `part` of `total`: `flops (fp64)`, `bytes (L2)`."""
    return f"{total} ({part})"


def is_work_metric(name: str) -> bool:
    return _WORK_METRIC_PATTERN.fullmatch(name) is not None


def find_part_metrics(names: Iterable[str], total: str) -> dict[str, str]:
    """Return the metrics among `names` that are parts of `total`, keyed by precision or memory level."""
    matches = (_WORK_METRIC_PATTERN.fullmatch(name) for name in names)
    return {match[2]: match[0] for match in matches if match and match[1] == total and match[2]}


def add_total_columns(columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """Return `columns` with `flops` and `intops` raised to at least the sum over their precisions."""
    result = dict(columns)
    for total in ("flops", "intops"):
        if parts := [columns[name] for name in find_part_metrics(columns, total).values()]:
            summed = np.where(np.isnan(parts).all(axis=0), np.nan, np.nansum(parts, axis=0))
            result[total] = np.fmax(columns.get(total, summed), summed)
    return result


def declare_work_metrics(names: Iterable[str]) -> list[Metric]:
    """Return the definitions that `build_frame` needs for the non-standard work metrics among `names`."""
    metrics = []
    for name in names:
        base_name = name.removesuffix(" (inc)").removesuffix(PER_SECOND)
        if name in _AUXILIARY_METRICS:
            metrics.append(_AUXILIARY_METRICS[name])
        elif name not in STANDARD_METRICS and (match := _WORK_METRIC_PATTERN.fullmatch(base_name)):
            metric = Metric(base_name, _UNITS[match[1]])
            if name.endswith(PER_SECOND):
                metric = Metric(name, f"{metric.unit}/s", merge="none")
            metrics.append(metric.to_inclusive() if name.endswith(" (inc)") else metric)
    return metrics
