"""`pg.scan`: relate the runs of many snapshots as `pg.read` does, without loading their rows."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError
from perfgrove.model.design.assignment import assign_missing_roles
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import ROW_KEYS, parse_metric_table
from perfgrove.model.operations.projection import list_required_metrics
from perfgrove.model.operations.run_filter import Conditions
from perfgrove.model.privacy.ingestion import sanitize_frame, sanitize_metadata
from perfgrove.model.run_identity import FILE_KEYS
from perfgrove.readers import registry
from perfgrove.readers.common.rajaperf_runs import compute_rep_scale
from perfgrove.readers.dataset.dataset import Dataset, Shard, filter_dataset, include_keys, reduce_dataset
from perfgrove.readers.dataset.shuffle import Partition, get_file_version, run_tasks
from perfgrove.readers.dataset.summary import TOTAL_METRICS, Summary, build_outline, summarize_frame
from perfgrove.readers.deduplication import find_copies, record_copies
from perfgrove.readers.passed_over import format_passed_over_notes
from perfgrove.readers.planning import JobScheduler, OnError, build_skipped_notes
from perfgrove.readers.project_settings import load_project_roles
from perfgrove.readers.selection import Omissions, Selection
from perfgrove.readers.snapshot.format import EXTENSIONS
from perfgrove.utils.arrays import Groups, compute_group_ids
from perfgrove.utils.files import Source, find_files
from perfgrove.utils.input_files import track_inputs

MIN_SCANNED_BYTES = 64 * 2**20
"""From this total size, studies scan a directory of snapshots instead of reading it."""
_FILE_KEY = "\0file"


class _ScannedPartition(NamedTuple):
    partition: Partition
    summary: Summary | None
    omissions: Omissions


def scan(
    source: Source,
    *,
    where: Conditions = None,
    metrics: str | Iterable[str] | None = None,
    on_error: OnError = "raise",
    executor: Executor | None = None,
) -> Dataset:
    """Open snapshots that are too large for memory, for `stats`, `hotspots` and `compare`.

    Only the call tree and the varying metadata are loaded. A study then reduces a few configurations at a
    time, and gives the result that it would give for `pg.read(source)`.

    Args:
        source: Snapshots, or a directory of them such as `pg.convert` writes.
        where: The runs to keep, as in `pg.read`.
        metrics: The metrics to keep, as in `pg.read`. A study loads only those that it uses in any case.
        on_error: `raise`, or `skip` to leave out damaged snapshots and list them in the notes.
        executor: A `concurrent.futures` executor or a Dask client whose workers see the same files.
            It must stay open while studies use the result.

    Returns:
        A Dataset.

    Raises:
        ReadError: A file is missing or damaged, or is a profile instead of a snapshot.
        PerfgroveError: An option is invalid, or no run matches `where`.
    """
    selection, scheduler = Selection.parse(where, metrics), JobScheduler.create(on_error, None, executor)
    with track_inputs() as inputs:
        jobs = scheduler.plan_jobs(find_files(source))
    for job in jobs:
        if job.format != registry.SNAPSHOT_FORMAT:
            raise ReadError(
                job.paths[0], "scan takes snapshots, which `perfgrove convert -o DIRECTORY/` writes"
            )
    part_selection = selection.without_filter() if selection.needs_all_runs else selection
    tasks = (partial(_scan_partition, os.path.abspath(job.paths[0]), part_selection) for job in jobs)
    parts, paths = [], []
    for job, part in zip(jobs, run_tasks("Scanning partitions", tasks, len(jobs), executor), strict=True):
        if isinstance(part, ReadError):
            scheduler.add_error(ReadError(job.paths[0], part.cause))
        else:
            parts.append(part)
            paths += job.paths if part.summary else []
    if not parts:
        raise scheduler.build_no_profile_error(source, [], len(scheduler.passed_over))
    omissions = [part.omissions for part in parts]
    if not paths:
        selection.match_runs(pd.DataFrame(), omissions)
    dataset, has_unequal_reps = _build_dataset(parts, executor)
    del parts
    dataset = _drop_copies(dataset, paths)
    gf = _add_rep_scale(dataset) if has_unequal_reps else dataset.outline
    notes = (*build_skipped_notes(scheduler.errors), *format_passed_over_notes(scheduler.passed_over, inputs))
    gf = assign_missing_roles(gf, load_project_roles()).with_notes(*notes)
    if selection.metric_names is not None:
        definitions = parse_metric_table(gf.metrics)
        selection.validate_metrics(definitions, omissions)
        gf = dataclasses.replace(
            gf, metrics=gf.metrics.loc[list_required_metrics(definitions, selection.metric_names)]
        )
    dataset = include_keys(
        dataclasses.replace(dataset, outline=dataclasses.replace(gf, inputs=frozenset(inputs))),
        selection.run_filter.keys,
    )
    return filter_dataset(dataset, selection.match_runs(dataset.outline.runs, omissions))


def should_scan(source: Source) -> bool:
    """Return whether `source` is several snapshots, too large together to be read whole by default."""
    entries = [source] if isinstance(source, str | os.PathLike) else source
    # Listing a directory of profiles a second time would slow down the common case.
    if not any(
        os.fspath(entry).endswith(EXTENSIONS) or _has_snapshot(entry)
        for entry in entries
        if isinstance(entry, str | os.PathLike)
    ):
        return False
    files = [file for file in find_files(source) if not file.exclusion_reason]
    snapshot_sizes = [file.size for file in files if file.path.endswith(EXTENSIONS)]
    if len(snapshot_sizes) < 2 or sum(snapshot_sizes) < MIN_SCANNED_BYTES:
        return False
    jobs = JobScheduler(skip_errors=True).plan_jobs(
        [file for file in files if not file.path.endswith(EXTENSIONS)]
    )
    return not jobs


def _has_snapshot(directory: str | os.PathLike[str]) -> bool:
    """Return whether one of the first entries of `directory` is a snapshot."""
    try:
        with os.scandir(os.path.expanduser(directory)) as entries:
            return any(entry.name.endswith(EXTENSIONS) for entry in itertools.islice(entries, 100))
    except OSError:
        return False


def _scan_partition(path: str, selection: Selection) -> _ScannedPartition | ReadError:
    from perfgrove.readers.snapshot.load import open_snapshot

    try:
        with open_snapshot(path) as snapshot:
            keep, omissions = selection.match_snapshot(snapshot)
            partition = Partition(path, keep, snapshot.metrics, get_file_version(path))
            if not keep.any():
                return _ScannedPartition(partition, None, omissions)
            gf = snapshot.load(
                keep, list_required_metrics(snapshot.metrics, TOTAL_METRICS, with_extremes=False)
            )
    except ReadError as error:
        return error
    return _ScannedPartition(
        partition, summarize_frame(sanitize_frame(gf), snapshot.metrics.values()), omissions
    )


def _build_dataset(parts: Sequence[_ScannedPartition], executor: Executor | None) -> tuple[Dataset, bool]:
    """Return the dataset, and whether a kernel's reps differ among the runs that record no `repfact`."""
    summaries = [part.summary for part in parts if part.summary]
    outline, constant_keys = build_outline(summaries)
    # The workers of an executor sanitized the metadata, but this process must know the personal names too.
    sanitize_metadata(constant_keys)
    kernel_reps = frozenset().union(*(summary.kernel_reps for summary in summaries))
    dataset = Dataset(
        outline if executor is None else sanitize_frame(outline),
        [part.partition for part in parts if part.summary],
        np.concatenate([summary.row_counts for summary in summaries]),
        constant_keys,
        executor,
    )
    return dataset, len({path for path, _ in kernel_reps}) < len(kernel_reps)


