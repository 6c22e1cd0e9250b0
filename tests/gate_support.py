"""Synthetic runs, and splits of real ones, for the tests of the regression gate."""

import dataclasses

import numpy as np

from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner

TREE = {"main": 0.5, "main/solve": 1.0, "main/solve/dot": 3.0, "main/io": 2.0}
SUITE = {f"k{number:02d}": 1.0 + number for number in range(30)}


def make_runs(
    times, seed, count=5, noise=0.01, metric="time", definitions=(), extra_columns=None, **metadata
):
    """Return synthetic runs with the exclusive `times` by path, and log-normal `noise`."""
    rng, paths = np.random.default_rng(seed), PathInterner()
    node = [paths.add_path(path.split("/")) for path in times]
    columns = {metric: list(times.values())} | {
        name: [values.get(path, np.nan) for path in times]
        if isinstance(values, dict)
        else [values] * len(node)
        for name, values in (extra_columns or {}).items()
    }
    rows = {"node": np.tile(node, count), "run": np.repeat(range(count), len(node))}
    for name, values in columns.items():
        noise_factor = rng.lognormal(0, noise, count * len(node)) if name in (metric, "gpu time") else 1
        rows[name] = np.tile(values, count) * noise_factor
    return build_frame(
        paths, rows, [{"source": f"synthetic-{seed}-{run}", **metadata} for run in range(count)], definitions
    )


def make_suite(times, seed, extra_columns=None, **options):
    return make_runs(times, seed, extra_columns={"passes": 1, "reps": 10, **(extra_columns or {})}, **options)


def get_paths_with_verdict(result, verdict):
    return set(result.table["path"][result.table["verdict"] == verdict])


def get_row(result, path):
    return result.table.set_index("path").loc[path]


def scale_times(gf, selected_mask, factor):
    times = {name: gf.data[name] * np.where(selected_mask, factor, 1) for name in ("time", "time (inc)")}
    return dataclasses.replace(gf, data=gf.data.assign(**times))


def draw_sides(same_build, rng, run_count=5):
    """Split random repeats of the 20 real ones, of 4 variants each, into a baseline and a candidate."""
    sources = same_build.runs["source"].to_numpy().reshape(20, 4)[rng.permutation(20)[: 2 * run_count]]
    return [same_build.where(source=side) for side in sources.reshape(2, -1).tolist()]


def draw_cells(gf, cell_count, rng):
    """Return the mask of the data rows of `cell_count` random kernels, each in one variant."""
    cell_ids = gf.data.groupby([gf.runs["variant"].to_numpy()[gf.data["run"]], "node"]).ngroup()
    kernel_ids = cell_ids[gf.is_kernel[gf.data["node"]] & (gf.data["reps"] > 0)].unique()
    return cell_ids.isin(rng.choice(kernel_ids, cell_count, replace=False)).to_numpy()
