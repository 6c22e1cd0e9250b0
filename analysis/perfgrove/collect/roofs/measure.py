"""`pg.measure_roofs`: this machine's bandwidths and peak rates."""

from __future__ import annotations

import contextlib
import importlib.util
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from perfgrove.collect.roofs import topology
from perfgrove.errors import PerfgroveError, format_count, format_list
from perfgrove.model.roofs import COMPUTE, MAIN_MEMORY, MEMORY, Roof, Roofs
from perfgrove.utils.cpu_count import get_allowed_cpus, get_cpu_count
from perfgrove.utils.notes import Note
from perfgrove.utils.progress import show_progress

if TYPE_CHECKING:
    from perfgrove.collect.roofs.pinned_threads import PinnedThreadPool, Trial

_DTYPE_BY_PRECISION = {"fp64": np.float64, "fp32": np.float32}
# Short trials can complete between the time slices of other processes. A main memory trial must first fill
# the caches with its own data, or it would omit the write-backs. Memory bandwidth also fluctuates from one
# millisecond to the next, so the best of shorter trials would exceed what a kernel can sustain.
_TRIAL_SECONDS, _MAIN_MEMORY_TRIAL_SECONDS = 0.001, 0.02
# The trials of main memory evict the last cache's working set, which takes milliseconds to load again.
_LAST_CACHE_TRIAL_SECONDS = 0.005
_MIN_CPU_UTILIZATION = 0.9
_BLAS_TIME_FRACTION = 0.1
_PROGRESS_STEPS = 100


def measure_roofs(
    *, threads: int | None = None, seconds: float = 15.0, progress: bool | None = None
) -> Roofs:
    """Measure the bandwidth per memory level and the peak compute rates, on one thread and on all.

    Each roof is the best of many short trials. Requires the `roofs` extra and an idle machine.

    Args:
        threads: The thread count of the multithreaded roofs. By default, every CPU that this process may
            use.
        seconds: The total duration of the trials; up to twice that if other processes preempt them.
        progress: Whether to show a progress bar. By default it appears in a terminal or notebook.

    Returns:
        The memory roofs in GB/s and the compute roofs in GFLOP/s.

    Raises:
        PerfgroveError: If `threads` or `seconds` is out of range, or the `roofs` extra is not installed.
    """
    cpus = topology.order_cpus_by_core(get_allowed_cpus())
    threads = get_cpu_count() if threads is None else threads
    if not 1 <= threads <= len(cpus):
        raise PerfgroveError(
            f"threads must be from 1 to the {len(cpus)} CPUs that this process may use, not {threads}"
        )
    if not 0 < seconds <= 3600:
        raise PerfgroveError(f"seconds must be above 0 and at most 3600, not {seconds:g}")
    if not all(map(importlib.util.find_spec, ("numba", "threadpoolctl"))):
        raise PerfgroveError('measuring roofs needs numba and threadpoolctl: pip install ".[roofs]"')
    from perfgrove.collect.roofs.pinned_threads import PinnedThreadPool

    thread_counts = sorted({1, threads})
    with (
        show_progress("Measuring roofs", _PROGRESS_STEPS, progress) as advance_progress,
        contextlib.ExitStack() as exit_stack,
    ):
        trials = []
        for thread_count in thread_counts:
            levels = topology.plan_memory_levels(topology.read_cache_sizes(cpus[:thread_count]), thread_count)
            pool = exit_stack.enter_context(
                PinnedThreadPool(cpus[:thread_count], max(level.bytes_per_thread for level in levels))
            )
            trials += _plan_trials(pool, thread_count, levels)
        best_trials = _find_best_trials(trials, seconds * (1 - _BLAS_TIME_FRACTION), advance_progress)
    rates = {roof: trial.rate for roof, trial in best_trials.items()}
    # BLAS comes last, because its threads spin for a while after each call.
    peak_roofs = [roof for roof in rates if roof.kind == COMPUTE and not roof.instructions]
    for roof in peak_roofs:
        rates[roof] = max(
            rates[roof], _measure_blas_rate(roof, seconds * _BLAS_TIME_FRACTION / len(peak_roofs))
        )
    # The single-thread rate is a lower bound for several threads, since all but one can idle.
    single_thread_rates = {roof.label: rate for roof, rate in rates.items() if roof.threads == 1}
    rates = {roof: max(rate, single_thread_rates.get(roof.label, 0)) for roof, rate in rates.items()}
    return Roofs(
        tuple(roof._replace(rate=float(f"{rate / 1e9:.4g}")) for roof, rate in rates.items()),
        machine=topology.read_processor_name(),
        device="cpu",
        notes=tuple(_build_notes(best_trials)),
    )


