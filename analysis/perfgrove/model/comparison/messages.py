"""The errors and notes that every view of a comparison shares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from perfgrove.errors import NotApplicableError, format_list
from perfgrove.model.design.values import format_value
from perfgrove.utils.notes import Note
from perfgrove.utils.text import truncate_middle

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

ChangedKeys = Mapping[str, tuple[object, object]]
"""The baseline's and the candidate's value by metadata key."""


def require_shared_paths(gf: GraphFrame, rows: pd.DataFrame, metric_name: str) -> None:
    """Raise NotApplicableError unless a row (`node`, `baseline`, `candidate`) has both values."""
    if (rows["baseline"].notna() & rows["candidate"].notna()).any():
        return
    baseline_paths, candidate_paths = (
        format_list(pd.unique(gf.paths[rows["node"][rows[side].notna()]]), 3) or "nothing"
        for side in ("baseline", "candidate")
    )
    raise NotApplicableError(
        f"the sides share no call path that has {metric_name}: "
        f"the baseline has {baseline_paths}; the candidate has {candidate_paths}"
    )


def format_changed_keys(
    *changes: ChangedKeys, max_count: int = 4, max_value_length: int | None = None
) -> str:
    """Return the distinct entries of `changes` as a list such as `compiler gcc → clang`."""

    def format_side(value: object) -> str:
        text = format_value(value).strip()
        return text if max_value_length is None else truncate_middle(text, max_value_length)

    entries = (
        f"{key} {format_side(baseline)} → {format_side(candidate)}"
        for changed_keys in changes
        for key, (baseline, candidate) in changed_keys.items()
    )
    return format_list(dict.fromkeys(entries), max_count)


def build_changed_keys_note(changed_keys: ChangedKeys, max_value_length: int | None = None) -> Note:
    changes = format_changed_keys(changed_keys, max_count=8, max_value_length=max_value_length)
    return Note("sides-differ", f"The sides differ in {changes}.")


def build_checksum_note(kernel_names: str, consequence: str = "the times may be invalid") -> Note:
    """Return the warning for the kernels in `kernel_names`, a formatted list, that failed their checksum."""
    return Note("wrong-checksum", f"A checksum is wrong, so {consequence}: {kernel_names}.")