def _drop_copies(dataset: Dataset, paths: list[str]) -> Dataset:
    """Load the runs that could be copies of a run in another partition, and drop those that are."""
    gf = dataset.outline
    files = np.array(paths, object).repeat([partition.is_selected.sum() for partition in dataset.partitions])
    class_ids = _group_possible_copies(gf)
    is_suspect = np.isnan(Groups(class_ids).combine(pd.factorize(files)[0].astype(float), "constant"))[
        class_ids
    ]
    if not is_suspect.any():
        return dataset
    suspects = filter_dataset(dataset, is_suspect)
    runs = suspects.outline.runs.assign(**{_FILE_KEY: files[is_suspect]})
    (copies,), _ = reduce_dataset(
        dataclasses.replace(suspects, outline=dataclasses.replace(suspects.outline, runs=runs)),
        _find_shard_copies,
        compute_group_ids(class_ids[is_suspect])[0],
        list(gf.metrics.index),
    )
    original, suspect_runs = np.arange(len(files)), np.flatnonzero(is_suspect)
    original[suspect_runs[copies["run"]]] = suspect_runs[copies["original run"]]
    is_kept = original == np.arange(len(original))
    if is_kept.all():
        return dataset
    return filter_dataset(dataclasses.replace(dataset, outline=record_copies(gf, original, files)), is_kept)


def _group_possible_copies(outline: GraphFrame) -> np.ndarray:
    """Return an id per run that copies share: by start date or, without one, by metadata and total times."""
    runs = outline.runs
    ids = compute_group_ids(
        np.zeros(len(runs), int), *(runs[key] for key in ("date", "variant", "tuning") if key in runs)
    )[0]
    is_undated = runs["date"].isna().to_numpy() if "date" in runs else np.ones(len(runs), bool)
    if is_undated.any():
        # Single precision hides the last bits of a total, which depend on the order of the nodes.
        totals = (
            column.to_numpy(np.float32) for name, column in outline.data.items() if name not in ROW_KEYS
        )
        metadata = (column for key, column in runs.items() if key not in FILE_KEYS)
        ids = compute_group_ids(ids, np.where(is_undated, compute_group_ids(ids, *metadata, *totals)[0], -1))[
            0
        ]
    return ids


def _find_shard_copies(shard: Shard) -> list[pd.DataFrame]:
    gf = dataclasses.replace(shard.gf, runs=shard.gf.runs.drop(columns=_FILE_KEY))
    original = find_copies(gf, shard.gf.runs[_FILE_KEY].to_numpy(object))
    return [pd.DataFrame({"run": np.arange(len(original)), "original run": original})]


def _add_rep_scale(dataset: Dataset) -> GraphFrame:
    gf = dataset.outline
    (scales,), _ = reduce_dataset(
        dataset, _compute_shard_rep_scale, group_configurations(gf).group_of_run, []
    )
    if not scales["scale"].count():
        return gf
    return dataclasses.replace(gf, runs=gf.runs.assign(rep_scale=scales["scale"].to_numpy()))


def _compute_shard_rep_scale(shard: Shard) -> list[pd.DataFrame]:
    scale = compute_rep_scale(shard.gf, lambda: shard.group_of_run)
    return [pd.DataFrame({"run": np.arange(len(scale)), "scale": scale})]
