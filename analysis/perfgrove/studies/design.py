"""The experimental design of a set of runs: varying keys, levels, repeats and missing combinations."""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_count, format_list
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.inference import complete_roles
from perfgrove.model.design.labels import format_label_parts, format_levels, join_label
from perfgrove.model.design.roles import ROLES
from perfgrove.model.design.values import encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import TIME_INC, TIME_OUTSIDE_REGIONS
from perfgrove.model.reduction import reduce_ranks
from perfgrove.model.suite_jobs import assign_repeats
from perfgrove.studies.common.extra_tables import MultiTableResult, View
from perfgrove.studies.common.inputs import FrameSource, load_frame
from perfgrove.utils.arrays import Groups, Ints, compute_group_ids
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_MISSING_ROWS = 10_000
_MAX_LISTED_LEVELS = 12
_MAX_REPEAT_RATIO = 2.0


@dataclass(eq=False, repr=False, kw_only=True)
class Design(MultiTableResult):
    """The design of an experiment. `table` has a row per varying key."""

    view_names = ("levels", "configurations", "missing")

    _views: dict[str, View]
    _groups: Configurations
    _scope: str

    @property
    def levels(self) -> pd.DataFrame:
        """A row per `key` and `value` of each parameter, with its number of `runs`."""
        return self._views["levels"].table

    @property
    def configurations(self) -> pd.DataFrame:
        """A row per configuration: its parameters, and its number of `runs`."""
        return self._views["configurations"].table

    @property
    def missing(self) -> pd.DataFrame:
        """The combinations of levels that no run has, up to 10,000."""
        return self._views["missing"].table

    def build_view(self, name: str) -> View:
        return self._views[name]

    def plot(self) -> Figure:
        """Draw the number of runs of each configuration.

        Returns:
            A heat map whose x-axis is the parameter with the most levels.

        Raises:
            NotApplicableError: If no parameter varies.
        """
        return _draw_run_counts(self._groups, self._scope)


