"""The regression gate: test whether the candidate's runs are slower than the baseline's."""

from __future__ import annotations

import numpy as np
import pandas as pd

from perfgrove.errors import NoSuccessfulRunError, NotApplicableError, PerfgroveError, format_list
from perfgrove.model.comparison.messages import format_changed_keys, require_shared_paths
from perfgrove.model.design.assignment import apply_declarations
from perfgrove.model.design.configurations import prepend_key_columns
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.selection import Patterns
from perfgrove.model.reduction import Rank
from perfgrove.studies.check import summary, verdicts
from perfgrove.studies.check.classification import CheckContext, classify_cells
from perfgrove.studies.check.decision import decide_verdict
from perfgrove.studies.check.evidence import explain_cells
from perfgrove.studies.check.history_baseline import (
    build_history_baseline,
    is_appended_over_revisions,
    is_history,
)
from perfgrove.studies.check.policy import NodeLimits, Policy, PolicySource, load_policy
from perfgrove.studies.check.result import Check
from perfgrove.studies.check.run_alignment import RunAlignment, align_runs
from perfgrove.studies.check.slowest_rank import add_slowest_rank_verdicts, find_slowest_rank_metric
from perfgrove.studies.check.verdicts import CheckVerdict
from perfgrove.studies.common.inputs import FrameSource, MetricNames, load_frame
from perfgrove.studies.common.metric_units import get_common_unit
from perfgrove.studies.common.sample_matrix import get_exclusive_metrics
from perfgrove.utils.notes import Note

_COLUMNS = [
    "path",
    "metric",
    "verdict",
    "baseline",
    "candidate",
    "ratio",
    "low",
    "high",
    "added",
    "evidence",
    "q",
]
_DETAIL_COLUMNS = ["over_ranks", "margin", "detectable", "n_baseline", "n_candidate"]
_OVERALL_COLUMNS = ["metric", "of", "verdict", "ratio", "low", "high"]
_MAX_SHOWN_FAILURES, _MAX_SHOWN_IMPROVEMENTS = 20, 5
_MAX_VALUE_LENGTH = 40


def check(
    baseline: FrameSource,
    candidate: FrameSource,
    *,
    margin: float | str | None = None,
    metric: MetricNames = None,
    higher_is_better: bool | None = None,
    ignore: Patterns = None,
    noise_floor: float | None = None,
    max_detectable: float | str | None = None,
    under_test: Keys = None,
    history: bool | None = None,
    window: int | None = None,
    policy: PolicySource = None,
    rank: Rank | None = None,
    config: Keys = None,
) -> Check:
    """Decide whether the candidate regressed, kernel by kernel or region by region.

    Each side needs at least 3 runs of each configuration; 5, interleaved, are recommended.
    Against a baseline that is a history, such as `append` writes, one new run is enough.

    Args:
        baseline: The reference runs or a history, as a GraphFrame or paths.
        candidate: The runs under test, as a GraphFrame or paths.
        margin: The slowdown to tolerate, as 0.05 or 5%, which is the default.
        metric: The metrics to test, instead of host and GPU time.
        higher_is_better: A larger value of the metric is better. This is the default for a rate per second.
        ignore: A pattern of paths to exclude, with their subtrees.
        noise_floor: Seconds. A smaller change is never a regression.
        max_detectable: The check is undecided if a larger slowdown of a typical cell could hide. By
            default 200%, which is threefold.
        under_test: A metadata key, such as cmdline, whose difference between the sides is intended.
        history: Treat the baseline as a history. By default that is recognised.
        window: The number of latest nights of a history to use. By default 50.
        policy: A TOML file of settings. By default the tool.perfgrove table of pyproject.toml.
        rank: How to reduce over MPI ranks: mean, max, min, sum, or the number of one rank. By
            default both the mean and the slowest rank are tested.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A `Check` whose `verdict` is `passed`, `failed` or `undecided`.

    Raises:
        ReadError: A profile or the policy file cannot be read.
        NotApplicableError: The sides share no metric or no call path.
        PerfgroveError: An option is invalid, the workloads differ, or no configurations match.
    """
    resolved_policy = load_policy(policy).override_settings(
        margin=margin,
        metric=metric,
        higher_is_better=higher_is_better,
        ignore=ignore,
        noise_floor=noise_floor,
        max_detectable=max_detectable,
        under_test=under_test,
        history=history,
        window=window,
    )
    frames = [load_frame(baseline)]
    try:
        frames.append(load_frame(candidate))
    except NoSuccessfulRunError as error:
        return build_result_without_runs(error, resolved_policy)
    if policy is not None and resolved_policy.roles:
        frames = [apply_declarations(frame, resolved_policy.roles) for frame in frames]
    context = _build_context(frames[0], frames[1], resolved_policy, config)
    alignment, gf = context.alignment, context.alignment.sides.gf
    metrics, lost_metrics, metric_notes = _select_metrics(
        gf, len(gf.runs) - len(frames[1].runs), resolved_policy
    )
    slowest_metrics = {
        tested.name: slowest
        for tested in metrics
        if rank is None
        and resolved_policy.get_metric_sign(tested) > 0
        and (slowest := find_slowest_rank_metric(gf, tested))
    }
    rank, family_count = "mean" if rank is None else rank, len(metrics) + len(slowest_metrics)
    cell_tables, overall_tables = [], []
    for tested in metrics:
        cells, overall = classify_cells(context, tested, rank, family_count)
        if tested.name in slowest_metrics:
            cells = add_slowest_rank_verdicts(cells, context, slowest_metrics[tested.name], family_count)
        cell_tables.append(cells)
        overall_tables.append(overall)
    cells, overall = pd.concat(cell_tables, ignore_index=True), pd.concat(overall_tables, ignore_index=True)
    if not lost_metrics:
        require_shared_paths(gf, cells[cells["node"] != alignment.outside_node], metrics[0].name)
    cells = _sort_by_severity(_append_unpaired_cells(cells, alignment, context.limits), metrics)
    verdict, reason = decide_verdict(cells, overall, context, frames[1])
    if lost_metrics and verdict == verdicts.FAILED:
        reason += f"; the candidate has no {format_list(lost_metrics)}"
    scope = summary.format_test_scope(cells, context, metrics, rank, bool(slowest_metrics))
    return _build_result(context, cells, overall, metrics, (verdict, reason), scope, metric_notes)


