"""Merge the files that the ranks of one MPI job wrote into one run."""

from __future__ import annotations

import dataclasses
import os
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from perfgrove.errors import format_count, format_list
from perfgrove.model.design.key_names import get_producer_role
from perfgrove.model.design.values import encode_values
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import RANKS_RECORDED, cast_to_integers, get_numeric_column
from perfgrove.model.metrics import TIME_OUTSIDE_REGIONS
from perfgrove.model.rollup import encode_tree_keys, get_rank_numbers, to_nullable
from perfgrove.model.run_identity import FILE_KEYS, identify_measurements
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.readers.deduplication import drop_runs_as_copies
from perfgrove.utils.arrays import Groups, Ints, Mask, compute_group_ids
from perfgrove.utils.notes import Note

_RANK_IN_PATH = re.compile(r"(?<![a-z])rank[-_.]?([0-9]{1,7})(?![0-9])", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,18}")
# Files that differ in one of these keys are never of one job.
_JOB_KEYS = re.compile(
    r"(env\.)?((slurm|pbs|lsb|flux)[_.]?)?job[_.]?id|variant|tuning|repeat|cali\.channel", re.IGNORECASE
)
_PROCESS_KEYS = (*FILE_KEYS, "ranks", "mpi.rank", RANKS_RECORDED, TIME_OUTSIDE_REGIONS)
_MAX_START_GAP_SECONDS = 300


def merge_rank_files(gf: GraphFrame, is_eligible: Mask) -> tuple[GraphFrame, Ints]:
    """Merge the single-rank runs of each job into one run, which has its lowest rank's metadata.

    Return the merged GraphFrame and, for each of its runs, the index of that run in `gf`. Runs outside
    `is_eligible` are unchanged.
    """
    files = list_rank_files(gf, is_eligible)
    kept_runs: Ints = np.arange(len(gf.runs))
    if files.empty:
        return _note_missing_ranks(gf, is_eligible), kept_runs
    finder = _JobFinder(gf.runs.take(files["run"]), files)
    jobs = [job[np.argsort(finder.rank[job])] for job in finder.find_jobs()]
    is_partial = get_numeric_column(gf.runs, RANKS_RECORDED)[files["run"]] == 1
    jobs = [job for job in jobs if len(job) > 1 or is_partial[job[0]]]
    # A number in a path is taken for a rank only in a series that starts at rank 0.
    is_inferred = files["is_inferred"].to_numpy()
    jobs = [job for job in jobs if not is_inferred[job[0]] or (len(job) > 1 and finder.rank[job[0]] == 0)]
    original = _find_copied_parts(gf, files, jobs)
    if not (is_kept := original == np.arange(len(original))).all():
        gf = drop_runs_as_copies(gf, original, gf.runs["source"].to_numpy(object))
        gf, remaining_runs = merge_rank_files(gf, is_eligible[is_kept])
        return gf, kept_runs[is_kept][remaining_runs]
    if merged_jobs := [job for job in jobs if len(job) > 1]:
        gf, kept_runs = _merge_jobs(gf, files, merged_jobs)
    return _note_missing_ranks(gf.with_notes(*finder.build_notes(jobs)), is_eligible[kept_runs]), kept_runs


def _note_missing_ranks(gf: GraphFrame, is_eligible: Mask) -> GraphFrame:
    recorded_counts, rank_counts = (get_numeric_column(gf.runs, key) for key in (RANKS_RECORDED, "ranks"))
    if not len(runs := np.flatnonzero(is_eligible & (recorded_counts < rank_counts))):
        return gf
    descriptions = [
        f"{source} ({recorded_counts[run]:,.0f} of {rank_counts[run]:,.0f} ranks)"
        for run, source in zip(runs, gf.runs["source"].take(runs), strict=True)
    ]
    text = (
        f"Ranks are missing from {format_count(len(runs), 'run')}, so means are over the others: "
        f"{format_list(descriptions, 2)}."
    )
    return gf.with_notes(Note("ranks-missing", text))


def group_rank_files(runs: pd.DataFrame, files: pd.DataFrame) -> list[Ints]:
    """Return the row indices of each job, for rows of `list_rank_files` and their metadata `runs`."""
    return _JobFinder(runs, files).find_jobs()


