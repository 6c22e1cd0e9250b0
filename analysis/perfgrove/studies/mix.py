"""The instruction mix of each region or function that `pg.count` counted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError
from perfgrove.model.design.values import Keys
from perfgrove.model.instruction_mix import find_class_metrics
from perfgrove.model.metadata import cast_to_integers
from perfgrove.model.operations.node_groups import format_group_suffix, format_node_name
from perfgrove.model.reduction import reduce_groups, reduce_ranks
from perfgrove.model.result import Result
from perfgrove.studies.common.inputs import FrameSource, load_frame
from perfgrove.studies.common.known_repeats import group_known_repeats
from perfgrove.utils.text import format_quantity
from perfgrove.views.chart_data import check_count

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MAX_DISPLAYED_REGIONS = 5
_MIN_DISPLAYED_SHARE = 0.005


@dataclass(eq=False, repr=False, kw_only=True)
class InstructionMix(Result):
    """The result of `mix`."""

    _bars: pd.DataFrame

    def plot(self, top: int = 20) -> Figure:
        """Draw the most frequent classes of instructions, over all regions.

        Args:
            top: The number of classes to draw.

        Returns:
            A bar chart with a colour per configuration.

        Raises:
            PerfgroveError: If `top` is less than 1.
        """
        from perfgrove.render.charts.bars import draw_value_bars

        check_count("top", top)
        return draw_value_bars(self._bars, "Instruction mix of all regions", "executions", "count", top)


def mix(gf: FrameSource, *, config: Keys = None) -> InstructionMix:
    """List the executed instructions of each region by data type, operation and vector width.

    Args:
        gf: A GraphFrame from `pg.count`, or the paths of its snapshots.
        config: The metadata keys that define a configuration, instead of the inferred parameters.

    Returns:
        A row per configuration, region and class, with its `executions` on all ranks and threads, their
        `share` of the region's, and the flops or integer `operations` that they perform.

    Raises:
        NotApplicableError: If the runs have no instruction mix.
        PerfgroveError: If an option is invalid or a path cannot be read.
    """
    gf = load_frame(gf)
    classes = find_class_metrics(gf.metrics.index)
    if not classes:
        raise NotApplicableError(
            "these runs have no instruction mix. Record one with `perfgrove count -- ./program` or pg.count"
        )
    groups = group_known_repeats(gf, config)
    run_rows = reduce_ranks(gf, list(classes), "sum")[["node", "run", *classes]]
    # A run has no column for a class that it never executed.
    run_rows = run_rows[run_rows[list(classes)].notna().any(axis=1)].fillna(0)
    means = reduce_groups(run_rows, groups.group_of_run)
    means = means[~gf.is_path_only[means["node"]]]
    executions = means[list(classes)].to_numpy()
    totals = executions.sum(axis=1)
    if not totals.any():
        raise NotApplicableError("the selected regions executed no instructions of their own")
    row, column = np.nonzero(executions)
    group, node = means["group"].to_numpy(), means["node"].to_numpy()
    order = np.lexsort([-executions[row, column], row, -totals[row], group[row]])
    row, column = row[order], column[order]

    def get_class_values(attribute: str) -> np.ndarray:
        return np.array([getattr(value, attribute) for value in classes.values()], object)[column]

    counts, operation_counts = executions[row, column], get_class_values("operation_count").astype(float)
    table = pd.DataFrame(
        {
            "path": gf.paths[node[row]],
            "type": get_class_values("type_name"),
            "operation": get_class_values("operation"),
            "lanes": cast_to_integers(get_class_values("lanes").astype(float)),
            "executions": counts,
            "share": counts / totals[row],
            "operations": np.where(operation_counts > 0, counts * operation_counts, np.nan),
        }
    )
    region_positions = pd.Series(totals).groupby(group).rank("first", ascending=False).to_numpy()
    region_shares = totals / np.bincount(group, totals)[group]
    is_region_shown = (region_positions <= _MAX_DISPLAYED_REGIONS) & (region_shares >= _MIN_DISPLAYED_SHARE)
    bars = pd.DataFrame(
        {
            "path": [name.partition("(")[2][:-1] for name in get_class_values("metric_name")],
            "series": np.array(groups.labels, object)[group[row]],
            "value": counts,
        }
    )
    largest_row = int(totals.argmax())
    label = format_node_name(gf, node[largest_row]) + format_group_suffix(groups, group[largest_row])
    return InstructionMix(
        title="Instruction mix: totals over all ranks and threads"
        + ", mean over repeats" * int(groups.run_counts.max() > 1),
        table=groups.prepend_keys(table, group[row]),
        findings=[_describe_region(label, table[row == largest_row])],
        notes=[note for note in gf.notes if note.code.endswith("-instructions")],
        units={"share": "%", "executions": "count", "operations": "count"},
        hidden=groups.other_keys,
        shown=is_region_shown[row] & (table["share"].to_numpy() >= _MIN_DISPLAYED_SHARE),
        _bars=bars.groupby(["path", "series"], as_index=False, sort=False).sum(),
    )


def _describe_region(label: str, rows: pd.DataFrame) -> str:
    arithmetic = rows[rows["type"].str.startswith("fp") & (rows["operations"] > 0)]
    shares = [
        arithmetic["share"].sum(),
        rows["share"][rows["operation"].isin(("load", "store"))].sum(),
    ]
    text = (
        f"{label} executes the most instructions: {format_quantity(shares[0], '%')} are floating-point "
        f"arithmetic, and {format_quantity(shares[1], '%')} only load or store."
    )
    if flops := arithmetic["operations"].sum():
        vector_share, fma_share = (
            format_quantity(arithmetic["operations"][mask].sum() / flops, "%")
            for mask in (arithmetic["lanes"] > 1, arithmetic["operation"] == "fma")
        )
        text += f" Of its flops, {vector_share} are vectorised and {fma_share} are fused multiply-adds."
    return text
