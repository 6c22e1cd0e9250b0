"""Select the metrics from which flop rates and bandwidths are computed."""

from __future__ import annotations

from perfgrove.errors import build_unknown_name_error
from perfgrove.model import work_metrics
from perfgrove.model.graphframe import GraphFrame

_MAIN_MEMORY_LEVELS = ("dram", "hbm", "mem")


def get_recorded_metrics(gf: GraphFrame, *names: str) -> list[str]:
    return [name for name in names if name in gf.data and gf.data[name].count()]


def find_flop_metrics(gf: GraphFrame) -> list[str]:
    return get_recorded_metrics(gf, "flops") or get_recorded_metrics(
        gf, *work_metrics.find_part_metrics(gf.metrics.index, "flops").values()
    )


def find_byte_metrics(gf: GraphFrame, level: str | None) -> list[str]:
    levels = {
        name.lower(): metric
        for name, metric in work_metrics.find_part_metrics(gf.metrics.index, "bytes").items()
    }
    if level is not None:
        if level.lower() not in levels:
            raise build_unknown_name_error(
                "memory level", level, work_metrics.find_part_metrics(gf.metrics.index, "bytes")
            )
        return [levels[level.lower()]]
    outermost_first = sorted(levels, key=lambda name: (name in _MAIN_MEMORY_LEVELS, name), reverse=True)
    return get_recorded_metrics(gf, "bytes", *map(levels.__getitem__, outermost_first))[:1]
