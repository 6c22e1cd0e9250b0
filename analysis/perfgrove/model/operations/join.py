"""Put the metrics of one GraphFrame on the call tree of another."""

from __future__ import annotations

import dataclasses
import functools

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, format_count, format_list
from perfgrove.model.design.configurations import Configurations, group_configurations
from perfgrove.model.design.key_names import INSTRUMENTATION
from perfgrove.model.design.values import Keys, encode_values, validate_keys
from perfgrove.model.graphframe import GraphFrame, validate_frames
from perfgrove.model.metadata import get_numeric_column, get_rank_counts
from perfgrove.model.metrics import GPU_TIME, RANKS_PRESENT, Metric, parse_metric_table
from perfgrove.model.operations.derived_metrics import assign_metrics
from perfgrove.model.operations.node_groups import format_node_names, get_leaf_mask
from perfgrove.model.operations.node_matching import NodeMatches, match_nodes
from perfgrove.model.operations.value_transfer import ValueTransfer, find_destinations
from perfgrove.model.ownership import detach_result
from perfgrove.model.rollup import build_forest
from perfgrove.model.roofs import ROOFS_KEY
from perfgrove.model.work_metrics import DEVICE
from perfgrove.utils.arrays import (
    Floats,
    Groups,
    Ints,
    Mask,
    compute_group_ids,
    divide_or_nan,
    join_indices,
)
from perfgrove.utils.notes import Note, deduplicate_notes

_IDENTITY_KEYS = ("variant", "tuning", "problem_size")
_CHUNK_SIZE = 16_384
_COUNT_METRICS = ("reps", "calls")


@detach_result
def join(gf: GraphFrame, other: GraphFrame, *, on: Keys = None, label: str = "other") -> GraphFrame:
    """Add the metrics of `other` to the matching nodes and runs of `gf`.

    A node matches by its path, by its name within the same ranges, or by its demangled kernel name.
    One with several candidates matches none. The notes list what did not match.

    Args:
        gf: The runs whose call tree is kept.
        other: Runs of the same configurations from another tool, or with counters. Its repeats are averaged.
        on: The metadata keys that must agree. By default the parameters that both have; `[]` puts the one
            configuration of `other` on every run.
        label: A metric that both have is added as `NAME [label]`.

    Returns:
        A new GraphFrame with the nodes and runs of `gf`, and the metrics of both.

    Raises:
        PerfgroveError: No node or no run matches, or the runs can be paired in several ways.
    """
    validate_frames(gf, other)
    other_configurations = group_configurations(other)
    other_groups = other_configurations.group_of_run
    partner, notes = _pair_runs(gf, other, other_configurations, on)
    is_gpu_kernel = get_leaf_mask(other) & _get_measured_node_mask(other, GPU_TIME)
    matches = match_nodes(gf, other, is_gpu_kernel)
    notes += _build_match_notes(gf, other, matches)
    metrics = parse_metric_table(other.metrics)
    inclusive = [
        metric for metric in metrics.values() if metric.merge == "subtree" and metric.source in metrics
    ]
    copied = [
        metric for metric in metrics.values() if metric not in inclusive and metric.name != RANKS_PRESENT
    ]
    transfer = ValueTransfer(gf, other, copied, other_groups, partner, matches.target, is_gpu_kernel)
    counts = {
        metric.name: transfer.compute_column(metric) for metric in copied if metric.name in _COUNT_METRICS
    }
    factors, scaling_notes = _compute_count_factors(gf, counts, matches.target[is_gpu_kernel])

    added: dict[Metric, Floats] = {}
    get_forest = functools.cache(lambda: build_forest(gf.nodes, gf.data))
    for metric in copied:
        values = transfer.compute_column(metric)
        if np.isnan(values[:_CHUNK_SIZE]).all() and np.isnan(values).all():
            continue
        if metric.merge == "sum" and factors is not None:
            values *= factors
        joined_metric = (
            metric._replace(merge="none", source="") if metric.merge in ("formula", "subtree") else metric
        )
        if metric.name in gf.data:
            existing = gf.data[metric.name].to_numpy()
            has_overlap, is_equal = _compare_columns(existing, values)
            if has_overlap and is_equal:
                continue
            if has_overlap or gf.metric(metric.name) != metric:
                joined_metric = joined_metric._replace(name=f"{metric.name} [{label}]")
            else:
                values = np.where(np.isnan(existing), values, existing)
        if joined_metric.name != metric.name and joined_metric.name in gf.data:
            raise PerfgroveError(f"the metric {joined_metric.name!r} exists already: pass another label")
        added[joined_metric] = values
        if any(total.source == metric.name for total in inclusive):
            added[joined_metric.to_inclusive()] = get_forest().compute_inclusive(values)
    # The roofline study takes the device and its roofs from the runs.
    source_runs = np.append(Groups(other_groups).first_rows, -1)[partner]
    device_keys = {
        key: np.array([*other.runs[key], None], object)[source_runs]
        for key in (DEVICE, ROOFS_KEY)
        if key in other.runs and key not in gf.runs
    }
    return dataclasses.replace(
        assign_metrics(gf, added),
        runs=gf.runs.assign(**device_keys),
        notes=tuple(deduplicate_notes([*gf.notes, *other.notes, *notes, *scaling_notes])),
        inputs=gf.inputs | other.inputs,
    )


