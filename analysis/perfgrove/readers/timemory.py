"""timemory's .tree.json files. Files in one directory that contain different components are one run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import SECONDS_PER_UNIT, TIME, Metric
from perfgrove.model.operations.concat import concat_frames
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.file_grouping import group_by_directory
from perfgrove.readers.common.profile_records import avoid_reserved_name, build_single_run, concat_records
from perfgrove.readers.common.signatures import read_search_window
from perfgrove.utils.files import read_json
from perfgrove.utils.third_party import translate_parser_errors

_SOURCE_LOCATION = re.compile(r"@[^@/\s]+:\d+|\s+\[\S+/\S+:\d+\]$")
_TREE_NODE = re.compile(rb'"node"\s*:\s*\{')
_SECONDS_PER_UNIT = SECONDS_PER_UNIT | {"csec": 1e-2, "dsec": 1e-1, "min": 60.0, "hr": 3600.0}
# The first of these that a run has becomes its `time`.
_CLOCKS = (
    *("wall_clock", "monotonic_clock", "monotonic_raw_clock"),
    *("thread_cpu_clock", "cpu_clock", "process_cpu_clock"),
)
# Components that count events, and so are additive. Others without a unit may be ratios or user values.
_COUNTERS = re.compile(r"papi_(?!rate).*|num_.*|.*_context_switch|trip_count")


class _Region(NamedTuple):
    node: int
    laps: float
    inclusive: list[float]
    exclusive: list[float]


def matches_format(path: str, header_bytes: bytes) -> bool:
    return bool(re.match(rb'\s*\{\s*"timemory"\s*:', header_bytes)) and (
        ".tree.json" in path or _TREE_NODE.search(read_search_window(path, header_bytes)) is not None
    )


def read_runs(paths: Sequence[str]) -> GraphFrame:
    files = {}
    for path in paths:
        with translate_parser_errors(path, "timemory profile"):
            items = read_json(path)["timemory"].items()
            files[path] = {name.rpartition("::")[2].lower(): component for name, component in items}
    names = [name for components in files.values() for name in components]
    if len(set(names)) == len(names):
        return _build_run(files)
    return concat_frames(_build_run({path: components}) for path, components in files.items())


def _build_run(files: dict[str, dict[str, Any]]) -> GraphFrame:
    tree, parts, metrics, rank_count = PathInterner(), [], [], 0
    names = [name for components in files.values() for name in components]
    clock = next((name for name in _CLOCKS if name in names), None)
    for path, components in files.items():
        with translate_parser_errors(path, "timemory profile"):
            for name, component in components.items():
                per_rank = _get_roots_by_rank(component)
                rank_count = max(rank_count, len(per_rank))
                declared = list(
                    _declare_metrics(component, TIME if name == clock else avoid_reserved_name(name))
                )
                metrics += [metric for metric, _ in declared]
                parts.append(_build_columns(per_rank, tree, declared, with_calls=name == (clock or names[0])))
    metrics += [metric.to_inclusive() for metric in metrics if metric.is_total]
    source = next(iter(files))
    with translate_parser_errors(source, "timemory profile"):
        return build_single_run(source, tree, concat_records(parts), metrics, ranks=range(rank_count))


def _get_roots_by_rank(component: dict[str, Any]) -> list[Any]:
    """Return the root regions of each rank. `graph` is a list of roots, or a list of those per rank."""
    per_rank = next((component[key] for key in ("mpi", "upc", "upcxx") if component.get(key)), None)
    if per_rank is None:
        graph = component["graph"]
        per_rank = graph if graph and all(isinstance(roots, list) for roots in graph) else [graph]
    return list(per_rank)


def _build_columns(
    per_rank: list[Any], tree: PathInterner, metrics: list[tuple[Metric, float]], with_calls: bool
) -> dict[str, Any]:
    regions = [
        (rank, region) for rank, roots in enumerate(per_rank) for region in _iterate_regions(roots, tree)
    ]
    columns: dict[str, Any] = {
        "rank": np.array([rank for rank, _ in regions], int),
        "node": np.array([region.node for _, region in regions], int),
    }
    if with_calls:
        columns["calls"] = [region.laps for _, region in regions]
    for index, (metric, factor) in enumerate(metrics):
        columns[metric.name] = [
            (region.exclusive if metric.is_total else region.inclusive)[index] * factor
            for _, region in regions
        ]
    return columns


def _declare_metrics(component: dict[str, Any], name: str) -> Iterator[tuple[Metric, float]]:
    """Yield a metric and unit factor per value of `component`. Only times and counts are additive."""
    labels, units = _convert_to_list(component.get("type")), _convert_to_list(component.get("unit_repr", ""))
    for index, label in enumerate(labels):
        unit = str(units[min(index, len(units) - 1)]) if units else ""
        column = name if len(labels) == 1 else f"{name} ({label})"
        if unit in _SECONDS_PER_UNIT:
            yield Metric(column, "s"), _SECONDS_PER_UNIT[unit]
        elif not unit and _COUNTERS.fullmatch(name):
            yield Metric(column, "count"), 1.0
        else:
            yield Metric(column, unit, "inclusive", "none"), 1.0


def _convert_to_list(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def _iterate_regions(roots: Any, tree: PathInterner) -> Iterator[_Region]:
    """Yield the regions in preorder, recomputing the exclusive values.

    The file's exclusive values also subtract children that ran on other threads.
    """
    stack = [(roots, NO_NODE)]
    while stack:
        item, tree_node = stack.pop()
        if isinstance(item, list):
            stack += [(child, tree_node) for child in reversed(item)]
            continue
        node, children = item["node"], item.get("children", [])
        if node["hash"] != 0:
            tree_node = tree.add_child(tree_node, _SOURCE_LOCATION.sub("", node["prefix"]))
            inclusive = exclusive = _get_inclusive_values(node)
            for child in children:
                if set(child["node"]["tid"]) & set(node["tid"]):
                    exclusive = [
                        max(remaining - child_value, min(remaining, 0))
                        for remaining, child_value in zip(
                            exclusive, _get_inclusive_values(child["node"]), strict=True
                        )
                    ]
            yield _Region(tree_node, float(node["inclusive"]["entry"]["laps"]), inclusive, exclusive)
        stack.append((children, tree_node))


def _get_inclusive_values(node: dict[str, Any]) -> list[float]:
    return list(map(float, _convert_to_list(node["inclusive"]["entry"]["repr_data"])))


FORMAT = FileFormat(matches=matches_format, read=read_runs, group_files=group_by_directory)
