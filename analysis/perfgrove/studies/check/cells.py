"""The cells that the gate tests: each kernel, and each region's exclusive value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from perfgrove.statistics import rowwise
from perfgrove.statistics.outliers import MIN_RUNS
from perfgrove.studies.check.policy import NodeLimits
from perfgrove.studies.check.run_alignment import RunAlignment
from perfgrove.studies.common.sample_matrix import SampleMatrix
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask

# A new region's floor is this share of the margin, relative to its parent: 1% at a margin of 5%.
# So is that of the time outside all regions, relative to the run.
_NEW_REGION_MARGIN_SHARE = 0.2
# Of several new regions below one parent, the largest is tested, and any with this share of their sum.
_MIN_NEW_SIBLING_SHARE = 0.25
# In sampled profiles, regions below this share of the run appear and disappear at random.
_MIN_SAMPLED_SHARE = 0.01
# One aborted run of the baseline must not make the regions that it lacks optional.
_MAX_PRESENCE_DROP = 0.5
# A time of fewer timer ticks or samples can be zero by chance.
_MIN_TICK_COUNT = 10


@dataclass
class Cells:
    """One entry per row of a sample matrix whose columns are the baseline's runs, then the candidate's.

    Attributes:
        values: The tested values, or NaN. For a new region, the sum of its value and its parent's.
        margin: The change that the policy tolerates, as a fraction.
        floor: The noise floor, in the metric's unit.
        is_ignored: Whether the policy excludes the cell, or it has no value.
        is_missing: Whether the candidate lost the cell, in some runs or ranks at least.
        is_new: Whether only the candidate has it.
        lost_rank_counts: The number of ranks that lost it.
        totals: Per pair and run, the sum over a call tree. NaN for kernels.
    """

    values: Floats
    margin: Floats
    floor: Floats
    is_ignored: Mask
    is_missing: Mask
    is_new: Mask
    lost_rank_counts: Ints
    totals: Floats


def build_cells(
    matrix: SampleMatrix,
    alignment: RunAlignment,
    limits: NodeLimits,
    noise_floor: float | None,
    start_columns: Ints | None,
) -> Cells:
    """Build the cells of `matrix`. In a history, `start_columns` has each row's first run that counts."""
    split = alignment.split
    has_run = ~np.isnan(alignment.positions.build_matrix(np.zeros(len(alignment.sides.gf.runs))))
    sides = (slice(split), slice(split, None))
    baseline_run_counts, candidate_run_counts = (
        has_run[:, side].sum(axis=1)[matrix.series] for side in sides
    )

    def find_required_rows(is_present: Mask) -> Mask:
        """Return the rows that the baseline has in every run or far more often, or a history in several."""
        if start_columns is None:
            baseline_share = is_present[:, :split].sum(axis=1) / baseline_run_counts
            candidate_share = is_present[:, split:].sum(axis=1) / candidate_run_counts
            return (baseline_share == 1) | (baseline_share - candidate_share > _MAX_PRESENCE_DROP)
        counts = (is_present[:, :split] & (np.arange(split) >= start_columns[:, None])).sum(axis=1)
        return counts >= np.clip(baseline_run_counts - start_columns, 1, MIN_RUNS)

    baseline_counts, candidate_counts = (rowwise.count_values(matrix.values[:, side]) for side in sides)
    is_ignored = (
        limits.is_ignored[matrix.node]
        | (baseline_counts + candidate_counts == 0)
        | ~(matrix.is_kernel | matrix.is_region)
    )
    baseline_means = rowwise.compute_means(matrix.values[:, :split])
    floor = matrix.compute_noise_floors(baseline_means, noise_floor)
    is_outside = matrix.node == alignment.outside_node
    totals = np.bincount(matrix.series, np.nan_to_num(baseline_means))[matrix.series]
    floor[is_outside] = np.fmax(floor, _NEW_REGION_MARGIN_SHARE * limits.margin[matrix.node] * totals)[
        is_outside
    ]
    is_lost = find_required_rows(~np.isnan(matrix.values)) & (candidate_counts < candidate_run_counts)
    if start_columns is None:
        is_lost |= (baseline_counts > 0) & (candidate_counts == 0) & ~matrix.is_additive
    lost_rank_counts = _count_lost_ranks(matrix, split)
    cells = Cells(
        values=np.where(is_ignored[:, None], np.nan, matrix.values),
        margin=limits.margin[matrix.node],
        floor=floor,
        is_ignored=is_ignored,
        is_missing=~is_ignored & (is_lost | (lost_rank_counts > 0)),
        is_new=~is_ignored & (baseline_counts == 0),
        lost_rank_counts=lost_rank_counts,
        totals=np.full(has_run.shape, np.nan),
    )
    if matrix.is_additive.any():
        baseline_counts, candidate_counts = (matrix.is_present[:, side].sum(axis=1) for side in sides)
        is_stable = (baseline_counts >= np.minimum(baseline_run_counts, MIN_RUNS)) & (
            candidate_counts >= np.minimum(candidate_run_counts, MIN_RUNS)
        )
        is_intermittent = ((baseline_counts > 0) & (baseline_counts < baseline_run_counts)) | (
            (candidate_counts > 0) & (candidate_counts < candidate_run_counts)
        )
        has_few_runs = baseline_run_counts + candidate_run_counts < 4
        may_be_sampled = np.bincount(matrix.series, is_intermittent | has_few_runs)[matrix.series] > 0
        is_removed = (candidate_counts == 0) & find_required_rows(matrix.is_present)
        is_added = (baseline_counts == 0) & (candidate_counts == candidate_run_counts)
        anchor_rows = _find_anchor_rows(matrix, is_stable, is_outside & ~is_ignored, len(has_run))
        _merge_unstable_regions(
            cells, matrix, split, has_run, anchor_rows, is_removed, is_added, may_be_sampled
        )
    if matrix.metric.unit == "s":
        # Zero is no speedup: a region that a killed run never closed has it, as does one without GPU time.
        min_seconds = np.fmax(
            np.fmax(floor, _MIN_SAMPLED_SHARE * totals * matrix.is_region),
            _MIN_TICK_COUNT * rowwise.estimate_timer_resolution(matrix.values[:, :split]),
        )
        is_zero = ((cells.values == 0) & (matrix.values == 0))[:, split:].any(axis=1)
        is_expected = find_required_rows(matrix.values > 0) & (baseline_means >= min_seconds) & ~is_outside
        cells.is_missing |= is_zero & is_expected
    return cells


