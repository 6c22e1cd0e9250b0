"""The input of most charts: one metric of a few nodes, per run or per rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import NotApplicableError, PerfgroveError, format_count
from perfgrove.model.comparison.ratios import scales_with_reps
from perfgrove.model.metrics import Metric
from perfgrove.model.operations.derived_metrics import get_metric_values
from perfgrove.model.operations.selection import Patterns, match_node_filters
from perfgrove.model.reduction import Rank, reduce_ranks
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.utils.arrays import Groups, Ints, Mask, divide_or_nan
from perfgrove.utils.text import shorten_path

if TYPE_CHECKING:
    from perfgrove.model.graphframe import GraphFrame

PER_RANK: Final = "each"
NodeSelector = Patterns | int
"""Path patterns, or one node's row index in `gf.nodes`."""


@dataclass(frozen=True)
class NodeValues:
    """One metric of the nodes that a chart shows.

    Attributes:
        name: The axis title.
        nodes: The node indices, in descending order of value.
        paths: The path of each of `nodes`.
        rows: `run`, `value` and `node_index` (into `nodes`); also `rank`, if not reduced over ranks.
        subject: A short description of the nodes, for the title.
        caveats: Subtitle sentences on what the chart omits.
    """

    name: str
    unit: str
    nodes: Ints
    paths: list[str]
    rows: pd.DataFrame
    subject: str
    caveats: list[str]

    def format_subtitle(self, scope: str, *caveats: str) -> str:
        return " ".join([f"{scope}.", *caveats, *self.caveats])


def resolve_chart_metric(gf: GraphFrame, name: str | None, *, inclusive: bool) -> tuple[Metric, list[str]]:
    """Return the metric `name`, or the first default metric and a caveat for each other default."""
    first, *others = [name] if name else gf.get_default_metrics(inclusive=inclusive)
    return gf.metric(first), [f"Not shown: {other}, which is a separate metric." for other in others]


def check_count(name: str, count: int | None) -> None:
    if count is not None and (not isinstance(count, int | np.integer) or count < 1):
        raise PerfgroveError(f"{name} must be an integer of at least 1; got {count!r}")


def match_node_selector(gf: GraphFrame, node: NodeSelector) -> Mask:
    """Return the mask of the nodes that `node` selects. None selects all."""
    if isinstance(node, int | np.integer):
        return np.arange(len(gf.nodes)) == node
    return match_node_filters(gf, node, None, None, None)


def find_axis_key(table: pd.DataFrame, keys: Sequence[str], min_level_count: int = 3) -> str | None:
    """Return the numeric key that suits an x axis: ranks or threads, or else the one with the most values."""
    level_counts = {key: table[key].nunique() for key in keys if table[key].dtype.kind in "iuf"}
    return max(
        (key for key, count in level_counts.items() if count >= min_level_count),
        key=lambda key: (key in ("ranks", "threads") and level_counts[key] > 2, level_counts[key]),
        default=None,
    )


