"""Group input files into jobs, and schedule detection and parsing on the available workers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import compress
from typing import Literal, TypeVar, get_args

from perfgrove.errors import (
    NoSuccessfulRunError,
    PerfgroveError,
    ReadError,
    build_unknown_name_error,
    format_count,
    format_list,
)
from perfgrove.readers import parallel, registry, workers
from perfgrove.readers.passed_over import PassedOver, format_reasons
from perfgrove.readers.tasks import Job, ParsedRuns, TaskOutput, detect_formats, parse_jobs, run_job
from perfgrove.utils.files import InputFile, Source
from perfgrove.utils.input_files import record_input, record_inputs
from perfgrove.utils.notes import Note
from perfgrove.utils.progress import show_progress

Item = TypeVar("Item", InputFile, Job)
T = TypeVar("T")
OnError = Literal["raise", "skip"]

# The unit of cost is the time to parse one byte.
_DETECTION_COST = 2_000
_JOB_OVERHEAD_COST = 400_000
_MIN_TASK_COST = 5 * 2**20
_WORKER_START_COST = 48 * 2**20
_WORKER_FORK_COST = 6 * 2**20
# Parsing needs about ten times a file's size in memory, so very large files are not parsed concurrently.
_MAX_CONCURRENT_BYTES = 256 * 2**20
_MAX_THREADS = 3
_ASSUMED_FORMAT = "cali"
_MIN_ASSUMED_FILES = 200


def should_skip_errors(on_error: OnError) -> bool:
    if on_error not in get_args(OnError):
        raise build_unknown_name_error("on_error choice", on_error, get_args(OnError))
    return on_error == "skip"


def build_skipped_notes(errors: Sequence[ReadError]) -> list[Note]:
    return list(dict.fromkeys(Note("damaged-file-skipped", f"Skipped {error}") for error in errors))


@dataclass
class JobScheduler:
    """The options and the accumulated state of one read.

    Attributes:
        errors: The errors of the damaged files that were skipped.
        profile_paths: The files that are profiles, intact or damaged.
        unsupported_jobs: A job per file of an unsupported format that was found in a directory.
        passed_over: The files that are in no job.
        undetected_jobs: The jobs whose assumed format was not confirmed.
    """

    skip_errors: bool
    progress: bool | None = None
    executor: Executor | None = None
    errors: list[ReadError] = field(default_factory=list)
    profile_paths: list[str] = field(default_factory=list)
    unsupported_jobs: list[Job] = field(default_factory=list)
    passed_over: list[PassedOver] = field(default_factory=list)
    undetected_jobs: list[Job] = field(default_factory=list)

    @classmethod
    def create(cls, on_error: OnError, progress: bool | None, executor: Executor | None) -> JobScheduler:
        """Validate the options that a user gave."""
        if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
            raise PerfgroveError(
                f"executor takes a concurrent.futures executor or a Dask client, not {executor!r}"
            )
        return cls(should_skip_errors(on_error), progress, executor)

    def add_error(self, error: ReadError) -> None:
        if not self.skip_errors:
            raise error
        self.errors.append(error)

    def build_no_profile_error(
        self, source: Source, sweep_notes: Sequence[Note], file_count: int
    ) -> ReadError:
        location = os.fspath(source) if isinstance(source, str | os.PathLike) else format_list(source)
        if self.errors:
            return ReadError(location, f"nothing could be read: {format_list(self.errors, 3)}")
        if self.unsupported_jobs:
            _, errors = run_job(self.unsupported_jobs[0], skip_errors=False)
            return errors[0]
        if sweep_notes:
            return NoSuccessfulRunError(
                location, f"no run here succeeded and wrote a profile. {' '.join(sweep_notes)}"
            )
        if not file_count:
            return ReadError(location, "there is no profile here: the directory is empty")
        reasons = format_reasons(self.passed_over)
        return ReadError(location, f"there is no profile among {format_count(file_count, 'file')}: {reasons}")

    def plan_jobs(self, files: Sequence[InputFile]) -> list[Job]:
        """Detect the format of each file, and group the files of each format into jobs."""
        if not files:
            return []
        costs, error_count = [_DETECTION_COST] * len(files), len(self.errors)
        executor = self.executor if sum(costs) > _MIN_TASK_COST else None
        format_names = self._run_tasks("Detecting formats", detect_formats, files, costs, executor)
        self.profile_paths += [error.path for error in self.errors[error_count:]]
        files_by_format: dict[str, list[InputFile]] = {}
        for file, name in zip(files, format_names, strict=True):
            if isinstance(name, PassedOver):
                self.passed_over.append(name)
            elif name and not file.is_named and registry.get_format(name).is_unsupported:
                self.unsupported_jobs.append(Job(name, [file.path]))
                self.passed_over.append(PassedOver(file, "holding only roofs, or needing an export"))
            elif name:
                files_by_format.setdefault(name, []).append(file)
                self.profile_paths.append(file.path)
        return [job for name, members in files_by_format.items() for job in self._group_files(name, members)]

    def plan_jobs_by_extension(self, files: Sequence[InputFile]) -> list[Job]:
        """Like `plan_jobs`, but assume the format of many .cali files. `run_jobs` verifies it."""
        extensions = registry.get_format(_ASSUMED_FORMAT).extensions
        is_assumed = [
            file.path.endswith(extensions) and file.size > 0 and file.path.isprintable() for file in files
        ]
        if sum(is_assumed) < _MIN_ASSUMED_FILES:
            return self.plan_jobs(files)
        jobs = self._group_files(_ASSUMED_FORMAT, list(compress(files, is_assumed)))
        other_files = [file for file, is_skipped in zip(files, is_assumed, strict=True) if not is_skipped]
        return [*(job._replace(is_detected=False) for job in jobs), *self.plan_jobs(other_files)]

    def run_jobs(self, jobs: Sequence[Job], files: Sequence[InputFile]) -> list[ParsedRuns]:
        size_by_path = {file.path: file.content_size for file in files}
        costs = [_JOB_OVERHEAD_COST + sum(size_by_path.get(path, 0) for path in job.paths) for job in jobs]
        results = self._run_tasks("Reading profiles", parse_jobs, jobs, costs, self.executor)
        if not self.undetected_jobs:
            return results
        paths = {path for job in self.undetected_jobs for path in job.paths}
        selection, self.undetected_jobs = self.undetected_jobs[0].selection, []
        files = [file for file in files if file.path in paths]
        return results + self.run_jobs(
            [job._replace(selection=selection) for job in self.plan_jobs(files)], files
        )

    def _group_files(self, format_name: str, files: list[InputFile]) -> list[Job]:
        file_format = registry.get_format(format_name)
        jobs = [Job(format_name, paths) for paths in file_format.group_files(files)]
        scheduled = {path for job in jobs for path in job.paths}
        reason = file_format.passed_over_reason
        self.passed_over += [PassedOver(file, reason) for file in files if file.path not in scheduled]
        record_inputs({file.file_id: file.path for file in files if file.is_named or file.path in scheduled})
        return jobs

    def _run_tasks(
        self,
        title: str,
        function: Callable[[Sequence[Item], bool, str], TaskOutput[T]],
        items: Sequence[Item],
        costs: list[int],
        executor: Executor | None,
    ) -> list[T]:
        """Apply `function` to batches of `items`, and return the results in order."""
        working_directory = "" if executor is None else os.getcwd()
        batches = [items[bounds] for bounds in _split_into_batches(costs)]
        tasks = [partial(function, batch, self.skip_errors, working_directory) for batch in batches]
        if executor is None:
            outputs = parallel.run_in_processes(tasks, *_choose_concurrency(items, costs, len(tasks)))
        else:
            outputs = parallel.run_in_executor(tasks, executor)
        file_counts = [
            sum(len(item.paths) if isinstance(item, Job) else 1 for item in batch) for batch in batches
        ]
        results: list[T] = []
        with closing(outputs), show_progress(title, sum(file_counts), self.progress) as advance:
            for output, file_count in zip(outputs, file_counts, strict=True):
                if output.errors and not self.skip_errors:
                    raise output.errors[0]
                results += output.results
                self.errors += output.errors
                self.passed_over += output.passed_over
                self.undetected_jobs += output.undetected_jobs
                for path in output.companion_paths + [error.path for error in output.errors]:
                    record_input(path)
                advance(file_count)
        return results


def _split_into_batches(costs: list[int]) -> Iterator[slice]:
    """Yield consecutive slices that each cost at least `_MIN_TASK_COST`, except for the last."""
    start = batch_cost = 0
    for end, cost in enumerate(costs, 1):
        batch_cost += cost
        if batch_cost >= _MIN_TASK_COST or end == len(costs):
            yield slice(start, end)
            start, batch_cost = end, 0


def _choose_concurrency(items: Sequence[Item], costs: list[int], task_count: int) -> tuple[int, int]:
    """Return the numbers of additional processes and threads."""
    formats = {item.format if isinstance(item, Job) else "" for item in items}
    # Returning the tables of a snapshot from another process would take longer than loading them.
    worker_count = 0 if formats == {registry.SNAPSHOT_FORMAT} else _choose_worker_count(costs, task_count)
    # Only snapshots and the batched formats are read by array code that releases the GIL.
    is_threadable = max(costs, default=0) < _MAX_CONCURRENT_BYTES // _MAX_THREADS and all(
        name == registry.SNAPSHOT_FORMAT or (name and registry.get_format(name).is_batched)
        for name in formats
    )
    if not is_threadable or task_count < 2:
        return worker_count, 0
    return worker_count, min(parallel.get_max_process_count() - worker_count, task_count, _MAX_THREADS) - 1


def _choose_worker_count(costs: list[int], task_count: int) -> int:
    """Return the number of additional processes, such that each has more work than its start costs."""
    start_cost = _WORKER_FORK_COST if workers.can_fork() else _WORKER_START_COST
    process_count = min(task_count, sum(costs) // start_cost, _MAX_CONCURRENT_BYTES // max(costs, default=1))
    return min(process_count, parallel.get_max_process_count()) - 1 if process_count > 1 else 0
