"""`pg.read_trace`: read the files of one job into a Trace."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.privacy.ingestion import sanitize_trace
from perfgrove.model.trace.builder import Recording, build_trace
from perfgrove.model.trace.trace import Trace
from perfgrove.readers import registry
from perfgrove.readers.archives import open_source
from perfgrove.readers.common.trace_merge import merge_recordings
from perfgrove.readers.common.trace_options import TraceOptions
from perfgrove.readers.passed_over import PassedOver, format_passed_over_notes
from perfgrove.readers.planning import JobScheduler, OnError, build_skipped_notes, should_skip_errors
from perfgrove.readers.sweep_records import SweepRuns
from perfgrove.readers.tasks import Job, read_with_retries
from perfgrove.utils.files import InputFile, Source
from perfgrove.utils.input_files import track_inputs
from perfgrove.utils.notes import map_note_text


def read_trace(
    source: Source,
    *,
    sync: str | bool = "auto",
    counters: Sequence[str] | None = None,
    process_attributes: Sequence[str] | None = None,
    thread_attributes: Sequence[str] | None = None,
    on_error: OnError = "raise",
) -> Trace:
    """Read a trace: Caliper's, trace-event JSON, an Nsight Systems export or rocprof's.

    Args:
        source: A path, a directory, a glob or a list of them, such as the files of a job's ranks. In a
            directory, files that are not traces are passed over, with a note.
        sync: How to align the clocks of several files: auto (on ts.sync records, else a collective,
            else the wall clock), none, or the name of a region that all ranks exit simultaneously.
        counters: The counters to keep, which may be any numeric Caliper attributes. By default,
            all measured counters.
        process_attributes: Caliper attributes that identify processes, with priority over mpi.rank.
        thread_attributes: Caliper attributes that identify threads, with priority over omp.thread.id
            and pthread.id.
        on_error: `raise`, or `skip` to read the other files and list the damaged ones in the notes.

    Returns:
        One Trace of all files, on a common clock.

    Raises:
        ReadError: A file is missing or damaged, or `source` contains no trace.
        PerfgroveError: An option is invalid, or the files have different counts of the `sync` region.
    """
    scheduler = JobScheduler(should_skip_errors(on_error))
    options = TraceOptions(*map(_to_name_tuple, (counters, process_attributes, thread_attributes)))
    with (
        track_inputs() as inputs,
        open_source(source, scheduler.errors if scheduler.skip_errors else None) as opened,
    ):
        files_by_path = {file.path: file for file in opened.files}
        named_paths = {file.path for file in opened.files if file.is_named}
        recordings: list[Recording] = []
        profiles: list[PassedOver] = []
        for job in _plan_jobs(opened.files, scheduler):
            job_recordings, errors = _read_recordings(job, options, named_paths, scheduler.skip_errors)
            if errors and not scheduler.skip_errors:
                raise errors[0]
            recordings += job_recordings
            scheduler.errors += errors
            if not job_recordings and not errors:
                files = filter(None, map(files_by_path.get, job.paths))
                profiles += [PassedOver(file, "holding a profile without timestamps") for file in files]
        if not recordings:
            raise _build_no_trace_error(source, opened.files, scheduler.errors)
        recording = merge_recordings(
            recordings, sync if isinstance(sync, str) else "auto" if sync else "none"
        )
    recording.notes += build_skipped_notes(scheduler.errors)
    traced_ids = inputs.keys() - {entry.file.file_id for entry in profiles}
    recording.notes += format_passed_over_notes([*scheduler.passed_over, *profiles], traced_ids)
    recording.metadata["source"] = opened.restore_paths(recording.metadata.get("source", recording.source))
    recording.notes = list(map_note_text(opened.restore_paths, recording.notes))
    trace = sanitize_trace(dataclasses.replace(build_trace(recording), inputs=frozenset(inputs)))
    return trace if counters is None else trace.with_counters(options.counters)


def _plan_jobs(files: Sequence[InputFile], scheduler: JobScheduler) -> list[Job]:
    """Return the jobs for `files`, excluding the unsuccessful runs of sweeps."""
    sweeps = SweepRuns(files, scheduler.skip_errors)
    scheduler.errors += sweeps.errors
    return scheduler.plan_jobs(sweeps.files)


def _read_recordings(
    job: Job, options: TraceOptions, named_paths: set[str], skip_errors: bool
) -> tuple[list[Recording], list[ReadError]]:
    """Return the recordings of `job` and its errors. A profile is an error only if it is in `named_paths`."""
    file_format = registry.get_format(job.format)

    def parse_files(paths: Sequence[str]) -> list[Recording]:
        if file_format.is_unsupported:
            file_format.read(paths)  # raises the error that explains how to export the file
        recordings = file_format.read_recordings(paths, options) if file_format.read_recordings else []
        if not recordings and (profiles := [path for path in paths if path in named_paths]):
            raise ReadError(profiles[0], "this is a profile with no timestamps, not a trace")
        return recordings

    return read_with_retries(parse_files, file_format, job.paths, skip_errors)


def _build_no_trace_error(source: Source, files: list[InputFile], errors: list[ReadError]) -> ReadError:
    if not errors:
        # Unsupported formats report their export instructions only for explicitly named files.
        named_files = [file._replace(is_named=True) for file in files]
        for job in _plan_jobs(named_files, JobScheduler(skip_errors=True)):
            errors += _read_recordings(job, TraceOptions(), set(), skip_errors=True)[1]
    location = os.fspath(source) if isinstance(source, str | os.PathLike) else format_list(source)
    cause = f"there is no trace among {format_count(len(files), 'file')}"
    return ReadError(location, f"nothing could be read: {format_list(errors, 3)}" if errors else cause)


def _to_name_tuple(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())
