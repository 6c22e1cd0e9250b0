"""Google Benchmark's JSON: a node per benchmark and a run per repetition."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.builder import build_frame
from perfgrove.model.calltree import NO_NODE, PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.metrics import TIME, Metric, is_reserved_name
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.utils.files import read_json
from perfgrove.utils.notes import Note

_MAX_COUNTERS = 1000

_SECONDS_PER_UNIT = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_CPU_TIME = Metric("cpu time", "s")
_RATE_UNITS = {"bytes_per_second": "B/s", "items_per_second": "1/s"}
_NON_COUNTER_KEYS = {
    *("real_time", "cpu_time", "threads", "repetitions", "repetition_index"),
    *("family_index", "per_family_instance_index"),
}
# The clock rate is measured at each start, so it would make every file a separate configuration.
_EXCLUDED_CONTEXT_KEYS = ("mhz_per_cpu", "date", "host_name", "executable")


def matches_format(path: str, header_bytes: bytes) -> bool:
    if not header_bytes.lstrip().startswith(b"{"):
        return False
    has_context = b'"context"' in header_bytes and re.search(
        rb'"(num_cpus|mhz_per_cpu|library_build_type)"', header_bytes
    )
    return bool(
        has_context
        or (
            b'"benchmarks"' in header_bytes
            and b'"cpu_time"' in header_bytes
            and b'"real_time"' in header_bytes
        )
    )


def read_results(paths: Sequence[str]) -> GraphFrame:
    (path,) = paths
    document = read_json(path)
    records = document.get("benchmarks") if isinstance(document, dict) else None
    if not isinstance(records, list) or not isinstance(context := document.get("context", {}), dict):
        raise ReadError(path, "expected a 'context' object and a 'benchmarks' list")
    for index, record in enumerate(records, 1):
        if not isinstance(record, dict) or not isinstance(record.get("name"), str):
            raise ReadError(path, f"entry {index} of 'benchmarks' has no name")
    iterations = _drop_aggregates(records)
    completed = [
        record for record in iterations if not (record.get("error_occurred") or record.get("skipped"))
    ]
    if not completed:
        cause = "no benchmark ran"
        if records and not iterations:
            cause = (
                "there are only aggregates, which are not runs. "
                "Record without --benchmark_report_aggregates_only"
            )
        raise ReadError(path, cause)

    tree = PathInterner()
    node = np.array([tree.add_child(NO_NODE, name) for name in _assign_unique_names(completed)])
    run = pd.Series(node).groupby(node).cumcount().to_numpy()
    counters = _declare_counters(path, completed)
    columns = {
        TIME: [_parse_seconds(path, record, "real_time") for record in completed],
        _CPU_TIME.name: [_parse_seconds(path, record, "cpu_time") for record in completed],
        # Each benchmark is a kernel, and its values are those of one iteration.
        "passes": np.ones(len(completed)),
        "reps": np.ones(len(completed)),
        **{
            metric.name: [_parse_number(record.get(key)) for record in completed]
            for key, metric in counters.items()
        },
    }
    metadata = _extract_metadata(path, context)
    runs = [metadata | {"repetition": index} for index in range(run.max() + 1)]
    notes = []
    if len(completed) < len(iterations):
        failed = dict.fromkeys(
            record["name"] for record in iterations if record.get("error_occurred") or record.get("skipped")
        )
        count, names = format_count(len(failed), "benchmark"), format_list(failed, 3)
        text = f"Omitted {count} that failed or skipped ({names})."
        notes.append(Note("benchmarks-failed-or-skipped", text))
    return build_frame(
        tree, {"node": node, "run": run, **columns}, runs, [_CPU_TIME, *counters.values()], notes
    )


def _drop_aggregates(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Remove means and other aggregates. Old versions have no `run_type`, only a name suffix."""
    return [
        record
        for record in records
        if record.get("run_type") != "aggregate"
        and ("run_type" in record or not re.search("_(mean|median|stddev|cv|BigO|RMS)$", record["name"]))
    ]


def _assign_unique_names(records: list[dict[str, Any]]) -> list[str]:
    """Return a name per record. Distinct benchmarks with the same name get a suffix: `#2`, `#3`."""
    keys = [
        (record["name"], str(record.get("family_index")), str(record.get("per_family_instance_index")))
        for record in records
    ]
    name_counts: Counter[str] = Counter()
    names = {}
    # Interleaving shuffles the records, so the order is that of registration.
    for key in sorted(set(keys), key=lambda key: [(len(part), part) for part in key]):
        name_counts[key[0]] += 1
        names[key] = key[0] if name_counts[key[0]] == 1 else f"{key[0]} #{name_counts[key[0]]}"
    return [names[key] for key in keys]


def _parse_number(value: Any) -> float:
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else np.nan


def _parse_seconds(path: str, record: dict[str, Any], key: str) -> float:
    unit, time = record.get("time_unit", "ns"), _parse_number(record.get(key))
    if not isinstance(unit, str) or unit not in _SECONDS_PER_UNIT:
        raise ReadError(
            path, f"{record['name']} has the time unit {unit!r}, not one of {format_list(_SECONDS_PER_UNIT)}"
        )
    if not time >= 0:
        raise ReadError(
            path, f"the {key} of {record['name']} is {record.get(key)!r}, not a non-negative number"
        )
    return time * _SECONDS_PER_UNIT[unit]


def _declare_counters(path: str, records: list[dict[str, Any]]) -> dict[str, Metric]:
    """Return a metric per counter. None is summed: the file does not distinguish totals from rates."""
    keys = dict.fromkeys(
        key for record in records for key, value in record.items() if type(value) in (int, float)
    )
    if len(keys) > _MAX_COUNTERS:
        raise ReadError(path, f"there are more counters than the limit of {_MAX_COUNTERS:,}")
    return {
        key: Metric(
            f"{key} (counter)" if is_reserved_name(key) or key == _CPU_TIME.name else key,
            _RATE_UNITS.get(key, ""),
            merge="none",
        )
        for key in keys
        if key not in _NON_COUNTER_KEYS
    }


def _extract_metadata(path: str, context: dict[str, Any]) -> dict[str, Any]:
    metadata = {
        key: value
        for key, value in context.items()
        if isinstance(value, str | int | float) and key not in _EXCLUDED_CONTEXT_KEYS
    }
    if isinstance(host := context.get("host_name"), str):
        metadata["hostname"] = host
    if isinstance(executable := context.get("executable"), str):
        metadata |= {"executablepath": executable, "executable": os.path.basename(executable)}
    if isinstance(text := context.get("date"), str) and pd.notna(
        date := pd.to_datetime(text, errors="coerce", utc=True)
    ):
        metadata["date"] = date.tz_localize(None)
    return metadata | {"source": path}


FORMAT = FileFormat(matches=matches_format, read=read_results)
