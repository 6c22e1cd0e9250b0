"""The rocpd database, which is the default output of rocprofv3 since ROCm 7.0.

The database also contains the command line and the environment variables. They are never read.
"""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import pandas as pd

from perfgrove.errors import format_count
from perfgrove.model.trace.builder import Recording
from perfgrove.readers.common.event_list import format_label
from perfgrove.readers.common.gpu_spans import map_unique
from perfgrove.readers.common.sqlite_database import Database, open_database
from perfgrove.readers.rocprof.counter_rows import CounterRows, compute_seconds
from perfgrove.readers.rocprof.records import Columns, TableType, build_recording
from perfgrove.utils.notes import Note

TABLE_PREFIX = "rocpd_info_process"
# rocprofiler-systems stores its call stack samples as regions, which duplicate the time of their threads.
_SAMPLE_CATEGORIES = ("timer_sampling", "overflow_sampling")


def read_database(path: str) -> Recording:
    tables: list[tuple[TableType, Columns]] = []
    with open_database(path) as database:
        suffixes = _get_table_suffixes(database)
        readers = [_ProcessReader(database, suffix) for suffix in suffixes]
        for reader in readers:
            tables += reader.read_tables()
        counter_count = sum(database.count_rows(f"rocpd_pmc_event{suffix}") for suffix in suffixes)
    recording = build_recording(path, tables)
    if counter_count:
        text = (
            f"{path}: the trace omits {format_count(counter_count, 'counter record')}. "
            "Those of kernels are in the profile that pg.read returns."
        )
        recording.notes.append(Note("counters-skipped", text))
    if gpu_models := sorted({model for reader in readers for model in reader.gpu_models}):
        recording.metadata["gpu"] = ", ".join(gpu_models)
    if sample_count := sum(reader.skipped_sample_count for reader in readers):
        text = f"{path}: skipped {format_count(sample_count, 'frame')} of call stack samples."
        recording.notes.append(Note("stack-samples-skipped", text))
    return recording


def read_counter_rows(path: str) -> CounterRows | None:
    """Return the counter records of kernels, if any. rocprofiler-systems' samples have no kernel."""
    tables, architectures = [], set()
    with open_database(path) as database:
        for index, suffix in enumerate(_get_table_suffixes(database)):
            if database.count_rows(f"rocpd_pmc_event{suffix}"):
                tables.append(_fetch_counter_records(database, suffix).assign(process=index))
                agents = database.fetch_rows(f"rocpd_info_agent{suffix}", "id", "type", "name")
                architectures |= {str(name) for _, agent_type, name in agents if agent_type == "GPU"}
    if not tables or (rows := pd.concat(tables)).empty:
        return None
    kernels, counters = (pd.factorize(rows[name].to_numpy(object)) for name in ("kernel", "counter"))
    process, dispatch, value, start, end = (
        rows[name].to_numpy() for name in ("process", "dispatch_id", "value", "start", "end")
    )
    return CounterRows(
        path,
        (kernels[0], kernels[1].tolist()),
        (counters[0], counters[1].tolist()),
        process,
        dispatch,
        value,
        start,
        compute_seconds(start, end),
        frozenset(architectures),
    )


def _get_table_suffixes(database: Database) -> list[str]:
    """The tables of each process end in its UUID. A merged database has several sets."""
    return [name[len(TABLE_PREFIX) :] for name in database.tables if name.startswith(TABLE_PREFIX)]


def _fetch_counter_records(database: Database, suffix: str) -> pd.DataFrame:
    def resolve_names(ids: pd.Series, table: str, column: str) -> np.ndarray:
        names = dict(database.fetch_rows(f"rocpd_{table}{suffix}", "id", column))
        return map_unique(ids, lambda name_id: str(names.get(name_id) or "(unnamed)"))

    columns = ("event_id", "dispatch_id", "kernel_id", "start", "end")
    kernels = database.fetch_integers(f"rocpd_kernel_dispatch{suffix}", *columns, required_count=len(columns))
    kernels = kernels[kernels["event_id"] >= 0].clip(lower=-1).drop_duplicates("event_id")
    records = database.fetch_integers(f"rocpd_pmc_event{suffix}", "event_id", "pmc_id")
    values = [value for _, value in database.fetch_rows(f"rocpd_pmc_event{suffix}", "event_id", "value")]
    records["value"] = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce").astype(float)
    records = records.merge(kernels, on="event_id")
    return records.assign(
        kernel=resolve_names(records["kernel_id"], "info_kernel_symbol", "display_name"),
        counter=resolve_names(records["pmc_id"], "info_pmc", "name"),
    )


