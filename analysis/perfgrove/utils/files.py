"""Discover input files and read their content."""

from __future__ import annotations

import errno
import glob
import json
import os
import stat
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple

from perfgrove.errors import PerfgroveError, ReadError
from perfgrove.utils import compression
from perfgrove.utils.decoding import decode_text, escape_invalid_bytes
from perfgrove.utils.input_files import FileId, get_file_id, record_input
from perfgrove.utils.sorting import get_natural_sort_key

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_COMPRESSION_RATIO = 300
_RATIO_EXEMPT_BYTES = 2**28
HEADER_SIZE = 16_384
_TYPICAL_COMPRESSION_RATIO = 8
_BOM = b"\xef\xbb\xbf"

SWEEP_LOCK_FILENAME = ".perfgrove-sweep.lock"
LINK_LOOP_REASON = "linking in a loop"


class InputFile(NamedTuple):
    """A discovered file.

    Attributes:
        is_named: Whether the user gave its path explicitly. Files from a directory or glob may be skipped.
        exclusion_reason: Why this directory entry must not be opened; empty for a regular file.
    """

    path: str
    is_named: bool
    size: int = 0
    file_id: FileId = ()
    exclusion_reason: str = ""

    @property
    def content_size(self) -> int:
        """The estimated decompressed size in bytes."""
        return self.size * (_TYPICAL_COMPRESSION_RATIO if self.path.endswith(compression.SUFFIXES) else 1)


def find_files(source: Source) -> list[InputFile]:
    """Expand the paths, directories and glob patterns in `source` to an ordered list without duplicates."""
    entries = [source] if isinstance(source, str | os.PathLike) else list(source)
    if not entries:
        raise PerfgroveError("there is nothing to read: the list of paths is empty")
    files: dict[object, InputFile] = {}
    for entry in entries:
        if not isinstance(entry, str | os.PathLike):
            raise PerfgroveError(
                f"expected a path, a directory, a glob or a list of them, not {type(entry).__name__}"
            )
        for file in _expand_entry(os.path.expanduser(entry)):
            key = file.file_id[:2] or os.path.abspath(file.path)
            if key not in files:
                files[key] = file
            elif file.is_named:
                files[key] = files[key]._replace(is_named=True)
    return list(files.values())


def _expand_entry(entry: str) -> Iterator[InputFile]:
    is_glob = glob.has_magic(entry) and not os.path.lexists(entry)
    matches = sorted(glob.glob(entry, recursive=True), key=get_natural_sort_key) if is_glob else [entry]
    if not matches:
        raise ReadError(entry, "no file matches this pattern")
    for path in matches:
        if os.path.isdir(path):
            yield from _walk_directory(path)
        else:
            yield _stat_file(path, is_named=not is_glob)


def _stat_file(path: str, *, is_named: bool) -> InputFile:
    try:
        status = os.stat(path)
    except OSError as error:
        if is_named:
            raise ReadError(path, _format_os_error(error)) from None
        # Any other error recurs when the file is opened, where `on_error` applies to it.
        missing_reason = "linking to a missing file" if os.path.islink(path) else "deleted during the read"
        reasons = {errno.ELOOP: LINK_LOOP_REASON, errno.ENOENT: missing_reason, errno.ENOTDIR: missing_reason}
        return InputFile(path, is_named, exclusion_reason=reasons.get(error.errno or 0, ""))
    if stat.S_ISREG(status.st_mode):
        return InputFile(path, is_named, status.st_size, get_file_id(path, status))
    if is_named:
        raise ReadError(path, "this is not a regular file; save the stream to a file first")
    return InputFile(path, is_named, exclusion_reason="not of a regular file type")


def _walk_directory(root: str) -> Iterator[InputFile]:
    """Yield the entries below `root`. Follow each directory link once, and skip hidden directories."""
    pending, visited = [root], set()
    while pending:
        directory = pending.pop()
        try:
            if (directory_id := get_file_id(directory)[:2]) in visited:
                continue
            visited.add(directory_id)
            with os.scandir(directory) as scanner:
                entries = sorted(scanner, key=lambda entry: get_natural_sort_key(entry.name))
        except OSError:
            # Opening it as a file raises the same error, where `on_error` applies to it.
            yield InputFile(directory, is_named=False)
            continue
        subdirectories = []
        for entry in entries:
            if entry.name.startswith("."):
                if entry.name != SWEEP_LOCK_FILENAME:
                    yield InputFile(entry.path, is_named=False, exclusion_reason="hidden")
            elif os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():
                subdirectories.append(entry.path)
            else:
                yield _stat_file(entry.path, is_named=False)
        pending += reversed(subdirectories)


