"""Account for the files of a directory that are not read."""

from __future__ import annotations

import codecs
import os
from collections.abc import Container, Iterable
from pathlib import PurePath
from typing import NamedTuple

from perfgrove.errors import format_count
from perfgrove.utils.files import InputFile
from perfgrove.utils.input_files import FileId
from perfgrove.utils.notes import Note

UNKNOWN_FORMAT = "in no known profile format"
DUPLICATE_DATA = "repeating data that was read from another file"
NO_MEASUREMENTS = "holding no measurement"
_UNSUPPORTED_SUFFIXES = (".zst", ".lz4", ".lzma", ".z", ".7z", ".rar")
_MAX_EXAMPLES = 3


class PassedOver(NamedTuple):
    """`reason` follows a count in the note, as in `2 empty`."""

    file: InputFile
    reason: str


def diagnose_unknown_file(path: str, header_bytes: bytes) -> str:
    """Return the reason why no format matches the file."""
    if not header_bytes.strip():
        return "empty"
    if header_bytes.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "encoded as UTF-16 instead of UTF-8"
    if path.lower().endswith(_UNSUPPORTED_SUFFIXES):
        return "compressed with a tool other than gzip, xz or bzip2"
    return UNKNOWN_FORMAT


def format_passed_over_notes(passed_over: Iterable[PassedOver], inputs: Container[FileId]) -> list[Note]:
    """Return one note, or none. A file in `inputs` was read after all, as the companion of another."""
    unread = [
        entry for entry in passed_over if entry.reason == NO_MEASUREMENTS or entry.file.file_id not in inputs
    ]
    if not unread:
        return []
    return [
        Note(
            "files-passed-over", f"Passed over {format_count(len(unread), 'file')}: {format_reasons(unread)}."
        )
    ]


def format_reasons(passed_over: Iterable[PassedOver]) -> str:
    names_by_reason: dict[str, list[str]] = {}
    for file, reason in passed_over:
        names_by_reason.setdefault(reason, []).append(os.path.join(*PurePath(file.path).parts[-2:]))
    return "; ".join(
        f"{len(names):,} {reason} ({_format_examples(names)})" for reason, names in names_by_reason.items()
    )


def _format_examples(names: list[str]) -> str:
    """List a few names. Among many, prefer rare suffixes: one .json matters more than 500 logs."""
    if len(names) <= _MAX_EXAMPLES:
        return ", ".join(names)
    names_by_suffix: dict[str, list[str]] = {}
    for name in names:
        names_by_suffix.setdefault(os.path.splitext(name)[1], []).append(name)
    examples = [group[0] for group in sorted(names_by_suffix.values(), key=len)[:_MAX_EXAMPLES]]
    return f"{', '.join(examples)}, …"