def _compare_columns(left: Floats, right: Floats) -> tuple[bool, bool]:
    """Return whether any row has both values, and whether all such rows agree up to rounding."""
    has_overlap = False
    # Chunks stay in the cache, and the first difference ends the comparison.
    for start in range(0, len(left), _CHUNK_SIZE):
        left_chunk, right_chunk = left[start : start + _CHUNK_SIZE], right[start : start + _CHUNK_SIZE]
        if has_overlap and left_chunk.tobytes() == right_chunk.tobytes():
            continue
        difference = np.abs(left_chunk - right_chunk)
        if (difference > 1e-12 * np.abs(right_chunk)).any():
            return True, False
        has_overlap = has_overlap or not np.isnan(difference).all()
    return has_overlap, True


def _pair_runs(
    gf: GraphFrame, other: GraphFrame, other_configurations: Configurations, on: Keys
) -> tuple[Ints, list[Note]]:
    """Return, per run of `gf`, the matching configuration of `other` or -1."""
    groups, other_groups = group_configurations(gf, ignore=INSTRUMENTATION), other_configurations.group_of_run
    if on is None:
        varying_keys = [
            *groups.parameter_keys,
            *(key for key in other_configurations.parameter_keys if key != INSTRUMENTATION),
        ]
        # A tool that profiles one process reports one rank.
        rank_keys = ["ranks"] if get_rank_counts(other.runs).max() > 1 else []
        keys = [
            key
            for key in dict.fromkeys([*_IDENTITY_KEYS, *rank_keys, *varying_keys])
            if all(key in frame.runs and frame.runs[key].count() for frame in (gf, other))
        ]
    else:
        keys = validate_keys(other.runs, validate_keys(gf.runs, on))
    first_runs, run_count = Groups(other_groups).first_rows, len(gf.runs)
    key_columns = [
        np.concatenate([gf.runs[key].to_numpy(object), other.runs[key].to_numpy(object)[first_runs]])
        for key in keys
    ]
    ids = compute_group_ids(
        np.zeros(run_count + len(first_runs)), *(encode_values(pd.Series(column)) for column in key_columns)
    )[0]
    configurations, runs = join_indices(ids[run_count:], ids[:run_count])
    if not len(runs):
        raise PerfgroveError(
            f"no two runs agree in {format_list(keys)}. Name the keys that must agree with on"
        )
    if len(np.unique(runs)) < len(runs):
        raise PerfgroveError(
            "several configurations of other match one run: they differ in "
            f"{format_list(key for key in other_configurations.label_keys if key not in keys)}. "
            "Select one with where"
        )
    if on is None and len(compute_group_ids(groups.group_of_run[runs])[1]) > len(np.unique(configurations)):
        raise PerfgroveError(
            "one configuration of other matches several, which differ in "
            f"{format_list(key for key in groups.label_keys if key not in keys)}. Select one with where, "
            f"give other these keys with pg.add_metadata, or pass on={keys} to join it to all"
        )
    partner = np.full(run_count, -1)
    partner[runs] = configurations
    counts = {
        "of gf": int((partner < 0).sum()),
        "of other": int((~np.isin(other_groups, configurations)).sum()),
    }
    unmatched = " and ".join(
        f"{format_count(count, 'run')} {side}" for side, count in counts.items() if count
    )
    return partner, [Note("join-unmatched-runs", f"Joined to no run: {unmatched}.")] if unmatched else []


