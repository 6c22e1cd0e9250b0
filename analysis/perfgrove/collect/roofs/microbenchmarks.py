"""Microbenchmarks that saturate a core's floating-point units or memory bandwidth. Requires numba.

They are emitted as LLVM vector instructions, because the compiler's own vector width and unrolling leave
much of a modern core idle.
"""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import intrinsic

BLOCK_BYTES = 2048
"""The working set of a memory loop is a multiple of this size."""

_CPU_FEATURES = binding.get_host_cpu_features()
_VECTOR_BYTES = 64 if _CPU_FEATURES.get("avx512f") else 32 if _CPU_FEATURES.get("avx") else 16
# Enough independent accumulators to hide the FMA latency, and few enough to stay in registers.
_ACCUMULATOR_COUNT = 12 if "sse2" in _CPU_FEATURES and not _CPU_FEATURES.get("avx512f") else 24
_UNROLL_FACTOR = 8
# Two streams that are a multiple of 4 kB apart would compete for the same cache sets.
_STREAM_OFFSET_BYTES = BLOCK_BYTES // 2
_STEPS_PER_CLOCK_READ = 2**14
_BYTES_PER_CLOCK_READ = 2**20

_clock_gettime = ctypes.CDLL(None).clock_gettime
_clock_gettime.argtypes, _clock_gettime.restype = (ctypes.c_int, ctypes.c_void_p), ctypes.c_int
_WALL_CLOCK, _THREAD_CPU_CLOCK = time.CLOCK_MONOTONIC, time.CLOCK_THREAD_CPUTIME_ID

NON_TEMPORAL_COPY = "non-temporal copy"
# Per pattern: the number of streams, and the number of loads and stores per vector.
ACCESS_PATTERNS = {"load": (1, 1), "update": (1, 2), "axpy": (2, 3), NON_TEMPORAL_COPY: (2, 2)}


class Microbenchmark(NamedTuple):
    """A compiled loop, and the flops or bytes of each step that it counts."""

    run: Callable[..., tuple[int, float, float, float, int]]
    work_per_step: int


def read_wall_clock() -> float:
    return time.clock_gettime(_WALL_CLOCK)


@numba.njit(nogil=True)
def _read_clock(clock: int, timespec: Any) -> float:
    _clock_gettime(clock, timespec.ctypes)
    return timespec[0] + 1e-9 * timespec[1]


def _emit_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _emit_pointer(builder: Any, address: Any, offset: int, value_type: Any) -> Any:
    return builder.inttoptr(builder.add(address, address.type(offset)), value_type.as_pointer())


def _emit_load(builder: Any, address: Any, offset: int, value_type: Any) -> Any:
    return builder.load(_emit_pointer(builder, address, offset, value_type), align=_VECTOR_BYTES)


def _emit_store(builder: Any, value: Any, address: Any, offset: int) -> Any:
    return builder.store(value, _emit_pointer(builder, address, offset, value.type), align=_VECTOR_BYTES)


def _emit_optimization_barrier(builder: Any, value: Any) -> Any:
    """Spill `value` to a stack slot that the compiler must assume is read and modified, like all memory."""
    slot = cgutils.alloca_once_value(builder, value)
    builder.asm(ir.FunctionType(ir.VoidType(), [slot.type]), "", "r,~{memory}", [slot], side_effect=True)
    return slot


def _emit_opaque_constant(builder: Any, number: float, value_type: Any) -> Any:
    """Emit `number` so that the compiler cannot constant-fold it."""
    return builder.load(
        _emit_optimization_barrier(
            builder,
            value_type([number] * value_type.count if isinstance(value_type, ir.VectorType) else number),
        )
    )


