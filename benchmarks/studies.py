"""Time every study on a large campaign relative to reading it, and `imbalance` relative to pandas."""

from __future__ import annotations

import argparse
import dataclasses
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import perfgrove as pg
from common import measure_min_seconds, write_campaign
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.metrics import Metric, build_metric_table
from perfgrove.studies.common.pipeline_slots import TOP_LEVEL_CATEGORIES

STUDIES: dict[str, Callable[[pg.GraphFrame], object]] = {
    "design": pg.design,
    "hotspots": pg.hotspots,
    "compare": partial(pg.compare, by="variant"),
    "stats": pg.stats,
    "overhead": pg.overhead,
    "tunings": pg.tunings,
    "rates": pg.rates,
    "imbalance": pg.imbalance,
    "scaling": partial(pg.scaling, kind="weak"),
    "topdown": pg.topdown,
    "portability": partial(pg.portability, over="variant"),
    "saturation": partial(pg.saturation, over="ranks"),
    "clusters": pg.clusters,
    "join": lambda gf: pg.join(gf, gf),
}


def add_sweep_metadata(gf: pg.GraphFrame, size_count: int) -> pg.GraphFrame:
    """Add synthetic tunings, rank counts, sizes and counters to `gf`, so that every study applies."""
    run_index = gf.runs.groupby("variant").cumcount().to_numpy()
    runs = gf.runs.assign(
        tuning=np.array(["block_128", "block_256", "block_512"], object)[run_index % 3],
        ranks=2 << run_index // 3 % 5,
        problem_size=1000 * (1 + run_index // 15 % size_count),
    )
    fractions = np.random.default_rng(0).dirichlet(np.ones(len(TOP_LEVEL_CATEGORIES)), len(gf.data))
    return dataclasses.replace(
        gf,
        runs=runs,
        data=gf.data.assign(**dict(zip(TOP_LEVEL_CATEGORIES, fractions.T, strict=True))),
        metrics=pd.concat(
            [gf.metrics, build_metric_table(Metric(name, merge="constant") for name in TOP_LEVEL_CATEGORIES)]
        ),
    )


def benchmark_studies(count: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_campaign(Path(directory), count)
        read_seconds = measure_min_seconds(lambda: pg.read(directory), 2)
        gf = pg.read(directory)
    target = max(read_seconds / 10, 0.1)
    print(f"{count:,} synthetic RAJAPerf profiles, read in {read_seconds:.2f} s. Target: {target:.2f} s")
    campaigns = {
        "90 configurations": add_sweep_metadata(gf, 1),
        "no two runs alike": add_sweep_metadata(gf, count),
    }
    print(f"{'':12}" + "".join(f"{label:>30}" for label in campaigns))
    for name, study in (STUDIES | {"models": lambda gf: pg.scaling(gf, kind="weak").models}).items():
        times = [measure_min_seconds(partial(study, sweep)) for sweep in campaigns.values()]
        print(
            f"  {name:10}"
            + "".join(f"{time:9.3f} s {time / read_seconds:6.1%} of reading " for time in times)
        )


def benchmark_imbalance(rank_count: int, node_count: int) -> None:
    rng, paths = np.random.default_rng(0), PathInterner()
    for node in range(node_count):
        paths.add_child((node - 1) // 4, f"MPI_Wait{node}" if node % 10 == 9 else f"region{node}")
    rank, node = np.divmod(np.arange(rank_count * node_count), node_count)
    rows = {"node": node, "rank": rank, "time": rng.gamma(20, size=len(node))}
    gf = build_frame(paths, rows, [{"source": "synthetic"}])
    our_seconds = measure_min_seconds(lambda: pg.imbalance(gf), 5)
    pandas_seconds = measure_min_seconds(
        lambda: [gf.data.groupby("node")["time"].agg(aggregation) for aggregation in ("mean", "idxmax")], 5
    )
    print(f"Imbalance on {rank_count:,} synthetic ranks by {node_count:,} nodes")
    print(f"  perfgrove              {our_seconds:8.3f} s   {our_seconds / pandas_seconds:.1f} times as long")
    print(f"  two pandas group-bys   {pandas_seconds:8.3f} s   (mean and idxmax)")
    print(f"  the heat map           {measure_min_seconds(pg.imbalance(gf).plot):8.3f} s")
    print(f"  compare by rank        {measure_min_seconds(lambda: pg.compare(gf, by='rank')):8.3f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--ranks", type=int, default=4096)
    arguments = parser.parse_args()
    benchmark_studies(arguments.runs)
    benchmark_imbalance(arguments.ranks, 1000)
