"""The input and the output that the two-sample test and the history test have in common."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.statistics import rowwise
from perfgrove.studies.check.cells import Cells
from perfgrove.studies.check.permutation_test import HypothesisFamily
from perfgrove.studies.check.run_alignment import RunAlignment
from perfgrove.studies.common.margins import compute_log_margins
from perfgrove.studies.common.sample_matrix import SampleMatrix
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan


@dataclass(frozen=True)
class MetricSample:
    """The cells of one metric, ready for a test.

    Attributes:
        sign: 1 if a larger value is worse, or -1.
        is_exact: The cells that hold a deterministic count.
        is_testable: The cells that have enough distinct runs on both sides.
        family_count: The number of metrics and rank reductions that share the error rate.
    """

    alignment: RunAlignment
    matrix: SampleMatrix
    cells: Cells
    sign: int
    is_exact: Mask
    is_testable: Mask
    family_count: int

    @cached_property
    def family(self) -> HypothesisFamily:
        """The cells' logarithms. All other fields depend on the baseline alone."""
        cells, split = self.cells, self.alignment.split
        baseline = cells.values[:, :split]
        baseline_mean = rowwise.compute_geometric_mean(baseline)
        margin = compute_log_margins(cells.margin, cells.floor, baseline_mean)
        return HypothesisFamily(
            logs=self.sign * rowwise.compute_clipped_logs(cells.values, cells.floor, split),
            split=split,
            series=self.matrix.series,
            node=self.matrix.node,
            margin=margin,
            timer_resolution=np.nan_to_num(
                divide_or_nan(rowwise.estimate_timer_resolution(baseline), baseline_mean)
            ),
            is_informative=self.is_testable
            & ~self.is_exact
            & (margin <= np.log1p(cells.margin))
            & ~cells.is_new,
        )

    @cached_property
    def is_tree(self) -> Mask:
        """Per pair, whether its aggregate is the total of a call tree, and not a suite's typical kernel."""
        return rowwise.compute_means(self.cells.totals) > 0

    def build_aggregates(self, logs: Floats) -> HypothesisFamily:
        """Return one row per pair: a call tree's total, or the run effect in the kernels' `logs`."""
        matrix, cells, split = self.matrix, self.cells, self.alignment.split
        pair_count = len(cells.totals)
        is_informative_kernel = self.family.is_informative & matrix.is_kernel
        run_effects = np.full(cells.totals.shape, np.nan)
        estimated_effects = rowwise.estimate_run_effect(logs, matrix.series, is_informative_kernel, split)
        run_effects[: len(estimated_effects)] = estimated_effects
        totals = self.sign * rowwise.compute_clipped_logs(cells.totals, np.zeros(pair_count), split)
        aggregates = np.where(self.is_tree[:, None], totals, run_effects)

        baseline_means = np.nan_to_num(rowwise.compute_means(matrix.values[:, :split])) * (
            matrix.is_additive & ~cells.is_ignored
        )
        weight = np.where(self.is_tree[matrix.series], baseline_means, is_informative_kernel)
        margin = divide_or_nan(
            np.bincount(matrix.series, weight * cells.margin, pair_count),
            np.bincount(matrix.series, weight, pair_count),
        )
        floor = np.zeros(pair_count)
        pairs = Groups(matrix.series)
        floor[pairs.keys] = pairs.combine(cells.floor, "min")
        return HypothesisFamily(
            logs=aggregates,
            split=split,
            series=np.arange(pair_count),
            node=np.arange(pair_count),
            margin=compute_log_margins(margin, floor, rowwise.compute_means(cells.totals[:, :split])),
            timer_resolution=np.zeros(pair_count),
            is_informative=np.bincount(matrix.series, self.is_testable | self.is_exact, pair_count) > 0,
        )


class Outcome(NamedTuple):
    """The result of a test, per cell or per aggregate. Sizes are differences of logarithms.

    Attributes:
        change: The candidate against the baseline, positive if worse.
        half_width: Half of the 95% interval of `change`.
        is_flagged: Whether the row rules out `passed`.
        is_drift: Whether `change` is against the start of a history's window.
        slow_run_counts: The number of candidate runs that are far slower than the baseline.
        detectable: The slowdown that is detected with 80% power.
    """

    change: Floats
    half_width: Floats
    is_regressed: Mask
    is_improved: Mask
    is_flagged: Mask
    is_drift: Mask
    slow_run_counts: Ints
    detectable: Floats


class MetricOutcome(NamedTuple):
    """The outcomes of one metric. `details` has the `baseline`, `candidate`, `q`, `error` and
    `outlier_count` of each cell."""

    cells: Outcome
    aggregates: Outcome
    details: pd.DataFrame
