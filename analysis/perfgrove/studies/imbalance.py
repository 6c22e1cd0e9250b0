"""Load imbalance between ranks, and the waits in MPI calls and GPU collectives that it causes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import (
    NotApplicableError,
    PerfgroveError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.model.calltree import mark_ancestors, mark_descendants
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import cast_to_integers
from perfgrove.model.metrics import GPU_TIME, Metric
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.node_groups import (
    build_path_table,
    format_group_suffix,
    format_node_name,
    rank_within_groups,
)
from perfgrove.model.operations.selection import mask_path_only_nodes
from perfgrove.model.reduction import build_outside_time_notes, format_scope
from perfgrove.model.result import Result
from perfgrove.model.rollup import get_rank_numbers, to_nullable
from perfgrove.model.trace.communication import COLLECTIVE_KERNEL_PATTERN
from perfgrove.studies.common.displayed_rows import select_displayed_rows
from perfgrove.studies.common.inputs import FrameSource, MetricNames, load_frame, resolve_metrics
from perfgrove.studies.common.rank_statistics import (
    RECORDING_HINT,
    compute_rank_statistics,
    select_parallel_runs,
)
from perfgrove.utils.arrays import Ints, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

# C and Fortran names of MPI calls, except file I/O and packing, which are work.
_MPI_CALL_PATTERN = (
    r"(?:P?MPI_(?!File_|Pack|Unpack)[A-Z]\w*|p?mpi_(?!file_|pack|unpack)\w+_|MPI Collective Sync)"
    # TAU appends `()`, perf `@plt`, Callgrind a recursion depth, and HPCToolkit the library.
    r"(?: *[(@'\[].*)?"
)
_NEGLIGIBLE_SHARE = 0.01
_COLUMNS = ["kind", "time_lost", "imbalance", "mean", "max", "max_rank", "min", "min_rank", "ranks_present"]


@dataclass(eq=False, repr=False, kw_only=True)
class Imbalance(Result):
    """The result of `imbalance`."""

    _rows: pd.DataFrame
    _gf: GraphFrame
    _groups: Configurations

    def plot(self, top: int = 20, configuration: str | None = None) -> Figure:
        """Draw each rank's deviation from the mean over ranks.

        Args:
            top: The number of regions to draw.
            configuration: The label of a configuration. By default the one with the most time lost.

        Returns:
            A region by rank heat map or, for summaries over ranks, bars of the mean and max.

        Raises:
            PerfgroveError: If `top` is less than 1, or `configuration` is unknown or has no values.
        """
        return _draw_imbalance(self._gf, self._rows, self._groups, top, configuration)


def imbalance(gf: FrameSource, *, metric: MetricNames = None, config: Keys = None) -> Imbalance:
    """Rank the regions by time lost: the maximum over ranks minus the mean.

    Values are exclusive, which separates waiting in MPI calls and GPU collectives (NCCL, RCCL) from the
    work that causes it.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        metric: The totals to analyse, instead of host and GPU time. They must have the same unit.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration, metric and region, in descending order of `time_lost`.

    Raises:
        NotApplicableError: If no run has several ranks, or the runs have no maximum over ranks.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf, notes = select_parallel_runs(mask_path_only_nodes(load_frame(gf)))
    metrics = resolve_metrics(gf, metric, inclusive=False)
    _validate_metrics(metrics)
    groups = group_configurations(gf, config)
    rows = pd.concat(
        [compute_rank_statistics(gf, groups, total_metric) for total_metric in metrics], ignore_index=True
    )
    if rows.empty:
        raise NotApplicableError(
            f"these runs summarise their ranks without the max of {metrics[0].name!r}. {RECORDING_HINT}"
        )
    rows["time_lost"] = np.maximum(rows["max"] - rows["mean"], 0)
    rows["imbalance"] = divide_or_nan(rows["max"], rows["mean"])
    order, positions = rank_within_groups(rows["group"].to_numpy(), rows["time_lost"].to_numpy())
    rows = rows.take(order).reset_index(drop=True)
    _classify_rows(gf, rows)
    _add_thresholds(gf, rows)
    rows["cause"] = _infer_wait_causes(rows)

    rank_columns = {name: to_nullable(rows[name].to_numpy()) for name in ("max_rank", "min_rank")}
    table = build_path_table(gf, rows, "metric", *_COLUMNS, "n").assign(
        **rank_columns,
        ranks_present=cast_to_integers(rows["ranks_present"].to_numpy()),
        cause=np.array([*gf.paths, None], object)[rows["cause"]],
    )
    is_summary = (rows["max_rank"] < 0).to_numpy()
    if is_summary.any():
        notes.append(
            Note(
                "rank-summaries", f"Summaries over ranks do not identify the slowest rank. {RECORDING_HINT}."
            )
        )
    if (rows["inclusive"] & is_summary).any():
        notes.append(
            Note(
                "inclusive-maximum-only",
                "Where a summary has only the inclusive max, the row includes its children, "
                "and is `mixed` if MPI calls are among them.",
            )
        )
    if not rows["is_wait"].any():
        notes.append(
            Note(
                "mpi-calls-not-timed",
                "No MPI call was timed, so waiting may be counted as work. "
                "Caliper's profile.mpi option times them.",
            )
        )
    hidden_columns = ["min", "min_rank", "n", "cause", *(["max_rank"] if is_summary.all() else [])]
    hidden_columns += ["metric"] if len(metrics) == 1 and rows["inclusive"].nunique() == 1 else []
    names = " and ".join(total_metric.name for total_metric in metrics)
    return Imbalance(
        title=f"Imbalance in {names}, by the slowest rank's excess: {format_scope(gf, groups.run_counts)}",
        table=groups.prepend_keys(table, rows["group"].to_numpy()),
        findings=_build_findings(gf, rows, groups, metrics),
        notes=[*notes, *build_outside_time_notes(gf), *gf.notes],
        units=dict.fromkeys(["time_lost", "mean", "max", "min"], metrics[0].unit) | {"imbalance": "x"},
        hidden=[*groups.other_keys, *hidden_columns],
        shown=select_displayed_rows(positions, rows["time_lost"].to_numpy(), len(groups)),
        _rows=rows,
        _gf=gf,
        _groups=groups,
    )


