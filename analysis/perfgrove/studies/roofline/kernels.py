"""The inputs of the roofline for each kernel: work, seconds and threads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.design.configurations import Configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column, get_rank_counts
from perfgrove.model.metrics import ELAPSED, GPU_TIME, GPU_TIME_INC, RANKS_PRESENT, TIME, TIME_INC
from perfgrove.model.reduction import reduce_groups, reduce_ranks
from perfgrove.model.work_metrics import (
    DEVICE,
    FMA_FLOPS,
    HOSTS,
    PER_SECOND,
    SELF_ELAPSED,
    THREADS_USED,
    VECTOR_FLOPS,
    is_work_metric,
)
from perfgrove.studies.common.known_repeats import group_known_repeats
from perfgrove.utils.arrays import Floats, Groups, Ints, Mask, divide_or_nan
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity

_GPU_BACKENDS = ("CUDA", "HIP", "SYCL", "OpenMPTarget", "OMPTarget")
_COLLECTION_HINTS = {
    "operations": (
        "Nsight Compute: `ncu --csv --page raw --set roofline`; Advisor: `--collect=roofline`; LIKWID: "
        "`-g MEM_DP`; rocprof-compute: `profile --roof-only`; a region table: a `flops` column"
    ),
    "bytes": (
        "Nsight Compute: the metric dram__bytes.sum; Advisor: `--collect=roofline`; LIKWID: `-g MEM_DP`, or "
        "append a `-g MEM` run to the same file; rocprof-compute: `profile --roof-only`; a region table: a "
        "`bytes` column"
    ),
}


@dataclass(frozen=True)
class Kernels:
    """A row per kernel and configuration. Work is summed over ranks and averaged over repeats.

    Attributes:
        rows: `group`, `node`, `seconds`, `threads` and `machines` (how many it ran on, as far as
            known), `bytes_per_rep`, `is_timed` (false if only rates are known, which are stored as
            the work of one second) and a column per work metric. `seconds` is NaN in a run that has
            counts but no time at all.
        devices: Per group, `cpu`, `gpu` or empty.
        inclusive: Whether every region with work below it is a row.
    """

    rows: pd.DataFrame
    groups: Configurations
    devices: list[str]
    inclusive: bool
    notes: list[Note]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Floats:
        return self.rows[name].to_numpy() if name in self.rows else np.full(len(self), np.nan)

    @cached_property
    def group(self) -> Ints:
        return self.rows["group"].to_numpy()


def collect_kernels(gf: GraphFrame, *, inclusive: bool, needs_operations: bool, config: Keys) -> Kernels:
    work_metrics = [name for name in gf.metrics.index if is_work_metric(name.removesuffix(PER_SECOND))]
    _require_counters(gf, work_metrics, needs_operations)
    work_metrics += [name for name in (VECTOR_FLOPS, FMA_FLOPS) if name in gf.data]
    groups = group_known_repeats(gf, config)
    rows, notes = _collect_run_rows(gf, work_metrics, inclusive)
    if rows.empty and not inclusive and SELF_ELAPSED in gf.data:
        inclusive = True
        rows, notes = _collect_run_rows(gf, work_metrics, inclusive)
    if rows.empty:
        raise NotApplicableError(
            "no region has both a time and counted work, so there is no kernel to analyse"
        )
    means = reduce_groups(rows, groups.group_of_run)
    devices = _get_run_devices(gf)[Groups(groups.group_of_run).first_rows]
    return Kernels(means, groups, devices.tolist(), inclusive, notes)


def _require_counters(gf: GraphFrame, work_metrics: list[str], needs_operations: bool) -> None:
    reader_notes = "".join(f" {note}" for note in gf.notes[:2])
    if not any(gf.data[name].notna().any() for name in work_metrics):
        raise NotApplicableError(
            "the roofline needs operations and bytes, and these runs count neither. RAJAPerf, Intel Advisor, "
            "Nsight Compute (`--set roofline`), rocprof-compute and LIKWID record them; for your own code, "
            "count them with `perfgrove count -- ./program`, or declare them with pg.Recorder or in a region "
            f"table.{reader_notes}"
        )
    if not any(name.startswith("bytes") and gf.data[name].notna().any() for name in work_metrics):
        raise NotApplicableError(
            f"the roofline needs bytes, and these runs count none. "
            f"To collect them: {_COLLECTION_HINTS['bytes']}."
        )
    if needs_operations and not any(name.startswith(("flops", "intops")) for name in work_metrics):
        raise NotApplicableError(
            "the roofline needs flops, and these runs count none. To collect them: "
            f"{_COLLECTION_HINTS['operations']}. "
            f"With operations='none', it evaluates the bandwidth alone.{reader_notes}"
        )


def _get_run_devices(gf: GraphFrame) -> np.ndarray:
    devices = np.full(len(gf.runs), "", object)
    if "backend" in gf.runs:
        backend = gf.runs["backend"]
        devices[backend.isin(("Seq", "OpenMP")).to_numpy(bool)] = "cpu"
        devices[backend.isin(_GPU_BACKENDS).to_numpy(bool)] = "gpu"
    for device in ("cpu", "gpu") if DEVICE in gf.runs else ():
        devices[gf.runs[DEVICE].isin([device]).to_numpy(bool)] = device
    return devices


def _compute_rank_maximum(gf: GraphFrame, name: str, length: int) -> Floats:
    """Return the maximum of the metric `name` over ranks, or its mean if the files have no maximum."""
    if name not in gf.data:
        return np.full(length, np.nan)
    mean = reduce_ranks(gf, [name], "mean")[name].to_numpy()
    if get_rank_counts(gf.runs).max() == 1:
        return mean
    try:
        return np.fmax(reduce_ranks(gf, [name], "max")[name].to_numpy(), mean)
    except PerfgroveError:
        return mean


def _collect_run_rows(
    gf: GraphFrame, work_metrics: list[str], inclusive: bool
) -> tuple[pd.DataFrame, list[Note]]:
    totals = [name for name in work_metrics if gf.metric(name).merge == "sum"]
    exclusive_work = reduce_ranks(gf, totals, "sum")
    node, run = exclusive_work["node"].to_numpy(), exclusive_work["run"].to_numpy()
    columns = {name: exclusive_work[name].to_numpy() for name in totals}
    is_kernel = _has_positive_value(columns, len(exclusive_work))

    def get_maximum(name: str) -> Floats:
        return _compute_rank_maximum(gf, name, len(exclusive_work))

    elapsed, threads_used = get_maximum(ELAPSED), get_maximum(THREADS_USED)
    seconds = np.where(np.isnan(elapsed), np.fmax(get_maximum(TIME_INC), get_maximum(GPU_TIME_INC)), elapsed)
    # Merging regions loses their elapsed time. The sum over their threads is no substitute.
    has_elapsed = np.bincount(run, ~np.isnan(elapsed), len(gf.runs)) > 0
    is_elapsed_dropped = (has_elapsed[run] | ~has_elapsed.any()) & (ELAPSED in gf.data)
    seconds[np.isnan(elapsed) & (threads_used > 1) & is_elapsed_dropped] = np.nan
    exclusive_seconds = np.full(len(exclusive_work), np.nan) if inclusive else get_maximum(SELF_ELAPSED)
    includes_children = np.isnan(exclusive_seconds)
    seconds = np.where(includes_children, seconds, exclusive_seconds)
    if inclusive or (is_kernel & (gf.subtree_ends[node] > node + 1)).any():
        inclusive_work = reduce_ranks(gf, [f"{name} (inc)" for name in totals], "sum")
        columns = {
            name: np.where(includes_children, inclusive_work[f"{name} (inc)"], columns[name])
            for name in totals
        }
        is_kernel = _has_positive_value(columns, len(exclusive_work)) if inclusive else is_kernel

    rates = {
        name.removesuffix(PER_SECOND): get_maximum(name) for name in work_metrics if name.endswith(PER_SECOND)
    }
    is_untimed = np.isnan(seconds) & _has_positive_value(rates, len(exclusive_work))
    columns |= {name: np.where(is_untimed, rate, columns.get(name, np.nan)) for name, rate in rates.items()}
    is_kept = (is_kernel & (seconds > 0)) | is_untimed
    if VECTOR_FLOPS in columns:
        # `pg.count` may have no times. Intensities remain, for the functions that have flops.
        lacks_times = np.bincount(run, is_kept, len(gf.runs))[run] == 0
        is_kernel &= (seconds > 0) | (columns["flops"] > 0)
        is_kept |= is_kernel & lacks_times

    ranks = exclusive_work[RANKS_PRESENT].to_numpy()
    ranks = np.where(ranks > 0, ranks, get_rank_counts(gf.runs)[run])
    threads = np.where(np.isnan(threads_used), get_numeric_column(gf.runs, "threads")[run], threads_used)
    on_gpu = (_get_run_devices(gf) == "gpu")[run]
    reps = get_maximum("reps")
    columns |= {
        "seconds": np.where(is_untimed, 1.0, seconds),
        "is_timed": ~is_untimed * 1.0,
        "threads": np.where(on_gpu, np.nan, threads * ranks),
        "machines": np.where(on_gpu, ranks, get_numeric_column(gf.runs, HOSTS, "nodes")[run]),
        "bytes_per_rep": divide_or_nan(columns.get("bytes", np.nan), reps),
    }
    rows = pd.DataFrame(
        {name: values[is_kept] for name, values in {"node": node, "run": run, **columns}.items()}
    )
    is_covered = (
        is_kept if inclusive else _mark_subtrees(gf, node, run, is_kept & includes_children) | is_kept
    )
    exclusive_time = np.fmax(get_maximum(TIME), get_maximum(GPU_TIME))
    return rows, _build_exclusion_notes(is_kernel & ~is_kept, node, exclusive_time, is_covered)


def _has_positive_value(columns: dict[str, Floats], length: int) -> Mask:
    has_positive = np.zeros(length, bool)
    for values in columns.values():
        has_positive |= values > 0
    return has_positive


def _mark_subtrees(gf: GraphFrame, node: Ints, run: Ints, marked: Mask) -> Mask:
    """Return a mask of the `marked` rows and their descendants. Rows are sorted by run and node."""
    start = run.astype(np.int64) * len(gf.nodes)
    return np.maximum.accumulate(np.where(marked, start + gf.subtree_ends[node], 0)) > start + node


def _build_exclusion_notes(
    lacks_time: Mask, node: Ints, exclusive_time: Floats, is_covered: Mask
) -> list[Note]:
    notes = []
    if lacks_time.any():
        count = format_count(len(np.unique(node[lacks_time])), "region")
        notes.append(
            Note("regions-without-time", f"Left out: {count} with work but no measured elapsed time.")
        )
    share = divide_or_nan(np.nansum(exclusive_time[~is_covered]), np.nansum(exclusive_time))
    if share >= 0.005:
        text = (
            f"Left out: regions with no counted work, which take {format_quantity(share, '%')} of the time."
        )
        notes.append(Note("regions-without-work", text))
    return notes
