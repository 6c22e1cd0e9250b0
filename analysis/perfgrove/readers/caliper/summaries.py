"""Convert records that hold statistics over ranks, as spot files do, to means over all ranks.

Caliper reduces over MPI ranks by serialising each record into a 512-byte buffer, and silently skips the
entries that do not fit (CompressedSnapshotRecord::append). The inclusive time comes first and always
fits. With many metrics, such as topdown.all, later statistics cover only the ranks whose entry did fit.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.builder import SUMMARY_RANK
from perfgrove.model.metadata import cast_to_integers, get_numeric_column
from perfgrove.model.metrics import GPU_TIME, RANKS_PRESENT, STANDARD_METRICS, TIME, TIME_INC
from perfgrove.readers.caliper.records import Records
from perfgrove.readers.common import caliper_attributes
from perfgrove.readers.common.caliper_attributes import AttributeInfo
from perfgrove.utils.arrays import Floats, Groups, Mask, compute_group_ids, divide_or_nan
from perfgrove.utils.notes import Note

Columns = dict[str, Floats]

# Below this, a count of ranks taken from sum / avg can be off through rounding alone.
_MIN_NOTABLE_SECONDS = 1e-4
_TRUNCATION_NOTE = Note(
    "exclusive-times-derived",
    "Some Caliper files have exclusive times for fewer ranks than ran the region. "
    "There, exclusive time is the inclusive time less that of the children.",
)


def get_standard_columns(
    records: Records, attribute_infos: list[AttributeInfo], statistic: str = ""
) -> Columns:
    """Return the standard metrics. Of several attributes for one, Caliper's own timer is preferred."""
    ranked = sorted(
        attribute_infos, key=lambda info: ("time." not in info.chain, len(info.chain)), reverse=True
    )
    selected = {
        info.standard_metric: info for info in ranked if info.standard_metric and info.statistic == statistic
    }
    return {name: records.values[info.attribute] * info.factor for name, info in selected.items()}


def build_summary_rows(
    records: Records,
    attribute_infos: list[AttributeInfo],
    runs: pd.DataFrame,
    notes: list[Note],
    thread: Floats | None = None,
) -> dict[str, Any]:
    """Return one row per file, call path and, if given, `thread`.

    Sets `runs["ranks"]` and may append to `notes`.
    """
    missing = np.full(len(records.file), np.nan)
    counts = _count_contributing_ranks(records, attribute_infos)
    entered_count = np.fmax.reduce([missing, *counts.values()])
    world_size = np.fmax(
        get_numeric_column(runs, "ranks"), Groups(records.file).combine(entered_count, "max")
    )
    runs["ranks"] = cast_to_integers(world_size)
    world_size = world_size[records.file]

    # A path has several records where the profile is also keyed by something else.
    tree_ids = records.file if thread is None else compute_group_ids(records.file, thread)[0]
    groups = Groups(tree_ids * (len(records.paths) + 1) + records.path + 1)
    is_repeated = groups.sizes > 1
    is_serial = world_size[groups.first_rows] == 1
    covers_all_ranks = groups.combine(entered_count, "min") == world_size[groups.first_rows]

    def merge_records(values: Floats, statistic: str) -> Floats:
        total = groups.combine(values, "sum")
        is_exact = {"min": is_serial, "max": is_serial, "avg": covers_all_ranks}.get(statistic)
        if is_exact is None or not is_repeated.any():
            return total
        return np.where(is_repeated & ~is_exact, np.nan, total)

    statistics = {
        name: get_standard_columns(records, attribute_infos, name) for name in caliper_attributes.STATISTICS
    }
    coverage = divide_or_nan(counts.get(TIME, missing), counts.get(TIME_INC, missing))
    # A sum without a mean does not say how many ranks it covers.
    is_truncated = (coverage < 1) | (
        np.isnan(counts.get(TIME, missing)) & (statistics["sum"].get(TIME, missing) > 0)
    )
    if "calls" in counts:
        # Every rank that entered the region called it, so use the mean of the ranks that reported.
        lacks_ranks = ~(counts.get(TIME, missing) >= entered_count) & (counts["calls"] < entered_count)
        counts["calls"] = np.where(lacks_ranks, entered_count, counts["calls"])

    columns: Columns = {}
    for name in statistics["sum"].keys() | statistics["avg"].keys():
        mean, count = statistics["avg"].get(name, missing), counts.get(name, missing)
        from_sum = statistics["sum"].get(name, missing) / world_size
        from_mean = np.where(np.isnan(count), mean, mean * (count / world_size))
        columns[name] = merge_records(np.where(np.isnan(from_mean), from_sum, from_mean), "sum")
        for extreme in ("min", "max"):
            if name in statistics[extreme] and f"{name} {extreme}" in STANDARD_METRICS:
                columns[f"{name} {extreme}"] = merge_records(statistics[extreme][name], extreme)
    if is_truncated.any():
        is_leaf = _find_leaf_rows(records, groups)
        _drop_exclusive_values(columns, groups.combine(is_truncated.astype(float), "max") > 0, is_leaf)
    if ((1 - coverage) * statistics["avg"].get(TIME, missing) > _MIN_NOTABLE_SECONDS).any():
        notes.append(_TRUNCATION_NOTE)

    columns[RANKS_PRESENT] = groups.combine(entered_count, "max")
    for info in attribute_infos:
        values = records.values[info.attribute]
        if info.statistic and info.is_additive:
            columns[info.metric.name] = merge_records(values, info.statistic)
        else:
            columns[info.metric.name] = groups.combine(values, info.metric.same_node_rule)
    order = np.argsort(groups.first_rows)
    keys = {"node": records.path[groups.first_rows], "run": records.file[groups.first_rows]}
    if thread is not None:
        keys["thread"] = thread[groups.first_rows].astype(np.int64)
    return {"rank": SUMMARY_RANK} | {name: values[order] for name, values in (keys | columns).items()}


