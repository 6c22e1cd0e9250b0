"""Deduplicate and order the runs that become the columns of a sample matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfgrove.model.design.key_names import get_tokens
from perfgrove.model.design.values import encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import APPENDED, WORKLOAD_KEYS
from perfgrove.model.run_identity import get_time_metrics, identify_measurements
from perfgrove.utils.arrays import Groups, Ints, compute_group_ids

INSTRUCTIONS = "instructions"

_SEPARATING_KEYS = ("variant", "backend", "tuning", *WORKLOAD_KEYS)
_REVISION_TOKENS = frozenset(("commit", "sha", "revision", "rev", "githash", "changeset"))


def sort_by_date(runs: pd.DataFrame, run_indices: Ints) -> Ints:
    """Return `run_indices` by date, which aligns the n-th runs of configurations that ran together."""
    if (key := get_date_key(runs)) is None:
        return run_indices
    return run_indices[np.argsort(encode_values(runs[key])[run_indices], kind="stable")]


def get_date_key(runs: pd.DataFrame) -> str | None:
    """Return `date`, or the time of appending if that is known for more runs, or None without either."""
    return max(
        (key for key in ("date", APPENDED) if key in runs), key=lambda key: runs[key].count(), default=None
    )


def is_revision_key(key: str) -> bool:
    """Return whether the name `key` denotes a revision of the code, as `commit` or `GITHUB_SHA` does."""
    return bool(get_tokens(key) & _REVISION_TOKENS)


def find_covarying_keys(runs: pd.DataFrame, keys: Sequence[str], ordinals: Ints) -> list[str]:
    """Return those `keys` whose values occupy disjoint intervals of `ordinals`, within every workload.

    A run with a negative ordinal is skipped.
    """
    ordered_runs = np.flatnonzero(ordinals >= 0)
    workload_codes = [encode_values(runs[key])[ordered_runs] for key in _SEPARATING_KEYS if key in keys]
    workload = compute_group_ids(np.zeros(len(ordered_runs), int), *workload_codes)[0].astype(np.int64)
    sort_key = (workload * len(runs) + ordinals[ordered_runs]).astype(float)
    covarying_keys = []
    for key in (key for key in keys if key not in _SEPARATING_KEYS):
        value_groups = Groups(compute_group_ids(workload, encode_values(runs[key])[ordered_runs])[0])
        first, last = (np.sort(value_groups.combine(sort_key, end)) for end in ("min", "max"))
        if len(value_groups) > workload.max() + 1 and (first[1:] > last[:-1]).all():
            covarying_keys.append(key)
    return covarying_keys


def compute_measurement_ids(gf: GraphFrame) -> Ints:
    """Return one id per run, equal for copies of a run whatever their source.

    Distinct runs never have equal times, but can have equal counts. Without times, `source`
    distinguishes equal runs if they are more than two, or count instructions.
    """
    ids = identify_measurements(gf)
    if (np.bincount(ids).max() > 2 or INSTRUCTIONS in gf.data) and not get_time_metrics(gf):
        return compute_group_ids(ids, encode_values(gf.runs["source"]))[0]
    return ids
