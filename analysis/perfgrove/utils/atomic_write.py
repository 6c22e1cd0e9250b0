"""Atomic file writes that never replace an input file."""

from __future__ import annotations

import gzip
import os
import shutil
import stat
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from perfgrove.errors import PerfgroveError
from perfgrove.utils.input_files import FileId, get_file_id, is_process_input

ProtectedInputs = Collection[FileId] | None
"""The files that an output must not replace. None means every file that this process has read.

Formats that perfgrove also reads pass the inputs of the object being written, so that a session can
read `baseline.grove`, check new runs against it, and then store those as the baseline.
"""


def check_output_path(path: str | os.PathLike[str], inputs: ProtectedInputs = None) -> Path:
    """Return `path` with its links resolved. Raise an error if it must not or cannot be replaced."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    try:
        status = target.stat()
    except FileNotFoundError:
        return target
    except OSError as error:
        raise _build_write_error(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        raise PerfgroveError(f"cannot write {path}: it is not a regular file")
    file_id = get_file_id(target, status)
    if is_process_input(file_id) if inputs is None else file_id in inputs:
        raise PerfgroveError(f"cannot write {path}: it is also an input. Choose another output path")
    return target


def _build_write_error(path: str | os.PathLike[str], error: OSError) -> PerfgroveError:
    return PerfgroveError(f"cannot write {path}: {str(error.strerror or error).lower()}")


@contextmanager
def create_atomic_path(path: str | os.PathLike[str], inputs: ProtectedInputs = None) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block exits without an exception."""
    target = check_output_path(path, inputs)
    temporary_path = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name[-100:]}")
    try:
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise _build_write_error(path, error) from None
    finally:
        if os.path.exists(temporary_path):
            temporary_path.unlink()


@contextmanager
def create_atomic_directory(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden directory that is renamed to `path`, which must be absent or empty, on success."""
    target = Path(os.path.realpath(os.path.expanduser(path)))
    temporary_path = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name[-100:]}")
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise PerfgroveError(f"cannot write {path}: it exists and is not an empty directory")
        temporary_path.mkdir()
        yield temporary_path
        temporary_path.replace(target)
    except OSError as error:
        raise _build_write_error(path, error) from None
    finally:
        shutil.rmtree(temporary_path, ignore_errors=True)


@contextmanager
def open_atomic_file(
    path: str | os.PathLike[str], inputs: ProtectedInputs = None
) -> Iterator[BufferedIOBase]:
    """Yield a binary file that atomically replaces `path`. A `.gz` suffix enables gzip compression."""
    with create_atomic_path(path, inputs) as temporary_path, temporary_path.open("wb") as file:
        if os.fspath(path).lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", 2, file, mtime=0) as compressed:
                yield compressed
        else:
            yield file


def write_text(path: str | os.PathLike[str], text: str, inputs: ProtectedInputs = None) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with create_atomic_path(path, inputs) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")