def _get_measured_node_mask(gf: GraphFrame, metric_name: str) -> Mask:
    if metric_name not in gf.data:
        return np.zeros(len(gf.nodes), bool)
    return np.bincount(gf.data["node"], get_numeric_column(gf.data, metric_name) > 0, len(gf.nodes)) > 0


def _build_match_notes(gf: GraphFrame, other: GraphFrame, matches: NodeMatches) -> list[Note]:
    is_unmatched = matches.target < 0
    ambiguous_names = format_node_names(other, np.flatnonzero(matches.is_ambiguous))
    hint = "select one call path of gf, or record NVTX ranges with ncu --nvtx"
    if is_unmatched.all():
        if ambiguous_names:
            raise PerfgroveError(
                f"no node has exactly one match; these have several: {ambiguous_names}; {hint}"
            )
        own_names, other_names = (
            format_node_names(frame, np.flatnonzero(get_leaf_mask(frame)), 3) for frame in (gf, other)
        )
        raise PerfgroveError(f"no node matches by path or name: gf has {own_names}; other has {other_names}")
    is_enclosed = find_destinations(other, matches.target) >= 0
    is_absent = is_unmatched & ~matches.is_ambiguous
    masks = {
        Note(
            "join-ambiguous", f"Not matched, because there are several candidates ({hint})"
        ): matches.is_ambiguous,
        Note("join-enclosed", "Not matched, so counted in the enclosing region"): is_absent & is_enclosed,
        Note("join-unmatched", "Not matched, and left out"): is_absent & ~is_enclosed,
    }
    summary = f"Joined {(~is_unmatched).sum():,} of {format_count(len(is_unmatched), 'node')}."
    return [
        Note("join-summary", summary),
        *(
            note.with_text(f"{note}: {format_node_names(other, np.flatnonzero(mask), 8)}.")
            for note, mask in masks.items()
            if mask.any()
        ),
    ]


def _compute_count_factors(
    gf: GraphFrame, counts: dict[str, Floats], gpu_kernels: Ints
) -> tuple[Floats | None, list[Note]]:
    """Return the factors from the joined `counts` to the reps or launches of `gf`, or None if all are 1.

    A counter run often profiles fewer.
    """
    node, factor = gf.data["node"].to_numpy(), np.full(len(gf.data), np.nan)
    eligible_nodes = (gf.is_kernel, np.isin(np.arange(len(gf.nodes)), gpu_kernels))
    for name, is_eligible in zip(_COUNT_METRICS, eligible_nodes, strict=True):
        if name in counts and is_eligible.any():
            ratio = divide_or_nan(get_numeric_column(gf.data, name), counts[name])
            factor = np.where(np.isnan(factor) & is_eligible[node] & (ratio > 0), ratio, factor)
    is_scaled = np.abs(factor - 1) > 1e-9
    if not is_scaled.any():
        return None, []
    names = format_node_names(gf, node[is_scaled])
    text = f"The joined totals are scaled to the reps or launches of gf: {names}."
    return np.where(is_scaled, factor, 1), [Note("join-scaled", text)]
