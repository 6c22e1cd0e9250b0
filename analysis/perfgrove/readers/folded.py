"""Folded stacks, as the stackcollapse scripts and py-spy write them: `main;solve 140`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from perfgrove.errors import ReadError
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import Metric
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.signatures import read_search_window
from perfgrove.utils.compression import strip_compression_suffix
from perfgrove.utils.files import read_text
from perfgrove.utils.notes import Note

EXTENSIONS = (".folded", ".collapsed", ".collapsedstack.txt")

_WEIGHT = re.compile(r"[0-9]{1,30}(\.[0-9]*)?")
_EMPTY_STACK_NAME = "[no frames]"
_SAMPLES = Metric("samples", "count")
_DIFFERENTIAL_NOTE = Note(
    "folded-two-counts",
    "Every stack has two counts, as difffolded.pl writes them. They are read as two runs, whose `side` is "
    "baseline and candidate.",
)


def matches_format(path: str, header_bytes: bytes) -> bool:
    if strip_compression_suffix(path.lower()).endswith(EXTENSIONS):
        return True
    verdict = _classify_lines(header_bytes)
    return bool(_classify_lines(read_search_window(path, header_bytes)) if verdict is None else verdict)


def _classify_lines(content: bytes) -> bool | None:
    """Return whether the complete lines are stacks, or None if none is invalid and none has two frames."""
    has_separator = False
    for line in content.decode("utf-8", "replace").split("\n")[:-1]:
        if not _is_blank_or_comment(line):
            stack, weight = _split_line(line)
            if not (stack and _WEIGHT.fullmatch(weight)):
                return False
            has_separator = has_separator or ";" in stack
    return has_separator or None


def _split_line(line: str) -> tuple[str, str]:
    """Return the stack and the weight. py-spy writes an empty stack for a sample outside Python code."""
    stack, separator, weight = line.rstrip().rpartition(" ")
    return stack or (separator and _EMPTY_STACK_NAME), weight


def _is_blank_or_comment(line: str) -> bool:
    """`#1;solve 5` is a stack whose root starts with `#`. `# interval: 100` is a comment."""
    return line.startswith("# ") or ";" not in line if line.startswith("#") else not line.strip()


def read_profile(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    stacks, weights = _parse_lines(path)
    if not _has_two_counts(stacks):
        return _build_run(stacks, weights, {"source": path})

    from perfgrove.model.operations.concat import concat_frames

    stacks, _, first_counts = zip(*(stack.rpartition(" ") for stack in stacks), strict=True)
    frames = []
    for side, counts in (("baseline", list(map(float, first_counts))), ("candidate", weights)):
        # difffolded.pl writes 0 for a stack that one side lacks.
        if present := [(stack, count) for stack, count in zip(stacks, counts, strict=True) if count]:
            side_stacks, side_counts = zip(*present, strict=True)
            frames.append(
                _build_run(side_stacks, side_counts, {"source": path, "side": side}, [_DIFFERENTIAL_NOTE])
            )
    if not frames:
        raise ReadError(path, "every count in the file is 0")
    return concat_frames(frames)


def _parse_lines(path: str) -> tuple[Sequence[str], list[float]]:
    *lines, unterminated_line = read_text(path).split("\n")
    if not _is_blank_or_comment(unterminated_line):
        cause = "the file may be truncated: its last line has no newline. Add one if the file is complete"
        raise ReadError(path, cause, len(lines) + 1)
    stacks, weights = [], []
    for line_number, line in enumerate(lines, 1):
        stack, weight = _split_line(line)
        is_stack = stack and _WEIGHT.fullmatch(weight)
        if (not is_stack or line[0] == "#") and _is_blank_or_comment(line):
            continue
        if not is_stack:
            raise ReadError(path, f"expected a stack and its weight, not {line[-60:]!r}", line_number)
        stacks.append(stack.rstrip())
        weights.append(float(weight))
    if not stacks:
        raise ReadError(path, "the file contains no stacks")
    return stacks, weights


def _has_two_counts(stacks: Sequence[str]) -> bool:
    """Return whether every stack ends in a number that is not part of a name, as in `step 1`."""
    names = set()
    for stack in stacks:
        name, _, count = stack.rpartition(" ")
        if not (name and _WEIGHT.fullmatch(count)):
            return False
        names.add(name)
    # difffolded.pl lists each stack once, and a caller has no count.
    callers = {stack.rpartition(";")[0] for stack in stacks}
    return len(names) == len(stacks) and callers.isdisjoint(stacks)


def _build_run(
    stacks: Iterable[str], weights: Iterable[float], metadata: dict[str, Any], notes: Iterable[Note] = ()
) -> GraphFrame:
    tree, nodes = PathInterner(), []
    node_by_callers: dict[str, int] = {}
    for stack in stacks:
        callers, separator, name = stack.rpartition(";")
        if separator and callers not in node_by_callers:
            node_by_callers[callers] = tree.add_path(callers.split(";"))
        nodes.append(tree.add_child(node_by_callers[callers], name) if separator else tree.add_path([name]))
    # A frame that is never at the top of a stack has zero exclusive samples, not a missing value.
    rows = {"node": [*nodes, *range(len(tree))], _SAMPLES.name: [*weights, *[0.0] * len(tree)]}
    return build_frame(tree, rows, [metadata], [_SAMPLES, _SAMPLES.to_inclusive()], notes)


FORMAT = FileFormat(matches=matches_format, read=read_profile, extensions=EXTENSIONS)
