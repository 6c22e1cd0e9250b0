"""Column projection before a check: concatenating unused columns would dominate its run time."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import FAILED_REPEATS, RANKS_RECORDED, STANDARD_KEYS
from perfgrove.model.metrics import TIME_OUTSIDE_REGIONS
from perfgrove.model.operations.projection import select_metrics
from perfgrove.studies.common.pipeline_slots import get_slot_category

_REQUIRED_METRICS = ("checksum", "ProblemSize")
WORK_METRICS = ("calls", "bytes", "flops")
"""The counts that can explain a slowdown."""
_REQUIRED_KEYS = ("source", "passes", *STANDARD_KEYS, RANKS_RECORDED, FAILED_REPEATS, TIME_OUTSIDE_REGIONS)


def drop_unused_columns(
    sides: Sequence[GraphFrame], requested_names: Sequence[str], keys: Collection[str]
) -> list[GraphFrame]:
    """Return `sides` with the metrics that a check uses, and the metadata that varies or is in `keys`."""
    if not all(
        name in side.data and side.metric(name).merge != "formula"
        for name in requested_names
        for side in sides
    ):
        return list(sides)
    metric_names = {*requested_names, *_REQUIRED_METRICS, *WORK_METRICS}
    for side in sides:
        metric_names.update(side.get_default_metrics(inclusive=False))
        metric_names.update(filter(get_slot_category, side.metrics.index))
    baseline_constants, candidate_constants = map(_get_constant_metadata, sides)
    unused_keys = {
        key
        for key, value in baseline_constants.items()
        if key in candidate_constants and candidate_constants[key] == value
    } - {*keys, *_REQUIRED_KEYS}

    def project_columns(side: GraphFrame) -> GraphFrame:
        runs = side.runs[[key for key in side.runs.columns if key not in unused_keys]]
        return select_metrics(dataclasses.replace(side, runs=runs, threads=None, series=None), metric_names)

    return list(map(project_columns, sides))


def _get_constant_metadata(side: GraphFrame) -> dict[str, object]:
    values = side.runs.to_numpy(object, na_value=None)
    is_constant = (values == values[:1]).all(axis=0)
    return dict(zip(side.runs.columns[is_constant], values[0, is_constant], strict=True))
