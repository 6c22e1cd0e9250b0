"""Per-node statistics over repeats, after the same outlier rejection that `check` applies."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import format_count
from perfgrove.model.comparison.common_kernels import build_suite_forest
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.node_groups import NodeGroups, format_node_names
from perfgrove.model.rollup import Forest
from perfgrove.statistics import rowwise
from perfgrove.statistics.inference import Samples
from perfgrove.statistics.outliers import MIN_RUNS, NOISE_FLOOR_SHARE, find_outliers
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan
from perfgrove.utils.notes import Note

# A node at this multiple of the noise floor can resolve a change of 5%.
_MIN_SIGNAL_TO_NOISE = 20
_RATE_PATTERN = re.compile(r"(per[ _]|/)s(ec|econd)?$|throughput|^[kmgt]flops$|^bandwidth$", re.IGNORECASE)


class Observations(NamedTuple):
    """The measured values of one side. Each array has an entry per value.

    Attributes:
        cell: The index of its cell.
        repeat: The number of its repeat. Values of one cell and repeat, from a split suite, add.
        scaled: The value to test, for kernels at equal reps.
    """

    cell: Ints
    repeat: Ints
    value: Floats
    scaled: Floats


class RepeatStatistics(NamedTuple):
    """One side's statistics. Each array has an entry per cell.

    Attributes:
        outlier_excess: What outliers at or below the node add to its plain mean.
        outlier_count: The number of outliers rejected at the node itself.
        sample_count: The number of retained values, which the other attributes describe.
    """

    outlier_excess: Floats
    outlier_count: Floats
    sample_count: Floats
    mean: Floats
    variance: Floats
    log_mean: Floats
    log_variance: Floats
    minimum: Floats
    maximum: Floats

    @property
    def log_samples(self) -> Samples:
        return Samples(self.sample_count.astype(np.int64), self.log_mean, self.log_variance)


class OutlierOptions(NamedTuple):
    """How `summarize_repeats` treats the values.

    Attributes:
        is_inclusive: The values are subtree sums. Each node is then tested without its children, and an
            outlier is subtracted from its ancestors too, so that children still sum to their parent.
        sign: 1 if larger values are worse, -1 if smaller ones are, 0 to keep all values.
        min_kept: The minimum number of values that a side retains.
    """

    is_inclusive: bool = False
    sign: int = 1
    min_kept: int = MIN_RUNS


def get_cost_sign(metric: Metric) -> int:
    """Return -1 for a rate, where lower is worse, and 1 for a cost."""
    return -1 if _RATE_PATTERN.search(metric.unit) or _RATE_PATTERN.search(metric.name) else 1


def summarize_repeats(
    nodes: pd.DataFrame,
    keys: Ints,
    is_kernel: Mask,
    sides: Sequence[Observations],
    options: OutlierOptions,
    is_compared: Mask | None = None,
) -> list[RepeatStatistics]:
    """Return the statistics of each side, for the cells `keys` (`series * len(nodes) + node`, sorted).

    The spread of a group of kernels is that of the sum of its kernels in `is_compared` (by default all).
    Series with a single repeat on every side get a `sample_count` of 0.
    """
    results = [RepeatStatistics(*np.zeros((3, len(keys))), *np.full((6, len(keys)), np.nan)) for _ in sides]
    series = Groups(keys // len(nodes))
    widths = np.zeros((len(sides), len(series)), np.int64)
    for width, side in zip(widths, sides, strict=True):
        np.maximum.at(width, series.get_ids()[side.cell], side.repeat + 1)
    # Series of similar width share a matrix, so that one with many repeats does not pad all the others.
    size_class = np.frexp(np.maximum(widths.max(axis=0) - 1, 0))[1]
    for size in np.unique(size_class[size_class > 0]):
        is_selected = (size_class == size)[series.get_ids()]
        cells, row_of_cell = np.flatnonzero(is_selected), np.cumsum(is_selected) - 1
        bounds = np.cumsum([0, *widths[:, size_class == size].max(axis=1)]).tolist()
        columns = [slice(*pair) for pair in pairwise(bounds)]
        values, scaled = _build_matrices(sides, is_selected, row_of_cell, bounds)
        forest = build_suite_forest(nodes, keys[cells], is_kernel[cells]) if options.is_inclusive else None
        compared = is_kernel[cells] if is_compared is None else is_compared[cells]
        series_ids = Groups(series.get_ids()[cells]).get_ids()
        parts = _summarize_matrix(
            values, scaled, columns, series_ids, is_kernel[cells], compared, forest, options
        )
        for result, part in zip(results, parts, strict=True):
            for target, column in zip(result, part, strict=True):
                target[cells] = column
    return results


def summarize_configurations(
    gf: GraphFrame, cells: NodeGroups, repeat: Ints, values: Floats, metric: Metric
) -> RepeatStatistics:
    """Return the statistics of each cell of a configuration and node. The arrays have an entry per value."""
    observations = Observations(cells.get_ids(), repeat, values, values)
    # No hypothesis test follows, so one value out of three may be rejected.
    options = OutlierOptions(sign=get_cost_sign(metric), min_kept=2)
    return summarize_repeats(gf.nodes, cells.keys, gf.is_kernel[cells.node], [observations], options)[0]


def _build_matrices(
    sides: Sequence[Observations], is_selected: Mask, row_of_cell: Ints, bounds: list[int]
) -> tuple[Floats, Floats]:
    """Return the values and the scaled values of the selected cells, with a column per side and repeat."""
    shape = (int(is_selected.sum()), bounds[-1])
    positions, values, scaled = [], [], []
    for side, start in zip(sides, bounds, strict=False):
        indices = np.flatnonzero(is_selected[side.cell] & np.isfinite(side.value))
        positions.append(row_of_cell[side.cell[indices]] * shape[1] + start + side.repeat[indices])
        values.append(side.value[indices])
        scaled.append(side.scaled[indices])
    position = np.concatenate(positions)
    is_absent = np.bincount(position, minlength=shape[0] * shape[1]) == 0

    def fill_matrix(parts: list[Floats]) -> Floats:
        matrix = np.bincount(position, np.concatenate(parts), len(is_absent)).astype(float, copy=False)
        matrix[is_absent] = np.nan
        return matrix.reshape(shape)

    matrix = fill_matrix(values)
    return matrix, matrix if all(side.scaled is side.value for side in sides) else fill_matrix(scaled)


def _summarize_matrix(
    values: Floats,
    scaled: Floats,
    columns: list[slice],
    series: Ints,
    is_kernel: Mask,
    is_compared: Mask,
    forest: Forest | None,
    options: OutlierOptions,
) -> list[RepeatStatistics]:
    test_values = scaled
    if forest is not None:
        exclusive = values - forest.sum_child_rows(values)
        test_values = np.where(
            is_kernel[:, None], scaled, np.where(values < 0, exclusive, np.maximum(exclusive, 0))
        )
    baseline_means = np.nan_to_num(rowwise.compute_means(test_values[:, columns[0]]))
    noise_floor = np.where(
        is_kernel, 0, NOISE_FLOOR_SHARE * np.abs(np.bincount(series, baseline_means))[series]
    )
    # As in `check`, the run effect of a suite is estimated from its kernels only.
    is_tested = is_kernel | (np.bincount(series, is_kernel)[series] == 0)
    is_informative = is_tested & (baseline_means >= _MIN_SIGNAL_TO_NOISE * noise_floor) & (baseline_means > 0)
    is_outlier = np.zeros(values.shape, bool)
    if options.sign and max(side.stop - side.start for side in columns) > options.min_kept:
        logs = options.sign * rowwise.compute_clipped_logs(test_values, noise_floor)
        is_outlier = find_outliers(logs, columns, series, is_informative, options.min_kept)

    excess = np.zeros(values.shape)
    rows = np.flatnonzero(is_outlier.any(axis=1))
    for side in columns:
        side_values, side_outliers = test_values[rows, side], is_outlier[rows, side]
        kept_mean = rowwise.compute_means(np.where(side_outliers, np.nan, side_values))
        excess[rows, side] = np.where(side_outliers, side_values - kept_mean[:, None], 0)
    # An outlier below the threshold is corrected but not counted. For a group, it is relative to the total.
    report_threshold = np.where(
        is_tested, noise_floor, np.abs(rowwise.compute_means(scaled)) / _MIN_SIGNAL_TO_NOISE
    )
    is_counted = is_outlier & (np.abs(excess) > report_threshold[:, None])
    if forest is not None and len(rows):
        excess = forest.sum_subtree_rows(excess, is_kernel)
    corrected = scaled - excess
    mean_excesses = [
        divide_or_nan(excess[:, side].sum(axis=1), rowwise.count_values(scaled[:, side])) for side in columns
    ]

    if forest is not None and is_kernel.any():
        is_group = ~is_kernel & (forest.compute_inclusive(is_kernel.astype(float)) > 0)
        # A repeat that lacks one of the kernels has NaN there, and so is no sample of the group.
        sums = forest.sum_subtree_rows(np.where(is_compared[:, None], corrected, 0), is_kernel)
        corrected = np.where(is_group[:, None], sums, corrected)
        # The mean of a group is the sum of its kernels' means, however many repeats each has.
        for mean_excess in mean_excesses:
            sums = forest.compute_inclusive(np.where(is_kernel, mean_excess, np.nan))
            mean_excess[is_group] = sums[is_group]
    corrected[is_outlier] = np.nan
    by_column = np.ascontiguousarray(corrected.T)
    logs = rowwise.compute_clipped_logs(corrected, np.zeros(len(corrected)))
    return [
        RepeatStatistics(
            np.nan_to_num(mean_excess),
            is_counted[:, side].sum(axis=1).astype(float),
            *rowwise.summarize_rows(corrected[:, side]),  # type: ignore[arg-type]
            *rowwise.summarize_rows(logs[:, side])[1:],
            np.fmin.reduce(by_column[side], initial=np.nan),
            np.fmax.reduce(by_column[side], initial=np.nan),
        )
        for side, mean_excess in zip(columns, mean_excesses, strict=True)
    ]


def build_outlier_notes(gf: GraphFrame, node: Ints, outlier_counts: Floats) -> list[Note]:
    """Return the note that counts the outliers and names their nodes, if there are any."""
    if not (total := int(outlier_counts.sum())):
        return []
    names = format_node_names(gf, node[outlier_counts > 0])
    return [
        Note(
            "outliers-excluded",
            f"Set aside as spikes or disturbed runs: {format_count(total, 'value')}, of {names}.",
        )
    ]
