"""The gate's sensitivity, and the findings and notes that explain its verdict."""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.comparison.messages import build_checksum_note
from perfgrove.model.design.roles import format_role_option
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.metrics import Metric
from perfgrove.model.reduction import Rank
from perfgrove.studies.check import verdicts
from perfgrove.studies.check.classification import CheckContext
from perfgrove.studies.check.permutation_test import (
    FALSE_DISCOVERY_RATE,
    FAMILYWISE_ERROR_RATE,
    POWER_Z_SCORE,
)
from perfgrove.studies.check.policy import RECOMMENDED_RUNS
from perfgrove.studies.common.margins import format_percent
from perfgrove.utils.arrays import Ints
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity, shorten_name


class Sensitivity(NamedTuple):
    """The power of the check in its median cell.

    Attributes:
        detectable: The minimum slowdown that is detected with 80% power, as a fraction.
        runs_needed: The runs per side that detect twice the margin with that power.
    """

    detectable: float | None
    runs_needed: int | None


def select_informative_cells(cells: pd.DataFrame) -> pd.DataFrame:
    """Return the tested cells that are well above the noise floor, or all tested cells if none is."""
    tested = cells[cells["detectable"].notna()]
    return tested[tested["is_informative"]] if tested["is_informative"].any() else tested


def estimate_sensitivity(cells: pd.DataFrame) -> Sensitivity:
    informative = select_informative_cells(cells)
    if informative.empty:
        return Sensitivity(None, None)
    detectable, margin, error, baseline_count, candidate_count = (
        float(np.median(informative[name]))
        for name in ("detectable", "margin", "error", "n_baseline", "n_candidate")
    )
    if not margin or math.isnan(error):
        return Sensitivity(detectable, None)
    harmonic_run_count = 2 / (1 / baseline_count + 1 / candidate_count)
    # The slowdown must be significant against zero among all cells, and against the margin alone.
    slowdown, compute_normal_quantile = math.log1p(2 * margin), NormalDist().inv_cdf
    max_error = min(
        slowdown / (compute_normal_quantile(1 - FAMILYWISE_ERROR_RATE / len(informative)) + POWER_Z_SCORE),
        (slowdown - math.log1p(margin)) / (compute_normal_quantile(1 - FALSE_DISCOVERY_RATE) + POWER_Z_SCORE),
    )
    required_count = math.ceil(harmonic_run_count * (error / max_error) ** 2)
    return Sensitivity(
        detectable,
        max(required_count, RECOMMENDED_RUNS if detectable <= 2 * margin else int(harmonic_run_count) + 1),
    )


def format_test_scope(
    cells: pd.DataFrame, context: CheckContext, metrics: list[Metric], rank: Rank, has_slowest_rank: bool
) -> str:
    """Return a sentence that names the tested metrics, the margin and the run counts."""
    alignment, policy = context.alignment, context.policy

    def format_run_counts(counts: Ints) -> str:
        return f"{counts.min():,}" if np.ptp(counts) == 0 else f"{counts.min():,} to {counts.max():,}"

    subject = "each kernel's" if cells["is_kernel"].any() else "each region's"
    if not cells["is_kernel"].any() and metrics[0].merge == "sum":
        subject += " exclusive"
    parts = [
        f"Tested {subject} {' and '.join(metric.name for metric in metrics)}"
        + (" (higher is better)" if policy.get_metric_sign(metrics[0]) < 0 else ""),
        f"margin {format_percent(policy.margin)}",
        f"{format_run_counts(alignment.baseline_run_counts)} "
        f"against {format_run_counts(alignment.candidate_run_counts)} runs",
    ]
    if context.history:
        is_single = alignment.candidate_run_counts.max() == 1
        parts[-1] = (
            f"{format_run_counts(alignment.candidate_run_counts)} new {'run' if is_single else 'runs'} "
            f"against a history of {format_run_counts(alignment.baseline_run_counts)}"
        )
    if len(alignment.sides) > 1:
        parts[-1] += f" in each of {len(alignment.sides):,} configurations"
    if has_slowest_rank:
        parts.append("mean over ranks and slowest rank")
    elif get_rank_counts(alignment.sides.gf.runs).max() > 1:
        parts.append(f"{rank} over ranks" if isinstance(rank, str) else f"rank {rank}")
    return ", ".join(parts) + "."


def format_worst_cells(cells: pd.DataFrame, gf: GraphFrame, show_metric: bool) -> list[str]:
    """Return a finding that names the first three of `cells`, which are sorted by severity, if they fail."""
    texts = []
    for index in np.flatnonzero(cells["verdict"].iloc[:3].isin((*verdicts.FAILING, verdicts.SUSPECT))):
        row = cells.iloc[index]
        location = " ".join(filter(None, [row.label, row.metric if show_metric else ""]))
        outcome = (
            f"at {format_quantity(row.ratio, 'x')}" if row.verdict == verdicts.REGRESSED else row.verdict
        )
        if row.verdict == verdicts.REGRESSED and pd.isna(row.ratio):
            outcome = "new"
        elif row.verdict == verdicts.REGRESSED and row.over_ranks == "max":
            outcome += " on the slowest rank"
        name = shorten_name(gf.nodes["name"].iloc[row.node], 40)
        texts.append(f"{name} ({location}) {outcome}" if location else f"{name} {outcome}")
    return [f"Worst: {', '.join(texts)}."] if texts else []