def _plan_trials(
    pool: PinnedThreadPool, threads: int, levels: list[topology.MemoryLevel]
) -> list[tuple[Roof, Callable[[], Trial]]]:
    """Return pairs of a roof (with rate 0) and a function that runs one trial for it."""
    from perfgrove.collect.roofs import microbenchmarks

    trials: list[tuple[Roof, Callable[[], Trial]]] = []
    durations = [*[_TRIAL_SECONDS] * len(levels), _LAST_CACHE_TRIAL_SECONDS, _MAIN_MEMORY_TRIAL_SECONDS]
    for level, seconds in zip(levels, durations[2:], strict=True):
        roof = Roof(MEMORY, level.name, 0, threads, capacity=level.capacity)
        patterns = [
            name
            for name in microbenchmarks.ACCESS_PATTERNS
            if level.name == MAIN_MEMORY or name != microbenchmarks.NON_TEMPORAL_COPY
        ]
        trials += [
            (
                roof,
                partial(
                    pool.run_trial,
                    microbenchmarks.compile_memory_benchmark(name),
                    level.bytes_per_thread,
                    seconds,
                ),
            )
            for name in patterns
        ]
    for instructions in ("", "scalar"):
        for precision in _DTYPE_BY_PRECISION:
            benchmark = microbenchmarks.compile_compute_benchmark(precision, scalar=bool(instructions))
            roof = Roof(COMPUTE, precision, 0, threads, instructions)
            trials.append((roof, partial(pool.run_trial, benchmark, 0, _TRIAL_SECONDS)))
    return trials


def _find_best_trials(
    trials: list[tuple[Roof, Callable[[], Trial]]], seconds: float, advance_progress: Callable[[int], None]
) -> dict[Roof, Trial]:
    """Run `trials` round-robin for `seconds`, so that a burst of load affects all roofs equally.

    Roofs whose best trial was preempted continue for up to another `seconds`.
    """
    best_trials: dict[Roof, Trial] = {}
    start, reported_steps = time.monotonic(), 0
    while trials:
        for roof, run_trial in trials:
            trial = run_trial()
            best_trials[roof] = max(best_trials.get(roof, trial), trial)
        elapsed_fraction = (time.monotonic() - start) / seconds
        advance_progress(
            (completed_steps := int(min(elapsed_fraction, 1) * _PROGRESS_STEPS)) - reported_steps
        )
        reported_steps = completed_steps
        if elapsed_fraction >= 1:
            trials = [
                (roof, run_trial)
                for roof, run_trial in trials
                if elapsed_fraction < 2 and best_trials[roof].cpu_utilization < _MIN_CPU_UTILIZATION
            ]
    return best_trials


def _measure_blas_rate(roof: Roof, seconds: float) -> float:
    """Return the flop rate of a matrix product. BLAS may use instructions that our loop lacks (SVE)."""
    from threadpoolctl import ThreadpoolController

    blas = ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers:
        return 0.0
    size = 256 * round(4 * (roof.threads or 1) ** (1 / 3))
    a, b, product = np.full((3, size, size), 1.1, _DTYPE_BY_PRECISION[roof.of])
    times: list[float] = []
    with blas.limit(limits=roof.threads):
        while sum(times) < seconds:
            start = time.perf_counter()
            np.matmul(a, b, out=product)
            times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


def _build_notes(best_trials: dict[Roof, Trial]) -> list[Note]:
    notes = []
    if not any(roof.capacity for roof in best_trials):
        text = "The system does not report its cache sizes, so only main memory was measured."
        notes.append(Note("cache-sizes-unknown", text))
    if preempted_roofs := [
        roof for roof, trial in best_trials.items() if trial.cpu_utilization < _MIN_CPU_UTILIZATION
    ]:
        names = format_list(
            f"{roof.label} on {format_count(roof.threads or 1, 'thread')}" for roof in preempted_roofs
        )
        text = f"Other processes preempted even the best trial of {names}. Measure again on an idle machine."
        notes.append(Note("roof-trials-preempted", text))
    return notes
