"""Determine how many CPUs this process may use."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def get_allowed_cpus() -> list[int]:
    """Return the CPUs in the affinity mask, which a batch scheduler or `taskset` may restrict."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def get_cpu_count() -> int:
    """Return the usable CPU count: the size of the affinity mask, capped by the cgroup CPU quota."""
    return max(1, math.floor(min(len(get_allowed_cpus()), _read_cpu_quota())))


def _read_cpu_quota() -> float:
    """Return the minimum quota, in CPUs, of the process's cgroup and its ancestors."""
    quotas = [math.inf]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        cgroup = Path(name.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            # A missing file, "max" and -1 all mean unlimited.
            with contextlib.suppress(OSError, ValueError):
                texts = [
                    (_CGROUPS / controllers / directory / file_name).read_text() for file_name in file_names
                ]
                quota, period = map(int, " ".join(texts).split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)
