"""The two caches that Callgrind simulates: this machine's first and last level."""

from __future__ import annotations

import math
from typing import NamedTuple

from perfgrove.collect.roofs.topology import Cache, read_caches
from perfgrove.utils.cpu_count import get_allowed_cpus
from perfgrove.utils.notes import Note

_DEFAULT_CACHES = [Cache("L1", 2**16, 4, 64), Cache("L3", 2**25, 16, 64)]
_DEFAULT_ASSOCIATIVITY, _DEFAULT_LINE_BYTES = 8, 64


class CacheModel(NamedTuple):
    """The simulated caches. `is_assumed` means that the system does not report its own."""

    first_level: Cache
    last_level: Cache
    is_assumed: bool

    def build_options(self) -> list[str]:
        caches = {"I1": self.first_level, "D1": self.first_level, "LL": self.last_level}
        return [
            "--cache-sim=yes",
            "--simulate-wb=yes",
            *(
                f"--{name}={cache.capacity},{cache.associativity},{cache.line_bytes}"
                for name, cache in caches.items()
            ),
        ]

    def build_note(self) -> Note:
        text = (
            f"L2 and DRAM bytes are simulated, with {self.first_level.capacity // 2**10} KiB of L1 and "
            f"{self.last_level.capacity / 2**20:.4g} MiB of last-level cache per rank."
        )
        return Note("simulated-bytes", text + " The system does not report its caches." * self.is_assumed)


def build_cache_model(ranks_per_host: int, last_level_bytes: int | None) -> CacheModel:
    """Return this machine's caches. Ranks that share a last-level cache each get an equal part of it."""
    reported_caches = read_caches(get_allowed_cpus())
    is_assumed = len({cache.level for cache in reported_caches}) < 2
    caches = _DEFAULT_CACHES if is_assumed else reported_caches
    instance_count = sum(cache.level == caches[-1].level for cache in caches)
    capacity = last_level_bytes or caches[-1].capacity // math.ceil(ranks_per_host / instance_count)
    return CacheModel(
        _fit_geometry(caches[0]), _fit_geometry(caches[-1]._replace(capacity=capacity)), is_assumed
    )


def _fit_geometry(cache: Cache) -> Cache:
    """Callgrind needs a power of two of sets, so round their number down and raise the associativity."""
    line_bytes = cache.line_bytes or _DEFAULT_LINE_BYTES
    line_count = cache.capacity // line_bytes
    set_count = 2 ** int(math.log2(max(line_count // (cache.associativity or _DEFAULT_ASSOCIATIVITY), 2)))
    associativity = round(line_count / set_count)
    return Cache(cache.level, set_count * associativity * line_bytes, associativity, line_bytes)
