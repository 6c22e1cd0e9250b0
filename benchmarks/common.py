"""Shared benchmark utilities: timing, peak memory, and synthetic campaigns derived from real profiles."""

from __future__ import annotations

import os
import random
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "sample_data"
SUITE_PROFILES = sorted((SAMPLES / "rajaperf" / "suite").glob("*-default.cali"))


def measure_min_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the minimum wall time of `repeats` calls, which is the least affected by other load."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run_python(*arguments: object, python: str = sys.executable) -> ResourceUsage:
    """Run Python in a subprocess, and return its wall time, peak memory and output."""
    start = time.perf_counter()
    command = [python, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1, 3) or "Traceback" in output:
        raise RuntimeError(f"{command} failed:\n{output[-2000:]}")
    return ResourceUsage(
        time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), output
    )


def time_in_subprocess(setup: str, statement: str, python: str = sys.executable) -> ResourceUsage:
    """Return the time of `statement`, which runs after `setup`, and the peak memory of the process."""
    lines = [
        "import time",
        setup,
        "_start = time.perf_counter()",
        statement,
        "print('', time.perf_counter() - _start)",
    ]
    usage = run_python("-c", "\n".join(lines), python=python)
    return usage._replace(seconds=float(usage.output.split()[-1]))


def write_campaign(
    directory: Path,
    count: int,
    templates: Sequence[Path] = SUITE_PROFILES,
    seed: int = 0,
    drop_kernels: bool = True,
) -> list[str]:
    """Write distinct synthetic RAJAPerf profiles: real ones with other times, kernels and dates."""
    rng = random.Random(seed)
    parsed_templates = [_ProfileTemplate(template.read_text()) for template in templates]
    paths = []
    for run_index in range(count):
        path = directory / f"{run_index // 100:04d}" / f"synthetic-{run_index:06d}.cali"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            parsed_templates[run_index % len(parsed_templates)].generate_variation(
                rng, run_index, drop_kernels
            )
        )
        paths.append(str(path))
    return paths


class _ProfileTemplate:
    """A RAJAPerf profile, parsed once so that variations of it are generated quickly."""

    def __init__(self, text: str) -> None:
        self.lines = text.splitlines(keepends=True)
        time_attributes = set(re.findall(r"id=(\d+),attr=8,data=(?!avg\.count)[^,]*time\.duration", text))
        kernels = re.findall(
            r"id=(\d+),attr=\d+,data=(?:Basic|Lcals|Polybench|Stream|Apps|Algorithm|Comm)_\w+,", text
        )
        self.kernel_of_line: dict[int, str] = {}
        self.records: dict[int, tuple[str, list[str], list[int]]] = {}
        for line_index, line in enumerate(self.lines):
            if record := re.match(r"(__rec=ctx,(?:ref=([\d=]+),)?attr=([\d=]+),data=)(.*)", line):
                time_fields = [
                    field_index
                    for field_index, attribute in enumerate(record[3].split("="))
                    if attribute in time_attributes
                ]
                self.records[line_index] = (record[1], record[4].split("="), time_fields)
            ids = (record[2] or "").split("=") if record else re.findall(r"^__rec=node,id=(\d+)", line)
            for kernel in set(ids) & set(kernels):
                self.kernel_of_line[line_index] = kernel
        self.kernels = kernels
        (launchdate,) = re.findall(r"id=(\d+),attr=8,data=launchdate,", text)
        self.date_line = next(
            line_index for line_index, line in enumerate(self.lines) if f",attr={launchdate},data=" in line
        )

    def generate_variation(self, rng: random.Random, run_index: int, drop_kernels: bool) -> str:
        dropped = set(rng.sample(self.kernels, rng.randrange(len(self.kernels) // 8 + 1) * drop_kernels))
        run_factor = rng.uniform(0.95, 1.05)
        lines = []
        for line_index, line in enumerate(self.lines):
            if self.kernel_of_line.get(line_index) in dropped:
                continue
            if line_index in self.records:
                prefix, values, time_fields = self.records[line_index]
                # Kernel times only decrease relative to their group, so that inclusive times stay consistent.
                factor = run_factor * (rng.uniform(0.9, 1.0) if line_index in self.kernel_of_line else 1)
                values = list(values)
                for field_index in time_fields:
                    values[field_index] = f"{float(values[field_index]) * factor:.6g}"
                line = f"{prefix}{'='.join(values)}\n"
            elif line_index == self.date_line:
                line = re.sub(r"data=\d+", f"data={1_700_000_000 + 60 * run_index}", line)
            lines.append(line)
        return "".join(lines)
