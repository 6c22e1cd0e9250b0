"""Score-P's .cubex profiles, through pycubexr."""

from __future__ import annotations

import dataclasses
import gzip
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, TIME, MergeRule, Metric
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.profile_records import (
    avoid_reserved_name,
    build_single_run,
    declare_inclusive_total,
)
from perfgrove.utils.arrays import Floats, Ints, Mask
from perfgrove.utils.notes import Note
from perfgrove.utils.third_party import translate_parser_errors

EXTENSIONS = (".cubex",)

_FIRST_MEMBER = re.compile(rb"(\d+\.(data|index)|anchor\.xml|remapping\.spec)\0")
_PARAMETER = re.compile(r"([A-Za-z]+)([0-9]{1,18}(?:[.,][0-9]+)?)")
# The repetition number is optional for Extra-P. Without it, any name such as `run2` would match.
_EXPERIMENT_NAME = re.compile(rf"(?:[^.]*\.)??(?P<parameters>(?:{_PARAMETER.pattern}[.,]?)+)\.r[0-9]+")
_UNITS = {"sec": "s", "bytes": "B", "occ": "count", "#": "count"}
_MERGE_RULE_BY_TYPE: dict[str, MergeRule] = {"MINDOUBLE": "min", "MAXDOUBLE": "max"}
_GPU_LOCATION_TYPES = ("accelerator stream", "gpu")
# SCOREP_CUDA_ENABLE=idle fills the gaps of a stream with this region.
_GPU_IDLE_REGION = "COMPUTE IDLE"


class _Locations(NamedTuple):
    """An entry per location, by id. `rank` is -1 where the owning process is unknown."""

    rank: Ints
    thread: Ints
    is_host: Mask
    is_gpu: Mask


def matches_format(path: str, header_bytes: bytes) -> bool:
    return bool(_FIRST_MEMBER.match(header_bytes)) or (
        header_bytes[257:262] == b"ustar" and path.lower().endswith(EXTENSIONS)
    )