def design(gf: FrameSource, *, show: Literal["levels", "configurations", "missing"] | None = None) -> Design:
    """Summarise a campaign: the role of each varying key, the levels, repeats and missing combinations.

    Runs that agree in all parameters are repeats. Correct a role with --role KEY=ROLE or gf.with_roles.

    Args:
        gf: A GraphFrame, or the paths of profiles to read.
        show: `levels` for the values of the parameters, `configurations` for the runs of each
            configuration, `missing` for the combinations without a run.

    Returns:
        A row per varying metadata key, or the table that `show` names.

    Raises:
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    groups = group_configurations(gf)
    scope = f"{format_count(len(gf.runs), 'run')} in {format_count(len(groups), 'configuration')}"
    levels = _tabulate_levels(gf, groups)
    missing, missing_count = _find_missing_combinations(groups)
    configuration_table = groups.prepend_keys(
        pd.DataFrame({"runs": groups.run_counts}), np.arange(len(groups))
    )
    result = Design(
        title=f"Design: {scope}",
        table=_tabulate_keys(gf, groups),
        findings=[
            *_describe_levels(levels, groups),
            _describe_repeats(gf, groups),
            *_describe_missing(missing, missing_count),
            *_describe_copies(gf),
            *_describe_spellings(levels),
            *_describe_inconsistent_repeats(gf, groups),
        ],
        notes=gf.notes,
        _groups=groups,
        _scope=scope,
        _views={
            "levels": View(f"Levels of the parameters: {scope}", levels, {}),
            "configurations": View(scope, configuration_table, {}, groups.other_keys),
            "missing": View(f"{format_count(missing_count, 'combination')} without a run", missing, {}),
        },
    )
    return result.select_view(show)


def _tabulate_keys(gf: GraphFrame, groups: Configurations) -> pd.DataFrame:
    assignments = complete_roles(gf.runs, gf.role_assignments)
    rows = []
    for key in gf.runs.columns.drop(TIME_OUTSIDE_REGIONS, errors="ignore"):
        codes = encode_values(gf.runs[key])
        if np.ptp(codes):
            role, reason, _ = assignments[key]
            if null_count := int((codes < 0).sum()):
                reason += f"; absent in {format_count(null_count, 'run')}"
            rows.append((key, role, int(codes.max()) + 1, reason))
    rows.sort(key=lambda row: (ROLES.index(row[1]), (*groups.label_keys, row[0]).index(row[0])))
    return pd.DataFrame(rows, columns=["key", "role", "value_count", "reason"])


def _tabulate_levels(gf: GraphFrame, groups: Configurations) -> pd.DataFrame:
    rows: list[tuple[str, str, int]] = []
    for key in dict.fromkeys([*groups.label_keys, *groups.parameter_keys]):
        codes = encode_values(groups.table[key])
        levels = Groups(codes + 1)
        is_known = levels.keys > 0
        texts = format_levels(groups.table[key].take(levels.first_rows[is_known]).tolist())
        run_counts = levels.combine(groups.run_counts, "sum")[is_known].astype(int).tolist()
        rows += zip(itertools.repeat(key), texts, run_counts)
    return pd.DataFrame(rows, columns=["key", "value", "runs"])


def _find_missing_combinations(groups: Configurations) -> tuple[pd.DataFrame, int]:
    """Return the missing combinations of the label keys, and their number.

    Programs or machines have their own keys and levels (a GPU variant has other tunings). So where the
    full grid is mostly empty, each value of the first key has a grid of its own levels.
    """
    table = groups.table[groups.label_keys]
    if len(table.columns) < 2:
        return table[:0], 0
    codes = np.array([encode_values(table[key]) for key in table.columns])
    blocks = [np.arange(len(table))]
    if len(table.columns) > 2 and _count_cells(codes) > 2 * len(table):
        partition = Groups(compute_group_ids(codes[0], *(codes < 0))[0])
        blocks = np.split(partition.order, partition.starts[1:])
    source_rows: list[tuple[int, ...]] = []
    missing_count = 0
    for block in blocks:
        missing_count += _count_cells(codes[:, block]) - len(block)
        present = set(map(tuple, codes[:, block].T.tolist()))
        row_of_level = [dict(zip(column[block].tolist(), block.tolist(), strict=True)) for column in codes]
        missing_cells = (
            cell for cell in itertools.product(*map(sorted, row_of_level)) if cell not in present
        )
        for cell in itertools.islice(missing_cells, _MAX_MISSING_ROWS - len(source_rows)):
            source_rows.append(tuple(rows[level] for rows, level in zip(row_of_level, cell, strict=True)))
    indices = np.array(source_rows, int).reshape(-1, len(table.columns))
    columns = {key: table[key].array.take(indices[:, index]) for index, key in enumerate(table.columns)}
    return pd.DataFrame(columns), missing_count


def _count_cells(codes: np.ndarray) -> int:
    return math.prod(len(np.unique(column)) for column in codes)


def _describe_levels(levels: pd.DataFrame, groups: Configurations) -> list[str]:
    values = levels.groupby("key", sort=False)["value"].agg(list)
    findings = [f"{key}: {format_list(values[key], _MAX_LISTED_LEVELS)}." for key in groups.label_keys]
    if implied_keys := [key for key in groups.parameter_keys if key not in groups.label_keys]:
        findings.append(f"These parameters are determined by those above: {format_list(implied_keys)}.")
    return findings


def _describe_repeats(gf: GraphFrame, groups: Configurations) -> str:
    repeat_counts = assign_repeats(gf, groups.group_of_run).counts
    sizes, counts = np.unique(repeat_counts, return_counts=True)
    if repeat_counts.sum() < len(gf.runs):
        return (
            f"{_format_size_counts(sizes, counts, 'repeat')} "
            "Jobs that ran different kernels make one repeat together."
        )
    if len(groups) == 1:
        return "No parameter varies: all runs are repeats." if sizes[0] > 1 else "There is one run."
    return _format_size_counts(sizes, counts, "run")


def _format_size_counts(sizes: Ints, counts: Ints, noun: str) -> str:
    if len(sizes) == 1:
        return f"Each configuration has {format_count(int(sizes[0]), noun)}."
    parts = (
        f"{count:,} with {format_count(int(size), noun)}" for size, count in zip(sizes, counts, strict=True)
    )
    return f"Configurations: {format_list(parts)}."


def _describe_missing(missing: pd.DataFrame, missing_count: int) -> list[str]:
    if not missing_count:
        return []
    example = join_label(format_label_parts(missing)[0])
    return [f"Not run: {format_count(missing_count, 'combination')} of these levels, such as {example}."]


def _describe_copies(gf: GraphFrame) -> list[str]:
    copy_counts = np.nan_to_num(get_numeric_column(gf.runs, "copies"))
    if not copy_counts.any():
        return []
    files, runs = (
        format_count(int(copy_counts.sum()), "file"),
        format_count(int(np.count_nonzero(copy_counts)), "run"),
    )
    return [f"Counted once: {files} with copies of {runs}."]


def _describe_spellings(levels: pd.DataFrame) -> list[str]:
    def find_collisions(texts: list[str]) -> list[str]:
        spellings: dict[str, list[str]] = {}
        for text in texts:
            # Signs and points are significant in numbers and flags.
            spellings.setdefault(re.sub(r"[\s_]|(?<=[a-z])-(?=[a-z])", "", text.lower()), []).append(text)
        return [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]

    values = levels.groupby("key", sort=False)["value"].agg(list)
    findings: list[str] = [
        Note(
            "value-spellings",
            f"These values of {key} look like spellings of one, and are kept apart: "
            f"{format_list(collisions, 4)}.",
        )
        for key, texts in values.items()
        if (collisions := find_collisions(texts))
    ]
    if collisions := find_collisions(values.index.tolist()):
        findings.append(f"These keys look like spellings of one: {format_list(collisions, 4)}.")
    return findings


def _describe_inconsistent_repeats(gf: GraphFrame, groups: Configurations) -> list[str]:
    # Jobs of a suite may run different kernels, so their totals are not comparable.
    if groups.run_counts.max() < 2 or TIME_INC not in gf.data or gf.is_kernel.any():
        return []
    rows = reduce_ranks(gf, [TIME_INC])
    roots = rows[gf.nodes["parent"].to_numpy()[rows["node"]] < 0]
    times = np.bincount(roots["run"], np.nan_to_num(roots[TIME_INC]), len(gf.runs))
    repeats, times = Groups(groups.group_of_run), np.where(times > 0, times, np.nan)
    ratios = np.nan_to_num(repeats.combine(times, "max") / repeats.combine(times, "min"))
    if not (count := int((ratios > _MAX_REPEAT_RATIO).sum())):
        return []
    label = groups.get_label(int(ratios.argmax()))
    return [
        f"In {format_count(count, 'configuration')} the repeats differ more than twofold in time, up to "
        f"{ratios.max():.3g}×{f' ({label})' if label else ''}. If a parameter is recorded only in the "
        "paths of the files, add it with pg.add_metadata."
    ]


def _draw_run_counts(groups: Configurations, scope: str) -> Figure:
    """Draw the runs per configuration, with the key that has the most levels along the x-axis."""
    from perfgrove.render.charts.run_counts import MAX_COLUMNS, MAX_ROWS, draw_run_counts

    if not groups.label_keys:
        raise NotApplicableError("no parameter varies, so there is no design to draw")
    table = groups.table[groups.label_keys]
    column_keys = [key for key in groups.label_keys if table[key].nunique() <= MAX_COLUMNS]
    column_key = max(
        reversed(column_keys or groups.label_keys),
        key=lambda key: table[key].nunique() * (not table[key].hasnans),
    )
    columns = Groups(encode_values(table[column_key]) + 1)
    column_labels = format_levels(table[column_key].take(columns.first_rows).tolist())
    row_keys, summed_keys = [key for key in groups.label_keys if key != column_key], list[str]()
    while len(row_keys) > 1 and len(table[row_keys].drop_duplicates()) > MAX_ROWS:
        summed_keys.insert(0, row_keys.pop())
    if summed_keys:
        scope += f", summed over {format_list(summed_keys)}"
    row_labels = list(map(join_label, format_label_parts(table[row_keys])))
    rows, row_names = pd.factorize(np.array(row_labels, object))
    counts = np.zeros((len(row_names), len(columns)), int)
    np.add.at(counts, (rows, columns.get_ids()), groups.run_counts)
    return draw_run_counts(counts, row_names.tolist(), column_labels, column_key, scope)