def collect_node_values(
    gf: GraphFrame,
    node: NodeSelector,
    metric: str | None,
    top: int,
    rank: Rank | Literal["each"],
    *,
    per_rep: bool = True,
) -> NodeValues:
    """Return the values of the `top` largest nodes that match `node` (None matches all).

    The default metric is inclusive time if `node` is given, and exclusive time otherwise. With `per_rep`,
    kernels whose reps differ between the runs are normalised per rep.
    """
    check_count("top", top)
    definition, caveats = resolve_chart_metric(gf, metric, inclusive=node is not None)
    has_reps = "reps" in gf.data and scales_with_reps(definition)
    rows = (
        _get_per_rank_rows(gf, definition) if rank == PER_RANK else reduce_ranks(gf, [definition.name], rank)
    )
    row_nodes, value = rows["node"].to_numpy(), rows[definition.name].to_numpy()
    is_usable = np.isfinite(value) & ~gf.is_path_only[row_nodes]
    if node is not None:
        is_usable &= match_node_selector(gf, node)[row_nodes]
    row_indices = np.flatnonzero(is_usable)
    measured_nodes = np.flatnonzero(np.bincount(row_nodes[row_indices]))
    if not len(measured_nodes):
        subject = "no node has a" if node is None else f"{_format_selector(gf, node)} has no"
        raise NotApplicableError(f"{subject} value of {definition.name!r}")
    nodes = measured_nodes[
        np.argsort(
            -np.bincount(row_nodes[row_indices], np.abs(value[row_indices]))[measured_nodes], kind="stable"
        )[:top]
    ]
    node_positions = np.full(len(gf.nodes), -1)
    node_positions[nodes] = np.arange(len(nodes))
    row_indices = row_indices[node_positions[row_nodes[row_indices]] >= 0]
    table = pd.DataFrame({key: rows[key].to_numpy()[row_indices] for key in ("run", "rank") if key in rows})
    table = table.assign(node_index=node_positions[row_nodes[row_indices]], value=value[row_indices])

    name = definition.name
    if has_reps and _has_varying_reps(gf):
        reps_rows = (
            rows
            if rank == PER_RANK
            else reduce_ranks(gf, ["reps"], "mean" if isinstance(rank, str) else rank)
        )
        reps = reps_rows["reps"].to_numpy()[row_indices]
        if per_rep and (reps > 0).any() and not np.isnan(reps).any():
            name = f"{name} per rep"
            table = table.assign(value=divide_or_nan(table["value"], reps))[reps > 0]
        else:
            caveats.append("The kernels' reps differ between these runs, so their totals are not comparable.")
    paths = gf.paths[nodes].tolist()
    subject = shorten_path(paths[0], 60) if len(nodes) == 1 else format_count(len(measured_nodes), "node")
    if 1 < len(nodes) < len(measured_nodes):
        subject = f"the top {len(nodes)} of {subject}"
    return NodeValues(name, definition.unit, nodes, paths, table, subject, caveats)


def _format_selector(gf: GraphFrame, node: NodeSelector) -> str:
    if isinstance(node, int) and 0 <= node < len(gf.nodes):
        return shorten_path(gf.paths[node], 60)
    return repr(node)


def _has_varying_reps(gf: GraphFrame) -> bool:
    reps, node = gf.data["reps"].to_numpy(), gf.data["node"].to_numpy()
    has_reps = ~np.isnan(reps)
    reference_reps = np.zeros(len(gf.nodes))
    reference_reps[node[has_reps]] = reps[has_reps]
    return bool((reference_reps[node[has_reps]] != reps[has_reps]).any())


def has_ranks(gf: GraphFrame) -> bool:
    """Return whether any run has rows for several ranks."""
    return bool(get_rank_numbers(gf.data).max(initial=0) > 0)


def _get_per_rank_rows(gf: GraphFrame, metric: Metric) -> pd.DataFrame:
    if not has_ranks(gf):
        raise NotApplicableError(
            "these runs have one rank, or only summary statistics over ranks. "
            "CALI_CONFIG=hatchet-region-profile records every rank"
        )
    rank = get_rank_numbers(gf.data)
    columns = {key: gf.data[key].to_numpy() for key in ("node", "run", "reps") if key in gf.data}
    values = np.where(rank >= 0, get_metric_values(gf, metric), np.nan)
    return pd.DataFrame({**columns, "rank": rank, metric.name: values}, copy=False)


def assign_series(
    values: NodeValues, group_ids: Ints, labels: list[str], max_series: int
) -> tuple[Ints, list[str], list[str]]:
    """Assign a series to each pair of node and configuration.

    Return each row's series index (-1 beyond `max_series`), the series names, and a caveat if truncated.
    """
    pairs = Groups(values.rows["node_index"].to_numpy() * len(labels) + group_ids)
    names = []
    for node_index, group_index in (divmod(key, len(labels)) for key in pairs.keys[:max_series].tolist()):
        node_label = shorten_path(values.paths[node_index], 32) if len(values.paths) > 1 else ""
        names.append(
            ", ".join(filter(None, [node_label, labels[group_index]])) or shorten_path(values.paths[0], 32)
        )
    series_ids = pairs.get_ids()
    caveats = (
        [f"Showing the first {max_series} of {len(pairs):,} curves; filter the runs with where."]
        if len(pairs) > max_series
        else []
    )
    return np.where(series_ids < max_series, series_ids, -1), names, caveats
