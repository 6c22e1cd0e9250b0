"""`pg.Recorder`: named regions in Python code, with the work that they declare."""

from __future__ import annotations

import functools
import inspect
import math
import threading
from collections.abc import Callable, Iterator, Mapping
from numbers import Real
from time import perf_counter
from typing import Any, TypeVar, cast

from perfgrove.errors import PerfgroveError, build_unknown_name_error, format_count, format_list
from perfgrove.model.graphframe import GraphFrame
from perfgrove.model.privacy.ingestion import sanitize_frame
from perfgrove.model.roofs import FLOAT_PRECISIONS, normalize_level_name, normalize_precision_name
from perfgrove.model.work_metrics import format_part_name
from perfgrove.readers.common.region_frame import build_region_frame
from perfgrove.utils.notes import Note

Amount = float | Callable[..., float] | None
Traffic = Amount | Mapping[str, float] | Callable[..., Mapping[str, float]]
Function = TypeVar("Function", bound=Callable[..., Any])

_MAX_AMOUNT = 1e300


class _RegionNode:
    """The accumulated measurements of one call path in one thread."""

    def __init__(self, name: str, parent: _RegionNode | None) -> None:
        self.name, self.parent = name, parent
        self.children: dict[str, _RegionNode] = {}
        self.work: dict[str, float] = {}
        self.seconds = self.start_time = 0.0
        self.calls = self.exception_count = 0
        self.threads = 1

    def add_work(self, work: Mapping[str, float]) -> None:
        for name, amount in work.items():
            self.work[name] = self.work.get(name, 0.0) + amount


class _ThreadState:
    """The region tree of one logical thread.

    A new thread reuses the state of a terminated one, so that consecutive threads add up in time instead
    of counting as concurrent.
    """

    def __init__(self) -> None:
        self.root = self.current = _RegionNode("", None)
        self.thread = threading.current_thread()

    def iterate_nodes(self) -> Iterator[tuple[tuple[str, ...], _RegionNode]]:
        """Yield the call path and node of each region, in preorder."""
        stack: list[tuple[tuple[str, ...], _RegionNode]] = [((), self.root)]
        while stack:
            path, node = stack.pop()
            if path:
                yield path, node
            stack += [((*path, name), child) for name, child in reversed(list(node.children.items()))]