def read_profile(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    try:
        from pycubexr import CubexParser
    except ImportError:
        raise ReadError(
            path,
            'reading Score-P profiles needs pycubexr: in a clone of perfgrove, run pip install ".[cubex]"',
        ) from None
    with translate_parser_errors(path, "Score-P profile"), CubexParser(path) as cube:
        gf = _build_run(path, cube)
    parameters = {key: value for key, value in _parse_parameters(path).items() if key not in gf.runs}
    return dataclasses.replace(gf, runs=gf.runs.assign(**parameters))


def _build_run(path: str, cube: Any) -> GraphFrame:
    from pycubexr.utils.exceptions import MissingMetricError, UnsupportedMetricFormatError

    tree = PathInterner()
    cnodes, nodes = zip(*_iterate_call_nodes(cube, tree), strict=True)
    locations = _read_locations(cube)
    rank, thread = locations.rank, locations.thread

    columns, metrics, unsupported_names = {}, [], []
    for cube_metric in cube.all_metrics():
        try:
            values = cube.get_metric_values(cube_metric, cache=False)
        except MissingMetricError:
            continue
        except UnsupportedMetricFormatError:
            unsupported_names.append(cube_metric.name)
            continue
        matrix = np.array([values.cnode_values(cnode).astype(float) for cnode in cnodes])
        if cube_metric.name == "time":
            _remove_gpu_idle_time(
                cube, cnodes, matrix, locations.is_gpu, cube_metric.metric_type == "INCLUSIVE"
            )
        for metric, column in _convert_metric(cube_metric, matrix, locations):
            columns[metric.name] = column
            metrics.append(metric)
    nonzero_masks = [np.nan_to_num(columns[metric.name]) != 0 for metric in metrics if metric.is_total]
    if not nonzero_masks:
        raise ReadError(path, "the profile contains no measurements")
    node, location_index = np.nonzero(np.any(nonzero_masks, axis=0) & (rank >= 0))
    rows = {"node": np.array(nodes)[node], "rank": rank[location_index], "thread": thread[location_index]}
    rows |= {name: matrix[node, location_index] for name, matrix in columns.items()}
    notes = []
    if unsupported_names:
        text = f"Omitted metrics whose values are not scalars: {format_list(unsupported_names)}."
        notes.append(Note("cubex-unsupported-metrics", text))
    if unowned_count := int((rank < 0).sum()):
        text = f"Omitted {format_count(unowned_count, 'location')} whose process the profile does not name."
        notes.append(Note("cubex-locations-omitted", text))
    return build_single_run(path, tree, rows, metrics, notes, rank[rank >= 0].tolist())


def _parse_parameters(path: str) -> dict[str, float]:
    """Return the parameters in a directory name of Extra-P's convention, such as `mm.p64.size1000.r1`."""
    match = _EXPERIMENT_NAME.fullmatch(os.path.basename(os.path.dirname(os.path.abspath(path))))
    return {
        name: int(text) if text.isdigit() else float(text.replace(",", "."))
        for name, text in _PARAMETER.findall(match["parameters"] if match else "")
    }


def _read_locations(cube: Any) -> _Locations:
    """Parse the system tree. pycubexr drops the attribute that names the process of a GPU context."""
    anchor = cube._cubex_file.extractfile("anchor.xml").read()
    root = ElementTree.fromstring(anchor if anchor.startswith(b"<?xml") else gzip.decompress(anchor))
    groups = sorted(root.iter("locationgroup"), key=lambda group: int(group.findtext("rank", "")))
    # Since Score-P 8 a GPU context is a group too, and a group's `rank` is its index among all groups.
    ranks, context_count = {}, 0
    for group in groups:
        if group.findtext("type", "").strip() == "process":
            ranks[group] = int(group.findtext("rank", "")) - context_count
        else:
            context_count += 1
    rank_by_name = {group.findtext("name"): rank for group, rank in ranks.items()}
    default_rank = next(iter(ranks.values())) if len(ranks) == 1 else -1

    rows = []
    next_thread_by_rank: dict[int, int] = {}
    for group in sorted(groups, key=lambda group: group not in ranks):
        attributes = {attribute.get("key"): attribute.get("value") for attribute in group.findall("attr")}
        rank = ranks.get(group, rank_by_name.get(attributes.get("Creating location group", ""), default_rank))
        first_thread = next_thread_by_rank.get(rank, 0)
        for location in group.findall("location"):
            thread = first_thread + int(location.findtext("rank", ""))
            next_thread_by_rank[rank] = max(next_thread_by_rank.get(rank, 0), thread + 1)
            location_type = location.findtext("type", "").strip().lower()
            is_gpu = location_type in _GPU_LOCATION_TYPES
            rows.append((int(location.attrib["Id"]), rank, thread, location_type == "thread", is_gpu))
    return _Locations(*(np.array(column) for column in list(zip(*sorted(rows), strict=True))[1:]))


def _remove_gpu_idle_time(
    cube: Any, cnodes: Sequence[Any], matrix: Floats, is_gpu: Mask, is_inclusive: bool
) -> None:
    """Subtract the idle regions of GPU streams from `matrix`, in place."""
    row_by_id = {cnode.id: row for row, cnode in enumerate(cnodes)}
    for row, cnode in enumerate(cnodes):
        if cube.get_region(cnode).name == _GPU_IDLE_REGION:
            idle_time = np.where(is_gpu, matrix[row], 0)
            ancestor = cnode
            while ancestor is not None:
                index = row_by_id[ancestor.id]
                matrix[index] = np.maximum(matrix[index] - idle_time, 0)
                ancestor = ancestor.parent if is_inclusive else None


def _iterate_call_nodes(cube: Any, tree: PathInterner) -> Iterator[tuple[Any, int]]:
    stack = [(root, NO_NODE) for root in reversed(cube.get_root_cnodes())]
    while stack:
        cnode, parent = stack.pop()
        region = cube.get_region(cnode)
        node = tree.add_child(parent, str(region.name))
        # A region without a line has a paradigm such as `MPI` in place of its file.
        if region.begin > 0:
            tree.add_location(node, region.mod or "", region.begin)
        yield cnode, node
        stack += [(child, node) for child in reversed(cnode.get_children())]


def _convert_metric(
    cube_metric: Any, matrix: Floats, locations: _Locations
) -> Iterator[tuple[Metric, Floats]]:
    """Yield the metrics for `cube_metric`. `matrix` has a row per call path and a column per thread."""
    unit = _UNITS.get(cube_metric.units, cube_metric.units or "")
    name = {"time": TIME, "visits": "calls"}.get(cube_metric.name) or avoid_reserved_name(cube_metric.name)
    if cube_metric.data_type in _MERGE_RULE_BY_TYPE:
        # Minimum and maximum visit durations. A thread without visits has 0 or the largest float.
        visited = (matrix != 0) & (np.abs(matrix) < np.finfo(float).max)
        yield (
            Metric(name, unit, "inclusive", _MERGE_RULE_BY_TYPE[cube_metric.data_type]),
            np.where(visited, matrix, np.nan),
        )
        return
    parts = {name: matrix}
    if name == TIME:
        is_other = ~(locations.is_host | locations.is_gpu) & matrix.any(axis=0)
        masks = {TIME: locations.is_host, GPU_TIME: locations.is_gpu, "other location time": is_other}
        parts = {part: np.where(mask, matrix, np.nan) for part, mask in masks.items() if mask.any()}
    for part_name, values in parts.items():
        is_inclusive = cube_metric.metric_type == "INCLUSIVE"
        yield declare_inclusive_total(part_name, unit) if is_inclusive else Metric(part_name, unit), values


FORMAT = FileFormat(matches=matches_format, read=read_profile, extensions=EXTENSIONS)
