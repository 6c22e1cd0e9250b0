"""Statistics over the ranks of a run, and the pairing of ranks for a comparison."""

from __future__ import annotations

import dataclasses

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.builder import build_row_table
from perfgrove.model.comparison.paired_runs import PairedRuns
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED, get_numeric_column, get_rank_counts
from perfgrove.model.metrics import RANKS_PRESENT, Metric, build_metric_table
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.node_groups import NodeGroups, get_leaf_mask
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.statistics.inference import compute_quantiles
from perfgrove.utils.arrays import Floats, Groups, Ints
from perfgrove.utils.notes import Note

RECORDING_HINT = "CALI_CONFIG=hatchet-region-profile,profile.mpi records every rank"
MEDIAN = "median"


def select_parallel_runs(gf: GraphFrame) -> tuple[GraphFrame, list[Note]]:
    """Return the runs with more than one rank, and a note that counts the others."""
    is_parallel = get_rank_counts(gf.runs) > 1
    if not is_parallel.all():
        # A text report does not count its ranks, but a min below the max shows that there were several.
        has_spread = get_numeric_column(gf.data, "time (inc) max", "time max") > get_numeric_column(
            gf.data, "time (inc) min", "time min"
        )
        is_parallel[gf.data["run"].to_numpy()[has_spread]] = True
    if not is_parallel.any():
        raise NotApplicableError(f"no run holds more than one rank. Under MPI, {RECORDING_HINT}")
    serial_count = int((~is_parallel).sum())
    note = Note("serial-runs", f"Left out: {format_count(serial_count, 'run')} of one rank.")
    return filter_runs(gf, is_parallel), [note] if serial_count else []


def compute_rank_statistics(gf: GraphFrame, groups: Configurations, metric: Metric) -> pd.DataFrame:
    """Return a row per `group` and `node`: each run's statistics over ranks, averaged over repeats.

    `max_rank` and `min_rank` are the modes over repeats, or -1 for summaries. `inclusive` marks the
    rows that include their children, because a summary may have no exclusive max.
    """
    rank, values = get_rank_numbers(gf.data), get_metric_values(gf, metric)
    run_nodes = NodeGroups(gf, gf.data["run"], gf.data["node"])
    rank_counts = get_rank_counts(gf.runs)[run_nodes.group]
    (maxima, max_rows), (minima, min_rows) = (
        run_nodes.find_extreme(values, reduction) for reduction in ("max", "min")
    )
    columns = {"mean": run_nodes.combine(values, "sum") / rank_counts, "max": maxima, "min": minima}
    present_counts = run_nodes.count_values(values).astype(float)
    is_inclusive = np.full(len(run_nodes), metric.scope == "inclusive")
    if (rank < 0).any():
        is_summary, reported = rank[run_nodes.first_rows] < 0, _get_reported_statistics(gf, metric)
        columns = {
            name: np.where(is_summary, reported[name][run_nodes.first_rows], computed)
            for name, computed in columns.items()
        }
        present_counts = np.where(
            is_summary, get_numeric_column(gf.data, RANKS_PRESENT)[run_nodes.first_rows], present_counts
        )
        is_inclusive |= is_summary & reported["inclusive"][run_nodes.first_rows]
    is_inclusive &= ~get_leaf_mask(gf)[run_nodes.node]
    indices = np.flatnonzero(~np.isnan(columns["max"] + columns["mean"]))
    # Inclusive and exclusive values of one node must not be averaged.
    node_groups = NodeGroups(
        gf, 2 * groups.group_of_run[run_nodes.group[indices]] + is_inclusive[indices], run_nodes.node[indices]
    )
    columns |= {"ranks_present": present_counts, "ranks": rank_counts}
    includes_children = node_groups.group % 2 == 1
    names = np.array([metric.name, metric.name.removesuffix(" (inc)") + " (inc)"], object)
    rows = {
        "group": node_groups.group // 2,
        "node": node_groups.node,
        "metric": names[includes_children.astype(int)],
        "inclusive": includes_children,
        **{name: node_groups.combine(column[indices], "mean") for name, column in columns.items()},
        "max_rank": _compute_mode(rank[max_rows[indices]], node_groups),
        "min_rank": _compute_mode(rank[min_rows[indices]], node_groups),
        "n": node_groups.sizes,
    }
    return pd.DataFrame(rows, copy=False)


def _get_reported_statistics(gf: GraphFrame, metric: Metric) -> dict[str, np.ndarray]:
    """Return the mean, min and max that summaries report: exclusive if available, otherwise inclusive."""
    exclusive, inclusive = (
        {extreme: get_numeric_column(gf.data, f"{name} {extreme}") for extreme in ("min", "max")}
        | {"mean": get_numeric_column(gf.data, name)}
        for name in (metric.name, f"{metric.name} (inc)")
    )
    is_inclusive = np.isnan(exclusive["max"])
    return {name: np.where(is_inclusive, inclusive[name], exclusive[name]) for name in exclusive} | {
        "inclusive": is_inclusive
    }


def _compute_mode(ranks: Ints, node_groups: Groups) -> Ints:
    """Return the most frequent value of `ranks` in each of `node_groups`."""
    if len(node_groups) == len(ranks):
        return ranks[node_groups.first_rows]
    occurrences = Groups(node_groups.get_ids() * (int(ranks.max()) + 2) + ranks + 1)
    _, mode_indices = Groups(node_groups.get_ids()[occurrences.first_rows]).find_extreme(
        occurrences.sizes.astype(float), "max"
    )
    return ranks[occurrences.first_rows[mode_indices]]


