"""The arguments that every study accepts in several forms."""

from __future__ import annotations

import os
from collections.abc import Sequence

from perfgrove.errors import PerfgroveError, format_list
from perfgrove.model.graphframe import GraphFrame, validate_frames
from perfgrove.model.metrics import Metric
from perfgrove.readers.dataset.dataset import Dataset
from perfgrove.utils.files import Source

FrameSource = GraphFrame | Source
DatasetSource = Dataset | FrameSource
MetricNames = str | Sequence[str] | None


def load_frame(source: DatasetSource) -> GraphFrame:
    """Return `source` if it is a GraphFrame, and otherwise read its paths."""
    if isinstance(source, str | os.PathLike | list | tuple):
        from perfgrove.readers.read import read

        return read(source)
    validate_frames(source)
    assert isinstance(source, GraphFrame)
    return source


def load_dataset(source: DatasetSource) -> Dataset:
    """Return `source` as a Dataset. Paths are read, unless they are snapshots that may exceed memory."""
    if isinstance(source, Dataset):
        return source
    if isinstance(source, str | os.PathLike | list | tuple):
        from perfgrove.readers.dataset.scan import scan, should_scan

        if should_scan(source):
            return scan(source)
    return Dataset(load_frame(source))


def resolve_metrics(gf: GraphFrame, names: MetricNames, *, inclusive: bool) -> list[Metric]:
    """Return the named metrics, or the default ones."""
    requested = [names] if isinstance(names, str) else list(names or ())
    return [
        gf.metric(name) for name in dict.fromkeys(requested or gf.get_default_metrics(inclusive=inclusive))
    ]


def get_single_metric_name(names: MetricNames) -> str | None:
    """Return the only name in `names`, or None if there is none. Raise PerfgroveError for several."""
    requested = [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))
    if len(requested) > 1:
        raise PerfgroveError(f"this study takes one metric, but got {format_list(requested)}")
    return requested[0] if requested else None


def get_common_unit(metrics: Sequence[Metric]) -> str:
    """Return the unit that all `metrics` have, or an empty string if their units differ."""
    return metrics[0].unit if len({metric.unit for metric in metrics}) == 1 else ""
