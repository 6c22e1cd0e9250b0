"""`pg.count`: the flops, bytes and instructions of any program, joined with its native times."""

from __future__ import annotations

import datetime
import importlib.util
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from perfgrove.collect.count import sampling
from perfgrove.collect.count.cache_model import build_cache_model
from perfgrove.collect.count.execution import Job, split_launcher
from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.instruction_mix import INSTRUCTIONS, find_class_metrics
from perfgrove.model.metrics import Metric
from perfgrove.model.privacy.ingestion import sanitize_frame
from perfgrove.model.work_metrics import (
    DEVICE,
    FMA_FLOPS,
    HOSTS,
    SIMULATED_LEVELS,
    VECTOR_FLOPS,
    declare_work_metrics,
)
from perfgrove.readers.read import read
from perfgrove.utils.notes import Note
from perfgrove.utils.progress import show_activity
from perfgrove.utils.signatures import validate_options
from perfgrove.utils.text import format_quantity

_MAX_REGION_CALLS = 200_000
_MIN_CACHE_MIB, _MAX_CACHE_MIB = 1 / 16, 1024


@validate_options
def count(
    command: str | Sequence[str | os.PathLike[str]],
    *,
    per: Literal["region", "function"] | None = None,
    cache_simulation: bool = True,
    cache_mib: float | None = None,
    launcher: str | None = None,
    stdin: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
    progress: bool | None = None,
) -> GraphFrame:
    """Count a program's flops, bytes and instructions, without hardware counters.

    The program runs twice: natively for the times, then under Valgrind's Callgrind for the counts, which
    takes 20 to 200 times as long. Requires Linux, Valgrind and the `count` extra.

    Args:
        command: The program and its arguments, which may follow `mpirun`, `mpiexec` or `srun`. A string is
            split into words, without a shell.
        per: Count per region or per function. By default per region, if the program has any.
        cache_simulation: Whether to simulate the caches, for L2 and DRAM bytes. Without, it is much faster.
        cache_mib: The size in MiB of each rank's simulated last-level cache. By default this machine's,
            divided among the ranks that share it.
        launcher: The command that starts the ranks, such as 'mpirun -n 4', if it is not recognised in the
            command.
        stdin: A file for the program's standard input, which is otherwise empty.
        timeout: The limit in seconds of each of the two runs.
        progress: Whether to show the progress. By default it appears in a terminal or notebook.

    Returns:
        One run, with a row per region or function and rank, and the rows of each thread in `threads`.

    Raises:
        PerfgroveError: If an option is invalid, a requirement is missing, the program fails or exceeds
            `timeout`, or it executes an instruction that Valgrind cannot run, such as AVX-512 or SVE.
    """
    _validate_options(per, cache_mib, timeout)
    job = _build_job(command, launcher, stdin, timeout)
    _check_requirements()
    from perfgrove.collect.count.function_counts import count_functions
    from perfgrove.collect.count.region_counts import RECOMPILE_MESSAGE, count_regions

    has_regions = per != "function" and job.contains_text(b"PERFGROVE_REGIONS")
    if has_regions and not job.contains_text(b"PERFGROVE_COUNT"):
        raise PerfgroveError(RECOMPILE_MESSAGE)
    with _create_working_directory(job) as directory, show_activity(progress) as set_activity:
        native_directory, callgrind_directory = Path(directory, "native"), Path(directory, "callgrind")
        set_activity("1/3 Running natively")
        start_time = time.monotonic()
        rank_counts = job.run_natively(native_directory, should_sample=not has_regions and per != "region")
        native_seconds = time.monotonic() - start_time
        timings = (
            None if per == "function" else _read_timings(native_directory, has_regions or per == "region")
        )
        caches = None
        if cache_simulation:
            caches = build_cache_model(max(rank_counts), int(cache_mib * 2**20) if cache_mib else None)

        set_activity(f"2/3 Counting: 20 to 200 times the native {format_quantity(native_seconds, 's')}")
        outputs = job.run_callgrind(
            callgrind_directory, caches.build_options() if caches else [], marks_regions=timings is not None
        )
        set_activity("3/3 Decoding instructions")
        if timings is not None:
            paths, rows, notes = count_regions(outputs, timings, caches)
        else:
            paths, rows, notes = count_functions(outputs, sampling.read_samples(native_directory), caches)
            if not any(native_directory.glob("samples.*")):
                notes.append(sampling.build_no_samples_note())
    run = {
        "source": os.path.basename(job.program[0]),
        "command": shlex.join(job.program),
        "date": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="microseconds"),
        "ranks": max(sum(rank_counts), int(rows["rank"].max()) + 1),
        "threads": int(rows[rows[INSTRUCTIONS] > 0].groupby("rank")["thread"].nunique().max()),
        DEVICE: "cpu",
        HOSTS: len(rank_counts),
    }
    if caches:
        run[SIMULATED_LEVELS] = "L2, DRAM"
        notes.insert(0, caches.build_note())
    return _build_count_frame(paths, rows, run, notes)


