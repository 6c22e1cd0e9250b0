"""Derived metrics. Each stores its formula, and is recomputed whenever its inputs are merged."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import PerfgroveError, build_unknown_name_error
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metadata import get_numeric_column
from perfgrove.model.metrics import ROW_KEYS, Metric, build_metric_table, parse_metric_table
from perfgrove.model.operations.expression import Expression, quote_name
from perfgrove.model.rollup import build_forest
from perfgrove.utils.arrays import Floats, Ints


def get_metric(gf: GraphFrame, name: str) -> Metric:
    """Return the metric `name` of `gf`. Raise PerfgroveError if there is none."""
    metric = find_metric(parse_metric_table(gf.metrics), name)
    if metric is None:
        raise build_unknown_name_error("metric", name, gf.metrics.index)
    return metric


def find_metric(definitions: Mapping[str, Metric], name: str) -> Metric | None:
    """Return the metric `name` or None. Totals, and formulas over totals, have an implicit `(inc)` form."""
    if name in definitions:
        return definitions[name]
    exclusive = definitions.get(name.removesuffix(" (inc)"))
    if exclusive is None or exclusive.merge not in ("sum", "formula") or exclusive.scope != "exclusive":
        return None
    if exclusive.merge == "sum":
        return exclusive.to_inclusive()
    formula = Expression(exclusive.source)
    input_metrics = [definitions[input_name] for input_name in formula.names if input_name in definitions]
    if any(metric.scope == "exclusive" and metric.merge != "sum" for metric in input_metrics):
        return None
    totals = {
        metric.name: quote_name(metric.to_inclusive().name)
        for metric in input_metrics
        if metric.merge == "sum"
    }
    return Metric(name, exclusive.unit, "inclusive", "formula", formula.substitute_names(totals))


def collect_formula_inputs(
    gf: GraphFrame, formula: Metric, run: Ints, get_column: Callable[[Metric], Floats]
) -> dict[str, Floats]:
    """Return each input of `formula`: a metric from `get_column`, or a metadata key indexed by `run`."""
    definitions = parse_metric_table(gf.metrics)
    return {
        name: get_column(metric)
        if (metric := find_metric(definitions, name))
        else get_numeric_column(gf.runs, name)[run]
        for name in Expression(formula.source).names
    }


def evaluate_formula(formula: Metric, values: Mapping[str, Floats], length: int) -> Floats:
    """Evaluate `formula` on `values`. Infinity, and a condition on a NaN input, become NaN."""
    expression = Expression(formula.source)
    try:
        result = np.array(np.broadcast_to(expression.evaluate(values.__getitem__), length), float)
    except ValueError:
        raise PerfgroveError(f"{formula.source!r} does not evaluate to a number") from None
    result[np.isinf(result)] = np.nan
    for column in values.values() if expression.is_condition else ():
        result[np.isnan(column)] = np.nan
    return result


def get_metric_values(gf: GraphFrame, metric: Metric) -> Floats:
    """Return the value of `metric` in each row of `gf.data`, computing it if it is not stored."""
    if metric.name in gf.data:
        return gf.data[metric.name].to_numpy()
    if metric.merge == "formula":
        return _compute_formula(gf, metric)
    return build_forest(gf.nodes, gf.data).compute_inclusive(gf.data[metric.source].to_numpy())


def _compute_formula(gf: GraphFrame, formula: Metric) -> Floats:
    values = collect_formula_inputs(
        gf, formula, gf.data["run"].to_numpy(), lambda metric: get_metric_values(gf, metric)
    )
    return evaluate_formula(formula, values, len(gf.data))


def recompute_formulas(gf: GraphFrame) -> GraphFrame:
    """Return `gf` with every derived metric re-evaluated on its current rows."""
    derived = [metric for metric in parse_metric_table(gf.metrics).values() if metric.merge == "formula"]
    return assign_metrics(gf, {metric: _compute_formula(gf, metric) for metric in derived})


def assign_metrics(gf: GraphFrame, columns: Mapping[Metric, Floats]) -> GraphFrame:
    """Return `gf` with `columns` added or replaced."""
    if not columns:
        return gf
    definitions = parse_metric_table(gf.metrics) | {metric.name: metric for metric in columns}
    data: dict[Any, Any] = dict(gf.data.items()) | {metric.name: values for metric, values in columns.items()}
    return dataclasses.replace(
        gf, data=pd.DataFrame(data, copy=False), metrics=build_metric_table(definitions.values())
    )


def add_inclusive_metrics(gf: GraphFrame) -> GraphFrame:
    """Store the inclusive form of every total, before an operation that makes it underivable."""
    definitions = parse_metric_table(gf.metrics).values()
    missing_metrics = [
        metric.to_inclusive()
        for metric in definitions
        if metric.merge == "sum" and metric.to_inclusive().name not in gf.data
    ]
    if not missing_metrics:
        return gf
    forest = build_forest(gf.nodes, gf.data)
    return assign_metrics(
        gf,
        {metric: forest.compute_inclusive(gf.data[metric.source].to_numpy()) for metric in missing_metrics},
    )


def derive_metrics(
    gf: GraphFrame, formulas: Mapping[str, str], unit: str | Mapping[str, str] | None
) -> GraphFrame:
    if not isinstance(formulas, Mapping) or not formulas:
        raise PerfgroveError('give each new metric a name and a formula: gf.derive(rate="bytes / time")')
    for name, text in formulas.items():
        if not isinstance(text, str):
            raise PerfgroveError(f'the formula of {name!r} must be a string, such as "bytes / time"')
        metric = _define_metric(
            gf, name, Expression(text), unit.get(name) if isinstance(unit, Mapping) else unit
        )
        gf = assign_metrics(gf, {metric: _compute_formula(gf, metric)})
    return gf


def _divide_units(numerator: str, denominator: str) -> str:
    if not numerator or numerator == denominator:
        return ""
    return numerator if denominator in ("", "count") else f"{numerator}/{denominator}"


def _define_metric(gf: GraphFrame, name: str, formula: Expression, unit: str | None) -> Metric:
    definitions = parse_metric_table(gf.metrics)
    existing = find_metric(definitions, name)
    if (
        (existing and existing.merge != "formula")
        or name in (*ROW_KEYS, "name", "path", "depth")
        or name in gf.runs
    ):
        raise PerfgroveError(f"{name!r} is already in use: give the derived metric another name")
    input_metrics = {}
    for input_name in formula.names:
        if metric := find_metric(definitions, input_name):
            input_metrics[input_name] = metric
        elif input_name not in gf.runs:
            names = [quote_name(str(key)) for key in (*definitions, *gf.runs)]
            raise build_unknown_name_error("metric or metadata key", input_name, names)
        elif np.isnan(get_numeric_column(gf.runs, input_name)).all():
            raise PerfgroveError(f"the metadata key {input_name!r} has no numeric value")
    if unit is None:
        numerator_unit, denominator_unit = (
            input_metrics[operand].unit if operand in input_metrics else ""
            for operand in formula.quotient or ("", "")
        )
        unit = _divide_units(numerator_unit, denominator_unit)
    # Other formulas are inlined, so that every formula depends only on measured values.
    source = formula.substitute_names(
        {
            input_name: f"({metric.source})"
            for input_name, metric in input_metrics.items()
            if metric.merge == "formula"
        }
    )
    is_inclusive = any(metric.scope == "inclusive" for metric in input_metrics.values())
    return Metric(name, unit, "inclusive" if is_inclusive else "exclusive", "formula", source)
