"""Time `pg.count` on a matrix product: its own processing, and Callgrind, against the native run.

Times are CPU seconds. The processing excludes Python's start-up and imports.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import perfgrove as pg
from common import ROOT
from perfgrove.collect.regions import build_compiler_arguments

PROGRAMS = ROOT / "tests" / "collect" / "programs" / "count"


def get_child_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_row(label: str, command: list[str], **options: object) -> None:
    start = get_child_seconds()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    native_end, processing_start = get_child_seconds(), time.process_time()
    pg.count(command, progress=False, **options)
    processing_seconds, native_seconds = time.process_time() - processing_start, native_end - start
    callgrind_seconds = get_child_seconds() - native_end - native_seconds
    print(
        f"{label:36}{native_seconds:8.2f}{callgrind_seconds:11.1f}{callgrind_seconds / native_seconds:10.0f}"
        f"{processing_seconds:12.2f}{processing_seconds / callgrind_seconds:8.1%}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="512", help="the order of the matrices")
    size = parser.parse_args().size
    os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for name in ("product", "triad"):
            sources = [*build_compiler_arguments(), PROGRAMS / f"{name}.c"]
            subprocess.run(["gcc", "-O2", "-g", "-fopenmp", *sources, "-o", name], check=True)
        product = [str(Path("product").absolute()), size]
        pg.count([product[0], "8"], per="function", progress=False)
        print(f"{'':36}{'native':>8}{'Callgrind':>11}{'slowdown':>10}{'processing':>12}{'ratio':>8}")
        print_row("product, per region", product)
        print_row("product, per function", product, per="function")
        print_row("product, no cache simulation", product, cache_simulation=False)
        print_row("triad, 10,000 calls of a region", ["./triad", "1000", "10000"])


if __name__ == "__main__":
    main()