class _ProcessReader:
    """Reads the tables whose names end in `suffix`, and resolves their foreign keys."""

    def __init__(self, database: Database, suffix: str) -> None:
        self._database, self._suffix = database, suffix
        self._strings = dict(self._fetch_rows("string", "id", "string"))
        self._events = self._fetch_by_id("event", "category_id", "stack_id")
        self._agents = self._fetch_by_id("info_agent", "logical_index")
        self._processes = self._fetch_by_id("info_process", "pid")
        self._threads = self._fetch_by_id("info_thread", "tid")
        agents = self._fetch_rows("info_agent", "id", "type", "product_name")
        self.gpu_models = {str(model) for _, agent_type, model in agents if agent_type == "GPU" and model}
        self.skipped_sample_count = 0

    def read_tables(self) -> list[tuple[TableType, Columns]]:
        return [
            ("calls", self._read_calls()),
            ("kernels", self._read_kernels()),
            ("copies", self._read_copies()),
        ]

    def _fetch_rows(self, table: str, *columns: str) -> list[Any]:
        return self._database.fetch_rows(f"rocpd_{table}{self._suffix}", *columns)

    def _fetch_integers(self, table: str, *columns: str) -> pd.DataFrame:
        name = f"rocpd_{table}{self._suffix}"
        return self._database.fetch_integers(name, *columns, required_count=len(columns)).clip(lower=-1)

    def _fetch_by_id(self, table: str, *columns: str) -> pd.DataFrame:
        return self._fetch_integers(table, "id", *columns).drop_duplicates("id").set_index("id")

    def _resolve_strings(self, ids: np.ndarray | pd.Series) -> np.ndarray:
        return map_unique(ids, lambda string_id: str(self._strings.get(string_id, "(unnamed)")))

    def _fetch_activities(self, table: str, *columns: str) -> pd.DataFrame:
        return self._fetch_integers(table, "start", "end", "pid", "tid", "event_id", *columns)

    def _build_columns(self, table: pd.DataFrame, **columns: np.ndarray) -> Columns:
        return {
            "begin": table["start"].to_numpy(),
            "end": table["end"].to_numpy(),
            "guid": np.full(len(table), self._suffix, object),
            "process": _look_up_values(self._processes["pid"], table["pid"]),
            "thread": _look_up_values(self._threads["tid"], table["tid"]),
            # `correlation_id` is the application's own id. `stack_id` links a call to its GPU work.
            "correlation": _look_up_values(self._events["stack_id"], table["event_id"]),
            **columns,
        }

    def _read_calls(self) -> Columns:
        # The name of a ROCTx range or mark is that of the API function. Its text is in the event.
        messages = {
            event_id: message
            for event_id, extdata in self._fetch_rows("event", "id", "extdata")
            if (message := _parse_message(extdata))
        }
        # A record whose start equals its end, such as a mark, is stored as a sample.
        marks = self._fetch_integers("sample", "timestamp", "track_id", "event_id")
        marks, tracks = marks[marks["event_id"].isin(messages)], self._fetch_by_id("track", "pid", "tid")
        marks = marks.assign(
            start=marks["timestamp"],
            end=marks["timestamp"],
            name_id=-1,
            **{key: _look_up_values(tracks[key], marks["track_id"]) for key in ("pid", "tid")},
        )
        table = pd.concat([self._fetch_activities("region", "name_id"), marks], join="inner")
        domain = self._resolve_strings(_look_up_values(self._events["category_id"], table["event_id"]))
        is_sample = np.isin(domain, _SAMPLE_CATEGORIES)
        self.skipped_sample_count = int(is_sample.sum())
        table, domain = table[~is_sample], domain[~is_sample]
        names, has_message = (
            self._resolve_strings(table["name_id"]),
            table["event_id"].isin(messages).to_numpy(),
        )
        names[has_message] = [messages[event_id] for event_id in table["event_id"][has_message]]
        return self._build_columns(table, name=names, domain=domain)

    def _read_kernels(self) -> Columns:
        table = self._fetch_activities("kernel_dispatch", "kernel_id", "agent_id", "queue_id", "stream_id")
        names = dict(self._fetch_rows("info_kernel_symbol", "id", "display_name"))
        return self._build_columns(
            table,
            name=map_unique(table["kernel_id"], lambda kernel_id: str(names.get(kernel_id) or "(unnamed)")),
            agent=_look_up_values(self._agents["logical_index"], table["agent_id"]),
            queue=table["queue_id"].to_numpy(),
            stream=table["stream_id"].to_numpy(),
        )

    def _read_copies(self) -> Columns:
        table = self._fetch_activities("memory_copy", "name_id", "src_agent_id", "dst_agent_id", "size")
        return self._build_columns(
            table,
            name=self._resolve_strings(table["name_id"]),
            source=_look_up_values(self._agents["logical_index"], table["src_agent_id"]),
            destination=_look_up_values(self._agents["logical_index"], table["dst_agent_id"]),
            bytes=table["size"].to_numpy(),
        )


def _look_up_values(values_by_id: pd.Series, ids: pd.Series) -> np.ndarray:
    """Return the value of each of `ids`, or -1 for an unknown id."""
    return np.append(values_by_id.to_numpy(), -1)[values_by_id.index.get_indexer(pd.Index(ids))]


def _parse_message(extdata: object) -> str:
    if not isinstance(extdata, str) or '"message"' not in extdata:
        return ""
    try:
        return format_label(json.loads(extdata)["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        return ""
