"""The feature vectors that are clustered: of kernels or regions, or of ranks."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, format_count
from perfgrove.model.design.configurations import Configurations, group_rows
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.node_groups import format_node_name, format_node_names
from perfgrove.model.reduction import reduce_repeats
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.studies.common.pipeline_slots import TOP_LEVEL_CATEGORIES, extract_slot_fractions
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask
from perfgrove.utils.notes import Note

MIN_ITEM_COUNT = 3
_MAX_RANK_FEATURES = 64
_LOG_SCALE_RANGE = 100
_KERNEL_KEYS = ("problem_size", "tuning")
_MIN_COVERAGE_GAIN = 2
"""Kernels are taken from several configurations only if that gives this many times as many."""


class Features(NamedTuple):
    """A row per item and a column per feature.

    Attributes:
        items: The node indices or rank numbers.
        values: The measured values.
        coordinates: The values on the scale on which distances are measured.
        groups: The configurations that they are from.
        description: What the features are, for a title.
    """

    items: Ints
    names: list[str]
    units: list[str]
    values: Floats
    coordinates: Floats
    groups: Ints
    description: str
    notes: list[Note]


def find_feature_columns(gf: GraphFrame, metrics: list[Metric]) -> dict[str, Floats]:
    """Return the values of `metrics`, by default the top-down vector, in each row of `gf.data`."""
    return {metric.name: get_metric_values(gf, metric) for metric in metrics} or _get_topdown_columns(gf)


def extract_node_features(
    gf: GraphFrame,
    metrics: list[Metric],
    columns: dict[str, Floats],
    groups: Configurations,
    is_preferred: Mask,
) -> Features:
    """Return the means of `columns`, from `find_feature_columns`, in one configuration.

    That is the one in which the most nodes have values, among those in `is_preferred` if any has some.
    If a suite's kernels ran at their own sizes, each kernel has its own: see `_select_kernel_cells`.
    """
    node, group_of_row = gf.data["node"].to_numpy(), groups.group_of_run[gf.data["run"].to_numpy()]
    is_item = gf.is_kernel if gf.is_kernel.any() else ~gf.is_path_only
    is_valid = is_item[node] & np.logical_and.reduce([np.isfinite(column) for column in columns.values()])
    cell_keys = Groups(group_of_row[is_valid].astype(np.int64) * len(gf.nodes) + node[is_valid]).keys
    cell_group, cell_node = np.divmod(cell_keys, len(gf.nodes))
    is_selected = cell_group == _find_fullest_group(cell_group, is_preferred)
    if gf.is_kernel.any() and len(cell_keys):
        is_largest_size = _select_kernel_cells(groups, cell_group, cell_node, is_preferred)
        if is_largest_size.sum() >= _MIN_COVERAGE_GAIN * is_selected.sum():
            is_selected = is_largest_size
    if is_selected.sum() < MIN_ITEM_COUNT:
        raise NotApplicableError(
            f"clustering needs {MIN_ITEM_COUNT} or more regions that have all of {', '.join(columns)}"
        )
    group_of_node = np.full(len(gf.nodes), -1)
    group_of_node[cell_node[is_selected]] = cell_group[is_selected]
    used_groups = np.unique(cell_group[is_selected])
    rows = np.flatnonzero(is_valid & (group_of_row == group_of_node[node]))
    nodes = Groups(node[rows])
    if metrics:
        is_used_run = np.isin(groups.group_of_run, used_groups)
        means = reduce_repeats(gf, list(columns), np.where(is_used_run, groups.group_of_run, len(groups)))
        means = means[means["group"] == group_of_node[means["node"]]]
        values = means.set_index("node").loc[nodes.keys, list(columns)].to_numpy()
    else:
        values = np.column_stack([nodes.combine(column[rows], "mean") for column in columns.values()])
    missing_nodes = np.setdiff1d(node[is_item[node] & np.isin(group_of_row, used_groups)], nodes.keys)
    text = f"Left out, because a value is missing: {format_node_names(gf, missing_nodes)}."
    notes = [Note("regions-without-features", text)] if len(missing_nodes) else []
    is_fraction = bool(((values >= 0) & (values <= 1)).all()) and not any(
        metric.is_total for metric in metrics
    )
    return Features(
        nodes.keys,
        list(columns),
        [metric.unit for metric in metrics] or ["%"] * len(columns),
        values,
        values if is_fraction or not metrics else _standardize_columns(values),
        used_groups,
        ", ".join(columns) if metrics else "top-down fractions",
        notes,
    )


def _find_fullest_group(cell_group: Ints, is_preferred: Mask) -> int:
    counts = np.bincount(cell_group, minlength=len(is_preferred))
    return int(np.argmax(counts + (counts.max() + 1) * (is_preferred & (counts >= MIN_ITEM_COUNT))))


def _select_kernel_cells(
    groups: Configurations, cell_group: Ints, cell_node: Ints, is_preferred: Mask
) -> Mask:
    """Return each kernel's largest size, in its first tuning, in the variant with the most kernels."""
    variants = group_rows(groups.table, [key for key in groups.label_keys if key not in _KERNEL_KEYS])
    kernels = Groups(variants.group_of_run[cell_group] * (cell_node.max() + 1) + cell_node)
    cells = kernels.find_extreme(
        np.nan_to_num(get_numeric_column(groups.table, "problem_size"))[cell_group], "max"
    )[1]
    variant = variants.group_of_run[cell_group[cells]]
    is_preferred_variant = np.bincount(variants.group_of_run, is_preferred) > 0
    return np.isin(
        np.arange(len(cell_group)), cells[variant == _find_fullest_group(variant, is_preferred_variant)]
    )


