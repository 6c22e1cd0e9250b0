"""Regroup the rows of all partitions into shards of whole configurations, through a temporary file."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa

from perfgrove.errors import PerfgroveError, ReadError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import ROW_KEYS, Metric
from perfgrove.model.operations.concat import reconcile_metrics
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.rollup import encode_tree_keys, get_rank_numbers
from perfgrove.readers.parallel import run_in_executor
from perfgrove.utils.arrays import Groups, Ints, concat_ranges
from perfgrove.utils.progress import show_progress

T = TypeVar("T")

# Each pending task holds the rows of one partition or shard in this process.
_MAX_PENDING_TASKS = 8


class Partition(NamedTuple):
    """A snapshot or a loaded GraphFrame, of which the runs in the mask `is_selected` belong to a dataset.

    Attributes:
        version: The snapshot's size and modification time when it was scanned.
    """

    source: str | GraphFrame
    is_selected: np.ndarray
    metrics: dict[str, Metric]
    version: tuple[int, int] = (0, 0)

    def load(self, is_loaded: np.ndarray, metric_names: Sequence[str]) -> GraphFrame:
        if isinstance(self.source, GraphFrame):
            return filter_runs(self.source, is_loaded)
        from perfgrove.readers.snapshot.load import open_snapshot

        with open_snapshot(self.source) as snapshot:
            if get_file_version(self.source) != self.version:
                raise ReadError(self.source, "the snapshot changed after it was scanned; scan it again")
            return snapshot.load(is_loaded, metric_names, ["source"])


def get_file_version(path: str) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def run_tasks(
    title: str, tasks: Iterable[Callable[[], T]], task_count: int, executor: Executor | None
) -> Iterator[T]:
    """Yield the results of `tasks`, which are created only shortly before they run."""
    results = (
        (task() for task in tasks)
        if executor is None
        else run_in_executor(tasks, executor, _MAX_PENDING_TASKS)
    )
    with contextlib.closing(results), show_progress(title, task_count, None) as advance:
        for result in results:
            yield result
            advance(1)


def generate_shard_rows(
    partitions: Sequence[Partition],
    runs_by_shard: Sequence[Ints],
    paths: pd.Index,
    metric_names: Sequence[str],
    executor: Executor | None,
) -> Iterator[pa.Table]:
    """Yield the rows of each shard, in the order of `gf.data`. Each partition is read once.

    `runs_by_shard` has sorted indices into the selected runs of all partitions, and a shard's `run` column
    indexes its entry. `node` indexes `paths`.
    """
    starts = np.cumsum([0, *(partition.is_selected.sum() for partition in partitions)])
    bounds = np.array([np.searchsorted(runs, starts) for runs in runs_by_shard])
    renames = reconcile_metrics([partition.metrics for partition in partitions])[1]

    def create_tasks() -> Iterator[Callable[[], dict[int, pa.RecordBatch]]]:
        for index, partition in enumerate(partitions):
            stored_runs = np.flatnonzero(partition.is_selected)
            requests = {
                shard: (first, stored_runs[runs_by_shard[shard][first:end] - starts[index]])
                for shard, (first, end) in enumerate(bounds[:, index : index + 2].tolist())
                if end > first
            }
            stored_names = {renames[index].get(name, name): name for name in partition.metrics}
            columns = {name: stored_names.get(name) for name in metric_names}
            yield partial(_split_partition, partition, requests, paths, columns)

    schema = _build_schema(metric_names)
    batches_by_shard: list[list[int]] = [[] for _ in runs_by_shard]
    with tempfile.TemporaryFile(prefix="perfgrove-") as file:
        try:
            with pa.ipc.new_file(file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
                for batches in run_tasks("Reading partitions", create_tasks(), len(partitions), executor):
                    for shard, batch in batches.items():
                        batches_by_shard[shard].append(writer.stats.num_record_batches)
                        writer.write_batch(batch)
            file.flush()
        except OSError as error:
            raise PerfgroveError(
                f"cannot write to the temporary directory {tempfile.gettempdir()}: {error}. "
                "Set TMPDIR to a directory with more space"
            ) from None
        reader = pa.ipc.open_file(file)
        for indices in batches_by_shard:
            yield pa.Table.from_batches([reader.get_batch(index) for index in indices], schema)


def _build_schema(metric_names: Iterable[str]) -> pa.Schema:
    return pa.schema(
        [*((key, pa.int32()) for key in ROW_KEYS), *((name, pa.float64()) for name in metric_names)]
    )


def _split_partition(
    partition: Partition,
    requests: Mapping[int, tuple[int, Ints]],
    paths: pd.Index,
    stored_names: Mapping[str, str | None],
) -> dict[int, pa.RecordBatch]:
    """Return the rows for each shard, which requests some stored runs and numbers them from a first index."""
    if not requests:
        return {}
    is_loaded = np.zeros(len(partition.is_selected), bool)
    is_loaded[np.concatenate([runs for _, runs in requests.values()])] = True
    gf = partition.load(is_loaded, [name for name in stored_names.values() if name])
    node = paths.get_indexer(pd.Index(gf.paths, dtype=object))[gf.data["node"].to_numpy()]
    run, rank = gf.data["run"].to_numpy(), get_rank_numbers(gf.data)
    # Siblings may be in another order in the dataset's tree than in this partition's.
    order = Groups(encode_tree_keys(run, rank) * len(paths) + node).order
    run_starts = np.searchsorted(run, np.arange(len(gf.runs) + 1))
    values = [
        gf.data[name].to_numpy() if name else np.full(len(run), np.nan) for name in stored_names.values()
    ]
    loaded_index, schema, batches = np.cumsum(is_loaded) - 1, _build_schema(stored_names), {}
    for shard, (first_index, stored_runs) in requests.items():
        runs = loaded_index[stored_runs]
        row_counts = run_starts[runs + 1] - run_starts[runs]
        rows = order[concat_ranges(run_starts[runs], row_counts)]
        shard_run = np.repeat(first_index + np.arange(len(runs)), row_counts)
        keys = [column.astype(np.int32) for column in (node[rows], shard_run, rank[rows])]
        batches[shard] = pa.record_batch([*keys, *(column[rows] for column in values)], schema=schema)
    return batches
