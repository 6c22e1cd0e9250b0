"""Infer the metric of each column of a Hatchet or Thicket table, which declares nearly all as exclusive."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.model.metrics import (
    GPU_TIME,
    ROW_KEYS,
    SECONDS_PER_UNIT,
    STANDARD_METRICS,
    TIME,
    TIME_INC,
    TIME_SHARE,
    Metric,
    Scope,
)
from perfgrove.readers.common.caliper_attributes import Attribute, interpret_attributes
from perfgrove.readers.common.rajaperf_runs import REPS, is_kernel_constant
from perfgrove.readers.hatchet.export_info import EXCLUSIVE_TIME, read_export_info
from perfgrove.readers.hatchet.graph_table import GraphTable
from perfgrove.utils.arrays import Floats
from perfgrove.utils.notes import Note

_NON_METRIC_COLUMNS = {
    *ROW_KEYS,
    "thread",
    "nid",
    "line",
    "end_line",
    "pid",
    "_hatchet_nid",
    "_missing_node",
    "Node order",
}
_STATISTIC = re.compile(
    r"^(min|max|avg|mean|stddev|sqr)\b|\((min|max|avg|total)\)|^total time|%|_(mean|std|var)$", re.I
)
_MAX_PLAUSIBLE_SECONDS = 1e6
_ALIASES = {
    "Avg time/rank": TIME_INC,
    "Min time/rank": f"{TIME_INC} min",
    "Max time/rank": f"{TIME_INC} max",
    "Avg time/rank (exc)": TIME,
    "Min time/rank (exc)": f"{TIME} min",
    "Max time/rank (exc)": f"{TIME} max",
    "time (gpu)": GPU_TIME,
    "Avg GPU Time/rank": f"{GPU_TIME} (inc)",
    "Calls/rank (avg)": "calls",
    "Calls": "calls",
    "numcalls": "calls",
    "sum.wall_clock": TIME,
}
_TOTAL_COLUMNS = {
    f"{GPU_TIME} (inc)": "Total GPU Time",
    TIME_INC: "Total time",
    TIME: "Total time (exc)",
    "calls": "Calls (total)",
}


class MetricColumns(NamedTuple):
    values: dict[str, Floats]
    metrics: dict[str, Metric]
    notes: list[Note]
    is_exported: bool


def read_columns(graph: GraphTable, time_unit: str | None, rank_counts: Floats) -> MetricColumns:
    """Return the numeric columns and their metrics, including standard ones. `rank_counts` is per row."""
    table = graph.table
    values = {
        str(name): column.to_numpy(float, na_value=np.nan)
        for name, column in table.infer_objects().items()
        if column.dtype.kind in "iuf"
        and name not in _NON_METRIC_COLUMNS
        and "aggregate.slot" not in str(name)
    }
    for name in {TIME, TIME_INC}.intersection(table.columns) - values.keys():
        if table[name].notna().any():
            raise PerfgroveError(f"{name} holds non-numeric values")
    if not values:
        raise PerfgroveError("the table holds no numeric metric")
    if all(name.endswith("_mean") for name in values):  # Thicket's `groupby(...).agg(np.mean)`
        values = {name.removesuffix("_mean"): column for name, column in values.items()}
    export_info = read_export_info(table)
    exported_metrics = export_info.metrics
    new_names = {"Reps": REPS} | {column: metric.name for column, metric in exported_metrics.items()}
    for name, metric in exported_metrics.items():
        if metric.name == TIME != name:
            # A squash adds the inclusive forms of both exclusive times, under Hatchet's names for them.
            new_names[f"{name} (inc)"] = TIME_INC
            new_names.setdefault(TIME, f"{TIME} (file)")
    values = {new_names.get(name, name): column for name, column in values.items()}
    metrics = STANDARD_METRICS | {metric.name: metric for metric in exported_metrics.values()}
    metrics |= {name: _infer_metric(graph, name) for name in values if name not in metrics}
    # A squash sums every exclusive column, which is meaningless for constants and maxima.
    for name in list(values):
        base_metric = metrics.get(new_names.get(stem := name.removesuffix(" (inc)"), stem))
        if stem != name and name not in exported_metrics and base_metric and base_metric.merge != "sum":
            del values[name], metrics[name]
    notes = list(export_info.notes)
    if not exported_metrics:
        roots = np.flatnonzero(np.bincount(graph.callee, minlength=len(graph.frames)) == 0)
        if any(graph.frames[root].get("type") == "entry" for root in roots):
            # HPCToolkit repeats a function's exclusive values on its loops and lines.
            values = {name: column for name, column in values.items() if f"{name} (inc)" not in values}
        if EXCLUSIVE_TIME in values:
            # Then `time` is the inclusive one.
            values |= {TIME_INC: values[TIME]} if TIME in values else {}
            values[TIME] = values[EXCLUSIVE_TIME]
        _add_standard_metrics(values, rank_counts)
        notes += _convert_to_seconds(table, values, metrics, time_unit)
    for name in values.keys() & {TIME, TIME_INC}:
        if np.isinf(values[name]).any():
            raise PerfgroveError(f"{name} cannot be infinite")
    return MetricColumns(values, metrics, notes, bool(exported_metrics))


def _infer_metric(graph: GraphTable, name: str) -> Metric:
    base_name = name.removesuffix(" (inc)")
    is_inclusive = base_name != name or name in graph.inclusive_metrics or "inclusive" in name
    scope: Scope = "inclusive" if is_inclusive else "exclusive"
    if is_kernel_constant(base_name):
        return Metric(name, merge="constant" if base_name == name else "none")
    for interpretation in _interpret_caliper_columns([name]):
        return interpretation.metric._replace(name=name)
    if (
        _STATISTIC.search(base_name)
        or "/" in base_name
        or "#" in base_name
        or name not in (*graph.exclusive_metrics, *graph.inclusive_metrics)
    ):
        is_time = "time" in base_name.lower() and bool(_STATISTIC.search(base_name)) and "%" not in base_name
        return Metric(
            name,
            "s" if is_time else "",
            "inclusive" if is_time and "(exc)" not in base_name else scope,
            "none",
        )
    if is_inclusive:
        return Metric(name, "", scope, "subtree", base_name if base_name != name else f"{name} (exc)")
    return Metric(name)


def _interpret_caliper_columns(names: list[str]) -> list[Any]:
    """Interpret columns with raw Caliper names, such as `avg#inclusive#sum#time.duration`."""
    attributes = [Attribute(name) for name in names if "#" in name and not name.endswith(" (inc)")]
    return interpret_attributes(attributes, any(re.match(r"(min|max|avg)#.+#", name) for name in names))


def _add_standard_metrics(values: dict[str, Floats], rank_counts: Floats) -> None:
    """Add to `values` the standard metrics that Hatchet's readers name differently."""
    standard_values = {
        standard_name: values[alias] for alias, standard_name in _ALIASES.items() if alias in values
    }
    for standard_name, total_column in _TOTAL_COLUMNS.items():
        # Caliper averages over the ranks that entered a region; perfgrove averages over all ranks.
        if standard_name in standard_values and total_column in values:
            mean = values[total_column] / rank_counts
            is_lower = (mean < standard_values[standard_name]) & ~np.isclose(
                mean, standard_values[standard_name], rtol=1e-5, atol=1e-6
            )
            standard_values[standard_name] = np.where(is_lower, mean, standard_values[standard_name])
    for interpretation in _interpret_caliper_columns(list(values)):
        name = (
            f"{interpretation.standard_metric} {interpretation.statistic}"
            if interpretation.statistic in ("min", "max")
            else interpretation.standard_metric
        )
        if name in STANDARD_METRICS and interpretation.statistic != "sum":
            standard_values.setdefault(name, values[interpretation.attribute.name] * interpretation.factor)
    has_time = TIME in values or TIME_INC in values
    values |= {
        name: column
        for name, column in standard_values.items()
        if name not in values and not (has_time and name.startswith(TIME))
    }


