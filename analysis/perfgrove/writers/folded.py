"""Folded stacks, which speedscope and flamegraph.pl open: `main;solve 1400000`."""

from __future__ import annotations

import os
import re

import numpy as np

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_list
from perfgrove.model.design.configurations import group_configurations
from perfgrove.model.design.values import Keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import SECONDS_PER_UNIT
from perfgrove.model.reduction import Rank, reduce_ranks
from perfgrove.utils.atomic_write import open_atomic_file
from perfgrove.utils.text import escape_unprintable


def write_folded(
    gf: GraphFrame,
    path: str | os.PathLike[str],
    *,
    metric: str | None = None,
    unit: str = "us",
    rank: Rank = "mean",
    config: Keys = None,
) -> None:
    """Write the mean exclusive values over runs as integers, with times in `unit`."""
    definition = gf.metric(metric or gf.get_default_metrics(inclusive=False)[0])
    if definition.is_total and definition.source:
        definition = gf.metric(definition.source)
    if definition.merge != "sum":
        raise PerfgroveError(f"a flame graph adds values up, and {definition.name!r} is not a total")
    if len(configurations := group_configurations(gf, config)) > 1:
        raise PerfgroveError(
            f"folded stacks hold one configuration, and these runs have {len(configurations):,}: "
            f"{format_list(configurations.labels)}. Choose one with where"
        )
    rows = reduce_ranks(gf, [definition.name], rank)
    # A run that lacks a node counts as 0; otherwise a parent could exceed its measured width.
    values = (
        np.bincount(rows["node"], np.nan_to_num(rows[definition.name]), len(gf.nodes)) / rows["run"].nunique()
    )
    if unit not in SECONDS_PER_UNIT:
        raise build_unknown_name_error("unit", unit, SECONDS_PER_UNIT)
    # Weights are integers, so shares are written in parts per million.
    weights = np.round(values / {"s": SECONDS_PER_UNIT[unit], "%": 1e-6}.get(definition.unit, 1))
    if (weights < 0).any():
        raise PerfgroveError(f"a flame graph cannot show the negative values of {definition.name!r}")
    if not weights.any():
        raise PerfgroveError(f"every value of {definition.name!r} rounds to 0; choose another metric or unit")

    stack: list[str] = []
    with open_atomic_file(path, gf.inputs) as file:
        for name, depth, weight in zip(gf.nodes["name"], gf.nodes["depth"], weights.tolist(), strict=True):
            stack[depth:] = [_escape_frame_name(name)]
            if weight:
                file.write(f"{';'.join(stack)} {weight:.0f}\n".encode())


def _escape_frame_name(name: str) -> str:
    """Replace `;`, and the space before a trailing number, which flamegraph.pl would parse as a weight."""
    return re.sub(r"\s(?=[0-9][0-9.]*$)", "_", escape_unprintable(name).replace(";", ":").strip()) or "_"
