"""Counts per region and thread, from the dumps that roofline_events.c requests at each start and stop."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from perfgrove.collect.count.cache_model import CacheModel
from perfgrove.collect.count.callgrind_output import Part, iterate_records
from perfgrove.collect.count.work import compute_work, sum_events
from perfgrove.errors import PerfgroveError, format_list
from perfgrove.model.calltree import PathInterner
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.instruction_mix import INSTRUCTIONS
from perfgrove.model.metrics import TIME, TIME_INC
from perfgrove.model.work_metrics import THREADS_USED
from perfgrove.utils.notes import Note

RECOMPILE_MESSAGE = (
    "the program's region library does not mark its regions for counting. Compile it again with the "
    "current `perfgrove regions`, or count by function"
)
_KEYS = ["region", "rank", "thread"]
_MARKER = re.compile(r"dump perfgrove (init|start|stop) ?(\d*) ?([0-9a-f]*)$")
# A worker thread with less than both of these shares of a region only waited.
_MIN_WORKER_FLOP_SHARE, _MIN_WORKER_INSTRUCTION_RATIO = 1e-4, 0.05


class _RegionTracker:
    """Replays the markers of one process. Thread ids are Valgrind's, and thread numbers the library's."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.calls: Counter[tuple[str, int]] = Counter()
        self.thread_numbers: dict[int, int] = {}
        self._main_thread_id = 1
        self._open_regions: dict[int, str] = {}
        self._last_part: Part | None = None

    def assign_part(self, part: Part) -> tuple[str | None, int]:
        """Return the region of `part`, and its thread number or, for a worker thread, minus its id."""
        # A marker ends the interval of all the parts of its dump, so it applies from the next dump on.
        if self._last_part and self._last_part.dump_number != part.dump_number:
            self._apply_marker(self._last_part)
        self._last_part = part
        if part.thread in self._open_regions:
            return self._open_regions[part.thread], self.thread_numbers[part.thread]
        return self._open_regions.get(self._main_thread_id), -part.thread

    def _apply_marker(self, part: Part) -> None:
        if not (match := _MARKER.search(part.trigger)):
            return
        thread_id = part.thread if part.trigger.startswith("Client Request") else self._main_thread_id
        if match[1] == "init":
            self._main_thread_id, self.rank = thread_id, int(match[2])
        elif match[1] == "start":
            name = self._open_regions[thread_id] = bytes.fromhex(match[3]).decode(errors="replace").strip()
            self.thread_numbers[thread_id] = int(match[2])
            self.calls[name, int(match[2])] += 1
        else:
            self._open_regions.pop(thread_id, None)


def count_regions(
    outputs: Sequence[tuple[int, Path]], timings: GraphFrame, caches: CacheModel | None
) -> tuple[PathInterner, pd.DataFrame, list[Note]]:
    """Return the regions, a row per `node`, `rank` and `thread`, and notes. `timings` is the region table."""
    processes = [process for rank, path in outputs if (process := _read_process(rank, path))]
    if not processes:
        raise PerfgroveError(RECOMPILE_MESSAGE)
    records, calls = (pd.concat(tables, ignore_index=True) for tables in zip(*processes, strict=True))
    work, notes = compute_work(records, _KEYS, caches)
    rows = work.join(calls.groupby(_KEYS).sum(), how="outer")
    rows = rows[rows["calls"].notna() | _is_active_worker(rows)]
    times, time_notes = _get_times(timings, rows)
    rows = rows.join(times, how="outer")
    rows[THREADS_USED] = rows.groupby(_KEYS[:2])["calls"].transform("size")

    paths = PathInterner()
    for name in timings.nodes["name"]:
        paths.add_path([name])
    rows = rows.reset_index()
    rows["node"] = [paths.add_path([name]) for name in rows.pop("region")]
    if "flops" in timings.data and timings.data["flops"].count():
        notes.append(Note("declared-work-replaced", "The counted work replaces what the program declares."))
    return paths, rows.sort_values("node", kind="stable"), [*notes, *time_notes, *timings.notes]


def _read_process(rank: int, path: Path) -> tuple[pd.DataFrame, pd.DataFrame] | None:
    """Return the records and the calls of each region and thread, or None if no region ran."""
    tracker = _RegionTracker(rank)
    chunks = [
        sum_events(records, ["region", "thread"]) for records in iterate_records(path, tracker.assign_part)
    ]
    if not tracker.calls:
        return None
    records = pd.concat(filter(len, chunks), ignore_index=True).astype({"region": object})
    # Workers belong only to regions that no other thread opens for itself.
    parallel_regions = {region for region, thread in tracker.calls if thread}
    records = records[(records["thread"] >= 0) | ~records["region"].isin(parallel_regions)]
    numbers = tracker.thread_numbers
    for thread_id in sorted({-thread for thread in records["thread"].unique() if thread < 0} - set(numbers)):
        numbers[thread_id] = max(numbers.values()) + 1
    threads_column = records["thread"].replace({-thread_id: number for thread_id, number in numbers.items()})
    calls = [(region, tracker.rank, thread, count) for (region, thread), count in tracker.calls.items()]
    return (
        sum_events(records.assign(rank=tracker.rank, thread=threads_column), _KEYS),
        pd.DataFrame(calls, columns=[*_KEYS, "calls"]),
    )


def _is_active_worker(rows: pd.DataFrame) -> pd.Series:
    regions = rows.groupby(_KEYS[:2])
    return (rows["flops"] > _MIN_WORKER_FLOP_SHARE * regions["flops"].transform("sum")) | (
        rows[INSTRUCTIONS] > _MIN_WORKER_INSTRUCTION_RATIO * regions[INSTRUCTIONS].transform("max")
    )


def _get_times(timings: GraphFrame, rows: pd.DataFrame) -> tuple[pd.Series, list[Note]]:
    """Return the native time of each region, rank and thread, for the number of calls that was counted."""
    assert timings.threads is not None
    table = timings.threads.assign(region=timings.nodes["name"].to_numpy()[timings.threads["node"]])
    table = table.astype({"rank": np.int64}).set_index(_KEYS)
    counted_calls = rows["calls"].groupby(_KEYS[:2]).sum().reindex(table.index.droplevel("thread"))
    factor = counted_calls.to_numpy() / table["calls"].groupby(_KEYS[:2]).transform("sum")
    notes = []
    if len(names := table.index[factor != 1].unique("region")):
        text = (
            f"The two runs entered {format_list(names)} a different number of times. "
            "The native time is scaled to the calls that were counted."
        )
        notes.append(Note("call-counts-differ", text))
    return (table[TIME] * factor).rename(TIME_INC), notes
