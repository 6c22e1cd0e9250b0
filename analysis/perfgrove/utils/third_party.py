"""Suppress the output of third-party libraries, and translate their exceptions."""

from __future__ import annotations

import contextlib
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any, TextIO

from perfgrove.errors import PerfgroveError, ReadError

# The streams and warning filters are global, so the first thread to enter replaces them and the last
# to leave restores them. With a redirection per thread, the restorations could happen out of order.
_lock = threading.Lock()
_suppressed_thread_ids: list[int] = []
_exit_stack = contextlib.ExitStack()


class _FilteredStream:
    """Discards the output of threads inside `suppress_output`, and forwards that of all others."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        if self._stream is None or threading.get_ident() in _suppressed_thread_ids:
            return len(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def _filter_stream(name: str) -> Iterator[None]:
    original = getattr(sys, name)
    setattr(sys, name, filtered := _FilteredStream(original))
    try:
        yield
    finally:
        # Another thread may have installed or restored a stream of its own meanwhile.
        if getattr(sys, name) is filtered:
            setattr(sys, name, original)


@contextlib.contextmanager
def suppress_output() -> Iterator[None]:
    """Discard this thread's writes to stdout and stderr, and all warnings, within the block."""
    with _lock:
        if not _suppressed_thread_ids:
            _exit_stack.enter_context(_filter_stream("stdout"))
            _exit_stack.enter_context(_filter_stream("stderr"))
            _exit_stack.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        _suppressed_thread_ids.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _suppressed_thread_ids.remove(threading.get_ident())
            if not _suppressed_thread_ids:
                _exit_stack.close()


@contextlib.contextmanager
def translate_parser_errors(path: str, description: str) -> Iterator[None]:
    """Convert any failure of a non-validating parser to a ReadError for `path`.

    `description` names the file type in the message.
    """
    try:
        with suppress_output():
            yield
    except (ReadError, ImportError, MemoryError):
        raise
    except PerfgroveError as error:
        raise ReadError(path, str(error)) from None
    except RecursionError:
        raise ReadError(path, f"this {description} is nested too deeply") from None
    except (Exception, SystemExit) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
        raise ReadError(path, f"this {description} is damaged or cut short: {cause[:200]}") from None
