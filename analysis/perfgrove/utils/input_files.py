"""Record which files were read, so that the writer can refuse to replace them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

FileId = tuple[int | str, ...]
"""Equal for every spelling of a path, and for symbolic and hard links to it."""

_process_inputs: set[FileId] = set()
_tracked_inputs: ContextVar[dict[FileId, str] | None] = ContextVar("tracked_inputs", default=None)


def get_file_id(path: str | os.PathLike[str], status: os.stat_result | None = None) -> FileId:
    """Identify the file's current version. Size and mtime guard against the reuse of inode numbers."""
    status = status or os.stat(path)
    # Some network and FUSE file systems report inode 0 for every file.
    return status.st_dev, status.st_ino or os.path.realpath(path), status.st_size, status.st_mtime_ns


def record_inputs(paths_by_id: Mapping[FileId, str]) -> None:
    _process_inputs.update(paths_by_id)
    if (tracked := _tracked_inputs.get()) is not None:
        tracked.update(paths_by_id)


def record_input(path: str | os.PathLike[str], status: os.stat_result | None = None) -> None:
    try:
        file_id = get_file_id(path, status)
    except OSError:
        return
    record_inputs({file_id: os.fspath(path)})


def is_process_input(file_id: FileId) -> bool:
    """Return whether any reader in this process has read the file."""
    return file_id in _process_inputs


@contextlib.contextmanager
def track_inputs() -> Iterator[dict[FileId, str]]:
    """Yield a mapping that collects the files read by this thread within the block."""
    tracked: dict[FileId, str] = {}
    token = _tracked_inputs.set(tracked)
    try:
        yield tracked
    finally:
        _tracked_inputs.reset(token)
        record_inputs(tracked)
