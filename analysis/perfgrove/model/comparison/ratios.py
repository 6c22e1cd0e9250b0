"""Per-node differences and ratios between configurations. Suite kernels are compared per rep."""

from __future__ import annotations

import re

import numpy as np
import pandas as pd

from perfgrove.model.comparison.common_kernels import SUITE_ROOT, build_suite_forest, sum_common_kernels
from perfgrove.model.comparison.messages import build_checksum_note
from perfgrove.model.comparison.ratio_intervals import NoiseOptions, build_interval_columns, summarize_sides
from perfgrove.model.comparison.repetitions import normalize_to_reps
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import REPETITION_KEYS, get_numeric_column
from perfgrove.model.metrics import SECONDS_PER_UNIT, Metric, RunReduction
from perfgrove.model.operations import derived_metrics
from perfgrove.model.operations.expression import Expression
from perfgrove.model.operations.node_groups import filter_rows, format_node_names
from perfgrove.model.reduction import Rank, reduce_groups, reduce_ranks, reduce_repeats
from perfgrove.model.repeat_statistics import OutlierOptions, build_outlier_notes, get_cost_sign
from perfgrove.utils.arrays import (
    Floats,
    Groups,
    Ints,
    Mask,
    compute_group_ids,
    concat_ranges,
    divide_or_nan,
    find_indices,
)
from perfgrove.utils.notes import Note

BOTH, BASELINE_ONLY, CANDIDATE_ONLY = "both", "baseline only", "candidate only"
_SCALES_WITH_REPS_PATTERN = re.compile(r".*\btime\b.*|(elapsed|reps|flops|intops|bytes)( \(.*\))?")
_NOTE_BY_FLAG = {
    "rescaled": ("reps-rescaled", "The reps differ, so times are shown at the baseline's reps"),
    "idle": ("zero-reps", "No ratio for kernels with 0 reps, which did not run"),
    "unknown_work": ("unknown-reps", "No ratio where the reps are unknown and may differ"),
    "partial": ("partial-totals", "These totals cover only the kernels that both sides ran (* in a tree)"),
    "unlike": (
        "incomparable-totals",
        "No ratio for totals over other kernels or other reps; compare their kernels' time",
    ),
}


def compute_run_values(gf: GraphFrame, metric: Metric, rank: Rank = "mean") -> pd.DataFrame:
    """Return one row per node and run: `value`, `per_rep`, `passes`, `reps` and `checksum failed`.

    The last four are NaN except on kernels. `reps` is NaN if the file does not report it, and
    `per_rep` also if `reps` is 0 or `metric` does not scale with the reps.
    """
    rows = reduce_ranks(gf, [metric.name], rank)
    values = rows[metric.name].to_numpy()
    missing = np.full(len(rows), np.nan)
    kernel_columns = {"passes": missing, "reps": missing, "checksum failed": missing}
    if available_names := [name for name in kernel_columns if name in gf.data]:
        reduced = reduce_ranks(gf, available_names, "mean" if isinstance(rank, str) else rank)
        kernel_columns |= {name: reduced[name].to_numpy() for name in available_names}
    per_rep = normalize_to_reps(values, kernel_columns["reps"]) if scales_with_reps(metric) else missing
    return pd.DataFrame(
        {"node": rows["node"], "run": rows["run"], "value": values, "per_rep": per_rep, **kernel_columns},
        copy=False,
    )


def scales_with_reps(metric: Metric) -> bool:
    """Return whether `metric` is proportional to the reps: true of `time / 2`, but not of `time / reps`."""
    if metric.merge != "formula":
        is_count = metric.name.removesuffix(" (inc)") in ("reps", "calls")
        return (metric.is_total or metric.unit in SECONDS_PER_UNIT) and not is_count
    inputs = {
        name: np.sqrt(index + 2) * np.array([1, 2 if _SCALES_WITH_REPS_PATTERN.fullmatch(name) else 1])
        for index, name in enumerate(Expression(metric.source).names)
    }
    single_value, doubled_value = derived_metrics.evaluate_formula(metric, inputs, 2)
    return bool(single_value != 0 and np.isclose(doubled_value, 2 * single_value, atol=0))


