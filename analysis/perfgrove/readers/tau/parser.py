"""TAU profiles: a text file per thread and metric, with flat timers and optional call paths."""

from __future__ import annotations

import html
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model import callgraph
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, TIME, Metric
from perfgrove.readers.common.profile_records import avoid_reserved_name, build_single_run, concat_records
from perfgrove.utils.arrays import Floats, Ints, Mask
from perfgrove.utils.compression import OPTIONAL_SUFFIX
from perfgrove.utils.files import read_text
from perfgrove.utils.notes import Note

_NUMBER = r"(-?[0-9.]+(?:[eE][-+]?[0-9]+)?)"
_TIMER = re.compile(rf'"(.*)" {_NUMBER} {_NUMBER} {_NUMBER} {_NUMBER} \d+(?: GROUP="([^"]*)")? *')
_SOURCE_LOCATION = re.compile(r"(?: +C)? *\[\{[^{}]*\} *\{[-0-9,{} ]*\}\] *$")
# The first of these that a run has becomes its `time`. All are in microseconds.
_CLOCKS = (
    *("TIME", "TAUGPU_TIME", "GET_TIME_OF_DAY", "P_WALL_CLOCK_TIME", "PAPI_TIME", "CLOCK_GET_TIME"),
    *("LINUX_TIMERS", "CRAY_TIMERS", "BGL_TIMERS", "BGP_TIMERS", "BGQ_TIMERS", "CPU_TIME"),
)
# TAU records each GPU queue as a virtual thread, which only its metadata identifies.
_GPU_KEYS = ("CUDA Device", "OpenCL Device", "ROCM_GPU_ID", "L0_GPU_ID")
_VIRTUAL_THREAD_KEY = "TAU_TASK_ID"
_GPU_SAMPLING_KEYS = ("CUPTI SAMPLES", "ROCM_CU_ID")
_GPU_WAIT_TIMERS = ("Context Synchronize", "Stream Synchronize", "Event Synchronize")
_ROOT_TIMER = ".TAU application"
_GPU_WAIT_TIME, _VIRTUAL_THREAD_TIME = "gpu wait time", "virtual thread time"
_THROTTLED = re.compile(r" *\[THROTTLED\]")
_METADATA_KEYS = {
    "Executable": "program",
    "Command Line": "cmdline",
    "CPU Type": "cpu",
    "Hostname": "hostname",
    "username": "user",
}
_SAMPLE_PREFIXES = ("[SAMPLE]", "[CONTEXT]", "[SUMMARY]", "[UNWIND]")
_CALLS, _EXCLUSIVE, _INCLUSIVE = range(3)


class _Profile(NamedTuple):
    """One file. `values` has a row per timer: calls, exclusive and inclusive value."""

    metric: str
    rank: int
    thread: int
    timers: list[tuple[str, ...]]
    values: Floats
    attributes: dict[str, str]


