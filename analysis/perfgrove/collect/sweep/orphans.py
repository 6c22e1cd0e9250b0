"""Programs that outlived a killed sweep, and could overwrite the output of the rerun."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO

from perfgrove.errors import PerfgroveError
from perfgrove.readers.sweep_records import LOG_FILE, RUN_DIRECTORY_VARIABLE

_EXIT_TIMEOUT_SECONDS = 5.0


def try_lock(file: IO[bytes] | IO[str]) -> bool:
    """Lock the open file, and return False if another process holds the lock."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Parallel file systems are often mounted without locks.
    return True


def terminate_orphans(run_directories: Collection[Path]) -> int:
    """Terminate the processes that a sweep started for these runs, and return their number."""
    terminated: set[int] = set()
    # SIGTERM first, so that a launcher can terminate its ranks on other nodes.
    for signal_number in (signal.SIGTERM, signal.SIGKILL) if run_directories else ():
        signalled: set[int] = set()
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while (pids := _find_processes(run_directories)) and time.monotonic() < deadline:
            for pid in pids - signalled:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal_number)
            signalled |= pids
            time.sleep(0.05)
        terminated |= signalled
    return len(terminated)


def _find_processes(run_directories: Collection[Path]) -> set[int]:
    """Match the variable that every process of a run inherits. A recorded PID could have been reused."""
    markers = {os.fsencode(f"{RUN_DIRECTORY_VARIABLE}={directory}") for directory in run_directories}
    pids = set()
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if not markers.isdisjoint((entry / "environ").read_bytes().split(b"\0")):
                pids.add(int(entry.name))
    return pids - {os.getpid()}


def check_no_orphan(run_directory: Path) -> None:
    """Detect an orphan on another host, or without /proc, by the lock that it inherited on its log."""
    with contextlib.suppress(FileNotFoundError), (run_directory / LOG_FILE).open("rb+") as log:
        if not try_lock(log):
            raise PerfgroveError(
                f"the program of an earlier sweep is still running in {run_directory}, possibly on another "
                "host, and would overwrite the rerun. Terminate it or wait for it, then resume"
            )
