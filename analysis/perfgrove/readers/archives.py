"""Read a named zip or tar archive as the directory that it contains."""

from __future__ import annotations

import contextlib
import os
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field

from perfgrove.errors import ReadError
from perfgrove.utils.compression import strip_compression_suffix
from perfgrove.utils.files import InputFile, Source, check_unpacked_size, find_files
from perfgrove.utils.input_files import record_input

MAX_MEMBERS = 1_000_000
NOT_NAMED = "in an archive format, which is read only when named"
_SUFFIXES = (".zip", ".tar", ".tgz", ".txz", ".tbz2")


def is_archive(path: str) -> bool:
    """Decide by suffix, because .grove is a zip file and .cubex a tar file."""
    return strip_compression_suffix(path.lower()).endswith(_SUFFIXES)


@dataclass
class InputFiles:
    """The files of a source, with each named archive replaced by its extracted members."""

    files: list[InputFile] = field(default_factory=list)
    archives_by_directory: dict[str, str] = field(default_factory=dict)

    def restore_paths(self, text: str) -> str:
        """Replace temporary paths in `text` with `ARCHIVE/MEMBER`."""
        for directory, archive in self.archives_by_directory.items():
            text = text.replace(directory, archive)
        return text


@contextlib.contextmanager
def open_source(source: Source, skipped: list[ReadError] | None) -> Iterator[InputFiles]:
    """Yield the files of `source`. Errors of damaged archives go to `skipped`, unless that is None."""
    opened = InputFiles()
    with contextlib.ExitStack() as stack:
        for file in find_files(source):
            if not (file.is_named and is_archive(file.path)):
                opened.files.append(file)
                continue
            record_input(file.path)
            parent = stack.enter_context(tempfile.TemporaryDirectory(prefix="perfgrove-"))
            directory = os.path.join(parent, os.path.basename(file.path))
            try:
                _extract_archive(file, directory)
            except ReadError as error:
                if skipped is None:
                    raise
                skipped.append(error)
            else:
                opened.archives_by_directory[directory] = file.path
                opened.files += find_files(directory)
        try:
            yield opened
        except ReadError as error:
            if not opened.archives_by_directory:
                raise
            path, cause = map(opened.restore_paths, (error.path, error.cause))
            raise ReadError(path, cause, error.line) from None


def _extract_archive(archive: InputFile, directory: str) -> None:
    member_count = unpacked_size = 0

    def check_limits(member_size: int) -> None:
        nonlocal member_count, unpacked_size
        member_count += 1
        unpacked_size += member_size
        check_unpacked_size(archive.path, unpacked_size, archive.size)
        if member_count > MAX_MEMBERS:
            raise ReadError(archive.path, f"it has more than the limit of {MAX_MEMBERS:,} members")

    def filter_member(member: tarfile.TarInfo, destination: str) -> tarfile.TarInfo | None:
        check_limits(member.size)
        return tarfile.data_filter(member, destination)

    try:
        os.mkdir(directory)
        if archive.path.lower().endswith(".zip"):
            with zipfile.ZipFile(archive.path) as zip_file:
                for member in zip_file.infolist():
                    check_limits(member.file_size)
                zip_file.extractall(directory)
        elif hasattr(tarfile, "data_filter"):
            with tarfile.open(archive.path) as tar_file:
                tar_file.extractall(directory, filter=filter_member)
        else:
            raise ReadError(archive.path, "this Python cannot extract tar files safely; extract it with tar")
    except (ReadError, MemoryError):
        raise
    except Exception as error:
        # tarfile, zipfile and each codec have exception types of their own.
        cause = str(error).partition("\n")[0].rstrip(":")
        raise ReadError(archive.path, f"cannot extract the archive: {cause}") from None
