"""HPCToolkit databases, in the XML layout and in version 4. A directory is one run."""

from __future__ import annotations

import os
from collections.abc import Sequence

from perfgrove.errors import ReadError
from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.file_grouping import group_by_directory
from perfgrove.utils.compression import SUFFIXES
from perfgrove.utils.files import read_bytes
from perfgrove.utils.third_party import translate_parser_errors

_V4_SIGNATURES = (b"HPCTOOLKITmeta", b"HPCTOOLKITprof", b"HPCTOOLKITctxt")


def matches_format(path: str, header_bytes: bytes) -> bool:
    is_xml = header_bytes.lstrip().startswith(b"<") and b"HPCToolkitExperiment" in header_bytes
    return is_xml or header_bytes.startswith((*_V4_SIGNATURES, b"HPCPROF-metricdb"))


def read_run(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.model.operations.concat import concat_frames
    from perfgrove.readers.hpctoolkit import v4, xml

    headers = {path: read_bytes(path, 16) for path in paths}
    is_v4 = any(header_bytes.startswith(_V4_SIGNATURES) for header_bytes in headers.values())
    if is_v4:
        meta_path, profile_path = (_find_sibling_file(paths[0], name) for name in ("meta.db", "profile.db"))
        with translate_parser_errors(meta_path, "HPCToolkit database"):
            return v4.read_database(meta_path, profile_path)
    frames = []
    experiments = [path for path, header_bytes in headers.items() if not header_bytes.startswith(b"HPCPROF")]
    for path in experiments or [_find_sibling_file(paths[0], "experiment.xml")]:
        with translate_parser_errors(path, "HPCToolkit database"):
            frames.append(xml.read_database(path))
    return concat_frames(frames)


def _find_sibling_file(path: str, name: str) -> str:
    sibling_path = os.path.join(os.path.dirname(path), name)
    for candidate in (sibling_path + suffix for suffix in ("", *SUFFIXES)):
        if os.path.isfile(candidate):
            return candidate
    raise ReadError(path, f"this HPCToolkit database has no {name}")


FORMAT = FileFormat(
    matches=matches_format, read=read_run, group_files=group_by_directory, extensions=(".metric-db",)
)