def _count_contributing_ranks(records: Records, attribute_infos: list[AttributeInfo]) -> Columns:
    """Return, per standard metric, the number of ranks behind each record's mean."""
    values_by_name = {attribute.name: values for attribute, values in records.values.items()}
    counts = {}
    for info in (info for info in attribute_infos if info.statistic == "avg"):
        chain = info.chain
        if f"avg.count#{chain}" in values_by_name:
            count = values_by_name[f"avg.count#{chain}"]
        elif f"sum#{chain}" in values_by_name:
            count = np.round(divide_or_nan(values_by_name[f"sum#{chain}"], values_by_name[f"avg#{chain}"]))
        else:
            continue
        if len(invalid := np.flatnonzero(count < 0)):
            raise records.build_error(invalid[0], f"a mean cannot be over {count[invalid[0]]:g} ranks")
        if info.standard_metric:
            counts[info.standard_metric] = count
    return counts


def _find_leaf_rows(records: Records, groups: Groups) -> Mask:
    """Return the groups of records whose call path has no child in the same file."""
    path = records.path[groups.first_rows]
    parent_keys = groups.keys - path + np.array([*records.paths.parents, -1])[path]
    return ~np.isin(groups.keys, parent_keys)


def _drop_exclusive_values(columns: Columns, is_truncated: Mask, is_leaf: Mask) -> None:
    """Blank exclusive times for the builder to derive. Only a leaf's extremes over ranks are derivable."""
    for name in (TIME, GPU_TIME):
        inclusive_name = f"{name} (inc)"
        if name not in columns or inclusive_name not in columns:
            continue
        is_dropped = is_truncated & ~np.isnan(columns[inclusive_name])
        columns[name] = np.where(is_dropped, np.nan, columns[name])
        for extreme in ("min", "max"):
            if f"{name} {extreme}" in columns:
                replacement = np.where(is_leaf, columns.get(f"{inclusive_name} {extreme}", np.nan), np.nan)
                columns[f"{name} {extreme}"] = np.where(is_dropped, replacement, columns[f"{name} {extreme}"])
