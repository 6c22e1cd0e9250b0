"""perfgrove's own .grove snapshots."""

from __future__ import annotations

from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.snapshot.schema import MANIFEST

EXTENSIONS = (".grove",)

_ZIP_FIRST_NAME_OFFSET = 30


def matches_format(path: str, header_bytes: bytes) -> bool:
    return header_bytes.startswith(b"PK") and (
        header_bytes.startswith(MANIFEST.encode(), _ZIP_FIRST_NAME_OFFSET)
        or path.lower().endswith(EXTENSIONS)
    )


def read_snapshot(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.snapshot.load import load_snapshot

    return load_snapshot(paths[0])


FORMAT = FileFormat(matches=matches_format, read=read_snapshot, extensions=EXTENSIONS)