def compute_ratios(
    gf: GraphFrame,
    group_of_run: Ints,
    baseline: Ints,
    candidate: Ints,
    metric: Metric,
    rank: Rank = "mean",
    reduce: RunReduction = "mean",
    noise: NoiseOptions | None = None,
) -> pd.DataFrame:
    """Return one row per `pair` and `node` that either side measured, in that order.

    `baseline` and `candidate` give each pair's two groups, and `group_of_run` each run's group. Where a
    kernel's reps differ, the candidate's value is what it would be at the baseline's reps
    (`rescaled`). Inclusive totals above kernels cover only comparable kernels.

    With `noise`, means exclude outliers, and the columns of `build_interval_columns` are added.
    """
    rows = compute_run_values(gf, metric, rank)
    measured_rows = pd.DataFrame(
        {name: column for name, column in rows.items() if name in ("node", "run") or column.count()},
        copy=False,
    )
    means = reduce_groups(measured_rows, group_of_run, reduce, gf, {"value": metric})
    if metric.merge == "formula" and gf.is_kernel.any():
        _rebuild_split_formula(gf, means, metric, group_of_run, rank, reduce)
    keys, baseline_rows, candidate_rows = _align_rows(means, baseline, candidate, len(gf.nodes))

    def take_means(name: str, row_indices: Ints) -> Floats:
        return (
            np.append(means[name].to_numpy(float), np.nan)[row_indices]
            if name in means
            else np.full(len(row_indices), np.nan)
        )

    baseline_values, candidate_values = (
        take_means("value", baseline_rows),
        take_means("value", candidate_rows),
    )
    is_kernel = gf.is_kernel[keys % len(gf.nodes)]
    baseline_reps, candidate_reps = take_means("reps", baseline_rows), take_means("reps", candidate_rows)
    has_zero_reps = (baseline_reps == 0) | (candidate_reps == 0)
    is_rescaled = has_unknown_reps = np.zeros(len(keys), bool)
    is_per_rep = scales_with_reps(metric)
    # Without reps, totals are comparable only between runs with equal repetition flags.
    has_equal_flags = has_equal_repetition_flags(gf.runs, group_of_run, baseline, candidate)[
        keys // len(gf.nodes)
    ]
    if is_kernel.any() and is_per_rep:
        has_reps = (baseline_reps > 0) & (candidate_reps > 0)
        is_rescaled = has_reps & (baseline_reps != candidate_reps)
        baseline_values = _compute_total_at_reps(
            baseline_values, take_means("per_rep", baseline_rows), np.where(has_reps, baseline_reps, np.nan)
        )
        candidate_values = _compute_total_at_reps(
            candidate_values, take_means("per_rep", candidate_rows), np.where(has_reps, baseline_reps, np.nan)
        )
        has_unknown_reps = (
            is_kernel
            & ~has_reps
            & ~has_zero_reps
            & ~has_equal_flags
            & ~np.isnan(baseline_values + candidate_values)
        )
    is_comparable = ~has_zero_reps & ~has_unknown_reps
    status = np.where(np.isnan(candidate_values), 1, np.where(np.isnan(baseline_values), 2, 0))
    is_measured = ~(np.isnan(baseline_values) & np.isnan(candidate_values))
    is_partial = is_incomparable = np.zeros(len(keys), bool)
    is_common = is_kernel & is_comparable & (status == 0)
    statistics = None
    if noise is not None and reduce == "mean":
        target_reps = np.where((baseline_reps > 0) & (candidate_reps > 0) & is_per_rep, baseline_reps, np.nan)
        is_inclusive = metric.merge == "subtree" and rank not in ("min", "max")
        options = OutlierOptions(is_inclusive, 0 if noise.keep_outliers else get_cost_sign(metric))
        statistics = summarize_sides(
            gf, rows, group_of_run, (baseline, candidate), keys, target_reps, is_kernel, is_common, options
        )
    if statistics is not None:
        baseline_values, candidate_values = (
            baseline_values - statistics[0].outlier_excess,
            candidate_values - statistics[1].outlier_excess,
        )
    if is_from_suite(gf):
        covers_kernels = np.zeros(len(keys), bool)
        if is_kernel.any():
            forest = build_suite_forest(gf.nodes, keys, is_kernel)
            covers_kernels = forest.compute_inclusive(is_kernel.astype(float)) > 0
            if metric.scope == "inclusive":
                baseline_values, candidate_values, is_partial, is_incomparable = sum_common_kernels(
                    forest,
                    is_kernel,
                    is_common,
                    is_rescaled,
                    baseline_values,
                    candidate_values,
                    metric.is_total,
                )
        # A selection or a tree of callers can hold the kernels' time without the kernels.
        is_incomparable = is_incomparable | (
            is_per_rep & ~covers_kernels & ~has_equal_flags & (status == 0) & is_measured
        )
    is_comparable &= ~is_incomparable

    table = pd.DataFrame(
        {
            "pair": keys // len(gf.nodes),
            "node": keys % len(gf.nodes),
            "baseline": baseline_values,
            "candidate": candidate_values,
            "delta": np.where(is_comparable, candidate_values - baseline_values, np.nan),
            "ratio": np.where(is_comparable, divide_or_nan(candidate_values, baseline_values), np.nan),
            "status": np.array([BOTH, BASELINE_ONLY, CANDIDATE_ONLY], object)[status],
            "n_baseline": np.nan_to_num(take_means("n", baseline_rows)).astype(int),
            "n_candidate": np.nan_to_num(take_means("n", candidate_rows)).astype(int),
            "reps": baseline_reps,
            "kernel": is_kernel,
            "rescaled": is_rescaled,
            "idle": has_zero_reps,
            "unknown_work": has_unknown_reps,
            "partial": is_partial,
            "unlike": is_incomparable,
            "wrong_checksum": (take_means("checksum failed", baseline_rows) > 0)
            | (take_means("checksum failed", candidate_rows) > 0),
        },
        copy=False,
    )
    if noise is not None:
        table = table.assign(**build_interval_columns(table, statistics, noise.confidence))
    return filter_rows(table, is_measured)