def _convert_to_seconds(
    table: pd.DataFrame, values: dict[str, Floats], metrics: dict[str, Metric], unit: str | None
) -> list[Note]:
    """Scale `time`, which Hatchet's readers leave in each profiler's own unit."""
    time_names = [name for name in (TIME, TIME_INC) if name in values]
    notes = []
    if unit is None and time_names:
        is_integral = bool((np.nan_to_num(values[time_names[-1]]) % 1 == 0).all())
        if "Subrs" in table or (is_integral and "type" in table and (table["type"] == "PF").any()):
            unit = "us"
            text = "Times are taken as microseconds, which TAU and HPCToolkit write."
            notes.append(Note("time-unit-assumed", text))
        elif (
            is_integral
            and EXCLUSIVE_TIME in values
            and (values[time_names[-1]] > _MAX_PLAUSIBLE_SECONDS).any()
        ):
            unit = "ns"
            text = "Times are large integers, so they are taken as Caliper's nanoseconds."
            notes.append(Note("time-unit-assumed", text))
        elif list(table.columns) == ["module", "name", TIME_INC, TIME]:
            metrics |= {metric.name: metric for metric in (TIME_SHARE, TIME_SHARE.to_inclusive())}
            values[TIME_SHARE.name] = values.pop(TIME) / 100
            del values[TIME_INC]
            return [Note("time-is-share", "A dot file holds shares of the time, not seconds.")]
    if unit is not None and unit not in SECONDS_PER_UNIT:
        raise build_unknown_name_error("time unit", unit, SECONDS_PER_UNIT)
    values |= {name: values[name] * SECONDS_PER_UNIT[unit or "s"] for name in time_names}
    return notes
