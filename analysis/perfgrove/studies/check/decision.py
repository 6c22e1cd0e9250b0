"""The verdict of the check. `passed` means that everything was judged, with enough power to matter."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.comparison.messages import format_changed_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import FAILED_REPEATS, get_numeric_column
from perfgrove.statistics.outliers import MIN_RUNS
from perfgrove.studies.check import verdicts
from perfgrove.studies.check.classification import CheckContext
from perfgrove.studies.check.history_baseline import is_work_key
from perfgrove.studies.check.policy import MIN_HISTORY_RUNS, RECOMMENDED_RUNS
from perfgrove.studies.check.summary import select_informative_cells
from perfgrove.studies.check.verdicts import FAILED, PASSED, UNDECIDED, CheckVerdict
from perfgrove.studies.common.margins import format_percent

_UNREAD_RUN_CODES = (
    "sweep-runs-excluded",
    "sweep-runs-without-profile",
    "sweep-run-incomplete",
    "damaged-file-skipped",
)
_COPIED_RUN_CODES = ("duplicate-runs", "runs-on-both-sides")


def decide_verdict(
    cells: pd.DataFrame, overall: pd.DataFrame, context: CheckContext, candidate: GraphFrame
) -> tuple[CheckVerdict, str]:
    """Return the verdict of the check and its reason."""
    counts = cells["verdict"].value_counts()
    losses = [
        f"{counts[name]:,} {name}" for name in (verdicts.WRONG_CHECKSUM, verdicts.MISSING) if name in counts
    ]
    losses += [
        *(_describe_failed_runs(context) or _describe_lost_runs(context)),
        *_describe_lost_ranks(context),
    ]
    regressions = [f"{counts[verdicts.REGRESSED]:,} regressed"] if verdicts.REGRESSED in counts else []
    if regressed_count := int((overall["verdict"] == verdicts.REGRESSED).sum()):
        regressions.append(f"{format_count(regressed_count, 'configuration')} regressed as a whole")
    if losses or regressions:
        return FAILED, ", ".join([*losses, *regressions])
    reason = next(_generate_undecided_reasons(cells, overall, context, candidate), None)
    return (PASSED, "no regression found") if reason is None else (UNDECIDED, reason)


def _describe_failed_runs(context: CheckContext) -> list[str]:
    """Describe a sweep's unsuccessful runs, if some configuration has a larger share than in the baseline."""
    alignment = context.alignment
    per_run = np.nan_to_num(get_numeric_column(alignment.sides.gf.runs, FAILED_REPEATS))
    baseline_failures, failures = (
        np.fmax.reduce(side, axis=1)
        for side in np.hsplit(alignment.positions.build_matrix(per_run), [alignment.split])
    )
    attempts = failures + alignment.candidate_run_counts
    tolerated = (
        0 if context.history else baseline_failures / (baseline_failures + alignment.baseline_run_counts)
    )
    if not (failures / attempts > tolerated).any():
        return []
    return [f"{failures.sum():,.0f} of {attempts.sum():,.0f} runs failed or timed out"]


def _describe_lost_runs(context: CheckContext) -> list[str]:
    """Describe the configurations that have fewer runs than both the baseline and the candidate's others."""
    alignment, counts = context.alignment, context.alignment.candidate_run_counts
    has_copies = any(note.code in _COPIED_RUN_CODES for note in alignment.notes)
    if context.history or has_copies or np.ptp(alignment.baseline_run_counts):
        return []
    expected_count = min(counts.max(), alignment.baseline_run_counts[0])
    if not len(pairs := np.flatnonzero(counts < expected_count)):
        return []
    labels = alignment.build_key_table()[2]
    texts = (f"{labels[pair]} has {counts[pair]:,} of {expected_count:,}" for pair in pairs)
    return [f"runs are missing ({format_list(texts, 3)})"]


