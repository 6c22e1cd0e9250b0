"""A metric as a matrix: one row per series and node, one column per run of the series."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.comparison.ratios import compute_run_values, scales_with_reps
from perfgrove.model.comparison.repetitions import normalize_to_reps
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column, get_rank_counts
from perfgrove.model.metrics import RANKS_PRESENT, TIME_OUTSIDE_REGIONS, Metric
from perfgrove.model.reduction import Rank, reduce_ranks
from perfgrove.model.rollup import Forest
from perfgrove.statistics.outliers import NOISE_FLOOR_SHARE
from perfgrove.studies.common.inputs import MetricNames, resolve_metrics
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, join_indices


class RunPositions(NamedTuple):
    """The series and column of runs. A run may have several or none; jobs of a split suite share one."""

    run: Ints
    series: Ints
    column: Ints

    def build_matrix(self, per_run: Floats) -> Floats:
        """Return `per_run`, one value per run, as a matrix of series by columns."""
        matrix = np.full((self.series.max() + 1, self.column.max() + 1), np.nan)
        matrix[self.series, self.column] = per_run[self.run]
        return matrix


@dataclass(frozen=True)
class SampleMatrix:
    """One metric of every node in every run.

    Attributes:
        series, node: Each row's series and node index.
        values: A kernel's inclusive value, at the reps of the series' first run that had any, or a
            region's exclusive value. NaN where the run lacks the node or gave the kernel no reps.
        is_present: Whether the run has the node.
        has_wrong_checksum: Whether the kernel's checksum failed in the run.
        rank_counts: The number of ranks that have the node, if requested and there are several.
        is_kernel: Whether the row is a kernel.
        is_region: Whether it is a region of a series without kernels. Groups of kernels are neither.
        forest: The rows as call trees.
    """

    metric: Metric
    series: Ints
    node: Ints
    values: Floats
    is_present: Mask
    has_wrong_checksum: Mask
    rank_counts: Floats | None
    is_kernel: Mask
    is_region: Mask
    forest: Forest

    @cached_property
    def is_additive(self) -> Mask:
        """The mask of the rows that sum to a total, as exclusive times do."""
        return self.is_region & (self.metric.merge == "sum")

    def compute_noise_floors(self, means: Floats, noise_floor: float | None) -> Floats:
        """Return each row's noise floor: `noise_floor` for seconds, or a share of the total of `means`."""
        if noise_floor is not None and self.metric.unit == "s":
            return np.full(len(means), noise_floor)
        is_summed = self.is_additive | (
            self.is_region & self.forest.is_root & (self.metric.merge == "subtree")
        )
        totals = np.bincount(self.series, np.where(is_summed, np.nan_to_num(means), 0))
        return NOISE_FLOOR_SHARE * np.abs(totals[self.series])


def get_exclusive_metrics(gf: GraphFrame, names: MetricNames) -> list[Metric]:
    """Return the named or default metrics, each inclusive total replaced by its exclusive metric."""
    metrics = (
        gf.metric(metric.source) if metric.is_total and metric.source in gf.data else metric
        for metric in resolve_metrics(gf, names or None, inclusive=False)
    )
    return list({metric.name: metric for metric in metrics}.values())


def build_sample_matrix(
    gf: GraphFrame,
    metric: Metric,
    rank: Rank,
    positions: RunPositions,
    *,
    outside_node: int | None = None,
    count_ranks: bool = False,
) -> SampleMatrix:
    """Build the matrix of `metric`. In a call tree, `outside_node` receives the time outside all regions."""
    rows = compute_run_values(gf, metric, rank)
    if count_ranks and get_rank_counts(gf.runs).max() > 1:
        rows[RANKS_PRESENT] = reduce_ranks(gf, [], rank)[RANKS_PRESENT]
    if outside_node is not None:
        seconds = np.fmax(get_numeric_column(gf.runs, TIME_OUTSIDE_REGIONS), 0)
        outside_rows = pd.DataFrame({"node": outside_node, "run": np.arange(len(seconds)), "value": seconds})
        rows = pd.concat([rows, outside_rows], ignore_index=True)
    row_indices, position_indices = join_indices(rows["run"].to_numpy(), positions.run)
    cells = Groups(
        positions.series[position_indices].astype(np.int64) * len(gf.nodes)
        + rows["node"].to_numpy()[row_indices]
    )
    matrix_indices, shape = (
        (cells.get_ids(), positions.column[position_indices]),
        (len(cells), positions.column.max() + 1),
    )

    def build_matrix(column: Floats) -> Floats:
        matrix = np.full(shape, np.nan)
        matrix[matrix_indices] = np.where(np.isinf(column), np.nan, column)[row_indices]
        return matrix

    series, node = np.divmod(cells.keys, len(gf.nodes))
    values, is_present = build_matrix(rows["value"].to_numpy()), build_matrix(np.ones(len(rows))) > 0
    is_kernel = gf.is_kernel[node]
    if is_kernel.any():
        if metric.merge == "sum":
            name = metric.to_inclusive().name
            values[is_kernel] = build_matrix(reduce_ranks(gf, [name], rank)[name].to_numpy())[is_kernel]
        values = _equalize_reps(values, build_matrix(rows["reps"].to_numpy()), scales_with_reps(metric))
    is_region = np.bincount(series, is_kernel)[series] == 0
    if metric.merge == "sum":
        # A region that is present without a value counts as 0, if its run records the metric.
        is_measured = ~np.isnan(values)
        run_has_metric = np.zeros((series.max(initial=0) + 1, shape[1]), bool)
        np.logical_or.at(run_has_metric, series, is_measured)
        values[
            is_present
            & ~is_measured
            & (is_region & is_measured.any(axis=1))[:, None]
            & run_has_metric[series]
        ] = 0
    has_wrong_checksum = build_matrix(rows["checksum failed"].to_numpy()) > 0
    rank_counts = build_matrix(rows[RANKS_PRESENT].to_numpy()) if RANKS_PRESENT in rows else None
    return SampleMatrix(
        metric,
        series,
        node,
        values,
        is_present,
        has_wrong_checksum,
        rank_counts,
        is_kernel,
        is_region,
        Forest(gf.nodes, cells.keys),
    )


def _equalize_reps(values: Floats, reps: Floats, is_per_rep: bool) -> Floats:
    """Scale each row to the reps of its first run that had any. A run with 0 reps becomes NaN."""
    target_reps = np.take_along_axis(reps, (reps > 0).argmax(axis=1)[:, None], axis=1)
    scaled = (
        np.where(reps > 0, normalize_to_reps(values, reps, target_reps), values) if is_per_rep else values
    )
    return np.where(reps == 0, np.nan, scaled)
