"""Distribute the keys that distinguish a chart's series over panels, colours and dash patterns."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_list
from perfgrove.model.design.labels import format_label_parts, join_label
from perfgrove.model.design.values import Keys, encode_values
from perfgrove.render import series_styles
from perfgrove.render.charts import panels
from perfgrove.render.legend import Legend
from perfgrove.utils.arrays import Ints, compute_group_ids
from perfgrove.utils.text import truncate_middle

NODE = "node"
"""The key that stands for the node in `color` and `facet`."""

_MAX_DEFAULT_PANELS, _MAX_PANELS = 24, 60
_MAX_COLOURS, _MAX_NUMERIC_COLOURS = 12, 24
_MAX_SEARCHED_KEYS = 6
_MIN_SEQUENTIAL_COLOURS = 4
_MAX_NODES_PER_SCALE = 3
_UNCROWDED_LINE_COUNT = 8


class _Channels(NamedTuple):
    """The keys of each visual channel."""

    facet: tuple[str, ...]
    colour: tuple[str, ...]
    dash: tuple[str, ...]


def parse_keys(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(dict.fromkeys(keys or ()))


class _SeriesKeys:
    """The keys of each series as integer codes and as label texts."""

    def __init__(self, table: pd.DataFrame, label_keys: Sequence[str]) -> None:
        self.table = table.reset_index(drop=True)
        self.codes = {str(key): _encode_key(column) for key, column in self.table.items()}
        self.names = {key: key.replace("cmdline ", "arg") for key in self.codes}
        self.label_keys = [key for key in label_keys if np.ptp(self.codes[key])]
        self._merge_equivalent_keys()
        self._merge_letter_cases()
        self.get_ids = functools.cache(self._compute_ids)

    def _compute_ids(self, keys: tuple[str, ...]) -> Ints:
        """Return the index of each series' combination of `keys`, in sorted order."""
        ids = np.zeros(len(self.table), np.int64)
        for key in keys:
            ids = np.unique(ids * (self.codes[key].max() + 1) + self.codes[key], return_inverse=True)[1]
        return ids

    def count_levels(self, keys: Sequence[str]) -> int:
        return int(self.get_ids(tuple(keys)).max()) + 1

    def is_numeric(self, keys: Sequence[str]) -> bool:
        return len(keys) == 1 and self.table[keys[0]].dtype.kind in "iuf"

    def _are_distinct(self, codes: dict[str, Ints]) -> bool:
        return len(compute_group_ids(*codes.values())[1]) == len(self.table)

    def _merge_equivalent_keys(self) -> None:
        """Merge a key into another if it holds the other's values in series where that one is unset."""
        numeric_keys = [key for key in self.label_keys if self.is_numeric([key])]
        for key, other_key in itertools.combinations(numeric_keys, 2):
            if key not in self.label_keys or other_key not in self.label_keys:
                continue
            column, other = (self.table[name].astype(float) for name in (key, other_key))
            if column[other.notna()].fillna(0).any() or other.dropna().isin(column).mean() < 0.5:
                continue
            merged = other.fillna(column)
            codes = {name: self.codes[name] for name in self.label_keys if name != other_key}
            if self._are_distinct(codes | {key: _encode_key(merged)}):
                self.table[key], self.codes[key] = merged, _encode_key(merged)
                self.names[key] += f" or {self.names[other_key]}"
                self.label_keys.remove(other_key)

    def _merge_letter_cases(self) -> None:
        """Give values such as `Random` and `random` one code, if the series stay distinct."""
        for key in self.label_keys:
            if key != NODE and self.table[key].dtype.kind == "O":
                folded = _encode_key(self.table[key].map(lambda value: str(value).casefold(), "ignore"))
                if self._are_distinct({name: self.codes[name] for name in self.label_keys} | {key: folded}):
                    self.codes[key] = folded

    def format_labels(self, keys: Sequence[str], rows: Ints, *, with_names: bool = True) -> list[str]:
        """Return the label of each of `rows`. Without `with_names`, numbers are not preceded by their key."""
        columns = []
        for key in keys:
            column = self.table[key]
            if key == NODE:
                texts = column.astype(str).tolist()
            elif self.is_numeric([key]):
                values = column.dropna().unique().tolist()
                prefix = f"{self.names[key].partition(' or ')[0]}=" * with_names
                text_of_value = dict(zip(values, panels.format_measured_values(values), strict=True))
                texts = ["" if pd.isna(value) else prefix + text_of_value[value] for value in column]
            else:
                parts = format_label_parts(self.table[[key]])
                texts = [
                    "" if is_null else text for (text,), is_null in zip(parts, column.isna(), strict=True)
                ]
            columns.append([texts[row] for row in rows])
        if not columns:
            return [""] * len(rows)
        unknown_label = f"{keys[0]}=" * with_names + "unknown"
        return [join_label(parts) or unknown_label for parts in zip(*columns, strict=True)]


