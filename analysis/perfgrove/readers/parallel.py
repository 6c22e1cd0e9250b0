"""Run tasks in worker processes or through an executor, and yield their results in order.

Parsing holds the GIL for about half of its time, so threads serve only reads that are too short to repay
the start of a process. For the others, the process pools of libraries do not meet the requirements:

- `concurrent.futures` and `multiprocessing` either fork even a multithreaded process or import the user's
  script again, which needs a `__main__` guard.
- In loky, as in those, one killed worker fails every pending future. Login nodes do kill workers.
- In all of them the calling process is idle while the workers import pandas. Here it starts parsing at once.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Executor, Future
from itertools import islice
from typing import Any, TypeVar

from perfgrove.errors import PerfgroveError
from perfgrove.readers.workers import Worker, start_worker
from perfgrove.utils.cpu_count import get_cpu_count

T = TypeVar("T")

DEFAULT_MAX_PROCESSES = 8
"""More processes would gain little, use 0.2 GB each and overload a login node."""

_LIMIT_VARIABLE = "PERFGROVE_PROCESSES"
_WORKER_FAILED: Any = object()


def get_max_process_count() -> int:
    """Return the maximum number of processes for one read, including the current process."""
    if limit := os.environ.get(_LIMIT_VARIABLE):
        if not limit.isdecimal() or int(limit) < 1:
            raise PerfgroveError(f"{_LIMIT_VARIABLE} must be a whole number above 0, not {limit!r}")
        return int(limit)
    multiprocessing = sys.modules.get("multiprocessing")
    is_worker = multiprocessing is not None and multiprocessing.parent_process() is not None
    if is_worker or not sys.executable or hasattr(sys, "frozen"):
        return 1
    return min(get_cpu_count(), DEFAULT_MAX_PROCESSES)


def run_in_processes(
    tasks: Sequence[Callable[[], T]], worker_count: int, thread_count: int = 0
) -> Generator[T]:
    """Yield the results of `tasks`, from this thread, `worker_count` processes and `thread_count` threads.

    This thread reruns the task of a failed worker or thread, so that any exception is raised here.
    """
    pending = deque(enumerate(tasks))
    finished: queue.SimpleQueue[tuple[int, T]] = queue.SimpleQueue()
    results: dict[int, T] = {}
    with contextlib.ExitStack() as exit_stack:
        workers: list[Worker] = []
        # At the system's process or thread limit, continue with those that did start.
        with contextlib.suppress(OSError):
            # All workers start before any thread, which would rule out a fork.
            for _ in range(worker_count):
                workers.append(start_worker())
                exit_stack.callback(workers[-1].close)
        with contextlib.suppress(RuntimeError):
            for worker in workers:
                _start_thread(exit_stack, _dispatch_tasks, worker, pending, finished)
                exit_stack.callback(worker.kill)
            for _ in range(thread_count):
                _start_thread(exit_stack, _run_pending_tasks, pending, finished)
        exit_stack.callback(pending.clear)
        for next_index in range(len(tasks)):
            while next_index not in results:
                if finished.empty() and (local_task := _pop_task(pending)):
                    results[local_task[0]] = local_task[1]()
                else:
                    index, results[index] = finished.get()
            result = results.pop(next_index)
            yield tasks[next_index]() if result is _WORKER_FAILED else result


def _run_pending_tasks(pending: deque[Any], finished: queue.SimpleQueue[Any]) -> None:
    while indexed_task := _pop_task(pending):
        result = _WORKER_FAILED
        with contextlib.suppress(BaseException):
            result = indexed_task[1]()
        finished.put((indexed_task[0], result))


def _pop_task(pending: deque[T]) -> T | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


def _start_thread(exit_stack: contextlib.ExitStack, target: Callable[..., None], *args: Any) -> None:
    thread = threading.Thread(target=target, args=args, daemon=True)
    thread.start()
    exit_stack.callback(thread.join)


def _dispatch_tasks(worker: Worker, pending: deque[Any], finished: queue.SimpleQueue[Any]) -> None:
    """Wait until the worker is ready, then send it tasks until none is pending or it fails."""
    is_healthy = worker.wait_until_ready()
    while is_healthy and (indexed_task := _pop_task(pending)):
        payload, result = b"", _WORKER_FAILED
        try:
            if payload := worker.request_result(indexed_task[1]):
                result = pickle.loads(payload)
        finally:
            finished.put((indexed_task[0], result))
        is_healthy = bool(payload)
    worker.kill()


def run_in_executor(
    tasks: Iterable[Callable[[], T]], executor: Executor, max_pending: int | None = None
) -> Generator[T]:
    """Yield the results of `tasks` from a concurrent.futures executor or a Dask client, which stays open.

    At most `max_pending` tasks are submitted ahead of the result that is yielded next.
    """
    # Dask would otherwise return cached results for files that may have changed.
    is_dask = hasattr(executor, "scheduler_info")
    options = {"pure": False} if is_dask else {}
    futures: deque[Future[T]] = deque()
    remaining_tasks = iter(tasks)

    def submit_tasks(count: int | None) -> None:
        with warnings.catch_warnings():
            # Dask advises to scatter large arguments, which does not help with data that one task uses.
            warnings.filterwarnings("ignore", "Sending large graph")
            futures.extend(executor.submit(task, **options) for task in islice(remaining_tasks, count))

    try:
        submit_tasks(max_pending)
        while futures:
            yield futures[0].result()
            futures.popleft()
            submit_tasks(1)
    except PerfgroveError:
        raise
    except Exception as error:
        raise PerfgroveError(
            f"the executor failed: {type(error).__name__}: {error}. It must be running, "
            "and its workers need this version of perfgrove, the same files and about 0.3 GB each"
        ) from error
    finally:
        for future in futures:
            future.cancel()