def is_from_suite(gf: GraphFrame) -> bool:
    """Return whether the runs are from a benchmark suite, so that the metadata `passes` is not user-defined.

    A tree of callers has lost the metric `passes`, but not the Suite's root or reps.
    """
    if "passes" in gf.data:
        return True
    return "passes" in gf.runs and ("reps" in gf.data or bool((gf.nodes["name"] == SUITE_ROOT).any()))


def _rebuild_split_formula(
    gf: GraphFrame, means: pd.DataFrame, metric: Metric, group_of_run: Ints, rank: Rank, reduce: RunReduction
) -> None:
    """Set `value` in `means`, for the groups of a split suite, from the formula's summed inputs."""
    is_split = means["n"].to_numpy() < reduce_groups(reduce_ranks(gf, [], rank), group_of_run)["n"].to_numpy()
    if is_split.any() and "value" in means:
        rebuilt = reduce_repeats(gf, [metric.name], group_of_run, rank, reduce)[metric.name]
        means["value"] = means["value"].mask(is_split, rebuilt)


def build_ratio_warnings(gf: GraphFrame, rows: pd.DataFrame) -> list[Note]:
    """Return one note for each flag that is set in `rows`, a table from `compute_ratios`."""
    notes: list[Note] = []
    if rows["wrong_checksum"].any():
        notes.append(build_checksum_note(format_node_names(gf, rows["node"][rows["wrong_checksum"]])))
    notes += [
        Note(code, f"{text}: {format_node_names(gf, rows['node'][rows[flag]])}.")
        for flag, (code, text) in _NOTE_BY_FLAG.items()
        if rows[flag].any()
    ]
    if "outliers" in rows:
        notes += build_outlier_notes(gf, rows["node"].to_numpy(), rows["outliers"].to_numpy())
    return notes


def _compute_total_at_reps(total: Floats, per_rep: Floats, reps: Floats) -> Floats:
    """Return the mean `per_rep` times `reps`, or `total` where that is NaN or equal up to rounding."""
    scaled = per_rep * reps
    return np.where(np.abs(scaled - total) > 1e-12 * np.abs(total), scaled, total)


def has_equal_repetition_flags(
    runs: pd.DataFrame, group_of_run: Ints, baseline: Ints, candidate: Ints
) -> Mask:
    """Return, per pair, whether both sides ran with the same flags for passes and reps."""
    flags = compute_group_ids(*(np.nan_to_num(get_numeric_column(runs, key)) for key in REPETITION_KEYS))[0]
    group_flags = Groups(group_of_run).combine(flags.astype(float), "constant")
    return group_flags[baseline] == group_flags[candidate]


def _align_rows(
    means: pd.DataFrame, baseline: Ints, candidate: Ints, node_count: int
) -> tuple[Ints, Ints, Ints]:
    """Return the keys `pair * node_count + node` of either side, and each side's row of `means` or -1."""
    group, node = means["group"].to_numpy(), means["node"].to_numpy()
    keys, rows = [], []
    for side in (baseline, candidate):
        starts = np.searchsorted(group, side)
        sizes = np.searchsorted(group, side, "right") - starts
        rows.append(concat_ranges(starts, sizes))
        keys.append(np.repeat(np.arange(len(side)), sizes) * node_count + node[rows[-1]])
    all_keys = keys[0] if np.array_equal(*keys) else Groups(np.concatenate(keys)).keys
    baseline_rows, candidate_rows = (
        np.append(side_rows, -1)[find_indices(side_keys, all_keys)]
        for side_keys, side_rows in zip(keys, rows, strict=True)
    )
    return all_keys, baseline_rows, candidate_rows
