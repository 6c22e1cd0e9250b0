"""Counts per function and thread, below a node per executable or library, with sampled times."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from perfgrove.collect.count.cache_model import CacheModel
from perfgrove.collect.count.callgrind_output import iterate_records
from perfgrove.collect.count.object_files import read_code_segments
from perfgrove.collect.count.sampling import SAMPLE_SECONDS, UNKNOWN_NAME
from perfgrove.collect.count.work import compute_work, sum_events
from perfgrove.model.calltree import PathInterner
from perfgrove.model.instruction_mix import INSTRUCTIONS
from perfgrove.model.metrics import TIME
from perfgrove.model.work_metrics import THREADS_USED
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity

_KEYS = ["node", "rank", "thread"]
_CALLGRIND_UNKNOWN_NAME = "???"
_UNNAMED = re.compile(r"|\?\?\?|0x[0-9a-f]+")
_MIN_SAMPLES = 10
_MIN_ACTIVE_THREAD_RATIO = 0.1
_MIN_UNCOUNTED_SHARE = 0.2


def count_functions(
    outputs: Sequence[tuple[int, Path]], samples: pd.DataFrame, caches: CacheModel | None
) -> tuple[PathInterner, pd.DataFrame, list[Note]]:
    """Return the functions, a row per `node`, `rank` and `thread`, and notes."""
    paths, chunks = PathInterner(), []
    for rank, path in outputs:
        for records in iterate_records(path, lambda part: (None, part.thread - 1)):
            records["node"] = _add_functions(paths, records)
            chunks.append(sum_events(records.assign(rank=rank), _KEYS))
    records = pd.concat(chunks, ignore_index=True)
    rows, notes = compute_work(records, _KEYS, caches)
    if len(samples):
        times, time_notes = _compute_times(paths, samples, records)
        rows, notes = rows.join(times, how="outer"), notes + time_notes
    rows = rows.reset_index()
    # Counts show which threads did the work. Samples also show whether they did it concurrently.
    active_counts = [_count_active_threads(rows, name) for name in (TIME, INSTRUCTIONS) if name in rows]
    rows[THREADS_USED] = active_counts[0].where(active_counts[0] > 0, active_counts[-1])
    order = np.argsort(-rows.groupby("node")[INSTRUCTIONS].transform("sum").to_numpy(), kind="stable")
    return paths, rows.take(order), notes


def _add_function(paths: PathInterner, object_path: str, function: str) -> int:
    """Return the node of `function`, without the version suffix of its symbol.

    Callgrind names a function without a symbol by its address, which would not match between builds.
    """
    names = (os.path.basename(object_path), function.partition("@")[0])
    return paths.add_path(UNKNOWN_NAME if _UNNAMED.fullmatch(name) else name for name in names)


def _add_functions(paths: PathInterner, records: pd.DataFrame) -> np.ndarray:
    """Return the node of each record. A function's line is that of its first instruction."""
    functions = records.groupby(["object", "function"], observed=True, sort=False)
    nodes = []
    entries = records.loc[functions["address"].idxmin(), ["object", "function", "file", "line"]]
    for object_path, function, file, line in entries.itertuples(index=False):
        nodes.append(_add_function(paths, object_path, function))
        if file != _CALLGRIND_UNKNOWN_NAME and nodes[-1] not in paths.locations:
            paths.add_location(nodes[-1], os.path.normpath(file), line)
    return np.array(nodes, np.int64)[functions.ngroup()]


def _compute_times(
    paths: PathInterner, samples: pd.DataFrame, records: pd.DataFrame
) -> tuple[pd.Series, list[Note]]:
    """Match samples to functions by address, since perf and Callgrind name functions differently."""
    addresses = np.full(len(samples), -1)
    offsets = samples["file_offset"].to_numpy()
    for path, indices in samples.groupby("object").indices.items():
        for segment in read_code_segments(str(path))[1]:
            relative_offsets = offsets[indices] - segment.file_offset
            is_inside = (relative_offsets >= 0) & (relative_offsets < segment.size)
            addresses[indices[is_inside]] = segment.address + relative_offsets[is_inside]
    functions = records[["object", "address", "node"]].drop_duplicates(["object", "address"])
    samples = samples.assign(address=addresses).merge(functions, "left", ["object", "address"])
    is_uncounted = samples["node"].isna()
    nodes = samples["node"].fillna(0).to_numpy(np.int64, copy=True)
    nodes[is_uncounted] = [
        _add_function(paths, path, symbol)
        for path, symbol in samples.loc[is_uncounted, ["object", "symbol"]].itertuples(index=False)
    ]
    # A rate from a few samples is noise. Their time stays in the total, as the library's own.
    is_sparse = np.bincount(nodes, samples["samples"])[nodes] < _MIN_SAMPLES * samples["rank"].nunique()
    samples["node"] = np.where(is_sparse, np.array(paths.parents)[nodes], nodes)
    text = (
        f"Function times are sampled, every {format_quantity(SAMPLE_SECONDS, 's')}. A function with fewer "
        f"than {_MIN_SAMPLES} samples per rank has no time: its samples count for its executable or library."
    )
    notes = [Note("sampled-times", text)]
    share = samples["samples"][is_uncounted].sum() / samples["samples"].sum()
    if share >= _MIN_UNCOUNTED_SHARE and samples["samples"][is_uncounted].sum() >= _MIN_SAMPLES:
        text = (
            f"{format_quantity(share, '%')} of the samples are in code that did not run under Valgrind, "
            "such as spin-waiting or a library's AVX-512 kernels. For such a library, use its inclusive time "
            "and work."
        )
        notes.append(Note("uncounted-samples", text))
    return (samples.groupby(_KEYS)["samples"].sum() * SAMPLE_SECONDS).rename(TIME), notes


def _count_active_threads(rows: pd.DataFrame, metric: str) -> pd.Series:
    keys = [rows["node"], rows["rank"]]
    is_active = rows[metric] >= _MIN_ACTIVE_THREAD_RATIO * rows[metric].groupby(keys).transform("max")
    return is_active.groupby(keys).transform("sum")
