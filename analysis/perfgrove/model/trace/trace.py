"""The Trace class, independent of the tool that recorded it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count
from perfgrove.model.ownership import detach_result
from perfgrove.model.path_syntax import format_paths
from perfgrove.utils.arrays import Ints, Mask, compute_group_ids
from perfgrove.utils.input_files import FileId
from perfgrove.utils.notes import Note
from perfgrove.utils.sorting import get_natural_sort_key
from perfgrove.utils.text import format_quantity

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from perfgrove.model.graphframe import GraphFrame
    from perfgrove.views.gpu_summary import GpuSummary, Grouping

HOST = -1
"""The `device` of a span that ran on the CPU."""
KERNEL, COPY, FILL, BARRIER = "kernel", "gpu_memcpy", "gpu_memset", "gpu_barrier"
GPU_CATEGORIES = (KERNEL, COPY, FILL, BARRIER)
ROUNDING = 4e-10
"""Timestamps are integer nanoseconds, so a smaller difference in seconds is floating-point error."""
TimeBound = float | str | None
"""Seconds, the name of a span or mark, or None for the start or end of the trace."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """The timed events on each thread and GPU stream of one job. Times are in seconds.

    Attributes:
        spans: A row per region, call, kernel or copy, in order of `start`: `name`, `category`,
            `rank`, `lane`, `start`, `duration`, `parent` (a row, or -1), `node` (a row of `nodes`),
            `device` (the GPU's number, or -1) and `bytes`. A GPU operation's parent is its launch.
        nodes: A row per call path, as in a graph-frame.
        marks: Instants and intervals that are no part of the call tree, such as loop iterations
            and waits on a GPU. They have the first six columns of `spans`.
        counters: A row per sample: `name`, `rank`, `time` and `value`.
        processes: The name of each rank.
        metadata: The run's metadata.
        notes: Warnings from reading and from operations.
        limits: The start and end of the window, if this is one.
        inputs: The files that it was read from, which `pg.write` refuses to replace with it.
    """

    spans: pd.DataFrame
    nodes: pd.DataFrame
    marks: pd.DataFrame
    counters: pd.DataFrame
    processes: Mapping[int, str]
    metadata: Mapping[str, Any]
    notes: tuple[Note, ...] = ()
    limits: tuple[float, float] | None = None
    inputs: frozenset[FileId] = frozenset()

    @cached_property
    def paths(self) -> NDArray[np.object_]:
        """Each node's path, so that `trace.paths[trace.spans["node"]]` is each span's."""
        return np.array(format_paths(self.nodes), object)

    @property
    def extent(self) -> tuple[float, float]:
        """When the first span starts and the last one ends; for a window, its limits."""
        start = self.spans["start"].to_numpy()
        return self.limits or (float(start.min()), float((start + self.spans["duration"].to_numpy()).max()))

    @property
    def lanes(self) -> pd.DataFrame:
        """A row per thread or stream: `rank`, `lane`, `device` and the number of `spans`."""
        return self._lanes[0]

    @property
    def lane_of_span(self) -> Ints:
        """Each span's row in `lanes`."""
        return self._lanes[1]

    @cached_property
    def _lanes(self) -> tuple[pd.DataFrame, Ints]:
        ids, first = compute_group_ids(self.spans["rank"].to_numpy(), self.spans["lane"].to_numpy())
        lanes = self.spans[["rank", "lane", "device"]].iloc[first].assign(spans=np.bincount(ids))
        keys = [
            (rank, device, get_natural_sort_key(lane)) for rank, lane, device, _ in lanes.to_numpy().tolist()
        ]
        order = sorted(range(len(keys)), key=keys.__getitem__)
        return lanes.iloc[order].reset_index(drop=True), np.argsort(order)[ids]

    def fold(self) -> GraphFrame:
        """Aggregate the spans into a profile.

        Returns:
            A graph-frame of one run, with time and calls by call path and rank.
        """
        from perfgrove.model.trace.fold import fold_trace

        return fold_trace(self)

    @detach_result
    def window(self, start: TimeBound = None, end: TimeBound = None) -> Trace:
        """Select a time range. Spans that cross its bounds are clipped.

        Args:
            start: Seconds, or the name of a span or mark, for the range from its first start to its last end.
            end: Seconds, or the name of a span or mark, for its last end.

        Returns:
            A trace of that range.

        Raises:
            PerfgroveError: If a name is unknown, or the range is empty or contains no span.
        """
        start_time, end_time = self._resolve_bounds(start, end)
        spans, is_kept, clipped_count = _clip_to_range(self.spans, start_time, end_time)
        range_text = f"{start_time:.9g} s to {end_time:.9g} s"
        if spans.empty:
            raise PerfgroveError(f"no span lies in the window from {range_text}; {self._describe_extent()}")
        new_row = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)
        note_text = (
            f"Only the window from {range_text}: {len(spans):,} of {format_count(len(is_kept), 'span')}"
        )
        note_text += f", {clipped_count:,} of them cut at its edges." if clipped_count else "."
        return dataclasses.replace(
            self,
            spans=spans.assign(parent=new_row[spans["parent"].to_numpy()]),
            marks=_clip_to_range(self.marks, start_time, end_time)[0],
            counters=self.counters[self.counters["time"].between(start_time, end_time)].reset_index(
                drop=True
            ),
            notes=(*self.notes, Note("trace-window", note_text)),
            limits=(max(start_time, self.extent[0]), min(end_time, self.extent[1])),
        )

    def _resolve_bounds(self, start: TimeBound, end: TimeBound) -> tuple[float, float]:
        if isinstance(end, str):
            end = self._get_named_range(end)[1]
        if isinstance(start, str):
            start, last_end = self._get_named_range(start)
            end = last_end if end is None else end
        start_time = self.extent[0] if start is None else float(start)
        end_time = self.extent[1] if end is None else float(end)
        if not start_time < end_time:
            raise PerfgroveError(
                f"the window from {start_time:.9g} s to {end_time:.9g} s is empty; {self._describe_extent()}"
            )
        return start_time, end_time

    def _get_named_range(self, name: str) -> tuple[float, float]:
        for table in (self.spans, self.marks):
            if len(rows := table[table["name"] == name]):
                return rows["start"].min(), (rows["start"] + rows["duration"]).max()
        raise build_unknown_name_error(
            "span or mark", name, [*self.nodes["name"], *self.marks["name"].unique()]
        )

    def _describe_extent(self) -> str:
        return "the trace runs from {:.9g} s to {:.9g} s".format(*self.extent)

    @detach_result
    def with_counters(self, names: str | Sequence[str]) -> Trace:
        """Select counters by name.

        Args:
            names: The counters to keep.

        Returns:
            A trace with the same spans and only these counters.

        Raises:
            PerfgroveError: If the trace has no counter of one of the names.
        """
        requested_names = [names] if isinstance(names, str) else list(names)
        known_names = self.counters["name"].unique().tolist()
        for name in requested_names:
            if name not in known_names:
                raise build_unknown_name_error("counter", name, known_names)
        samples = self.counters[self.counters["name"].isin(requested_names)]
        return dataclasses.replace(self, counters=samples.reset_index(drop=True))

    def plot(
        self,
        start: TimeBound = None,
        end: TimeBound = None,
        *,
        ranks: int | Sequence[int] | None = None,
        depth: int | None = None,
    ) -> Figure:
        """Draw the timeline. Spans too short to be visible are merged.

        Args:
            start: The start in seconds, or the name of a span or mark to show.
            end: The end in seconds, or the name of a span or mark.
            ranks: The ranks to show. By default, those of the first 48 lanes.
            depth: The number of nesting levels to show. By default, as many as fit.

        Returns:
            A plotly figure.

        Raises:
            PerfgroveError: If the time range is empty, a name or rank is unknown, or `depth` is below 1.
        """
        from perfgrove.views.timeline import build_timeline

        return build_timeline(self, (start, end), ranks, depth)

    def gpu_summary(self, by: Grouping = "kernel") -> GpuSummary:
        """Split each GPU's time into compute, communication, copies and idle time, and list its kernels.

        Args:
            by: Whether the result's `table` has a row per `kernel` or copy, per `gpu` or per `stream`.

        Returns:
            A result with all three tables, as `kernels`, `devices` and `streams`.

        Raises:
            NotApplicableError: If the trace has no GPU operation.
            PerfgroveError: If `by` is unknown.
        """
        from perfgrove.views.gpu_summary import summarize_gpu

        return summarize_gpu(self, by)

    @property
    def summary(self) -> str:
        """One line with the span, lane and rank counts and the duration."""
        start, end = self.extent
        return (
            f"{format_count(len(self.spans), 'span')} on {format_count(len(self.lanes), 'lane')} of "
            f"{format_count(self.lanes['rank'].nunique(), 'rank')}, {format_quantity(end - start, 's')}"
        )

    def __repr__(self) -> str:
        return f"<Trace: {self.summary}>"

    def _repr_html_(self) -> str:
        from perfgrove.views.timeline import summarize_lanes

        return summarize_lanes(self)._repr_html_()


def _clip_to_range(table: pd.DataFrame, start_time: float, end_time: float) -> tuple[pd.DataFrame, Mask, int]:
    """Return the rows in the range, clipped to it; their mask in `table`; and the number of clipped rows."""
    start, duration = table["start"].to_numpy(), table["duration"].to_numpy()
    excess_before, excess_after = (
        np.where(excess > ROUNDING, excess, 0) for excess in (start_time - start, start + duration - end_time)
    )
    clipped_duration, is_clipped = (
        duration - excess_before - excess_after,
        (excess_before > 0) | (excess_after > 0),
    )
    is_kept = ~is_clipped | (clipped_duration > ROUNDING)
    rows = table.assign(start=np.where(excess_before > 0, start_time, start), duration=clipped_duration)[
        is_kept
    ]
    return rows.reset_index(drop=True), is_kept, int((is_clipped & is_kept).sum())
