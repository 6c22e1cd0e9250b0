"""Caliper's top-down metrics, from any of its versions, as fractions of all pipeline slots."""

from __future__ import annotations

import re

import numpy as np

from perfgrove.errors import NotApplicableError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.caliper_aliases import find_alias_target
from perfgrove.utils.arrays import Floats, Mask, divide_or_nan

SUBCATEGORIES = {
    "retiring": ("light_ops", "heavy_ops"),
    "bad_speculation": ("branch_mispredict", "machine_clears"),
    "frontend_bound": ("frontend_latency", "frontend_bandwidth"),
    "backend_bound": ("memory_bound", "core_bound"),
    "memory_bound": ("l1_bound", "l2_bound", "l3_bound", "ext_mem_bound"),
}
TOP_LEVEL_CATEGORIES = tuple(SUBCATEGORIES)[:4]
CATEGORIES = (*TOP_LEVEL_CATEGORIES, *(name for names in SUBCATEGORIES.values() for name in names))

# The attribute names of Caliper 2.14 and later.
_SHORT_NAMES = {
    "badspec": "bad_speculation",
    "febound": "frontend_bound",
    "bebound": "backend_bound",
    "membound": "memory_bound",
    "fetchlat": "frontend_latency",
    "fetchbw": "frontend_bandwidth",
    "fetchband": "frontend_bandwidth",
    "brmispred": "branch_mispredict",
    "brmispredict": "branch_mispredict",
}
_CATEGORY_BY_NAME = {name.replace("_", ""): name for name in CATEGORIES} | _SHORT_NAMES
_MIN_PERCENT_TOTAL = 5


def extract_slot_fractions(gf: GraphFrame) -> dict[str, Floats]:
    """Return, for each recorded category, its fraction of all slots in each row of `gf.data`."""
    fractions: dict[str, Floats] = {}
    is_slot_fraction = np.zeros(len(gf.data), bool)
    for metric in gf.metrics.index:
        target = find_alias_target(metric)
        *operators, attribute = (target.name if target else metric).lower().split("#")
        normalized_name = re.sub(r"^topdown|^td\.|[\W_]", "", attribute)
        if (
            normalized_name in _CATEGORY_BY_NAME
            and not {"min", "max", "sum"} & set(operators)
            and gf.data[metric].count()
        ):
            values, name = gf.data[metric].to_numpy(), _CATEGORY_BY_NAME[normalized_name]
            fractions[name] = (
                np.where(np.isnan(fractions[name]), values, fractions[name]) if name in fractions else values
            )
            # Only the processors that count slots at the second level have these.
            if normalized_name in _SHORT_NAMES or name in SUBCATEGORIES["retiring"]:
                is_slot_fraction |= ~np.isnan(values)
    if not fractions.keys() & set(TOP_LEVEL_CATEGORIES):
        raise NotApplicableError(
            "these runs hold no top-down counters. CALI_CONFIG=spot,topdown.toplevel records the four "
            "categories and topdown.all the levels below, given an Intel processor and Caliper built with "
            "PAPI or libpfm"
        )
    run = gf.data["run"].to_numpy()
    total = sum(np.nan_to_num(fractions[name]) for name in TOP_LEVEL_CATEGORIES if name in fractions)
    is_percent = 2 * np.bincount(run, total > _MIN_PERCENT_TOTAL) > np.bincount(run, total > 0)
    if is_percent.any():
        fractions = {name: values / np.where(is_percent, 100, 1)[run] for name, values in fractions.items()}
    return _normalize_to_slots(fractions, is_slot_fraction | is_percent[run])


def get_slot_category(metric_name: str) -> str | None:
    """Return the top-down category that the metric `metric_name` measures, if any."""
    return _CATEGORY_BY_NAME.get(re.sub(r"^topdown|[\W_]", "", metric_name.lower().rpartition("#")[2]))


def _normalize_to_slots(fractions: dict[str, Floats], is_slot_fraction: Mask) -> dict[str, Floats]:
    """Rescale the lower levels, which before Sapphire Rapids are shares of their parent or of all cycles."""
    missing_values = np.full(len(is_slot_fraction), np.nan)
    if fractions.keys() >= {"memory_bound", *SUBCATEGORIES["memory_bound"]}:
        # Caliper weighs an L3 miss as 7 hits in the denominator of this share but not in its
        # numerator, so it reports a seventh of it. memory_bound minus the cache levels is always correct.
        cache_bound = fractions["l1_bound"] + fractions["l2_bound"] + fractions["l3_bound"]
        remainder = np.where(
            fractions["ext_mem_bound"] >= 0, np.maximum(fractions["memory_bound"] - cache_bound, 0), np.nan
        )
        fractions["ext_mem_bound"] = np.where(
            is_slot_fraction | np.isnan(remainder), fractions["ext_mem_bound"], remainder
        )
    stalled_cycles = fractions.get("memory_bound", missing_values) + fractions.get(
        "core_bound", missing_values
    )
    cycles_to_slots = divide_or_nan(
        fractions.get("backend_bound", missing_values), np.where(stalled_cycles > 0, stalled_cycles, 0)
    )
    factors = {
        parent: fractions.get(parent, missing_values) for parent in ("bad_speculation", "frontend_bound")
    }
    for parent, factor in (
        factors | {"backend_bound": cycles_to_slots, "memory_bound": cycles_to_slots}
    ).items():
        factor = np.where(is_slot_fraction, 1.0, factor)
        fractions |= {name: fractions[name] * factor for name in SUBCATEGORIES[parent] if name in fractions}
    return {name: fractions[name] for name in CATEGORIES if name in fractions}