def _find_copied_parts(gf: GraphFrame, files: pd.DataFrame, jobs: list[Ints]) -> Ints:
    """Return each run's own index or, if its job only repeats files of a larger job, that job's first run.

    Whole copies of a job are found later, as copies of the merged run.
    """
    original = np.arange(len(gf.runs))
    if len({len(job) for job in jobs}) < 2:
        return original
    runs, measurement_ids = files["run"].to_numpy(), identify_measurements(gf)
    job_by_measurement: dict[int, Ints] = {}
    for job in sorted(jobs, key=len, reverse=True):
        ids = measurement_ids[runs[job]].tolist()
        larger = job_by_measurement.get(ids[0], job)
        if len(larger) > len(job) and all(job_by_measurement.get(other) is larger for other in ids):
            original[runs[job]] = runs[larger[0]]
        else:
            job_by_measurement |= {other: job for other in ids if other not in job_by_measurement}
    return original


def list_rank_files(gf: GraphFrame, is_eligible: Mask) -> pd.DataFrame:
    """Return a row per run that may be one process of a job.

    The columns are `run`, `rank`, `world_size` (0 if unknown) and `is_inferred`, which is set where only
    the path of the file says that it is one of several.
    """
    # Rows are sorted by run and rank, and a summary over ranks has rank -1.
    bounds = np.searchsorted(gf.data["run"].to_numpy(), np.arange(len(gf.runs) + 1))
    runs = np.flatnonzero(is_eligible & (np.diff(bounds) > 0))
    rank, last_rank = (
        gf.data["rank"].take(rows).to_numpy(np.int64, na_value=-1, copy=True)
        for rows in (bounds[runs], bounds[runs + 1] - 1)
    )
    is_single = (rank >= 0) & (rank == last_rank)
    if not is_single.any():
        return pd.DataFrame()
    runs, rank = runs[is_single], rank[is_single]
    rank_count = np.nan_to_num(get_numeric_column(gf.runs, "ranks")[runs]).astype(np.int64)
    # Without a reported size, `ranks` is only a lower bound if it is the rank plus one.
    is_unsized = np.isnan(get_numeric_column(gf.runs, "mpi.world.size", "jobsize")[runs]) & (
        rank_count == rank + 1
    )
    is_partial = get_numeric_column(gf.runs, RANKS_RECORDED)[runs] == 1
    reports_rank = ~np.isnan(get_numeric_column(gf.runs, "mpi.rank")[runs]) | (rank > 0)

    sources = gf.runs["source"].to_numpy(object)[runs]
    patterns = {_NUMBER.sub("#", str(source)) for source in sources[is_unsized & (rank > 0)]}
    is_inferred = np.zeros(len(runs), bool)
    for index in np.flatnonzero(~reports_rank & (is_unsized | is_partial)):
        source = str(sources[index])
        # The file's own name, or that of the directory that holds it.
        matches = _RANK_IN_PATH.findall("/".join(source.rsplit(os.sep, 2)[-2:]))
        if matches and int(matches[-1]) < (MAX_RANKS if is_unsized[index] else rank_count[index]):
            rank[index], is_inferred[index] = int(matches[-1]), True
        elif patterns and _NUMBER.sub("#", source) in patterns:
            is_inferred[index] = True  # rank 0, beside files that report higher ranks
    world_size = np.where(is_unsized, 0, rank_count)
    is_part = is_partial | (is_unsized & (reports_rank | is_inferred))
    columns = {"run": runs, "rank": rank, "world_size": world_size, "is_inferred": is_inferred}
    return pd.DataFrame({name: values[is_part] for name, values in columns.items()}, copy=False)


