"""Recognise a baseline that is a history, and select the runs that new runs are tested against."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from perfgrove.errors import format_list
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.key_names import ARGUMENT_PREFIX, get_tokens, is_size_key
from perfgrove.model.design.roles import declare_role
from perfgrove.model.design.values import Keys, encode_values, format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import APPENDED
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.run_identity import get_time_metrics, identify_measurements
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.statistics.outliers import MIN_RUNS
from perfgrove.studies.check.policy import Acceptance, Policy
from perfgrove.studies.check.run_alignment import RunAlignment
from perfgrove.studies.common.column_projection import drop_unused_columns
from perfgrove.studies.common.run_sequence import find_covarying_keys, is_revision_key, sort_by_date
from perfgrove.studies.common.sample_matrix import SampleMatrix
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

_MIN_REVISIONS = 3
# This many repeats of one build show the noise well enough to test a single run against them.
_MIN_PLAIN_REPEATS = 8
_WORK_TOKENS = frozenset(("iterations", "iters", "niter", "steps", "nsteps", "timesteps", "cycles"))


@dataclass(frozen=True)
class HistoryBaseline:
    """The window of a history, and the candidate. In both, keys such as the commit are provenance.

    Attributes:
        is_current: The runs of the latest revision.
        superseded_runs: For each acceptance that the history has reached, the mask of the runs before it.
        changed_keys: The keys such as the commit, with the values of the latest run and of the candidate.
    """

    gf: GraphFrame
    candidate: GraphFrame
    is_current: Mask
    superseded_runs: dict[Acceptance, Mask]
    changed_keys: dict[str, tuple[object, object]]
    notes: list[Note]

    def compute_start_columns(self, alignment: RunAlignment, matrix: SampleMatrix) -> Ints:
        """Return, per row of `matrix`, the column of the first run since its last accepted change."""
        start_columns, gf = np.zeros(len(matrix.node), np.int64), alignment.sides.gf
        for acceptance, is_superseded in self.superseded_runs.items():
            per_run = np.append(is_superseded, np.zeros(len(self.candidate.runs))).astype(float)
            counts = (alignment.positions.build_matrix(per_run) > 0).sum(axis=1)
            start_columns = np.maximum(
                start_columns, acceptance.match_nodes(gf)[matrix.node] * counts[matrix.series]
            )
        return start_columns


def is_work_key(key: str) -> bool:
    """Return whether runs that differ in `key` may have done different amounts of work."""
    is_argument = key.startswith(ARGUMENT_PREFIX) and key != f"{ARGUMENT_PREFIX}program"
    return is_argument or is_size_key(key) or bool(get_tokens(key) & _WORK_TOKENS)


def is_history(baseline: GraphFrame, candidate: GraphFrame, config: Keys) -> bool:
    """Return whether `baseline` was appended to, spans several commits, or has many repeats for few runs."""
    if APPENDED in baseline.runs and baseline.runs[APPENDED].nunique() > 1:
        return True
    for key in filter(is_revision_key, baseline.runs.columns):
        revisions, candidate_revisions = (
            set(side.runs[key].dropna()) if key in side.runs else set() for side in (baseline, candidate)
        )
        is_paired_by_revision = len(candidate_revisions) > 1 and candidate_revisions <= revisions
        if len(revisions) >= _MIN_REVISIONS and not is_paired_by_revision:
            return True
    if APPENDED in baseline.runs:
        min_repeats = 1
    elif len(baseline.runs) >= _MIN_PLAIN_REPEATS and config is None:
        min_repeats = _MIN_PLAIN_REPEATS
    else:
        return False
    return _count_repeats(candidate) < MIN_RUNS and _count_repeats(baseline) >= min_repeats


def is_appended_over_revisions(gf: GraphFrame) -> bool:
    """Return whether `gf` comes from `append`, and spans several commits."""
    return APPENDED in gf.runs and any(gf.runs[key].nunique() > 1 for key in filter(is_revision_key, gf.runs))


def _count_repeats(gf: GraphFrame) -> int:
    return int(assign_repeats(gf, group_configurations(gf).group_of_run).counts.max())


def build_history_baseline(history: GraphFrame, candidate: GraphFrame, policy: Policy) -> HistoryBaseline:
    """Select the last `policy.window` nights of each configuration, without the candidate's own runs."""
    notes = []
    if (is_appended := _find_candidate_runs(history, candidate, policy)).any():
        appended_revisions = {
            key: history.runs[key][is_appended].iloc[-1]
            for key in history.runs.columns
            if is_revision_key(key) and key not in candidate.runs
        }
        candidate = replace(candidate, runs=candidate.runs.assign(**appended_revisions))
        history = candidate if is_appended.all() else filter_runs(history, ~is_appended)
        if not is_appended.all():
            text = "The candidate's runs are already in the history, and are not part of the baseline."
            notes.append(Note("candidate-in-history", text))
    runs = history.runs
    by_date = sort_by_date(runs, np.arange(len(runs)))
    revision_keys = [key for key in runs.columns if is_revision_key(key)]
    nights = _number_in_order(runs, [*revision_keys, *runs.columns.intersection([APPENDED])], by_date)
    revisions = _number_in_order(runs, revision_keys, by_date) if revision_keys else nights

    inferred_keys = [
        key
        for key, role in history.roles.items()
        if role in ("parameter", "derived")
        and (policy.is_under_test(key) or not is_work_key(key))
        and not (key in history.role_assignments and history.role_assignments[key].origin == "declared")
        and runs[key].nunique(dropna=False) > 1
    ]
    # Without nights, a key whose values follow one another is a parameter that was swept in order.
    has_nights = bool(revision_keys) or APPENDED in runs
    covarying_keys = find_covarying_keys(runs, inferred_keys, revisions) if has_nights else []
    sequence_keys = list(
        dict.fromkeys([*revision_keys, *filter(is_revision_key, candidate.runs), *covarying_keys])
    )
    roles = dict.fromkeys(sequence_keys, declare_role("provenance", "it changes along the history"))
    history, candidate = (
        replace(side, role_assignments={**side.role_assignments, **roles}) for side in (history, candidate)
    )

    is_kept = _select_window(group_configurations(history).group_of_run, nights, policy.window)
    superseded_runs, unmatched = {}, []
    for acceptance in policy.accept:
        if (is_matched := acceptance.match_runs(runs)).any():
            superseded_runs[acceptance] = (nights < nights[is_matched].min())[is_kept]
        elif not acceptance.match_runs(candidate.runs).any():
            unmatched.append(acceptance.commit)
    if unmatched:
        text = f"These accepted commits have no run in the history, and no effect: {format_list(unmatched)}."
        notes.append(Note("unmatched-accepted-commits", text))
    latest_values = {
        key: (runs[key].iloc[by_date[-1]], candidate.runs[key].iloc[-1])
        for key in sequence_keys
        if key in runs and key in candidate.runs
    }
    return HistoryBaseline(
        gf=filter_runs(history, is_kept),
        candidate=candidate,
        is_current=((revisions == revisions[by_date[-1]]) | (not has_nights))[is_kept],
        superseded_runs=superseded_runs,
        changed_keys={
            key: pair for key, pair in latest_values.items() if len(set(map(format_value, pair))) > 1
        },
        notes=notes,
    )


