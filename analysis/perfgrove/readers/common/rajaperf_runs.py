"""Detect RAJA Performance Suite runs in a GraphFrame, and normalize their tree, metadata and work totals."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.model.comparison.common_kernels import SUITE_ROOT
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import (
    build_typed_column,
    cast_to_integers,
    get_numeric_column,
    order_run_columns,
)
from perfgrove.model.metrics import ROW_KEYS, STANDARD_METRICS, build_metric_table, parse_metric_table
from perfgrove.readers.common.rajaperf_layout_2022 import VARIANT, convert_2022_layout
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan

REPS = "Reps (file)"
_OTHER_CONSTANTS = (REPS, "ProblemSize", "BlockSize", "MaxPerfectLoopDimensions", "ProblemDimensionality")
WORK_PER_REP = {"flops": ("Flops/Rep",), "bytes": ("BytesMoved/Rep", "Bytes/Rep")}
_GROUP_PREFIX = re.compile(r"(Basic|Lcals|Polybench|Stream|Apps|Algorithm|Comm)_")


def normalize_suite_runs(gf: GraphFrame) -> GraphFrame:
    """Normalize the Suite's runs in `gf`. Return `gf` itself if it has neither a Suite root nor reps."""
    roots = gf.nodes["name"].to_numpy()[gf.nodes["parent"].to_numpy() < 0].tolist()
    if any(VARIANT.fullmatch(root) for root in roots):
        gf, roots = convert_2022_layout(gf), [SUITE_ROOT]
    if SUITE_ROOT not in roots and get_reps_column(gf) not in gf.data:
        return gf
    is_kernel_row = _get_kernel_row_mask(gf)
    runs = _add_suite_keys(gf.runs)
    run = gf.data["run"].to_numpy()
    passes = _count_passes(gf, runs, is_kernel_row)
    runs["passes"] = cast_to_integers(passes)
    columns = {"passes": np.where(is_kernel_row, passes[run], np.nan)}
    # After the first pass, the Suite labels every kernel with the constants of the last kernel run.
    has_wrong_constants = passes[run] > 1
    if has_wrong_constants.any():
        constants = [
            metric.name
            for metric in parse_metric_table(gf.metrics).values()
            if metric.merge == "constant" and is_kernel_constant(metric.name)
        ]
        columns |= {
            name: np.where(has_wrong_constants, np.nan, gf.data[name].to_numpy()) for name in constants
        }
    return add_work_totals(
        assign_metric_columns(dataclasses.replace(gf, runs=order_run_columns(runs)), columns)
    )


def get_reps_column(gf: GraphFrame) -> str:
    """Return the name of the file's reps-per-pass column: its raw name, as its alias collides with `reps`."""
    return next((name for name in gf.metrics.index if name.endswith("#Reps")), REPS)


def is_kernel_constant(name: str) -> bool:
    """Return whether column `name` is one of the Suite's per-kernel constants."""
    return name.endswith(("/Rep", "#Reps")) or name.startswith("Feature") or name in _OTHER_CONSTANTS


def add_work_totals(gf: GraphFrame) -> GraphFrame:
    """Add total reps, flops and bytes to the kernels, from their constants per pass and per rep.

    The constants of groups and the root are maxima over kernels, and are not used.
    """
    if get_reps_column(gf) not in gf.data:
        return gf
    reps = gf.data[get_reps_column(gf)].to_numpy() * gf.data["passes"].to_numpy()
    columns = {"reps": reps}
    for name, sources in WORK_PER_REP.items():
        if any(source in gf.data for source in sources):
            columns[name] = reps * get_numeric_column(gf.data, *sources)
    return assign_metric_columns(gf, columns)


def add_rep_scale(gf: GraphFrame) -> GraphFrame:
    """Distinguish runs that have equal parameters but different kernel reps.

    Reports do not record --repfact. Such runs get the key `rep_scale`: their reps divided by the maximum.
    """
    scale = compute_rep_scale(gf, lambda: group_configurations(gf).group_of_run)
    return gf if np.isnan(scale).all() else dataclasses.replace(gf, runs=gf.runs.assign(rep_scale=scale))


