"""Check that the exclusive and inclusive values which a file reports describe the same call tree."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from perfgrove.errors import format_count
from perfgrove.model.rollup import Forest
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity, shorten_name

_RELATIVE_TOLERANCE = 0.01
# A mismatch below this fraction of a tree's total is rounding in the file, or too small to matter.
_MIN_SHARE_OF_TOTAL = 1e-3
_NOTE_PREFIX = "The call tree does not add up"
_MAX_NOTES = 3


def find_mismatched_rows(forest: Forest, exclusive: Floats, inclusive: Floats) -> tuple[Ints, Floats]:
    """Return the rows where inclusive differs from exclusive plus the children's inclusive, worst first.

    The second array holds that sum for each returned row. Rows with a NaN are not checked.
    """
    child_sums, rounding = forest.sum_children(inclusive)
    expected = exclusive + child_sums
    errors = np.abs(inclusive - expected)
    rows = np.flatnonzero(errors > _RELATIVE_TOLERANCE * np.abs(inclusive) + rounding)
    if len(rows):
        tree_ids = np.unique(forest.keys - forest.node, return_inverse=True)[1]
        totals = np.bincount(tree_ids, np.where(forest.is_root, np.abs(np.nan_to_num(inclusive)), 0))
        rows = rows[errors[rows] > _MIN_SHARE_OF_TOTAL * totals[tree_ids[rows]]]
        rows = rows[np.argsort(-errors[rows], kind="stable")]
    return rows, expected[rows]


def format_mismatch_note(
    source: str, node_name: str, metric_name: str, unit: str, reported: float, expected: float
) -> Note:
    return Note(
        "inconsistent-call-tree",
        f"{_NOTE_PREFIX} in {source}: {shorten_name(node_name, 60)} has a {metric_name!r} of "
        f"{format_quantity(reported, unit)}, but its exclusive value and its children sum to "
        f"{format_quantity(expected, unit)}. The values are kept as the file reports them.",
    )


def limit_mismatch_notes(notes: Iterable[Note]) -> tuple[Note, ...]:
    """Replace all but the first `_MAX_NOTES` mismatch notes by one that counts them."""
    notes = tuple(notes)
    omitted = set([note for note in notes if note.startswith(f"{_NOTE_PREFIX} in ")][_MAX_NOTES:])
    if not omitted:
        return notes
    summary = Note(
        "inconsistent-call-tree", f"{_NOTE_PREFIX}: at least {format_count(len(omitted), 'more case')}."
    )
    return (*(note for note in notes if note not in omitted), summary)
