"""`pg.append`: a history is a directory with one immutable snapshot per run, named by its content."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.design.key_names import ARGUMENT_PREFIX, DIRECTORY, HOST_GROUP, INSTRUMENTATION
from perfgrove.model.design.roles import declare_role
from perfgrove.model.design.values import format_value
from perfgrove.model.graphframe import GraphFrame, validate_frames
from perfgrove.model.metadata import APPENDED
from perfgrove.model.operations.selection import filter_runs
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.model.run_identity import FILE_KEYS, get_time_metrics
from perfgrove.readers.add_metadata import add_metadata
from perfgrove.readers.read import read
from perfgrove.utils.files import Source
from perfgrove.writers.snapshot import write_snapshot

_DIGEST_LENGTH = 20


def append(
    gf: GraphFrame | Source, directory: str | os.PathLike[str], *, metadata: Mapping[str, Any] | None = None
) -> list[Path]:
    """Add runs to a history: a directory of snapshots that `read`, `check` and `history` take.

    Each run becomes one file, written atomically and never changed, so concurrent and killed jobs lose
    nothing. A run that the history already has, with the same metadata, is skipped.

    Args:
        gf: The runs, as a GraphFrame or paths.
        directory: The history. It is created if necessary.
        metadata: Keys to add to the runs, such as `{"commit": "3f2a9c1"}`.

    Returns:
        The paths of the new files, one for each run that was added.

    Raises:
        ReadError: A profile cannot be read.
        PerfgroveError: `directory` cannot be written, or `metadata` is invalid or is given for runs
            that come from a history.
    """
    if isinstance(gf, str | os.PathLike | list | tuple):
        gf = read(gf)
    validate_frames(gf)
    assert isinstance(gf, GraphFrame)
    if metadata:
        if APPENDED in gf.runs:
            raise PerfgroveError(
                "some of these runs come from a history, and would be added again with the new metadata. "
                "Give only the paths of the new runs"
            )
        gf = add_metadata(gf, metadata)
    history_directory = Path(directory).expanduser()
    try:
        history_directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else str(error.strerror).lower()
        raise PerfgroveError(f"cannot append to {directory}: {cause}") from None

    gf, new_paths = _prepare_runs(gf), []
    names: set[str] = set()
    for index in range(len(gf.runs)):
        run = filter_runs(gf, np.arange(len(gf.runs)) == index)
        stem = _build_file_stem(run)
        # Separate runs can be equal, if their timer is coarse or they hold only counts.
        name = next(
            name
            for copy in range(len(names) + 1)
            if (name := f"{stem}{f'-{copy}' * (copy > 0)}") not in names
        )
        names.add(name)
        if not (path := history_directory / f"{name}.grove").exists():
            write_snapshot(run, path)
            new_paths.append(path)
    return new_paths


def _prepare_runs(gf: GraphFrame) -> GraphFrame:
    """Return `gf` with the time of appending, and without what describes only this set of runs."""
    roles = {key: role for key, role in gf.role_assignments.items() if role.origin == "declared"}
    inferred_keys = [
        key for key, role in gf.role_assignments.items() if _is_implied_key(key) and key not in roles
    ]
    if DIRECTORY in inferred_keys and gf.role_assignments[DIRECTORY].origin != "measured":
        inferred_keys.remove(DIRECTORY)
    now = pd.Series(pd.Timestamp.now("UTC").tz_localize(None), gf.runs.index, "datetime64[ns]")
    appended = gf.runs[APPENDED].fillna(now) if APPENDED in gf.runs else now
    return replace(
        gf,
        runs=gf.runs.drop(columns=inferred_keys, errors="ignore").assign(**{APPENDED: appended}),
        notes=(),
        role_assignments={**roles, APPENDED: declare_role("provenance", "the time of appending")},
    )


def _is_implied_key(key: str) -> bool:
    """Return whether reading adds `key` only where it varies, and so adds it again to a history."""
    return key in (DIRECTORY, HOST_GROUP, INSTRUMENTATION) or key.startswith(ARGUMENT_PREFIX)


def _build_file_stem(run: GraphFrame) -> str:
    """Return the date and a digest of the single run `run`, whatever its path and the runs read with it."""
    metadata = run.runs.drop(columns=[*FILE_KEYS, APPENDED], errors="ignore").iloc[0].dropna()
    document = sorted((str(key), format_value(value)) for key, value in metadata.items())
    digest = hashlib.sha256(json.dumps(document).encode())
    paths = run.paths[run.data["node"].to_numpy()]
    ranks = get_rank_numbers(run.data).astype("<i8")
    order = np.lexsort((ranks, np.argsort(np.argsort(run.paths))[run.data["node"].to_numpy()]))
    digest.update(json.dumps(paths[order].tolist()).encode() + ranks[order].tobytes())
    for name in sorted(get_time_metrics(run) or run.metrics.index):
        values = run.data[name].to_numpy(float)[order]
        if not np.isnan(values).all():
            # The last bits of a derived value depend on the order of the nodes.
            digest.update(name.encode() + np.nan_to_num(values, nan=-1).astype("<f4").tobytes())
    date = metadata.get("date")
    prefix = f"{date:%Y%m%d-%H%M%S}-" if isinstance(date, pd.Timestamp) else ""
    return prefix + digest.hexdigest()[:_DIGEST_LENGTH]