def build_findings(cells: pd.DataFrame, overall: pd.DataFrame, sensitivity: Sensitivity) -> list[str]:
    verdict_counts = cells["verdict"].value_counts()
    counts = ", ".join(
        f"{verdict_counts[verdict]:,} {verdict}"
        for verdict in verdicts.SEVERITY_ORDER
        if verdict in verdict_counts
    )
    findings = [f"Of {format_count(len(cells), 'comparison')}: {counts}."]
    overall_verdicts = overall["verdict"].to_numpy()
    reported_verdicts = (verdicts.REGRESSED, verdicts.SUSPECT, verdicts.IMPROVED)
    for index in np.concatenate([np.flatnonzero(overall_verdicts == name) for name in reported_verdicts])[:4]:
        row = overall.iloc[index]
        prefix = f"{row.label}: the" if row.label else "The"
        sentence = f"{prefix} {row.of} {row.verdict}: {row.metric} {format_ratio_interval(row)}"
        if row.verdict == verdicts.SUSPECT:
            sentence = sentence.replace(f"{row.of} suspect", f"{row.of} is suspect")
            sentence += f", with {format_count(row.slow_run_count, 'run')} far slower" * bool(
                row.slow_run_count
            )
        findings.append(f"{sentence}.")
    is_slower = cells["is_flagged"].any() or verdicts.MISSING in verdict_counts
    if sensitivity.detectable is not None and not is_slower:
        detectable = format_percent(sensitivity.detectable)
        sentence = f"At this noise a single slowdown is detectable from about {detectable}"
        margin = cells["margin"].min()
        if sensitivity.runs_needed is not None and sensitivity.detectable > 2 * margin:
            sentence += (
                f"; detecting {format_percent(2 * margin)}, twice the margin, needs about "
                f"{sensitivity.runs_needed:,} runs per side"
            )
        findings.append(f"{sentence}.")
    return findings


def format_ratio_interval(row: pd.Series) -> str:
    """Return the `ratio` of `row` as text, with its interval from `low` to `high`."""
    interval = (
        "" if pd.isna(row.low) else f" ({format_quantity(row.low, 'x')} to {format_quantity(row.high, 'x')})"
    )
    return format_quantity(row.ratio, "x") + interval


def build_warnings(cells: pd.DataFrame, context: CheckContext) -> list[Note]:
    """Return the notes on cells that were not tested, or whose result is unreliable."""
    alignment = context.alignment
    names = alignment.sides.gf.nodes["name"].to_numpy()

    def format_names(mask: pd.Series) -> str:
        return format_list((shorten_name(name, 40) for name in names[cells["node"][mask].unique()]), 4)

    candidate_run_counts = alignment.candidate_run_counts.take(cells["pair"], mode="clip")
    is_incomplete = (cells["n_candidate"] > 0) & (cells["n_candidate"] < candidate_run_counts)
    conditions = [
        ("zero-reps", "Not compared, as they had 0 reps: {}.", cells["has_zero_reps"]),
        ("problem-size-differs", "Not compared, as their problem size differs: {}.", cells["is_resized"]),
        ("negative-values", "Not compared, as they have negative values: {}.", cells["has_negative_values"]),
        (
            "checksum-changed",
            "The checksum is not the baseline's, so the results changed: {}.",
            cells["has_changed_checksum"],
        ),
        (
            "nodes-absent-in-some-runs",
            "Some of the candidate's runs lack {}.",
            is_incomplete & (cells["verdict"] != verdicts.IGNORED),
        ),
    ]
    notes = [Note(code, text.format(format_names(mask))) for code, text, mask in conditions if mask.any()]
    if (is_invalid := cells["has_wrong_baseline_checksum"]).any():
        notes.append(build_checksum_note(format_names(is_invalid), "the baseline's times may be invalid"))
    if outlier_count := int(cells["outlier_count"].sum()):
        text = (
            f"Set aside as spikes or disturbed runs: {format_count(outlier_count, 'value')}, "
            f"of {format_names(cells['outlier_count'] > 0)}."
        )
        notes.append(Note("outliers-excluded", text))
    if (
        len(alignment.sides) > 1
        and not context.history
        and np.minimum(alignment.baseline_run_counts, alignment.candidate_run_counts).max() == 1
    ):
        text = (
            f"Runs that differ in {format_list(alignment.sides.label_keys)} are not repeats. "
            f"If a key does not affect the run, declare it: {format_role_option('KEY', 'provenance')}."
        )
        notes.append(Note("no-repeats", text))
    return notes
