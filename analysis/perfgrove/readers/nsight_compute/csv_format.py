"""NVIDIA Nsight Compute's CSV, the details page or the raw page."""

from __future__ import annotations

from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.signatures import is_nsight_compute_csv


def read_profile(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.nsight_compute.pages import read_pages

    return read_pages(paths[0])


FORMAT = FileFormat(matches=is_nsight_compute_csv, read=read_profile)