def read_profiles(source: str, files: Sequence[str]) -> GraphFrame:
    profiles = [_parse_profile(file) for file in files]
    metric_names = list(dict.fromkeys(profile.metric for profile in profiles))
    clock = next((name for name in _CLOCKS if name in metric_names), None)
    is_flat = all(len(timer) == 1 for profile in profiles for timer in profile.timers)
    paths, parts, metrics = PathInterner(), [], []
    notes: list[Note] = []
    for profile in profiles:
        is_time = profile.metric in _CLOCKS or profile.metric.endswith("_TIME")
        metric = Metric(
            TIME if profile.metric == clock else avoid_reserved_name(profile.metric),
            "s" if is_time else "count",
        )
        unit_factor = 1e-6 if is_time else 1.0
        node, names, values = _assign_nodes(profile, paths, notes)
        # Samples duplicate time that the enclosing timers already include.
        is_timer = np.array([not name.startswith(_SAMPLE_PREFIXES) for name in names], bool)
        part: dict[str, Any] = {"node": node, "rank": profile.rank, "thread": profile.thread}
        if profile.metric == clock:
            row_masks = {name: mask & is_timer for name, mask in _classify_timers(profile, names).items()}
        else:
            row_masks = {metric.name: is_timer}
        for name, row_mask in row_masks.items():
            exclusive = metric._replace(name=name)
            inclusive = exclusive.to_inclusive()
            metrics += [exclusive, inclusive._replace(merge="overlap") if is_flat else inclusive]
            part[name] = np.where(row_mask, values[:, _EXCLUSIVE] * unit_factor, np.nan)
            if is_flat:
                part[inclusive.name] = np.where(row_mask, values[:, _INCLUSIVE] * unit_factor, np.nan)
        if not is_timer.all():
            metrics.append(metric._replace(name=f"sampled {metric.name}"))
            is_sample = [name.startswith(_SAMPLE_PREFIXES[0]) for name in names]
            part[metrics[-1].name] = np.where(is_sample, values[:, _EXCLUSIVE] * unit_factor, np.nan)
        if profile.metric == metric_names[0]:
            # A virtual thread repeats the root and the launching function, in zero time, around its work.
            is_call = np.any(list(_classify_timers(profile, names).values()), axis=0) & is_timer
            if _is_virtual_thread(profile):
                is_call &= values[:, _EXCLUSIVE] > 0
            part["calls"] = np.where(is_call, values[:, _CALLS], np.nan)
        parts.append(part)
    if is_flat:
        notes.append(
            Note(
                "tau-flat-profile",
                "This TAU profile is flat. TAU_CALLPATH=1 with TAU_CALLPATH_DEPTH=100 records call paths.",
            )
        )
    if any(metric.name == _VIRTUAL_THREAD_TIME for metric in metrics):
        text = f"The time of TAU's virtual threads that are not GPU queues is in {_VIRTUAL_THREAD_TIME!r}."
        notes.append(Note("tau-virtual-threads", text))
    attributes = profiles[0].attributes
    metadata: dict[str, Any] = {
        key: html.unescape(attributes[name]) for name, key in _METADATA_KEYS.items() if name in attributes
    }
    return build_single_run(source, paths, concat_records(parts), metrics, dict.fromkeys(notes), **metadata)


def _is_virtual_thread(profile: _Profile) -> bool:
    return not profile.attributes.keys().isdisjoint((*_GPU_KEYS, _VIRTUAL_THREAD_KEY))


def _classify_timers(profile: _Profile, names: list[str]) -> dict[str, Mask]:
    """Return which of the timers `names` belong to each time metric."""
    if not _is_virtual_thread(profile):
        return {TIME: np.ones(len(names), bool)}
    # The root of a virtual thread runs for the whole program, so its exclusive time is idle time.
    is_activity = np.array([name != _ROOT_TIMER for name in names], bool)
    keys = profile.attributes.keys()
    if keys.isdisjoint(_GPU_KEYS) or not keys.isdisjoint(_GPU_SAMPLING_KEYS):
        return {_VIRTUAL_THREAD_TIME: is_activity}
    is_wait = np.array([name in _GPU_WAIT_TIMERS for name in names], bool)
    is_wait |= is_activity & (profile.attributes.get("ROCM_QUEUE_TYPE") == "Synchronization")
    return {GPU_TIME: is_activity & ~is_wait} | ({_GPU_WAIT_TIME: is_wait} if is_wait.any() else {})


