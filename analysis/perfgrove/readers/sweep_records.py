"""Select the readable files of a sweep's runs, and add their parameters as metadata."""

from __future__ import annotations

import dataclasses
import math
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.design.roles import declare_role, get_fixed_roles
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import (
    FAILED_REPEATS,
    RANKS_RECORDED,
    build_typed_column,
    cast_to_integers,
    get_numeric_column,
    order_run_columns,
)
from perfgrove.model.privacy.ingestion import sanitize_frame
from perfgrove.utils.arrays import Mask
from perfgrove.utils.files import InputFile, read_json
from perfgrove.utils.notes import Note

# These are not hidden files, because archiving tools drop those and a failed run would then be read.
RECORD_FILE = "perfgrove-run.json"
LOG_FILE = "perfgrove-run.log"
PREVIOUS_LOG_FILE = "perfgrove-run.earlier.log"
RUN_DIRECTORY_VARIABLE = "PERFGROVE_RUN_FOLDER"
"""Gives a running command its run directory, so that it can read its own profiles."""

REPEAT = "repeat"
DONE, FAILED, TIMED_OUT, UNFINISHED = STATUSES = ("done", "failed", "timed out", "unfinished")

_NUMBER = re.compile(r"[-+]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")


class RunRecord(NamedTuple):
    """The contents of a run's record file. `recipe` is the command before parameter substitution."""

    directory: str
    status: str
    parameters: dict[str, str]
    repeat: int
    recipe: Any = None


def read_record(directory: str) -> RunRecord:
    path = os.path.join(directory, RECORD_FILE)
    match read_json(path):
        case {"status": str(status), "parameters": dict(values), "repeat": int(repeat)} as record if (
            status in STATUSES and all(isinstance(value, str) for value in values.values())
        ):
            return RunRecord(directory, status, values, repeat, record.get("recipe"))
    raise ReadError(path, "this is not the record of a sweep's run: it needs status, parameters and repeat")


