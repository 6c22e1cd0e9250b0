"""Time and peak memory of studies and filtered reads on a directory of snapshots, at two sizes.

The runs are synthetic: 10,000 variations of real RAJAPerf profiles, stored again with other times and dates
in each partition. Every partition has runs of every configuration, which is the worst case for a study.
"""

from __future__ import annotations

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import perfgrove as pg
from common import time_in_subprocess, write_campaign

PARTITION_RUNS = 10_000
SELECTED_RUNS = 1000
_CASE_COUNT = 49


def write_partitions(gf: pg.GraphFrame, directory: Path, count: int) -> None:
    directory.mkdir()
    time_metrics = gf.metrics.index[gf.metrics["unit"] == "s"]
    for partition in range(count):
        index = partition * PARTITION_RUNS + np.arange(PARTITION_RUNS)
        factors = np.random.default_rng(partition).lognormal(0, 0.01, PARTITION_RUNS)[gf.data["run"]]
        runs = gf.runs.assign(
            source=[f"synthetic/{number:07d}.cali" for number in index],
            date=gf.runs["date"].iloc[0] + pd.to_timedelta(index, "min"),
            case=index % _CASE_COUNT,
            pipeline_id=index // SELECTED_RUNS,
            seed=index % 1000,
        )
        data = gf.data.assign(**{name: gf.data[name] * factors for name in time_metrics})
        part = dataclasses.replace(gf, runs=runs, data=data, role_assignments={})
        pg.write(part, directory / f"part-{partition:05d}.grove")


def print_row(name: str, statement: str, repeats: int = 1) -> None:
    setup = "from perfgrove import compare, hotspots, read, scan, stats"
    usage = min(time_in_subprocess(setup, statement) for _ in range(repeats))
    print(f"  {name:<52}{usage.seconds:8.2f} s {usage.megabytes / 1000:6.2f} GB", flush=True)


def run_benchmarks(root: Path, run_count: int) -> None:
    profiles, partitions = root / "profiles", root / "partitions"
    if not partitions.exists():
        write_campaign(profiles, PARTITION_RUNS)
        write_partitions(pg.read(profiles), partitions, run_count // PARTITION_RUNS)
    paths = sorted(map(str, partitions.iterdir()))
    for count in (len(paths) // 10, len(paths)):
        source = f"scan({paths[:count]!r})"
        print(f"{count * PARTITION_RUNS:,} runs in {count} snapshots")
        for name, options in (("stats", ""), ("hotspots", ""), ("compare", ", by='variant'")):
            print_row(name, f"{name}({source}{options})")
    directory = repr(str(partitions))
    print(f"{SELECTED_RUNS:,} runs")
    print_row("consecutive ones, selected from all", f"read({directory}, where='pipeline_id == 55')", 3)
    print_row("scattered ones, selected from all", f"read({directory}, where='seed == 7')")
    print_row("scattered ones, one metric", f"read({directory}, where='seed == 7', metrics='time')")
    print_row("read alone, from their profiles", f"read({str(profiles / '000?')!r})", 3)
    pg.write(pg.read(partitions, where="pipeline_id == 55"), root / "alone.grove")
    print_row("read alone, from one snapshot", f"read({str(root / 'alone.grove')!r})", 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000, help="runs in the larger directory")
    parser.add_argument("--directory", type=Path, help="where to keep the input; it is generated if absent")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks(arguments.directory or Path(temporary_directory), arguments.count)


if __name__ == "__main__":
    main()
