"""Compare reading and the first tree with cali-query, Thicket, Hatchet and the import time of pandas."""

from __future__ import annotations

import argparse
import gzip
import shutil
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from common import (
    SAMPLES,
    SUITE_PROFILES,
    measure_min_seconds,
    run_python,
    time_in_subprocess,
    write_campaign,
)

CALI_QUERY = "select count(),sum(avg#inclusive#sum#time.duration) group by path format table"


def benchmark_directory(title: str, directory: Path, *, with_thicket: bool = False) -> None:
    """Time the readers of the .cali files in `directory`. cali-query is timed if it is on PATH."""
    files = sorted(str(path.relative_to(directory)) for path in directory.rglob("*.cali"))
    size = statistics.mean((directory / file).stat().st_size for file in files) / 1000
    print(f"{title}: {len(files):,} files of {size:.0f} kB")
    usages, query_seconds = [], []
    run_query = partial(
        subprocess.run,
        ["cali-query", "-q", CALI_QUERY, *files],
        cwd=directory,
        capture_output=True,
        check=True,
    )
    for _ in range(5):
        usages.append(time_in_subprocess("from perfgrove import read", f"read({str(directory)!r})"))
        if shutil.which("cali-query"):
            query_seconds.append(measure_min_seconds(run_query, 1))
    our_usage = min(usages)
    print(f"  perfgrove {our_usage.seconds:8.3f} s {our_usage.megabytes:6.0f} MB")
    if query_seconds:
        ratio = min(query_seconds) / our_usage.seconds
        print(f"  cali-query{min(query_seconds):8.3f} s             {ratio:.2f} times as long")
    if with_thicket:
        setup = f"import glob, thicket; files = sorted(glob.glob({str(directory / '*/*.cali')!r}))"
        peer = time_in_subprocess(setup, "thicket.Thicket.from_caliperreader(files, disable_tqdm=True)")
        ratio = peer.seconds / our_usage.seconds
        print(f"  Thicket   {peer.seconds:8.3f} s {peer.megabytes:6.0f} MB   {ratio:.0f} times as long")


def benchmark_large_tree(directory: Path) -> None:
    path = directory / "tree.cali"
    path.write_bytes(gzip.decompress((SAMPLES / "large/tree-9331-a.cali.gz").read_bytes()))
    our_usage = min(
        time_in_subprocess("from perfgrove import read", f"str(read({str(path)!r}).tree())") for _ in range(5)
    )
    statement = (
        f"gf = hatchet.GraphFrame.from_caliperreader({str(path)!r}); gf.update_inclusive_columns(); gf.tree()"
    )
    peer = time_in_subprocess("import hatchet", statement)
    print("A tree of 9,331 nodes: read, inclusive times, the default tree")
    print(f"  perfgrove {our_usage.seconds:8.3f} s")
    print(f"  Hatchet   {peer.seconds:8.3f} s   {peer.seconds / our_usage.seconds:.0f} times as long")


def benchmark_startup() -> None:
    small_profile = SAMPLES / "heat/strong/ranks-4.cali"
    pairs = [
        (
            run_python("-m", "perfgrove", "tree", small_profile).seconds,
            run_python("-c", "import pandas").seconds,
        )
        for _ in range(10)
    ]
    our_seconds, pandas_seconds = map(min, zip(*pairs, strict=True))
    print("`perfgrove tree` on one small file")
    ratio = our_seconds / pandas_seconds
    print(f"  perfgrove {our_seconds:8.3f} s   {ratio:.2f} times `import pandas` ({pandas_seconds:.3f} s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--like", type=Path, help="a directory of real RAJAPerf .cali files to vary, instead of the samples"
    )
    parser.add_argument("--campaign", type=Path, help="a directory of .cali files to time as well")
    parser.add_argument("--no-thicket", action="store_true", help="omit Thicket, which takes minutes")
    arguments = parser.parse_args()
    templates = sorted(arguments.like.rglob("*.cali")) if arguments.like else SUITE_PROFILES
    benchmark_startup()
    with tempfile.TemporaryDirectory() as directory:
        benchmark_large_tree(Path(directory))
        for count in (1000, 10_000):
            campaign = Path(directory, str(count))
            write_campaign(campaign, count, templates)
            with_thicket = count == 1000 and not arguments.no_thicket
            benchmark_directory("Synthetic RAJAPerf profiles", campaign, with_thicket=with_thicket)
    if arguments.campaign:
        benchmark_directory(arguments.campaign.name, arguments.campaign)


if __name__ == "__main__":
    main()
