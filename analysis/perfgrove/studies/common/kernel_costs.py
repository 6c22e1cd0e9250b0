"""Kernel costs, normalised so that they are comparable between runs."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from perfgrove.errors import NotApplicableError, format_count
from perfgrove.model.comparison.ratios import compute_run_values, scales_with_reps
from perfgrove.model.comparison.repetitions import normalize_to_reps
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import (
    ELAPSED,
    GPU_TIME_INC,
    STANDARD_METRICS,
    TIME_INC,
    Metric,
    build_metric_table,
    parse_metric_table,
)
from perfgrove.model.operations.node_groups import NodeGroups, format_node_names, get_leaf_mask
from perfgrove.model.reduction import Rank
from perfgrove.model.repeat_statistics import summarize_configurations
from perfgrove.model.rollup import build_forest
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.statistics.inference import Samples, summarize_samples
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.notes import Note

WRONG_CHECKSUM = "wrong checksum"


def resolve_duration_metric(gf: GraphFrame, name: str | None = None) -> tuple[GraphFrame, Metric]:
    """Return a frame and its metric `name`, by default the wall-clock duration of each region.

    That is inclusive time, unless it is summed over threads or GPU time exceeds it.
    """
    if name is not None:
        return gf, gf.metric(name)
    available_names = [
        metric_name
        for metric_name in (ELAPSED, TIME_INC, GPU_TIME_INC)
        if metric_name in gf.data and gf.data[metric_name].count()
    ]
    if not available_names:
        raise NotApplicableError("these runs hold no time. CALI_CONFIG=spot records it")
    if len(available_names) == 1:
        return gf, gf.metric(available_names[0])
    elapsed, host, gpu = (
        gf.data[metric_name].to_numpy() if metric_name in available_names else np.nan
        for metric_name in (ELAPSED, TIME_INC, GPU_TIME_INC)
    )
    if ELAPSED in available_names and np.isnan(elapsed).any():
        elapsed = build_forest(gf.nodes, gf.data).compute_inclusive(
            np.full(len(gf.data), np.nan), np.asarray(elapsed)
        )
    seconds = np.fmax(np.where(np.isnan(elapsed), host, elapsed), gpu)
    metric = STANDARD_METRICS[ELAPSED]._replace(
        name="host or GPU time" if GPU_TIME_INC in available_names else ELAPSED
    )
    # Like inclusive time, it counts as zero on a rank that never entered the region.
    metric = metric._replace(merge="subtree")
    data = gf.data.copy(deep=False)
    data[metric.name] = seconds
    metrics = build_metric_table((parse_metric_table(gf.metrics) | {metric.name: metric}).values())
    return dataclasses.replace(gf, data=data, metrics=metrics), metric


class Costs(NamedTuple):
    """An entry per configuration and kernel that ran, in that order.

    Attributes:
        kept_samples: The samples without spikes and disturbed runs, if there are any.
        is_per_rep: Whether the samples are per rep. The others are per pass of the Suite, or totals.
        has_wrong_checksum: Whether any repeat failed its checksum.
    """

    group: Ints
    node: Ints
    samples: Samples
    kept_samples: Samples | None
    is_per_rep: Mask
    has_wrong_checksum: Mask
    notes: list[Note]

    @property
    def basis(self) -> str:
        return " per rep" if self.is_per_rep.any() else ""

    def drop_outliers(self) -> Costs:
        """Return the costs without outliers, which the findings use."""
        return self if self.kept_samples is None else self._replace(samples=self.kept_samples)


def compute_kernel_costs(
    gf: GraphFrame, group_of_run: Ints, comparison_group_ids: Ints, metric: Metric, rank: Rank
) -> Costs:
    """Return the cost of each kernel (outside a suite, of each leaf) over the repeats of each group.

    `comparison_group_ids` labels the sets of runs that will be compared. A kernel is normalised per rep
    only if all runs of its set report its reps.
    """
    rows = compute_run_values(gf, metric, rank)
    is_suite = gf.is_kernel[rows["node"]]
    is_kernel = is_suite if is_suite.any() else get_leaf_mask(gf)[rows["node"]]
    has_zero_reps = is_kernel & (rows["reps"].to_numpy() == 0)
    notes = []
    if has_zero_reps.any():
        names = format_node_names(gf, rows["node"][has_zero_reps])
        notes.append(Note("zero-reps", f"Left out where they had 0 reps and did not run: {names}."))
    row_indices = np.flatnonzero(is_kernel & ~has_zero_reps & rows["value"].notna().to_numpy())
    if not len(row_indices):
        raise NotApplicableError(f"no kernel that ran has a value of {metric.name!r}")
    node, run, value, cost, passes, checksum_failed = (
        rows[name].to_numpy()[row_indices]
        for name in ("node", "run", "value", "per_rep", "passes", "checksum failed")
    )
    is_per_rep = ~np.isnan(cost)
    if not is_per_rep.all():
        comparison_groups = NodeGroups(gf, comparison_group_ids[run], node)
        is_per_rep = (comparison_groups.count_values(cost) == comparison_groups.sizes)[
            comparison_groups.get_ids()
        ]
        is_scalable = scales_with_reps(metric)
        cost = np.where(
            is_per_rep, cost, normalize_to_reps(value, np.nan_to_num(passes, nan=1.0) if is_scalable else 1)
        )
        if is_scalable and is_suite.any():
            names = format_node_names(gf, node[~is_per_rep])
            notes.append(Note("unknown-reps", f"The reps are unknown, so times are per pass: {names}."))
    cells = NodeGroups(gf, group_of_run[run], node)
    has_wrong_checksum = cells.combine(checksum_failed, "max") > 0
    samples, kept_samples = summarize_samples(cost, cells), None
    if cells.sizes.max() > 2:
        kept = summarize_configurations(
            gf, cells, assign_repeats(gf, group_of_run).repeat_of_run[run], cost, metric
        )
        if kept.outlier_count.any():
            kept_samples = Samples(kept.sample_count.astype(np.int64), kept.mean, kept.variance)
            names = format_node_names(gf, cells.node[kept.outlier_count > 0])
            text = (
                f"The findings leave out {format_count(int(kept.outlier_count.sum()), 'value')} as spikes or "
                f"disturbed runs, which the table's means include: {names}."
            )
            notes.append(Note("outliers-excluded-from-findings", text))
    return Costs(
        cells.group,
        cells.node,
        samples,
        kept_samples,
        is_per_rep[cells.first_rows],
        has_wrong_checksum,
        notes,
    )
