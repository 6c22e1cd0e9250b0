"""Count a run once when several files hold it: copied files, and snapshots beside their sources."""

from __future__ import annotations

import dataclasses
import os
from pathlib import PurePath

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import COPIES, COPY_SOURCES, build_typed_column
from perfgrove.model.metrics import RANKS_PRESENT, ROW_KEYS
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.model.run_identity import FILE_KEYS, get_time_metrics, identify_measurements
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

# Two executions do not agree in this many significant digits, summed over their times.
_MIN_DISTINCTIVE_DIGITS = 6
# The last bits of a derived value depend on the order of the nodes.
_RELATIVE_TOLERANCE = 1e-13


def drop_copies(gf: GraphFrame, snapshot_paths: np.ndarray) -> GraphFrame:
    """Return `gf` without the runs that another file contains at least as completely.

    `snapshot_paths` has per run the snapshot that it was read from, or None.
    The kept runs get `copies` and `copy sources`. Runs of one file are never copies of each other.
    """
    return drop_runs_as_copies(gf, find_copies(gf, snapshot_paths), _get_files(gf, snapshot_paths))


def _get_files(gf: GraphFrame, snapshot_paths: np.ndarray) -> np.ndarray:
    return np.where(pd.notna(snapshot_paths), snapshot_paths, gf.runs["source"].to_numpy(object))


def find_copies(gf: GraphFrame, snapshot_paths: np.ndarray) -> Ints:
    """Return for each run the index of the run that it is a whole or partial copy of, or its own index."""
    is_stored, file_ids = pd.notna(snapshot_paths), pd.factorize(_get_files(gf, snapshot_paths))[0]
    if file_ids.max() < 1 or gf.metrics.empty:
        return np.arange(len(gf.runs))
    original = _find_exact_copies(gf, file_ids, is_stored)
    return _find_partial_copies(gf, original, file_ids, is_stored) if is_stored.any() else original


def drop_runs_as_copies(gf: GraphFrame, original: Ints, files: np.ndarray) -> GraphFrame:
    """Drop each run whose `original` is another run, and record its entry of `files` on that one."""
    is_kept = original == np.arange(len(original))
    return gf if is_kept.all() else filter_runs(record_copies(gf, original, files), is_kept)


def record_copies(gf: GraphFrame, original: Ints, files: np.ndarray) -> GraphFrame:
    """Return `gf` with the metadata and the note that account for the copies, which it still contains."""
    is_copy = original != np.arange(len(original))
    note = Note(
        "duplicate-runs-dropped",
        f"Counted once: {format_count(int(is_copy.sum()), 'run')} in "
        f"{format_list(pd.unique(files[is_copy]), 2)} that other files hold too.",
    )
    return dataclasses.replace(gf, runs=_add_copy_keys(gf.runs, original, files)).with_notes(note)


def _find_exact_copies(gf: GraphFrame, file_ids: Ints, is_stored: Mask) -> Ints:
    """Return for each run the index of the run that it is a copy of, or its own index."""
    original = np.arange(len(gf.runs))
    ids = identify_measurements(gf)
    runs = np.flatnonzero(np.bincount(ids)[ids] > 1)
    if not len(runs):
        return original
    # The n-th of several equal runs in one file can only match the n-th of another file.
    occurrence = pd.Series(runs).groupby([ids[runs], file_ids[runs]]).cumcount()
    evidence = _get_identity_evidence(gf, runs, path_part_count=1)
    class_ids = compute_group_ids(ids[runs], occurrence.to_numpy(), evidence)[0]
    order = np.lexsort([is_stored[runs], -_count_values(gf, runs), class_ids])
    classes = Groups(class_ids[order])
    original[runs[order]] = runs[order][classes.first_rows][classes.get_ids()]
    return original


