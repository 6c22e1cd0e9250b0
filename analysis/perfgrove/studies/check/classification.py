"""Classify each cell with a verdict."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.calltree import mark_ancestors
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import TIME, Metric
from perfgrove.model.reduction import Rank
from perfgrove.statistics import rowwise
from perfgrove.statistics.outliers import MIN_RUNS
from perfgrove.studies.check import verdicts
from perfgrove.studies.check.cells import Cells, build_cells
from perfgrove.studies.check.history_baseline import HistoryBaseline
from perfgrove.studies.check.history_test import run_history_test
from perfgrove.studies.check.outcome import MetricSample, Outcome
from perfgrove.studies.check.policy import MIN_HISTORY_RUNS, NodeLimits, Policy
from perfgrove.studies.check.run_alignment import RunAlignment
from perfgrove.studies.check.two_sample_test import run_two_sample_test
from perfgrove.studies.check.verdicts import CellVerdict
from perfgrove.studies.common.run_sequence import INSTRUCTIONS
from perfgrove.studies.common.sample_matrix import SampleMatrix, build_sample_matrix
from perfgrove.utils.arrays import Groups, Mask, divide_or_nan

_DETERMINISTIC_METRICS = ("calls", "reps", "flops", "intops", "bytes", INSTRUCTIONS)
_RELATIVE_TOLERANCE = 1e-7
# Addresses and the environment move an instruction count by less than this.
_INSTRUCTION_TOLERANCE = 1e-3


@dataclass(frozen=True)
class CheckContext:
    """What the tests of all metrics share. `history` is None if the baseline is repeats of one build."""

    alignment: RunAlignment
    policy: Policy
    limits: NodeLimits
    history: HistoryBaseline | None


class MetricVerdicts(NamedTuple):
    """One metric's verdicts: `cells` by `pair` and `node`, and `overall` by `pair`."""

    cells: pd.DataFrame
    overall: pd.DataFrame


