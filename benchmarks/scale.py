"""Time and peak memory of reading a campaign, in one process and on the cores allowed, at two sizes.

The profiles are synthetic variations of real ones. The memory is that of the reader and its workers
together, and is sampled from /proc, so this needs Linux.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import SUITE_PROFILES, write_campaign

READ_SCRIPT = """
import sys, time
from perfgrove import read
start, used = time.perf_counter(), time.process_time()
runs = len(read(sys.argv[1:]).runs)
print(runs, time.perf_counter() - start, time.process_time() - used)
"""


def read_memory_gigabytes(pid: int, field: str) -> float:
    with contextlib.suppress(OSError, IndexError):
        return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e9
    return 0.0


def list_child_pids(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    return []


def measure_read(directories: list[Path], processes: str) -> tuple[int, float, float, float, int]:
    """Return the run count, wall seconds, the parent's CPU seconds, peak GB and peak process count."""
    environment = os.environ | {"PERFGROVE_PROCESSES": processes}
    peak_gigabytes, max_processes = 0.0, 1
    with subprocess.Popen(
        [sys.executable, "-c", READ_SCRIPT, *directories], env=environment, stdout=subprocess.PIPE
    ) as reader:
        while reader.poll() is None:
            pids = [reader.pid, *list_child_pids(reader.pid)]
            peak_gigabytes = max(
                peak_gigabytes,
                sum(read_memory_gigabytes(pid, "VmRSS") for pid in pids),
                read_memory_gigabytes(reader.pid, "VmHWM"),
            )
            max_processes = max(max_processes, len(pids))
            time.sleep(0.05)
        run_count, wall_seconds, cpu_seconds = reader.communicate()[0].split()
    return int(run_count), float(wall_seconds), float(cpu_seconds), peak_gigabytes, max_processes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100_000, help="profiles in the larger read")
    parser.add_argument(
        "--like", type=Path, help="a directory of RAJAPerf profiles to vary, instead of the samples"
    )
    parser.add_argument("--directory", type=Path, help="the campaign's directory; it is generated if absent")
    arguments = parser.parse_args()
    templates = sorted(arguments.like.rglob("*.cali")) if arguments.like else SUITE_PROFILES
    with tempfile.TemporaryDirectory() as temporary_directory:
        campaign = arguments.directory or Path(temporary_directory) / "campaign"
        if not campaign.exists():
            write_campaign(campaign, arguments.count, templates)
        batch_directories = sorted(campaign.iterdir())[: arguments.count // 100]
        print(" profiles processes  seconds  own CPU  ms each  peak GB  speed-up")
        for directories in (batch_directories[: max(1, len(batch_directories) // 10)], batch_directories):
            serial_seconds = None
            for processes in ("1", ""):
                run_count, wall_seconds, cpu_seconds, peak_gigabytes, max_processes = measure_read(
                    directories, processes
                )
                serial_seconds = serial_seconds or wall_seconds
                columns = (
                    f"{wall_seconds:9.1f}{cpu_seconds:9.1f}{1000 * wall_seconds / run_count:9.2f}"
                    f"{peak_gigabytes:9.2f}{serial_seconds / wall_seconds:10.2f}"
                )
                print(f"{run_count:9,}{max_processes:10}{columns}", flush=True)


if __name__ == "__main__":
    main()