def _compile_timed_loop(
    emit_loop: Callable[..., None], step_bytes: int, stream_count: int
) -> Callable[..., Any]:
    """Compile the loop from `emit_loop(builder, address, second_address, step_count)` with a timer.

    Each step advances `step_bytes` in each of the `stream_count` streams.
    """

    def define_intrinsic(context: Any, address: Any, second_address: Any, step_count: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit_loop(builder, *arguments)
            return context.get_dummy_value()

        return numba.void(numba.int64, numba.int64, numba.int64), generate_code

    run_steps: Any = intrinsic(define_intrinsic)

    @numba.njit("Tuple((i8, f8, f8, f8, i8))(i8, i8, i8, f8, f8)", nogil=True)
    def run(address: int, size: int, offset: int, start: float, stop: float) -> Any:
        """Warm up until `start`, then count steps until `stop`.

        Return the step count, the start and end time, the CPU time and the final offset.
        """
        stream_bytes = (size - BLOCK_BYTES) // stream_count // BLOCK_BYTES * BLOCK_BYTES
        second_address = address + stream_bytes + _STREAM_OFFSET_BYTES
        timespec = np.zeros(2, np.int64)
        completed_steps, start_time, current_time, cpu_start = 0, 0.0, 0.0, 0.0
        while current_time < stop or completed_steps == 0:
            if step_bytes == 0:
                run_steps(address, second_address, _STEPS_PER_CLOCK_READ)
                completed_steps += _STEPS_PER_CLOCK_READ
            else:
                for _ in range(max(1, _BYTES_PER_CLOCK_READ // stream_bytes)):
                    offset = offset if offset < stream_bytes else 0
                    chunk_bytes = min(stream_bytes - offset, _BYTES_PER_CLOCK_READ)
                    run_steps(address + offset, second_address + offset, chunk_bytes // step_bytes)
                    completed_steps, offset = (
                        completed_steps + chunk_bytes // step_bytes,
                        offset + chunk_bytes,
                    )
            current_time = _read_clock(_WALL_CLOCK, timespec)
            if start_time < start:
                completed_steps, start_time, cpu_start = (
                    0,
                    current_time,
                    _read_clock(_THREAD_CPU_CLOCK, timespec),
                )
        return (
            completed_steps,
            start_time,
            current_time,
            _read_clock(_THREAD_CPU_CLOCK, timespec) - cpu_start,
            offset,
        )

    return run


@cache
def compile_compute_benchmark(precision: str, scalar: bool) -> Microbenchmark:
    """Compile a loop of fused multiply-adds on registers."""
    scalar_type, scalar_bytes = (ir.DoubleType(), 8) if precision == "fp64" else (ir.FloatType(), 4)
    width = 1 if scalar else _VECTOR_BYTES // scalar_bytes
    value_type = scalar_type if scalar else ir.VectorType(scalar_type, width)

    def emit_loop(builder: Any, address: Any, second_address: Any, step_count: Any) -> None:
        factor, addend = (
            _emit_opaque_constant(builder, 0.999, value_type),
            _emit_opaque_constant(builder, 0.1, value_type),
        )
        accumulators = [
            cgutils.alloca_once_value(builder, _emit_opaque_constant(builder, 1.1 + index, value_type))
            for index in range(_ACCUMULATOR_COUNT)
        ]
        with cgutils.for_range(builder, step_count):
            for accumulator in accumulators:
                builder.store(
                    _emit_multiply_add(builder, builder.load(accumulator), factor, addend), accumulator
                )
        for accumulator in accumulators:
            _emit_optimization_barrier(builder, builder.load(accumulator))

    return Microbenchmark(_compile_timed_loop(emit_loop, 0, 1), 2 * width * _ACCUMULATOR_COUNT)


@cache
def compile_memory_benchmark(pattern: str) -> Microbenchmark:
    """Compile one of `ACCESS_PATTERNS`. None causes write-allocate traffic, which would go uncounted."""
    stream_count, access_count = ACCESS_PATTERNS[pattern]
    value_type = ir.VectorType(ir.DoubleType(), _VECTOR_BYTES // 8)
    step_bytes = _UNROLL_FACTOR * _VECTOR_BYTES

    def emit_loop(builder: Any, address: Any, second_address: Any, step_count: Any) -> None:
        factor = _emit_opaque_constant(builder, -1.0, value_type)
        accumulators = [cgutils.alloca_once_value(builder, factor) for _ in range(_UNROLL_FACTOR)]
        with cgutils.for_range(builder, step_count) as loop:
            x, y = (
                builder.add(base, builder.mul(loop.index, step_count.type(step_bytes)))
                for base in (address, second_address)
            )
            for accumulator, offset in zip(accumulators, range(0, step_bytes, _VECTOR_BYTES), strict=True):
                value = _emit_load(builder, x, offset, value_type)
                if pattern == "load":
                    builder.store(builder.fadd(builder.load(accumulator), value), accumulator)
                elif pattern == "update":
                    _emit_store(builder, builder.fmul(value, factor), x, offset)
                elif pattern == "axpy":
                    _emit_store(
                        builder,
                        _emit_multiply_add(
                            builder, value, factor, _emit_load(builder, y, offset, value_type)
                        ),
                        y,
                        offset,
                    )
                else:
                    hint = builder.module.add_metadata([ir.IntType(32)(1)])
                    _emit_store(builder, value, y, offset).set_metadata("nontemporal", hint)
        for accumulator in accumulators if pattern == "load" else ():
            _emit_optimization_barrier(builder, builder.load(accumulator))

    return Microbenchmark(_compile_timed_loop(emit_loop, step_bytes, stream_count), access_count * step_bytes)