def _get_topdown_columns(gf: GraphFrame) -> dict[str, Floats]:
    """Return the top level, with backend_bound split into its two parts if those are recorded."""
    try:
        fractions = extract_slot_fractions(gf)
    except NotApplicableError as error:
        raise NotApplicableError(f"{error}. Or name the metrics to cluster by with metrics") from None
    names = list(TOP_LEVEL_CATEGORIES)
    if fractions.keys() >= {"core_bound", "memory_bound"}:
        names[-1:] = ["core_bound", "memory_bound"]
    columns = {name: fractions[name] for name in names if name in fractions}
    # Caliper writes zeros for a region that is too short to sample.
    is_measured = sum(columns.values()) > 0
    return {name: np.where(is_measured, column, np.nan) for name, column in columns.items()}


def _standardize_columns(values: Floats) -> Floats:
    """Return z-scores, of the logarithms for a positive column that spans two orders of magnitude."""
    is_wide = (values.min(axis=0) > 0) & (values.max(axis=0) >= _LOG_SCALE_RANGE * values.min(axis=0))
    values = np.where(is_wide, np.log(np.where(is_wide, values, 1)), values)
    deviation = values.std(axis=0)
    return np.asarray((values - values.mean(axis=0)) / np.where(deviation > 0, deviation, 1))


def count_recorded_ranks(gf: GraphFrame) -> Ints:
    """Return each run's number of ranks with rows of their own."""
    run, rank = gf.data["run"].to_numpy(), get_rank_numbers(gf.data)
    starts_rank = (np.diff(run, prepend=-1) != 0) | (np.diff(rank, prepend=-2) != 0)
    return np.bincount(run[starts_rank & (rank >= 0)], minlength=len(gf.runs))


def extract_rank_features(gf: GraphFrame, metrics: list[Metric], groups: Configurations) -> Features:
    """Return each rank's values in the regions that vary most, in the configuration with the most ranks."""
    rank_counts = count_recorded_ranks(gf)
    if rank_counts.max() < MIN_ITEM_COUNT:
        raise NotApplicableError(
            f"clustering ranks needs a run with values for each of {MIN_ITEM_COUNT} or more ranks. "
            "CALI_CONFIG=hatchet-region-profile records every rank"
        )
    group = int(groups.group_of_run[rank_counts.argmax()])
    node, run, rank = gf.data["node"].to_numpy(), gf.data["run"].to_numpy(), get_rank_numbers(gf.data)
    rows = np.flatnonzero((groups.group_of_run[run] == group) & (rank >= 0) & ~gf.is_path_only[node])
    ranks, node, run = Groups(rank[rows]), node[rows], run[rows]
    repeat_counts = np.bincount(Groups(run.astype(np.int64) * len(ranks) + ranks.get_ids()).keys % len(ranks))
    nodes = Groups(node)
    names, units, blocks, scaled_blocks = [], [], [], []
    for metric in metrics:
        values = (
            np.nan_to_num(get_metric_values(gf, metric)[rows], posinf=0, neginf=0)
            / repeat_counts[ranks.get_ids()]
        )
        cell = ranks.get_ids() * len(nodes) + nodes.get_ids()
        matrix = np.bincount(cell, values, len(ranks) * len(nodes)).reshape(len(ranks), len(nodes))
        columns = np.argsort(-matrix.var(axis=0), kind="stable")[:_MAX_RANK_FEATURES]
        suffix = f" [{metric.name}]" if len(metrics) > 1 else ""
        names += [format_node_name(gf, index) + suffix for index in nodes.keys[columns]]
        units += [metric.unit] * len(columns)
        blocks.append(matrix[:, columns])
        scaled_blocks.append(blocks[-1] / (np.abs(matrix).sum(axis=1).mean() or 1))
    is_duplicate = pd.Index(names).duplicated()
    names = [f"{name} #{index}" if is_duplicate[index] else name for index, name in enumerate(names)]
    description = f"{', '.join(metric.name for metric in metrics)} in {format_count(len(nodes), 'region')}"
    return Features(
        ranks.keys,
        names,
        units,
        np.hstack(blocks),
        np.hstack(scaled_blocks),
        np.array([group]),
        description,
        [],
    )
