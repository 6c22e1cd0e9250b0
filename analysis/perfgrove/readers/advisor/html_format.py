"""Intel Advisor's two HTML exports, and the `roofline.data` file of a project."""

from __future__ import annotations

import re
from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.advisor.chart import build_chart_frame
from perfgrove.readers.advisor.embedded_data import extract_page_data
from perfgrove.readers.advisor.grid import build_report_frame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.readers.common.kernel_records import translate_structure_errors
from perfgrove.readers.common.signatures import contains_signature

_PAGE_SIGNATURE = re.compile(
    rb"<title>(Roofline by )?Intel[^<]{1,12}Advisor|copyObject\(\w+,window\)\}\(\s*\{"
)
_DATA_SIGNATURE = re.compile(
    rb'"(rooflineData|roofline_data|gpu_bottom_up|defaultRooflineType|selfElapsedTime)"\s*:'
)


def matches_format(path: str, header_bytes: bytes) -> bool:
    if header_bytes.lstrip().startswith(b"{"):
        return _DATA_SIGNATURE.search(header_bytes) is not None
    if _PAGE_SIGNATURE.search(header_bytes):
        return True
    if not re.match(rb"\s*<(!doctype html|html)", header_bytes, re.IGNORECASE):
        return False
    return contains_signature(
        path, header_bytes, b"decompressFromBase64", b"rooflineData"
    ) and contains_signature(path, header_bytes, b"Advisor")


def read_profile(paths: Sequence[str]) -> GraphFrame:
    data = extract_page_data(paths[0])
    with translate_structure_errors(paths[0], "an Advisor report"):
        return (build_chart_frame if "rooflineData" in data or "loops" in data else build_report_frame)(
            paths[0], data
        )


FORMAT = FileFormat(matches=matches_format, read=read_profile)
