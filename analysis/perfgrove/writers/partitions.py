"""`pg.convert`: write any number of profiles as a directory of snapshots, in bounded memory."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, ReadError, build_unknown_name_error, format_list
from perfgrove.model.design.key_names import is_implied_key
from perfgrove.model.design.roles import RoleAssignments, declare_role, get_fixed_roles
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric, parse_metric_table
from perfgrove.model.operations.concat import concat_run_tables
from perfgrove.model.operations.projection import select_metrics
from perfgrove.model.operations.run_filter import Conditions
from perfgrove.model.operations.selection import filter_runs
from perfgrove.readers import parallel, registry
from perfgrove.readers.archives import InputFiles, open_source
from perfgrove.readers.passed_over import format_passed_over_notes
from perfgrove.readers.planning import JobScheduler, OnError, build_skipped_notes
from perfgrove.readers.rajaperf.report_matching import ReportRunKey, find_matched_report_runs
from perfgrove.readers.rajaperf.reports import split_report_path
from perfgrove.readers.rank_files import group_rank_files, list_rank_files
from perfgrove.readers.read import concat_results, plan_read, restore_archive_paths
from perfgrove.readers.run_merging import merge_related_runs
from perfgrove.readers.selection import Omissions, Selection
from perfgrove.readers.snapshot.load import load_snapshot
from perfgrove.readers.sweep_records import SweepRuns
from perfgrove.readers.tasks import Job, parse_jobs
from perfgrove.utils.atomic_write import create_atomic_directory
from perfgrove.utils.files import Source
from perfgrove.utils.input_files import record_input, track_inputs
from perfgrove.utils.notes import Note, deduplicate_notes, map_note_text
from perfgrove.utils.progress import show_progress
from perfgrove.writers.snapshot import write_snapshot

PARTITION_BYTES = 256 * 2**20
"""The size of the profiles that make one partition."""
_MAX_PARTITION_FILES = 20_000
_SNAPSHOT_COMPRESSION_RATIO = 16


class Conversion(NamedTuple):
    """The result of `convert`.

    Attributes:
        paths: The snapshots that were written.
        run_count: The number of runs in them. A run that two of them hold counts once when they are read.
        notes: The caveats and omissions of reading.
    """

    paths: list[Path]
    run_count: int
    notes: list[Note]


@dataclasses.dataclass(frozen=True)
class _Settings:
    """What all partitions share. With `defers_rank_files`, per-rank files are reported instead of stored."""

    selection: Selection
    roles: RoleAssignments
    archives: InputFiles
    skip_errors: bool
    working_directory: str
    defers_rank_files: bool = False
    matched_report_runs: frozenset[ReportRunKey] = frozenset()


@dataclasses.dataclass
class _Output:
    """What one partition contributes. `rank_runs` and `rank_files` describe its deferred per-rank files."""

    run_count: int = 0
    notes: list[Note] = dataclasses.field(default_factory=list)
    errors: list[ReadError] = dataclasses.field(default_factory=list)
    companion_paths: list[str] = dataclasses.field(default_factory=list)
    metrics: dict[str, Metric] = dataclasses.field(default_factory=dict)
    kept_values: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    omissions: list[Omissions] = dataclasses.field(default_factory=list)
    matched_report_runs: frozenset[ReportRunKey] = frozenset()
    rank_runs: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    rank_files: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)


def convert(
    source: Source,
    directory: str | os.PathLike[str],
    *,
    where: Conditions = None,
    metrics: str | Iterable[str] | None = None,
    roles: Mapping[str, str] | None = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    executor: Executor | None = None,
) -> Conversion:
    """Write profiles as a directory of snapshots, which `pg.read` filters quickly and `pg.scan` reduces.

    Each snapshot holds about 256 MB of profiles, and a process holds one at a time. The directory appears
    only when it is complete.

    Args:
        source: What `pg.read` takes.
        directory: The directory to create. If it exists, it must be empty.
        where: The runs to keep, as in `pg.read`.
        metrics: The metrics to keep, as in `pg.read`.
        roles: Roles of metadata keys to store, as in `GraphFrame.with_roles`.
        on_error: `raise`, or `skip` to convert the other files and list the damaged ones in the notes.
        progress: Whether to show a progress bar. By default it appears on long conversions.
        executor: A `concurrent.futures` executor or a Dask client whose workers see `source` and
            `directory`. They parse and write the snapshots.

    Returns:
        The paths of the snapshots, the number of runs and the notes.

    Raises:
        ReadError: A file is missing or damaged, or `source` contains no profile.
        PerfgroveError: An option is invalid, no run matches `where`, or `directory` cannot be written.
    """
    selection, scheduler = Selection.parse(where, metrics), JobScheduler.create(on_error, progress, executor)
    if selection.needs_all_runs:
        raise PerfgroveError(
            f"some of {format_list(selection.run_filter.keys)} exist only once all runs are read together. "
            "Convert all runs, and pass where when you read them"
        )
    declared_roles = {key: declare_role(role) for key, role in (roles or {}).items()}
    with (
        create_atomic_directory(directory) as temporary_directory,
        track_inputs() as inputs,
        open_source(source, scheduler.errors if scheduler.skip_errors else None) as opened,
    ):
        if opened.archives_by_directory:
            scheduler.executor = None
        jobs, sweeps = plan_read(opened.files, scheduler)
        settings = _Settings(
            selection,
            declared_roles,
            InputFiles([], opened.archives_by_directory),
            scheduler.skip_errors,
            "" if scheduler.executor is None else os.getcwd(),
        )
        outputs = _Converter(opened, scheduler, sweeps, temporary_directory).write_all(jobs, settings)
        if not any(output.omissions for output in outputs):
            raise scheduler.build_no_profile_error(source, sweeps.notes, len(opened.files))
        _validate_names(selection, declared_roles, outputs)
        names = sorted(os.listdir(temporary_directory))
        notes = [
            *sweeps.notes,
            *sweeps.build_missing_profile_notes(scheduler.profile_paths),
            *build_skipped_notes(scheduler.errors),
            *format_passed_over_notes(scheduler.passed_over, inputs),
        ]
        if notes := list(map_note_text(opened.restore_paths, notes)):
            # These notes concern the whole input. The last partition is the smallest to write again.
            last_path = temporary_directory / names[-1]
            write_snapshot(load_snapshot(str(last_path)).with_notes(*notes), last_path)
    notes += [note for output in outputs for note in output.notes]
    run_count = sum(output.run_count for output in outputs)
    return Conversion([Path(directory, name) for name in names], run_count, list(deduplicate_notes(notes)))


def _validate_names(selection: Selection, roles: RoleAssignments, outputs: Sequence[_Output]) -> None:
    """Raise the errors that no partition could on its own: unknown names, and a filter without a match."""
    omissions = [part for output in outputs for part in output.omissions]
    selection.match_runs(concat_run_tables([output.kept_values for output in outputs]), omissions)
    selection.validate_metrics(
        {name: metric for output in outputs for name, metric in output.metrics.items()}, omissions
    )
    known_keys = dict.fromkeys(key for part in omissions for key in part.keys)
    for key in roles:
        if key not in known_keys and not is_implied_key(key):
            raise build_unknown_name_error("metadata key", key, known_keys)


class _Converter:
    """Divides jobs into partitions, and keeps the files that make one run in the same partition."""

    def __init__(
        self, opened: InputFiles, scheduler: JobScheduler, sweeps: SweepRuns, directory: Path
    ) -> None:
        self._scheduler, self._sweeps, self._directory = scheduler, sweeps, directory
        self._files = {file.path: file for file in opened.files}
        self._partition_count = 0

    def write_all(self, jobs: list[Job], settings: _Settings) -> list[_Output]:
        if len(list(self._pack_jobs([[job] for job in jobs]))) <= 1:
            return self._write_partitions([[job] for job in jobs], settings)
        # A RAJAPerf report may repeat a Caliper run, and the ranks of a job may be in several partitions.
        # Both are written in a second round, when the first has shown what belongs together.
        report_jobs = [[job] for job in jobs if split_report_path(job.paths[0])[1] is not None]
        other_jobs = [[job] for job in jobs if split_report_path(job.paths[0])[1] is None]
        outputs = self._write_partitions(other_jobs, dataclasses.replace(settings, defers_rank_files=True))
        matched_runs = frozenset().union(*(output.matched_report_runs for output in outputs))
        settings = dataclasses.replace(settings, matched_report_runs=matched_runs)
        return outputs + self._write_partitions([*self._plan_rank_jobs(outputs), *report_jobs], settings)

    def _plan_rank_jobs(self, outputs: Sequence[_Output]) -> list[list[Job]]:
        """Return, for each MPI job among the deferred files, the jobs that parse its files."""
        if not (outputs := [output for output in outputs if len(output.rank_files)]):
            return []
        runs = concat_run_tables([output.rank_runs for output in outputs])
        files = pd.concat([output.rank_files for output in outputs], ignore_index=True)
        paths, formats = runs["source"].to_numpy(object), files["format"].to_numpy(object)
        return [
            [
                Job(name, group)
                for name in dict.fromkeys(formats[members])
                for group in registry.get_format(name).group_files(
                    [self._files[path] for path in paths[members[formats[members] == name]]]
                )
            ]
            for members in sorted(map(np.sort, group_rank_files(runs, files)), key=lambda members: members[0])
        ]

    def _pack_jobs(self, units: Iterable[list[Job]]) -> Iterator[list[Job]]:
        """Yield the jobs of consecutive `units`, about PARTITION_BYTES at a time."""
        jobs: list[Job] = []
        size = 0.0
        for unit in units:
            jobs += unit
            for job in unit:
                ratio = _SNAPSHOT_COMPRESSION_RATIO if job.format == registry.SNAPSHOT_FORMAT else 1
                sizes = (self._files[path].content_size * ratio for path in job.paths if path in self._files)
                size += sum(max(file_size, PARTITION_BYTES / _MAX_PARTITION_FILES) for file_size in sizes)
            if size >= PARTITION_BYTES:
                yield jobs
                jobs, size = [], 0
        if jobs:
            yield jobs

    def _write_partitions(self, units: Iterable[list[Job]], settings: _Settings) -> list[_Output]:
        tasks, order = [], {path: index for index, path in enumerate(self._files)}
        for jobs in self._pack_jobs(units):
            paths = sorted((path for job in jobs for path in job.paths), key=lambda path: order.get(path, 0))
            target = self._directory / f"part-{self._partition_count:05d}.grove"
            tasks.append(
                partial(_write_partition, jobs, paths, self._sweeps.select_runs(paths), settings, target)
            )
            self._partition_count += 1
        if (executor := self._scheduler.executor) is None:
            results = parallel.run_in_processes(tasks, min(parallel.get_max_process_count(), len(tasks)) - 1)
        else:
            results = parallel.run_in_executor(tasks, executor)
        outputs = []
        with (
            contextlib.closing(results),
            show_progress("Writing partitions", len(tasks), self._scheduler.progress) as advance,
        ):
            for output in results:
                for error in output.errors:
                    self._scheduler.add_error(error)
                for path in output.companion_paths:
                    record_input(path)
                outputs.append(output)
                advance(1)
        return outputs


def _write_partition(
    jobs: list[Job], paths: list[str], sweeps: SweepRuns, settings: _Settings, target: Path
) -> _Output:
    selection = settings.selection
    jobs = [job._replace(selection=selection.without_filter()) for job in jobs]
    parsed = parse_jobs(jobs, settings.skip_errors, settings.working_directory)
    output = _Output(errors=parsed.errors, companion_paths=parsed.companion_paths)
    if not parsed.results or (parsed.errors and not settings.skip_errors):
        return output
    output.matched_report_runs = frozenset().union(*(result.matched_report_runs for result in parsed.results))
    metric_names = [
        name for result in parsed.results if result.omissions for name in result.omissions.metric_names
    ]
    gf, snapshot_paths = concat_results(parsed.results, paths)
    del parsed
    keep = ~find_matched_report_runs(gf.runs, settings.matched_report_runs | output.matched_report_runs)
    if settings.defers_rank_files:
        output.rank_runs, output.rank_files = _list_deferred_files(sweeps.add_parameters(gf), jobs)
        keep[output.rank_files.get("run", [])] = False
    if not keep.any():
        return output
    gf = restore_archive_paths(
        merge_related_runs(filter_runs(gf, keep), snapshot_paths[keep], frozenset(), sweeps),
        settings.archives,
    )
    keep = selection.run_filter.match_part(gf.runs)
    rejected_values = selection.run_filter.sample_values(gf.runs, ~keep)
    output.omissions = [Omissions(rejected_values, list(gf.runs.columns), list(dict.fromkeys(metric_names)))]
    if not keep.any():
        return output
    gf = filter_runs(gf, keep)
    gf = gf if selection.metric_names is None else select_metrics(gf, selection.metric_names)
    # Inferred roles depend on all runs, so they are decided when the directory is read.
    roles = get_fixed_roles(gf.role_assignments, settings.roles)
    write_snapshot(dataclasses.replace(gf, role_assignments=roles), target)
    output.run_count, output.notes = len(gf.runs), list(gf.notes)
    output.metrics, output.kept_values = (
        parse_metric_table(gf.metrics),
        selection.run_filter.sample_values(gf.runs, np.ones(len(gf.runs), bool)),
    )
    return output


def _list_deferred_files(gf: GraphFrame, jobs: Sequence[Job]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the metadata and the `list_rank_files` of the per-rank files that can be parsed on their own."""
    format_by_path = {
        path: job.format
        for job in jobs
        if job.format != registry.SNAPSHOT_FORMAT
        and (len(job.paths) == 1 or registry.get_format(job.format).is_batched)
        for path in job.paths
    }
    formats = gf.runs["source"].map(format_by_path)
    files = list_rank_files(gf, (formats.notna() & ~gf.runs["source"].duplicated(keep=False)).to_numpy())
    if files.empty:
        return pd.DataFrame(), pd.DataFrame()
    return gf.runs.take(files["run"]), files.assign(format=formats.to_numpy(object)[files["run"]])
