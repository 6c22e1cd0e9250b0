"""Compare the measured roofs with likwid-bench on the same working sets. Run it on an idle machine.

The two tools take turns, so that both meet the same load from other virtual machines. Each value is the
maximum over the rounds and, for likwid, over the kernels with our access patterns.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import perfgrove as pg
from perfgrove.collect.roofs import topology
from perfgrove.model.roofs import MEMORY, Roof
from perfgrove.utils.cpu_count import get_allowed_cpus

SECONDS_PER_RUN = 0.02
TRIAL_SECONDS_PER_ROUND = 2
PEAK_BYTES = 16_000


def select_likwid_kernels(*patterns: str) -> list[str]:
    """Return likwid's kernel for each pattern, with the widest instruction set that the CPU supports."""
    available = re.findall(
        r"^(\w+) - ", subprocess.check_output(["likwid-bench", "-a"], text=True), re.MULTILINE
    )
    flags = set(Path("/proc/cpuinfo").read_text().split())
    instruction_sets = [
        name for flag, name in (("avx512f", "avx512"), ("avx", "avx"), ("sve", "sve")) if flag in flags
    ]
    suffixes = [f"_{name}{fused}" for name in instruction_sets for fused in ("_fma", "")] + [""]
    kernels = (
        next((pattern + suffix for suffix in suffixes if pattern + suffix in available), None)
        for pattern in patterns
    )
    return [kernel for kernel in kernels if kernel]


def run_likwid_bench(roof: Roof) -> tuple[float, str]:
    threads = roof.threads or 1
    if roof.kind == MEMORY:
        caches = topology.read_cache_sizes(topology.order_cpus_by_core(get_allowed_cpus())[:threads])
        (bytes_per_thread,) = (
            level.bytes_per_thread
            for level in topology.plan_memory_levels(caches, threads)
            if level.name == roof.of
        )
        kernels = select_likwid_kernels(
            "load", "update", "daxpy", *(["copy_mem"] if roof.capacity is None else [])
        )
        work_per_byte, output_key = 1, "MByte/s"
    else:
        bytes_per_thread, kernels = (
            PEAK_BYTES,
            select_likwid_kernels("peakflops" if roof.of == "fp64" else "peakflops_sp"),
        )
        work_per_byte, output_key = 4, "MFlops/s"
    size = bytes_per_thread * threads
    iterations = max(1, round(SECONDS_PER_RUN * roof.rate * 1e9 / (size * work_per_byte)))
    results = []
    for kernel in kernels:
        command = ["likwid-bench", "-t", kernel, "-W", f"N:{size // 1000}kB:{threads}", "-i", str(iterations)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        results.append(
            (float(re.findall(rf"^{output_key}:\s*(\S+)", output, re.MULTILINE)[0]) / 1000, kernel)
        )
    return max(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="each takes about a minute")
    rounds = parser.parse_args().rounds
    if not shutil.which("likwid-bench"):
        sys.exit("this benchmark needs likwid-bench (Debian: apt install likwid)")
    rates: dict[Roof, float] = {}
    peer_results: dict[Roof, tuple[float, str]] = {}
    for _ in range(rounds):
        roofs = pg.measure_roofs(seconds=TRIAL_SECONDS_PER_ROUND)
        for roof in roofs.roofs:
            if not roof.instructions:
                key = roof._replace(rate=0)
                rates[key] = max(rates.get(key, 0), roof.rate)
                peer_results[key] = max(peer_results.get(key, (0, "")), run_likwid_bench(roof))
        for note in roofs.notes:
            print(note, file=sys.stderr)
    print(f"{roofs.machine}: best of {rounds} rounds")
    print(f"{'roof':6}{'threads':>8}{'perfgrove':>11}{'likwid':>9}  {'unit':9}{'ratio':>6}  likwid's kernel")
    for roof, rate in rates.items():
        peer_rate, kernel = peer_results[roof]
        columns = f"{rate:11.1f}{peer_rate:9.1f}  {roof.unit:9}{rate / peer_rate:6.2f}"
        print(f"{roof.label:6}{roof.threads:8}{columns}  {kernel}")


if __name__ == "__main__":
    main()
