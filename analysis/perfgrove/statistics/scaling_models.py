"""Scaling models of the form c0 + c1 p^a log2(p)^b, selected by leave-one-out cross-validation."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from perfgrove.utils.arrays import Floats, Groups, Ints, divide_or_nan

MAX_GOOD_ERROR = 0.1
RELIABLE_SCALE_COUNT = 5
MIN_SCALE_COUNT = 3

_POWERS = ["1", "2", "3", "1/2", "3/2", "5/2", "1/3", "2/3", "4/3", "5/3", "1/4", "3/4", "5/4", "7/4"]
_NEGATIVE_POWERS = ["-1", "-2", "-1/2", "-1/3", "-2/3"]
_TERMS = [
    (Fraction(a), b) for a in ("0", *_POWERS, *_NEGATIVE_POWERS) for b in (0, 1, 2) if (a, b) != ("0", 0)
]
_HYPOTHESES = [*((a, b, True) for a, b in _TERMS), *((a, b, False) for a, b in _TERMS if a < 0)]
MAX_CONSTANT_ERROR = 0.05
"""A curve whose constant model has at most this error gets no further term."""
_MODEL_COLUMNS = ("c0", "c1", "a", "b", "error")
_BATCH_SIZE = 30_000
"""The number of points fitted at a time, sized for the CPU cache."""


def fit_models(scale: Floats, values: Floats, curves: Groups) -> pd.DataFrame:
    """Return one model per curve: `c0`, `c1`, `a`, `b`, its `error`, and the number of `scales`.

    The fit is least squares on relative errors, and `error` is the mean leave-one-out relative error.
    A curve's scales are distinct. One with fewer than `MIN_SCALE_COUNT` gets NaN.
    """
    models = np.full((len(_MODEL_COLUMNS), len(curves)), np.nan)
    codes, scales = pd.factorize(scale)
    terms = np.array([evaluate_term(scales, float(a), b) for a, b, _ in _HYPOTHESES])
    for point_count in np.unique(curves.sizes[curves.sizes >= MIN_SCALE_COUNT]):
        curve_indices = np.flatnonzero(curves.sizes == point_count)
        for batch in np.array_split(curve_indices, -(-len(curve_indices) * int(point_count) // _BATCH_SIZE)):
            points = curves.order[curves.starts[batch] + np.arange(point_count)[:, None]]
            models[:, batch] = _select_models(terms, codes[points], values[points])
    return pd.DataFrame(dict(zip(_MODEL_COLUMNS, models, strict=True))).assign(scales=curves.sizes)


def _select_models(terms: Floats, scale: Ints, values: Floats) -> Floats:
    """Return the `_MODEL_COLUMNS` of each column's best model. `scale` indexes the columns of `terms`."""
    max_value = np.abs(values).max(axis=0)
    max_value[max_value == 0] = 1
    y = values / max_value
    weight = 1 / np.maximum(np.abs(y), 1e-4) ** 2
    normalized_weight = weight / weight.sum(axis=0)
    weighted_mean = (normalized_weight * y).sum(axis=0)
    best = np.zeros((len(_MODEL_COLUMNS), len(max_value)))
    best[0], best[-1] = y.mean(axis=0), compute_leave_one_out_error(y, y - weighted_mean, normalized_weight)
    if len(varying := np.flatnonzero(best[-1] > MAX_CONSTANT_ERROR)):
        y, normalized_weight = y.take(varying, 1), normalized_weight.take(varying, 1)
        best[:, varying] = _fit_nonconstant_models(
            best[:, varying], terms, scale.take(varying, 1), y, normalized_weight
        )
    best[:2] *= max_value
    return best


def _fit_nonconstant_models(
    best: Floats, terms: Floats, scale: Ints, y: Floats, normalized_weight: Floats
) -> Floats:
    """Replace each constant model in `best` by the best model with a term, if that halves its error."""
    weighted_mean = (normalized_weight * y).sum(axis=0)
    score, centred = best[-1] / 2, y - weighted_mean
    for term, (a, b, has_constant) in zip(terms, _HYPOTHESES, strict=True):
        x = term[scale]
        x_mean = has_constant * (normalized_weight * x).sum(axis=0)
        x, response = x - x_mean, centred if has_constant else y
        weighted = normalized_weight * x
        sum_of_squares = (weighted * x).sum(axis=0)
        slope = divide_or_nan((weighted * response).sum(axis=0), sum_of_squares)
        constant = has_constant * weighted_mean - slope * x_mean
        leverage = has_constant * normalized_weight + divide_or_nan(weighted * x, sum_of_squares)
        error = compute_leave_one_out_error(y, response - slope * x, leverage)
        penalized_error = (error + 0.002) * 1.5 ** compute_complexity(a, b)
        # Reject models that extrapolate to negative values.
        improved_indices = np.flatnonzero(
            (penalized_error < score) & ((constant >= 0) if a < 0 else (slope > 0))
        )
        score[improved_indices] = penalized_error[improved_indices]
        best[:, improved_indices] = np.broadcast_arrays(
            constant[improved_indices], slope[improved_indices], float(a), b, error[improved_indices]
        )
    return best


