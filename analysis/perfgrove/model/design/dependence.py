"""Functional dependence among parameters: aliases, products and quotients.

In a sparse design any key is a function of the others, so dependence alone is no evidence. A key is
derived only if it equals another, maps one to one onto another, or is a product or quotient of two.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd

from perfgrove.model.design.factorized_table import Factor, FactorizedTable
from perfgrove.model.design.key_priority import get_key_priority, is_primary_key
from perfgrove.model.design.row_hashes import RowHashes
from perfgrove.utils.arrays import Floats, Ints, compute_group_ids

_MIN_BIJECTION_LEVELS = 3
_MIN_FORMULA_ROWS = 4
_FORMULA_SAMPLE_SIZE = 32
# Bounds the pairs of operands, which keeps the search linear in the number of keys.
_MAX_OPERANDS = 6


def find_derived_keys(
    table: FactorizedTable, parameters: Collection[str], protected_keys: Collection[str]
) -> dict[str, str]:
    """Return the reason for each derived key.

    Args:
        parameters: The varying keys that no other evidence has ruled out as parameters.
        protected_keys: Keys that remain parameters.
    """
    reasons = {}
    codes = {key: table[key].codes for key in parameters}
    if "backend" in codes and "variant" in codes and "backend" not in protected_keys:
        variant_count = len(compute_group_ids(codes["variant"])[1])
        if len(compute_group_ids(codes["variant"], codes["backend"])[1]) == variant_count:
            reasons["backend"] = "a function of variant"
    keys = sorted(
        codes.keys() - reasons.keys(),
        key=lambda key: (key not in protected_keys, get_key_priority(key), key),
    )
    if len(keys) < 2:
        return reasons
    candidates = {key for key in keys if key not in protected_keys and not is_primary_key(key)}
    representatives: dict[bytes, str] = {}
    for key in keys:
        representative = representatives.setdefault(codes[key].tobytes(), key)
        if representative != key and key in candidates and codes[key].max() + 1 >= _MIN_BIJECTION_LEVELS:
            reasons[key] = f"changes only with {representative}"
    remaining = {key: codes[key] for key in keys if key not in reasons}
    return reasons | _find_formulas(table, remaining, candidates)


def _find_formulas(
    table: FactorizedTable, codes: dict[str, Ints], candidates: Collection[str]
) -> dict[str, str]:
    if codes.keys().isdisjoint(candidates):
        return {}
    first_runs = compute_group_ids(*codes.values())[1]
    row_hashes = RowHashes({key: column[first_runs] for key, column in codes.items()})
    values = {}
    for key, column in codes.items():
        if column.max() > 0 and (levels := _get_numeric_levels(table[key])) is not None:
            values[key] = levels[column[first_runs]]
    reasons = {}
    operand_keys = list(values)[:_MAX_OPERANDS]
    for key in reversed([key for key in values if key in candidates]):
        operands = {name: values[name] for name in operand_keys if name != key and name not in reasons}
        reason = _find_equal_operand(values[key], operands)
        if reason is None and row_hashes.is_redundant(key):
            reason = _find_product(values[key], operands)
        if reason is not None:
            reasons[key] = reason
            row_hashes.remove(key)
    return reasons


def _get_numeric_levels(column: Factor) -> Floats | None:
    """Return the number for each code, with NaN last for the null code; None if there are under two."""
    levels = pd.to_numeric(np.asarray(column.levels, object), errors="coerce").astype(float)
    return np.append(levels, np.nan) if np.isfinite(levels).sum() > 1 else None


def _find_equal_operand(values: Floats, operands: Mapping[str, Floats]) -> str | None:
    is_present = np.isfinite(values)
    for name, operand in operands.items():
        if (operand[is_present] == values[is_present]).all():
            return f"equals {name}"
    return None


def _find_product(values: Floats, operands: Mapping[str, Floats]) -> str | None:
    """Return the formula that gives most of the values, if any. A quotient may be rounded."""
    rows = np.flatnonzero(np.isfinite(values))
    rows = rows[:: max(1, len(rows) // _FORMULA_SAMPLE_SIZE)]
    if len(rows) < _MIN_FORMULA_ROWS:
        return None
    expected = values[rows]
    tolerance = np.where(expected == np.round(expected), 0.999, 1e-6 * np.abs(expected))
    with np.errstate(all="ignore"):
        for left, right in itertools.permutations(operands, 2):
            left_values, right_values = operands[left][rows], operands[right][rows]
            for sign, actual in (("/", left_values / right_values), ("*", left_values * right_values)):
                matches = np.abs(actual - expected) <= tolerance
                if matches.mean() >= 0.5 and all(
                    np.ptp(column[matches]) for column in (expected, left_values, right_values)
                ):
                    return f"equals {left} {sign} {right}"
    return None
