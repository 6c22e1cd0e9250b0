"""Identify the runs of a GraphFrame that are duplicates of one measurement."""

from __future__ import annotations

import numpy as np
from pandas.util import hash_array

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import COPIES, COPY_SOURCES
from perfgrove.model.metrics import GPU_TIME, TIME
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.utils.arrays import Floats, Groups, Ints, compute_group_ids

FILE_KEYS = ("source", COPIES, COPY_SOURCES)
"""The metadata keys that describe a run's files, not its measurement."""

_RELATIVE_TOLERANCE = 1e-13


def get_time_metrics(gf: GraphFrame) -> list[str]:
    """Return host and GPU time, or else every metric in seconds, excluding those without values."""
    names = [name for name in gf.metrics.index[gf.metrics["unit"] == "s"] if name in gf.data]
    standard = [name for name in (TIME, GPU_TIME) if name in names and gf.data[name].count()]
    return standard or [name for name in names if gf.data[name].count()]


def identify_measurements(gf: GraphFrame) -> Ints:
    """Return an id per run, shared by runs that agree in every value and in all metadata but FILE_KEYS.

    A metric that one of two runs lacks altogether, such as the checksum that a report beside only one
    of the files supplied, does not separate them. The times must be present in both.
    """
    required_metrics = get_time_metrics(gf) or list(gf.metrics.index)
    ids = np.zeros(len(gf.runs), np.int64)
    # Each step refines the partition for the runs that still share an id; usually one step suffices.
    runs: Ints = np.arange(len(ids))
    rows = np.arange(len(gf.data))
    run_of_row, node, rank = gf.data["run"].to_numpy(), gf.data["node"].to_numpy(), get_rank_numbers(gf.data)
    hashes = hash_array((rank + np.int64(1)) * len(gf.nodes) + node + 1)
    reference_rows: Ints | None = None
    for step, name in enumerate(dict.fromkeys([*required_metrics, *gf.metrics.index])):
        column = gf.data[name].to_numpy(float)
        if reference_rows is not None and np.array_equal(
            column[rows], column[reference_rows], equal_nan=True
        ):
            continue
        # A weight from 1 to 2 for each node and rank, different in each step.
        weights = 1 + (hashes[rows] * np.uint64(2 * step + 1) >> np.uint64(11)) / 2.0**53
        codes = _encode_values(column[rows], weights, run_of_row[rows], runs)
        if name not in required_metrics:
            classes = Groups(ids[runs])
            codes = np.where(np.isnan(codes), classes.combine(codes, "min")[classes.get_ids()], codes)
        ids[runs] = ids.max() + 1 + compute_group_ids(ids[runs], codes)[0]
        if step == 0 and len(shared := _find_runs_with_shared_id(ids, runs)):
            metadata = gf.runs.drop(columns=list(FILE_KEYS), errors="ignore").take(shared)
            ids[shared] = (
                ids.max() + 1 + compute_group_ids(ids[shared], *(metadata[key] for key in metadata))[0]
            )
        runs = _find_runs_with_shared_id(ids, runs)
        if not len(runs):
            break
        rows = rows[np.isin(run_of_row[rows], runs, kind="table")]
        reference_rows = _align_rows(rows, run_of_row, ids, hashes)
    return compute_group_ids(ids)[0]


def _align_rows(rows: Ints, run_of_row: Ints, ids: Ints, hashes: Ints) -> Ints | None:
    """Return for each of `rows` the row with its node and rank in the first run that has its run's id.

    Return None if the runs of an id differ in their rows. A metric that is equal in the aligned rows,
    as in copied files, cannot refine the partition.
    """
    group_ids, first = compute_group_ids(ids[run_of_row[rows]], hashes[rows])
    run_counts = np.bincount(ids)[ids[run_of_row[rows[first]]]]
    return rows[first][group_ids] if np.array_equal(np.bincount(group_ids), run_counts) else None


def _find_runs_with_shared_id(ids: Ints, runs: Ints) -> Ints:
    """Return the subset of `runs` whose id is not unique."""
    return runs[np.bincount(ids[runs])[ids[runs]] > 1]


def _encode_values(values: Floats, weights: Floats, run_of_row: Ints, runs: Ints) -> Floats:
    """Return a code for each of `runs`, equal where their values are, and NaN for a run without any.

    Weighted sums are compared with a tolerance, not hashed, because the last bit of a
    derived value depends on the order of the nodes, and so on the other files that were read.
    """
    is_present = np.isfinite(values)
    terms = np.where(is_present, values, 0) * weights
    coverage, total, magnitude = (
        np.bincount(run_of_row, column, runs.max() + 1)[runs]
        for column in (is_present * weights, terms, np.abs(terms))
    )
    order = np.lexsort([total, coverage])
    differs = (np.diff(coverage[order]) != 0) | (
        np.diff(total[order]) > _RELATIVE_TOLERANCE * magnitude[order][1:]
    )
    codes = np.empty(len(runs))
    codes[order] = np.cumsum(np.append(0, differs))
    return np.where(coverage > 0, codes, np.nan)
