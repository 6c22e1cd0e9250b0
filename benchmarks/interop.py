"""Compare loading, selection, grouping and statistics with Thicket, and a snapshot with its sources.

python benchmarks/interop.py [--count 1000] [--campaign DIRECTORY]

Thicket needs several minutes for 1,000 profiles. Its queries run with `update_inc_cols=False`, the
fastest option; by default they take far longer.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import thicket
from thicket.query import Query

import perfgrove as pg
from common import measure_min_seconds, write_campaign

METRIC = "Avg time/rank"


def print_comparison(
    label: str, our_seconds: float, peer_seconds: float, peer: str = "Thicket", goal: int = 1
) -> None:
    ratio = peer_seconds / our_seconds
    print(
        f"{label:<34} {our_seconds * 1e3:9.1f} ms   {peer:<8} {peer_seconds * 1e3:10.1f} ms   {ratio:8.1f}x"
        f"   goal {goal}x{'' if ratio >= goal else ', missed'}",
        flush=True,
    )


def time_call(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def build_name_predicate(name: str) -> Callable[[Any], bool]:
    return lambda rows: bool(rows["name"].eq(name).any())


def is_in_library(rows: Any) -> bool:
    return bool(rows["name"].str.startswith("Stream", na=False).any())


def benchmark_selections(gf: pg.GraphFrame, tk: thicket.Thicket) -> None:
    group, kernel = "Stream", "Stream_TRIAD"
    queries: dict[str, tuple[Any, Query]] = {
        "subtree": (group, Query().match(".", build_name_predicate(group)).rel("*")),
        "ending_at": (kernel, Query().match("*").rel(".", build_name_predicate(kernel))),
        "between": (
            ("RAJAPerf", kernel),
            Query()
            .match(".", build_name_predicate("RAJAPerf"))
            .rel("*")
            .rel(".", build_name_predicate(kernel)),
        ),
        "through": (group, Query().match("*").rel(".", build_name_predicate(group)).rel("*")),
        "entry_points": (
            "Stream*",
            Query().match(".", lambda rows: not is_in_library(rows)).rel(".", is_in_library),
        ),
    }
    for keyword, (pattern, query) in queries.items():
        our_seconds = measure_min_seconds(partial(gf.select, **{keyword: pattern}), 5)
        _, peer_seconds = time_call(partial(tk.query, query, update_inc_cols=False))
        print_comparison(f"select({keyword}=)", our_seconds, peer_seconds, goal=100)
    subtree = [{"name": group}, "*"]
    _, peer_seconds = time_call(lambda: tk.query(queries["subtree"][1], update_inc_cols=False))
    print_comparison("pg.query, a subtree", measure_min_seconds(lambda: pg.query(gf, subtree)), peer_seconds)


def benchmark_operations(gf: pg.GraphFrame, tk: thicket.Thicket) -> None:
    variant = gf.runs["variant"].iloc[0]

    def compute_group_means() -> None:
        # `agg` would also join the groups, which fails when their trees differ.
        groups = tk.groupby("variant")
        for group in groups.values():
            groups.aggregate_thicket(group, np.mean)

    def compute_statistics() -> None:
        for name in ("mean", "median", "std", "minimum", "maximum"):
            getattr(thicket.stats, name)(tk, columns=[METRIC])

    pairs: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
        "where": (
            lambda: gf.where(variant=variant),
            lambda: tk.filter_metadata(lambda run: run["variant"] == variant),
        ),
        "groupby": (lambda: dict(gf.groupby("variant")), lambda: tk.groupby("variant")),
        "groupby, then the mean": (
            lambda: gf.groupby("variant").mean(),
            compute_group_means,
        ),
        "mean of one metric": (
            lambda: gf.table(METRIC, by=[], config=[]),
            lambda: thicket.stats.mean(tk, columns=[METRIC]),
        ),
        "median of one metric": (
            lambda: gf.table(METRIC, by=[], config=[], reduce="median"),
            lambda: thicket.stats.median(tk, columns=[METRIC]),
        ),
        "pg.stats, against five statistics": (lambda: pg.stats(gf), compute_statistics),
    }
    for label, (our_function, peer_function) in pairs.items():
        print_comparison(label, measure_min_seconds(our_function), time_call(peer_function)[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000, help="the number of profiles")
    parser.add_argument(
        "--campaign", type=Path, help="a directory of RAJAPerf profiles, instead of synthetic ones"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.campaign:
            files = sorted(map(str, arguments.campaign.rglob("*.cali")))[: arguments.count]
        else:
            files = write_campaign(Path(temporary_directory), arguments.count)
        gf = pg.read(files, progress=False)
        print(f"{len(files):,} profiles, {len(gf.nodes)} nodes, {len(gf.data):,} rows")

        snapshot = Path(temporary_directory, "campaign.grove")
        pg.write(gf, snapshot)
        source_seconds = measure_min_seconds(lambda: pg.read(files, progress=False))
        print_comparison(
            "read a snapshot", measure_min_seconds(lambda: pg.read(snapshot)), source_seconds, "sources", 5
        )
        our_seconds = measure_min_seconds(lambda: pg.to_thicket(pg.read(files, progress=False)))
        tk, peer_seconds = time_call(lambda: thicket.Thicket.from_caliperreader(files, disable_tqdm=True))
        print_comparison("to_thicket(read(files))", our_seconds, peer_seconds, goal=20)
    benchmark_selections(gf, tk)
    benchmark_operations(gf, tk)


if __name__ == "__main__":
    main()
