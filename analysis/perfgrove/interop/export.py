"""Build the parts that Hatchet and Thicket objects share: the graph, the metric table and the metadata."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.model.calltree import compute_preorder
from perfgrove.model.graphframe import GraphFrame, validate_frames
from perfgrove.model.metadata import build_typed_column, get_rank_counts
from perfgrove.model.metrics import ROW_KEYS, STANDARD_METRICS, TIME, parse_metric_table
from perfgrove.model.reduction import Rank, reduce_ranks
from perfgrove.model.rollup import get_rank_numbers
from perfgrove.readers.hatchet.export_info import EXCLUSIVE_TIME, attach_export_info
from perfgrove.utils.arrays import Ints, concat_ranges
from perfgrove.utils.third_party import suppress_output

MAX_CELLS = 500_000_000


class HatchetNodes(NamedTuple):
    """A call tree as Hatchet objects. `hatchet_ids` maps each perfgrove node to its index in `objects`."""

    graph: Any
    objects: pd.Index
    names: np.ndarray
    hatchet_ids: Ints


def build_hatchet_nodes(gf: GraphFrame, node_ordering: bool = False) -> HatchetNodes:
    """Return the nodes in Hatchet's numbering: preorder, with siblings by name unless `node_ordering`."""
    validate_frames(gf)
    with suppress_output():
        from hatchet.frame import Frame
        from hatchet.graph import Graph
        from hatchet.node import Node

    names, parents, depths = (gf.nodes[key].tolist() for key in ("name", "parent", "depth"))
    children: dict[int, list[int]] = {}
    for node in range(len(names)) if node_ordering else sorted(range(len(names)), key=names.__getitem__):
        children.setdefault(parents[node], []).append(node)
    order = compute_preorder(children)
    hatchet_nodes_by_index: dict[int, Any] = {}
    for hatchet_id, node in enumerate(order):
        parent_node = hatchet_nodes_by_index.get(parents[node])
        hatchet_nodes_by_index[node] = Node(
            Frame({"name": names[node], "type": "function"}), parent_node, hatchet_id, depths[node]
        )
        if parent_node is not None:
            parent_node.add_child(hatchet_nodes_by_index[node])
    graph = Graph([hatchet_nodes_by_index[root] for root in children[-1]], node_ordering=node_ordering)
    objects = pd.Index(list(hatchet_nodes_by_index.values()), dtype=object, name="node")
    return HatchetNodes(graph, objects, np.array(names, object)[order], np.argsort(order))


def build_metric_rows(gf: GraphFrame, rank: Rank | None) -> pd.DataFrame:
    """Return `node`, `run` and the metrics; also `rank`, if the runs have several and `rank` is None."""
    ranks = get_rank_numbers(gf.data)
    if rank is None and (ranks >= 0).all() and ranks.any():
        return _pad_missing_ranks(gf)
    if rank is None and not (ranks > 0).any():
        return gf.data.drop(columns="rank")
    metrics = parse_metric_table(gf.metrics)
    names = [name for name in metrics if rank in (None, "mean") or metrics[name].is_total]
    return reduce_ranks(gf, names, "mean" if rank is None else rank)[["node", "run", *names]]


def _pad_missing_ranks(gf: GraphFrame) -> pd.DataFrame:
    """Return a row for every rank. As in Hatchet's readers, totals are 0 where a rank lacks the node."""
    rows = gf.data.assign(rank=get_rank_numbers(gf.data))
    node_runs = reduce_ranks(gf, [])[["node", "run"]]
    rank_counts = get_rank_counts(gf.runs).astype(np.int64)[node_runs["run"]]
    _check_table_size(int(rank_counts.sum()), len(rows.columns), "reduce the ranks with rank='mean'")
    all_keys = node_runs.take(np.repeat(np.arange(len(node_runs)), rank_counts)).assign(
        rank=concat_ranges(rank_counts * 0, rank_counts)
    )
    if (rows["rank"].to_numpy() >= get_rank_counts(gf.runs)[rows["run"]]).any():
        # The recorded ranks are a subset other than 0 to n - 1.
        all_keys = node_runs.merge(rows[["run", "rank"]].drop_duplicates())
    padded = all_keys.merge(rows, how="left", on=list(ROW_KEYS), indicator=True)
    is_padding = (padded.pop("_merge") == "left_only").to_numpy()
    padded.loc[
        is_padding, [name for name, metric in parse_metric_table(gf.metrics).items() if metric.is_total]
    ] = 0.0
    return padded


def _check_table_size(row_count: int, column_count: int, advice: str) -> None:
    if row_count * column_count > MAX_CELLS:
        raise PerfgroveError(f"the table would have {row_count:,} rows of {column_count} columns: {advice}")


