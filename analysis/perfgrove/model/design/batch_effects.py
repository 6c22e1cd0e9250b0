"""Check that repeats look like repeats.

Runs with equal parameters may still differ in something that no key records, such as the memory of
their hosts. If a directory level or the hosts divide them into groups whose run times differ far
beyond the spread within the groups (a t-test on log times), that division is a parameter.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import format_list
from perfgrove.model.design.key_names import DIRECTORY, HOST_GROUP, HOST_KEYS
from perfgrove.model.design.roles import RoleAssignments
from perfgrove.model.design.run_totals import hash_kernel_sets, sum_roots
from perfgrove.model.design.values import count_common_components
from perfgrove.model.metrics import GPU_TIME_INC, TIME_INC
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.sorting import get_natural_sort_key

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

_MIN_RUNS = 4
_MIN_RATIO = 1.05
_MIN_EFFECT_SIZE = 5.0
_FAMILY_ERROR_RATE = 5e-3
# Identical times would make any difference significant; no timer repeats better than this.
_MIN_LOG_DEVIATION = 1e-3
_MIN_HOST_RECURRENCES = 4
_MAX_DIRECTORY_LEVELS = 12
_PROMOTABLE_KEYS = ("executablepath", "jobname", "experiment_name")


class BatchEffect(NamedTuple):
    """A division of repeats: its `key`, a value per run, and what it separates."""

    key: str
    values: Any
    ratio: float
    description: str


class _Samples(NamedTuple):
    """The log run time of each run that has at least `_MIN_RUNS` - 1 comparable runs, and their cell."""

    runs: Ints
    cell_ids: Ints
    log_times: Floats


def find_batch_effect(gf: GraphFrame, configuration_ids: Ints, roles: RoleAssignments) -> BatchEffect | None:
    """Return the first division that separates the repeats of some configuration, if any."""
    if np.bincount(configuration_ids).max() < _MIN_RUNS:
        return None
    samples = _collect_samples(gf, configuration_ids)
    if samples is None:
        return None
    for key, noun, values in _generate_divisions(gf.runs, samples, roles):
        codes, levels = pd.factorize(values)
        is_separated, ratio = _test_division(samples, codes[samples.runs])
        if is_separated.any():
            separated_codes = np.unique(codes[samples.runs[is_separated]])
            names = sorted(map(str, levels[separated_codes[separated_codes >= 0]]), key=get_natural_sort_key)
            if key == DIRECTORY:
                values = _drop_unproven_levels(values, codes, separated_codes, configuration_ids)
            return BatchEffect(key, values, ratio, f"{noun} ({format_list(names, 4)})")
    return None


def complete_directory_key(runs: pd.DataFrame) -> Any:
    """Return the `directory` column, filled in for added runs whose path holds one of its values."""
    values = runs[DIRECTORY].to_numpy(object, na_value=None).copy()
    levels = sorted({str(value) for value in values if value is not None}, key=lambda level: -len(level))
    if levels:
        pattern = re.compile(f"/({'|'.join(map(re.escape, levels))})/")
        sources = runs["source"].to_numpy(object)
        for run in np.flatnonzero(pd.isna(values)):
            match = pattern.search("/" + str(sources[run]).replace(os.sep, "/"))
            values[run] = match[1] if match else None
    return values


def _collect_samples(gf: GraphFrame, configuration_ids: Ints) -> _Samples | None:
    """Return None if no cell spreads widely enough to hold a division."""
    metric = next((name for name in (TIME_INC, GPU_TIME_INC) if name in gf.data), None)
    if metric is None:
        return None
    times = sum_roots(gf, gf.data[metric].to_numpy())
    # Jobs that ran different kernels of a suite have different totals, and are no evidence.
    signatures = hash_kernel_sets(gf)
    runs = np.flatnonzero(times > 0)
    cells = Groups(compute_group_ids(configuration_ids[runs], signatures[runs])[0])
    log_times = np.log(times[runs])
    spread = cells.combine(log_times, "max") - cells.combine(log_times, "min")
    is_usable = ((cells.sizes >= _MIN_RUNS) & (spread > np.log(_MIN_RATIO)))[cells.get_ids()]
    if not is_usable.any():
        return None
    return _Samples(runs[is_usable], compute_group_ids(cells.get_ids()[is_usable])[0], log_times[is_usable])


def _generate_divisions(
    runs: pd.DataFrame, samples: _Samples, roles: RoleAssignments
) -> Iterator[tuple[str, str, Any]]:
    """Yield the key, a noun and a value per run for each possible division, the plainest first."""

    def is_allowed(key: str) -> bool:
        return key not in roles or roles[key].origin != "declared"

    if "source" in runs and is_allowed(DIRECTORY) and (DIRECTORY in roles or DIRECTORY not in runs):
        previous = runs[DIRECTORY].to_numpy(object, na_value=None) if DIRECTORY in runs else None
        for level in _split_directories(runs["source"].tolist()):
            yield DIRECTORY, "directories", level if previous is None else _join_levels(previous, level)
    host_key = next((key for key in HOST_KEYS if key in runs and runs[key].nunique() > 1), None)
    if host_key is not None and is_allowed(host_key) and HOST_GROUP not in runs:
        host_ids, hosts = pd.factorize(runs[host_key].to_numpy())
        families = [re.sub(r"^\W+|[-_\[]*\d.*", "", str(host)) for host in hosts]
        yield HOST_GROUP, "hosts", np.array([*families, None], object)[host_ids]
        if (is_slow := _cluster_hosts(samples, host_ids[samples.runs], len(hosts))) is not None:
            groups = np.array([*np.where(is_slow, "slow-hosts", "fast-hosts").tolist(), None], object)
            slow_hosts = format_list(hosts[is_slow], 4)
            yield HOST_GROUP, f"{slow_hosts} and the other hosts", groups[host_ids]
    for key in _PROMOTABLE_KEYS:
        if key in runs and roles[key].origin == "inferred":
            yield key, f"values of {key}", runs[key].to_numpy(object, na_value=None)


def _split_directories(sources: list[Any]) -> Iterator[Any]:
    """Yield each run's directory name at each level below the common directory, from the top."""
    directory_ids, directories = pd.factorize(
        np.array([str(path).rpartition(os.sep)[0] for path in sources], object)
    )
    components = [directory.split(os.sep) for directory in directories]
    common_count = count_common_components(components)
    for level in range(common_count, min(max(map(len, components)), common_count + _MAX_DIRECTORY_LEVELS)):
        yield np.array([parts[level] if level < len(parts) else "." for parts in components], object)[
            directory_ids
        ]