class SweepRuns:
    """Classifies input files by the sweep run whose directory contains them, if any.

    Attributes:
        files: The files to read: all except those of unsuccessful runs and the sweep's records and logs.
        notes: The notes on excluded runs.
        errors: With `skip_errors`, the errors of damaged records. Their runs are excluded.
    """

    def __init__(self, files: Sequence[InputFile], skip_errors: bool = False) -> None:
        self.files: list[InputFile] = []
        self.errors: list[ReadError] = []
        self._skip_errors = skip_errors
        self._run_by_directory: dict[str, RunRecord | None] = {}
        self._logs: dict[str, InputFile] = {}
        self._successful_directories: dict[str, None] = {}
        unsuccessful: dict[str, dict[str, None]] = {}
        is_single_file = len(files) == 1 and files[0].is_named
        for file in files:
            run = self._find_run(file.path)
            if run is not None and run.status != DONE:
                unsuccessful.setdefault(run.status, {})[run.directory] = None
            if run is None or is_single_file:
                self.files.append(file)
            elif run.status == DONE:
                self._successful_directories[run.directory] = None
                name = os.path.basename(file.path).removesuffix(".gz")
                if name == LOG_FILE:
                    self._logs[run.directory] = file._replace(is_named=False)
                elif name not in (RECORD_FILE, PREVIOUS_LOG_FILE):
                    self.files.append(file)
        self.notes = [
            Note(
                "sweep-run-incomplete",
                f"This file is of a sweep's run that is marked {status}, so it may be incomplete.",
            )
            if is_single_file
            else Note(
                "sweep-runs-excluded",
                f"Left out {format_count(len(directories), f'{status} run')} of a sweep: "
                f"{_format_directories(directories)}.",
            )
            for status, directories in unsuccessful.items()
        ]

    def _find_run(self, path: str) -> RunRecord | None:
        """Return the run whose directory contains `path` at any depth. Results are cached per directory."""
        directory = os.path.dirname(path)
        visited = []
        while directory not in self._run_by_directory:
            visited.append(directory)
            absolute = os.path.abspath(directory)
            if absolute != directory:
                directory = absolute
            elif os.path.exists(os.path.join(directory, RECORD_FILE)):
                self._run_by_directory[directory] = self._load_record(directory)
            elif directory == os.path.dirname(directory):
                self._run_by_directory[directory] = None
            else:
                directory = os.path.dirname(directory)
        run = self._run_by_directory[directory]
        for descendant in visited:
            self._run_by_directory[descendant] = run
        return run

    def _load_record(self, directory: str) -> RunRecord:
        try:
            run = read_record(directory)
        except ReadError as error:
            if not self._skip_errors:
                raise
            self.errors.append(error)
            return RunRecord(directory, "damaged", {}, 0)
        return (
            run._replace(status=DONE)
            if os.path.realpath(directory) == os.environ.get(RUN_DIRECTORY_VARIABLE)
            else run
        )

    def _get_run_directories(self, paths: Collection[str]) -> set[str]:
        return {run.directory for path in paths if (run := self._find_run(path))}

    def get_logs_without_profiles(self, profiles: Collection[str]) -> list[InputFile]:
        """Return the logs of the runs that wrote none of `profiles`: some profilers print to stdout."""
        profiled_directories = self._get_run_directories(profiles) if self._logs else set()
        return [log for directory, log in self._logs.items() if directory not in profiled_directories]

    @property
    def has_runs(self) -> bool:
        return any(self._run_by_directory.values())

    def select_runs(self, paths: Collection[str]) -> SweepRuns:
        """Return a small copy for the files `paths`, which needs no further access to the file system."""
        selected = SweepRuns([], self._skip_errors)
        selected._run_by_directory = {os.path.dirname(path): self._find_run(path) for path in paths}
        selected._run_by_directory |= {
            record.directory: record
            for record in self._run_by_directory.values()
            if record and record.status != DONE
        }
        selected._successful_directories = dict.fromkeys(sorted(self._get_run_directories(paths)))
        return selected

    def build_missing_profile_notes(self, profile_paths: Collection[str]) -> list[Note]:
        """Return a note on the successful runs that wrote none of `profile_paths`, if there are any."""
        read_directories = self._get_run_directories(profile_paths) if self.has_runs else set()
        empty = [directory for directory in self._successful_directories if directory not in read_directories]
        text = (
            f"Found no profile in {format_count(len(empty), 'run')} of a sweep: {_format_directories(empty)}."
        )
        return [Note("sweep-runs-without-profile", text)] if empty else []

    def _count_failed_repeats(self, records: list[RunRecord | None], read_directories: set[str]) -> list[int]:
        """Return, for each of `records`, how many other repeats of its parameters gave no profile."""

        def get_configuration(record: RunRecord) -> tuple[str, frozenset[tuple[str, str]]]:
            return os.path.dirname(record.directory), frozenset(record.parameters.items())

        unread = {
            record.directory: get_configuration(record)
            for record in self._run_by_directory.values()
            if record and record.directory not in read_directories
        }
        counts = Counter(unread.values())
        return [counts[get_configuration(record)] if record else 0 for record in records]

    def add_parameters(self, gf: GraphFrame) -> GraphFrame:
        """Return `gf` with each run's parameters and repeat index, and with notes on missing runs."""
        notes = list(self.notes)
        if self.has_runs:
            sources = list(map(str, gf.runs["source"].tolist()))
            records = list(map(self._find_run, sources))
            runs = _add_parameter_columns(gf.runs, records, notes)
            names = {name for record in records if record for name in record.parameters}
            declared_roles = {
                key: declare_role("parameter", "a parameter of the sweep")
                for key in runs.columns
                if key.removesuffix(" (sweep)") in names
            }
            read_directories = {record.directory for record in records if record}
            if any(failed_counts := self._count_failed_repeats(records, read_directories)):
                runs = runs.assign(**{FAILED_REPEATS: failed_counts})
                declared_roles[FAILED_REPEATS] = declare_role("result", "an outcome of the sweep")
            roles = get_fixed_roles(declared_roles, gf.role_assignments)
            gf = sanitize_frame(dataclasses.replace(gf, runs=runs, role_assignments=roles))
            notes += self.build_missing_profile_notes(sources)
        return gf.with_notes(*notes) if notes else gf