def compute_rep_scale(gf: GraphFrame, get_groups: Callable[[], Ints]) -> Floats:
    """Return each run's `rep_scale`, or NaN if its configuration, from `get_groups`, has equal reps."""
    missing = np.full(len(gf.runs), np.nan)
    lacks_repfact = np.isnan(get_numeric_column(gf.runs, "repfact"))
    if "reps" not in gf.data or "passes" not in gf.data or lacks_repfact.sum() < 2:
        return missing
    run, reps = gf.data["run"].to_numpy(), gf.data["reps"].to_numpy()
    rows = np.flatnonzero(lacks_repfact[run] & (reps > 0))
    run, node, reps = run[rows], gf.data["node"].to_numpy()[rows], reps[rows]
    if not np.isnan(Groups(node).combine(reps, "constant")).any():
        return missing
    group = get_groups()
    group_kernels = Groups(group[run].astype(np.int64) * len(gf.nodes) + node)
    max_reps = group_kernels.combine(reps, "max")[group_kernels.get_ids()]
    scale = divide_or_nan(*(np.bincount(run, values, len(gf.runs)) for values in (reps, max_reps)))
    return np.where(np.isin(group, group[scale < 1]), scale.round(4), missing)


def assign_metric_columns(gf: GraphFrame, columns: dict[str, Floats]) -> GraphFrame:
    """Return `gf` with `columns`. A new column is a standard metric or a per-kernel constant."""
    metrics = parse_metric_table(gf.metrics)
    metrics |= {
        name: STANDARD_METRICS.get(name, STANDARD_METRICS["passes"]._replace(name=name, unit=""))
        for name in columns
        if name not in metrics
    }
    metrics = {name: metrics[name] for name in STANDARD_METRICS if name in metrics} | metrics
    data = {name: columns[name] if name in columns else gf.data[name] for name in (*ROW_KEYS, *metrics)}
    return dataclasses.replace(
        gf, data=pd.DataFrame(data, copy=False), metrics=build_metric_table(metrics.values())
    )


def _get_kernel_row_mask(gf: GraphFrame) -> Mask:
    names, parents = gf.nodes["name"].tolist(), gf.nodes["parent"].tolist()
    is_kernel = np.zeros(len(names), bool)
    for node in np.flatnonzero(gf.nodes["depth"].isin((1, 2))):
        name, parent = names[node], parents[node]
        in_group = name.startswith(f"{names[parent]}_") or _GROUP_PREFIX.match(name) is not None
        is_kernel[node] = in_group and not is_kernel[parent]
    if not is_kernel.any():
        is_kernel = gf.subtree_ends == np.arange(1, len(names) + 1)
    return is_kernel[gf.data["node"].to_numpy()]


def _get_option_values(runs: pd.DataFrame, flag: str) -> list[str | None]:
    """Return the value of `flag` in each run's command line, or None."""
    pattern = re.compile(rf"(?:^|[,\[ ])(?:{flag})[, ]([^,\]}} ]+)")
    lines = runs["cmdline"].tolist() if "cmdline" in runs else [None] * len(runs)
    match_by_line = {line: pattern.search(line) if isinstance(line, str) else None for line in set(lines)}
    return [match[1] if (match := match_by_line[line]) else None for line in lines]


def _get_numeric_option_values(runs: pd.DataFrame, flag: str) -> Floats:
    return pd.to_numeric(pd.Series(_get_option_values(runs, flag), dtype=object), errors="coerce").to_numpy(
        float
    )


def get_output_directories(runs: pd.DataFrame) -> list[str | None]:
    return _get_option_values(runs, "--outdir|-od")


