"""Match begin and end events into intervals, tolerating unmatched events."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfgrove.errors import format_count, format_list
from perfgrove.model.trace.intervals import find_innermost_intervals, pair_events
from perfgrove.utils.arrays import Ints, Mask
from perfgrove.utils.notes import Note


class MatchedEvents(NamedTuple):
    """For each interval its begin event, the event at which it ends, and the time of that end."""

    opened: Ints
    closed: Ints
    end: Ints
    notes: list[Note]


def match_events(
    source: str,
    lane: Ints,
    key: Ints,
    is_begin: Mask,
    time: Ints,
    end_time: int,
    get_event_name: Callable[[int], str],
) -> MatchedEvents:
    """Match the events, which are in order on each lane, by a `key` that no two lanes share.

    An unclosed interval ends with its enclosing interval, or at `end_time` if it has none.
    """
    opened, closed, unmatched_ends = pair_events(key, is_begin)
    end, is_unclosed = time[closed], closed < 0

    def format_events(events: Ints, noun: str) -> str:
        names = dict.fromkeys(repr(get_event_name(event)[:60]) for event in events[:100].tolist())
        return f"{format_count(len(events), noun)} ({format_list(names, 3)})"

    notes = []
    if len(unmatched_ends):
        notes.append(
            Note(
                "end-without-begin",
                f"{source}: skipped {format_events(unmatched_ends, 'end')} without a begin.",
            )
        )
    if is_unclosed.any():
        begins, ends, unclosed_begins = opened[~is_unclosed], closed[~is_unclosed], opened[is_unclosed]
        enclosing = find_innermost_intervals(
            lane[begins], begins, ends, lane[unclosed_begins], unclosed_begins
        )
        closed[is_unclosed] = np.append(ends, len(time))[enclosing]
        end = np.append(time, end_time)[closed]
        notes.append(
            Note(
                "begin-without-end",
                f"{source}: {format_events(unclosed_begins, 'region')} still open, with no end; counted up "
                "to the end of the enclosing region or of the trace.",
            )
        )
    return MatchedEvents(opened, closed, end, notes)