def _build_context(baseline: GraphFrame, candidate: GraphFrame, policy: Policy, config: Keys) -> CheckContext:
    history = None
    if is_history(baseline, candidate, config) if policy.history is None else policy.history:
        history = build_history_baseline(baseline, candidate, policy)
        baseline, candidate = history.gf, history.candidate
    elif policy.history is None and is_appended_over_revisions(candidate):
        raise PerfgroveError(
            "the candidate is a history of several commits. Pass the history first, as the baseline"
        )
    alignment = align_runs(baseline, candidate, policy, config, history.is_current if history else None)
    accepted = [
        acceptance
        for acceptance in policy.accept
        if acceptance.match_runs(candidate.runs).any() and not acceptance.match_runs(baseline.runs).any()
    ]
    return CheckContext(alignment, policy, policy.compute_limits(alignment.sides.gf, accepted), history)


def _select_metrics(
    gf: GraphFrame, baseline_run_count: int, policy: Policy
) -> tuple[list[Metric], list[str], list[Note]]:
    """Return the baseline's metrics, the names of those that the candidate lost, and notes."""
    is_baseline = gf.data["run"].to_numpy() < baseline_run_count
    metrics, lost_names, reasons = [], [], []
    for metric in get_exclusive_metrics(gf, policy.metric):
        has_value = gf.data[metric.name].notna().to_numpy()
        if not has_value[is_baseline].any():
            reasons.append(f"the baseline has no {metric.name}")
            continue
        metrics.append(metric)
        if not has_value[~is_baseline].any():
            lost_names.append(metric.name)
            reasons.append(f"the candidate has no {metric.name}")
    if not metrics:
        raise NotApplicableError(f"there is nothing to compare: {reasons[0]}")
    return metrics, lost_names, [Note("one-sided-metric", f"Not tested: {reason}.") for reason in reasons]


def _append_unpaired_cells(cells: pd.DataFrame, alignment: RunAlignment, limits: NodeLimits) -> pd.DataFrame:
    """Append the roots of baseline-only configurations and the wrong checksums of candidate-only ones."""
    sides, gf, unpaired = alignment.sides, alignment.sides.gf, alignment.unpaired
    if not len(unpaired):
        return cells
    node, group = gf.data["node"].to_numpy(), sides.configurations.group_of_run[gf.data["run"].to_numpy()]
    is_missing_root = np.isin(group, sides.baseline_only) & (gf.nodes["parent"].to_numpy()[node] < 0)
    has_wrong_checksum = np.isin(group, sides.candidate_only) & (
        get_numeric_column(gf.data, "checksum failed") > 0
    )
    if not (selected_mask := is_missing_root | has_wrong_checksum).any():
        return cells
    group, node = np.unique([group[selected_mask], node[selected_mask]], axis=1)
    is_missing = np.isin(group, sides.baseline_only)
    extra_rows = {
        "pair": len(sides) + np.searchsorted(unpaired, group),
        "node": node,
        "metric": cells["metric"].iloc[0],
        "verdict": np.select(
            [limits.is_accepted[node] & is_missing, limits.is_ignored[node], is_missing],
            [verdicts.ACCEPTED, verdicts.IGNORED, verdicts.MISSING],
            verdicts.WRONG_CHECKSUM,
        ).astype(object),
        "n_baseline": sides.configurations.run_counts[group] * is_missing,
        "n_candidate": sides.configurations.run_counts[group] * ~is_missing,
        "over_ranks": cells["over_ranks"].iloc[0],
        "signed_log_ratio": np.inf,
        **dict.fromkeys(cells.select_dtypes(bool).columns, False),
    }
    return pd.concat([cells, pd.DataFrame(extra_rows)], ignore_index=True)


