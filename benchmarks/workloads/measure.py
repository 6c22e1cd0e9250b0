"""Measure the time and memory of a job in child processes."""

from __future__ import annotations

import contextlib
import gc
import io
import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import perfgrove as pg
from common import ROOT
from roofline import ROOFS
from workloads.jobs import WARMUP_PERCENT, Call, Job

SIZE_PERCENTS = (100, 1000)
"""The measured input sizes, in percent of the base size."""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


class Row(NamedTuple):
    """The cost of a job at each size. A peer is timed at the base size only."""

    job: Job
    python: Sequence[Cost] = ()
    command: Sequence[Cost] = ()
    peer: Sequence[Cost] = ()


def measure_job(job: Job, root: Path) -> Row:
    warmup_path, *paths = _run_forked(
        lambda: [create_input(job, root, percent) for percent in (WARMUP_PERCENT, *SIZE_PERCENTS)]
    )
    paths = paths if job.input else paths[:1]
    return Row(
        job,
        _run_forked(lambda: _time_calls(job.python, warmup_path, paths)) if job.python else (),
        [_time_command(build_arguments(job, path)) for path in paths] if job.command else (),
        _run_forked(lambda: _time_calls(job.peer[1], warmup_path, paths[:1])) if job.peer else (),
    )


def create_input(job: Job, root: Path, percent: int) -> Path:
    return job.input.create_at_percent(root, percent) if job.input else root


def build_arguments(job: Job, path: Path) -> list[str]:
    return [argument.format(path) for argument in shlex.split(job.command)]


@contextlib.contextmanager
def enter_temporary_directory() -> Iterator[None]:
    """Change to a temporary directory that contains roofs.toml and receives the jobs' output."""
    original_directory = Path.cwd()
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        try:
            pg.write(ROOFS, "roofs.toml")
            yield
        finally:
            os.chdir(original_directory)


def _run_forked(function: Callable[[], Any]) -> Any:
    """Call `function` in a forked process, which inherits the imports and discards its caches on exit."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=lambda: sender.send(function()))
    process.start()
    sender.close()
    try:
        return receiver.recv()
    except EOFError:
        raise RuntimeError("the child process exited without a result") from None
    finally:
        process.join()


def _get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def _get_cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _time_calls(call: Call, warmup_path: Path, paths: Sequence[Path]) -> list[Cost]:
    """Time one call per path, on a fresh input, because a second call would hit caches."""
    warnings.simplefilter("ignore")
    costs = []
    with enter_temporary_directory(), contextlib.redirect_stdout(io.StringIO()):
        call.function(call.prepare(warmup_path))
        initial_megabytes = _get_peak_megabytes()
        for path in paths:
            argument = call.prepare(path)
            gc.freeze()  # Exclude the objects of imported peer libraries from garbage collection.
            start, cpu_start = time.perf_counter(), _get_cpu_seconds()
            call.function(argument)
            costs.append(
                Cost(
                    time.perf_counter() - start,
                    _get_cpu_seconds() - cpu_start,
                    _get_peak_megabytes() - initial_megabytes,
                )
            )
            del argument
    return costs


def _time_command(command_arguments: Sequence[str]) -> Cost:
    python_path = os.pathsep.join([str(ROOT / "benchmarks"), str(Path(pg.__file__).parents[1])])
    with enter_temporary_directory():
        result = subprocess.run(
            [sys.executable, "-m", "workloads.launch", "-m", "perfgrove", *command_arguments],
            env=os.environ | {"PYTHONPATH": python_path},
            capture_output=True,
            text=True,
        )
    if result.returncode:
        raise RuntimeError(result.stderr.strip())
    return Cost(*map(float, result.stdout.split()))
