"""Filter the runs or select the nodes of a GraphFrame."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count, format_list
from perfgrove.model.calltree import PATH_ONLY, filter_nodes, mark_ancestors, mark_descendants
from perfgrove.model.design.values import format_value, validate_keys
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import GPU_TIME, RANKS_PRESENT, ROW_KEYS, TIME, parse_metric_table
from perfgrove.model.operations import derived_metrics, path_patterns
from perfgrove.model.operations.concat import concat_frames
from perfgrove.model.operations.expression import Expression
from perfgrove.model.path_syntax import Pattern, Patterns
from perfgrove.model.reduction import reduce_ranks
from perfgrove.model.rollup import build_forest, to_nullable
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.notes import Note
from perfgrove.utils.text import format_quantity


def match_run_filters(runs: pd.DataFrame, expression: str | None, values: Mapping[str, Any]) -> Mask:
    """Return the mask of the runs that satisfy `expression` and `values`. Raise PerfgroveError if empty."""
    keep = np.ones(len(runs), bool)
    if expression is not None:
        keep &= Expression(expression).evaluate_condition(
            lambda key: runs[validate_keys(runs, key)[0]], len(runs)
        )
    for key in validate_keys(runs, list(values)):
        keep &= match_runs(runs[key], values[key])
    if not keep.any():
        criteria = [f"{key}={value!r}" for key, value in values.items()]
        raise PerfgroveError(
            f"no run has {' and '.join([expression, *criteria] if expression else criteria)}"
        )
    return keep


def match_runs(column: pd.Series, expected: Any) -> Mask:
    """Return the mask where `column` equals `expected`, or is in it if a list. Strings also match numbers."""
    is_list = isinstance(expected, Collection) and not isinstance(expected, str)
    codes, unique_values = pd.factorize(column, use_na_sentinel=False)
    texts = [format_value(value) for value in unique_values]
    is_numeric = column.dtype.kind in "iuf"
    matches = np.zeros(len(column), bool)
    for value in expected if is_list else [expected]:
        number = pd.to_numeric(value, errors="coerce") if is_numeric and isinstance(value, str) else np.nan
        text = format_value(value if pd.isna(number) else float(number))
        value_matches = np.array([text == other for other in texts])[codes]
        if not value_matches.any() and not is_list:
            raise build_unknown_name_error(f"run with {column.name}", value, texts)
        matches |= value_matches
    return matches


def filter_runs(gf: GraphFrame, keep: Mask) -> GraphFrame:
    """Return the runs in the mask `keep`, renumbered, with the nodes that they measured."""
    if keep.all():
        return gf
    measured_nodes = gf.data["node"].to_numpy()[keep[gf.data["run"].to_numpy()]]
    nodes, node_map = filter_nodes(gf.nodes, np.bincount(measured_nodes, minlength=len(gf.nodes)) > 0)
    run_map = (np.cumsum(keep) - 1).astype(np.int32)

    def filter_table(rows: pd.DataFrame) -> pd.DataFrame:
        columns = _take_rows(rows, keep[rows["run"].to_numpy()], node_map)
        return pd.DataFrame(columns | {"run": run_map[columns["run"]]}, copy=False)

    def filter_optional_table(rows: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if rows is None or not keep[rows["run"].to_numpy()].any() else filter_table(rows)

    return dataclasses.replace(
        gf,
        nodes=nodes,
        runs=gf.runs[keep].set_axis(pd.RangeIndex(keep.sum(), name="run")),
        data=filter_table(gf.data),
        threads=filter_optional_table(gf.threads),
        series=filter_optional_table(gf.series),
    )


def drop_unmeasured_nodes(gf: GraphFrame) -> GraphFrame:
    """Return `gf` without the nodes that have no row."""
    is_measured = np.bincount(gf.data["node"].to_numpy(), minlength=len(gf.nodes)) > 0
    if is_measured.all():
        return gf
    nodes, node_map = filter_nodes(gf.nodes, is_measured)
    tables: dict[str, Any] = {
        name: pd.DataFrame(_take_rows(rows, np.ones(len(rows), bool), node_map), copy=False)
        for name in ("data", "threads", "series")
        if (rows := getattr(gf, name)) is not None
    }
    return dataclasses.replace(gf, nodes=nodes, **tables)


def _take_rows(rows: pd.DataFrame, row_mask: Mask, node_map: Ints) -> dict[Any, Any]:
    """Return the columns of the rows in `row_mask` with renumbered nodes, in one copy (pandas makes two)."""
    indices = np.flatnonzero(row_mask)
    columns = {name: column.values.take(indices) for name, column in rows.items()}
    node = node_map[rows["node"].to_numpy(np.int32, na_value=-1)[indices]]
    return columns | {"node": to_nullable(node) if isinstance(rows["node"].dtype, pd.Int32Dtype) else node}


def match_node_filters(
    gf: GraphFrame, include: Patterns, regex: str | None, where: str | None, exclude: Patterns
) -> Mask:
    """Return the mask of the nodes that match `include`, `regex` and `where`, and not `exclude`."""
    keep = np.ones(len(gf.nodes), bool)
    if include is not None:
        keep &= _match_patterns(gf, include)
    if regex is not None:
        try:
            keep &= _match_patterns(gf, re.compile(regex))
        except re.error as error:
            raise PerfgroveError(f"{regex!r} is not a regular expression: {error}") from None
    if where is not None:
        keep &= _match_condition(gf, Expression(where))
    if exclude is not None:
        keep &= ~_match_patterns(gf, exclude)
    if not keep.any():
        criteria = [repr(part) for part in (include, regex, where) if part is not None]
        exclusions = [f"not {exclude!r}"] if exclude is not None else []
        raise PerfgroveError(f"no node matches {' and '.join(criteria + exclusions)}")
    return keep


def match_call_paths(
    gf: GraphFrame,
    subtree: Patterns,
    ending_at: Patterns,
    between: tuple[Patterns, Patterns] | None,
    through: Patterns,
    entry_points: Patterns,
) -> Mask:
    """Return the mask of the nodes that satisfy all the given call-path criteria of `GraphFrame.select`."""
    parent = gf.nodes["parent"].to_numpy()

    def match_descendants(patterns: Any) -> Mask:
        return mark_descendants(_match_patterns(gf, patterns), gf.subtree_ends)

    def match_ancestors(patterns: Any) -> Mask:
        return mark_ancestors(_match_patterns(gf, patterns), gf.subtree_ends)

    keep = np.ones(len(gf.nodes), bool)
    if subtree is not None:
        keep &= match_descendants(subtree)
    if ending_at is not None:
        keep &= match_ancestors(ending_at)
    if between is not None:
        if not isinstance(between, tuple | list) or len(between) != 2:
            raise PerfgroveError("between requires two patterns: an ancestor and a descendant")
        keep &= match_descendants(between[0]) & match_ancestors(between[1])
    if through is not None:
        keep &= match_descendants(through) | match_ancestors(through)
    if entry_points is not None:
        is_in_subtree = match_descendants(entry_points)
        keep &= is_in_subtree & ~np.append(is_in_subtree, False)[parent]
    if not keep.any():
        criteria = (subtree, ending_at, between, through, entry_points)
        raise PerfgroveError(
            f"no call path matches {' and '.join(repr(part) for part in criteria if part is not None)}"
        )
    return keep


def find_common_nodes(gf: GraphFrame) -> Mask:
    """Return the mask of the nodes that are present in every run."""
    is_common = np.bincount(reduce_ranks(gf, [])["node"], minlength=len(gf.nodes)) == len(gf.runs)
    if not is_common.any():
        roots = gf.nodes["name"][gf.nodes["parent"] < 0]
        raise PerfgroveError(f"these runs have no node in common. Their roots are {format_list(roots)}")
    return is_common


def select_same_paths(frames: Sequence[GraphFrame], include: Patterns) -> list[GraphFrame]:
    """Select the same paths in all `frames`, so that a condition cannot make a node one-sided."""
    combined = concat_frames(frames)
    selected_paths = combined.paths[match_node_filters(combined, include, None, None, None)]
    masks = [pd.Index(frame.paths).isin(selected_paths) for frame in frames]
    for frame, mask in zip(frames, masks, strict=True):
        if not mask.any():
            raise PerfgroveError(
                f"{frame.runs['source'].iloc[0]} has none of the selected nodes: "
                f"{format_list(selected_paths)}"
            )
    return [select_nodes(frame, mask) for frame, mask in zip(frames, masks, strict=True)]


def _match_patterns(gf: GraphFrame, patterns: Pattern | Sequence[Pattern]) -> Mask:
    if isinstance(patterns, re.Pattern):
        return np.array([patterns.search(path) is not None for path in gf.paths], bool)
    if not isinstance(patterns, str):
        return np.any(
            [np.zeros(len(gf.nodes), bool), *(_match_patterns(gf, pattern) for pattern in patterns)], axis=0
        )
    # C++ names contain these operators too, so a string is a condition only if it matches no node.
    if (
        re.search(r"[<>]=?\s*[-.\d`]|\s[<>]=?\s|[=!]=", patterns)
        and not path_patterns.match_nodes(gf, patterns).any()
    ):
        return _match_condition(gf, Expression(patterns))
    return path_patterns.find_nodes(gf, patterns)


def _match_condition(gf: GraphFrame, condition: Expression) -> Mask:
    """Return the mask of the nodes whose means over ranks satisfy `condition` in at least one run."""
    node = reduce_ranks(gf, [])["node"].to_numpy()

    def get_column(name: str) -> pd.Series:
        if name in ("name", "depth"):
            return pd.Series(gf.nodes[name].to_numpy()[node])
        return reduce_ranks(gf, [name])[gf.metric(name).name]

    return np.bincount(node[condition.evaluate_condition(get_column, len(node))], minlength=len(gf.nodes)) > 0


def select_nodes(gf: GraphFrame, selected: Mask) -> GraphFrame:
    """Return the nodes in the mask `selected`, with their values unchanged, and their ancestors.

    An unselected ancestor has no exclusive values. Its inclusive totals are those of its selected
    descendants.
    """
    if selected.all():
        return gf
    if not selected.any():
        raise PerfgroveError("no node matches all parts of the selection")
    if (selected & mark_ancestors(~selected, gf.subtree_ends)).any():
        gf = derived_metrics.add_inclusive_metrics(gf)
    keep = mark_ancestors(selected, gf.subtree_ends)
    nodes, node_map = filter_nodes(gf.nodes, keep)
    nodes[PATH_ONLY] = (~selected | gf.is_path_only)[keep]
    columns = _take_rows(gf.data, keep[gf.data["node"].to_numpy()], node_map)
    forest = build_forest(nodes, pd.DataFrame({key: columns[key] for key in ROW_KEYS}, copy=False))
    is_selected = selected[keep][forest.node]
    all_nan = np.full(len(is_selected), np.nan)
    for name, metric in parse_metric_table(gf.metrics).items():
        if name != RANKS_PRESENT:
            columns[name][~is_selected] = np.nan
        if metric.merge == "subtree":
            columns[name] = np.where(
                is_selected, columns[name], forest.compute_inclusive(all_nan, columns[name])
            )
    has_selected_descendant = forest.compute_inclusive(np.where(is_selected, 1.0, np.nan)) > 0
    if not has_selected_descendant.all():
        columns = {name: values[has_selected_descendant] for name, values in columns.items()}
    data = pd.DataFrame(columns, copy=False)

    def filter_optional_table(rows: pd.DataFrame | None) -> pd.DataFrame | None:
        if rows is None:
            return None
        row_mask = np.append(selected, False)[rows["node"].to_numpy(np.int32, na_value=-1)]
        return pd.DataFrame(_take_rows(rows, row_mask, node_map), copy=False)

    notes = (*gf.notes, _build_selection_note(gf, selected, keep))
    result = dataclasses.replace(
        gf,
        nodes=nodes,
        data=data,
        notes=notes,
        threads=filter_optional_table(gf.threads),
        series=filter_optional_table(gf.series),
    )
    return derived_metrics.recompute_formulas(result)


def mask_path_only_nodes(gf: GraphFrame) -> GraphFrame:
    """Return `gf` without the partial totals of the ancestors that a selection kept only as a path."""
    if not gf.is_path_only.any():
        return gf
    is_masked = gf.is_path_only[gf.data["node"].to_numpy()]
    columns = {
        name: column if name in (*ROW_KEYS, RANKS_PRESENT) else np.where(is_masked, np.nan, column.to_numpy())
        for name, column in gf.data.items()
    }
    return dataclasses.replace(gf, data=pd.DataFrame(columns, copy=False))


def _build_selection_note(gf: GraphFrame, selected: Mask, keep: Mask) -> Note:
    text = f"Selected {selected.sum():,} of {format_count(len(selected), 'node')}."
    times = [name for name in (TIME, GPU_TIME) if name in gf.data]
    rows = reduce_ranks(gf, times)
    is_dropped = ~selected[rows["node"].to_numpy()]
    amounts = []
    for name in times:
        values = np.nan_to_num(rows[name].to_numpy())
        if total := values.sum():
            dropped_time = values[is_dropped].sum()
            mean_time = format_quantity(dropped_time / len(gf.runs), "s")
            amounts.append(f"{mean_time} ({dropped_time / total:.1%}) of the {name}")
    if amounts:
        suffix = " on average per run" if len(gf.runs) > 1 else ""
        text += f" The dropped nodes account for {format_list(amounts)}{suffix}."
    if (keep & ~selected).any():
        text += " Unselected ancestors count only what is selected below them."
    return Note("nodes-selected", text)