class Recorder:
    """Time named regions per thread, and return them as a GraphFrame.

    Regions may nest. Regions of different threads merge by name: their work and `time` are summed, and
    `elapsed`, which rates use, is the time of the slowest thread.

    Args:
        **metadata: The metadata of the run, such as `variant="blocked", n=512`.
    """

    def __init__(self, **metadata: Any) -> None:
        self._metadata = {key: _normalize_metadata_value(value) for key, value in metadata.items()}
        self._thread_states: list[_ThreadState] = []
        self._thread_local = threading.local()
        self._lock = threading.Lock()
        self._first_error = ""

    def region(
        self,
        name: str,
        *,
        flops: Amount = None,
        bytes: Traffic = None,
        intops: Amount = None,
        precision: str | None = None,
        threads: int = 1,
    ) -> Region:
        """Create a region for use as a context manager or a decorator.

        Args:
            name: The region's name. Calls and threads that use the same name are merged.
            flops: The floating-point operations of one call in this thread, excluding nested regions. For
                a decorator, each amount may be a function of the call's arguments.
            bytes: The bytes transferred, or a dict of them by memory level: `{"L2": ..., "DRAM": ...}`.
            intops: The integer operations.
            precision: The precision of `flops`, such as `fp64` or `fp32`. It selects the compute roof.
            threads: The number of threads that a library such as BLAS uses inside the region.

        Returns:
            A reusable, thread-safe region.

        Raises:
            PerfgroveError: If `name` is empty, an amount is not a non-negative number, `precision` is
                unknown, or `threads` is not a positive integer.
        """
        if not isinstance(name, str) or not name:
            raise PerfgroveError(f'a region needs a name, as in recorder.region("solve"); got {name!r}')
        if not isinstance(threads, int) or threads < 1:
            raise PerfgroveError(f"region {name!r}: threads must be a positive integer, not {threads!r}")
        return Region(self, name, (flops, bytes, intops), precision, threads)

    def start(self, name: str) -> None:
        """Open a region in this thread, where a `with` block is impractical.

        Args:
            name: The region's name.

        Raises:
            PerfgroveError: If `name` is not a non-empty string.
        """
        self.region(name)._open_region()

    def stop(self, name: str) -> None:
        """Close the innermost open region of this thread.

        Args:
            name: The name of that region.

        Raises:
            PerfgroveError: If no region is open, or the innermost one has another name.
        """
        self._close_region(name, perf_counter())

    def declare(
        self,
        *,
        flops: float | None = None,
        bytes: float | Mapping[str, float] | None = None,
        intops: float | None = None,
        precision: str | None = None,
    ) -> None:
        """Add work to this thread's innermost open region, for amounts that are known only inside it.

        Args:
            flops: The floating-point operations.
            bytes: The bytes transferred, or a dict of them by memory level.
            intops: The integer operations.
            precision: The precision of `flops`, such as `fp64` or `fp32`.

        Raises:
            PerfgroveError: If no region is open, an amount is not a non-negative number, or `precision` is
                unknown.
        """
        node = self._get_thread_state().current
        if node.parent is None:
            raise PerfgroveError("declare() was called outside every region of this thread")
        node.add_work(_build_work_metrics(node.name, flops, bytes, intops, precision))

    def graphframe(self) -> GraphFrame:
        """Build a GraphFrame from the regions recorded so far. Recording may continue afterwards.

        Returns:
            One run, with a node per call path.

        Raises:
            PerfgroveError: If no region was recorded, a region is still open, or regions overlapped.
        """
        if self._first_error:
            raise PerfgroveError(f"{self._first_error}. The recorded times are invalid; use a new Recorder")
        for state in self._thread_states:
            if state.current is not state.root:
                raise PerfgroveError(
                    f"the region {state.current.name!r} is still open in {state.thread.name}"
                )
        records = [
            (index, path, node)
            for index, state in enumerate(self._thread_states)
            for path, node in state.iterate_nodes()
        ]
        if not records:
            raise PerfgroveError("no region was recorded: use `with recorder.region(NAME):`")
        threads, paths, nodes = zip(*records, strict=True)
        rows: dict[str, Any] = {"region": paths, "thread": threads}
        rows |= {name: [getattr(node, name) for node in nodes] for name in ("seconds", "calls", "threads")}
        for name in dict.fromkeys(name for node in nodes for name in node.work):
            rows[name] = [node.work.get(name, math.nan) for node in nodes]
        notes: list[Note] = []
        if failed_nodes := [node for node in nodes if node.exception_count]:
            call_count = sum(node.exception_count for node in failed_nodes)
            names = format_list(dict.fromkeys(node.name for node in failed_nodes))
            text = (
                f"{format_count(call_count, 'call')} of {names} ended in an exception. "
                "The time is included, but the work passed to region() is not."
            )
            notes.append(Note("region-raised-exception", text))
        return sanitize_frame(build_region_frame(rows, {"source": "Recorder", **self._metadata}, notes))

    def __repr__(self) -> str:
        names = {node.name for state in self._thread_states for _, node in state.iterate_nodes()}
        thread_count = len(self._thread_states)
        return f"<Recorder: {format_count(len(names), 'region')} in {format_count(thread_count, 'thread')}>"

    def _get_thread_state(self) -> _ThreadState:
        if (state := getattr(self._thread_local, "lane", None)) is None:
            with self._lock:
                reusable = (
                    candidate
                    for candidate in self._thread_states
                    if candidate.current is candidate.root and not candidate.thread.is_alive()
                )
                if (state := next(reusable, None)) is None:
                    self._thread_states.append(state := _ThreadState())
                state.thread = threading.current_thread()
            self._thread_local.lane = state
        return state

    def _close_region(self, name: str, stop_time: float) -> _RegionNode:
        state = self._get_thread_state()
        node = state.current
        if node.parent is None or node.name != name:
            message = f"the region {name!r} stops, but " + (
                f"the innermost open region is {node.name!r}: regions may nest but not overlap"
                if node.parent
                else "no region is open in this thread"
            )
            self._first_error = self._first_error or message
            raise PerfgroveError(message)
        node.seconds += stop_time - node.start_time
        node.calls += 1
        state.current = node.parent
        return node


