"""The output of Hatchet's `to_json` and `to_literal`, and of Thicket's `to_json`."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from perfgrove.model.graphframe import GraphFrame
from perfgrove.readers.common.file_format import FileFormat
from perfgrove.utils.files import read_json
from perfgrove.utils.third_party import translate_parser_errors

_GRAPH = re.compile(rb'\s*\{\s*"graph"\s*:\s*\[\s*\{\s*"-?\d+"\s*:|\s*\{\s*"dataframe"\s*:\s*\[')
_LITERAL = re.compile(rb'\s*\[\s*\{\s*"(frame|metrics|children|name)"\s*:')


def matches_format(path: str, header_bytes: bytes) -> bool:
    return bool(
        _GRAPH.match(header_bytes)
        or (_LITERAL.match(header_bytes) and b'"frame"' in header_bytes and b'"metrics"' in header_bytes)
    )


def read_profile(paths: Sequence[str]) -> GraphFrame:
    from perfgrove.readers.hatchet.frames import convert_single_run, convert_thicket
    from perfgrove.readers.hatchet.graph_table import extract_from_json, extract_from_literal

    (path,) = paths
    document = read_json(path)
    with translate_parser_errors(path, "Hatchet JSON"):
        if "profile_mapping" in document:
            import thicket

            ensemble = thicket.Thicket.from_json(json.dumps(document))
            # JSON object keys are strings, but profile hashes are integers.
            file_of_profile = ensemble.profile_mapping
            ensemble.profile_mapping = {
                profile: file_of_profile.get(str(profile), path) for profile in ensemble.profile
            }
            return convert_thicket(ensemble)

        graph = extract_from_literal(document) if isinstance(document, list) else extract_from_json(document)
        return convert_single_run(graph, path, {}, None)


FORMAT = FileFormat(matches=matches_format, read=read_profile)
