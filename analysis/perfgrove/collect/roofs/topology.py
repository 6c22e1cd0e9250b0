"""The processor's name, cores and caches, and the working set size for each memory level."""

from __future__ import annotations

import math
import os
import platform
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfgrove.model.roofs import MAIN_MEMORY

_SYSFS_CPU_DIRECTORY = Path("/sys/devices/system/cpu")
_MIN_MAIN_MEMORY_BYTES = 2**29
# A working set of this many times the total cache size has a negligible hit rate.
_MAIN_MEMORY_CACHE_MULTIPLE = 8


class Cache(NamedTuple):
    """One cache. `associativity` and `line_bytes` are 0 if the system does not report them."""

    level: str
    capacity: int
    associativity: int
    line_bytes: int


class MemoryLevel(NamedTuple):
    """A memory level, its capacity over all threads, and each thread's working set for measuring it."""

    name: str
    capacity: int | None
    bytes_per_thread: int


def read_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = re.search(
        r"^(?:model name|cpu)\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE
    )
    return match[1].strip() if match else platform.machine()


def order_cpus_by_core(cpus: Sequence[int]) -> list[int]:
    """Sort `cpus` so that one hardware thread of every core precedes the second thread of any."""
    sibling_counts: Counter[str] = Counter()
    sibling_index = {}
    for cpu in cpus:
        siblings = _SYSFS_CPU_DIRECTORY / f"cpu{cpu}/topology/thread_siblings_list"
        core = siblings.read_text() if siblings.exists() else str(cpu)
        sibling_counts[core] += 1
        sibling_index[cpu] = sibling_counts[core]
    return sorted(cpus, key=sibling_index.__getitem__)


def read_caches(cpus: Sequence[int]) -> list[Cache]:
    """Return each data cache of `cpus` once, nearest level first; none if sysfs does not report them."""
    caches = {}
    for cpu in cpus:
        for directory in _SYSFS_CPU_DIRECTORY.glob(f"cpu{cpu}/cache/index*"):
            files = [directory / name for name in ("type", "level", "size", "shared_cpu_list")]
            if all(map(Path.exists, files)):
                cache_type, level, size, shared_cpus = (file.read_text().strip() for file in files)
                if cache_type != "Instruction":
                    caches[level, shared_cpus] = Cache(
                        f"L{level}",
                        int(size.removesuffix("K")) * 1024,
                        _read_optional_integer(directory / "ways_of_associativity"),
                        _read_optional_integer(directory / "coherency_line_size"),
                    )
    return [cache for _, cache in sorted(caches.items()) if cache.capacity]


def _read_optional_integer(path: Path) -> int:
    return int(path.read_text()) if path.exists() else 0


def read_cache_sizes(cpus: Sequence[int]) -> dict[str, int]:
    """Return the total data cache bytes of `cpus` by level."""
    sizes: Counter[str] = Counter()
    for cache in read_caches(cpus):
        sizes[cache.level] += cache.capacity
    return sizes


def plan_memory_levels(caches: dict[str, int], thread_count: int) -> list[MemoryLevel]:
    """Choose for each level a working set that exceeds the previous level and is well below this one."""
    levels, previous_capacity = [], 0
    for name, capacity in caches.items():
        # A last-level cache that is barely larger than the previous level is a victim cache.
        working_set = (
            max(
                math.sqrt(previous_capacity * capacity),
                min(2 * previous_capacity, previous_capacity + capacity / 2),
            )
            or capacity / 2
        )
        levels.append(MemoryLevel(name, capacity, int(working_set / thread_count)))
        previous_capacity = capacity
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    working_set = min(
        max(_MAIN_MEMORY_CACHE_MULTIPLE * sum(caches.values()), _MIN_MAIN_MEMORY_BYTES), physical_bytes // 4
    )
    return [*levels, MemoryLevel(MAIN_MEMORY, None, int(working_set / thread_count))]