class Region:
    """The result of `Recorder.region`. It is reusable and thread-safe."""

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        amounts: tuple[Amount, Traffic, Amount],
        precision: str | None,
        threads: int,
    ) -> None:
        self._recorder, self._name, self._threads = recorder, name, threads
        self._amounts, self._precision = amounts, precision
        self._work = None if any(map(callable, amounts)) else _build_work_metrics(name, *amounts, precision)

    def _open_region(self) -> None:
        state = self._recorder._get_thread_state()
        if (node := state.current.children.get(self._name)) is None:
            node = state.current.children[self._name] = _RegionNode(self._name, state.current)
        node.threads = max(node.threads, self._threads)
        state.current = node
        node.start_time = perf_counter()

    def __enter__(self) -> None:
        if self._work is None:
            raise PerfgroveError(f"region {self._name!r}: only a decorator accepts callable amounts")
        self._open_region()

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        stop_time = perf_counter()
        if exception_type is None:
            self._recorder._close_region(self._name, stop_time).add_work(self._work or {})
            return
        # The exception skipped the `stop` call of every region that was started inside this one.
        state = self._recorder._get_thread_state()
        while state.current is not state.root:
            node = self._recorder._close_region(state.current.name, stop_time)
            node.exception_count += 1
            if node.name == self._name:
                break

    def __call__(self, function: Function) -> Function:
        """Decorate a function so that each call is recorded in this region.

        Args:
            function: The function to time.

        Returns:
            A wrapper with the same signature.

        Raises:
            PerfgroveError: If `function` is a generator or coroutine function.
        """
        lazy_checks = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
        if any(is_lazy(function) for is_lazy in lazy_checks):
            raise PerfgroveError(
                f"region {self._name!r}: calling a generator or coroutine does not execute its body; "
                "put the region around the code that consumes it"
            )

        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            region = self
            if self._work is None:
                amounts: Any = tuple(
                    amount(*args, **kwargs) if callable(amount) else amount for amount in self._amounts
                )
                region = Region(self._recorder, self._name, amounts, self._precision, self._threads)
            with region:
                return function(*args, **kwargs)

        return cast(Function, wrapper)


def _build_work_metrics(
    region_name: str, flops: Any, bytes: object, intops: object, precision: str | None
) -> dict[str, float]:
    """Validate the declared amounts, and return them by metric name."""
    amounts = {"flops": flops, "intops": intops}
    if precision is not None:
        if normalize_precision_name(str(precision)) not in FLOAT_PRECISIONS:
            raise build_unknown_name_error("precision", precision, FLOAT_PRECISIONS)
        amounts[format_part_name("flops", normalize_precision_name(precision))] = flops
    if isinstance(bytes, Mapping):
        amounts |= {
            format_part_name("bytes", normalize_level_name(str(level))): byte_count
            for level, byte_count in bytes.items()
        }
    else:
        amounts["bytes"] = bytes
    for name, amount in amounts.items():
        if amount is not None and not (
            isinstance(amount, (int, float, Real)) and 0 <= float(amount) < _MAX_AMOUNT
        ):
            raise PerfgroveError(
                f"region {region_name!r}: {name} must be a non-negative number, not {amount!r}"
            )
    return {name: float(amount) for name, amount in amounts.items() if amount is not None}


def _normalize_metadata_value(value: Any) -> str | int | float | None:
    """Convert `value` to a number or a string, because runs are grouped by metadata values."""
    value = value.item() if getattr(value, "shape", None) == () else value
    return value if value is None or isinstance(value, str | int | float) else str(value)
