"""Execute the runs of a plan in its output directory, and resume an incomplete sweep."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import time
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from perfgrove.collect.sweep import fingerprints, orphans
from perfgrove.collect.sweep.launch import Launch
from perfgrove.collect.sweep.outdated_runs import Verification, find_changed_files, verify_runs
from perfgrove.collect.sweep.plan import (
    Plan,
    Run,
    format_directory_name,
    redact_recipe,
    substitute_placeholders,
)
from perfgrove.errors import PerfgroveError, format_count, format_list
from perfgrove.readers import sweep_records
from perfgrove.utils.atomic_write import write_text
from perfgrove.utils.credentials import redact_arguments
from perfgrove.utils.files import SWEEP_LOCK_FILENAME
from perfgrove.utils.notes import Note


class ChangePolicy(Enum):
    """The action for finished runs whose program or input files have changed."""

    STOP = "stop"
    RERUN = "rerun"
    KEEP = "keep"


CHANGE_POLICIES = tuple(policy.value for policy in ChangePolicy)

_BOOKKEEPING_FILES = {sweep_records.RECORD_FILE, sweep_records.LOG_FILE, sweep_records.PREVIOUS_LOG_FILE}


class RunOutcome(NamedTuple):
    """The outcome of a run. The last field lists the paths outside its directory that it modified."""

    status: str
    cause: str
    seconds: float
    modified_paths: list[str]


class SweepRunner:
    """Execute each run of `plan` in `OUTPUT/COMBINATION/repeat-N`. The run records are the only state.

    Args:
        plan: The command, parameters and repeat count.
        output_directory: The root of the run directories.
        on_change: The value of a `ChangePolicy`.
    """

    def __init__(self, plan: Plan, output_directory: str, on_change: str = "stop") -> None:
        self.plan = plan
        self.notes: list[Note] = []
        self.output_directory = Path(output_directory).expanduser().resolve()
        records = [
            sweep_records.read_record(str(path.parent))
            for path in self.output_directory.glob(f"*/*/{sweep_records.RECORD_FILE}")
        ]
        for record in records:
            if record.status == sweep_records.DONE and redact_recipe(record.recipe) != plan.recipe:
                raise PerfgroveError(
                    f"{output_directory} contains runs with another command, environment or parameter set "
                    f"(see {os.path.relpath(record.directory)}/{sweep_records.RECORD_FILE}). "
                    "Choose another --out"
                )
        self._status_by_run = {
            Run(record.parameters, record.repeat).identity: record.status for record in records
        }
        self._directory_names = {
            frozenset(record.parameters.items()): Path(record.directory).parent.name for record in records
        }
        # Some file systems ignore letter case.
        self._used_names = {name.lower() for name in self._directory_names.values()}
        self._on_change = ChangePolicy(on_change)
        self._incomplete_directories = [
            Path(record.directory) for record in records if record.status != sweep_records.DONE
        ]
        verification = verify_runs(
            (record for record in records if record.status == sweep_records.DONE), self.build_launch
        )
        self._digests = verification.digests
        if verification.unverified_count:
            self.notes.append(
                Note(
                    "sweep-runs-unverified",
                    "The program or an input file is newer than "
                    f"{format_count(verification.unverified_count, 'finished run')} without a recorded "
                    "digest. If it was rebuilt, choose another --out.",
                )
            )
        if verification.outdated_runs:
            self._apply_change_policy(verification)

    def _apply_change_policy(self, verification: Verification) -> None:
        outdated = verification.outdated_runs
        names = format_list(sorted(verification.changed_names), 3)
        change = f"{names} changed after {format_count(len(outdated), 'run')} finished"
        if self._on_change is ChangePolicy.STOP:
            raise PerfgroveError(
                f"{change}, so resuming would mix two builds or inputs. Choose another --out, "
                "replace those runs with --on-change rerun, or accept them with --on-change keep"
            )
        if self._on_change is ChangePolicy.RERUN:
            planned = {run.identity for run in self.plan.iterate_runs()}
            if unplanned := [run.label for run in outdated if run.identity not in planned]:
                raise PerfgroveError(
                    f"{change}, and this sweep would not replace {format_list(unplanned, 3)}. "
                    "Include them in --param and --repeat, or choose another --out"
                )
            self._status_by_run |= dict.fromkeys((run.identity for run in outdated), sweep_records.UNFINISHED)
        action = "run again" if self._on_change is ChangePolicy.RERUN else "are kept"
        self.notes.append(Note("sweep-inputs-changed", f"{change}; they {action}."))

    def terminate_orphans(self) -> int:
        """Terminate the processes that a killed sweep left running, and return their number."""
        return orphans.terminate_orphans(self._incomplete_directories)

    def get_remaining_runs(self) -> list[Run]:
        """Return the runs that are not done, with previously failed runs last."""
        failed_statuses = (sweep_records.FAILED, sweep_records.TIMED_OUT)
        runs = [
            run
            for run in self.plan.iterate_runs()
            if self._status_by_run.get(run.identity) != sweep_records.DONE
        ]
        return sorted(runs, key=lambda run: self._status_by_run.get(run.identity) in failed_statuses)

    def get_run_directory(self, run: Run) -> Path:
        combination = frozenset(run.parameters.items())
        if combination not in self._directory_names:
            has_collision = format_directory_name(run.parameters).lower() in self._used_names
            self._directory_names[combination] = format_directory_name(run.parameters, unique=has_collision)
            self._used_names.add(self._directory_names[combination].lower())
        return self.output_directory / self._directory_names[combination] / f"repeat-{run.repeat}"

    def build_launch(self, run: Run) -> Launch:
        directory = self.get_run_directory(run)
        arguments = [substitute_placeholders(argument, run, str(directory)) for argument in self.plan.command]
        variables = {
            name: substitute_placeholders(value, run, str(directory))
            for name, value in self.plan.variables.items()
        }
        return Launch(arguments, variables, directory)

    def execute_run(self, run: Run, timeout: float | None) -> RunOutcome:
        launch = self.build_launch(run)
        files = fingerprints.find_run_files(launch)
        file_ids, digests = fingerprints.get_file_ids(files), fingerprints.compute_digests(files)
        if self._on_change is not ChangePolicy.KEEP and (names := find_changed_files(self._digests, digests)):
            raise PerfgroveError(
                f"{format_list(names, 3)} changed during the sweep, so continuing would mix two builds or "
                "inputs. Restore it and resume, or resume with --on-change rerun or --on-change keep"
            )
        with _translate_write_errors(launch.directory):
            if (launch.directory / sweep_records.RECORD_FILE).exists():
                orphans.check_no_orphan(launch.directory)
                # A finished run that is being replaced must not count as done while its files are deleted.
                self._write_record(run, launch, status=sweep_records.UNFINISHED)
            previous_log = _recreate_directory(launch.directory)
            self._write_record(run, launch, status=sweep_records.UNFINISHED)
            if previous_log.exists():
                previous_log.replace(launch.directory / sweep_records.PREVIOUS_LOG_FILE)
            initial_mtimes = _read_mtimes(launch.external_paths)
            start = time.monotonic()
            exit_code = launch.run(timeout)
            seconds = time.monotonic() - start
        status = {0: sweep_records.DONE, None: sweep_records.TIMED_OUT}.get(exit_code, sweep_records.FAILED)
        modified_paths = [
            path
            for path, mtime in _read_mtimes(launch.external_paths).items()
            if mtime != initial_mtimes.get(path)
        ]
        if (
            status == sweep_records.DONE
            and modified_paths
            and set(os.listdir(launch.directory)) <= _BOOKKEEPING_FILES
        ):
            raise PerfgroveError(
                f"the run wrote to {modified_paths[0]}, which already existed, and nothing to its run "
                "directory. The next run would overwrite it. "
                f"Write {{folder}}/{modified_paths[0]}, or an absolute path to share it"
            )
        # A file that changed during the run is one of its outputs, unless it is the program itself.
        unchanged = {name for name, _ in file_ids.items() & fingerprints.get_file_ids(files).items()}
        digests = {
            name: digests[name] for name in digests if name in unchanged or name == launch.raw_arguments[0]
        }
        if status == sweep_records.DONE:
            self._digests |= digests
        self._write_record(
            run, launch, status=status, exit_code=exit_code, seconds=round(seconds, 3), files=digests
        )
        return RunOutcome(status, _describe_exit_code(exit_code), seconds, modified_paths)

    def _write_record(self, run: Run, launch: Launch, **outcome: object) -> None:
        command = shlex.join(redact_arguments(launch.arguments))
        record = outcome | run._asdict() | {"ran": command, "recipe": self.plan.recipe}
        write_text(
            launch.directory / sweep_records.RECORD_FILE, json.dumps(record, indent=2) + "\n", inputs=()
        )


def _describe_exit_code(exit_code: int | None) -> str:
    """Return the cause of a failure, or an empty string for success and for a timeout (None)."""
    if not exit_code:
        return ""
    return f"exit code {exit_code}" if exit_code > 0 else signal.strsignal(-exit_code) or "a signal"


def _read_mtimes(paths: list[str]) -> dict[str, int]:
    """Return the mtime of each path; for a directory, the latest mtime of its files."""
    mtimes = {}
    for path in map(Path, paths):
        with contextlib.suppress(OSError):
            files = filter(Path.is_file, path.iterdir() if path.is_dir() else [path])
            mtimes[str(path)] = max((file.stat().st_mtime_ns for file in files), default=0)
    return mtimes


def _recreate_directory(directory: Path) -> Path:
    """Replace the directory with an empty one, and return where its log has been moved, if it had one.

    An undetected orphan keeps the deleted directory as its working directory, and cannot write there.
    """
    directory.mkdir(parents=True, exist_ok=True)
    previous_log = directory.with_name(f".{directory.name}.log")
    entries = list(directory.iterdir())
    # A sweep that is killed while writing the record leaves a hidden temporary file.
    if not (directory / sweep_records.RECORD_FILE).exists() and any(
        not entry.name.endswith(sweep_records.RECORD_FILE) for entry in entries
    ):
        raise PerfgroveError(
            f"{directory} contains files that no sweep created; move them, or choose another --out"
        )
    # The record is deleted last, so that after an interruption the directory is still recognized.
    for entry in sorted(entries, key=lambda entry: entry.name == sweep_records.RECORD_FILE):
        if entry.name == sweep_records.LOG_FILE:
            entry.replace(previous_log)
        elif entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    if not directory.is_symlink():
        directory.rmdir()
        directory.mkdir()
    return previous_log


@contextlib.contextmanager
def _translate_write_errors(directory: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PerfgroveError(f"cannot write in {directory}: {str(error.strerror or error).lower()}") from None


@contextlib.contextmanager
def lock_directory(output_directory: str) -> Iterator[None]:
    """Lock `output_directory` against a second sweep, which would restart the current run."""
    directory = Path(output_directory).expanduser()
    with _translate_write_errors(output_directory):
        directory.mkdir(parents=True, exist_ok=True)
        lock = (directory / SWEEP_LOCK_FILENAME).open("w")
    with lock:
        if not orphans.try_lock(lock):
            raise PerfgroveError(f"another sweep is running in {output_directory}")
        yield