def pair_ranks(gf: GraphFrame, baseline: object, metrics: list[Metric], config: Keys) -> PairedRuns:
    """Pair every rank of each configuration with `baseline`: a rank number, or the median over ranks."""
    gf, notes = select_parallel_runs(gf)
    has_rank_data = np.bincount(gf.data["run"], get_rank_numbers(gf.data) >= 0, len(gf.runs)) > 0
    if not has_rank_data.any():
        raise NotApplicableError(f"these runs only summarise their ranks. {RECORDING_HINT}")
    if not has_rank_data.all():
        excluded_runs = format_count(int((~has_rank_data).sum()), "run")
        notes.append(
            Note("runs-without-rank-data", f"Left out: {excluded_runs} with only a summary over ranks.")
        )
    gf = filter_runs(gf, has_rank_data)
    baseline_name = str(MEDIAN if baseline is None else baseline)
    if baseline_name != MEDIAN and not (baseline_name.isascii() and baseline_name.isdigit()):
        raise PerfgroveError(f"the baseline is a rank's number or {MEDIAN}, not {baseline!r}")
    configurations = group_configurations(gf, config)
    rank_frame, run, rank = _split_ranks_into_runs(
        gf.with_notes(*notes), metrics, with_median=baseline_name == MEDIAN
    )
    rank_groups = Groups(configurations.group_of_run[run] * (int(rank.max()) + 2) + rank + 1)
    configuration_of_group, rank = (
        configurations.group_of_run[run[rank_groups.first_rows]],
        rank[rank_groups.first_rows],
    )
    is_baseline = rank == (-1 if baseline_name == MEDIAN else int(baseline_name))
    if not is_baseline.any():
        raise PerfgroveError(f"no rank {baseline_name}: the ranks are {rank.min()} to {rank.max()}")
    baseline_groups = np.full(len(configurations), -1)
    baseline_groups[configuration_of_group[is_baseline]] = np.flatnonzero(is_baseline)
    candidate = np.flatnonzero(~is_baseline & (baseline_groups[configuration_of_group] >= 0))
    table = configurations.table.take(configuration_of_group).reset_index(drop=True).assign(rank=rank)
    label_keys = [*configurations.label_keys, "rank"]
    return PairedRuns(
        gf=rank_frame,
        configurations=Configurations(rank_groups.get_ids(), table, label_keys),
        baseline=baseline_groups[configuration_of_group[candidate]],
        candidate=candidate,
        keys=table.take(candidate).reset_index(drop=True),
        label_keys=label_keys,
        changed_keys={},
        baseline_only=candidate[:0],
        candidate_only=np.flatnonzero(baseline_groups[configuration_of_group] < 0),
        title="each rank against "
        + ("the median over ranks" if baseline_name == MEDIAN else f"rank {baseline_name}"),
        scope=format_count(len(gf.runs), "run"),
    )


def _split_ranks_into_runs(
    gf: GraphFrame, metrics: list[Metric], with_median: bool
) -> tuple[GraphFrame, Ints, Ints]:
    """Return a frame with a run per rank, and each one's source run and rank (-1 for the median)."""
    kernel_metrics = [gf.metric(name) for name in ("passes", "reps", "checksum failed") if name in gf.data]
    metrics_by_name = {metric.name: metric for metric in (*metrics, *kernel_metrics)}
    columns = {
        "run": gf.data["run"].to_numpy(),
        "rank": get_rank_numbers(gf.data),
        "node": gf.data["node"].to_numpy(),
    }
    columns |= {name: get_metric_values(gf, metric) for name, metric in metrics_by_name.items()}
    if with_median:
        node_groups = NodeGroups(gf, columns["run"], columns["node"])
        rank_counts = get_rank_counts(gf.runs)[node_groups.group]
        medians = {"run": node_groups.group, "rank": np.full(len(node_groups), -1), "node": node_groups.node}
        medians |= {
            name: _compute_median(columns[name], node_groups, rank_counts, metric)
            for name, metric in metrics_by_name.items()
        }
        has_median = 2 * node_groups.sizes >= rank_counts
        columns = {
            name: np.concatenate([values, medians[name][has_median]]) for name, values in columns.items()
        }
    run, rank = columns["run"], columns["rank"]
    is_first_row = np.concatenate([[True], (run[1:] != run[:-1]) | (rank[1:] != rank[:-1])])
    first_rows = np.flatnonzero(is_first_row)
    data = build_row_table(
        columns | {"run": np.cumsum(is_first_row) - 1, "rank": np.zeros(len(run), np.int32)}
    )
    runs = gf.runs.take(run[first_rows]).reset_index(drop=True).assign(**{RANKS_RECORDED: 1})
    rank_frame = dataclasses.replace(
        gf,
        runs=runs,
        data=data,
        metrics=build_metric_table(metrics_by_name.values()),
        threads=None,
        series=None,
    )
    return rank_frame, run[first_rows], rank[first_rows]


def _compute_median(values: Floats, node_groups: Groups, rank_counts: Floats, metric: Metric) -> Floats:
    """Return the median over all ranks of a run. If `metric` is a total, an absent rank counts as zero."""
    absent_counts = (rank_counts - node_groups.sizes).astype(np.int64) * metric.is_total
    absent_counts = np.clip(
        absent_counts, 0, node_groups.sizes
    )  # The caller drops nodes that most ranks lack.
    ids = np.concatenate([node_groups.get_ids(), np.repeat(np.arange(len(node_groups)), absent_counts)])
    return compute_quantiles(np.concatenate([values, np.zeros(absent_counts.sum())]), Groups(ids), [0.5])[0]
