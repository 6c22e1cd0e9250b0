"""Models in scale p and size n: c0 plus up to two terms of the form c p^a log2(p)^b n^c log2(n)^d."""

from __future__ import annotations

from fractions import Fraction
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from perfgrove.statistics.scaling_models import (
    MAX_CONSTANT_ERROR,
    compute_complexity,
    compute_leave_one_out_error,
    evaluate_term,
    format_term,
)
from perfgrove.utils.arrays import Floats

MIN_LEVEL_COUNT, MIN_POINT_COUNT = 3, 6

Factor = tuple[Fraction, int]
"""The power of a parameter, and that of its logarithm."""

_SCALE_POWERS = ("0", "1", "2", "1/2", "3/2", "1/3", "2/3", "-1", "-1/2", "-1/3", "-2/3", "-2")
_SIZE_POWERS = ("0", "1", "2", "3", "1/2", "3/2", "1/3", "2/3", "4/3")
_SCALE_FACTORS = [(Fraction(power), logarithm) for power in _SCALE_POWERS for logarithm in (0, 1, 2)]
_SIZE_FACTORS = [(Fraction(power), logarithm) for power in _SIZE_POWERS for logarithm in (0, 1, 2)]
_TERMS = list(product(_SCALE_FACTORS, _SIZE_FACTORS))
_PENALTIES = 1.25 ** np.array(
    [sum(max(compute_complexity(*factor), 0) for factor in term) for term in _TERMS]
)
_ERROR_FLOOR = 0.002
_SECOND_TERM_GAIN = 0.7
"""A second term must reduce the penalised error to this fraction."""
_MAX_REFINEMENTS = 4
_SEED_TERMS = [
    _TERMS.index(((Fraction(power), 0), (Fraction(1), logarithm)))
    for power in (-1, 0)
    for logarithm in (0, 1)
]
"""Typical work terms: n and n log2(n), divided by p or not."""


class SizeModel(NamedTuple):
    """A fitted model. `terms` has the factors in p and in n, and `error` is the leave-one-out error."""

    constant: float
    coefficients: tuple[float, ...]
    terms: tuple[tuple[Factor, Factor], ...]
    error: float

    def evaluate(self, scale: ArrayLike, size: ArrayLike) -> Floats:
        """Return the modelled values, or NaN where they are negative."""
        values = np.full(np.broadcast(scale, size).shape, self.constant)
        for coefficient, ((a, b), (c, d)) in zip(self.coefficients, self.terms, strict=True):
            values += coefficient * evaluate_term(scale, float(a), b) * evaluate_term(size, float(c), d)
        return np.where(values >= 0, values, np.nan)

    def format_formula(self) -> str:
        """Return the model as text, such as `0.01 + 2e-06 n / p + 0.003 log2(p)`."""
        parts = [
            " ".join(filter(None, [f"{coefficient:.3g}", format_term(*in_size, "n"), format_term(*in_scale)]))
            for coefficient, (in_scale, in_size) in zip(self.coefficients, self.terms, strict=True)
        ]
        return " + ".join([f"{self.constant:.3g}", *parts])


def fit_size_model(scale: Floats, size: Floats, values: Floats) -> SizeModel | None:
    """Fit positive `values` by least squares on relative errors, or return None for too few points.

    The search is greedy: it fixes one term, selects the best second, and alternates until nothing improves.
    """
    if len(values) < MIN_POINT_COUNT or min(len(np.unique(scale)), len(np.unique(size))) < MIN_LEVEL_COUNT:
        return None
    in_scale, in_size = (
        np.array([evaluate_term(points, float(power), logarithm) for power, logarithm in factors]).T
        for points, factors in ((scale, _SCALE_FACTORS), (size, _SIZE_FACTORS))
    )
    # Dividing by the values makes the response 1, and every residual relative. Column 0 is the constant.
    design = (in_scale[:, :, None] * in_size[:, None, :]).reshape(len(values), -1) / values[:, None]
    norms = np.linalg.norm(design, axis=0)
    design /= norms
    terms: list[int] = []
    error = _compute_errors(design[:, :0], design[:, :1])[0]
    if error > MAX_CONSTANT_ERROR:
        single = _select_term(design, [])
        pair = min(_refine_pair(design, seed) for seed in {single.terms[-1], *_SEED_TERMS})
        best = (
            pair
            if pair.score < _SECOND_TERM_GAIN * single.score and len(values) > MIN_POINT_COUNT
            else single
        )
        if best.score < error:
            terms, error = sorted(best.terms, key=lambda term: _TERMS[term][1], reverse=True), best.error
    columns = [0, *terms]
    coefficients = np.linalg.lstsq(design[:, columns], np.ones(len(values)), rcond=None)[0] / norms[columns]
    return SizeModel(coefficients[0], tuple(coefficients[1:]), tuple(_TERMS[term] for term in terms), error)


class _Hypothesis(NamedTuple):
    score: float
    error: float
    terms: list[int]


def _select_term(design: Floats, fixed_terms: list[int]) -> _Hypothesis:
    errors = _compute_errors(design[:, [0, *fixed_terms]], design)
    scores = (errors + _ERROR_FLOOR) * _PENALTIES * _PENALTIES[fixed_terms].prod()
    term = int(scores.argmin())
    return _Hypothesis(scores[term], errors[term], [*fixed_terms, term])


def _refine_pair(design: Floats, first_term: int) -> _Hypothesis:
    best = _select_term(design, [first_term])
    for _ in range(_MAX_REFINEMENTS):
        if (refined := _select_term(design, best.terms[1:])).score >= best.score * (1 - 1e-9):
            break
        best = refined
    return best


def _compute_errors(fixed: Floats, candidates: Floats) -> Floats:
    """Return the error of `fixed` plus each of `candidates`; infinity unless all terms are positive."""
    basis, triangle = np.linalg.qr(fixed)
    projections, ones = basis.T @ candidates, np.ones(len(fixed))
    orthogonal, residual = candidates - basis @ projections, ones - basis @ (basis.T @ ones)
    squares = np.einsum("ij,ij->j", orthogonal, orthogonal)
    slope = residual @ orthogonal / np.maximum(squares, 1e-14)
    is_valid = (squares > 1e-14) & (slope > 0)
    if fixed.shape[1] > 1:
        is_valid &= (basis[:, -1] @ ones - projections[-1] * slope) * triangle[-1, -1] > 0
    errors, orthogonal = np.full(len(slope), np.inf), orthogonal[:, is_valid]
    leverage = (basis**2).sum(axis=1)[:, None] + orthogonal**2 / squares[is_valid]
    errors[is_valid] = compute_leave_one_out_error(
        ones[:, None], residual[:, None] - orthogonal * slope[is_valid], leverage
    )
    return errors
