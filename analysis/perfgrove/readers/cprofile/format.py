"""The statistics that Python's cProfile saves, and `profiling.sampling` with `--pstats`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.model import callgraph
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import TIME
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.profile_records import build_single_run, format_python_name
from perfgrove.readers.cprofile import unmarshal
from perfgrove.utils.arrays import Floats
from perfgrove.utils.files import read_bytes
from perfgrove.utils.third_party import translate_parser_errors

# A dict whose first key is a 3-tuple that starts with a string.
_SIGNATURE = re.compile(rb"[{\xfb]([)\xa9]\x03|[(\xa8]\x03\0\0\0)[zZaAust\xfa\xda\xe1\xc1\xf5\xf3\xf4]")
# Python 2 writes no reference flags, no short tuples, and byte strings.
_PYTHON_2_SIGNATURE = re.compile(rb"\{\(\x03\0\0\0[st]")
# The names of some built-in methods contain an address, which differs between runs.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>$)")


def matches_format(path: str, header_bytes: bytes) -> bool:
    return bool(_SIGNATURE.match(header_bytes))


def read_profile(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    content = read_bytes(path)
    if _PYTHON_2_SIGNATURE.match(content):
        raise ReadError(
            path, "cProfile files of Python 2 are not supported; record the profile with Python 3"
        )
    with translate_parser_errors(path, "cProfile file"):
        stats = unmarshal.parse_marshal(content)
        is_sampled = stats.pop(unmarshal.SAMPLED_KEY, False)
        # A marshal file can reference one dict of callers any number of times.
        if sum(len(row[-1]) for row in stats.values()) > len(content):
            raise ValueError("it lists more calls than it has bytes")
        totals, edges = _build_call_graph(stats, is_sampled)
        names = [
            format_python_name(file, _ADDRESS.sub("", name) if name[-1:] == ">" else name)
            for file, _, name in stats
        ]
        tree = PathInterner()
        caller, callee = edges[:, :2].astype(int).T
        unfolded = callgraph.unfold_call_graph(tree, names, totals[:, 0], caller, callee, edges[:, 2:])
        functions = list(stats)
        for node, function in zip(unfolded.path.tolist(), unfolded.function.tolist(), strict=True):
            file, line, _ = functions[function]
            if not file.startswith(("~", "<")):
                tree.add_location(node, file, line)
        time, calls = (totals[unfolded.function] * unfolded.share[:, 1:]).T
        # A sampler stores sample counts in the fields for calls.
        rows = {"node": unfolded.path, TIME: time} | ({} if is_sampled else {"calls": calls})
        return build_single_run(path, tree, rows, notes=[callgraph.UNFOLDED_NOTE])


def _build_call_graph(stats: dict[tuple[str, int, str], Any], is_sampled: bool) -> tuple[Floats, Floats]:
    """Return a row per function (exclusive time, calls) and a row per edge.

    An edge has the caller's index, the callee's index, the time in descendants, the exclusive time and
    the call count.
    """
    index_of = {function: index for index, function in enumerate(stats)}
    rows = np.array([row[1:4] for row in stats.values()], float)
    call_count, exclusive, inclusive = rows.T
    calls = np.array(
        [
            # The profile module records only the number of calls, and a sampler that of samples.
            (index_of[caller], callee, call[3] - call[2], call[2], call[0])
            if type(call) is tuple
            else (index_of[caller], callee, call, call, call)
            for callee, row in enumerate(stats.values())
            for caller, call in row[4].items()
            if caller in index_of
        ],
        float,
    ).reshape(-1, 5)
    # The remainder that no caller accounts for came from outside the profiled code.
    remainders = np.column_stack(
        [call_count] * 3 if is_sampled else [inclusive - exclusive, exclusive, call_count]
    )
    np.subtract.at(remainders, calls[:, 1].astype(int), calls[:, 2:])
    entered = np.flatnonzero(remainders[:, 2] > 0)
    external_calls = np.column_stack(
        [np.full(len(entered), NO_NODE), entered, np.maximum(remainders[entered], 0)]
    )
    return np.column_stack([exclusive, call_count]), np.vstack([calls, external_calls])


FORMAT = FileFormat(matches=matches_format, read=read_profile, extensions=(".pstats",))
