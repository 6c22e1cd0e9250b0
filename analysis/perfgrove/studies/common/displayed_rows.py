"""Select the rows that a study displays of its ranking per configuration."""

from __future__ import annotations

import numpy as np

from perfgrove.model.operations.node_groups import get_top_row_mask
from perfgrove.utils.arrays import Floats, Ints, Mask

_MAX_DISPLAYED_GROUPS = 32


def select_displayed_rows(positions: Ints, values: Floats, group_count: int, max_rows: int = 20) -> Mask:
    """Return the top rows of each group or, of a large campaign, the `max_rows` with the largest `values`."""
    is_displayed = get_top_row_mask(positions, group_count, max_rows)
    if group_count > _MAX_DISPLAYED_GROUPS:
        rows = np.flatnonzero(is_displayed)
        is_displayed[rows[np.argsort(-np.abs(values[rows]), kind="stable")[max_rows:]]] = False
    return is_displayed