def _join_levels(upper: Any, lower: Any) -> Any:
    joined = [
        b if a is None else a if b in a.split("/") else f"{a}/{b}" for a, b in zip(upper, lower, strict=True)
    ]
    return np.array(joined, object)


def _cluster_hosts(samples: _Samples, host_ids: Ints, host_count: int) -> Mask | None:
    """Split the hosts of the widest cell at the largest gap between their times, and return the slow ones.

    Any bimodal sample splits well if each run has its own host, so the hosts must recur.
    """
    cells = Groups(samples.cell_ids)
    spread = cells.combine(samples.log_times, "max") - cells.combine(samples.log_times, "min")
    host_counts = np.bincount(samples.cell_ids[compute_group_ids(samples.cell_ids, host_ids)[1]])
    is_eligible = (cells.sizes - host_counts >= _MIN_HOST_RECURRENCES) & (host_counts > 1)
    if not is_eligible.any():
        return None
    rows = (samples.cell_ids == np.where(is_eligible, spread, -1).argmax()) & (host_ids >= 0)
    hosts = Groups(host_ids[rows])
    means = hosts.combine(samples.log_times[rows], "mean")
    if len(means) < 2:
        return None
    ordered = np.sort(means)
    is_above_gap = means > ordered[np.diff(ordered).argmax()]
    # A host that this cell lacks joins the side with more hosts.
    is_slow = np.full(host_count, is_above_gap.mean() > 0.5)
    is_slow[hosts.keys] = is_above_gap
    return is_slow


def _test_division(samples: _Samples, level_codes: Ints) -> tuple[Mask, float]:
    """Return the samples of the cells that the levels separate, and the largest ratio between groups."""
    groups = Groups(samples.cell_ids.astype(np.int64) * (level_codes.max() + 2) + level_codes + 1)
    group_means = groups.combine(samples.log_times, "mean")
    squares = groups.combine((samples.log_times - group_means[groups.get_ids()]) ** 2, "sum")
    # A lone run shows no spread, so it cannot be told from an outlier.
    is_replicated = (groups.sizes > 1) & (level_codes[groups.first_rows] >= 0)
    cells = Groups(samples.cell_ids[groups.first_rows])
    replicated_means = np.where(is_replicated, group_means, np.nan)
    (highest, slowest), (lowest, fastest) = (
        cells.find_extreme(replicated_means, end) for end in ("max", "min")
    )
    gap = np.nan_to_num(highest - lowest)
    degrees_of_freedom = np.maximum(cells.combine(np.where(is_replicated, groups.sizes - 1, 0), "sum"), 1)
    variance = cells.combine(np.where(is_replicated, squares, 0), "sum") / degrees_of_freedom
    effect_size = gap / np.maximum(np.sqrt(variance), _MIN_LOG_DEVIATION)
    t_squared = effect_size**2 / (1 / groups.sizes[slowest] + 1 / groups.sizes[fastest])
    # An upper bound on the two-sided p-value; importing scipy would take longer than many reads.
    p_values = (1 + t_squared / degrees_of_freedom) ** (-degrees_of_freedom / 2)
    group_counts = cells.count_values(replicated_means)
    pair_count = max(int((group_counts * (group_counts - 1) // 2).sum()), 1)
    is_separated = (gap > np.log(_MIN_RATIO)) & (effect_size > _MIN_EFFECT_SIZE)
    is_separated &= p_values < _FAMILY_ERROR_RATE / pair_count
    return is_separated[samples.cell_ids], float(np.exp(gap[is_separated].max(initial=0)))


def _drop_unproven_levels(values: Any, codes: Ints, separated_codes: Ints, configuration_ids: Ints) -> Any:
    """Null the directories that would split some configuration without evidence."""
    first_runs = compute_group_ids(configuration_ids, codes)[1]
    is_mixed = np.bincount(configuration_ids[first_runs])[configuration_ids] > 1
    unproven_codes = np.setdiff1d(codes[is_mixed], separated_codes)
    return np.where(np.isin(codes, unproven_codes), None, values)
