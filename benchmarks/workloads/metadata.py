"""Synthetic inputs that grow in the number of metadata keys, not in the number of runs."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import perfgrove as pg
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from workloads.jobs import Input

_RUN_COUNT = 500
_REPEAT_COUNT = 5
_REGION_COUNT = 10
Columns = dict[str, np.ndarray]


def _generate_varying_keys(key_count: int, configuration: np.ndarray, side: int) -> Columns:
    """Return flags with a few values each. A third of them have values that only this side uses."""
    levels = np.random.default_rng(0).integers(0, 4, (key_count, configuration.max() + 1))
    return {
        f"flag_{index}": levels[index][configuration] + 10 * side * (index % 3 == 0)
        for index in range(key_count)
    }


def _generate_optional_keys(key_count: int, configuration: np.ndarray, side: int) -> Columns:
    """Return options that one configuration in ten sets, so that each has its own null pattern."""
    generator = np.random.default_rng(0)
    shape = (key_count, configuration.max() + 1)
    levels = np.where(generator.random(shape) < 0.1, generator.integers(1, 4, shape), np.nan)
    return {f"option_{index}": levels[index][configuration] for index in range(key_count)}


def _generate_result_keys(key_count: int, configuration: np.ndarray, side: int) -> Columns:
    """Return measurements that differ in every run."""
    values = np.random.default_rng(side).lognormal(size=(key_count, len(configuration)))
    return {f"phase_{index}": values[index] for index in range(key_count)}


def _build_runs(keys: Columns, seed: int) -> pg.GraphFrame:
    paths = PathInterner()
    nodes = [paths.add_path(["main", f"region_{index}"]) for index in range(_REGION_COUNT)]
    rows = {
        "node": np.tile(nodes, _RUN_COUNT),
        "run": np.arange(_RUN_COUNT).repeat(_REGION_COUNT),
        "time": np.random.default_rng(seed).lognormal(0, 0.01, _RUN_COUNT * _REGION_COUNT),
    }
    sources = [f"synthetic-{seed}-{run}.cali" for run in range(_RUN_COUNT)]
    return build_frame(paths, rows, pd.DataFrame({"source": sources, **keys}))


def _build_input(name: str, generate_keys: Callable[[int, np.ndarray, int], Columns]) -> Input:
    def write_sides(directory: Path, key_count: int) -> None:
        directory.mkdir()
        configuration = np.arange(_RUN_COUNT) // _REPEAT_COUNT
        for side, side_name in enumerate("ab"):
            keys = {"case": configuration, **generate_keys(key_count, configuration, side)}
            pg.write(_build_runs(keys, side), directory / f"{side_name}.grove")

    return Input(name.replace(" ", "_"), 30, name, write_sides, min_count=3)


VARYING_KEYS = _build_input("varying keys", _generate_varying_keys)
OPTIONAL_KEYS = _build_input("optional keys", _generate_optional_keys)
RESULT_KEYS = _build_input("results as keys", _generate_result_keys)
