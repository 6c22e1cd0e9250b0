"""Merge the recordings of a job's processes onto a common clock."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, format_list
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.trace.builder import Recording, build_trace, concat_tables
from perfgrove.utils.notes import Note

# No rank exits one of these before the last rank has entered it.
_COLLECTIVES = (
    "MPI_Barrier",
    "MPI_Allreduce",
    "MPI_Allgather",
    "MPI_Alltoall",
    "MPI_Init",
    "MPI_Init_thread",
)
_MAX_START_GAP_NS = 300 * 10**9


def fold_jobs(recordings: Sequence[Recording]) -> GraphFrame:
    """Return one run per job. Only durations are used, so the clocks are not aligned."""
    return concat_frames(build_trace(merge_recordings(job, "none")).fold() for job in split_jobs(recordings))


def split_jobs(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Group recordings that report the same world size, have disjoint ranks and start close together.

    If a rank occurs twice, jobs are distinguished by directory, and then by the order of the files.
    """
    ranks = [recording.ranks for recording in recordings]
    sizes = [recording.metadata.get("ranks") for recording in recordings]
    rank_counts = Counter(
        (size, rank) for size, recorded_ranks in zip(sizes, ranks, strict=True) for rank in recorded_ranks
    )
    repeated_sizes = {size for (size, _), count in rank_counts.items() if count > 1}
    jobs: list[list[int]] = []
    open_jobs: dict[object, list[tuple[list[int], set[int], int]]] = {}
    start_times = [recording.start_time or recording.epoch or 0 for recording in recordings]
    for index in sorted(range(len(recordings)), key=start_times.__getitem__):
        recording, start = recordings[index], start_times[index]
        directory = os.path.dirname(recording.source) if sizes[index] in repeated_sizes else ""
        candidates = open_jobs.setdefault((sizes[index], directory) if recording.has_mpi_ranks else index, [])
        compatible_jobs = (
            job
            for job in candidates
            if job[1].isdisjoint(ranks[index]) and start - job[2] < _MAX_START_GAP_NS
        )
        job = next(compatible_jobs, None)
        if job is None:
            candidates.append(job := ([], set(), start))
            jobs.append(job[0])
        job[0].append(index)
        job[1].update(ranks[index])
    return [[recordings[index] for index in job] for job in sorted(map(sorted, jobs))]


def merge_recordings(recordings: Sequence[Recording], sync: str) -> Recording:
    """Merge `recordings`. `sync` is auto, none, or a region that all ranks exit simultaneously."""
    if len(recordings) == 1:
        return recordings[0]
    notes = [note for recording in recordings for note in recording.notes]
    is_single_job = len(split_jobs(recordings)) == 1
    offsets = (
        [0] * len(recordings)
        if sync == "none"
        else _compute_clock_offsets(recordings, sync, is_single_job, notes)
    )
    ranks = [rank for recording in recordings for rank in recording.ranks]
    needs_renumbering = len(set(ranks)) < len(ranks)
    if needs_renumbering:
        notes.append(
            Note(
                "processes-renumbered",
                "The files do not hold different ranks of one job, so their processes are numbered in order.",
            )
        )

    processes = {
        rank: recording.processes.get(rank, f"rank {rank}")
        for recording in recordings
        for rank in recording.ranks
    }
    if needs_renumbering:
        directory = os.path.commonpath(
            [os.path.dirname(os.path.abspath(recording.source)) for recording in recordings]
        )
        processes = dict(
            enumerate(
                f"{os.path.relpath(recording.source, directory)}: "
                f"{recording.processes.get(rank, f'rank {rank}')}"
                for recording in recordings
                for rank in recording.ranks
            )
        )

    def concat_shifted_tables(table_name: str) -> pd.DataFrame:
        tables = [getattr(recording, table_name) for recording in recordings]
        combined, sizes = concat_tables(tables), list(map(len, tables))
        changed = {
            name: combined[name] + np.repeat(offsets, sizes)
            for name in ("begin", "end", "time")
            if name in combined
        }
        if needs_renumbering:
            first_ranks = np.cumsum([0, *(len(recording.ranks) for recording in recordings[:-1])])
            rank_indices = [
                np.searchsorted(recording.ranks, table["rank"])
                for recording, table in zip(recordings, tables, strict=True)
            ]
            changed["rank"] = np.concatenate(rank_indices) + np.repeat(first_ranks, sizes)
        return combined.assign(**changed)

    paths, spans = PathInterner(), concat_shifted_tables("spans")
    # Files that were parsed together share their paths.
    trees = {id(recording.paths): recording.paths for recording in recordings}
    path_ids = {key: paths.add_tree(tree.names, tree.parents) for key, tree in trees.items()}
    spans["context"] = np.concatenate(
        [path_ids[id(recording.paths)][recording.spans["context"].to_numpy()] for recording in recordings]
    )
    sizes = np.array([len(recording.spans) for recording in recordings])
    spans["launch"] += np.where(spans["launch"] < 0, 0, np.repeat(np.cumsum(sizes) - sizes, sizes))
    metadata = {key: value for recording in reversed(recordings) for key, value in recording.metadata.items()}
    return dataclasses.replace(
        recordings[0],
        spans=spans,
        marks=concat_shifted_tables("marks"),
        counters=concat_shifted_tables("counters"),
        paths=paths,
        processes=processes,
        metadata={
            key: value for key, value in metadata.items() if not (needs_renumbering and key == "ranks")
        },
        notes=notes,
        tolerance=max(recording.tolerance for recording in recordings),
    )