def _describe_lost_ranks(context: CheckContext) -> list[str]:
    """Describe the unpaired runs that lack a few ranks. Without a world size, `ranks` counts records."""
    sides = context.alignment.sides
    runs, group = sides.gf.runs, sides.configurations.group_of_run
    ranks = get_numeric_column(runs, "ranks")
    is_counted = np.isin(group, sides.candidate_only) & np.isnan(
        get_numeric_column(runs, "mpi.world.size", "jobsize")
    )
    baseline_ranks = np.unique(ranks[np.isin(group, [*sides.baseline, *sides.baseline_only])])
    is_lost = ((ranks[:, None] < baseline_ranks) & (2 * ranks[:, None] > baseline_ranks)).any(axis=1)
    count = int((is_counted & is_lost & ~np.isin(ranks, baseline_ranks)).sum())
    return [f"{format_count(count, 'run')} lost ranks"] if count else []


def _generate_undecided_reasons(
    cells: pd.DataFrame, overall: pd.DataFrame, context: CheckContext, candidate: GraphFrame
) -> Iterator[str]:
    """Yield what keeps a check without a failure from passing, the most fundamental reason first."""
    alignment, policy, sides = context.alignment, context.policy, context.alignment.sides
    if alignment.has_identical_runs.any():
        yield (
            f"the history has only the candidate's own runs. A verdict needs {MIN_HISTORY_RUNS} earlier ones"
            if context.history
            else "the candidate's runs are the same as the baseline's"
        )
    if keys := [key for key in sides.changed_keys if is_work_key(key) and not policy.is_under_test(key)]:
        changes = format_changed_keys({key: sides.changed_keys[key] for key in keys}, max_value_length=40)
        yield (
            f"the sides may have done different work: {changes}. If that is the change under test, "
            f"pass --under-test {shlex.quote(keys[0])} or under_test={keys[0]!r}"
        )
    if len(unpaired := sides.candidate_only):
        run_count = format_count(int(sides.configurations.run_counts[unpaired].sum()), "run")
        labels = format_list((sides.configurations.get_label(group) for group in unpaired), 3)
        yield f"the baseline has no configuration to compare with {run_count} of the candidate ({labels})"
    if any(note.code in _UNREAD_RUN_CODES for note in candidate.notes):
        yield "some runs of the candidate did not finish, or could not be read"
    if len(small_samples := cells[cells["has_too_few_runs"]]):
        baseline_count, candidate_count = small_samples[["n_baseline", "n_candidate"]].min()
        yield (
            f"the history has only {format_count(baseline_count, 'run')}. A verdict needs {MIN_HISTORY_RUNS}"
            if context.history
            else f"too few runs ({baseline_count} against {candidate_count}). "
            f"A verdict needs {MIN_RUNS} per side; record {RECOMMENDED_RUNS}, interleaved"
        )
    if suspect_count := int((cells["is_flagged"] | (cells["verdict"] == verdicts.SUSPECT)).sum()):
        yield f"{suspect_count:,} suspect. Record more runs to decide"
    if suspect_count := int(overall["is_flagged"].sum()):
        yield f"{format_count(suspect_count, 'configuration')} suspect as a whole. Record more runs to decide"
    if cells["is_resized"].any():
        yield "some kernels ran at another size"
    if cells["has_negative_values"].any():
        yield "some values are negative, and have no ratios"
    if not cells["is_judged"].any() and not (cells["verdict"] == verdicts.ACCEPTED).any():
        yield "no cell is left to test"
    # A cell whose margin or noise floor tolerates a doubling needs no power.
    informative = select_informative_cells(cells[cells["margin"] < max(policy.max_detectable / 2, 1)])
    if (
        detectable := informative.groupby(["pair", "metric"])["detectable"].median().max()
    ) > policy.max_detectable:
        yield (
            f"at this noise a slowdown of {format_percent(detectable)} could hide, and max_detectable is "
            f"{format_percent(policy.max_detectable)}. Record more runs, or use a quieter machine"
        )
