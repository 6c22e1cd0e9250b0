"""Parse the Suite's checksum report, which validates each variant's result."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from perfgrove.errors import ReadError
from perfgrove.utils.files import read_text

TOLERANCE = 1e-7
"""The maximum relative difference of a correct result, for reports before 2025.12, which have no verdict."""


class Checksum(NamedTuple):
    value: float
    failed: bool


def read_checksums(path: str) -> dict[tuple[str, str], Checksum]:
    """Return the checksums by kernel and `VARIANT-TUNING`."""
    lines = [
        (line_number, line.split())
        for line_number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip()
    ]
    if not lines or set("".join(lines[-1][1])) != {"-"}:
        raise ReadError(
            path,
            "the report is cut short: it does not end with a dashed line",
            lines[-1][0] if lines else None,
        )
    checksums = {}
    kernel, reference = None, None
    for (_, previous_words), (line_number, words) in pairwise(lines):
        if words[0].startswith("...."):
            kernel, reference = None if previous_words[0].lower() == "kernel" else previous_words[0], None
        elif words[0].startswith("----"):
            kernel = None
        elif kernel and [word.lower() for word in words[1:3]] != ["not", "run"]:
            try:
                checksum = _parse_checksum(words[1:], reference)
            except (ValueError, IndexError):
                raise ReadError(
                    path, f"{' '.join(words)[:80]!r} is not a row of checksums", line_number
                ) from None
            reference = checksum.value if reference is None else reference
            checksums[kernel, words[0]] = checksum
    return checksums


def _parse_checksum(words: list[str], reference: float | None) -> Checksum:
    if words[0].upper() in ("PASSED", "FAILED"):
        return Checksum(float(words[2]), words[0].upper() == "FAILED")
    value, reported_difference = float(words[0]), float(words[1])
    reference = value if reference is None else reference
    tolerance = TOLERANCE * max(abs(reference), 1)
    is_correct = (
        math.isfinite(value) and abs(value - reference) <= tolerance and abs(reported_difference) <= tolerance
    )
    return Checksum(value, not is_correct)