def compute_complexity(a: Fraction, b: int) -> int:
    """Return the penalty of the term p^a log2(p)^b. Many terms fit a short curve, so simple ones win."""
    return (a.denominator > 1) + (a.denominator > 2) + (b if a else b - 1)


def compute_leave_one_out_error(y: Floats, residual: Floats, leverage: Floats) -> Floats:
    prediction_error = residual / np.maximum(1 - leverage, 1e-12)
    relative = 2 * np.abs(prediction_error) / np.maximum(np.abs(y) + np.abs(y - prediction_error), 1e-12)
    # At leverage 1 the other points do not determine the prediction: use the maximum error.
    return np.where(leverage > 1 - 1e-12, 2, relative).mean(axis=0)


def evaluate_term(scale: ArrayLike, a: float | Floats, b: float | Floats) -> Floats:
    return np.asarray(scale, float) ** a * np.log2(scale) ** b


def evaluate_models(models: pd.DataFrame, scale: ArrayLike) -> Floats:
    """Return each model's value at `scale` (a scalar, or one per model), or NaN where it is negative."""
    c0, c1, a, b = (models[name].to_numpy() for name in _MODEL_COLUMNS[:4])
    values = c0 + c1 * evaluate_term(scale, a, b)
    return np.where(values >= 0, values, np.nan)


def classify_fit(models: pd.DataFrame) -> NDArray[np.object_]:
    conditions = [
        models["error"].isna(),
        models["error"] > MAX_GOOD_ERROR,
        models["scales"] < RELIABLE_SCALE_COUNT,
    ]
    return np.array(["none", "poor", "few scales", "good"], object)[np.select(conditions, [0, 1, 2], 3)]


def format_models(models: pd.DataFrame) -> list[str | None]:
    """Return each model as text, such as `0.00015 + 0.005 p log2(p)`."""
    terms = {(float(a), b): format_term(a, b) for a, b in _TERMS}

    def format_model(c0: float, c1: float, a: float, b: int) -> str | None:
        if math.isnan(c0):
            return None
        if not c1:
            return f"{c0:.3g}"
        return f"{f'{c0:.3g} + ' if c0 else ''}{c1:.3g} {terms[a, b]}".replace("+ -", "- ")

    return list(map(format_model, *(models[name].tolist() for name in _MODEL_COLUMNS[:4])))


def format_term(a: Fraction, b: int, variable: str = "p") -> str:
    exponent = "" if abs(a) == 1 else f"^{abs(a)}" if a.denominator == 1 else f"^({abs(a)})"
    power = f"{variable}{exponent}" if a else ""
    logarithm = ("", f"log2({variable})", f"log2({variable})^2")[b]
    return " ".join(filter(None, (logarithm, "/", power) if a < 0 else (power, logarithm)))


def compute_serial_fraction(baseline_scale: Floats, scale: Floats, time_ratio: Floats) -> Floats:
    """Solve Amdahl's law, t(p) = t(1) (s + (1 - s) / p), for s, given t(`scale`) / t(`baseline_scale`).

    At a baseline of 1 this is the Karp-Flatt metric. The result is NaN where no s gives `time_ratio`.
    """
    denominator = 1 - 1 / scale - time_ratio * (1 - 1 / baseline_scale)
    has_solution = (denominator * (scale - baseline_scale) > 0) & (scale != baseline_scale)
    return divide_or_nan(time_ratio / baseline_scale - 1 / scale, np.where(has_solution, denominator, 0))


def fit_amdahl(scale: Floats, values: Floats, curves: Groups) -> tuple[Floats, Floats]:
    """Fit t(p) = t(1) (s + (1 - s) / p) to each curve of positive `values`, on relative errors.

    Returns:
        The serial fraction s, limited to the range 0 to 1, and the mean relative error with that s.
    """
    ids, serial, parallel = curves.get_ids(), 1 / values, 1 / (values * scale)
    ss, sp, pp, s, p = (
        curves.combine(column, "sum")
        for column in (serial**2, serial * parallel, parallel**2, serial, parallel)
    )
    serial_time, parallel_time = np.maximum(s * pp - p * sp, 0), np.maximum(p * ss - s * sp, 0)
    fraction = np.where(curves.sizes > 1, divide_or_nan(serial_time, serial_time + parallel_time), np.nan)
    shape = fraction[ids] * serial + (1 - fraction[ids]) * parallel
    relative_times = shape * divide_or_nan(curves.combine(shape, "sum"), curves.combine(shape**2, "sum"))[ids]
    return fraction, curves.combine(np.abs(relative_times - 1), "mean")
