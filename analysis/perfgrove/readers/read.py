"""`pg.read`: find the files, detect their formats, parse them and merge the results."""

from __future__ import annotations

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import pandas as pd

from perfgrove.model.design.assignment import assign_missing_roles
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.concat import concat_in_order
from perfgrove.model.operations.run_filter import Conditions
from perfgrove.model.privacy.ingestion import sanitize_frame
from perfgrove.readers.archives import InputFiles, open_source
from perfgrove.readers.passed_over import format_passed_over_notes
from perfgrove.readers.planning import JobScheduler, OnError, build_skipped_notes
from perfgrove.readers.project_settings import load_project_roles
from perfgrove.readers.registry import SNAPSHOT_FORMAT
from perfgrove.readers.run_merging import merge_related_runs
from perfgrove.readers.selection import Selection
from perfgrove.readers.sweep_records import SweepRuns
from perfgrove.readers.tasks import Job, ParsedRuns
from perfgrove.utils.files import InputFile, Source
from perfgrove.utils.input_files import track_inputs
from perfgrove.utils.notes import map_note_text

_MIN_FILTERED_BYTES = 512 * 2**20


def read(
    source: Source,
    *,
    where: Conditions = None,
    metrics: str | Iterable[str] | None = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    executor: Executor | None = None,
) -> GraphFrame:
    """Read profiles into one GraphFrame. The format of each file is detected from its content.

    Args:
        source: A path, a directory (searched recursively), a zip or tar archive, a glob, or a list
            of them. Files may be compressed with gzip, xz or bzip2. Files of a directory that are not
            profiles are passed over, with a note. The runs of a sweep have its parameters as
            metadata, and its unsuccessful runs are excluded.
        where: The runs to keep: a condition such as `"ranks >= 4"`, a dict of values such as
            `{"variant": "RAJA_Seq", "ranks": [2, 4]}`, or a list of both. Other runs of a snapshot are
            not loaded.
        metrics: The metrics to keep, with their exclusive and inclusive forms and extremes over ranks.
            Other columns of a snapshot are not loaded.
        on_error: `raise`, or `skip` to read the other files and list the damaged ones in the notes.
        progress: Whether to show a progress bar. By default it appears on long reads.
        executor: A `concurrent.futures` executor or a Dask client whose workers see the same files.
            Without one, a large read uses several local processes.

    Returns:
        A GraphFrame with one run per measurement, in the order of the files.

    Raises:
        ReadError: A file is missing or damaged, or `source` contains no profile.
        PerfgroveError: An option is invalid, no run matches `where`, or the executor or memory fails.
    """
    selection, scheduler = Selection.parse(where, metrics), JobScheduler.create(on_error, progress, executor)
    with (
        track_inputs() as inputs,
        open_source(source, scheduler.errors if scheduler.skip_errors else None) as opened,
    ):
        if opened.archives_by_directory:
            # The workers of an executor may not see the temporary directory.
            scheduler.executor = None
        jobs, sweeps = plan_read(opened.files, scheduler, may_assume_format=True)
        jobs = assign_selection(jobs, selection, opened, sweeps)
        results = scheduler.run_jobs(jobs, opened.files)
        if not results:
            raise scheduler.build_no_profile_error(source, sweeps.notes, len(opened.files))
        omissions = [result.omissions for result in results if result.omissions]
        if not any(result.frame for result in results):
            selection.match_runs(pd.DataFrame(), omissions)
        gf, snapshot_paths = concat_results(results, [file.path for file in opened.files])
        matched_report_runs = {key for result in results for key in result.matched_report_runs}
        del results
        gf = merge_related_runs(gf, snapshot_paths, matched_report_runs, sweeps)
        gf = assign_missing_roles(gf, load_project_roles())
    notes = (
        *gf.notes,
        *build_skipped_notes(scheduler.errors),
        *format_passed_over_notes(scheduler.passed_over, inputs),
    )
    gf = restore_archive_paths(replace(gf, notes=notes, inputs=frozenset(inputs)), opened)
    return selection.apply(gf, omissions) if selection else gf


def plan_read(
    files: list[InputFile], scheduler: JobScheduler, *, may_assume_format: bool = False
) -> tuple[list[Job], SweepRuns]:
    """Return the jobs that parse `files`, and the sweeps that they belong to."""
    sweeps = SweepRuns(files, scheduler.skip_errors)
    scheduler.errors += sweeps.errors
    if may_assume_format and not sweeps.has_runs:
        return scheduler.plan_jobs_by_extension(sweeps.files), sweeps
    jobs = scheduler.plan_jobs(sweeps.files)
    passed_over_count = len(scheduler.passed_over)
    jobs += scheduler.plan_jobs(sweeps.get_logs_without_profiles(scheduler.profile_paths))
    # The sweep's own note lists the runs whose log contains no profile.
    del scheduler.passed_over[passed_over_count:]
    return jobs, sweeps


def assign_selection(
    jobs: list[Job], selection: Selection, opened: InputFiles, sweeps: SweepRuns
) -> list[Job]:
    """Return `jobs` with the part of `selection` that each can apply on its own."""
    if not selection:
        return jobs
    unfiltered = selection.without_filter()
    if selection.needs_all_runs or opened.archives_by_directory or sweeps.has_runs:
        return [job._replace(selection=unfiltered) for job in jobs]
    # Profiles are parsed whole in any case, and roles are inferred more reliably from all of their runs.
    is_large = sum(file.content_size for file in opened.files) >= _MIN_FILTERED_BYTES
    return [
        job._replace(selection=selection if is_large or job.format == SNAPSHOT_FORMAT else unfiltered)
        for job in jobs
    ]


def restore_archive_paths(gf: GraphFrame, opened: InputFiles) -> GraphFrame:
    if not opened.archives_by_directory:
        return gf
    path_keys = gf.runs.columns.intersection(["source", "copy sources"])
    runs = gf.runs.assign(
        **{key: gf.runs[key].map(opened.restore_paths, na_action="ignore") for key in path_keys}
    )
    return replace(gf, runs=runs, notes=map_note_text(opened.restore_paths, gf.notes))


def concat_results(results: list[ParsedRuns], paths: list[str]) -> tuple[GraphFrame, np.ndarray]:
    """Return all runs in the order of `paths`, and per run the path of its snapshot or None."""
    frames = [result.frame for result in results if result.frame]
    index_by_path = {path: index for index, path in enumerate(paths)}
    sort_key = np.array(
        [
            index_by_path.get(source, len(paths))
            for frame in frames
            for source in frame.runs["source"].tolist()
        ]
    )
    snapshot_paths = np.array([result.snapshot_path for result in results if result.frame], object)
    snapshot_paths = snapshot_paths.repeat([len(frame.runs) for frame in frames])
    gf = frames[0]
    if len(frames) > 1 or (np.diff(sort_key) < 0).any():
        gf, snapshot_paths = (
            concat_in_order(frames, sort_key),
            snapshot_paths[np.argsort(sort_key, kind="stable")],
        )
    # Redact first, so that no later step groups runs by a credential or quotes one in a note.
    return sanitize_frame(gf), snapshot_paths