def _validate_metrics(metrics: list[Metric]) -> None:
    for metric in metrics:
        if not metric.is_total:
            raise PerfgroveError(f"{metric.name!r} is not a total, so it has no imbalance between ranks")
    if len({metric.unit for metric in metrics}) > 1:
        names = format_list(metric.name for metric in metrics)
        raise PerfgroveError(f"the metrics {names} have different units, so they cannot share a ranking")


def _classify_rows(gf: GraphFrame, rows: pd.DataFrame) -> None:
    """Add the columns `call`, `is_collective`, `is_wait`, `is_work` and `kind` to `rows`.

    `call` is the outermost MPI call that contains the row's node, or else that node.
    """
    is_call = gf.nodes["name"].str.fullmatch(_MPI_CALL_PATTERN).to_numpy(bool)
    is_in_call = mark_descendants(is_call, gf.subtree_ends)
    is_nested = np.append(is_in_call, False)[gf.nodes["parent"].to_numpy()]
    # Nodes are in preorder, so a nested node's call is the last node before it that is not nested.
    rows["call"] = np.maximum.accumulate(np.where(is_nested, 0, np.arange(len(is_call))))[rows["node"]]
    is_wait = is_in_call[rows["node"]]
    # On the host, a name such as `nccl:all_reduce` only enqueues the collective.
    is_collective = gf.nodes["name"].str.match(COLLECTIVE_KERNEL_PATTERN).to_numpy(bool)
    rows["is_collective"] = is_collective[rows["node"]] & rows["metric"].str.startswith(GPU_TIME)
    is_wait |= rows["is_collective"].to_numpy(bool)
    is_mixed = rows["inclusive"].to_numpy() & mark_ancestors(is_call, gf.subtree_ends)[rows["node"]]
    rows["is_wait"], rows["is_work"] = is_wait, ~is_wait & ~is_mixed
    rows["kind"] = np.array(["work", "wait", "mixed"], object)[np.where(is_wait, 1, 2 * is_mixed)]