def classify_cells(context: CheckContext, metric: Metric, rank: Rank, family_count: int) -> MetricVerdicts:
    """Test `metric` in every cell. The error rate is divided among `family_count` such calls."""
    alignment, policy, limits, history = context.alignment, context.policy, context.limits, context.history
    gf, split = alignment.sides.gf, alignment.split
    matrix = build_sample_matrix(
        gf,
        metric,
        rank,
        alignment.positions,
        outside_node=alignment.outside_node if (metric.name, rank) == (TIME, "mean") else None,
        count_ranks=rank == "mean",
    )
    start_columns = history.compute_start_columns(alignment, matrix) if history else None
    cells = build_cells(matrix, alignment, limits, policy.noise_floor, start_columns)
    is_resized = _find_changed_constants("ProblemSize", alignment, matrix) & ~cells.is_ignored
    cells.values[is_resized] = np.nan

    tested_values = np.where((cells.values < 0).any(axis=1, keepdims=True), np.nan, cells.values)
    baseline_count, candidate_count = map(rowwise.count_values, np.hsplit(tested_values, [split]))
    has_both_sides = (baseline_count > 0) & (candidate_count > 0)
    is_comparable = has_both_sides & ~alignment.has_identical_runs[matrix.series]
    min_baseline_count, min_candidate_count = (MIN_HISTORY_RUNS, 1) if history else (MIN_RUNS, MIN_RUNS)
    is_testable = (
        is_comparable & (baseline_count >= min_baseline_count) & (candidate_count >= min_candidate_count)
    )
    is_exact = is_comparable & _find_exact_cells(metric, cells, split, is_testable, history is not None)
    has_too_few_runs = has_both_sides & ~is_testable & ~is_exact
    sample = MetricSample(
        alignment, matrix, cells, policy.get_metric_sign(metric), is_exact, is_testable, family_count
    )
    if start_columns is None:
        outcome, aggregates, details = run_two_sample_test(sample, policy.max_detectable)
    else:
        outcome, aggregates, details = run_history_test(sample, start_columns, policy.max_detectable)

    margin = sample.family.margin
    has_wrong_checksum = np.logical_or.reduce(matrix.has_wrong_checksum[:, split:], axis=1)
    is_far_beyond_margin = np.expm1(outcome.change) > 2 * np.expm1(margin)
    # The first condition that holds gives the verdict.
    conditions: dict[CellVerdict, Mask] = {
        verdicts.ACCEPTED: limits.is_accepted[matrix.node] & ~has_wrong_checksum,
        verdicts.IGNORED: cells.is_ignored
        & ((limits.is_ignored & ~limits.is_accepted)[matrix.node] | ~has_wrong_checksum),
        verdicts.WRONG_CHECKSUM: has_wrong_checksum,
        verdicts.MISSING: cells.is_missing,
        verdicts.REGRESSED: outcome.is_regressed,
        verdicts.SUSPECT: outcome.is_flagged | (has_too_few_runs & is_far_beyond_margin),
        verdicts.NEW: cells.is_new,
        verdicts.IMPROVED: outcome.is_improved,
        verdicts.UNCHANGED: (is_testable | is_exact)
        & (np.abs(outcome.change) + outcome.half_width <= margin),
    }
    verdict = np.select(list(conditions.values()), list(conditions), verdicts.INCONCLUSIVE).astype(object)
    if metric.scope == "inclusive":
        is_regressed, is_suspect = verdict == verdicts.REGRESSED, verdict == verdicts.SUSPECT
        is_explained = _find_marked_ancestors(is_regressed, gf, matrix)
        is_explained |= is_suspect & _find_marked_ancestors(is_regressed | is_suspect, gf, matrix)
        verdict[is_explained] = verdicts.INCONCLUSIVE
    if history:
        # A kernel that is a few nights old must not hold up the verdict on the others.
        has_too_few_runs &= alignment.baseline_run_counts[matrix.series] < MIN_HISTORY_RUNS

    measured = (matrix.values[:, :split], matrix.values[:, split:])
    baseline_count, candidate_count = map(rowwise.count_values, measured)
    has_values = baseline_count + candidate_count > 0
    is_tested_as_shown = details[["baseline", "candidate"]].notna().all(axis=1).to_numpy() & ~cells.is_new
    baseline, candidate = (
        np.where(is_tested_as_shown, details[name], rowwise.compute_geometric_mean(side))
        for name, side in zip(("baseline", "candidate"), measured, strict=True)
    )
    ratio = np.where(is_resized, np.nan, divide_or_nan(candidate, baseline))
    frame = pd.DataFrame(
        {
            "pair": matrix.series,
            "node": matrix.node,
            "metric": metric.name,
            "over_ranks": str(rank),
            "verdict": verdict,
            "baseline": baseline,
            "candidate": candidate,
            "added": candidate - np.nan_to_num(baseline),
            "ratio": ratio,
            "low": ratio * np.exp(-outcome.half_width),
            "high": ratio * np.exp(outcome.half_width),
            **{name: details[name].to_numpy() for name in ("q", "error", "outlier_count")},
            "margin": np.where(cells.is_new, np.nan, np.expm1(margin)),
            "detectable": np.where(cells.is_new, np.nan, np.expm1(outcome.detectable)),
            "n_baseline": baseline_count,
            "n_candidate": candidate_count,
            "signed_log_ratio": np.nan_to_num(outcome.change),
            "slow_run_count": outcome.slow_run_counts,
            "zero_run_count": (measured[1] == 0).sum(axis=1),
            "lost_rank_count": cells.lost_rank_counts,
            "is_flagged": outcome.is_flagged,
            "is_drift": outcome.is_drift,
            "is_informative": sample.family.is_informative,
            "is_judged": is_testable | is_exact,
            "is_kernel": matrix.is_kernel,
            "has_too_few_runs": has_too_few_runs,
            "is_resized": is_resized,
            **_find_checksum_problems(alignment, matrix, cells, is_resized),
            "has_negative_values": (cells.values < 0).any(axis=1),
            "has_zero_reps": matrix.is_kernel & ~has_values & (metric.name == TIME),
        }
    )
    is_reported = (has_values & (matrix.is_kernel | matrix.is_region)) | frame["has_zero_reps"]
    return MetricVerdicts(frame[is_reported], _classify_aggregates(sample, aggregates))


