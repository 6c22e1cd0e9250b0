"""Aggregate GPU kernel launches into one record per kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from perfgrove.errors import format_list
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.model.roofs import Roofs
from perfgrove.model.work_metrics import DEVICE, PER_SECOND, add_total_columns
from perfgrove.readers.common.kernel_records import build_kernel_frame
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.notes import Note

MISSING_COUNTER_VALUES = ("", "n/a", "nan", "(!) n/a", "(!) nan")


def build_launch_frame(
    path: str,
    paths: PathInterner,
    node: Ints,
    columns: Mapping[str, Floats],
    notes: list[Note],
    roofs: Roofs | None,
    *,
    are_rates: bool = False,
    other_metrics: Sequence[Metric] = (),
) -> GraphFrame:
    """Sum the launches per kernel. Rates are averaged, as are the `other_metrics` that are not totals.

    A kernel's total is missing if one of its launches lacks it, because it would not cover the kernel's time.
    """
    kernels, kernel_indices, calls = np.unique(node, return_inverse=True, return_counts=True)
    present_columns = {name: values for name, values in columns.items() if not np.isnan(values).all()}
    totals = {
        name: np.bincount(kernel_indices, values, len(kernels)).astype(float)
        for name, values in present_columns.items()
    }
    if incomplete_columns := [name for name, values in totals.items() if np.isnan(values).any()]:
        notes = [
            *notes,
            Note(
                "incomplete-launch-counters",
                f"{path}: some launches lack {format_list(incomplete_columns)}, "
                "so those kernels have no such total.",
            ),
        ]
    has_incomplete_flops = np.isnan(
        [values for name, values in totals.items() if name.startswith("flops")]
    ).any(axis=0)
    totals = {
        name: np.where(has_incomplete_flops, np.nan, values) if name.startswith("flops") else values
        for name, values in add_total_columns(totals).items()
    }
    for metric in other_metrics:
        if not metric.is_total and metric.name in totals:
            totals[metric.name] /= calls
    if are_rates:
        totals = {name + PER_SECOND: values / calls for name, values in totals.items()}
    totals["calls"] = calls.astype(float)
    return build_kernel_frame(
        paths, kernels, totals, {"source": path, DEVICE: "gpu"}, notes, roofs, other_metrics
    )