def _get_identity_evidence(gf: GraphFrame, runs: Ints, path_part_count: int) -> np.ndarray:
    """Return a text per run that must also agree for runs with equal values to be one execution.

    A start date or precise times identify an execution by themselves. Coarse times can recur, so the last
    `path_part_count` parts of the source must agree too. Counts can be deterministic, so all of it must.
    """
    is_identified = (
        gf.runs["date"].notna().to_numpy()[runs] if "date" in gf.runs else np.zeros(len(runs), bool)
    )
    digit_counts = np.zeros(len(gf.runs))
    if not is_identified.all():
        run = gf.data["run"].to_numpy()
        rows = np.flatnonzero(np.isin(run, runs[~is_identified]))
        for name in get_time_metrics(gf):
            digits = _count_significant_digits(gf.data[name].to_numpy()[rows])
            digit_counts += np.bincount(run[rows], digits, len(gf.runs))
    evidence = np.full(len(runs), "", object)
    for index in np.flatnonzero(~is_identified & (digit_counts[runs] < _MIN_DISTINCTIVE_DIGITS)):
        path = PurePath(str(gf.runs["source"].iloc[runs[index]]).removesuffix(".gz"))
        has_times = digit_counts[runs[index]] > 0
        evidence[index] = os.path.join(*path.parts[-path_part_count:]) if has_times else os.path.abspath(path)
    return evidence


def _count_significant_digits(values: np.ndarray) -> Ints:
    """Return the number of significant decimal digits of each value, up to 6; 0 for zero and NaN."""
    is_positive = np.isfinite(values) & (values > 0)
    safe_values = np.where(is_positive, values, 1.0)
    mantissa = np.round(safe_values / 10 ** np.floor(np.log10(safe_values)) * 1e5).astype(np.int64)
    return is_positive * (6 - sum(mantissa % 10**power == 0 for power in range(1, 6)))


def _count_values(gf: GraphFrame, runs: Ints) -> Ints:
    """Return how many metric values each of `runs` holds."""
    run = gf.data["run"].to_numpy()
    rows = np.flatnonzero(np.isin(run, runs))
    value_counts = sum(~np.isnan(gf.data[name].to_numpy(float)[rows]) for name in gf.metrics.index)
    return np.bincount(run[rows], value_counts, len(gf.runs))[runs].astype(np.int64)


def _find_partial_copies(gf: GraphFrame, original: Ints, file_ids: Ints, is_stored: Mask) -> Ints:
    """Extend `original` to stored runs that lost or gained nodes, metrics or metadata before saving."""
    runs = np.flatnonzero(original == np.arange(len(original)))
    pairs = _find_candidate_pairs(gf, runs, file_ids, is_stored)
    if pairs.empty:
        return original
    bounds = np.searchsorted(gf.data["run"].to_numpy(), np.arange(len(gf.runs) + 1))
    positions = (get_rank_numbers(gf.data) + np.int64(1)) * len(gf.nodes) + gf.data["node"].to_numpy()
    columns = [gf.data[name].to_numpy(float) for name in gf.metrics.index if name != RANKS_PRESENT]
    anchor_values = gf.data[_get_anchor_metric(gf)].to_numpy(float)
    metadata = gf.runs.drop(columns=list(FILE_KEYS), errors="ignore").to_numpy(object, na_value=None)

    def is_contained(copy: int, other: int) -> bool:
        for first, second in zip(metadata[copy], metadata[other], strict=True):
            if first is not None and second is not None and format_value(first) != format_value(second):
                return False
        # An ancestor that a selection kept only as a path has no exclusive value, and is not compared.
        rows = bounds[copy] + np.flatnonzero(~np.isnan(anchor_values[bounds[copy] : bounds[copy + 1]]))
        other_rows = bounds[other] + np.searchsorted(
            positions[bounds[other] : bounds[other + 1]], positions[rows]
        )
        other_rows = np.minimum(other_rows, bounds[other + 1] - 1)
        return (
            np.array_equal(positions[rows], positions[other_rows])
            and not np.isnan(anchor_values[other_rows]).any()
            and all(_is_close_where_present(values[rows], values[other_rows]) for values in columns)
        )

    original = original.copy()
    matched = set()
    for copy, other in pairs[["run", "run other"]].to_numpy().tolist():
        # A run has at most one copy in any one file.
        is_unmatched = (
            original[copy] == copy and original[other] == other and (other, file_ids[copy]) not in matched
        )
        if is_unmatched and is_contained(copy, other):
            original[copy] = other
            matched.add((other, file_ids[copy]))
    return original[original]