def _encode_key(column: pd.Series) -> Ints:
    """Return codes in the order of the values, or of a categorical's categories. Null is last."""
    codes = column.cat.codes.to_numpy(np.int64) if column.dtype == "category" else encode_values(column)
    return np.where(codes < 0, codes.max() + 1, codes)


def build_legend(
    table: pd.DataFrame,
    label_keys: Sequence[str],
    color: Keys,
    facet: Keys,
    *,
    max_dashes: int = len(series_styles.DASHES),
) -> Legend:
    """Encode the series that are the rows of `table`, which `label_keys` distinguish.

    Keys that neither `color` nor `facet` names go to a channel that is None, or else to dash patterns.
    """
    requested = [None if keys is None else tuple(parse_keys(keys)) for keys in (facet, color)]
    requested_keys = [key for keys in requested for key in keys or ()]
    for key in requested_keys:
        if key not in table:
            raise build_unknown_name_error("key for color or facet", key, table.columns)
    keys = _SeriesKeys(table[list(dict.fromkeys([*label_keys, *requested_keys]))], label_keys)
    separating_keys = list(keys.label_keys)
    for key in reversed(keys.label_keys):
        others = [other for other in separating_keys if other != key]
        # Keys that nest, such as algorithm and input type, are both kept: only a duplicate is dropped.
        is_duplicate = any(
            keys.count_levels([other]) == keys.count_levels([other, key]) == keys.count_levels([key])
            for other in [*others, *requested_keys]
        )
        if is_duplicate or key in requested_keys:
            separating_keys.remove(key)
    max_panels = _MAX_DEFAULT_PANELS if facet is None else _MAX_PANELS
    channels = _choose_channels(keys, separating_keys, requested[0], requested[1], max_panels, max_dashes)
    if None not in requested and keys.count_levels(channels.dash) > max_dashes:
        channels = channels._replace(dash=())  # Series that look alike are better than omitted ones.
    rows = np.arange(len(table))
    limits = (max_panels, _get_max_colours(keys, channels.colour), max_dashes)
    for channel_keys, limit in zip(channels, limits, strict=True):
        ids = keys.get_ids(channel_keys)[rows]
        rows = rows[np.isin(ids, np.argsort(-np.bincount(ids), kind="stable")[:limit])]
    caveats = []
    if len(rows) < len(table):
        caveats.append(
            f"Showing {len(rows):,} of {len(table):,} curves. To see the others, filter with where, or set "
            f"color and facet; they differ in {format_list(keys.label_keys)}."
        )
    return _describe_channels(keys, channels, rows, caveats)


def _get_max_colours(keys: _SeriesKeys, colour_keys: Sequence[str]) -> int:
    return _MAX_NUMERIC_COLOURS if keys.is_numeric(colour_keys) else _MAX_COLOURS


def _choose_channels(
    keys: _SeriesKeys,
    free_keys: Sequence[str],
    facet: tuple[str, ...] | None,
    colour: tuple[str, ...] | None,
    max_panels: int,
    max_dashes: int,
) -> _Channels:
    """Return the assignment of `free_keys` that shows the most series and is the least cluttered."""

    def build_channels(choices: tuple[str, ...]) -> _Channels:
        assignments = list(itertools.zip_longest(free_keys, choices, fillvalue="dash"))
        facet_keys, colour_keys, dash_keys = (
            tuple(key for key, choice in assignments if choice == channel) for channel in _Channels._fields
        )
        facet_keys, colour_keys = facet or facet_keys, colour or colour_keys
        for key in reversed(dash_keys):
            remaining_keys = tuple(other for other in dash_keys if other != key)
            if keys.count_levels(sorted({*facet_keys, *colour_keys, *remaining_keys})) == len(keys.table):
                dash_keys = remaining_keys
        return _Channels(facet_keys, colour_keys, dash_keys)

    def compute_cost(channels: _Channels) -> float:
        counts = panel_count, colour_count, dash_count = list(map(keys.count_levels, channels))
        limits = (max_panels, _get_max_colours(keys, channels.colour), max_dashes)
        is_shown = np.ones(len(keys.table), bool)
        for channel_keys, count, limit in zip(channels, counts, limits, strict=True):
            if count > limit:
                ids = keys.get_ids(channel_keys)
                is_shown &= np.isin(ids, np.argsort(-np.bincount(ids[is_shown], minlength=count))[:limit])
        max_line_count = np.bincount(keys.get_ids(channels.facet)[is_shown]).max()
        unlabelled_keys = set(free_keys).difference(*channels)
        return (
            1000 * (1 - is_shown.mean())
            + min(panel_count, max_panels)
            + 0.3 * min(colour_count, limits[1])
            + 2.5 * min(dash_count, max_dashes)
            + 0.5 * max(max_line_count - _UNCROWDED_LINE_COUNT, 0)
            + 4 * max(len(channels.colour) - 1, 0)
            + 3 * (not keys.is_numeric(channels.colour) and colour_count > len(series_styles.SERIES_COLOURS))
            + 12 * ("variant" in free_keys and channels.colour != ("variant",))
            + 6 * len(unlabelled_keys)
        )

    options = ["colour"] * (colour is None) + ["facet"] * (facet is None) + ["dash"]
    choices = itertools.product(options, repeat=min(len(free_keys), _MAX_SEARCHED_KEYS))
    return min(map(build_channels, choices), key=compute_cost)


