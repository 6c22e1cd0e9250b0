"""Worker processes, and the pipe protocol that sends them tasks.

A worker is a fork of this process where that is safe, and otherwise a new interpreter, which needs
half a second for its imports. It exits when its task pipe closes, even if its parent was killed.
"""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable
from typing import IO, Any, NamedTuple

_WORKER_SCRIPT = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import run_worker; run_worker()"
# These libraries otherwise start one thread per core, and login nodes limit a user's threads.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"
)
# Each read from a pipe reacquires the GIL, so a result should need only a few reads.
_PIPE_BYTES = 2**20
_READY_MESSAGE = b"ready"
# A fork copies the page tables, which takes about 20 ms per GiB.
_MAX_FORKED_KIB = 4 * 2**20


class Worker(NamedTuple):
    """A running worker. `wait` blocks until it has exited."""

    task_pipe: IO[bytes]
    result_pipe: IO[bytes]
    kill: Callable[[], object]
    wait: Callable[[], object]

    def wait_until_ready(self) -> bool:
        """Return whether the worker started successfully."""
        return self.result_pipe.read(len(_READY_MESSAGE)) == _READY_MESSAGE

    def request_result(self, task: Callable[[], Any]) -> bytes:
        """Return the pickled result of `task`, or empty bytes if the worker exits before it is sent."""
        try:
            pickle.dump(task, self.task_pipe)
            self.task_pipe.flush()
        except OSError:
            return b""
        size = int.from_bytes(self.result_pipe.read(8), "little")
        payload = self.result_pipe.read(size)
        return payload if len(payload) == size else b""

    def close(self) -> None:
        """Kill the worker and release its resources."""
        self.kill()
        self.result_pipe.close()
        with contextlib.suppress(OSError):
            self.task_pipe.close()
        # There is no child to wait for if the program ignores SIGCHLD.
        with contextlib.suppress(ChildProcessError):
            self.wait()


def can_fork() -> bool:
    """Return whether a fork of this process is safe and cheap.

    A lock that another Python thread holds would stay locked in the child. The native thread pools of
    NumPy and Arrow handle forks themselves, whereas MPI libraries and those of macOS do not.
    """
    if sys.platform != "linux" or len(sys._current_frames()) > 1 or "mpi4py.MPI" in sys.modules:
        return False
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < _MAX_FORKED_KIB


def start_worker() -> Worker:
    if can_fork():
        return _fork_worker()
    process = subprocess.Popen(
        [sys.executable, "-c", _WORKER_SCRIPT, *map(str, sys.path)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
        pipesize=_PIPE_BYTES,
    )
    assert process.stdin
    assert process.stdout
    return Worker(process.stdin, process.stdout, process.kill, process.wait)


def _fork_worker() -> Worker:
    import fcntl

    task_reader, task_writer = _open_pipe()
    result_reader, result_writer = _open_pipe()
    with task_reader, result_writer, warnings.catch_warnings():
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(result_writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # Python counts native threads too; see `can_fork`.
        warnings.simplefilter("ignore", DeprecationWarning)
        if not (pid := os.fork()):
            # The child must run none of the program's finalizers, signal handlers or exit handlers.
            try:
                gc.freeze()
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                warnings.simplefilter("ignore")
                task_writer.close()
                result_reader.close()
                _serve_tasks(task_reader, result_writer)
            finally:
                os._exit(0)

    def kill_process() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    return Worker(task_writer, result_reader, kill_process, lambda: os.waitpid(pid, 0))


def _open_pipe() -> tuple[IO[bytes], IO[bytes]]:
    read_descriptor, write_descriptor = os.pipe()
    return os.fdopen(read_descriptor, "rb"), os.fdopen(write_descriptor, "wb")


def run_worker() -> None:
    """Run the tasks that arrive on stdin. Their printed output goes to stderr, apart from the results."""
    import perfgrove.readers.tasks  # noqa: F401  Finish the slow imports before accepting a task.

    result_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    _serve_tasks(sys.stdin.buffer, result_pipe)


def _serve_tasks(task_pipe: IO[bytes], result_pipe: IO[bytes]) -> None:
    result_pipe.write(_READY_MESSAGE)
    while True:
        result_pipe.flush()
        payload = pickle.dumps(pickle.load(task_pipe)(), pickle.HIGHEST_PROTOCOL)
        result_pipe.writelines([len(payload).to_bytes(8, "little"), payload])
