"""Caliper's text reports, such as runtime-report and sample-report, alone or within a job log."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.builder import SUMMARY_RANK, build_frame
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import build_typed_table
from perfgrove.model.metrics import GPU_TIME, GPU_TIME_INC, STANDARD_METRICS, TIME, TIME_INC
from perfgrove.model.operations.concat import concat_frames
from perfgrove.readers.caliper.report_columns import ROUNDING_ERROR, Columns, interpret_report
from perfgrove.readers.caliper.report_table import CONTINUATION, ELISION, HEADER, Report, find_reports
from perfgrove.readers.common.caliper_metadata import add_standard_keys, parse_untyped_value
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.rajaperf_runs import normalize_suite_runs
from perfgrove.utils.arrays import Floats, Ints, Mask
from perfgrove.utils.files import HEADER_SIZE, read_bytes
from perfgrove.utils.notes import Note

_HEADER_BYTES = re.compile(HEADER.pattern.encode(), re.MULTILINE)
_MAX_LOG_BYTES = 2**28
_TRUNCATION_MARKER = "~~"
# An address without debug information has line 0.
_SOURCE_LOCATION = re.compile(r"(.+):([1-9]\d{0,8})")


def matches_format(path: str, header_bytes: bytes) -> bool:
    if b"\0" in header_bytes:
        return False
    content = header_bytes if len(header_bytes) < HEADER_SIZE - 3 else read_bytes(path, _MAX_LOG_BYTES)
    for match in re.finditer(rb"Path +\S", content):
        start = content.rfind(b"\n", max(match.start() - 20, 0), match.start()) + 1
        # Prose can start with the same word, but is not followed by a row of numbers.
        if _HEADER_BYTES.match(content, start) and re.search(rb" \d+\.\d{6}", content[start : start + 4000]):
            return True
    return False


def read(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    return concat_frames(
        normalize_suite_runs(_build_profile(path, report)) for report in find_reports(path, read_bytes(path))
    )


def _build_profile(path: str, report: Report) -> GraphFrame:
    tree = PathInterner()
    node = _build_nodes(path, report, tree)
    runs = add_standard_keys(
        [path],
        build_typed_table([{key: parse_untyped_value(value) for key, value in report.metadata.items()}]),
    )
    columns, metrics, is_summary, notes = interpret_report(
        report, runs, np.array([*tree.parents, NO_NODE])[node], node
    )
    if not columns.keys() & {TIME, TIME_INC, GPU_TIME, GPU_TIME_INC}:
        raise ReadError(
            path, f"none of this report's columns is a known time: {format_list(report.columns)}", report.line
        )
    for name, values in columns.items():
        is_checked = name in STANDARD_METRICS or name == "thread"
        if is_checked and len(invalid := np.flatnonzero((values < 0) | np.isinf(values))):
            raise ReadError(path, f"{name} cannot be {values[invalid[0]]}", report.rows[invalid[0]].line)

    inclusive_names = {
        metric.name for metric in (*STANDARD_METRICS.values(), *metrics) if metric.scope == "inclusive"
    }
    is_elided = np.array([row.is_elided for row in report.rows])
    if is_elided.any():
        # Their nesting is unknown, so only exclusive values can be summed.
        columns = _blank_values(columns, inclusive_names, is_elided)
        text = (
            f"The report omits the name and depth of {format_count(int(is_elided.sum()), 'row')}. Exclusive "
            f"values are merged into {ELISION!r}; without those, the time stays in the last named region. "
            "Caliper's option max_column_width=0 prints every name."
        )
        notes.append(Note("report-rows-elided", text))
    leaves = _get_leaf_names(report, tree, node)
    is_optional = is_elided
    if any(leaves):
        node, columns = _move_to_leaves(tree, node, leaves, columns, inclusive_names)
        is_optional = is_optional | np.array(list(map(bool, leaves)))
    _add_sampled_locations(report, tree, node, columns)
    has_value = np.any([~np.isnan(values) for name, values in columns.items() if name != "thread"], axis=0)
    rows = {name: values[has_value | ~is_optional] for name, values in {"node": node, **columns}.items()}
    if "thread" in rows:
        rows["thread"] = np.nan_to_num(rows["thread"])
    return build_frame(tree, {"rank": SUMMARY_RANK if is_summary else 0, **rows}, runs, metrics, notes)


def _build_nodes(path: str, report: Report, tree: PathInterner) -> Ints:
    """Return each row's node, from its indentation. A `|-` row continues the previous row."""
    nodes: list[int] = []
    stack: list[int] = []
    for row in report.rows:
        if row.is_elided:
            # Indentation stops 2 characters before the end of the column, which the next level would fill.
            del stack[(row.indent + 3) // 2 :]
            stack.append(tree.add_child(stack[-1] if stack else NO_NODE, ELISION))
        elif row.name != CONTINUATION:
            depth = min(row.indent // 2, len(stack))
            name = " " * (row.indent - 2 * depth) + row.name
            stack[depth:] = [tree.add_child(stack[depth - 1] if depth else NO_NODE, name)] if row.name else []
        elif not stack:
            raise ReadError(path, "this row continues a region, but none comes before it", row.line)
        nodes.append(stack[-1] if stack else NO_NODE)
    return np.array(nodes)


def _add_sampled_locations(report: Report, tree: PathInterner, node: Ints, columns: Columns) -> None:
    """Give each node of a sample-report the source line with the most time."""
    if "Source" not in report.rows[0].texts or TIME not in columns:
        return
    for index in np.argsort(np.nan_to_num(columns[TIME])).tolist():
        row = report.rows[index]
        match = _SOURCE_LOCATION.fullmatch(row.texts["Source"])
        if match and node[index] != NO_NODE and not row.is_elided and _TRUNCATION_MARKER not in match[1]:
            tree.locations[int(node[index])] = match[1], int(match[2])


def _blank_values(columns: Columns, names: set[str], row_mask: Mask) -> Columns:
    return {
        name: np.where(row_mask, np.nan, values) if name in names else values
        for name, values in columns.items()
    }


def _get_leaf_names(report: Report, tree: PathInterner, node: Ints) -> list[str]:
    """Return each row's GPU kernel or sampled function, or an empty string."""
    functions = [row.texts.get("Function", "") for row in report.rows]
    # With the option `callpath`, the path is a call stack that already ends in the function.
    is_call_stack = all(
        function == tree.names[node_id] or _TRUNCATION_MARKER in tree.names[node_id] or row.is_elided
        for row, node_id, function in zip(report.rows, node.tolist(), functions, strict=True)
        if function and node_id != NO_NODE
    )
    return [
        row.texts.get("Kernel") or ("" if is_call_stack else function)
        for row, function in zip(report.rows, functions, strict=True)
    ]


def _move_to_leaves(
    tree: PathInterner, node: Ints, leaves: list[str], columns: Columns, inclusive_names: set[str]
) -> tuple[Ints, Columns]:
    """Move the rows that name a kernel or function to a child of their region."""
    is_leaf = np.array(list(map(bool, leaves)))
    if GPU_TIME_INC in columns:
        exclusive = columns.get(GPU_TIME)
        if exclusive is None:
            exclusive = _compute_exclusive_times(tree, node, leaves, columns[GPU_TIME_INC])
        columns = {name: values for name, values in columns.items() if not name.startswith(GPU_TIME_INC)}
        columns[GPU_TIME] = exclusive
    leaf_nodes = [
        tree.add_child(node_id, leaf) if leaf else node_id
        for node_id, leaf in zip(node.tolist(), leaves, strict=True)
    ]
    return np.array(leaf_nodes), _blank_values(columns, inclusive_names, is_leaf)


def _compute_exclusive_times(tree: PathInterner, node: Ints, kernels: list[str], inclusive: Floats) -> Floats:
    """Return the time of each kernel at its launch region. The report repeats it at every ancestor."""
    totals: dict[tuple[int, str], float] = defaultdict(float)
    first_rows: dict[tuple[int, str], int] = {}
    for row in np.flatnonzero(~np.isnan(inclusive)).tolist():
        totals[node[row], kernels[row]] += inclusive[row]
        first_rows.setdefault((node[row], kernels[row]), row)
    child_times: dict[tuple[int, str], list[float]] = defaultdict(list)
    for (node_id, kernel), seconds in totals.items():
        if node_id != NO_NODE and tree.parents[node_id] != NO_NODE:
            child_times[tree.parents[node_id], kernel].append(seconds)
    exclusive = np.full(len(node), np.nan)
    for key, seconds in totals.items():
        nested_times = child_times.get(key, [])
        if not nested_times or seconds - sum(nested_times) > 4 * ROUNDING_ERROR * (len(nested_times) + 1):
            exclusive[first_rows[key]] = seconds - sum(nested_times)
    return exclusive


FORMAT = FileFormat(matches=matches_format, read=read)
