"""The inputs that several jobs share."""

from __future__ import annotations

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import perfgrove as pg
from common import write_campaign
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from roofline import generate_nsight_details
from studies import add_sweep_metadata
from traces import write_synthetic_trace
from workloads import kernels, timelines, trees
from workloads.jobs import Input, build_text_writer, read_frame

NODES = "nodes"
NODES_BY_RANKS = f"nodes × {trees.RANK_COUNT} ranks"


def _write_runs(path: Path, count: int) -> None:
    pg.write(read_frame(PROFILES.create_with_count(path.parents[1], count)), path)


def _write_sweep(path: Path, count: int) -> None:
    pg.write(add_sweep_metadata(read_frame(RUNS.create_with_count(path.parents[1], count)), 1), path)


def _write_halves(directory: Path, count: int) -> None:
    # A kernel that some runs lack would fail the check.
    with tempfile.TemporaryDirectory() as profiles:
        gf = pg.read(write_campaign(Path(profiles), count, drop_kernels=False))
    middle = gf.runs["source"].iloc[count // 2]
    directory.mkdir()
    for name, condition in (("a", f"source < {middle!r}"), ("b", f"source >= {middle!r}")):
        pg.write(gf.where(condition), directory / f"{name}.grove")


def _write_two_trees(directory: Path, count: int) -> None:
    directory.mkdir()
    for seed, name in enumerate("ab"):
        (directory / f"{name}.cali").write_text(trees.generate_cali(count, seed))


def _write_counts(path: Path, count: int) -> None:
    paths, generator = PathInterner(), np.random.default_rng(0)
    nodes = [paths.add_path(["synthetic", f"function_{index}"]) for index in range(count)]
    classes = ("fp64 fma x4", "fp64 basic", "int64 basic", "256-bit load", "64-bit store", "control")
    columns = {f"instructions ({name})": generator.integers(10**6, size=count) for name in classes}
    metrics = [pg.Metric(name, "count") for name in columns]
    pg.write(build_frame(paths, {"node": nodes, **columns}, [{"source": "synthetic"}], metrics), path)


COUNTS = Input("counts.grove", 2000, "functions", _write_counts)
PROFILES = Input("profiles", 500, "RAJAPerf profiles", write_campaign, min_count=90)
RUNS = PROFILES._replace(name="runs.grove", unit="runs", write=_write_runs)
SWEEP = RUNS._replace(name="sweep.grove", write=_write_sweep)
HALVES = RUNS._replace(name="halves", write=_write_halves)
TREE = Input("tree.cali", 2000, NODES_BY_RANKS, build_text_writer(trees.generate_cali))
TWO_TREES = TREE._replace(name="trees", write=_write_two_trees)
SERIES = Input("series.cali", 500, "time steps", build_text_writer(trees.generate_cali_series))
TRACE = Input("trace.cali", 100_000, "records", write_synthetic_trace)
GPU_TRACE = Input("trace.sqlite", 30_000, "spans", timelines.write_nsys)
LAUNCHES = Input(
    "ncu.csv",
    2000,
    "launches",
    build_text_writer(partial(generate_nsight_details, kernel_count=kernels.KERNEL_COUNT)),
)