def _find_candidate_runs(history: GraphFrame, candidate: GraphFrame, policy: Policy) -> Mask:
    """Return the mask of the runs of `history` that are the candidate's, with whatever metadata was added."""
    shared_keys = history.runs.columns.intersection(candidate.runs.columns)
    gf = concat_frames(
        replace(side, runs=side.runs.filter(list(shared_keys)))
        for side in drop_unused_columns([history, candidate], policy.metric, ())
    )
    # Equal counts alone do not identify a run.
    if not get_time_metrics(gf) and "date" not in shared_keys:
        return np.zeros(len(history.runs), bool)
    history_ids, candidate_ids = np.split(identify_measurements(gf), [len(history.runs)])
    # A coarse timer gives equal runs, of which only the latest can be the candidate's.
    by_date = sort_by_date(history.runs, np.arange(len(history.runs)))
    later_counts = (
        pd.Series(history_ids[by_date], by_date).groupby(history_ids[by_date]).cumcount(ascending=False)
    )
    return (
        later_counts.sort_index().to_numpy() < np.bincount(candidate_ids, minlength=len(gf.runs))[history_ids]
    )


def _number_in_order(runs: pd.DataFrame, keys: list[str], order: Ints) -> Ints:
    """Number the distinct values of `keys` by their first run in `order`. Without keys, number the runs."""
    numbers = np.empty(len(runs), np.int64)
    codes = [encode_values(runs[key])[order] for key in keys] or [order]
    numbers[order] = compute_group_ids(*codes)[0]
    return numbers


def _select_window(group_of_run: Ints, nights: Ints, window: int) -> Mask:
    """Return the mask of the runs of each configuration's last `window` nights."""
    night_count = int(nights.max()) + 1
    group_nights = Groups(group_of_run.astype(np.int64) * night_count + nights)
    group = group_nights.keys // night_count
    later_counts = np.searchsorted(group, group, "right") - np.arange(len(group))
    return (later_counts <= window)[group_nights.get_ids()]
