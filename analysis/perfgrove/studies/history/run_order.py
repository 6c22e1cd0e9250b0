"""Group runs into series, sorted by a metadata key such as the date or the commit."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_count
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.values import Keys, encode_values, format_value, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.studies.common.run_sequence import (
    compute_measurement_ids,
    find_covarying_keys,
    get_date_key,
    sort_by_date,
)
from perfgrove.studies.common.sample_matrix import RunPositions
from perfgrove.utils.arrays import Ints, compute_group_ids, concat_ranges
from perfgrove.utils.notes import Note

_READ_ORDER = "run"


@dataclass(frozen=True)
class RunOrder:
    """Runs assigned to series and sorted within them.

    Attributes:
        key: The metadata key that orders the runs.
        values: Each run's value of `key`.
        ordinals: Each run's dense rank in that order, or -1 without a value.
        covarying_keys: Keys that change along the order and never revert. They do not split series.
    """

    key: str
    values: pd.Series
    ordinals: Ints
    series: Configurations
    positions: RunPositions
    covarying_keys: list[str]
    notes: list[Note]

    @cached_property
    def value_labels(self) -> np.ndarray:
        """Each run's value of `key`, as text."""
        if self.values.dtype.kind in "Mi":
            return self.values.astype(str).to_numpy(object)
        return np.array([format_value(value) for value in self.values], object)


def build_run_order(gf: GraphFrame, order: str | None, config: Keys) -> RunOrder:
    """Sort the runs of `gf` by the key `order`, and group them into one series per configuration."""
    runs = gf.runs
    date_key = get_date_key(runs)
    key = order or (date_key if date_key and runs[date_key].nunique() > 1 else _READ_ORDER)
    values = (
        pd.Series(runs.index) if key == _READ_ORDER and key not in runs else runs[validate_keys(runs, key)[0]]
    )
    ordinals = _compute_ordinals(runs, values)
    ordered_runs = np.flatnonzero(ordinals >= 0)
    if len(np.unique(ordinals[ordered_runs])) < 2:
        raise NotApplicableError(f"a history needs runs that differ in {key}; name another key with order")

    configurations = group_configurations(gf, config, ignore=key)
    covarying_keys = (
        [] if config is not None else find_covarying_keys(runs, configurations.parameter_keys, ordinals)
    )
    series = (
        group_configurations(gf, config, ignore=[key, *covarying_keys]) if covarying_keys else configurations
    )
    distinct_runs = ordered_runs[
        compute_group_ids(
            series.group_of_run[ordered_runs],
            ordinals[ordered_runs],
            compute_measurement_ids(gf)[ordered_runs],
        )[1]
    ]
    run = sort_by_date(runs, distinct_runs)
    run = run[np.lexsort((ordinals[run], series.group_of_run[run]))]
    exclusions = [
        ("runs-without-order-key", f"without a {key}", len(runs) - len(ordered_runs)),
        ("duplicate-runs", "identical to another", len(ordered_runs) - len(run)),
    ]
    notes = [
        Note(code, f"Excluded: {format_count(count, 'run')} {reason}.")
        for code, reason, count in exclusions
        if count
    ]
    series_lengths = np.bincount(series.group_of_run[run])
    columns = concat_ranges(np.zeros_like(series_lengths), series_lengths)
    positions = RunPositions(run, series.group_of_run[run], columns)
    return RunOrder(key, values, ordinals, series, positions, covarying_keys, notes)


def _compute_ordinals(runs: pd.DataFrame, values: pd.Series) -> Ints:
    """Return the dense rank of `values`. Commit hashes are ranked by the date of their first run."""
    codes = encode_values(values)
    if values.dtype.kind != "O" or not values.dropna().astype(str).str.fullmatch("[0-9a-f]{7,64}").all():
        return codes
    if values.dropna().astype(str).str.isdigit().all():
        return codes
    by_date = sort_by_date(runs, np.flatnonzero(codes >= 0))
    ordinals = np.full(len(runs), -1)
    ordinals[by_date] = compute_group_ids(codes[by_date])[0]
    return ordinals
