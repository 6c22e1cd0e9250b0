"""Convert the columns of a Caliper text report to metrics, and statistics over ranks to all-rank means."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from perfgrove.model.metadata import cast_to_integers, get_numeric_column
from perfgrove.model.metrics import RANKS_PRESENT, STANDARD_METRICS, TIME, TIME_INC, Metric, is_reserved_name
from perfgrove.model.size_limits import MAX_RANKS
from perfgrove.readers.caliper.report_table import Report
from perfgrove.readers.common import caliper_attributes
from perfgrove.readers.common.caliper_aliases import is_summary_alias
from perfgrove.utils.arrays import Floats, Ints, divide_or_nan
from perfgrove.utils.notes import Note

ROUNDING_ERROR = 5e-7
"""Reports print six decimals."""

Columns = dict[str, Floats]

# The scope of these depends on the configuration and on Caliper's version.
_AMBIGUOUS_TITLES = ("Min time/rank", "Avg time/rank", "Max time/rank", "Total time")


class ReportColumns(NamedTuple):
    """`columns` has the standard metrics, the report's own, and `thread` if the report is keyed by it."""

    columns: Columns
    metrics: list[Metric]
    is_summary: bool
    notes: list[Note]


def interpret_report(report: Report, runs: pd.DataFrame, parent: Ints, node: Ints) -> ReportColumns:
    """Return the values of the rows of `report`. Sets `runs["ranks"]` if the columns imply it."""
    raw_columns = {
        title: np.array([row.values.get(title, np.nan) for row in report.rows]) for title in report.columns
    }
    is_summary = any(map(is_summary_alias, raw_columns))
    percent = raw_columns.get("Time %", raw_columns.get("Time % (total)"))
    is_exclusive = is_summary and _is_exclusive(raw_columns, percent, parent, node)
    titles, columns = {}, {}
    for title in raw_columns:
        attribute = caliper_attributes.resolve_column(title, is_summary=is_summary)
        if is_exclusive and title in _AMBIGUOUS_TITLES:
            attribute = attribute._replace(name=attribute.name.replace("inclusive#", ""))
        if attribute.name == "omp.thread.id":
            columns["thread"] = raw_columns[title]
        else:
            titles[attribute] = title
    infos = {
        titles[info.attribute]: info
        for info in caliper_attributes.interpret_attributes(list(titles), is_summary)
    }

    statistics = {
        (info.standard_metric, info.statistic): raw_columns[title] * info.factor
        for title, info in infos.items()
        if info.standard_metric
    }
    if is_summary:
        percents = {TIME: raw_columns.get("Time % (E)")} | {TIME if is_exclusive else TIME_INC: percent}
        columns |= _build_summary_columns(statistics, percents, runs)
    else:
        columns |= {name: values for (name, _), values in statistics.items()}
    metrics = []
    for title in (title for title in raw_columns if title in infos):
        metrics.append(
            infos[title].metric._replace(name=f"{title} (file)" if is_reserved_name(title) else title)
        )
        columns[metrics[-1].name] = raw_columns[title]
    notes = caliper_attributes.build_unknown_column_notes(list(infos.values()))
    return ReportColumns(columns, metrics, is_summary, notes)


def _is_exclusive(raw_columns: Columns, percent: Floats | None, parent: Ints, node: Ints) -> bool:
    """Infer the scope of `_AMBIGUOUS_TITLES`."""
    if raw_columns.keys() & {"Avg time/rank (E)", "Avg time/rank (exc)"}:
        return False
    if percent is not None:
        # Only sample-report has both. Exclusive percentages sum to 100 over all rows, others over the roots.
        return "Total time" in raw_columns or not (
            np.nansum(percent) > 100.01 or np.nansum(percent[parent < 0]) > 99.99
        )
    max_time = raw_columns.get("Max time/rank", raw_columns.get("Avg time/rank"))
    if max_time is None:
        return False
    time_by_node = np.full(node.max() + 2, np.inf)
    time_by_node[node[node >= 0]] = max_time[node >= 0]
    return bool((max_time > time_by_node[parent] + ROUNDING_ERROR).any())


def _build_summary_columns(
    statistics: dict[tuple[str, str], Floats], percents: dict[str, Floats | None], runs: pd.DataFrame
) -> Columns:
    """Return the standard metrics. The report's means are over the ranks that have a record."""
    means = {name: values for (name, statistic), values in statistics.items() if statistic == "avg"}
    totals = {name: values for (name, statistic), values in statistics.items() if statistic == "sum"}
    counts = [
        _count_ranks(totals[name], means[name])
        for name in (TIME_INC, TIME, "calls")
        if name in totals and name in means
    ]
    present_count = np.fmax.reduce(counts) if counts else np.full(1, np.nan)
    rank_count = np.fmax(get_numeric_column(runs, "ranks")[0], np.fmax.reduce(present_count))
    runs["ranks"] = cast_to_integers(np.array([rank_count]))

    fractions = {
        name: _estimate_rank_fraction(means[name], percent)
        for name, percent in percents.items()
        if percent is not None and name in means
    }
    default_fraction = fractions.get(TIME_INC, fractions.get(TIME))
    columns = {
        f"{name} {statistic}": values
        for (name, statistic), values in statistics.items()
        if f"{name} {statistic}" in STANDARD_METRICS
    }
    for name, mean in means.items():
        fraction = fractions.get(name, default_fraction)
        columns[name] = mean if fraction is None else mean * fraction
    if rank_count > 0:
        columns |= {name: total / rank_count for name, total in totals.items()}
    if counts:
        columns[RANKS_PRESENT] = present_count
    elif default_fraction is not None:
        columns[RANKS_PRESENT] = np.round(default_fraction * rank_count)
    return columns


def _count_ranks(total: Floats, mean: Floats) -> Floats:
    """Return `total / mean`, or NaN where the rounding of `mean` leaves it undetermined."""
    with np.errstate(all="ignore"):
        count = np.round(divide_or_nan(total, mean))
        is_exact = (count >= 1) & (count <= MAX_RANKS) & (mean > 4 * ROUNDING_ERROR * (count + 1))
    return np.where(is_exact, count, np.nan)


def _estimate_rank_fraction(mean: Floats, percent: Floats) -> Floats:
    """Return the fraction of the ranks that entered each region.

    `mean` is over those ranks and `percent` over all ranks, so mean / percent is minimal in the regions
    that every rank entered.
    """
    usable = (percent > 2 * ROUNDING_ERROR) & (mean > 2 * ROUNDING_ERROR)
    if not usable.any():
        return np.ones(len(mean))
    with np.errstate(all="ignore"):
        upper_bound = np.where(usable, (mean + ROUNDING_ERROR) / (percent - ROUNDING_ERROR), np.inf)
        lower_bound = np.where(usable, (mean - ROUNDING_ERROR) / (percent + ROUNDING_ERROR), 0)
        is_on_all_ranks = lower_bound <= upper_bound.min() * (1 + 1e-5)
        reference_row = np.argmax(np.where(is_on_all_ranks & usable, mean, -1))
        return np.where(is_on_all_ranks, 1.0, percent * (mean[reference_row] / percent[reference_row]) / mean)
