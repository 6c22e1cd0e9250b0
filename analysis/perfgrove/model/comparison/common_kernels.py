"""Totals of a suite's groups and root over the kernels that both sides of a comparison ran."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.rollup import Forest
from perfgrove.utils.arrays import Floats, Ints, Mask

SUITE_ROOT = "RAJAPerf"


class Totals(NamedTuple):
    """Each side's values. A partial total omits kernels, and an incomparable one has no ratio."""

    baseline: Floats
    candidate: Floats
    is_partial: Mask
    is_incomparable: Mask


def build_suite_forest(nodes: pd.DataFrame, keys: Ints, is_kernel: Mask) -> Forest:
    """Return the forest of the rows `keys`. In a flat profile, a kernel's name prefix gives its group."""
    if nodes["depth"].any():
        return Forest(nodes, keys)
    names = pd.Index(nodes["name"])
    is_kernel_node = np.bincount(keys[is_kernel] % len(nodes), minlength=len(nodes)) > 0
    ancestor_by_name = pd.Series(np.flatnonzero(~is_kernel_node), names[~is_kernel_node])
    root = ancestor_by_name.get(SUITE_ROOT, -1)
    group = ancestor_by_name.reindex(names.str.replace("_.*", "", regex=True)).fillna(root).to_numpy(int)
    parent = np.where(is_kernel_node, group, np.where(names == SUITE_ROOT, -1, root))
    depth = (parent >= 0).astype(int) + ((parent >= 0) & (parent[parent] >= 0))
    return Forest(nodes.assign(parent=parent, depth=depth), keys)


def sum_common_kernels(
    forest: Forest,
    is_kernel: Mask,
    is_common: Mask,
    is_rescaled: Mask,
    baseline: Floats,
    candidate: Floats,
    is_additive: bool,
) -> Totals:
    """Replace each total over one-sided or rescaled kernels by the sum of the common kernels.

    Without `is_additive`, such a total is marked incomparable.
    """
    has_mismatch = forest.compute_inclusive((is_kernel & (~is_common | is_rescaled)).astype(float)) > 0
    needs_sum = has_mismatch & ~is_kernel & ~np.isnan(baseline + candidate)
    baseline_sum, candidate_sum = (
        forest.compute_inclusive(np.where(is_common & is_additive, values, np.nan))
        for values in (baseline, candidate)
    )
    is_summed = needs_sum & ~np.isnan(baseline_sum)
    is_partial = is_summed & (forest.compute_inclusive((is_kernel & ~is_common).astype(float)) > 0)
    return Totals(
        np.where(is_summed, baseline_sum, baseline),
        np.where(is_summed, candidate_sum, candidate),
        is_partial,
        needs_sum & ~is_summed,
    )
