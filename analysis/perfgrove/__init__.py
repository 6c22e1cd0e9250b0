"""Read HPC profiles into graph-frames, find their hotspots and compare runs."""

from __future__ import annotations

import importlib
from typing import Any

from perfgrove.errors import NotApplicableError, PerfgroveError, ReadError
from perfgrove.studies.registry import STUDY_MODULES

__version__ = "0.1.0"

# Each name is imported on first use, so that a small command starts quickly. `__init__.pyi` gives
# editors and type checkers the same names.
_LAZY_EXPORTS = {
    "GraphFrame": "perfgrove.model.graphframe",
    "Result": "perfgrove.model.result",
    "Note": "perfgrove.utils.notes",
    "Trace": "perfgrove.model.trace.trace",
    "Roofs": "perfgrove.model.roofs",
    "Roof": "perfgrove.model.roofs",
    "Metric": "perfgrove.model.metrics",
    "RunGroups": "perfgrove.model.operations.groupby",
    "Tree": "perfgrove.render.tree.layout",
    "concat": "perfgrove.model.operations.concat",
    "join": "perfgrove.model.operations.join",
    "read": "perfgrove.readers.read",
    "scan": "perfgrove.readers.dataset.scan",
    "Dataset": "perfgrove.readers.dataset.dataset",
    "convert": "perfgrove.writers.partitions",
    "Conversion": "perfgrove.writers.partitions",
    "add_metadata": "perfgrove.readers.add_metadata",
    "read_trace": "perfgrove.readers.read_trace",
    "read_roofs": "perfgrove.readers.read_roofs",
    "measure_roofs": "perfgrove.collect.roofs.measure",
    "count": "perfgrove.collect.count.count",
    "Recorder": "perfgrove.collect.recorder",
    "write": "perfgrove.writers.write",
    "append": "perfgrove.writers.history",
    "to_hatchet": "perfgrove.interop.to_hatchet",
    "to_thicket": "perfgrove.interop.to_thicket",
    "from_hatchet": "perfgrove.interop.from_hatchet",
    "from_thicket": "perfgrove.interop.from_thicket",
    "query": "perfgrove.interop.query",
    "explore": "perfgrove.apps.explorer.explore",
    "Explorer": "perfgrove.apps.explorer.explore",
    "report": "perfgrove.apps.report.report",
    "GpuSummary": "perfgrove.views.gpu_summary",
    "Check": "perfgrove.studies.check.result",
    "Clusters": "perfgrove.studies.clusters.study",
    "Comparison": "perfgrove.studies.compare.study",
    "Design": "perfgrove.studies.design",
    "History": "perfgrove.studies.history.study",
    "Hotspots": "perfgrove.studies.hotspots",
    "Imbalance": "perfgrove.studies.imbalance",
    "InstructionMix": "perfgrove.studies.mix",
    "Overhead": "perfgrove.studies.overhead.study",
    "Portability": "perfgrove.studies.portability.study",
    "Rates": "perfgrove.studies.rates",
    "Roofline": "perfgrove.studies.roofline.study",
    "Saturation": "perfgrove.studies.saturation.study",
    "Scaling": "perfgrove.studies.scaling.result",
    "Statistics": "perfgrove.studies.stats",
    "TopDown": "perfgrove.studies.topdown.study",
    "Tunings": "perfgrove.studies.tunings",
    **STUDY_MODULES,
}

__all__ = ["NotApplicableError", "PerfgroveError", "ReadError"]
__all__ += _LAZY_EXPORTS


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_LAZY_EXPORTS[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