def build_dataframe(
    gf: GraphFrame,
    nodes: HatchetNodes,
    rows: pd.DataFrame,
    column_names: Mapping[str, str],
    profiles: Ints | None = None,
    fill: bool = False,
) -> pd.DataFrame:
    """Return `rows` with a sorted index of node, profile and rank, and metrics renamed by `column_names`.

    `fill` adds a row for every combination of the index levels.
    """
    levels: dict[str, pd.Index] = {"node": nodes.objects}
    codes = [nodes.hatchet_ids[rows["node"].to_numpy()]]
    inner_levels = {} if profiles is None else {"profile": profiles[rows["run"].to_numpy()]}
    for name, values in (
        inner_levels | ({"rank": rows["rank"].to_numpy(np.int64)} if "rank" in rows else {})
    ).items():
        code, level = pd.factorize(values, sort=True)
        levels[name] = pd.Index(level)
        codes.append(code)
    shape = tuple(map(len, levels.values()))
    keys = np.ravel_multi_index(codes, shape)
    if fill:
        _check_table_size(int(np.prod(shape)), len(rows.columns), "pass fill_perfdata=False")
        sorted_keys = np.arange(np.prod(shape))
    else:
        sorted_keys = np.sort(keys)
    row_indices = keys if fill else np.searchsorted(sorted_keys, keys)

    names = [name for name in rows.columns if name not in ROW_KEYS]
    values = np.full((len(names) + 1, len(sorted_keys)), np.nan)
    values[0, row_indices] = codes[0]
    for column, name in zip(values[1:], names, strict=True):
        column[row_indices] = rows[name].to_numpy()
    sorted_codes = np.unravel_index(sorted_keys, shape)
    index = pd.MultiIndex(list(levels.values()), sorted_codes, names=list(levels), verify_integrity=False)
    table = pd.DataFrame(
        values.T,
        index if len(levels) > 1 else nodes.objects[sorted_keys],
        ["nid", *map(column_names.get, names)],
        copy=False,
    )
    # Thicket identifies padding rows by a name of None.
    row_names = nodes.names[sorted_codes[0]]
    row_names[np.isnan(values[0])] = None
    table["name"] = pd.Series(row_names, table.index, object)
    metrics = {column_names[name]: metric for name, metric in parse_metric_table(gf.metrics).items()}
    date_types = {key: str(dtype) for key, dtype in gf.runs.dtypes.items() if dtype.kind == "M"}
    attach_export_info(table, metrics, gf.notes, date_types)
    return table


def get_column_names(gf: GraphFrame) -> dict[str, str]:
    """Return Hatchet's name for each metric. `Reps`, renamed because it clashes with `reps`, is restored."""
    names: dict[str, str] = {}
    for name in gf.metrics.index:
        alias = name.rpartition("#")[2].removesuffix(" (file)")
        was_renamed = alias not in STANDARD_METRICS and alias.lower() in STANDARD_METRICS
        names[name] = alias if was_renamed and alias not in (*names.values(), *gf.metrics.index) else name
    return names


def get_exported_names(gf: GraphFrame) -> dict[str, str]:
    """Return `get_column_names`, adjusted for an object that Hatchet will operate on.

    If the file has a `time (exc)`, Hatchet treats `time` as its inclusive form, and a squash overwrites it.
    """
    names = get_column_names(gf)
    if EXCLUSIVE_TIME in names and TIME in names:
        inclusive = [name for name in names if re.fullmatch(r"inclusive#(sum#)*time\.duration(\.ns)?", name)]
        names |= {TIME: f"{TIME} (s)"} | dict.fromkeys(inclusive[:1], TIME)
    return names


def build_metric_arguments(gf: GraphFrame, table: pd.DataFrame) -> dict[str, Any]:
    """Return Hatchet's exclusive, inclusive and default metrics. Omit formulas: it would sum them."""
    column_names = get_exported_names(gf)
    default = gf.get_default_metrics(inclusive=False)[0]
    metrics = [
        metric
        for metric in parse_metric_table(gf.metrics).values()
        if column_names[metric.name] in table and metric.merge != "formula"
    ]
    return {
        "exc_metrics": [column_names[metric.name] for metric in metrics if metric.scope == "exclusive"],
        "inc_metrics": [column_names[metric.name] for metric in metrics if metric.scope == "inclusive"],
        "default_metric": default if default in table else column_names[default],
    }


def convert_metadata(runs: pd.DataFrame) -> pd.DataFrame:
    """Parse the metadata as Hatchet does, where that is lossless: `[a,b]` is a list and `4.5` a number."""
    columns: dict[Any, Any] = {}
    for key, column in runs.items():
        columns[key] = column
        if isinstance(column.dtype, pd.Int64Dtype):
            columns[key] = column.to_numpy(float, na_value=np.nan)
        elif column.dtype.kind == "M":
            # Hatchet's and Thicket's `to_json` fail on dates.
            columns[key] = column.astype(str).astype(object).where(column.notna())
        elif column.dtype.kind == "O" or isinstance(column.dtype, pd.BooleanDtype):
            codes, values = pd.factorize(column)
            parsed = list(values) if key == "source" else _parse_values(values.tolist())
            if (codes >= 0).all() and not any(isinstance(value, list) for value in parsed):
                columns[key] = build_typed_column(parsed)[codes]
            else:
                columns[key] = np.fromiter([*parsed, np.nan], object)[codes]
    return pd.DataFrame(columns, runs.index)


def _parse_values(values: list[Any]) -> list[Any]:
    if not all(isinstance(value, str) for value in values):
        return values
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values):
        return list(map(int, values))
    if all(re.fullmatch(r"-?[0-9]+\.[0-9]+", value) and repr(float(value)) == value for value in values):
        return list(map(float, values))
    return [value[1:-1].split(",") if value[:1] + value[-1:] == "[]" else value for value in values]
