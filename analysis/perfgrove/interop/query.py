"""`pg.query`: Hatchet's call-path query language, matched by Hatchet's own engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.interop import export
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.operations.selection import select_nodes
from perfgrove.model.ownership import detach_result
from perfgrove.model.reduction import reduce_ranks
from perfgrove.utils.arrays import Floats, Groups

Predicate = Callable[[Any], bool]

_RUN_QUANTIFIERS = {"any": any, "all": all}


class _Row(dict[str, Any]):
    """The subset of the Series interface that Hatchet's predicates use. It is much faster to construct."""

    def __init__(self, node: Any, values: Iterable[tuple[str, Any]]) -> None:
        super().__init__(values)
        self.name = node


@detach_result
def query(gf: GraphFrame, query: Any, *, runs: Literal["any", "all"] = "any") -> GraphFrame:
    """Select the nodes on the call paths that a Hatchet query matches.

    Hatchet evaluates parts of a query as Python, so never pass an untrusted query.

    Args:
        gf: The runs to query.
        query: A string, a list, or a `hatchet.query.Query`. Predicates see the means over ranks. The
            functions of a Query get a row for one run, as in Hatchet, and a table for several, as in Thicket.
        runs: Whether a string's or list's predicates must hold in `any` or `all` runs that have the node.

    Returns:
        A graph-frame of the matching nodes with unchanged values, as from `select`.

    Raises:
        PerfgroveError: If `query` or `runs` is invalid, nothing matches, or the tree is too deep for
            Hatchet's engine.
    """
    if runs not in _RUN_QUANTIFIERS:
        raise build_unknown_name_error("choice of runs", runs, _RUN_QUANTIFIERS)
    nodes = export.build_hatchet_nodes(gf)
    from hatchet import query as language

    if not isinstance(query, str | list) and not language.is_hatchet_query(query):
        raise PerfgroveError(f"a query is a string, a list or a Hatchet Query, not {type(query).__name__}")
    try:
        if isinstance(query, str | list):
            parsed = (
                language.parse_string_dialect(query)
                if isinstance(query, str)
                else language.ObjectQuery(query)
            )
            _evaluate_per_run(parsed, *_collect_distinct_rows(gf, nodes, str(query)), _RUN_QUANTIFIERS[runs])
            table = pd.DataFrame({"name": nodes.names}, nodes.objects)
        else:
            parsed = query._get_new_query() if isinstance(query, language.AbstractQuery) else query
            profiles = np.arange(len(gf.runs)) if len(gf.runs) > 1 else None
            table = export.build_dataframe(
                gf, nodes, export.build_metric_rows(gf, "mean"), export.get_column_names(gf), profiles
            )
        matches = language.QueryEngine().apply(parsed, nodes.graph, table)
    except RecursionError:
        raise PerfgroveError("this tree is too deep for Hatchet's query engine; use gf.select") from None
    except PerfgroveError:
        raise
    except Exception as error:
        raise PerfgroveError(
            f"Hatchet cannot run this query: {str(error) or type(error).__name__}"
        ) from error
    if not matches:
        raise PerfgroveError("no call path matches the query")
    return select_nodes(gf, np.isin(nodes.hatchet_ids, [hash(node) for node in matches]))


def _collect_distinct_rows(
    gf: GraphFrame, nodes: export.HatchetNodes, query_text: str
) -> tuple[list[str], list[Floats]]:
    """Return the columns that `query_text` mentions, and each Hatchet node's distinct rows over the runs."""
    inclusive = [f"{name} (inc)" for name in gf.metrics.index]
    column_names = {name: name for name in inclusive if name in query_text} | export.get_column_names(gf)
    names = [
        name for name, column in column_names.items() if column in query_text or repr(column) in query_text
    ]
    rows = reduce_ranks(gf, names)[["node", *names]].drop_duplicates()
    groups = Groups(nodes.hatchet_ids[rows["node"].to_numpy()])
    columns = ["name", *(column_names[name] for name in names)]
    return columns, np.split(rows[names].to_numpy()[groups.order], groups.starts[1:])


def _evaluate_per_run(
    parsed: Any, columns: list[str], rows: list[Floats], run_quantifier: Callable[..., bool]
) -> None:
    """Rewrite each predicate of `parsed` to evaluate a node's runs one at a time.

    Hatchet's multi-profile mode fails on missing values, and lets each condition match a different run.
    """

    def wrap_predicate(predicate: Predicate) -> Predicate:
        def matches_node(row: pd.Series) -> bool:
            node, name = row.name, row["name"]
            return run_quantifier(
                predicate(_Row(node, zip(columns, [name, *run_values], strict=True)))
                for run_values in rows[hash(node)].tolist()
            )

        return matches_node

    for subquery in getattr(parsed, "subqueries", ()):
        _evaluate_per_run(subquery, columns, rows, run_quantifier)
    if hasattr(parsed, "query_pattern"):
        parsed.query_pattern = [
            (quantifier, wrap_predicate(predicate)) for quantifier, predicate in parsed.query_pattern
        ]
