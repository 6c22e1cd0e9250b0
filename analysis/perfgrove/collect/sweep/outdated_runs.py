"""Find the finished runs of a sweep whose program or input files have changed since."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from perfgrove.collect.sweep import fingerprints
from perfgrove.collect.sweep.launch import Launch
from perfgrove.collect.sweep.plan import Run
from perfgrove.readers.sweep_records import RECORD_FILE, RunRecord
from perfgrove.utils.files import read_json


@dataclass
class Verification:
    """The result of comparing the recorded digests of finished runs with the current files.

    Attributes:
        outdated_runs: The runs that recorded a different digest for some file.
        changed_names: Those files, as the command names them.
        digests: The digests on which the other runs agree.
        unverified_count: The number of runs without digests that are older than one of their files.
    """

    outdated_runs: list[Run] = field(default_factory=list)
    changed_names: set[str] = field(default_factory=set)
    digests: dict[str, str] = field(default_factory=dict)
    unverified_count: int = 0


def verify_runs(records: Iterable[RunRecord], build_launch: Callable[[Run], Launch]) -> Verification:
    verification = Verification()
    current_by_command: dict[tuple[str, ...], tuple[dict[str, str], dict[str, str]]] = {}
    for record in records:
        run, record_path = Run(record.parameters, record.repeat), os.path.join(record.directory, RECORD_FILE)
        launch = build_launch(run)
        command = tuple(argument.replace(str(launch.directory), "") for argument in launch.raw_arguments)
        if command not in current_by_command:
            files = fingerprints.find_run_files(launch)
            current_by_command[command] = files, fingerprints.compute_digests(files)
        files, digests = current_by_command[command]
        if not isinstance(recorded := read_json(record_path).get("files"), dict):
            # Version 0.1.0 recorded no digests. An mtime is no proof, because copying changes it too.
            finish_time = os.path.getmtime(record_path)
            verification.unverified_count += any(
                os.path.getmtime(path) > finish_time for path in files.values()
            )
        elif names := find_changed_files(recorded, digests):
            verification.changed_names.update(names)
            verification.outdated_runs.append(run)
        else:
            verification.digests |= {name: digests[name] for name in recorded.keys() & digests.keys()}
    return verification


def find_changed_files(recorded: dict[str, str], current: dict[str, str]) -> list[str]:
    return [name for name, digest in recorded.items() if current.get(name, digest) != digest]
