"""Map Nsight Compute's metric names, section labels and units to the quantities that the roofline uses."""

from __future__ import annotations

import re
from typing import NamedTuple

from perfgrove.readers.nsight_compute.tensor_cores import TENSOR_PATH_PATTERN


class Quantity(NamedTuple):
    """What a metric measures.

    Attributes:
        name: The short name, in lower case.
        unit: The unit without prefixes.
        factor: Converts the metric to the quantity. A section derives operations from instruction counts.
        is_derived: Whether a section may compute the metric, which then loses all or part of its unit.
    """

    name: str
    unit: str
    factor: float = 1
    is_derived: bool = False


TRAFFIC_COUNTERS = {
    "L1": {"l1 total": "l1tex__t_bytes", "l1 chart": r"derived__l1tex__lsu_writeback_bytes\w*"},
    "L2": {
        "l2 total": "lts__t_bytes",
        "l2 chart": "derived__lts__lts2xbar_bytes",
        "l2 read": "l1tex__m_xbar2l1tex_read_bytes",
    },
    "DRAM": {"dram": "dram__bytes"},
}
"""By memory level, in order of preference: the short name and the pattern of each counter of its traffic."""

_UNITS_OF_LEVELS = {"l1": "l1tex", "l2": "lts", "dram": "dram"}
_OPERATION = r"([dfh](?:add|mul|fma)2?)"
_COUNTER = rf"sass_thread_inst_executed_op_{_OPERATION}_pred_on"
_LABEL = rf"predicated-on {_OPERATION} thread instructions executed"
# The pattern of a raw name or a section's label, and its quantity.
_QUANTITIES = [
    (r"gpu__time_duration\.sum|duration", Quantity("seconds", "second")),
    (r"sm__cycles_elapsed\.avg", Quantity("cycles", "cycle")),
    (r"sm__cycles_elapsed\.avg\.per_second|sm frequency", Quantity("clock", "cycle/second")),
    (r"smsp__cycles_elapsed\.avg\.per_second", Quantity("smsp clock", "cycle/second")),
    (rf"sm(?:sp)?__{_COUNTER}\.sum", Quantity(r"\1", "inst")),
    (rf"sm(?:sp)?__{_COUNTER}\.sum\.per_cycle_elapsed", Quantity(r"\1 per cycle", "inst/cycle")),
    (rf"sm(?:sp)?__{_COUNTER}\.sum\.peak_sustained", Quantity(r"\1 peak", "inst/cycle")),
    (rf"{_LABEL} per cycle", Quantity(r"\1 per cycle", "inst/cycle")),
    (rf"theoretical {_LABEL}", Quantity(r"\1 peak", "inst/cycle")),
    *(
        entry
        for operations, count in (("[df]fma", 2), ("hfma|ffma2", 4))
        for entry in (
            (
                rf"predicated-on ({operations}) operations per cycle",
                Quantity(r"\1 per cycle", "inst/cycle", 1 / count),
            ),
            (
                rf"theoretical predicated-on ({operations}) operations",
                Quantity(r"\1 peak", "inst/cycle", 1 / count),
            ),
        )
    ),
    *(
        (rf"derived__{unit}__{_COUNTER}_x{count}", Quantity(rf"\1 {suffix}", "inst/cycle", 1 / count))
        for unit, suffix in (("smsp", "per cycle"), ("sm", "peak"))
        for count in (2, 4)
    ),
    (TENSOR_PATH_PATTERN, Quantity(r"path \1", "inst")),
    (rf"{TENSOR_PATH_PATTERN}\.per_cycle_elapsed", Quantity(r"path \1 per cycle", "inst/cycle")),
    (rf"{TENSOR_PATH_PATTERN}\.peak_sustained", Quantity(r"path \1 peak", "inst/cycle")),
    (r"sm(?:sp)?__inst_executed_pipe_tensor\.sum", Quantity("tensor", "inst")),
    (r"sm(?:sp)?__sass_thread_inst_executed_op_integer_pred_on\.sum", Quantity("integer", "inst")),
    (r"dram__bytes_(read|write)\.sum", Quantity(r"dram \1", "byte")),
    (r"dram__bytes_(read|write)\.sum\.per_second", Quantity(r"dram \1 rate", "byte/second")),
    (r"dram bandwidth|memory throughput", Quantity("dram rate", "byte/second")),
    (r"theoretical dram\b.* bytes accessible", Quantity("dram peak", "byte/cycle")),
    (r"(l[12]) cache bandwidth.*", Quantity(r"\1 chart rate", "byte/second", is_derived=True)),
    (r"theoretical (l[12])\b.* bytes accessible", Quantity(r"\1 chart peak", "byte/cycle")),
    (r"(l1|l2|dram)\b.* ?frequency", Quantity(r"\1 clock", "cycle/second")),
    *(
        (rf"{unit}__cycles_elapsed\.avg\.per_second", Quantity(f"{level} clock", "cycle/second"))
        for level, unit in _UNITS_OF_LEVELS.items()
    ),
    *(
        (
            rf"{pattern}\.sum{submetric}",
            Quantity(name + suffix, unit, is_derived=pattern.startswith("derived")),
        )
        for counters in TRAFFIC_COUNTERS.values()
        for name, pattern in counters.items()
        for submetric, suffix, unit in (
            ("", "", "byte"),
            (r"\.per_second", " rate", "byte/second"),
            (r"\.peak_sustained", " peak", "byte/cycle"),
        )
    ),
]
_PATTERNS = [(re.compile(pattern), quantity) for pattern, quantity in _QUANTITIES]
# A raw page has thousands of other columns, which one search rejects.
_ANY_QUANTITY = re.compile("|".join(f"(?:{pattern})" for pattern, _ in _QUANTITIES))
# The chart gives these labels to the instruction count and to twice that, whose unit lacks "/cycle".
_PACKED_LABEL = re.compile(r"predicated-on (hadd|hmul|fadd2|fmul2) thread")
_UNIT = re.compile(r"([numKkMGTP]?)(byte|second|s|cycle|inst|thread|ops?|1|[hH]z|)")
_PREFIXES = {
    "n": 1e-9,
    "u": 1e-6,
    "m": 1e-3,
    "": 1,
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
    "P": 1e15,
}
_UNIT_ALIASES = {
    "s": "second",
    **dict.fromkeys(("op", "ops", "1", "thread"), "inst"),
    **dict.fromkeys(("hz", "Hz"), "cycle/second"),
}