def read_bytes(path: str | Path, limit: int | None = None, *, max_size: int = MAX_UNPACKED_BYTES) -> bytes:
    """Return the content, or its first `limit` bytes, decompressed and without a BOM.

    Without `limit`, the file is recorded as an input, and content above `max_size` bytes is an error.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            if limit is None:
                # Half the system calls of `readall`, each of which lets another thread take the GIL.
                size = _record_and_check_size(path, file, max_size)
                if len(content := file.read(size + 1)) != size:
                    content += file.readall()
            else:
                content = file.read(max(limit, compression.SIGNATURE_BYTES))
            if codec := compression.detect_codec(content):
                file.seek(0)
                chunks = _iterate_decompressed(path, file, codec, limit or 2**24, max_size)
                content = b"".join(islice(chunks, None if limit is None else 1))
    except OSError as error:
        raise ReadError(path, _format_os_error(error)) from None
    return content.removeprefix(_BOM)


def iterate_chunks(path: str, chunk_size: int, max_size: int) -> Iterator[bytes]:
    """Yield the decompressed content in chunks, with the checks of `read_bytes`. A BOM is not removed."""
    try:
        with open(path, "rb") as file:
            _record_and_check_size(path, file, max_size)
            codec = compression.detect_codec(file.read(compression.SIGNATURE_BYTES))
            file.seek(0)
            if codec:
                yield from _iterate_decompressed(path, file, codec, chunk_size, max_size)
            else:
                yield from iter(lambda: file.read(chunk_size), b"")
    except OSError as error:
        raise ReadError(path, _format_os_error(error)) from None


def _record_and_check_size(path: str | Path, file: IO[bytes], max_size: int) -> int:
    status = os.fstat(file.fileno())
    record_input(path, status)
    if status.st_size > max_size:
        raise ReadError(
            path, f"its size of {status.st_size:,} bytes exceeds the limit of {max_size >> 30} GiB"
        )
    return status.st_size


def _iterate_decompressed(
    path: str | Path, compressed: IO[bytes], codec: compression.Codec, chunk_size: int, max_size: int
) -> Iterator[bytes]:
    try:
        with codec.open(compressed) as file:
            size = 0
            while chunk := file.read(chunk_size):
                size += len(chunk)
                check_unpacked_size(path, size, compressed.tell(), max_size)
                yield chunk
    except (ReadError, MemoryError):
        raise
    except ImportError:
        raise ReadError(path, f"this Python was built without the {codec.module_name} module") from None
    except Exception as error:
        # Each codec raises different exception types.
        raise ReadError(path, f"the {codec.name} data is cut short or damaged ({error})") from None


def check_unpacked_size(
    path: str | Path, size: int, compressed_size: int, max_size: int = MAX_UNPACKED_BYTES
) -> None:
    """Raise ReadError if `size` exceeds `max_size` or the maximum compression ratio."""
    if size > max_size:
        raise ReadError(path, f"it unpacks to more than the limit of {max_size >> 30} GiB")
    if size > max(_RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        raise ReadError(path, f"it unpacks to more than the limit of {MAX_COMPRESSION_RATIO} times its size")


def read_text(path: str | Path) -> str:
    """Return the decoded content of `path`, with CRLF converted to LF."""
    return decode_text(read_bytes(path)).replace("\r\n", "\n")


def read_quoted_text(path: str | Path) -> str:
    """Return `read_text(path)` for a format with backslash escapes in strings, such as JSON and TOML."""
    return escape_invalid_bytes(read_text(path))


def _format_os_error(error: OSError) -> str:
    return str(error.strerror or error).lower()


def read_json(path: str | Path) -> Any:
    """Parse `path` as JSON. Raise ReadError, with the line number, if it is invalid."""
    try:
        return json.loads(read_quoted_text(path), strict=False)
    except json.JSONDecodeError as error:
        raise ReadError(
            path, f"the JSON is damaged or cut short: {error.msg} at column {error.colno}", error.lineno
        ) from None
    except (RecursionError, ValueError):
        raise ReadError(
            path, "the JSON is nested too deeply, or contains a number that is too long"
        ) from None
