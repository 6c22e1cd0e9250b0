"""One value per run, from which role inference decides whether repeats are alike."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from pandas.util import hash_array

from perfgrove.model.metadata import get_rank_counts
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.utils.arrays import Floats

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

KERNEL_SET_HASH = "kernel set hash"
"""The column of a frame with one row per run that holds the result of `hash_kernel_sets`."""


def sum_roots(gf: GraphFrame, inclusive_values: Floats) -> Floats:
    """Return each run's total of a value per row of `gf.data`, as a mean over ranks; NaN if it has none."""
    is_root = gf.nodes["depth"].to_numpy() == 0
    roots = np.flatnonzero(is_root[gf.data["node"].to_numpy()] & ~np.isnan(inclusive_values))
    run = gf.data["run"].to_numpy()[roots]
    divisor = np.where(get_rank_numbers(gf.data)[roots] < 0, 1, get_rank_counts(gf.runs)[run])
    totals = np.bincount(run, inclusive_values[roots] / divisor, len(gf.runs))
    return np.where(np.bincount(run, minlength=len(gf.runs)) > 0, totals, np.nan)


def hash_kernel_sets(gf: GraphFrame) -> Floats:
    """Return a number per run that is equal for the jobs of a suite that ran the same kernels."""
    if KERNEL_SET_HASH in gf.data:
        return gf.data[KERNEL_SET_HASH].to_numpy()
    if "passes" not in gf.data:
        return np.zeros(len(gf.runs))
    # Sums of 32-bit hashes are exact in floating point, so they do not depend on the order of the nodes.
    weights = (hash_array(gf.paths) >> np.uint64(32)).astype(float)
    run, node = gf.data["run"].to_numpy(), gf.data["node"].to_numpy()
    return np.bincount(run, weights[node], len(gf.runs)).astype(float)