def find_quantity(metric: str, unit: str = "") -> Quantity | None:
    """Return the quantity of `metric`, whose values are in `unit`, or None if it is not used."""
    metric = metric.strip().lower()
    for pattern, quantity in _PATTERNS if _ANY_QUANTITY.fullmatch(metric) else ():
        if match := pattern.fullmatch(metric):
            factor = 1 / 2 if _PACKED_LABEL.match(metric) and "/" not in unit else quantity.factor
            return quantity._replace(name=match.expand(quantity.name), factor=factor)
    return None


def get_scale(unit: str, quantity: Quantity) -> float | None:
    """Return the factor from a metric in `unit` to `quantity`, or None if their dimensions differ."""
    numerator, _, denominator = (_UNIT.fullmatch(match) for match in unit.strip().partition("/"))
    if not numerator or not denominator:
        return None
    base_unit = "/".join(
        _UNIT_ALIASES.get(match[2], match[2]) for match in (numerator, denominator) if match[2]
    )
    accepted_units = {quantity.unit, quantity.unit.removesuffix("/cycle"), f"{quantity.unit}/cycle"}
    if quantity.is_derived or quantity.unit.startswith(("inst", "byte/cycle")):
        accepted_units |= {"", quantity.unit.partition("/")[0]}
    if base_unit not in accepted_units:
        return None
    return quantity.factor * _PREFIXES[numerator[1]] / _PREFIXES[denominator[1]]