def _infer_wait_causes(rows: pd.DataFrame) -> Ints:
    """Return, for each row that is a wait, the node whose work most likely causes it; otherwise -1.

    The rank that waits least arrived last. Of the work in which that rank is slowest, the cause is
    the node whose time lost is nearest to the other ranks' wait time, within a factor of three.
    """
    rank_count = int(rows[["min_rank", "max_rank"]].max(axis=None)) + 1
    wait_time = rows["mean"] * rows["ranks"] / rows["ranks_present"] - rows["min"]
    is_wait = rows["is_wait"] & (rows["min_rank"] >= 0) & (wait_time > 0)
    is_work = rows["is_work"] & (rows["max_rank"] >= 0) & (rows["time_lost"] > 0)
    causes = np.full(len(rows), -1)
    if is_wait.any() and is_work.any():
        waits = pd.DataFrame({"key": rows["group"] * rank_count + rows["min_rank"], "size": wait_time})[
            is_wait
        ]
        work = pd.DataFrame(
            {"key": rows["group"] * rank_count + rows["max_rank"], "size": rows["time_lost"]}
        )[is_work]
        waits, work = (side.assign(size=np.log(side["size"])).sort_values("size") for side in (waits, work))
        matches = pd.merge_asof(
            waits,
            work.assign(node=rows["node"]),
            on="size",
            by="key",
            direction="nearest",
            tolerance=np.log(3),
        )
        causes[waits.index] = matches["node"].fillna(-1)
    return causes


def _add_thresholds(gf: GraphFrame, rows: pd.DataFrame) -> None:
    """Add the column `threshold`: the smallest value that is not negligible in the row's configuration."""
    is_root = gf.nodes["parent"].to_numpy()[rows["node"]] < 0
    group, mean = rows["group"].to_numpy(), rows["mean"].to_numpy()
    run_totals = np.maximum(np.bincount(group, mean * ~rows["inclusive"]), np.bincount(group, mean * is_root))
    rows["threshold"] = _NEGLIGIBLE_SHARE * run_totals[group]


def _find_worst_group(rows: pd.DataFrame) -> int:
    """Return the configuration with the most time lost, preferring work above the threshold."""
    significant_loss = rows["time_lost"].where(rows["is_work"] & (rows["time_lost"] > rows["threshold"]))
    return int(rows["group"][(significant_loss if significant_loss.count() else rows["time_lost"]).idxmax()])


def _build_findings(
    gf: GraphFrame, rows: pd.DataFrame, groups: Configurations, metrics: list[Metric]
) -> list[str]:
    group, unit = _find_worst_group(rows), metrics[0].unit
    rows = rows[rows["group"] == group]
    threshold = rows["threshold"].iloc[0]
    # An inclusive row is redundant if a child loses nearly as much.
    max_child_loss = np.zeros(len(gf.nodes) + 1)
    np.maximum.at(max_child_loss, gf.nodes["parent"].to_numpy()[rows["node"]], rows["time_lost"].to_numpy())
    duplicates_child = rows["inclusive"] & (max_child_loss[rows["node"]] > 0.85 * rows["time_lost"])
    findings, group_suffix = [], format_group_suffix(groups, group)
    work = rows[rows["is_work"] & (rows["time_lost"] > threshold) & ~duplicates_child]
    if len(work) and work["inclusive"].iloc[0]:
        first_node = work["node"].iloc[0]
        work = work[~work["node"].between(first_node + 1, gf.subtree_ends[first_node] - 1)]
    for row in work.head(2).to_dict("records"):
        metric_suffix = "" if len(metrics) == 1 else f" of {row['metric']}"
        rank_label = f"rank {row['max_rank']}" if row["max_rank"] >= 0 else "the slowest rank"
        finding = (
            f"{format_node_name(gf, row['node'])}{group_suffix} loses "
            f"{format_quantity(row['time_lost'], unit)}{metric_suffix}: {rank_label} takes "
            f"{format_quantity(row['max'], unit)}, {format_quantity(row['imbalance'], 'x')} the mean."
        )
        if row["ranks_present"] < row["ranks"]:
            finding += (
                f" Only {row['ranks_present']:g} of {format_count(int(row['ranks']), 'rank')} took part."
            )
        findings.append(finding)
    if not findings:
        findings.append(f"No region loses more than {_NEGLIGIBLE_SHARE:.0%} of the run in its own work.")
    waits = _sum_waits_by_call(rows[rows["is_wait"]])
    for row in waits[waits["mean"] > threshold].nlargest(2, "mean").to_dict("records"):
        region_name = format_node_name(gf, row["call"])
        finding = f"The mean rank waits {format_quantity(row['mean'], unit)} in {region_name}{group_suffix}"
        if row["cause"] >= 0:
            finding += f", probably for rank {row['min_rank']} to finish {format_node_name(gf, row['cause'])}"
        findings.append(finding + ".")
    return findings + _describe_collectives(rows[rows["is_collective"]], threshold, unit, group_suffix)


