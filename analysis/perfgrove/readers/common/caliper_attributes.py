"""Infer the semantics of a Caliper attribute from its name.

A name is a chain of operators, outermost first, followed by the measured quantity:
`avg#inclusive#sum#time.duration`. Where a format has only an alias, `caliper_aliases` supplies the name.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from perfgrove.errors import format_list
from perfgrove.model.metrics import GPU_TIME, SECONDS_PER_UNIT, TIME, MergeRule, Metric, is_reserved_name
from perfgrove.readers.common.caliper_aliases import find_alias_target
from perfgrove.utils.notes import Note

STATISTICS = ("min", "max", "avg", "sum")

_MEASURES = {
    TIME: re.compile(r"time(\.inclusive)?\.duration(\.ns)?|(cupti|rocm)\.host\.duration"),
    GPU_TIME: re.compile(r"(cupti|rocm)\.activity\.duration|t\.gpu(time|\.\w+)?"),
    "calls": re.compile(r"(rc|rs|region)\.count"),
}
_ADDITIVE_OPERATORS = {"sum", "inclusive", "scale", "iscale"}
_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), "s"),
    **dict.fromkeys(("ms", "msec"), "ms"),
    **dict.fromkeys(("us", "usec"), "us"),
    **dict.fromkeys(("ns", "nsec"), "ns"),
    **dict.fromkeys(("byte", "bytes"), "B"),
    "count": "count",
    "percent": "%",
}

_MERGE_RULE_BY_OPERATOR: dict[str, MergeRule] = {
    "any": "constant",
    "min": "min",
    "max": "max",
    "imin": "min",
    "imax": "max",
}
_INCLUSIVE_OPERATORS = {"inclusive", "iscale", "imin", "imax", "iratio", "ipercent_total"}


class Attribute(NamedTuple):
    """`is_unresolved` marks a column of JSON or text whose `name` may be an unknown alias."""

    name: str
    alias: str = ""
    unit: str = ""
    hidden: bool = False
    is_unresolved: bool = False


def resolve_column(title: str, unit: str = "", is_summary: bool = False) -> Attribute:
    """Return the attribute of a JSON or text column, whose `title` is an alias or a raw name."""
    if target := find_alias_target(title, is_summary):
        return Attribute(target.name, title, unit or target.unit)
    return Attribute(title, unit=unit, is_unresolved="#" not in title)


class AttributeInfo(NamedTuple):
    """The semantics of an attribute.

    Attributes:
        statistic: In a summary over ranks, which of min, max, avg and sum this is.
        chain: The name without that statistic.
        standard_metric: The standard metric that it measures, such as `time (inc)`, if any.
        factor: The conversion factor to that metric's unit.
        is_additive: Whether the values of several records of one node and rank can be summed.
        metric: The definition of the attribute's own column.
    """

    attribute: Attribute
    statistic: str
    chain: str
    standard_metric: str
    factor: float
    is_additive: bool
    metric: Metric

    @property
    def is_unknown(self) -> bool:
        """Whether neither an operator nor the alias table determines the merge rule."""
        return self.attribute.is_unresolved and not self.is_additive


def is_summary(attributes: list[Attribute]) -> bool:
    """Return whether `attributes` are statistics over ranks, identified by a mean of summed times."""
    for attribute in attributes:
        *operators, measured = attribute.name.split("#")
        is_time = _MEASURES[TIME].fullmatch(measured) or _MEASURES[GPU_TIME].fullmatch(measured)
        if (
            operators[:1] == ["avg"]
            and operators[1:]
            and set(operators[1:]) <= _ADDITIVE_OPERATORS
            and is_time
        ):
            return True
    return False


def _interpret_attribute(attribute: Attribute, summary: bool) -> AttributeInfo:
    *operators, measured = attribute.name.split("#")
    statistic = operators.pop(0) if summary and operators[:1] and operators[0] in STATISTICS else ""
    inclusive = bool(_INCLUSIVE_OPERATORS & set(operators)) or ".inclusive." in measured
    scaled = bool({"scale", "iscale"} & set(operators))
    unit = _UNITS.get(attribute.unit.lower(), attribute.unit)
    standard_metric = next((name for name, pattern in _MEASURES.items() if pattern.fullmatch(measured)), "")
    if (measured == "scount" or (measured == "count" and scaled)) and unit in SECONDS_PER_UNIT:
        standard_metric = TIME  # samples, scaled by their period
    is_additive = set(operators) <= _ADDITIVE_OPERATORS and bool(
        operators or standard_metric or measured == "count" or statistic == "sum"
    )
    factor = 1.0
    if standard_metric in (TIME, GPU_TIME) and set(operators) <= {*_ADDITIVE_OPERATORS, *STATISTICS}:
        in_nanoseconds = measured.endswith(".ns") or measured.startswith(("cupti.", "rocm."))
        unit = unit if unit in SECONDS_PER_UNIT else "ns" if in_nanoseconds and not scaled else "s"
        factor = SECONDS_PER_UNIT[unit]
    elif not unit and (target := find_alias_target(attribute.alias)):
        unit = target.unit
    if not is_additive or (inclusive and standard_metric == "calls"):
        standard_metric = ""
    if statistic:
        # Of all statistics over ranks, only the extreme of extremes can be merged.
        inner_rule = _MERGE_RULE_BY_OPERATOR.get(operators[0]) if operators else None
        merge: MergeRule = inner_rule if inner_rule and inner_rule == statistic else "none"
    elif attribute.is_unresolved and not is_additive:
        merge = "none"
    elif is_additive:
        merge = "subtree" if inclusive else "sum"
    else:
        outermost = operators[0] if operators else "any"
        merge = _MERGE_RULE_BY_OPERATOR.get(outermost, "none")
    name = attribute.alias if attribute.alias and not is_reserved_name(attribute.alias) else attribute.name
    return AttributeInfo(
        attribute,
        statistic,
        "#".join([*operators, measured]),
        f"{standard_metric} (inc)" if standard_metric and inclusive else standard_metric,
        factor,
        is_additive,
        Metric(
            f"{name} (file)" if is_reserved_name(name) else name,
            unit,
            "inclusive" if inclusive else "exclusive",
            merge,
        ),
    )


def interpret_attributes(attributes: list[Attribute], summary: bool) -> list[AttributeInfo]:
    """Interpret the attributes that are metrics, and give each a unique metric name."""
    attribute_infos, used_names = [], set()
    for attribute in sorted(attributes):
        if attribute.hidden or attribute.name.endswith("aggregate.slot"):
            continue
        info = _interpret_attribute(attribute, summary)
        if info.metric.name in used_names:
            info = info._replace(metric=info.metric._replace(name=attribute.name))
        used_names.add(info.metric.name)
        attribute_infos.append(info)
    return attribute_infos


def build_unknown_column_notes(attribute_infos: list[AttributeInfo]) -> list[Note]:
    names = [info.metric.name for info in attribute_infos if info.is_unknown]
    text = (
        f"These columns have no known Caliper alias, so they are not summed or merged: {format_list(names)}. "
        "A .cali file records how each column was aggregated."
    )
    return [Note("unknown-caliper-columns", text)] if names else []