class _JobFinder:
    """Partitions single-rank files into jobs. A job is an array of row indices of `files`."""

    def __init__(self, runs: pd.DataFrame, files: pd.DataFrame) -> None:
        self.rank, self._world_size = files["rank"].to_numpy(), files["world_size"].to_numpy()
        self._sources = [str(source) for source in runs["source"].tolist()]
        codes = {str(key): encode_values(column) for key, column in runs.items() if key not in _PROCESS_KEYS}
        self._codes = {key: column for key, column in codes.items() if np.ptp(column)}
        self._start = np.zeros(len(runs))
        if "date" in runs and runs["date"].dtype.kind == "M":
            self._start = (runs["date"] - runs["date"].min()).dt.total_seconds().fillna(0).to_numpy()
        self._names = [os.path.basename(source).removesuffix(".gz") for source in self._sources]
        self._directories = self._get_job_directories()
        self._ambiguous_files: list[int] = []

    def find_jobs(self) -> list[Ints]:
        extensions = np.array([_NUMBER.sub("", os.path.splitext(name)[1]) for name in self._names], object)
        job_keys = [column for key, column in self._codes.items() if _JOB_KEYS.fullmatch(key)]
        family_ids = compute_group_ids(self._world_size, extensions, *job_keys)[0]
        jobs = [
            job
            for members in _split_by_label(
                np.arange(len(family_ids)), compute_group_ids(family_ids, self._directories)[0]
            )
            for job in self._split_into_jobs(members)
        ]
        return self._join_across_directories(jobs, family_ids)

    def _get_job_directories(self) -> np.ndarray:
        """Return each file's directory, with the rank masked where a directory belongs to one rank."""
        directories = np.array([os.path.dirname(source) for source in self._sources], object)
        groups = Groups(pd.factorize(directories)[0])
        has_one_rank = ~np.isnan(groups.combine(self.rank.astype(float), "constant"))[groups.get_ids()]
        for index in np.flatnonzero(has_one_rank):
            parent, name = os.path.split(directories[index])
            directories[index] = os.path.join(parent, _mask_rank(name, self.rank[index]))
        return directories

    def _count_jobs(self, members: Ints, labels: Ints) -> int:
        """Return the fewest jobs that hold `members`, if files with different `labels` never share one."""
        keys, counts = np.unique(
            labels * (self.rank[members].max() + 1) + self.rank[members], return_counts=True
        )
        return int(Groups(keys // (self.rank[members].max() + 1)).combine(counts, "max").sum())

    def _split_into_jobs(self, members: Ints) -> list[Ints]:
        """Split files of one directory until no rank occurs twice in a part.

        A label is a property of the job, not of a process, if splitting by it needs no more jobs than the
        repeated ranks already do.
        """
        members = members[np.argsort(self._start[members], kind="stable")]
        gaps = np.diff(self._start[members])
        if (gaps > _MAX_START_GAP_SECONDS).any():
            parts = np.split(members, np.flatnonzero(gaps > _MAX_START_GAP_SECONDS) + 1)
            return [job for part in parts for job in self._split_into_jobs(part)]
        job_count = int(np.unique(self.rank[members], return_counts=True)[1].max())
        if job_count == 1:
            return [members]
        if not np.ptp(self.rank[members]):
            return list(members[:, None])
        for labels in self._list_labels(members, gaps, job_count):
            labels = pd.factorize(labels)[0]
            if labels.max() > 0 and self._count_jobs(members, labels) == job_count:
                return [
                    job for part in _split_by_label(members, labels) for job in self._split_into_jobs(part)
                ]
        if len(members) < job_count * len(np.unique(self.rank[members])):
            # Incomplete jobs cannot be aligned by position, so files that differ in a parameter stay apart.
            for key, column in self._codes.items():
                if get_producer_role(key) is None and np.ptp(column[members]):
                    parts = _split_by_label(members, pd.factorize(column[members])[0])
                    return [job for part in parts for job in self._split_into_jobs(part)]
        self._ambiguous_files.append(members[0])
        return _split_by_label(members, pd.Series(members).groupby(self.rank[members]).cumcount().to_numpy())

    def _list_labels(self, members: Ints, gaps: np.ndarray, job_count: int) -> Iterator[np.ndarray]:
        """Yield the labels that could distinguish jobs, the most reliable first."""
        yield from (column[members] for column in self._codes.values())
        names = [self._names[index] for index in members]
        # Any number in the name may be the job's, such as the 2 in run2-rank1.cali.
        tokens = pd.DataFrame([_NUMBER.findall(name) for name in names]).fillna("")
        yield np.array([_NUMBER.sub("#", name) for name in names], object)
        yield from (column.to_numpy(object) for _, column in tokens.items())
        if (gaps > 0).sum() >= job_count - 1:
            yield np.cumsum(np.append(0, gaps >= np.sort(gaps)[1 - job_count]))

    def _join_across_directories(self, jobs: list[Ints], family_ids: Ints) -> list[Ints]:
        """Join parts in sibling directories, such as one per host, that make exactly one whole job."""
        joined, siblings = [], defaultdict(list)
        for job in jobs:
            if len(job) < self._world_size[job[0]]:
                siblings[family_ids[job[0]], os.path.dirname(self._directories[job[0]])].append(job)
            else:
                joined.append(job)
        for parts in siblings.values():
            members = np.concatenate(parts)
            is_complete = np.array_equal(np.sort(self.rank[members]), np.arange(self._world_size[members[0]]))
            joined += (
                [members] if is_complete and np.ptp(self._start[members]) <= _MAX_START_GAP_SECONDS else parts
            )
        return joined

    def build_notes(self, jobs: list[Ints]) -> list[Note]:
        notes = []
        if merged := [job for job in jobs if len(job) > 1]:
            file_count = sum(map(len, merged))
            text = f"Read {file_count:,} per-rank files as {format_count(len(merged), 'run')}."
            members, job_ids = (
                np.concatenate(merged),
                np.repeat(np.arange(len(merged)), list(map(len, merged))),
            )
            first_files = np.array([job[0] for job in merged])[job_ids]
            if keys := [
                key for key, codes in self._codes.items() if (codes[members] != codes[first_files]).any()
            ]:
                text += f" The ranks differ in {format_list(keys, 4)}; a run has its lowest rank's values."
            notes.append(Note("rank-files-merged", text))
        if self._ambiguous_files:
            directories = dict.fromkeys(
                os.path.dirname(self._sources[index]) or "." for index in self._ambiguous_files
            )
            notes.append(
                Note(
                    "rank-files-ambiguous",
                    f"No metadata identifies which per-rank files in {format_list(directories, 2)} belong "
                    "to one job, so the n-th file of each rank makes the n-th run.",
                )
            )
        return notes


def _split_by_label(members: Ints, labels: Ints) -> list[Ints]:
    groups = Groups(labels)
    return np.split(members[groups.order], groups.starts[1:])


def _mask_rank(name: str, rank: int) -> str:
    """Return `name` with its last number that equals `rank` replaced by `#`."""
    matches = [match for match in _NUMBER.finditer(name) if int(match[0]) == rank]
    return f"{name[: matches[-1].start()]}#{name[matches[-1].end() :]}" if matches else name


def _merge_jobs(gf: GraphFrame, files: pd.DataFrame, jobs: list[Ints]) -> tuple[GraphFrame, Ints]:
    """Merge each job, whose files are sorted by rank, into one run. Also return the kept runs' indices."""
    members = files.take(np.concatenate(jobs))
    member_runs = members["run"].to_numpy()
    groups = Groups(np.repeat(np.arange(len(jobs)), list(map(len, jobs))))
    leaders = member_runs[groups.first_rows]
    leader_of_run = np.arange(len(gf.runs))
    leader_of_run[member_runs] = leaders[groups.get_ids()]
    kept, new_run = np.unique(leader_of_run, return_inverse=True)
    new_rank = np.full(len(gf.runs), -1)
    new_rank[member_runs] = members["rank"]

    rank_count, recorded, outside = (
        get_numeric_column(gf.runs, key) for key in ("ranks", RANKS_RECORDED, TIME_OUTSIDE_REGIONS)
    )
    rank_count[leaders] = groups.combine(
        np.maximum(members["world_size"], members["rank"] + 1).to_numpy(), "max"
    )
    recorded[leaders] = np.where(groups.sizes < rank_count[leaders], groups.sizes, np.nan)
    outside[leaders] = groups.combine(outside[member_runs], "sum") / groups.sizes
    columns = {
        "ranks": cast_to_integers(rank_count),
        RANKS_RECORDED: cast_to_integers(recorded),
        TIME_OUTSIDE_REGIONS: outside,
    }
    if "mpi.rank" in gf.runs:
        columns["mpi.rank"] = cast_to_integers(
            np.where(new_rank < 0, get_numeric_column(gf.runs, "mpi.rank"), np.nan)
        )
    runs = gf.runs.assign(**columns).take(kept).set_axis(pd.RangeIndex(len(kept), name="run"))
    runs = runs.drop(
        columns=[key for key in (RANKS_RECORDED, "mpi.rank") if key in runs and not runs[key].count()]
    )

    def renumber_rows(rows: pd.DataFrame) -> pd.DataFrame:
        old_run = rows["run"].to_numpy()
        rank = np.where(new_rank[old_run] < 0, get_rank_numbers(rows), new_rank[old_run])
        order = np.argsort(encode_tree_keys(new_run[old_run], rank), kind="stable")
        renumbered = rows.assign(run=new_run[old_run].astype(np.int32), rank=to_nullable(rank))
        return renumbered.take(order).reset_index(drop=True)

    return dataclasses.replace(
        gf,
        runs=runs,
        data=renumber_rows(gf.data),
        threads=None if gf.threads is None else renumber_rows(gf.threads),
        series=None if gf.series is None else renumber_rows(gf.series),
    ), kept