def _validate_options(per: str | None, cache_mib: float | None, timeout: float | None) -> None:
    if per not in (None, "region", "function"):
        raise build_unknown_name_error("value of `per`", per, ("region", "function"))
    if cache_mib is not None and not _MIN_CACHE_MIB <= cache_mib <= _MAX_CACHE_MIB:
        raise PerfgroveError(
            f"cache_mib must be from {_MIN_CACHE_MIB} to {_MAX_CACHE_MIB}, not {cache_mib:g}"
        )
    if timeout is not None and not timeout > 0:
        raise PerfgroveError(f"timeout must be above 0 seconds, not {timeout:g}")


def _split_words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else list(map(str, command))
    except ValueError as error:
        raise PerfgroveError(f"cannot split {command!r} into words: {str(error).lower()}") from None


def _build_job(
    command: str | Sequence[str | os.PathLike[str]],
    launcher: str | None,
    stdin: str | os.PathLike[str] | None,
    timeout: float | None,
) -> Job:
    if not (words := _split_words(command)):
        raise PerfgroveError("there is no command to count")
    if stdin is not None and not (os.path.isfile(stdin) and os.access(stdin, os.R_OK)):
        raise PerfgroveError(f"stdin must be a readable file, since the program runs twice; {stdin} is not")
    launcher_words, program = (_split_words(launcher), words) if launcher else split_launcher(words)
    job = Job(launcher_words, program, os.fspath(stdin or os.devnull), timeout)
    job.check_programs()
    return job


def _check_requirements() -> None:
    if not shutil.which("valgrind"):
        raise PerfgroveError(
            "counting needs Valgrind on Linux, and `valgrind` is not on the PATH. Install it with "
            "`apt install valgrind`, `dnf install valgrind` or `conda install -c conda-forge valgrind`"
        )
    if not all(map(importlib.util.find_spec, ("capstone", "elftools"))):
        raise PerfgroveError('counting needs capstone and pyelftools: pip install ".[count]"')


def _create_working_directory(job: Job) -> tempfile.TemporaryDirectory[str]:
    """Ranks on other hosts cannot write to this host's temporary directory, so they use the current one."""
    parent = os.getcwd() if job.launcher else tempfile.gettempdir()
    try:
        return tempfile.TemporaryDirectory(prefix=".perfgrove-count-", dir=parent)
    except OSError as error:
        raise PerfgroveError(
            f"cannot create a working directory in {parent}: {str(error.strerror).lower()}"
        ) from None


def _read_timings(directory: Path, is_required: bool) -> GraphFrame | None:
    """Return the region tables of the native run, or None if it wrote none."""
    tables = [path for path in sorted(directory.glob("regions/*.csv")) if path.read_bytes().count(b"\n") > 1]
    if not tables:
        if is_required:
            raise PerfgroveError(
                "the program recorded no region. Add the calls of roofline_events.h, or count per function"
            )
        return None
    timings = read(tables)
    if (call_count := timings.data.groupby("rank")["calls"].sum().max()) > _MAX_REGION_CALLS:
        raise PerfgroveError(
            f"the program enters regions {call_count:,.0f} times, and at most {_MAX_REGION_CALLS:,} per rank "
            "can be counted. Move the regions out of the inner loops, or count per function"
        )
    return timings


def _build_count_frame(
    paths: PathInterner, rows: pd.DataFrame, run: Mapping[str, Any], notes: list[Note]
) -> GraphFrame:
    columns = {str(name): column.to_numpy(float) for name, column in rows.items()}
    metrics = [
        *declare_work_metrics(columns),
        *(Metric(name, "count") for name in (INSTRUCTIONS, *find_class_metrics(columns))),
        *(Metric(name, "flop") for name in (VECTOR_FLOPS, FMA_FLOPS)),
    ]
    gf = build_frame(paths, columns, [run], metrics, notes)
    return sanitize_frame(gf.derive(**{"vector share": f"`{VECTOR_FLOPS}` / flops"}, unit="%"))