def _classify_aggregates(sample: MetricSample, outcome: Outcome) -> pd.DataFrame:
    """Return one verdict per pair, on a call tree's total or a suite's typical kernel."""
    aggregates = sample.build_aggregates(sample.family.logs)
    conditions: dict[CellVerdict, Mask] = {
        verdicts.REGRESSED: outcome.is_regressed,
        verdicts.SUSPECT: outcome.is_flagged,
        verdicts.IMPROVED: outcome.is_improved,
        verdicts.UNCHANGED: aggregates.is_informative
        & (np.abs(outcome.change) + outcome.half_width <= aggregates.margin),
    }
    ratio = np.exp(sample.sign * outcome.change)
    table = {
        "pair": aggregates.series,
        "metric": sample.matrix.metric.name,
        "of": np.where(sample.is_tree, "total", "typical kernel").astype(object),
        "verdict": np.select(list(conditions.values()), list(conditions), verdicts.INCONCLUSIVE).astype(
            object
        ),
        "ratio": ratio,
        "low": ratio * np.exp(-outcome.half_width),
        "high": ratio * np.exp(outcome.half_width),
        "is_flagged": outcome.is_flagged,
        "slow_run_count": outcome.slow_run_counts,
    }
    return pd.DataFrame(table)[~np.isnan(outcome.change)]


def _find_exact_cells(metric: Metric, cells: Cells, split: int, is_testable: Mask, is_history: bool) -> Mask:
    """Return the mask of the deterministic counts, which are compared without a test."""
    if metric.unit == "s" or is_history:
        # A history's counts vary with its commits; the history test adds their noise, if there is any.
        return np.full(len(is_testable), metric.name in _DETERMINISTIC_METRICS)
    sides = [rowwise.summarize_rows(side) for side in np.hsplit(cells.values, [split])]

    def find_varying_rows(tolerance: float) -> Mask:
        return np.any([side.variance > (tolerance * side.mean) ** 2 for side in sides], axis=0)

    if metric.name == INSTRUCTIONS:
        return ~is_testable | ~find_varying_rows(_INSTRUCTION_TOLERANCE)
    is_deterministic = metric.name in _DETERMINISTIC_METRICS or all((side.n > 1).any() for side in sides)
    return np.full(len(is_testable), is_deterministic and not find_varying_rows(1e-12).any())


def _find_checksum_problems(
    alignment: RunAlignment, matrix: SampleMatrix, cells: Cells, is_resized: Mask
) -> dict[str, Mask]:
    """Return the masks of the kernels whose checksum changed, or failed in the baseline."""
    # A checksum also depends on the reps and the problem size.
    has_equal_work = ~_find_changed_constants("reps", alignment, matrix) & ~is_resized
    has_baseline_failure = matrix.has_wrong_checksum[:, : alignment.split].any(axis=1)
    return {
        "has_changed_checksum": _find_changed_constants("checksum", alignment, matrix) & has_equal_work,
        "has_wrong_baseline_checksum": has_baseline_failure & ~cells.is_ignored,
    }


def _find_changed_constants(name: str, alignment: RunAlignment, matrix: SampleMatrix) -> Mask:
    """Return the mask of the kernels whose constant metric `name` differs between the sides."""
    gf = alignment.sides.gf
    reported = np.where(gf.is_kernel[gf.data["node"].to_numpy()], get_numeric_column(gf.data, name), np.nan)
    nodes = Groups(gf.data["node"].to_numpy())
    if not (nodes.combine(reported, "min") < nodes.combine(reported, "max")).any():
        return np.zeros(len(matrix.node), bool)
    values = build_sample_matrix(gf, gf.metric(name), "mean", alignment.positions).values
    baseline_mean, candidate_mean = (
        rowwise.compute_means(values[:, : alignment.split]),
        rowwise.compute_means(values[:, alignment.split :]),
    )
    return matrix.is_kernel & (
        np.abs(baseline_mean - candidate_mean) > _RELATIVE_TOLERANCE * np.abs(baseline_mean)
    )


def _find_marked_ancestors(is_marked: Mask, gf: GraphFrame, matrix: SampleMatrix) -> Mask:
    """Return the mask of the marked rows that have a marked descendant."""
    keys = matrix.forest.keys
    ends = np.searchsorted(keys, keys - matrix.node + gf.subtree_ends[matrix.node])
    return is_marked & mark_ancestors(np.append(is_marked[1:], False), ends - 1)