def _count_lost_ranks(matrix: SampleMatrix, split: int) -> Ints:
    """Return, for the rows that all ranks of the baseline have, the most that a candidate run lacks."""
    if matrix.rank_counts is None:
        return np.zeros(len(matrix.node), np.int64)
    baseline_counts, candidate_counts = (
        np.fmin.reduce(side, axis=1) for side in np.hsplit(matrix.rank_counts.round(), [split])
    )
    pairs = Groups(matrix.series)
    is_on_all_ranks = baseline_counts == pairs.combine(baseline_counts, "max")[pairs.get_ids()]
    return np.where(is_on_all_ranks, np.fmax(baseline_counts - candidate_counts, 0), 0).astype(np.int64)


def _merge_unstable_regions(
    cells: Cells,
    matrix: SampleMatrix,
    split: int,
    has_run: Mask,
    anchor_rows: Ints,
    is_removed: Mask,
    is_added: Mask,
    may_be_sampled: Mask,
) -> None:
    """Update `cells` so that a region that some runs lack is tested with its nearest stable ancestor.

    Adding or removing an annotation only moves time between a region and its parent, and must not count
    as a change of either. A virtual root row per pair is the parent of the roots, unless the time outside all
    regions has a row.
    """
    row_count, is_tree_row = len(anchor_rows), matrix.is_additive & ~cells.is_ignored
    is_stable = anchor_rows == np.arange(row_count)
    is_measured = np.zeros(has_run.shape, bool)
    np.logical_or.at(is_measured, matrix.series, is_tree_row[:, None] & ~np.isnan(cells.values))
    zeros = np.where(is_measured, 0, np.nan)
    exclusive = np.where(is_tree_row[:, None], np.nan_to_num(cells.values), 0) + zeros[matrix.series]

    def sum_rows(selected_mask: Mask, target_rows: Ints = anchor_rows) -> Floats:
        sums = np.zeros((row_count + len(has_run), exclusive.shape[1]))
        np.add.at(sums, target_rows[selected_mask], exclusive[selected_mask])
        return sums

    common_sums, removed_sums, added_sums = (
        sum_rows(~is_removed & ~is_added),
        sum_rows(is_removed),
        sum_rows(is_added),
    )
    common_sums[row_count:] += zeros
    common_sums[:row_count][~matrix.is_present] = np.nan
    cells.totals = sum_rows(
        ~((is_removed | is_added) & (anchor_rows >= row_count)), row_count + matrix.series
    )[row_count:]
    cells.totals[np.bincount(matrix.series, is_tree_row, len(has_run)) == 0] = np.nan

    baseline_means, candidate_means = (
        rowwise.compute_means(exclusive[:, :split]),
        rowwise.compute_means(exclusive[:, split:]),
    )
    inclusive_totals = np.append(
        matrix.forest.compute_inclusive(baseline_means),
        np.bincount(matrix.series, baseline_means, len(has_run)),
    )
    min_size = np.fmax(
        cells.floor, may_be_sampled * _MIN_SAMPLED_SHARE * inclusive_totals[row_count + matrix.series]
    )
    is_absent = cells.is_missing | is_removed
    cells.is_missing = np.where(
        is_tree_row, is_absent & (inclusive_totals[:row_count] >= min_size), cells.is_missing
    )

    # Each candidate run is corrected separately, so that slowing one never lowers another's value.
    is_baseline = np.arange(exclusive.shape[1]) < split
    increase = np.where(is_baseline, 0, common_sums - rowwise.compute_means(common_sums[:, :split])[:, None])
    removed_mean, added_mean = (
        np.nan_to_num(rowwise.compute_means(removed_sums[:, :split])),
        rowwise.compute_means(added_sums[:, split:]),
    )
    moved_up, moved_down = np.clip(increase, 0, removed_mean[:, None]), np.clip(-increase, 0, added_sums)
    balanced = common_sums - moved_up + moved_down
    cells.values[is_tree_row] = np.where(is_stable[:, None], balanced[:row_count], np.nan)[is_tree_row]

    max_added = np.zeros(len(common_sums))
    np.fmax.at(max_added, anchor_rows[is_added], candidate_means[is_added])
    is_tested_addition = (
        is_tree_row
        & is_added
        & (candidate_means > 0)
        & (candidate_means >= np.minimum(max_added, _MIN_NEW_SIBLING_SHARE * added_mean)[anchor_rows])
    )
    # The increase of the parent's exclusive value is attributed to the parent, not to the new region.
    combined_sums = common_sums + removed_sums + added_sums - np.maximum(increase - moved_up, 0)
    parent = anchor_rows[is_tested_addition]
    cells.floor[is_tested_addition] = np.fmax(
        min_size[is_tested_addition],
        _NEW_REGION_MARGIN_SHARE * cells.margin[is_tested_addition] * inclusive_totals[parent],
    )
    cells.values[is_tested_addition] = (
        np.maximum(combined_sums[parent], 0) + cells.floor[is_tested_addition, None]
    )
    cells.margin[is_tested_addition] = 0


def _find_anchor_rows(matrix: SampleMatrix, is_stable: Mask, is_outside: Mask, pair_count: int) -> Ints:
    """Return per row its nearest stable ancestor, itself included, or else its pair's outermost row."""
    row_count = len(is_stable)
    outermost_rows = row_count + np.arange(pair_count)
    outermost_rows[matrix.series[is_outside]] = np.flatnonzero(is_outside)
    parent_rows = np.where(
        matrix.forest.parent_row < 0, outermost_rows[matrix.series], matrix.forest.parent_row
    )
    anchor_rows = np.arange(row_count + pair_count)
    anchor_rows[:row_count][~is_stable] = parent_rows[~is_stable]
    while not np.array_equal(next_anchor := anchor_rows[anchor_rows], anchor_rows):
        anchor_rows = next_anchor
    return anchor_rows[:row_count]
