"""Sample the native run with Linux perf, for the time of each function."""

from __future__ import annotations

import re
import subprocess
from collections import Counter
from pathlib import Path

import pandas as pd

from perfgrove.errors import PerfgroveError
from perfgrove.readers.perf.patterns import FRAME_PATTERN, SAMPLE_PATTERN
from perfgrove.utils.notes import Note

SAMPLE_SECONDS = 0.0005
UNKNOWN_NAME = "[unknown]"
# The timer event needs no hardware counters. User mode matches what Callgrind counts.
_RECORD_COMMAND = (
    f"perf record -q -B -N --no-bpf-event -m 32 -e cpu-clock:u -c {round(SAMPLE_SECONDS * 1e9)} "
    '-o "$0/samples.$PERFGROVE_RANK" --'
)
_MAPPING = re.compile(r"MMAP2? .*?\[0x(\w+)\(0x(\w+)\) @ (\w+).*?\]: \S+ (.*)")
_SAMPLE, _FRAME = re.compile(SAMPLE_PATTERN), re.compile(FRAME_PATTERN)


def build_record_script() -> str:
    """Return shell code that runs "$@" under perf, or by itself if perf is missing or not permitted."""
    return (
        f'if {_RECORD_COMMAND} true </dev/null >"$0/perf.log" 2>&1; then rm "$0/samples.$PERFGROVE_RANK"; '
        f'exec {_RECORD_COMMAND} "$@"; fi; rm -f "$0/samples.$PERFGROVE_RANK"; exec "$@"'
    )


def read_samples(directory: Path) -> pd.DataFrame:
    """Return the number of `samples` per `rank`, `thread`, `object`, `file_offset` and `symbol`."""
    rows = [
        (int(path.suffix[1:]), *key, count)
        for path in directory.glob("samples.*")
        for key, count in _count_samples(path).items()
    ]
    return pd.DataFrame(rows, columns=["rank", "thread", "object", "file_offset", "symbol", "samples"])


def build_no_samples_note() -> Note:
    return Note(
        "no-function-times",
        "The functions have counts but no times or rates: `perf record` is not installed or not permitted. "
        "Install perf and set kernel.perf_event_paranoid to 2 or less, or mark regions in the program.",
    )


def _count_samples(path: Path) -> Counter[tuple[int, str, int, str]]:
    command = [
        "perf",
        "script",
        "-i",
        str(path),
        "-F",
        "comm,tid,time,event,ip,sym,dso",
        "--show-mmap-events",
    ]
    mappings: dict[str, list[tuple[int, int, int]]] = {}
    counts: Counter[tuple[str, str]] = Counter()
    intervals: dict[str, list[str]] = {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, encoding="utf-8", errors="replace"
    ) as process:
        for line in process.stdout or ():
            if " PERF_RECORD_" not in line:
                if match := _SAMPLE.match(line):
                    thread_id, time, frame_text = match.group("thread", "time", "details")
                    counts[thread_id, frame_text or ""] += 1
                    intervals.setdefault(thread_id, [time, ""])[1] = time
            elif match := _MAPPING.search(line):
                start, size, offset = (int(text, 16) for text in match.groups()[:3])
                mappings.setdefault(match[4], []).append((start, start + size, offset))
    if process.returncode:
        raise PerfgroveError(
            f"`perf script` exited with {process.returncode} on the samples of the native run"
        )
    threads = _number_threads(intervals)
    samples: Counter[tuple[int, str, int, str]] = Counter()
    for (thread_id, frame_text), count in counts.items():
        if not (frame := _FRAME.match(frame_text)):
            continue
        pointer, symbol, object_path = (
            int(frame["address"], 16),
            frame["symbol"] or UNKNOWN_NAME,
            frame["binary"] or "",
        )
        file_offsets = (
            pointer - start + offset
            for start, end, offset in mappings.get(object_path, ())
            if start <= pointer < end
        )
        samples[threads[thread_id], object_path, next(file_offsets, -1), symbol] += count
    return samples


def _number_threads(intervals: dict[str, list[str]]) -> dict[str, int]:
    """Number threads in order of creation. One that starts after another's last sample reuses its number."""
    end_times: list[float] = []
    numbers = {}
    for thread_id in sorted(intervals, key=int):
        start_time, end_time = map(float, intervals[thread_id])
        number = next((index for index, time in enumerate(end_times) if time < start_time), len(end_times))
        end_times[number : number + 1] = [end_time]
        numbers[thread_id] = number
    return numbers
