"""Build GraphFrames from Caliper's records: ranks, GPU kernels, summaries and time series."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_list
from perfgrove.model.builder import SUMMARY_RANK, build_frame
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED, cast_to_integers, get_numeric_column
from perfgrove.model.metrics import ELAPSED, TIME
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.readers.caliper.records import Labels, Records
from perfgrove.readers.caliper.summaries import Columns, build_summary_rows, get_standard_columns
from perfgrove.readers.common import caliper_attributes
from perfgrove.readers.common.caliper_attributes import AttributeInfo
from perfgrove.readers.common.caliper_metadata import add_standard_keys
from perfgrove.readers.common.rajaperf_runs import assign_metric_columns, normalize_suite_runs
from perfgrove.utils.arrays import Groups, Mask, compute_group_ids, divide_or_nan

_THREAD = ("omp.thread.id", "pthread.id")
_STEP = ("timeseries.snapshot", "block", "loop.start_iteration")
_ITERATION = ("loop.start_iteration", "block")
_COORDINATES = ("mpi.rank", *_THREAD, *_STEP)
_GPU_LEAVES = ("cupti.kernel.name", "rocm.kernel.name", "cupti.activity.kind", "rocm.activity")
_SAMPLED = ("source.function#callpath.address", "source.function#cali.sampler.pc")


def build_profiles(records: Records) -> list[GraphFrame]:
    """Return one GraphFrame per group of files that have the same attributes."""
    counts = np.bincount(records.file, minlength=len(records.files))
    if not counts.all():
        raise ReadError(records.files[int(counts.argmin())], "the profile holds no measurement")
    starts = np.cumsum(counts) - counts
    present = [~np.logical_and.reduceat(np.isnan(values), starts) for values in records.values.values()]
    file_group = compute_group_ids(np.zeros(len(counts), int), *(mask for mask in present if not mask.all()))[
        0
    ]
    return [normalize_suite_runs(_build_profile(part)) for part in records.split_by_file(file_group)]


def _build_profile(records: Records) -> GraphFrame:
    _reject_event_records(records)
    runs = add_standard_keys(records.files, records.metadata)
    records = _append_leaves(records)
    series = None
    in_series = np.array([labels.get("spot.channel") == ("timeseries",) for labels in records.label_sets])[
        records.label_set
    ]
    if in_series.any() and not in_series.all():
        steps, records = (
            records.take_rows(np.flatnonzero(in_series)),
            records.take_rows(np.flatnonzero(~in_series)),
        )
        series = _build_spot_series(steps, records)

    regions = np.bincount(records.file[records.path >= 0], minlength=len(records.files))
    if not regions.all():
        raise ReadError(
            records.files[int(regions.argmin())], "the profile holds no region: was the program annotated?"
        )
    slots = [
        values for attribute, values in records.values.items() if attribute.name.endswith("aggregate.slot")
    ]
    if slots and not records.has_attribute(_STEP[0]):
        records = records.take_rows(np.lexsort([np.nan_to_num(slots[0]), records.file]))

    attributes = [attribute for attribute in records.values if attribute.name not in _COORDINATES]
    summary = not records.has_attribute("mpi.rank") and caliper_attributes.is_summary(attributes)
    attribute_infos = caliper_attributes.interpret_attributes(attributes, summary)
    _validate_times(records, attribute_infos)
    notes = caliper_attributes.build_unknown_column_notes(attribute_infos)
    if summary:
        rows = build_summary_rows(records, attribute_infos, runs, notes)
    else:
        rows = _build_rank_rows(records, attribute_infos, runs)
        if any(records.has_attribute(name) for name in (_STEP[0], _STEP[2])):
            series = {
                name: values for name, values in rows.items() if name != "thread"
            } | _get_series_coordinates(records)
    gf = build_frame(records.paths, rows, runs, [info.metric for info in attribute_infos], notes, series)
    if summary and any(records.has_attribute(name) for name in _THREAD):
        return _add_summary_threads(gf, records, attribute_infos, runs)
    return gf


def _add_summary_threads(
    gf: GraphFrame, records: Records, attribute_infos: list[AttributeInfo], runs: pd.DataFrame
) -> GraphFrame:
    """Add `threads` and `elapsed`. A second frame is built, as merging threads would blank the extremes."""
    thread = np.nan_to_num(records.get_numbers(*_THREAD))
    rows = build_summary_rows(records, attribute_infos, runs, [], thread)
    threaded = build_frame(records.paths, rows, runs, [info.metric for info in attribute_infos])
    columns = {ELAPSED: threaded.data[ELAPSED].to_numpy()} if ELAPSED in threaded.data else {}
    return assign_metric_columns(dataclasses.replace(gf, threads=threaded.threads), columns)


def _reject_event_records(records: Records) -> None:
    is_event = np.array(
        [any(name.startswith("event.begin#") for name in labels) for labels in records.label_sets]
    )
    if (
        is_event.any()
        and not records.has_attribute("count")
        and len(events := np.flatnonzero(is_event[records.label_set]))
    ):
        raise records.build_error(events[0], "this is a Caliper event trace, not a profile")


def _validate_times(records: Records, attribute_infos: list[AttributeInfo]) -> None:
    for info in attribute_infos:
        values = records.values[info.attribute]
        if info.standard_metric and len(invalid := np.flatnonzero((values < 0) | (values == np.inf))):
            raise records.build_error(invalid[0], f"{info.attribute.name} cannot be {values[invalid[0]]}")


def _get_leaf_names(labels: Labels) -> tuple[str, ...]:
    """Return the nodes below a record's region: a GPU kernel or activity, or the sampled functions."""
    return next((labels[name] for name in (*_GPU_LEAVES, *_SAMPLED) if any(labels.get(name, ()))), ())