def _format_directories(directories: Collection[str]) -> str:
    return format_list((os.path.join(*directory.split(os.sep)[-2:]) for directory in directories), 3)


def _add_parameter_columns(
    runs: pd.DataFrame, records: list[RunRecord | None], notes: list[Note]
) -> pd.DataFrame:
    added: dict[str, Any] = {}
    for key in dict.fromkeys(key for record in records if record for key in record.parameters):
        values = parse_parameter_values(
            [record.parameters.get(key) if record else None for record in records]
        )
        is_partial = _is_single_process_profile(runs, values) & (key == "ranks")
        reported = _get_column_values(runs, key)
        reported[is_partial] = None
        if conflicts := [pair for pair in zip(values, reported, strict=True) if not _is_consistent(*pair)]:
            added[f"{key} (sweep)"] = build_typed_column(values)
            notes.append(
                Note(
                    "sweep-parameter-conflict",
                    f"The sweep set {key} to {format_value(conflicts[0][0])} where a profile says "
                    f"{format_value(conflicts[0][1])}. {key!r} holds what the profiles say, and "
                    f"'{key} (sweep)' what the sweep set.",
                )
            )
        else:
            added[key] = build_typed_column(
                [
                    reported_value if swept_value is None else swept_value
                    for swept_value, reported_value in zip(values, reported, strict=True)
                ]
            )
            if is_partial.any():
                added[RANKS_RECORDED] = cast_to_integers(
                    np.where(is_partial, 1, get_numeric_column(runs, RANKS_RECORDED))
                )
    repeats = [record.repeat if record else None for record in records]
    reported = _get_column_values(runs, REPEAT)
    if not all(map(_is_consistent, repeats, reported)):
        added[f"{REPEAT} (file)"] = runs[REPEAT]
    added[REPEAT] = build_typed_column(
        [
            reported_value if repeat is None else repeat
            for repeat, reported_value in zip(repeats, reported, strict=True)
        ]
    )
    return order_run_columns(runs.assign(**added))


def _get_column_values(runs: pd.DataFrame, key: str) -> np.ndarray:
    if key not in runs:
        return np.full(len(runs), None)
    return runs[key].astype(object).to_numpy(copy=True, na_value=None)


def _is_single_process_profile(runs: pd.DataFrame, ranks: list[Any]) -> Mask:
    """Mask the multi-rank runs whose profile has no MPI metadata and therefore reports one rank."""
    lacks_mpi_metadata = (get_numeric_column(runs, "ranks") == 1) & np.isnan(
        get_numeric_column(runs, "mpi.world.size", "jobsize")
    )
    return lacks_mpi_metadata & np.array([isinstance(count, int) and count > 1 for count in ranks])


def _is_consistent(value: Any, reported: Any) -> bool:
    if value is None or reported is None or value == reported:
        return True
    return format_value(value) in (
        format_value(reported),
        format_value(parse_parameter_values([str(reported)])[0]),
    )


def parse_parameter_values(texts: Sequence[str | None]) -> list[Any]:
    """Convert `texts` to numbers if all are numeric and remain distinct: 1.1 and 1.10 stay text."""
    distinct = {text for text in texts if text is not None}
    if not all(_NUMBER.fullmatch(text) and math.isfinite(float(text)) for text in distinct):
        return list(texts)
    values: dict[str | None, Any] = {
        text: int(text) if text.lstrip("+-").isdigit() else float(text) for text in distinct
    }
    if all(value == int(value) and abs(value) < 2**63 for value in values.values()):
        values = {text: int(value) for text, value in values.items()}
    return list(map(values.get, texts)) if len(set(values.values())) == len(distinct) else list(texts)
