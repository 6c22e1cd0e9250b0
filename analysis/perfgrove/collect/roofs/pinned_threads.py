"""A pool of pinned threads that run a microbenchmark simultaneously, each on its own buffer."""

from __future__ import annotations

import contextlib
import mmap
import os
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from perfgrove.collect.roofs.microbenchmarks import BLOCK_BYTES, Microbenchmark, read_wall_clock

_WAKEUP_SECONDS = 0.0001
# An allocation often starts just below a multiple of 64 MiB. On AMD Zen, a working set that crosses such a
# boundary is read at the speed of L2, although it fits in L1.
_ALIGNMENT_BYTES = 2**21


class Trial(NamedTuple):
    """The flops or bytes per second, and the fraction of the wall time that the threads were scheduled."""

    rate: float
    cpu_utilization: float


class _Worker:
    def __init__(self, cpu: int, size: int) -> None:
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [cpu])
        # numpy's own allocator would request huge pages, which a compiled program does not get by default.
        memory = np.frombuffer(mmap.mmap(-1, size + _ALIGNMENT_BYTES, mmap.MAP_PRIVATE), np.uint8)
        self._buffer = memory[-memory.ctypes.data % _ALIGNMENT_BYTES :][: size // 8 * 8].view(np.float64)
        # First-touch policy: pages are allocated on the NUMA node that writes them first.
        self._buffer.fill(1.1)
        self._address = self._buffer.ctypes.data
        # Each trial resumes at the offset of the previous one of its size, to avoid cache hits.
        self._offsets: dict[int, int] = {}

    def run(self, benchmark: Microbenchmark, size: int, start: float, stop: float) -> list[float]:
        *measurements, self._offsets[size] = benchmark.run(
            self._address, size, self._offsets.get(size, 0), start, stop
        )
        return measurements


class PinnedThreadPool(contextlib.ExitStack):
    """A context manager with one thread per CPU of `cpus`, each with a buffer of `size` bytes."""

    def __init__(self, cpus: list[int], size: int) -> None:
        super().__init__()
        self._executors = [self.enter_context(ThreadPoolExecutor(1)) for _ in cpus]
        futures = [
            executor.submit(_Worker, cpu, size) for executor, cpu in zip(self._executors, cpus, strict=True)
        ]
        self._workers = [future.result() for future in futures]

    def run_trial(self, benchmark: Microbenchmark, size: int, seconds: float) -> Trial:
        """Warm up for `seconds`, then measure for `seconds`.

        The rate is the total work over the total elapsed time, so a preempted thread can only lower it.
        """
        start = read_wall_clock() + seconds + _WAKEUP_SECONDS * len(self._executors)
        futures = [
            executor.submit(worker.run, benchmark, max(size, 3 * BLOCK_BYTES), start, start + seconds)
            for executor, worker in zip(self._executors, self._workers, strict=True)
        ]
        step_counts, start_times, end_times, cpu_times = zip(
            *(future.result() for future in futures), strict=True
        )
        elapsed = max(end_times) - min(start_times)
        return Trial(
            sum(step_counts) * benchmark.work_per_step / elapsed, sum(cpu_times) / len(cpu_times) / elapsed
        )
