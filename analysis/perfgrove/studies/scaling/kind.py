"""Inference of strong or weak scaling, and the grouping of runs into curves of that kind."""

from __future__ import annotations

import dataclasses
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_count, format_list
from perfgrove.model.design import key_names
from perfgrove.model.design.roles import declare_role
from perfgrove.model.design.series import RunSeries, group_into_series
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers, get_numeric_column
from perfgrove.model.metrics import TIME_INC
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.reduction import reduce_ranks
from perfgrove.utils.arrays import Floats, Groups
from perfgrove.utils.notes import Note

ScalingKind = Literal["strong", "weak"]
SCALING_KINDS: tuple[ScalingKind, ...] = get_args(ScalingKind)

# With constant work per rank, more ranks do not make a run this much faster.
MAX_WEAK_SPEEDUP = 1.5


class KindEvidence(NamedTuple):
    kind: ScalingKind
    reason: str


def infer_scaling_kind(gf: GraphFrame, axis: RunSeries) -> KindEvidence:
    """Return the scaling kind that the metadata or the times imply.

    Raises:
        NotApplicableError: If it is unknown whether the size is that of one rank or of the job.
    """
    evidence = None
    if not key_names.is_size_key(axis.key):
        evidence = _get_declared_kind(gf.runs) or _infer_from_sizes(gf, axis) or _infer_from_times(gf, axis)
    if evidence is None:
        hint = f" {format_list(axis.covarying_keys)} changes with {axis.key}." if axis.covarying_keys else ""
        raise NotApplicableError(
            f"the runs do not say which kind of scaling this is: strong, if the total work is the same at "
            f"all {axis.key}, or weak, if it grows with them.{hint} "
            'Pass --kind strong or kind="strong", or the same with weak'
        )
    return evidence


def require_fixed_work(gf: GraphFrame, axis: RunSeries) -> None:
    """Reject strong scaling where the metadata shows that the work grows."""
    growth_by_key = _compute_size_growth(gf, axis)
    for key, growth in growth_by_key.items():
        if (growth > 1).any():
            raise NotApplicableError(
                f"the problem size grows with {axis.key} ({key}), so this is not strong scaling"
            )
    if _has_size_per_rank(gf, axis) and not any((growth < 1).any() for growth in growth_by_key.values()):
        raise NotApplicableError("the Suite's problem size is per rank, so at one size this is weak scaling")


def find_grid_diagonals(
    gf: GraphFrame, axis: RunSeries, kind: ScalingKind, config: Keys
) -> tuple[GraphFrame, RunSeries, list[Note]]:
    """Regroup a grid of sizes and scales whose rows are not curves of `kind` into the diagonals that are.

    Weak scaling needs a constant size per rank, and strong scaling a constant total size.
    """
    size_keys = [
        key
        for key in axis.series.parameter_keys
        if key_names.is_size_key(key) and key not in axis.covarying_keys and gf.runs[key].nunique() > 1
    ]
    if not size_keys or config is not None or key_names.is_size_key(axis.key):
        return gf, axis, []
    unit = axis.key.removesuffix("s")
    per_rank_keys = [
        key for key in size_keys if key_names.is_per_rank_size_key(key) or _has_size_per_rank(gf, axis)
    ]
    if kind == "strong":
        size_keys = per_rank_keys
    else:
        size_keys = [key for key in size_keys if key not in per_rank_keys]
        # A name such as `size` does not say whether it is the total, but the times do.
        if size_keys and "threads" not in key_names.get_tokens(axis.key) and not _infer_from_times(gf, axis):
            size_keys = [key for key in size_keys if key_names.is_total_size_key(key)]
    if not size_keys:
        return gf, axis, []
    size_keys.sort(key=lambda key: not key_names.is_total_size_key(key))
    size, scale = get_numeric_column(gf.runs, *size_keys), get_numeric_column(gf.runs, axis.key)
    diagonal_key = f"{size_keys[0]} per {unit}" if kind == "weak" else "total size"
    roles = {
        **gf.role_assignments,
        **dict.fromkeys(size_keys, declare_role("derived")),
        diagonal_key: declare_role("parameter"),
    }
    runs = gf.runs.assign(
        **{diagonal_key: cast_to_integers(size / scale if kind == "weak" else size * scale)}
    )
    has_size = size > 0
    regrouped = filter_runs(dataclasses.replace(gf, runs=runs, role_assignments=roles), has_size)
    diagonal_axis = group_into_series(regrouped, axis.key, separating_keys=[diagonal_key])
    if np.bincount(diagonal_axis.series_of_point).max() < 2:
        return gf, axis, []
    meanings = ["the total size", f"the size of one {unit}"][:: 1 if kind == "weak" else -1]
    notes = [
        Note(
            "size-assumed-total" if kind == "weak" else "size-assumed-per-rank",
            f"{size_keys[0]} is taken as {meanings[0]}, so each curve has a constant {diagonal_key}. "
            f"If it is {meanings[1]}, list the parameters with config.",
        )
    ]
    if not has_size.all():
        excluded_runs = format_count(int((~has_size).sum()), "run")
        notes.append(Note("runs-without-size", f"Left out: {excluded_runs} without {size_keys[0]}."))
    return regrouped, diagonal_axis, notes


