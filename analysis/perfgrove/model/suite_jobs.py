"""Handle a benchmark suite whose kernels were split over several jobs.

Such jobs are repeats of the kernels that they share, but not of the groups and the root above those.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.comparison.common_kernels import build_suite_forest
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import SECONDS_PER_UNIT, Metric
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, concat_ranges, divide_or_nan
from perfgrove.utils.notes import Note

# Bounds first fit where nearly every job has another set of kernels, which no split suite does.
_MAX_PROBES = 256
_SPLIT_NOTE = Note(
    "split-suite-combined",
    "Jobs that ran different kernels make one repeat together; their groups and root are summed.",
)


def is_additive(metric: Metric) -> bool:
    """Return whether `metric` is additive over jobs: a total, or a duration such as the slowest rank's."""
    return metric.is_total or (metric.merge == "none" and metric.unit in SECONDS_PER_UNIT)


class Repeats(NamedTuple):
    """The repeats of each configuration. One repeat is one run, or several jobs with disjoint kernels.

    Attributes:
        repeat_of_run: Per run, the number of its repeat within its configuration, from 0.
        counts: Per configuration, the number of repeats.
        notes: A note if any jobs were combined.
    """

    repeat_of_run: Ints
    counts: Ints
    notes: list[Note]


def assign_repeats(gf: GraphFrame, group_of_run: Ints) -> Repeats:
    """Return the repeats of each configuration. `group_of_run` has each run's configuration index."""
    repeat_of_run = assign_repeat_numbers(gf, np.arange(len(group_of_run)), group_of_run)
    counts = np.zeros(int(group_of_run.max(initial=-1)) + 1, np.int64)
    np.maximum.at(counts, group_of_run, repeat_of_run + 1)
    return Repeats(repeat_of_run, counts, [_SPLIT_NOTE] if counts.sum() < len(group_of_run) else [])


def assign_repeat_numbers(gf: GraphFrame, runs: Ints, pool: Ints) -> Ints:
    """Assign each of `runs`, by first fit, to a repeat of its `pool` that has none of its kernels."""
    pools = Groups(pool)
    numbers = np.empty(len(runs), np.int64)
    numbers[pools.order] = concat_ranges(np.zeros_like(pools.sizes), pools.sizes)
    if not gf.is_kernel.any() or len(pools) == len(runs):
        return numbers
    has_kernel = _build_kernel_matrix(gf)[runs]
    # Two runs that each have more than half of their pool's kernels share one.
    pool_sizes = np.logical_or.reduceat(has_kernel[pools.order], pools.starts).sum(axis=1)
    may_combine = 2 * pools.combine(has_kernel.sum(axis=1), "min") <= pool_sizes
    if not may_combine.any():
        return numbers
    bits = np.packbits(has_kernel, axis=1)
    kernel_sets = bits.view(f"V{bits.shape[1]}").ravel().astype(object)
    has_mixed_sets = (may_combine & np.isnan(pools.combine(pd.factorize(kernel_sets)[0], "constant")))[
        pools.get_ids()
    ]
    occupied_by_pool: dict[int, list[int]] = {}
    next_free: dict[tuple[int, int], int] = {}
    for index in np.flatnonzero(has_mixed_sets).tolist():
        # A run without kernels has every bit set, and so is a repeat by itself.
        pool_id, kernels = int(pool[index]), int.from_bytes(kernel_sets[index], "big") or -1
        occupied = occupied_by_pool.setdefault(pool_id, [])
        first = next_free.get((pool_id, kernels), 0)
        probes = range(first, min(first + _MAX_PROBES, len(occupied)))
        repeat = next((repeat for repeat in probes if not occupied[repeat] & kernels), len(occupied))
        if repeat == len(occupied):
            occupied.append(0)
        occupied[repeat] |= kernels
        numbers[index], next_free[pool_id, kernels] = repeat, repeat + 1
    return numbers


def _build_kernel_matrix(gf: GraphFrame) -> Mask:
    """Return whether each run (row) ran each node (column) as a kernel."""
    # Unlike `gf.is_kernel`, this is per row: a run may have a kernel's node without having run it.
    is_kernel = ~np.isnan(gf.data["passes"].to_numpy())
    has_node = np.zeros((len(gf.runs), len(gf.nodes)), bool)
    has_node[gf.data["run"].to_numpy()[is_kernel], gf.data["node"].to_numpy()[is_kernel]] = True
    return has_node


class PooledSuite:
    """The (pool of runs, node) cells of a suite in which some runs cover only part of a group's kernels.

    Attributes:
        is_partial: The groups and roots that some run measured without all the kernels of the pool.
        kernel_counts: The number of kernels at or below each cell.
        repeat_counts: The number of runs of each cell; for a partial one, the minimum over its kernels.
    """

    def __init__(self, nodes: pd.DataFrame, keys: Ints, is_kernel: Mask, run_counts: Ints) -> None:
        """`keys` is `pool * len(nodes) + node`, sorted. The other arrays have an entry per key."""
        self._forest = forest = build_suite_forest(nodes, keys, is_kernel)
        self._run_counts = run_counts
        self.kernel_counts = forest.compute_inclusive(is_kernel.astype(float))
        kernel_run_counts = forest.compute_inclusive(is_kernel * run_counts.astype(float))
        self.is_partial = ~is_kernel & (kernel_run_counts < self.kernel_counts * run_counts)
        self._jobs_per_repeat = divide_or_nan(self.kernel_counts * run_counts, kernel_run_counts)

        self.repeat_counts = run_counts.copy()
        rows = np.flatnonzero(is_kernel) if self.is_partial.any() else keys[:0]
        counts = run_counts[rows]
        while len(rows):
            has_parent = forest.parent_row[rows] >= 0
            rows, counts = forest.parent_row[rows[has_parent]], counts[has_parent]
            np.minimum.at(self.repeat_counts, rows, counts)

    def rebuild_partial_cells(self, metric: Metric, reduced: Floats, means: Floats) -> Floats:
        """Return `reduced`, with each partial cell replaced by the sum of a complete repeat.

        That sum is its children's reduced values plus its exclusive value in all jobs of the repeat.
        """
        if not is_additive(metric):
            return reduced
        if metric.scope == "exclusive":
            return np.where(self.is_partial, means * self._jobs_per_repeat, reduced)
        child_means = self._forest.sum_children(means * self._run_counts)[0] / self._run_counts
        exclusive = np.where(self.is_partial, (means - child_means) * self._jobs_per_repeat, np.nan)
        totals = self._forest.compute_inclusive(exclusive, np.where(self.is_partial, np.nan, reduced))
        return np.where(self.is_partial & ~np.isnan(reduced), totals, reduced)


def find_pooled_suite(gf: GraphFrame, keys: Ints, run_counts: Ints) -> PooledSuite | None:
    """Return the PooledSuite of these cells, or None if no group or root among them is partial."""
    if not gf.is_kernel.any() or run_counts.max(initial=0) < 2:
        return None
    pools = Groups(keys // len(gf.nodes))
    if (run_counts == run_counts[pools.first_rows][pools.get_ids()]).all():
        return None
    suite = PooledSuite(gf.nodes, keys, gf.is_kernel[keys % len(gf.nodes)], run_counts)
    return suite if suite.is_partial.any() else None