def _append_leaves(records: Records) -> Records:
    leaves = [_get_leaf_names(labels) for labels in records.label_sets]
    if not any(leaves):
        return records
    records = _drop_inclusive_leaf_values(records, np.array(list(map(bool, leaves)))[records.label_set])
    group_ids, first = compute_group_ids(records.path, records.label_set)
    pairs = zip(records.path[first].tolist(), records.label_set[first].tolist(), strict=True)
    paths = np.array([records.paths.add_path(leaves[labels], parent=path) for path, labels in pairs])
    return dataclasses.replace(records, path=paths[group_ids])


def _drop_inclusive_leaf_values(records: Records, is_leaf: Mask) -> Records:
    """Drop inclusive times that are keyed by kernel, which Caliper repeats at each ancestor of the launch.

    The builder derives them from the exclusive times.
    """
    attributes = list(records.values)
    infos = caliper_attributes.interpret_attributes(attributes, caliper_attributes.is_summary(attributes))
    derivable_names = {f"{info.standard_metric} (inc)" for info in infos}
    repeated = {
        info.attribute
        for info in infos
        if info.standard_metric in derivable_names
        and not np.isnan(records.values[info.attribute][is_leaf]).all()
    }
    if not repeated:
        return records
    has_value = np.any(
        [
            ~np.isnan(records.values[info.attribute])
            for info in infos
            if info.attribute not in repeated and info.attribute.name not in _COORDINATES
        ],
        axis=0,
    )
    values = {attribute: column for attribute, column in records.values.items() if attribute not in repeated}
    return dataclasses.replace(records, values=values).take_rows(np.flatnonzero(has_value | ~is_leaf))


def _get_raw_columns(records: Records, attribute_infos: list[AttributeInfo]) -> Columns:
    return {info.metric.name: records.values[info.attribute] for info in attribute_infos}


def _build_rank_rows(
    records: Records, attribute_infos: list[AttributeInfo], runs: pd.DataFrame
) -> dict[str, Any]:
    """Return the rows of files that contain totals per rank, or of one process."""
    rank = records.get_numbers("mpi.rank")
    if len(invalid := np.flatnonzero((rank < 0) | (rank >= MAX_RANKS) | (rank > np.floor(rank)))):
        raise records.build_error(
            invalid[0], f"mpi.rank must be a whole number below {MAX_RANKS:,}, not {rank[invalid[0]]:g}"
        )
    by_file = Groups(records.file)
    min_rank = np.fmin(by_file.combine(rank, "min"), get_numeric_column(runs, "mpi.rank"))
    is_single_rank = ~(by_file.combine(rank, "max") > min_rank)
    # Records written before MPI_Init have no rank.
    rank = np.where(np.isnan(rank), np.nan_to_num(min_rank)[records.file], rank)
    is_partial = is_single_rank & (np.fmax(get_numeric_column(runs, "ranks"), min_rank + 1) > 1)
    if is_partial.any():
        runs[RANKS_RECORDED] = cast_to_integers(np.where(is_partial, 1, np.nan))
    # Rank 0 of a job of unknown size looks like a serial run; the key lets it join the other ranks' files.
    may_join = (
        is_single_rank & ~np.isnan(min_rank) & (is_partial | np.isnan(get_numeric_column(runs, "ranks")))
    )
    if may_join.any():
        runs["mpi.rank"] = cast_to_integers(
            np.where(may_join, min_rank, get_numeric_column(runs, "mpi.rank"))
        )

    rows: dict[str, Any] = {"node": records.path, "run": records.file, "rank": rank.astype(np.int64)}
    if any(records.has_attribute(name) for name in _THREAD):
        rows["thread"] = np.nan_to_num(records.get_numbers(*_THREAD))
    standard = get_standard_columns(records, attribute_infos)
    frequency = get_numeric_column(runs, "sample.frequency", "opts:sample.frequency")
    if not standard.keys() & {TIME, f"{TIME} (inc)"} and (frequency > 0).any():
        standard[TIME] = divide_or_nan(records.get_numbers("count", "sum#count"), frequency[records.file])
    if not attribute_infos:
        raise ReadError(
            records.files[0],
            f"the profile holds no metric, only "
            f"{format_list(attribute.name for attribute in records.values) or 'names'}",
        )
    return rows | standard | _get_raw_columns(records, attribute_infos)


def _get_series_coordinates(records: Records) -> dict[str, Any]:
    return {
        "step": np.nan_to_num(records.get_numbers(*_STEP)).astype(np.int64),
        "iteration": records.get_numbers(*_ITERATION),
    }


def _build_spot_series(steps: Records, profile: Records) -> dict[str, Any]:
    """Return the time series channel of spot files. Its rows have a loop's name, not its call path."""
    path_names = np.array([*steps.paths.names, None], object)
    regions = pd.DataFrame({"run": profile.file, "name": path_names[profile.path], "node": profile.path})
    unique = regions.drop_duplicates().drop_duplicates(["run", "name"], keep=False)
    matches = pd.DataFrame({"run": steps.file, "name": path_names[steps.path]}).merge(unique, how="left")
    attribute_infos = caliper_attributes.interpret_attributes(
        [attribute for attribute in steps.values if attribute.name not in _COORDINATES], summary=True
    )
    rows = {
        "node": matches["node"].fillna(-1).to_numpy(np.int64),
        "run": steps.file,
        "rank": np.full(len(matches), SUMMARY_RANK),
    }
    return rows | _get_series_coordinates(steps) | _get_raw_columns(steps, attribute_infos)
