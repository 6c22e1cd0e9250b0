"""Group runs into series along one metadata key, such as ranks or tuning."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import format_list
from perfgrove.model.design.configurations import Configurations, choose_label_keys, group_configurations
from perfgrove.model.design.key_names import DIRECTORY, HOST_GROUP, INSTRUMENTATION, is_size_key
from perfgrove.model.design.key_priority import is_subject_key
from perfgrove.model.design.row_hashes import RowHashes
from perfgrove.model.design.values import Keys, encode_values
from perfgrove.model.metadata import get_numeric_column
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

# These may stay the same over several steps of an axis: 1, 1, 2 hosts for 16, 32, 64 ranks.
_HOST_COUNT = re.compile(r".*(host|node)s.*|.*(host|node).?count|.*per.?(host|node)", re.IGNORECASE)
_STEPWISE_KEYS = ("checkrun", "repfact", "rep_scale", "passes", INSTRUMENTATION)
_IDENTITY_KEYS = ("variant", "tuning", "backend", HOST_GROUP)
_MIN_PROPORTIONAL_POINTS = 3


class RunSeries(NamedTuple):
    """Runs grouped twice.

    Attributes:
        points: The configurations, in order of the axis.
        series: Groups of runs that differ only in the axis and in `covarying_keys`.
        series_of_point: The series of each configuration.
        covarying_keys: The keys that change with the axis within some series.
    """

    key: str
    points: Configurations
    series: Configurations
    series_of_point: Ints
    covarying_keys: list[str]

    def build_notes(self) -> list[Note]:
        points = self.points.table
        axis_values = get_numeric_column(points, self.key)
        keys = [
            key
            for key in self.covarying_keys
            if not ((get_numeric_column(points, key) == axis_values) | points[key].isna()).all()
        ]
        text = f"Changing in step with {self.key}, and so part of its effect: {format_list(keys)}."
        return [Note("covarying-keys", text)] if keys else []


def group_into_series(
    gf: GraphFrame, key: str, config: Keys = None, separating_keys: Collection[str] = ()
) -> RunSeries:
    """Group runs into series along `key`. Runs that differ in a key of `separating_keys` never share one."""
    points = group_configurations(gf, config, by=key)
    table = points.table
    codes = {str(name): encode_values(column) for name, column in table.items()}
    axis_codes = codes.pop(key)
    series_codes = {
        name: column
        for name, column in codes.items()
        if name not in points.derived_keys or name in separating_keys
    }
    row_hashes = RowHashes({key: 0 * axis_codes, **series_codes})
    # A key that follows from the axis and a coarser key has the most values, so it is tested first.
    movable_keys = [
        name
        for name in sorted(series_codes, key=lambda name: codes[name].max())[::-1]
        if name not in (*_IDENTITY_KEYS, *separating_keys) and not is_subject_key(name)
    ]
    for name in movable_keys:
        peer_ids = compute_group_ids(row_hashes.get_hashes_without(name))[0]
        row_hashes.replace(name, _remove_axis_effect(table, name, key, codes[name], axis_codes, peer_ids))
    ids, first_points = compute_group_ids(row_hashes.hashes)
    # While a later key separated all its peers, a key passed trivially. Test it against the final series.
    for name in reversed(movable_keys):
        if (codes[name] != codes[name][first_points][ids]).any():
            ids, first_points = compute_group_ids(
                ids, _remove_axis_effect(table, name, key, codes[name], axis_codes, ids)
            )

    covarying_keys, series_columns = [], {}
    for name, column in codes.items():
        is_varying = np.bincount(ids, column != column[first_points][ids]) > 0
        if is_varying.any() and column.max() > 0:
            covarying_keys.append(name)
        if not is_varying[np.bincount(ids) > 1].all() or not is_varying.any():
            series_columns[name] = _mask_values(table[name].take(first_points), is_varying)
    series_table = pd.DataFrame(series_columns, table.index[first_points])
    label_codes = {name: encode_values(series_table[name]) for name in series_codes if name in series_columns}
    label_keys = choose_label_keys(series_table, label_codes)
    order = np.lexsort([0 * first_points, *(label_codes[name] for name in reversed(label_keys))])
    series_of_point = np.argsort(order)[ids]
    series = Configurations(
        series_of_point[points.group_of_run],
        series_table.take(order).reset_index(drop=True),
        label_keys,
        [name for name in points.derived_keys if name in series_columns],
    )
    return RunSeries(key, points, series, series_of_point, covarying_keys)


def _remove_axis_effect(
    table: pd.DataFrame, name: str, axis_key: str, codes: Ints, axis_codes: Ints, peer_ids: Ints
) -> Ints:
    """Return the codes of key `name`, made equal among peers wherever the key follows from the axis.

    Peers are points that agree in all other keys. A campaign may mix programs, so a key can follow
    from the axis among some peers and be a free parameter among others.
    """
    peers = Groups(peer_ids)
    positions = Groups(compute_group_ids(peer_ids, axis_codes)[0])
    if _HOST_COUNT.fullmatch(name):
        # At each position, the fewest hosts join the first series, the next fewest the second, ...
        ordinal = np.empty(len(codes), np.int64)
        ordinal[positions.argsort_values(codes.astype(float))] = np.arange(len(codes))
        return ordinal - positions.starts[positions.get_ids()]
    is_function = np.bincount(peer_ids[positions.first_rows]) == peers.sizes
    level_counts = np.bincount(peer_ids[compute_group_ids(peer_ids, codes)[1]])
    changes_at_each_point = (level_counts == peers.sizes) & is_function
    if name in _STEPWISE_KEYS or (codes.max() < 1 and name != DIRECTORY):
        follows_axis = is_function & (level_counts > 1)
    elif (changes_at_each_point | (level_counts == 1)).all():
        follows_axis = np.ones(len(peers), bool)
    elif is_size_key(name):
        return codes
    else:
        follows_axis = changes_at_each_point & _is_proportional(table, name, axis_key, peers)
    if name in _STEPWISE_KEYS and is_function.all():
        follows_axis[:] = True
    return np.where(follows_axis[peer_ids], -2, codes)


def _is_proportional(table: pd.DataFrame, name: str, axis_key: str, peers: Groups) -> Mask:
    """Return, per group of peers, whether the key is proportional or inversely proportional to the axis."""
    values, axis_values = get_numeric_column(table, name), get_numeric_column(table, axis_key)
    with np.errstate(all="ignore"):
        is_constant = [
            (peers.count_values(ratio) == peers.sizes) & np.isfinite(peers.combine(ratio, "constant"))
            for ratio in (values / axis_values, values * axis_values)
        ]
    return (is_constant[0] | is_constant[1]) & (peers.sizes >= _MIN_PROPORTIONAL_POINTS)


def _mask_values(column: pd.Series, is_masked: Mask) -> pd.Series:
    """Return `column` with nulls at `is_masked`, without turning integers into floats."""
    if not is_masked.any():
        return column
    return column.astype({"i": "Int64", "b": "boolean"}.get(column.dtype.kind, column.dtype)).mask(is_masked)
