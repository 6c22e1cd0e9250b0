"""Roofline analysis: each kernel's limiting roof, its utilization, and the time to gain at that roof."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import (
    NotApplicableError,
    PerfgroveError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.reduction import build_outside_time_notes
from perfgrove.model.result import Result
from perfgrove.model.roofs import FLOAT_PRECISIONS, MEMORY, normalize_precision_name
from perfgrove.model.work_metrics import SIMULATED_LEVELS
from perfgrove.render.kernel_names import format_kernel_name, format_kernel_names
from perfgrove.studies.common.inputs import FrameSource, load_frame
from perfgrove.studies.roofline.bounds import Arithmetic, Traffic, compute_arithmetic, compute_traffic
from perfgrove.studies.roofline.ceilings import Ceilings, RoofsSource, assign_ceilings
from perfgrove.studies.roofline.kernels import Kernels, collect_kernels
from perfgrove.studies.roofline.points import INTERNAL_COLUMNS, build_points
from perfgrove.utils.arrays import Floats
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import NodeSelector, match_node_selector

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_DISPLAYED_KERNELS = 20
"""The number of kernels to display, over all configurations."""

OperationKind = Literal["float", "integer", "mixed", "none"]

_OPERATIONS = {"float": ("flops",), "integer": ("intops",), "mixed": ("flops", "intops"), "none": ()}
_OPERATION_NAMES = {"float": "FLOP", "integer": "INTOP", "mixed": "OP", "none": "OP"}
_UNITS = {
    "flops": "flop",
    "intops": "op",
    "bytes": "B",
    "seconds": "s",
    "gain": "s",
    "utilization": "%",
    "vector_share": "%",
}


@dataclass(eq=False, repr=False, kw_only=True)
class Roofline(Result):
    """The result of `roofline`."""

    _gf: GraphFrame
    _points: pd.DataFrame
    _kernels: Kernels
    _ceilings: Ceilings
    _arithmetic: Arithmetic
    _unit: str

    def plot(
        self,
        *,
        top: int = 500,
        labels: int = 10,
        levels: str | Sequence[str] | None = None,
        node: NodeSelector = None,
        configuration: str | Sequence[str] | None = None,
    ) -> Figure:
        """Draw the roofline chart.

        Args:
            top: The number of kernels to draw, by time.
            labels: The number of those kernels to label.
            levels: The memory levels to draw. By default all or, of many kernels, the limiting one.
            node: The kernels to draw, as a name, a path pattern or a list of them.
            configuration: The labels of the configurations to draw. By default all or, if their points
                are too many to read, the fastest of those with the most kernels.

        Returns:
            Rate against intensity under the roofs, or bars of bandwidth if no kernel has operations.

        Raises:
            NotApplicableError: If the kernels have no times.
            PerfgroveError: If `top` is less than 1, `labels` is negative or a name is unknown.
        """
        from perfgrove.studies.roofline.plot import draw_points

        has_rate = self._points["gbytes_per_s"].notna() | self._points["gops"].notna()
        if not has_rate.any():
            raise NotApplicableError(
                "the chart needs rates, and these kernels have no times. Mark regions in the program, or "
                "count where `perf record` is permitted"
            )
        return draw_points(
            self._points[has_rate],
            self._kernels,
            self._ceilings,
            self._arithmetic,
            self._unit,
            self.title,
            top=top,
            labels=labels,
            levels=levels,
            paths=None if node is None else self._gf.paths[match_node_selector(self._gf, node)].tolist(),
            configuration=configuration,
        )


def roofline(
    gf: FrameSource,
    roofs: RoofsSource = None,
    *,
    operations: OperationKind | None = None,
    precision: str | None = None,
    inclusive: bool = False,
    machines: int | None = None,
    top: int | None = None,
    config: Keys = None,
) -> Roofline:
    """Find each kernel's limiting roof, and rank the kernels by the seconds to gain.

    The table has a row per kernel and memory level. A kernel's first row, marked `limiting`, has the
    roof that it is closest to. Without roofs, there are still intensities and rates.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        roofs: A Roofs or the path of a roofs file. By default the roofs in the profiles themselves.
        operations: What intensity and rate count: float, integer, mixed, or none for bandwidth
            alone. By default float, or integer if flops were not counted.
        precision: The precision of flops for which none is recorded, instead of fp64.
        inclusive: Also include the ancestors of the kernels, each with all the work below it.
        machines: The number of machines with these roofs that the run used, if it is not recorded.
        top: Keep only this many kernels of each configuration.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        The rows of each configuration in descending order of `gain`.

    Raises:
        NotApplicableError: If no region has a time, bytes and the required operation counts.
        PerfgroveError: If an option is invalid, a path cannot be read, or `roofs` do not match the
            kernels' device, memory levels or precision.
    """
    gf = load_frame(gf)
    precision = precision and normalize_precision_name(precision)
    _validate_options(operations, precision, machines=machines, top=top)
    kernels = collect_kernels(gf, inclusive=inclusive, needs_operations=operations != "none", config=config)
    operations = _resolve_operations(kernels, operations)
    ceilings = assign_ceilings(gf, kernels, roofs, machines)
    traffic, arithmetic = compute_traffic(kernels, ceilings), compute_arithmetic(kernels, ceilings, precision)
    points = build_points(
        gf.paths, kernels, ceilings, traffic, arithmetic, _count_operations(kernels, operations)
    )
    groups = kernels.groups
    display_count = top or max(3, _MAX_DISPLAYED_KERNELS // len(groups))
    findings = _build_findings(kernels, points, display_count)
    notes = [*ceilings.notes, *arithmetic.notes, *_build_level_notes(traffic), *kernels.notes]
    if top is not None and (is_below_top := points["position"] >= top).any():
        count = format_count(int(points["limiting"][is_below_top].sum()), "kernel")
        notes.append(Note("rows-below-top", f"Left out: {count} below the top {top}."))
        points = points[~is_below_top].reset_index(drop=True)

    title = _format_title(gf, kernels, ceilings, operations)
    rate = "gops" if operations in ("integer", "mixed") else "gflops"
    dropped_columns = (*INTERNAL_COLUMNS, *["gops"] * (rate != "gops"))
    table = pd.DataFrame({name: points[name] for name in points if name not in dropped_columns}, copy=False)
    if len(groups) > 1:
        table = groups.prepend_keys(table, points["group"].to_numpy())
    has_utilization = points["utilization"].notna().any()
    shown_columns = ["path", "seconds", "intensity", rate, "gbytes_per_s"]
    shown_columns += ["roof", "utilization", "gain"] if has_utilization else ["level"]
    if "vector_share" in points:
        shown_columns += ["vector_share"] + ["flops", "attainable"] * bool(points["seconds"].isna().all())
    shown_columns = [name for name in shown_columns if name in ("path", "roof") or points[name].notna().any()]
    shown_columns += [f"{key} (run)" if f"{key} (run)" in table else key for key in groups.label_keys]

    return Roofline(
        title=title,
        table=table,
        notes=[*notes, *build_outside_time_notes(gf), *gf.notes],
        findings=findings,
        units=_UNITS,
        hidden=[name for name in table if name not in shown_columns],
        shown=(
            (points["limiting"] | (not has_utilization)) & (points["position"] < display_count)
        ).to_numpy(),
        _gf=gf,
        _points=points,
        _kernels=kernels,
        _ceilings=ceilings,
        _arithmetic=arithmetic,
        _unit=_OPERATION_NAMES[operations],
    )


def _validate_options(operations: OperationKind | None, precision: str | None, **counts: int | None) -> None:
    if operations not in (None, *_OPERATIONS):
        raise build_unknown_name_error("kind of operations", operations, _OPERATIONS)
    if precision not in (None, *FLOAT_PRECISIONS):
        raise build_unknown_name_error("precision", precision, FLOAT_PRECISIONS)
    for name, count in counts.items():
        if count is not None and count < 1:
            raise PerfgroveError(f"{name} is a count, so it is at least 1")


def _resolve_operations(kernels: Kernels, operations: OperationKind | None) -> OperationKind:
    if operations is None:
        return "integer" if "intops" in kernels.rows and "flops" not in kernels.rows else "float"
    for name in _OPERATIONS[operations]:
        if name not in kernels.rows:
            raise NotApplicableError(
                f"operations={operations!r} needs {name}, which these runs do not count. Advisor's CSV "
                "and full report have both kinds, as have rocprof-compute and a region table with `intops`"
            )
    return operations


def _count_operations(kernels: Kernels, operations: OperationKind) -> Floats:
    counts = np.array([kernels[name] for name in _OPERATIONS[operations]]).reshape(-1, len(kernels))
    return np.where(np.isnan(counts).all(axis=0), np.nan, np.nansum(counts, axis=0))


def _build_level_notes(traffic: Traffic) -> list[Note]:
    if not (traffic.seconds > 0).any():
        return []
    # CARM is the sum of a GPU's traffic to several levels, and has no roof of its own.
    levels_without_roof = [
        level
        for level, byte_counts, seconds in zip(
            traffic.levels, traffic.bytes.T, traffic.seconds.T, strict=True
        )
        if level != "CARM" and (byte_counts > 0).any() and not (seconds > 0).any()
    ]
    notes = []
    if levels_without_roof:
        text = f"The roofs have no bandwidth for {format_list(levels_without_roof)}, so it sets no limit."
        notes.append(Note("missing-bandwidth-roof", text))
    if traffic.declared[:, :-1].any() or (traffic.declared.any() and traffic.levels[-1] != "DRAM"):
        text = "Kernels whose bytes per rep fit in a cache are compared with the roof of that cache."
        notes.append(Note("cache-resident-kernels", text))
    return notes


def _format_title(gf: GraphFrame, kernels: Kernels, ceilings: Ceilings, operations: OperationKind) -> str:
    heading = {"float": "Roofline", "none": "Bandwidth"}.get(
        operations, f"Roofline of {operations} operations"
    )
    names = list(dict.fromkeys(ceiling.roofs.machine for ceiling in ceilings.distinct if ceiling.roofs))
    groups = kernels.groups
    parts = [
        format_count(len(gf.runs), "run")
        + (f" in {len(groups):,} configurations" if 1 < len(groups) < len(gf.runs) else "")
    ]
    parts += ["mean over repeats"] * int(groups.run_counts.max() > 1)
    parts += ["all ranks' work in the slowest's time"] * int(get_rank_counts(gf.runs).max() > 1)
    parts += ["children included"] * kernels.inclusive
    if SIMULATED_LEVELS in gf.runs:
        parts += [
            f"{levels.replace(', ', ' and ')} bytes simulated"
            for levels in gf.runs[SIMULATED_LEVELS].dropna().unique()
        ]
    parts += [f"roofs of {name}" for name in names if name and len(names) == 1]
    return f"{heading}: {', '.join(parts)}"


def _build_findings(kernels: Kernels, points: pd.DataFrame, display_count: int) -> list[str]:
    """Return the largest gain, the number of kernels per bound, and the advice for the displayed kernels."""
    limits = points[points["limiting"] & points["utilization"].notna()]
    if limits.empty:
        row = points.loc[points["seconds"].fillna(0).idxmax()]
        rate = f"{format_quantity(row['gflops'], 'GFLOP/s')} and " if row["gflops"] > 0 else ""
        bandwidth = format_quantity(row["gbytes_per_s"], "GB/s")
        longest = f"{_format_kernel_label(kernels, row)} takes the longest, at {rate}{bandwidth}."
        advice = _group_advice(points[points["position"] < display_count], "flops")
        return [longest] * bool(row["bytes"] > 0 and row["seconds"] > 0) + advice
    findings = []
    best_row = limits.loc[limits["gain"].fillna(0).idxmax()]
    if best_row["gain"] > 0:
        findings.append(
            f"{_format_kernel_label(kernels, best_row)} has the most to gain: "
            f"{format_quantity(best_row['gain'], 's')} of {format_quantity(best_row['seconds'], 's')}. "
            f"It reaches {format_quantity(best_row['utilization'], '%')} of its limit, "
            f"the {best_row['roof']} roof."
        )
    memory_bound_count, above_roof_count = (
        int((limits["bound"] == MEMORY).sum()),
        int(limits["above_roof"].sum()),
    )
    counts = {
        "memory bound": memory_bound_count,
        "compute bound": len(limits) - memory_bound_count,
        "above their roof": above_roof_count,
    }
    if len(limits) > 1:
        count_text = ", ".join(f"{count:,} {category}" for category, count in counts.items() if count)
        scope = " in all configurations" * (len(kernels.groups) > 1)
        findings.append(f"{len(limits):,} kernels{scope}: {count_text}.")
    displayed, flagged = (
        limits[(limits["position"] < display_count) & ~limits["above_roof"]],
        limits[limits["above_roof"]],
    )
    return [*findings, *_group_advice(displayed, "gain")[:5], *_group_advice(flagged, "seconds")[:2]]


def _format_kernel_label(kernels: Kernels, row: pd.Series) -> str:
    label = kernels.groups.labels[row["group"]]
    return format_kernel_name(row["path"], 50) + (f" ({label})" if label else "")


def _group_advice(limits: pd.DataFrame, sort_column: str) -> list[str]:
    """Return each distinct advice once, with its first kernels in descending order of `sort_column`."""
    lines = []
    ordered = limits[["advice", "path", sort_column]].sort_values(sort_column, ascending=False, kind="stable")
    for advice, paths in ordered.groupby("advice", sort=False)["path"].unique().items():
        suffix = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
        lines.append(f"{advice} ({', '.join(format_kernel_names(paths[:3]))}{suffix}).")
    return lines