def _count_passes(gf: GraphFrame, runs: pd.DataFrame, is_kernel_row: Mask) -> Floats:
    """Return the number of passes of each run, which equals the call count of its kernels."""
    passes = np.nan_to_num(_get_numeric_option_values(runs, "--npasses"), nan=1.0)
    if "calls" in gf.data:
        groups = Groups(gf.data["run"].to_numpy()[is_kernel_row])
        calls = np.round(groups.combine(gf.data["calls"].to_numpy()[is_kernel_row], "max"))
        passes[groups.keys[calls >= 1]] = calls[calls >= 1]
    return passes


def get_backend(variant: Any) -> str | None:
    """Return `OpenMP` for `RAJA_OpenMP`. A Kokkos variant does not name its back end."""
    match = VARIANT.fullmatch(variant) if isinstance(variant, str) else None
    return match[2] if match and match[1] != "Kokkos" else None


def build_variant_keys(variants: list[Any], openmp_threads: Floats) -> dict[str, Any]:
    """Return the `backend` and `threads` columns. `threads` is missing for GPU variants."""
    backend_by_variant = {variant: get_backend(variant) for variant in set(variants)}
    backend = build_typed_column([backend_by_variant[variant] for variant in variants])
    threads = np.where((backend == "OpenMP") | pd.isna(backend), openmp_threads, np.nan)
    return {"backend": backend, "threads": cast_to_integers(np.where(backend == "Seq", 1, threads))}


def _build_size_keys(runs: pd.DataFrame) -> dict[str, Any]:
    """Return `problem_size` for runs with --size, and `sizefact` for the others.

    The Suite casts its size options to 32-bit integers, so the command line takes precedence. Before 2025.12
    `ProblemSizeRunParam` is either the size or the factor; since then the factor multiplies any size.
    """
    recorded = get_numeric_column(runs, "ProblemSizeRunParam")
    meaning = runs["SizeMeaning"].fillna("Direct").to_numpy(object) if "SizeMeaning" in runs else "Direct"
    is_direct = np.broadcast_to(meaning == "Direct", len(runs))
    truncated_factor = np.where(
        meaning == "Factor", recorded, get_numeric_column(runs, "ProblemSizeFactorRunParam")
    )
    factor = _get_numeric_option_values(runs, "--sizefact")
    factor = np.where(np.isnan(factor) & (truncated_factor > 0), truncated_factor, factor)
    size = _get_numeric_option_values(runs, "--size")
    size = np.where(size >= 2**32, size, recorded)
    scaled_size = np.floor(
        np.fmax(size, get_numeric_column(runs, "ProblemMinSizeRunParam")) * np.nan_to_num(factor, nan=1.0)
    )
    keys = {"problem_size": cast_to_integers(np.where(is_direct & (size > 0), scaled_size, np.nan))}
    if (has_factor := ~is_direct & (factor > 0)).any():
        keys["sizefact"] = np.where(has_factor, factor, np.nan)
    return keys


def _add_suite_keys(runs: pd.DataFrame) -> pd.DataFrame:
    keys: dict[str, Any] = {}
    if "variant" in runs:
        keys |= build_variant_keys(runs["variant"].tolist(), get_numeric_column(runs, "threads"))
    for spelling in ("Tuning", "tunings"):
        if spelling in runs:
            reported = runs[spelling].astype(object).str.strip("{}[]")
            single_tuning = reported.where(~reported.str.contains(",", na=True))
            keys["tuning"] = (
                keys.get("tuning", runs.get("tuning", single_tuning))
                .astype(object)
                .where(lambda known: known.notna(), single_tuning)
            )
    if "ProblemSizeRunParam" in runs and "problem_size" not in runs:
        keys |= _build_size_keys(runs)
    # These flags change how much work a run does, so runs that differ in them are not repeats.
    has_command = runs["cmdline"].notna().to_numpy() if "cmdline" in runs else False
    for flag, default in (("repfact", 1.0), ("checkrun", np.nan)):
        values = _get_numeric_option_values(runs, f"--{flag}")
        if not np.isnan(values := np.where(np.isnan(values) & has_command, default, values)).all():
            keys[flag] = cast_to_integers(values)
    return runs.assign(**keys)
