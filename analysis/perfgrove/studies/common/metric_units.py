"""The display unit of a column that holds several metrics."""

from __future__ import annotations

from collections.abc import Sequence

from perfgrove.model.metrics import Metric


def get_common_unit(metrics: Sequence[Metric]) -> str:
    """Return the unit that all `metrics` share, or the empty string if their units differ."""
    units = {metric.unit for metric in metrics}
    return units.pop() if len(units) == 1 else ""
