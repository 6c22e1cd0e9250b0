"""speedscope's JSON, as py-spy, pyinstrument, rbspy and dotnet-trace write it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from perfgrove.errors import ReadError, format_list
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import STANDARD_METRICS, TIME, Metric
from perfgrove.readers.common.call_stacks import (
    SAMPLES,
    SECONDS_PER_LONG_UNIT,
    UNKNOWN_FUNCTION,
    StackFrame,
    build_sampled_run,
    check_metric_count,
    intern_stacks,
)
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.profile_records import avoid_reserved_name, format_python_name
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.files import read_json
from perfgrove.utils.notes import Note
from perfgrove.utils.third_party import translate_parser_errors

_SIGNATURE = re.compile(
    rb'speedscope\.app\\?/file-format-schema|"shared"\s*:\s*\{\s*"frames"|"type"\s*:\s*"(sampled|evented)"'
)
_METRIC_OF_UNIT = {
    "none": SAMPLES,
    "bytes": Metric("size", "B"),
    **dict.fromkeys(SECONDS_PER_LONG_UNIT, STANDARD_METRICS[TIME]),
}


def matches_format(path: str, header_bytes: bytes) -> bool:
    return header_bytes.lstrip().startswith(b"{") and bool(_SIGNATURE.search(header_bytes))


def read_profile(paths: Sequence[str]) -> GraphFrame:
    """Read the file as one run. Its profiles are threads if they have the same unit, and else metrics."""
    (path,) = paths
    document = read_json(path)
    with translate_parser_errors(path, "speedscope profile"):
        frames = list(map(_parse_frame, document["shared"]["frames"]))
        tree = PathInterner()
        threads_by_metric: dict[Metric, list[tuple[str, Ints, Floats]]] = defaultdict(list)
        for profile in document["profiles"]:
            name, unit = str(profile.get("name", "")), profile["unit"]
            if profile["type"] == "sampled":
                node, weights = _read_samples(path, profile, frames, tree)
            elif profile["type"] == "evented":
                node, weights = _read_events(profile, frames, tree)
            else:
                raise ValueError(f"the type of a profile is 'sampled' or 'evented', not {profile['type']!r}")
            if not (weights >= 0).all():
                raise ValueError(f"the profile {name!r} has an invalid weight, or events out of order")
            metric = _METRIC_OF_UNIT.get(unit) or Metric(avoid_reserved_name(unit))
            threads_by_metric[metric].append((name, node, weights * SECONDS_PER_LONG_UNIT.get(unit, 1)))
        if not threads_by_metric:
            raise ReadError(path, "the file contains no profile")
        check_metric_count(path, len(threads_by_metric))
        return _build_run(path, tree, threads_by_metric)


def _parse_frame(frame: dict[str, Any]) -> StackFrame:
    name, file = str(frame["name"]) or UNKNOWN_FUNCTION, str(frame.get("file") or "")
    line = frame.get("line")
    if file.endswith(".py") or file.startswith("<"):
        name = format_python_name(file, name)
    return StackFrame(name, "" if file.startswith("<") else file, line if type(line) is int else 0)


def _read_samples(
    path: str, profile: dict[str, Any], frames: list[StackFrame], tree: PathInterner
) -> tuple[Ints, Floats]:
    stacks, weights = profile["samples"], np.array(profile["weights"], float)
    if weights.shape != (len(stacks),):
        raise ValueError(f"a profile has {len(stacks):,} samples and {weights.size:,} weights")
    frame_ids = np.array(list(chain.from_iterable(stacks)) or np.zeros(0, int))
    if frame_ids.dtype.kind != "i" or not ((frame_ids >= 0) & (frame_ids < len(frames))).all():
        raise ValueError(f"a sample has a frame index that is not an integer from 0 to {len(frames) - 1}")
    depths = np.fromiter(map(len, stacks), np.int64)
    # Pass only this profile's frames: a file can have thousands of profiles.
    used_ids, frame_ids = np.unique(frame_ids, return_inverse=True)
    used_frames = [frames[frame_id] for frame_id in used_ids.tolist()]
    node, has_stack = np.full(len(stacks), NO_NODE), depths > 0
    node[has_stack] = intern_stacks(path, tree, used_frames, frame_ids, depths[has_stack], weights[has_stack])
    return node, weights


def _read_events(
    profile: dict[str, Any], frames: list[StackFrame], tree: PathInterner
) -> tuple[Ints, Floats]:
    """Return the innermost open node and the length of each interval between two events."""
    open_frame_ids: list[int] = []
    node, nodes = NO_NODE, []
    for index, event in enumerate(profile["events"]):
        frame_id = event["frame"]
        if event["type"] == "O" and 0 <= frame_id < len(frames):
            name, file, line = frames[frame_id]
            node = tree.add_child(node, name)
            tree.add_location(node, file, line)
            open_frame_ids.append(frame_id)
        elif event["type"] == "C" and open_frame_ids and open_frame_ids.pop() == frame_id:
            node = tree.parents[node]
        else:
            raise ValueError(f"event {index} neither opens a known frame nor closes the innermost open one")
        nodes.append(node)
    if open_frame_ids:
        raise ValueError(f"the frame {frames[open_frame_ids[-1]].name!r} is never closed")
    timestamps = np.array([event["at"] for event in profile["events"]], float)
    return np.array(nodes[:-1], np.int64), np.diff(timestamps)


def _build_run(
    path: str, tree: PathInterner, threads_by_metric: dict[Metric, list[tuple[str, Ints, Floats]]]
) -> GraphFrame:
    parts = [
        (node, weights, np.full(len(node), thread), np.full(len(node), metric_index))
        for metric_index, threads in enumerate(threads_by_metric.values())
        for thread, (_, node, weights) in enumerate(threads)
    ]
    node, weights, thread, metric_indices = map(np.concatenate, zip(*parts, strict=True))
    if not (node != NO_NODE).any():
        raise ReadError(path, "the profile contains no sample")
    values = {
        metric: np.where(metric_indices == index, weights, 0)
        for index, metric in enumerate(threads_by_metric)
    }
    notes = []
    if len(names := [name for name, _, _ in max(threads_by_metric.values(), key=len)]) > 1:
        text = f"Values are sums over {len(names):,} profiles, which gf.threads has in this order: "
        notes.append(Note("threads-summed", f"{text}{format_list(names, 4)}."))
    return build_sampled_run(path, tree, node, thread, values, notes)


FORMAT = FileFormat(matches=matches_format, read=read_profile, extensions=(".speedscope.json",))
