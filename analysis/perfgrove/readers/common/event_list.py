"""Read the events of a trace-event JSON file as columns."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import count
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from perfgrove.errors import ReadError, format_count, format_list
from perfgrove.model.trace.builder import MAX_TIMESTAMP, build_event_table
from perfgrove.readers.common.json_stream import Batch, JsonStream
from perfgrove.utils.arrays import Floats, Ints, Mask
from perfgrove.utils.notes import Note

Label = str | int | float | None
"""The type of a value that many events share. Producers write ids as numbers or as strings."""

_INVALID_TIME = np.iinfo(np.int64).min
_LABEL_DEFAULTS = {"ph": "", "cat": "", "pid": "0", "tid": "0"}
_TIMED_PHASES = (*"XBEbeniIRCstf",)
_UNTIMED_PHASES = ("M", "")


@dataclass(frozen=True)
class ArgumentSchema:
    """The members of `args` to read. All others are skipped by the decoder.

    Attributes:
        labels: The key and hashable type of each member that has few distinct values.
        integers: The keys of integer members. A missing value is -1.
    """

    labels: tuple[tuple[str, Any], ...]
    integers: tuple[str, ...]


@dataclass
class EventList:
    """The events of a file. Every array has one element per event.

    Attributes:
        header: The top-level members other than `traceEvents`.
        tracks: A row per distinct combination of `ph`, `cat`, `pid`, `tid`, which are strings, and of the
            label arguments, which may be None.
        track: The event's row in `tracks`.
        name_code: The index of the event's name in `names`.
        time, duration: `ts` and `dur` in nanoseconds.
        id_hash: A hash of `id` and `id2`.
        integers: The integer arguments by key.
        untyped_arguments: The complete `args` of the counter and metadata events, by event index.
    """

    header: dict[str, Any]
    tracks: pd.DataFrame
    track: Ints
    names: np.ndarray
    name_code: Ints
    time: Ints
    duration: Ints
    id_hash: Ints
    integers: dict[str, Ints]
    untyped_arguments: dict[int, dict[str, Any]]
    notes: list[Note]

    def find_rows(self, phases: str) -> Ints:
        """Return the indices of the events whose phase is a character of `phases`, if their time is valid."""
        is_selected = match_any(self.tracks["ph"], phases)[self.track]
        return np.flatnonzero(is_selected & (self.time != _INVALID_TIME))

    def get_names(self, rows: Ints) -> np.ndarray:
        return self.names[self.name_code[rows]]

    def get_track_values(self, values: np.ndarray | pd.Series, rows: Ints) -> np.ndarray:
        """Return, for each of `rows`, the element of `values` that belongs to its track."""
        return np.asarray(values)[self.track[rows]]


class _ScopedId(msgspec.Struct, frozen=True, gc=False, rename={"global_id": "global"}):
    local: Label = None
    global_id: Label = None


@cache
def _define_event_type(schema: ArgumentSchema) -> type[msgspec.Struct]:
    """Return the struct of an event. The fields of its `args` are `argument_0` and so on."""
    members = [
        *((key, hint, None) for key, hint in schema.labels),
        *((key, int, -1) for key in schema.integers),
    ]
    arguments = msgspec.defstruct(
        "Arguments",
        [(f"argument_{index}", hint, default) for index, (_, hint, default) in enumerate(members)],
        rename={f"argument_{index}": key for index, (key, *_) in enumerate(members)},
        frozen=True,
        gc=False,
    )
    fields = [
        *((key, Label, None) for key in (*_LABEL_DEFAULTS, "name", "id")),
        *((key, float, np.nan) for key in ("ts", "dur")),
        ("id2", _ScopedId | None, None),
        ("args", arguments, arguments()),
    ]
    return msgspec.defstruct("Event", fields, gc=False)


class _ColumnBuilder:
    """Converts batches of event structs to arrays, so that only one batch of structs is in memory."""

    def __init__(self, schema: ArgumentSchema) -> None:
        self._schema = schema
        self._tracks: dict[tuple[Any, ...], int] = defaultdict(count().__next__)
        self._names: dict[Label, int] = defaultdict(count().__next__)
        label_fields = (f"args.argument_{index}" for index in range(len(schema.labels)))
        self._get_track_key = attrgetter(*_LABEL_DEFAULTS, *label_fields)
        self._columns: dict[str, bytearray] = defaultdict(bytearray)
        self._untyped_arguments: dict[int, dict[str, Any]] = {}
        self._event_count = 0

    def add_batch(self, batch: Batch) -> None:
        events, event_count = batch.structs, len(batch.structs)

        def get_values(*fields: str) -> Iterable[Any]:
            return map(attrgetter(*fields), events)

        track_keys = map(self._get_track_key, events)
        columns: dict[str, np.ndarray] = {
            "track": np.fromiter(map(self._tracks.__getitem__, track_keys), np.int32, event_count),
            "name": np.fromiter(map(self._names.__getitem__, get_values("name")), np.int32, event_count),
            "id": np.fromiter(map(hash, get_values("id", "id2")), np.int64, event_count),
        }
        for key in ("ts", "dur"):
            columns[key] = _convert_to_nanoseconds(np.fromiter(get_values(key), float, event_count))
        for index, key in enumerate(self._schema.integers, len(self._schema.labels)):
            columns[key] = convert_to_integers(list(get_values(f"args.argument_{index}")))
        for key, values in columns.items():
            self._columns[key] += values.data
        first_rows = np.unique(columns["track"], return_index=True)[1].tolist()
        if any(events[row].ph in ("C", "M") for row in first_rows):
            for index, event in enumerate(batch.decode_untyped(), self._event_count):
                if type(event) is dict and event.get("ph") in ("C", "M") and type(event.get("args")) is dict:
                    self._untyped_arguments[index] = event["args"]
        self._event_count += event_count

    def build_event_list(self, header: dict[str, Any]) -> EventList:
        def get_column(key: str, dtype: type = np.int64) -> Ints:
            return np.frombuffer(self._columns[key], dtype)

        tracks = {}
        for index, key in enumerate([*_LABEL_DEFAULTS, *dict(self._schema.labels)]):
            values = (track_key[index] for track_key in self._tracks)
            if key in _LABEL_DEFAULTS:
                values = (format_label(value, _LABEL_DEFAULTS[key]) for value in values)
            tracks[key] = np.fromiter(values, object, len(self._tracks))
        return EventList(
            header=header,
            tracks=build_event_table(**tracks),
            track=get_column("track", np.int32),
            names=np.array(list(map(format_label, self._names)), object),
            name_code=get_column("name", np.int32),
            time=get_column("ts"),
            duration=get_column("dur"),
            id_hash=get_column("id"),
            integers={key: get_column(key) for key in self._schema.integers},
            untyped_arguments=self._untyped_arguments,
            notes=[],
        )


def format_label(value: object, default: str = "") -> str:
    r"""Return `value` as text that UTF-8 can encode: an invalid byte becomes `\xf6`, as in `decode_text`."""
    text = default if value is None else str(value)
    if text.isascii():
        return text
    text = re.sub("[\udc80-\udcff]", lambda match: f"\\x{ord(match[0]) - 0xDC00:02x}", text)
    return text.encode("utf-8", "backslashreplace").decode()


def parse_ids(labels: Iterable[Label]) -> Ints:
    """Return `labels` as integers, with -1 for any that is not a non-negative integer."""
    return np.array(
        [int(text) if re.fullmatch("[0-9]{1,18}", text) else -1 for text in map(str, labels)], int
    )


def convert_to_integers(values: list[int]) -> Ints:
    """Return `values` as an array, with -1 for any that exceeds 64 bits."""
    try:
        return np.array(values, np.int64)
    except OverflowError:
        return np.array([value if abs(value) < 2**63 else -1 for value in values], np.int64)


def _convert_to_nanoseconds(microseconds: Floats) -> Ints:
    is_valid = np.abs(microseconds) < MAX_TIMESTAMP / 2000
    # Scale the integer part separately: nanoseconds since 1970 exceed float64 precision.
    fraction, integer_part = np.modf(np.where(is_valid, microseconds, 0))
    nanoseconds = integer_part.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(is_valid, nanoseconds, _INVALID_TIME)


def match_any(texts: np.ndarray | pd.Series, choices: Iterable[str]) -> Mask:
    return pd.Series(texts, dtype=object).isin(list(choices)).to_numpy()


def read_events(path: str, schema: ArgumentSchema) -> EventList:
    """Read the events of `path`. Those of unknown phase or without a valid time are counted in `notes`."""
    stream, builder = JsonStream(path), _ColumnBuilder(schema)
    header: dict[str, Any] = {}
    has_events = False
    for key in ["traceEvents"] if stream.peek_character() == "[" else stream.iterate_keys():
        if key == "traceEvents" and stream.peek_character() == "[":
            has_events = True
            for batch in stream.iterate_batches(_define_event_type(schema)):
                builder.add_batch(batch)
        else:
            header[key] = stream.decode_value()
    stream.expect_character("")
    if not has_events:
        raise ReadError(path, "there is no list of events under 'traceEvents'")
    events = builder.build_event_list(header)
    # The format allows an unclosed top-level array, so that a program can append to it.
    if stream.is_array_unclosed:
        text = f"{path}: the list of events is not closed, so the trace may be truncated."
        events.notes.append(Note("unclosed-event-array", text))
    _exclude_unusable_events(path, events)
    return events


def _exclude_unusable_events(path: str, events: EventList) -> None:
    phase = events.tracks["ph"].to_numpy()
    is_unknown_phase = ~match_any(phase, (*_TIMED_PHASES, *_UNTIMED_PHASES))
    if is_unknown_phase.any():
        count_text = format_count(int(is_unknown_phase[events.track].sum()), "event")
        text = f"{path}: skipped {count_text} of phase {format_list(sorted(set(phase[is_unknown_phase])))}."
        events.notes.append(Note("unknown-event-phases", text))
    has_invalid_time = match_any(phase, _TIMED_PHASES)[events.track] & (events.time == _INVALID_TIME)
    # An event without a phase is a placeholder, unless it has a time.
    has_no_phase = (phase == "")[events.track] & (events.time != _INVALID_TIME)
    has_invalid_duration = (phase == "X")[events.track] & (events.duration == _INVALID_TIME)
    if len(rows := np.flatnonzero(has_invalid_time | has_no_phase | has_invalid_duration)):
        key = "ts" if has_invalid_time[rows[0]] else "ph" if has_no_phase[rows[0]] else "dur"
        events.time[rows] = _INVALID_TIME
        text = (
            f"{path}: dropped {format_count(len(rows), 'invalid event')}. The first is event {rows[0] + 1} "
            f"({events.get_names(rows[:1])[0][:60]!r}), whose {key!r} is missing or invalid."
        )
        events.notes.append(Note("invalid-events-dropped", text))
