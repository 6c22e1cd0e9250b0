"""The time series of one metric in every configuration and node, and their change points."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.reduction import Rank
from perfgrove.statistics import rowwise
from perfgrove.statistics.change_points import MIN_SEGMENT_LENGTH, ChangePoints, detect_change_points
from perfgrove.statistics.inference import compute_t_quantile
from perfgrove.studies.common.margins import compute_log_margins
from perfgrove.studies.common.sample_matrix import build_sample_matrix
from perfgrove.studies.history.run_order import RunOrder
from perfgrove.utils.arrays import Floats, Ints, Mask, divide_or_nan

MIN_HISTORY_LENGTH = 2 * MIN_SEGMENT_LENGTH


@dataclass(frozen=True)
class MetricHistory:
    """One row per series and node, and one column per run of the series.

    Attributes:
        series, node: Each row's series and node index.
        winsorized: `values` with their spikes clipped.
        run_matrix: The run index per series and column, or -1.
    """

    metric: Metric
    has_kernels: bool
    series: Ints
    node: Ints
    values: Floats
    winsorized: Floats
    run_matrix: Ints
    change_points: ChangePoints

    def build_step_table(self) -> pd.DataFrame:
        """Return one row per change point, with the geometric means of its two segments."""
        points = self.change_points
        column, values = np.arange(self.values.shape[1]), self.winsorized[points.row]
        left_segment, right_segment = (
            np.where((column >= start[:, None]) & (column < end[:, None]), values, np.nan)
            for start, end in ((points.start, points.column), (points.column, points.end))
        )
        before, after = map(rowwise.compute_geometric_mean, (left_segment, right_segment))
        ratio = divide_or_nan(after, before)
        half_width = compute_t_quantile(0.95, points.degrees_of_freedom) * points.error
        series = self.series[points.row]
        return pd.DataFrame(
            {
                "row": points.row,
                "series": series,
                "node": self.node[points.row],
                "metric": np.full(len(series), self.metric.name, object),
                "run": self.run_matrix[series, points.column],
                "previous_run": self.run_matrix[series, points.column - 1],
                "before": before,
                "after": after,
                "ratio": ratio,
                "low": ratio * np.exp(-half_width),
                "high": ratio * np.exp(half_width),
                "n_before": rowwise.count_values(left_segment),
                "n_after": rowwise.count_values(right_segment),
                "relative_change": np.abs(divide_or_nan(after - before, after + before)),
            }
        )

    def sort_rows_by_mean(self, node_mask: Mask) -> Ints:
        """Return the rows of the nodes in `node_mask`, by descending mean."""
        rows = np.flatnonzero(node_mask[self.node])
        return rows[np.argsort(-rowwise.compute_means(self.values[rows]), kind="stable")]

    def build_panel(self, row: int, gf: GraphFrame, run_order: RunOrder) -> pd.DataFrame:
        """Return per run of `row` the chart's `path`, `series`, `label`, `value`, `step` and `level`."""
        runs = self.run_matrix[self.series[row]]
        starts = self.change_points.column[self.change_points.row == row]
        segment = np.searchsorted(starts, np.arange(len(runs)), "right")
        segment_means = rowwise.compute_geometric_mean(
            np.where(segment == np.arange(len(starts) + 1)[:, None], self.winsorized[row], np.nan)
        )
        points = pd.DataFrame({"value": self.values[row], "step": segment})[runs >= 0]
        return points.assign(
            path=gf.paths[self.node[row]],
            series=run_order.series.get_label(self.series[row]),
            label=run_order.value_labels[runs[runs >= 0]],
            level=segment_means[points["step"]],
        )


def build_metric_history(
    gf: GraphFrame, run_order: RunOrder, metric: Metric, rank: Rank, margin: float
) -> MetricHistory:
    """Detect the change points of `metric` that exceed `margin`, in each kernel or region."""
    matrix = build_sample_matrix(gf, metric, rank, run_order.positions)
    means = rowwise.compute_means(matrix.values)
    floor = matrix.compute_noise_floors(means, None)
    logs = rowwise.compute_clipped_logs(matrix.values, floor)
    is_tested = (matrix.is_kernel | matrix.is_region) & (rowwise.count_values(logs) >= MIN_HISTORY_LENGTH)
    if not is_tested.any():
        raise NotApplicableError(f"no kernel or region has {metric.name} in {MIN_HISTORY_LENGTH} runs")
    series, node, values = matrix.series[is_tested], matrix.node[is_tested], matrix.values[is_tested]
    logs, means, floor = logs[is_tested], means[is_tested], floor[is_tested]

    build_matrix = run_order.positions.build_matrix
    can_start = np.diff(build_matrix(run_order.ordinals.astype(float)), prepend=np.nan) > 0
    log_margins = compute_log_margins(np.full(len(means), margin), floor, means)
    logs = (
        logs
        - _estimate_transient_run_effect(logs, series, log_margins <= np.log1p(margin), can_start)[series]
    )
    # Only a row with tied values is evidence of a coarse timer.
    has_ties = (np.diff(np.sort(values, axis=1), axis=1) == 0).any(axis=1) & (means > 0)
    resolution = divide_or_nan(rowwise.estimate_timer_resolution(values), means)
    min_noise = np.where(has_ties, np.minimum(resolution, log_margins) / 2, 0)
    segmentation = detect_change_points(logs, can_start[series], log_margins, min_noise)
    return MetricHistory(
        metric=metric,
        has_kernels=bool(matrix.is_kernel.any()),
        series=series,
        node=node,
        values=values,
        winsorized=values * np.exp(segmentation.adjustments),
        run_matrix=np.nan_to_num(build_matrix(np.arange(len(gf.runs), dtype=float)), nan=-1).astype(int),
        change_points=segmentation.change_points,
    )


def _estimate_transient_run_effect(
    logs: Floats, series: Ints, is_informative: Mask, can_start: Mask
) -> Floats:
    """Return the run effect per series and run, minus its own segment means, which are real changes."""
    run_effects = rowwise.estimate_run_effect(logs, series, is_informative)
    rows = np.flatnonzero(rowwise.count_values(run_effects))
    if len(rows):
        zeros = np.zeros(len(rows))
        run_effects[rows] -= detect_change_points(
            run_effects[rows], can_start[rows], zeros, zeros
        ).fitted_values
    return np.nan_to_num(run_effects)