def _compute_clock_offsets(
    recordings: Sequence[Recording], sync: str, is_single_job: bool, notes: list[Note]
) -> list[int]:
    """Return the offset to add to each recording's timestamps, and append the method to `notes`."""
    # The value of each recording's clock at one common instant.
    readings = None
    if sync != "auto":
        readings, basis = _estimate_offsets_from_region(recordings, sync), f"the end of {sync}"
        if readings is None:
            counts = (
                f"{(recording.spans['name'] == sync).sum()} in {recording.source}" for recording in recordings
            )
            raise PerfgroveError(
                f"to align clocks on {sync!r}, each file must hold it equally often, not "
                f"{format_list(counts, 4)}"
            )
    elif all(recording.sync is not None for recording in recordings):
        readings, basis = [recording.sync or 0 for recording in recordings], "their ts.sync records"
    elif is_single_job or not any(recording.has_mpi_ranks for recording in recordings):
        for name in _COLLECTIVES:
            if readings := _estimate_offsets_from_region(recordings, name):
                basis = f"the end of {name}"
                break
    if readings is None and all(recording.epoch is not None for recording in recordings):
        readings = [-(recording.epoch or 0) for recording in recordings]
        basis = "their machines' own clocks, which can be milliseconds apart"
        starts = [
            int(recording.spans["begin"].min()) + (recording.epoch or 0)
            for recording in recordings
            if len(recording.spans)
        ]
        if starts and not is_single_job and max(starts) - min(starts) > _MAX_START_GAP_NS:
            readings = None
    if readings is None:
        notes.append(
            Note("clocks-not-aligned", "The files share no clock and no collective, so each starts at 0.")
        )
        return [
            -int(recording.spans["begin"].min()) if len(recording.spans) else 0 for recording in recordings
        ]
    notes.append(Note("clocks-aligned", f"The files' times are aligned on {basis}."))
    return [max(readings) - reading for reading in readings]


def _estimate_offsets_from_region(recordings: Sequence[Recording], name: str) -> list[int] | None:
    ends = [
        np.sort(recording.spans["end"].to_numpy()[recording.spans["name"].to_numpy() == name])
        for recording in recordings
    ]
    if not len(ends[0]) or any(len(times) != len(ends[0]) for times in ends):
        return None
    # The median is robust to a single late exit, and to calls on a smaller communicator.
    return [int(np.sort(times - ends[0])[len(times) // 2]) for times in ends]