def _parse_profile(path: str) -> _Profile:
    lines = read_text(path).split("\n")
    header_match = re.match(r"(\d{1,9}) (templated_functions\S*)", lines[0])
    if header_match is None:
        raise ReadError(
            path, "the TAU profile is empty or truncated: it does not start with a timer count", 1
        )
    timer_count, format_name = header_match.groups()
    end_index = 2 + int(timer_count)
    if len(lines) <= end_index or not re.match(r"\d+ aggregates", lines[end_index]):
        raise ReadError(
            path,
            f"the profile is truncated: it should list {timer_count} timers",
            min(end_index + 1, len(lines)),
        )
    timers, values = [], []
    for line_number, line in enumerate(lines[2:end_index], 3):
        try:
            name, calls, _, exclusive, inclusive, groups = _TIMER.fullmatch(line).groups("")  # type: ignore[union-attr]
            numbers = (float(calls), float(exclusive), float(inclusive))
        except (AttributeError, ValueError):
            raise ReadError(
                path, f"expected a timer and its values, not {line[-60:]!r}", line_number
            ) from None
        # A parameter-based timer, such as `MPI_Send() [ <size> = <8> ]`, repeats time of its plain timer.
        if "TAU_PARAM" not in groups:
            values.append(numbers)
            timers.append(tuple(part.strip() for part in _THROTTLED.sub("", name).split(" => ")))
    name_match = re.search(rf"\.(\d+)\.\d+\.(\d+){OPTIONAL_SUFFIX}$", os.path.basename(path))
    rank, thread = (int(name_match[1]), int(name_match[2])) if name_match else (0, 0)
    metric = format_name.partition("_MULTI_")[2] or "TIME"
    attributes = dict(re.findall(r"<name>([^<]*)</name><value>([^<]*)</value>", lines[1]))
    return _Profile(metric, rank, thread, timers, np.array(values).reshape(-1, 3), attributes)


def _strip_source_location(name: str) -> str:
    """Remove the source location from a timer's name. A sample keeps it, as its identity."""
    return name if name.startswith(_SAMPLE_PREFIXES) else _SOURCE_LOCATION.sub("", name)


def _assign_nodes(
    profile: _Profile, paths: PathInterner, notes: list[Note]
) -> tuple[Ints, list[str], Floats]:
    """Return the node, name and values of each record.

    A flat timer duplicates the call paths that end in it, so it is omitted if there are any.
    """
    timers = profile.timers
    callees = {timer[-1] for timer in timers if len(timer) > 1}
    if not any(len(timer) > 1 and timer[0] in callees for timer in timers):
        rows = [row for row, timer in enumerate(timers) if timer[0] not in callees]
        nodes = np.array([paths.add_path(map(_strip_source_location, timers[row])) for row in rows], int)
        return nodes, [timers[row][-1] for row in rows], profile.values[rows]

    notes.append(callgraph.UNFOLDED_NOTE)
    return _unfold_truncated_paths(profile, paths)


def _unfold_truncated_paths(profile: _Profile, paths: PathInterner) -> tuple[Ints, list[str], Floats]:
    """Treat paths that TAU_CALLPATH_DEPTH truncated as edges of a call graph, and unfold that graph."""
    timers = profile.timers
    names = list(dict.fromkeys(name for timer in timers for name in timer[-2:]))
    index_of = {name: index for index, name in enumerate(names)}
    callee = np.array([index_of[timer[-1]] for timer in timers])
    caller = np.array([index_of[timer[-2]] if len(timer) > 1 else NO_NODE for timer in timers])
    flat_totals, path_totals = np.zeros((2, len(names), 3))
    np.add.at(flat_totals, callee[caller < 0], profile.values[caller < 0])
    np.add.at(path_totals, callee[caller >= 0], profile.values[caller >= 0])
    values = np.where((caller < 0)[:, None], np.maximum(flat_totals - path_totals, 0)[callee], profile.values)
    totals = np.maximum(flat_totals, path_totals)
    has_calls = values[:, _CALLS] > 0
    weights = np.column_stack([values[:, _INCLUSIVE] - values[:, _EXCLUSIVE], values])[has_calls]
    tree = callgraph.unfold_call_graph(
        paths,
        list(map(_strip_source_location, names)),
        totals[:, _EXCLUSIVE],
        caller[has_calls],
        callee[has_calls],
        weights,
    )
    return (
        tree.path,
        [names[index] for index in tree.function.tolist()],
        totals[tree.function] * tree.share[:, 1:],
    )
