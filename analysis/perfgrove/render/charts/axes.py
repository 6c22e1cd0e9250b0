"""The axes of charts in panels. Their ranges are explicit, so that all panels can share them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.render.charts import style


@dataclass(frozen=True)
class Quantity:
    """The value axis.

    Attributes:
        is_logarithmic: None uses a logarithmic axis if the values are positive and span over a factor of 20.
        min_value: A logarithmic axis starts no lower than this.
        reference: A value to mark with a line in every panel, such as a ratio of 1.
    """

    name: str
    unit: str
    is_logarithmic: bool | None = None
    min_value: float = 0
    reference: float | None = None


def build_key_axis(
    values: np.ndarray, name: str, categories: Sequence[str] | None, is_logarithmic: bool | None
) -> dict[str, Any]:
    axis: dict[str, Any] = {"title": {"text": style.escape_label(name)}, "type": "linear", "zeroline": False}
    if categories is not None:
        indices = list(range(len(categories)))[:: -(-len(categories) // 40)]
        texts = [style.escape_label(categories[index]) for index in indices]
        return axis | {
            "tickvals": indices,
            "ticktext": texts,
            "range": [-0.5, len(categories) - 0.5],
            "tickangle": -30,
        }
    distinct_values = np.unique(values)
    if is_logarithmic is None:
        gaps = np.diff(distinct_values)
        is_logarithmic = len(gaps) > 1 and gaps.max() >= 2 * gaps.min() and values.max() >= 4 * values.min()
    if is_logarithmic and values.min() > 0:
        values = np.log10(values)
        axis |= {"type": "log", "exponentformat": "SI", "minexponent": 2}
        axis["dtick"] = "D2" if np.ptp(values) < 1.5 else 1 + int(np.ptp(values) // 4)
    padding = 0.06 * np.ptp(values) or 0.5
    return axis | {"range": [values.min() - padding, values.max() + padding]}


def build_value_axis(
    points: pd.DataFrame,
    quantity: Quantity,
    is_small: bool,
    is_logarithmic: bool | None = None,
    max_ticks: int = 6,
) -> dict[str, Any]:
    """Return an axis over the values. Intervals and ideal lines extend its range by a limited factor."""
    values = points["value"][points["kind"] != "ideal"].to_numpy(float)
    if quantity.reference is not None:
        values = np.append(values, quantity.reference)
    extremes = np.concatenate([values, points[["value", "low", "high"]].to_numpy(float).ravel()])
    if is_logarithmic is None:
        is_logarithmic = quantity.is_logarithmic
    if is_logarithmic is None:
        is_logarithmic = values.min() >= 0 and values.max() > 20 * values.min(
            where=values > 0, initial=np.inf
        )
    if is_logarithmic and values.max() > 0:
        low = max(values[values > 0].min() / 2, extremes[extremes > 0].min(), quantity.min_value)
        limits = np.log10([low, max(min(np.nanmax(extremes), 2 * values.max()), low)])
        limits += np.array([-1, 1]) * max(0.06 * np.ptp(limits), 0.02)
        axis = style.build_log_axis(10**limits, quantity.name, quantity.unit, max_ticks if is_small else 8)
        return axis | {"range": limits.tolist()}
    low, high = min(values.min(), 0), max(values.max(), 0)
    low, high = (
        max(np.nanmin(extremes, initial=0), 1.4 * low),
        min(np.nanmax(extremes, initial=0), 1.4 * high),
    )
    axis = style.build_unit_axis(quantity.name, quantity.unit) | {"type": "linear"}
    return axis | {"range": [1.08 * low, 1.08 * high or 1], "nticks": max_ticks if is_small else 8}