def _sort_by_severity(cells: pd.DataFrame, metrics: list[Metric]) -> pd.DataFrame:
    """Sort by verdict. Regressions follow the seconds that they add, and all else the ratio."""
    severity = pd.Index(verdicts.SEVERITY_ORDER).get_indexer(pd.Index(cells["verdict"]))
    is_seconds = cells["metric"].isin([metric.name for metric in metrics if metric.unit == "s"])
    is_slower = cells["verdict"].isin((verdicts.REGRESSED, verdicts.SUSPECT))
    added_seconds = cells["added"].abs().where(is_seconds & is_slower, 0)
    log_ratio = cells["signed_log_ratio"].where(
        cells["verdict"] != verdicts.IMPROVED, -cells["signed_log_ratio"]
    )
    return cells.take(np.lexsort((-log_ratio, -added_seconds, severity))).reset_index(drop=True)


def build_result_without_runs(error: NoSuccessfulRunError, policy: Policy) -> Check:
    """Return the failure of a candidate that lost all of its runs. Its tables are empty."""
    reason = "no run of the candidate succeeded"
    return Check(
        title=f"{verdicts.FAILED.upper()}: {reason}",
        verdict=verdicts.FAILED,
        reason=reason,
        table=pd.DataFrame(columns=[*_COLUMNS, *_DETAIL_COLUMNS], dtype=float),
        overall=pd.DataFrame(columns=_OVERALL_COLUMNS),
        detectable=None,
        runs_needed=None,
        labels=[],
        overall_labels=[],
        findings=[str(error)],
        units={"baseline": ""},
        margin=policy.margin,
        has_several_metrics=False,
    )


def _build_result(
    context: CheckContext,
    cells: pd.DataFrame,
    overall: pd.DataFrame,
    metrics: list[Metric],
    decision: tuple[CheckVerdict, str],
    scope: str,
    metric_notes: list[Note],
) -> Check:
    alignment, history, (verdict, reason) = context.alignment, context.history, decision
    gf = alignment.sides.gf
    keys, label_keys, labels = alignment.build_key_table()
    cells["evidence"] = explain_cells(cells, context)
    cells["path"] = gf.paths[cells["node"]]
    cells["label"], overall["label"] = labels[cells["pair"]], labels[overall["pair"]]

    sensitivity = summary.estimate_sensitivity(cells)
    is_failure, is_improvement = (
        cells["verdict"].isin((*verdicts.FAILING, verdicts.SUSPECT)),
        cells["verdict"] == verdicts.IMPROVED,
    )
    is_shown = (is_failure & (is_failure.cumsum() <= _MAX_SHOWN_FAILURES)) | (
        is_improvement & (is_improvement.cumsum() <= _MAX_SHOWN_IMPROVEMENTS)
    )
    changed_keys = {**(history.changed_keys if history else {}), **alignment.sides.changed_keys}
    changes = format_changed_keys(changed_keys, max_value_length=_MAX_VALUE_LENGTH)
    title = f"{verdict.upper()}: {reason}"

    return Check(
        title=title,
        verdict=verdict,
        reason=reason,
        table=prepend_key_columns(keys, cells["pair"].to_numpy(), cells[[*_COLUMNS, *_DETAIL_COLUMNS]]),
        overall=prepend_key_columns(keys, overall["pair"].to_numpy(), overall[_OVERALL_COLUMNS]),
        detectable=sensitivity.detectable,
        runs_needed=sensitivity.runs_needed,
        labels=cells["label"].tolist(),
        overall_labels=overall["label"].tolist(),
        findings=[
            *summary.format_worst_cells(cells, gf, len(metrics) > 1),
            *([f"Changed with it: {changes}."] if changes and is_failure.any() else []),
            scope,
            *summary.build_findings(cells, overall, sensitivity),
        ],
        notes=[
            *(history.notes if history else ()),
            *alignment.notes,
            *metric_notes,
            *context.limits.notes,
            *summary.build_warnings(cells, context),
            *gf.notes,
        ],
        units={
            **dict.fromkeys(("baseline", "candidate", "added"), get_common_unit(metrics)),
            **dict.fromkeys(("ratio", "low", "high"), "x"),
        },
        hidden=[
            *keys.columns.difference(label_keys),
            *_DETAIL_COLUMNS,
            "q",
            *([] if cells["verdict"].isin((verdicts.REGRESSED, verdicts.SUSPECT)).any() else ["added"]),
            *([] if cells["evidence"].any() else ["evidence"]),
            *(["metric"] if len(metrics) == 1 else []),
        ],
        shown=is_shown.to_numpy(),
        margin=context.policy.margin,
        has_several_metrics=len(metrics) > 1,
    )