def _is_close_where_present(first: Floats, second: Floats) -> bool:
    tolerance = _RELATIVE_TOLERANCE * np.nansum(np.abs(first))
    return not (np.abs(first - second) > tolerance).any()


def _get_anchor_metric(gf: GraphFrame) -> str:
    return (get_time_metrics(gf) or gf.get_default_metrics(inclusive=False))[0]


def _find_candidate_pairs(gf: GraphFrame, runs: Ints, file_ids: Ints, is_stored: Mask) -> pd.DataFrame:
    """Pair each stored `run` with each preferred `run other` that holds its largest value, best first."""
    names = gf.runs["source"].iloc[runs].map(os.path.basename, na_action="ignore")
    identity_columns = gf.runs.filter(["date", "variant", "tuning"]).iloc[runs]
    table = pd.DataFrame(
        {
            "identity": compute_group_ids(names, *(identity_columns[key] for key in identity_columns))[0],
            "file": file_ids[runs],
        },
        runs,
    )
    table = table[table.groupby("identity")["file"].transform("nunique") > 1]
    if table.empty:
        return table
    runs = table.index.to_numpy()
    row_counts = np.bincount(gf.data["run"], minlength=len(gf.runs))[runs]
    table = table.assign(preference=np.lexsort([is_stored[runs], -row_counts]).argsort())
    rows = gf.data[list(ROW_KEYS)].assign(value=gf.data[_get_anchor_metric(gf)].astype(np.float32))
    rows = rows[rows["value"] > 0].join(table, on="run", how="inner")
    largest = rows.loc[rows[is_stored[rows["run"]]].groupby("run")["value"].idxmax()]
    pairs = largest.merge(rows, on=["identity", "node", "rank", "value"], suffixes=("", " other"))
    pairs = pairs[(pairs["file"] != pairs["file other"]) & (pairs["preference"] > pairs["preference other"])]
    copies, others = pairs["run"].to_numpy(), pairs["run other"].to_numpy()
    copy_evidence, other_evidence = (
        _get_identity_evidence(gf, side, path_part_count=2) for side in (copies, others)
    )
    same_suffix = [
        str(source).removesuffix(".gz").endswith(evidence) or evidence == other
        for source, evidence, other in zip(
            gf.runs["source"].to_numpy()[others], copy_evidence, other_evidence, strict=True
        )
    ]
    return pairs[np.array(same_suffix, bool)].sort_values(["preference", "preference other"])


def _add_copy_keys(runs: pd.DataFrame, original: Ints, files: np.ndarray) -> pd.DataFrame:
    """Return `runs` with the further files that hold each run, those that a snapshot recorded included."""
    recorded: list = runs[COPY_SOURCES].tolist() if COPY_SOURCES in runs else [None] * len(runs)
    sources: list[dict[str, None]] = [{} for _ in recorded]
    for kept, file, earlier in zip(original.tolist(), files.tolist(), recorded, strict=True):
        for path in (*earlier.split("\n"), file) if isinstance(earlier, str) else (file,):
            if path != files[kept]:
                sources[kept][path] = None
    return runs.assign(
        **{
            COPIES: np.array([len(paths) for paths in sources]),
            COPY_SOURCES: build_typed_column(["\n".join(paths) or None for paths in sources]),
        }
    )
