"""Recognize the rows of sums that spreadsheet users add to a region table."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from perfgrove.readers.common.tables import Table
from perfgrove.utils.arrays import Floats

# `stencil Total` is how Excel labels a subtotal. A row of sums may also have no label.
_TOTAL_LABEL = re.compile(
    r"(?:(?:grand|overall|sub)[ -]?|(?P<region>.+) (?=total|ergebnis))?"
    r"(?:totals?|sum|all|overall|summe|gesamt\w*|ergebnis|somme|totale|totaal|suma|итого|合计|合計|总计|Σ):?"
    r"(?: général| general)?|",
    re.IGNORECASE,
)
_RELATIVE_TOLERANCE = 1e-9


def drop_total_rows(table: Table, columns: Sequence[int], missing: Sequence[str]) -> tuple[Table, list[int]]:
    """Return the table without its rows of sums, and their line numbers.

    Programs also name a real region `total`, so a row is dropped only if each of its values in the
    additive `columns` is the sum of the other rows.
    """
    regions = np.array(table.get_texts("region"), object)
    labels = {region: match for region in set(regions) if (match := _TOTAL_LABEL.fullmatch(region))}
    if not labels:
        return table, []
    values = np.column_stack([table.parse_numbers(column, missing) for column in columns])
    rounding = np.column_stack(
        [list(map(_get_rounding_error, table.get_texts(column))) for column in columns]
    )
    is_total = np.zeros(len(regions), bool)
    # Subtotals first, because the grand total does not include them.
    for label in sorted(labels, key=lambda label: labels[label]["region"] is None):
        region = labels[label]["region"]
        is_summand = regions == region if region else ~is_total & (regions != label)
        if is_summand.any():
            rows = regions == label
            is_total[rows] = _match_sums(
                values[rows], rounding[rows], values[is_summand], rounding[is_summand]
            )
    return table.take_rows(np.flatnonzero(~is_total)), [table.lines[row] for row in np.flatnonzero(is_total)]


def _match_sums(values: Floats, rounding: Floats, summands: Floats, summand_rounding: Floats) -> np.ndarray:
    sums = np.nansum(summands, axis=0)
    tolerance = _RELATIVE_TOLERANCE * sums + rounding + summand_rounding.sum(axis=0)
    # Coarse cells such as 0.5 are more often exact than rounded.
    is_equal = np.abs(values - sums) <= np.minimum(tolerance, 0.01 * sums)
    return np.asarray((is_equal | np.isnan(values)).all(axis=1) & is_equal.any(axis=1))


def _get_rounding_error(cell: str) -> float:
    """Return half a unit of the last displayed digit: a spreadsheet sums the unrounded values."""
    match = re.search(r"[.,](\d+)(?:[eE]([-+]?\d{1,2}))?$", cell)
    return 0.5 * 10.0 ** (int(match[2] or 0) - len(match[1])) if match else 0.0
