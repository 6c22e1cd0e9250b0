"""Build a run from the samples of `perf script`: a root per command, and a metric per event."""

from __future__ import annotations

import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from perfgrove.errors import format_count
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import STANDARD_METRICS, TIME, Metric
from perfgrove.readers.common.call_stacks import (
    SAMPLES,
    StackFrame,
    build_sampled_run,
    check_metric_count,
    intern_stacks,
)
from perfgrove.readers.common.profile_records import avoid_reserved_name
from perfgrove.readers.perf.samples import Samples, parse_samples
from perfgrove.utils.arrays import Floats, Ints
from perfgrove.utils.notes import Note

# The period of these events is in nanoseconds.
_CLOCK_EVENTS = ("cpu-clock", "task-clock")
_EVENT_OPTIONS = re.compile(r"(:[ukhpPGHSDIWeb]+|/[^/]*=[^/]*/[a-zA-Z]*|(?<=/)[ukhpPGHSDIWeb]+)$")
_HEADER_KEYS = {"hostname": "hostname", "cpudesc": "cpu", "cmdline": "cmdline"}
_OUTPUT_OPTION = re.compile(r" (-o ?|--output[= ])\S+")


def read_script(path: str) -> GraphFrame:
    samples = parse_samples(path)
    thread = _parse_numbers(samples.fields.field("thread")).astype(np.int64)
    process = _parse_numbers(samples.fields.field("process"))
    values, notes = _compute_event_values(path, samples.fields)
    command_codes, commands = _find_process_commands(samples.fields, process, thread)
    frames = [*samples.frames, *map(StackFrame, commands)]
    frame_ids, depths = _build_stacks(samples, len(samples.frames) + command_codes)
    paths = PathInterner()
    node = intern_stacks(path, paths, frames, frame_ids, depths, next(iter(values.values())))
    notes += _build_thread_notes(process, thread)
    return build_sampled_run(
        path, paths, node, thread, values, [*samples.notes, *notes], **_parse_header(samples.comments)
    )


def _parse_numbers(texts: pa.Array) -> Floats:
    """Return NaN for an empty text, which is a field that perf did not print."""
    return np.asarray(pc.if_else(pc.equal(texts, ""), "nan", texts).cast(pa.float64()))


def _factorize_texts(texts: pa.Array) -> tuple[Ints, list[str]]:
    encoded = texts.dictionary_encode()
    return np.array(encoded.indices, np.int64), encoded.dictionary.to_pylist()


def _compute_event_values(path: str, fields: pa.StructArray) -> tuple[dict[Metric, Floats], list[Note]]:
    """Return a column per event, and the sample count of the first: a clock, or the most frequent event."""
    codes, events = _factorize_texts(fields.field("event"))
    check_metric_count(path, len(events))
    periods = _parse_numbers(fields.field("period"))
    names = [_EVENT_OPTIONS.sub("", event) for event in events]
    name_counts, sample_counts = Counter(names), np.bincount(codes)
    order = sorted(
        range(len(events)), key=lambda code: (names[code] not in _CLOCK_EVENTS, -sample_counts[code])
    )
    values, notes = {}, []
    for code in order:
        is_event, is_clock = codes == code, names[code] in _CLOCK_EVENTS
        name = avoid_reserved_name(names[code] if name_counts[names[code]] == 1 else events[code])
        if np.isnan(periods[is_event]).any():
            values[Metric(name, "count")] = is_event.astype(float)
            # A tracepoint, which is named `system:event`, records every occurrence.
            if ":" not in names[code]:
                text = f"{name} counts samples, because the file has no periods. Run perf script -F +period."
                notes.append(Note("samples-without-period", text))
        elif is_clock:
            metric = Metric(name, "s") if STANDARD_METRICS[TIME] in values else STANDARD_METRICS[TIME]
            values[metric] = np.where(is_event, periods / 1e9, 0)
        else:
            values[Metric(name, "count")] = np.where(is_event, periods, 0)
    values[SAMPLES] = np.isin(codes, order[:1]).astype(float)
    return values, notes


def _find_process_commands(fields: pa.StructArray, process: Floats, thread: Ints) -> tuple[Ints, list[str]]:
    """Return each sample's command. A thread with a name of its own gets that of its main thread."""
    codes, commands = _factorize_texts(fields.field("command"))
    is_main_thread = process == thread
    # The last name counts, since exec changes it.
    main_codes = pd.Series(codes[is_main_thread]).groupby(process[is_main_thread]).last()
    inherited_codes = main_codes.reindex(process).to_numpy(float)
    is_inherited = ~is_main_thread & ~np.isnan(inherited_codes)
    codes[is_inherited] = inherited_codes[is_inherited]
    return codes, commands


def _build_stacks(samples: Samples, root_ids: Ints) -> tuple[Ints, Ints]:
    """Return the concatenated stacks, each from its entry of `root_ids` inwards, and their depths."""
    depths = np.bincount(samples.sample_indices, minlength=len(root_ids)) + 1
    ends = np.cumsum(depths)
    frame_ids = np.repeat(root_ids, depths)
    first_entries = (ends - depths - np.arange(len(depths)))[samples.sample_indices]
    distances_from_leaf = np.arange(len(samples.frame_ids)) - first_entries
    frame_ids[ends[samples.sample_indices] - 1 - distances_from_leaf] = samples.frame_ids
    return frame_ids, depths


def _build_thread_notes(process: Floats, thread: Ints) -> list[Note]:
    if (thread_count := len(pd.unique(thread))) < 2:
        return []
    process_count = pd.Series(process).nunique()
    processes = f" of {process_count:,} processes" if process_count > 1 else ""
    text = (
        f"Values are sums over {format_count(thread_count, 'thread')}{processes}, with a root per command. "
        "gf.threads has each thread under its id."
    )
    if process_count > 1:
        text += " To compare MPI ranks, record a file per rank: rank0.txt, rank1.txt, and so on."
    return [Note("threads-summed", text)]


def _parse_header(comments: list[str]) -> dict[str, str]:
    pairs = (comment[1:].partition(":") for comment in comments)
    metadata = {
        _HEADER_KEYS[key.strip()]: value.strip() for key, _, value in pairs if key.strip() in _HEADER_KEYS
    }
    if "cmdline" in metadata:
        # The name of perf's output file differs between repeats.
        metadata["cmdline"] = _OUTPUT_OPTION.sub("", metadata["cmdline"], count=1)
    return metadata