def _sum_waits_by_call(waits: pd.DataFrame) -> pd.DataFrame:
    """Return the largest row of each call, with the call's total `mean`.

    A sampling profiler attributes a wait to the MPI library's internal functions.
    """
    waits = waits.sort_values("mean", ascending=False, kind="stable")
    totals = waits["mean"].where(
        waits["inclusive"], waits.groupby(["call", "metric"])["mean"].transform("sum")
    )
    return waits.assign(mean=totals).drop_duplicates(["call", "metric"])


def _describe_collectives(rows: pd.DataFrame, threshold: float, unit: str, group_suffix: str) -> list[str]:
    """Describe the total of the GPU collectives, of which a model has one per layer and step."""
    if len(rows) < 2 or rows["mean"].sum() <= threshold:
        return []
    finding = (
        f"The mean rank waits {format_quantity(rows['mean'].sum(), unit)} in GPU collectives"
        f"{group_suffix}, over {len(rows):,} call paths"
    )
    # The rank with the shortest collective arrived last, and the others' excess is spent waiting for it.
    complete_rows = rows[(rows["min_rank"] >= 0) & (rows["ranks_present"] == rows["ranks"])]
    excess_by_rank = (complete_rows["mean"] - complete_rows["min"]).groupby(complete_rows["min_rank"]).sum()
    if excess_by_rank.sum() > threshold:
        finding += (
            f"; {format_quantity(excess_by_rank.max(), unit)} of it is for rank {excess_by_rank.idxmax()} "
            "to arrive"
        )
    return [finding + "."]


def _draw_imbalance(
    gf: GraphFrame, rows: pd.DataFrame, groups: Configurations, top: int, label: str | None
) -> Figure:
    """Draw one configuration: a node by rank heat map or, for summaries, the mean and max of each node."""
    from perfgrove.render.charts.heatmaps import draw_rank_heatmap
    from perfgrove.render.charts.style import add_subtitle
    from perfgrove.render.charts.summary_boxes import draw_rank_ranges

    check_count("top", top)
    if label is not None and label not in groups.labels:
        raise build_unknown_name_error("configuration", label, groups.labels)
    group = _find_worst_group(rows) if label is None else groups.labels.index(label)
    rows = rows[rows["group"] == group]
    if rows.empty:
        raise NotApplicableError(f"{label} has no values per rank. {RECORDING_HINT}")
    metric = gf.metric(rows["metric"].iloc[0])
    region_count, repeat_count = len(rows), int(groups.run_counts[group])
    scope = "1 run" if repeat_count == 1 else f"{repeat_count:,} runs, mean over repeats"
    if (rows["max_rank"] < 0).all():
        rows = rows.head(top)
        bars = rows.assign(path=gf.paths[rows["node"]])
        title = f"Time lost to imbalance{_format_title_suffix(groups, group, len(rows), region_count)}"
        return add_subtitle(draw_rank_ranges(bars, title, metric.unit), scope)

    rows = rows[rows["metric"] == metric.name].head(top)
    heatmap_row = np.full(len(gf.nodes), -1)
    heatmap_row[rows["node"]] = np.arange(len(rows))
    heatmap_row, run, rank = (
        heatmap_row[gf.data["node"]],
        gf.data["run"].to_numpy(),
        get_rank_numbers(gf.data),
    )
    indices = np.flatnonzero((heatmap_row >= 0) & (groups.group_of_run[run] == group) & (rank >= 0))
    totals = np.zeros((len(rows), max(int(rows["ranks"].max()), rank[indices].max() + 1)))
    np.add.at(
        totals, (heatmap_row[indices], rank[indices]), np.nan_to_num(get_metric_values(gf, metric)[indices])
    )
    excess = totals / rows["n"].to_numpy()[:, None] - rows["mean"].to_numpy()[:, None]
    max_deviation = np.abs(excess).max(axis=1)
    is_visible = max_deviation >= _NEGLIGIBLE_SHARE * max_deviation.max()
    suffix = _format_title_suffix(groups, group, is_visible.sum(), region_count)
    title = f"{metric.name} above or below the mean over ranks{suffix}"
    paths = gf.paths[rows["node"][is_visible]].tolist()
    return add_subtitle(draw_rank_heatmap(paths, excess[is_visible], title, metric.unit), scope)


def _format_title_suffix(groups: Configurations, group: int, shown_count: int, region_count: int) -> str:
    return format_group_suffix(groups, group) + (
        f": top {shown_count} of {region_count:,} regions" if shown_count < region_count else ""
    )
