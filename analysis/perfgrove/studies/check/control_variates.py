"""Variance reduction by control variates: adjacent cells, and the most correlated configuration."""

from __future__ import annotations

import numpy as np

from perfgrove.statistics import rowwise
from perfgrove.utils.arrays import Floats, Ints, Mask, divide_or_nan, find_indices

_NEIGHBOR_COUNT = 8
_MIN_CORRELATION = 0.3
_MAX_SERIES = 200
# Subtracting a control that improved by this many standard errors would fake a regression.
_IMPROVEMENT_T_STATISTIC = 2.5


def subtract_control_variates(
    logs: Floats, split: int, series: Ints, node: Ints, is_informative: Mask
) -> list[Floats]:
    """Return `logs` minus the local run effect, and minus each cell's control variate, where these exist.

    The second removes more noise, but also a slowdown that a kernel has in both configurations.
    """
    run_effects = rowwise.estimate_run_effect(logs, series, is_informative)
    if np.isnan(run_effects).all():
        return []
    local_effects = _estimate_local_run_effects(logs, series, is_informative)
    samples = [logs - _zero_improved_controls(local_effects, split)]
    residuals = logs - np.nan_to_num(run_effects)[series]
    control_rows, coefficient = _find_control_variates(residuals, split, series, node, is_informative)
    if (control_rows >= 0).any():
        control_noise = _zero_improved_controls(rowwise.center_rows(residuals), split)[control_rows]
        adjusted = logs - _zero_improved_controls(run_effects, split)[series]
        samples.append(adjusted - np.where(control_rows >= 0, coefficient, 0)[:, None] * control_noise)
    return samples


def _estimate_local_run_effects(logs: Floats, series: Ints, is_informative: Mask) -> Floats:
    """Return per cell and run the median deviation of its nearest informative cells in the same series.

    Adjacent cells execute at about the same time, so one disturbance affects them all.
    """
    rows = np.flatnonzero(is_informative)
    deviations = np.nan_to_num(rowwise.center_rows(logs[rows])).astype(np.float32)
    starts, ends = (np.searchsorted(series[rows], series[rows], side) for side in ("left", "right"))
    indices = np.flatnonzero(ends - starts > _NEIGHBOR_COUNT)
    first = np.clip(indices - _NEIGHBOR_COUNT // 2, starts[indices], ends[indices] - _NEIGHBOR_COUNT - 1)
    neighbors = first[:, None] + np.arange(_NEIGHBOR_COUNT)
    neighbors += neighbors >= indices[:, None]
    effects = np.zeros(logs.shape)
    effects[rows[indices]] = np.median(deviations[neighbors], axis=1)
    return effects


def _zero_improved_controls(control: Floats, split: int) -> Floats:
    """Return `control` with zeros for NaN and for the rows that improved significantly."""
    is_improved = rowwise.compute_mean_difference(control, split).t < -_IMPROVEMENT_T_STATISTIC
    return np.where(is_improved[:, None], 0, np.nan_to_num(control))


def _find_control_variates(
    logs: Floats, split: int, series: Ints, node: Ints, is_informative: Mask
) -> tuple[Ints, Floats]:
    """Return each cell's control variate as a row index (-1 for none), and its coefficient.

    Variants that one process runs consecutively share disturbances. A configuration's control is the
    configuration whose within-side residuals correlate most with its own, over all common nodes.
    """
    series_ids, series_index = np.unique(series, return_inverse=True)
    nodes, node_index = np.unique(node, return_inverse=True)
    if not 1 < len(series_ids) <= _MAX_SERIES:
        return np.full(len(logs), -1), np.zeros(len(logs))
    residuals = np.nan_to_num(
        np.hstack([rowwise.center_rows(logs[:, :split]), rowwise.center_rows(logs[:, split:])])
    )
    # Unit norms keep one noisy cell from dominating the correlation.
    residuals = np.nan_to_num(divide_or_nan(residuals, np.linalg.norm(residuals, axis=1, keepdims=True)))
    residual_tensor = np.zeros((len(series_ids), len(nodes), logs.shape[1]))
    residual_tensor[series_index[is_informative], node_index[is_informative]] = residuals[is_informative]
    has_node, flattened = (
        residual_tensor.any(axis=2).astype(float),
        residual_tensor.reshape(len(series_ids), -1),
    )
    common_node_counts = has_node @ has_node.T
    correlation = np.where(
        common_node_counts >= rowwise.MIN_ROWS_FOR_POOLING,
        flattened @ flattened.T / np.maximum(common_node_counts, 1),
        0,
    )
    np.fill_diagonal(correlation, 0)
    control_series, coefficient = (
        correlation.argmax(axis=1)[series_index],
        correlation.max(axis=1)[series_index],
    )
    control_rows = find_indices(
        series_index * len(nodes) + node_index, control_series * len(nodes) + node_index
    )
    return np.where(coefficient >= _MIN_CORRELATION, control_rows, -1), coefficient
