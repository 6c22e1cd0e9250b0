"""Normalisation of a kernel's total by its repetition count."""

from __future__ import annotations

import numpy as np

from perfgrove.utils.arrays import Floats, divide_or_nan


def normalize_to_reps(totals: Floats, reps: Floats | float, target_reps: Floats | float = 1.0) -> Floats:
    """Return `totals`, measured over `reps`, scaled to `target_reps`; NaN where `reps` is 0 or NaN.

    A total that is already at `target_reps` is returned without rounding error.
    """
    is_at_target = (reps == target_reps) & (reps > 0)
    return np.where(is_at_target, totals, divide_or_nan(totals, reps) * target_reps)