def _get_declared_kind(runs: pd.DataFrame) -> KindEvidence | None:
    for key in runs.columns:
        if key_names.get_tokens(key) & {"scaling", "scalability"}:
            values = {str(value).lower().removesuffix("scaling").strip(" _-") for value in runs[key].dropna()}
            for kind in SCALING_KINDS:
                if values == {kind}:
                    return KindEvidence(kind, f"the key {key} says so")
    return None


def _has_size_per_rank(gf: GraphFrame, axis: RunSeries) -> bool:
    return axis.key == "ranks" and bool(gf.is_kernel.any())


def _compute_size_growth(gf: GraphFrame, axis: RunSeries) -> dict[str, Floats]:
    """Return, per size key, each point's size over that of the first point of its series."""
    series = Groups(axis.series_of_point)
    first_runs = Groups(axis.points.group_of_run).first_rows
    is_later_point = np.arange(len(first_runs)) != series.first_rows[series.get_ids()]
    growth_by_key = {}
    for key in gf.runs.columns:
        if key != axis.key and key_names.is_size_key(key) and gf.roles[key] in ("parameter", "derived"):
            size = get_numeric_column(gf.runs, key)[first_runs]
            with np.errstate(all="ignore"):
                growth = (size / size[series.first_rows][series.get_ids()])[is_later_point]
            if np.isfinite(growth).any():
                growth_by_key[key] = growth[np.isfinite(growth)]
    return growth_by_key


def _infer_from_sizes(gf: GraphFrame, axis: RunSeries) -> KindEvidence | None:
    growth_by_key = _compute_size_growth(gf, axis)
    for key, growth in growth_by_key.items():
        if (growth > 1).all():
            return KindEvidence("weak", f"{key} grows with {axis.key}")
        if (growth < 1).all():
            return KindEvidence("strong", f"{key} shrinks as {axis.key} grows")
    constant_keys = [key for key, growth in growth_by_key.items() if (growth == 1).all()]
    if _has_size_per_rank(gf, axis):
        return KindEvidence("weak", "the Suite's problem size is per rank")
    for key in constant_keys:
        if key_names.is_total_size_key(key) or "threads" in key_names.get_tokens(axis.key):
            return KindEvidence("strong", f"{key} is the same at all {axis.key}")
        if key_names.is_per_rank_size_key(key):
            return KindEvidence("weak", f"{key} is the same at all {axis.key}")
    return None


def _infer_from_times(gf: GraphFrame, axis: RunSeries) -> KindEvidence | None:
    if TIME_INC not in gf.data:
        return None
    rows = reduce_ranks(gf, [TIME_INC])
    roots = rows[gf.nodes["parent"].to_numpy()[rows["node"]] < 0]
    run_times = np.bincount(roots["run"], np.nan_to_num(roots[TIME_INC]), len(gf.runs))
    times = Groups(axis.points.group_of_run).combine(run_times, "mean")
    series = Groups(axis.series_of_point)
    is_faster = (times[series.first_rows] > MAX_WEAK_SPEEDUP * series.combine(times, "min"))[series.sizes > 1]
    return (
        KindEvidence("strong", f"the time falls steeply with {axis.key}") if is_faster.mean() > 0.5 else None
    )