def _describe_channels(keys: _SeriesKeys, channels: _Channels, rows: Ints, caveats: list[str]) -> Legend:
    first_rows, indices = [], []
    for channel_keys in channels:
        _, first, inverse = np.unique(
            keys.get_ids(channel_keys)[rows], return_index=True, return_inverse=True
        )
        first_rows.append(rows[first])
        indices.append(inverse)
    # The most frequent value gets the solid line.
    dash_order = np.argsort(-np.bincount(indices[2]), kind="stable")
    first_rows[2], indices[2] = first_rows[2][dash_order], np.argsort(dash_order)[indices[2]]
    is_numeric = keys.is_numeric(channels.colour)
    colour_labels = keys.format_labels(channels.colour, first_rows[1], with_names=not is_numeric)
    if is_numeric and len(colour_labels) >= _MIN_SEQUENTIAL_COLOURS:
        known_count = keys.table[channels.colour[0]].take(first_rows[1]).count()
        styles = [*series_styles.build_sequential_styles(known_count), series_styles.UNKNOWN_STYLE]
    else:
        style_of_label = series_styles.assign_styles(colour_labels)
        styles = [style_of_label[label] for label in colour_labels]
    if unlabelled_keys := [key for key in keys.label_keys if not any(key in channel for channel in channels)]:
        caveats = [f"The runs also differ in {format_list(unlabelled_keys)}.", *caveats]
    series = pd.DataFrame(dict(zip(("panel", "colour", "dash"), indices, strict=True)), rows)
    dash_labels = keys.format_labels(channels.dash, first_rows[2]) if channels.dash else []
    return Legend(
        series=series.assign(label=keys.format_labels(keys.label_keys, rows)),
        headings=keys.format_labels(channels.facet, first_rows[0]),
        cells=_assign_cells(keys, channels.facet, first_rows[0]),
        title=keys.names[channels.colour[0]] if is_numeric else "",
        colour_labels=[truncate_middle(label, 48) for label in colour_labels],
        styles=styles,
        dash_labels=[truncate_middle(label, 48) for label in dash_labels],
        has_shared_scale=NODE not in channels.facet or keys.count_levels([NODE]) <= _MAX_NODES_PER_SCALE,
        caveats=caveats,
    )


def _assign_cells(keys: _SeriesKeys, facet: tuple[str, ...], first_rows: Ints) -> list[tuple[int, int]]:
    """Return a row per value of the first of several facet keys if that fits, or else wrap the panels."""
    if len(facet) > 1:
        row = np.unique(keys.codes[facet[0]][first_rows], return_inverse=True)[1]
        column = np.arange(len(row)) - np.searchsorted(row, row)
        is_compact = len(row) >= 0.75 * (row.max() + 1) * (column.max() + 1)
        if 0 < column.max() < panels.MAX_COLUMNS and is_compact:
            return list(zip(row.tolist(), column.tolist(), strict=True))
    return panels.wrap_cells(len(first_rows))


def add_requested_keys(
    table: pd.DataFrame, runs: pd.DataFrame, group_of_run: Ints | None, *requests: Keys
) -> pd.DataFrame:
    """Return `table`, a row per group of runs, with a column for each metadata key in `requests`."""
    for key in (key for request in requests for key in parse_keys(request)):
        if key == NODE or key in table:
            continue
        if key not in runs:
            raise build_unknown_name_error("metadata key", key, [*table.columns, NODE, *runs.columns])
        groups = np.zeros(len(runs), np.int64) if group_of_run is None else group_of_run
        first_runs, codes = np.unique(groups, return_index=True)[1], encode_values(runs[key])
        if (codes != codes[first_runs][groups]).any():
            raise PerfgroveError(
                f"{key} does not distinguish this chart's series, so it cannot be x, a color or a facet. "
                f"These keys can: {format_list([*table.columns, NODE])}"
            )
        table = table.assign(**{key: runs[key].array.take(np.resize(first_runs, len(table)))})
    return table
