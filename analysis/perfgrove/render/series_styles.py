"""Colours and markers of series. They depend on a series' name, so that charts agree with each other."""

from __future__ import annotations

import re
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

SERIES_COLOURS = [
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#56b4e9",
    "#cc79a7",
    "#8c7ae6",
    "#a08a1c",
    "#8a8a8a",
]
"""Colours for categories, after Okabe and Ito's set for colour-blind readers."""
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "x", "star", "cross", "pentagon")
DASHES = (
    "solid",
    "6px,3px",
    "2px,2px",
    "8px,3px,2px,3px",
    "13px,4px",
    "2px,6px",
    "9px,2px,2px,2px,2px,2px",
    "5px,7px",
)
PATTERNS = ("", "/", ".", "\\", "x", "-", "|", "+")

_IMPLEMENTATIONS = ("Base", "RAJA", "Lambda", "Kokkos")
_COLOURS_BY_BACKEND = {
    "Seq": ("#0072b2", "#e69f00", "#009e73"),
    "OpenMP": ("#56b4e9", "#d55e00", "#cc79a7"),
    "CUDA": ("#5f9e1f", "#8c7ae6", "#a08a1c"),
    "HIP": ("#14b8b8", "#dc3f76", "#a9714b"),
    "OpenMPTarget": ("#6685a3", "#f28e6b", "#86bf8a"),
    "SYCL": ("#4f5fe0", "#b94fc6", "#bfb24a"),
    "Lambda": ("#8a8a8a",) * 4,
}
_VARIANT = re.compile(rf"\b({'|'.join(_IMPLEMENTATIONS)})_({'|'.join(_COLOURS_BY_BACKEND)})\b")
_SHADE_TARGETS = (None, 255, 0)
"""The channel value towards which each further series of one variant is blended."""
_SEQUENTIAL_COLOURS = ("#7a4fc0", "#3577c9", "#1aa39a", "#7dba3c", "#e8b410")
"""Mid-tones of increasing luminance, which keep their order in greyscale."""


class SeriesStyle(NamedTuple):
    colour: str
    symbol: str


UNKNOWN_STYLE = SeriesStyle(SERIES_COLOURS[-1], "hexagon")


def assign_styles(labels: Iterable[str]) -> dict[str, SeriesStyle]:
    """Return a style for each distinct label.

    A label that contains a RAJAPerf variant gets that variant's style. Any other label gets the style at
    the hash of its text or, if another of `labels` has that one, the next unused style.
    """
    names = sorted(set(labels))
    styles = _assign_variant_styles(names)
    # Grey, the last colour, is only used after all others.
    slot_count = len(SERIES_COLOURS) - 1
    used_colours = {style.colour for style in styles.values()}
    free_slots = [slot for slot, colour in enumerate(SERIES_COLOURS) if colour not in used_colours]
    hashed_slots = {name: zlib.crc32(name.encode(errors="replace")) % slot_count for name in names}
    for name, slot in hashed_slots.items():
        if name not in styles and slot in free_slots:
            styles[name] = SeriesStyle(SERIES_COLOURS[slot], SYMBOLS[slot])
            free_slots.remove(slot)
    for index, name in enumerate(name for name in names if name not in styles):
        slot = free_slots[index] if index < len(free_slots) else index % len(SERIES_COLOURS)
        symbol_offset = 0 if index < len(free_slots) else 1 + index // len(SERIES_COLOURS)
        styles[name] = SeriesStyle(SERIES_COLOURS[slot], SYMBOLS[(slot + symbol_offset) % len(SYMBOLS)])
    return styles


def _assign_variant_styles(labels: list[str]) -> dict[str, SeriesStyle]:
    """Return the styles of the labels that name a variant, or none if one variant has too many labels."""
    matches = {label: match for label in labels if (match := _VARIANT.search(label))}
    label_counts: Counter[str] = Counter()
    styles = {}
    for label, match in matches.items():
        shade_index = label_counts[match[0]]
        if shade_index == len(_SHADE_TARGETS):
            return {}
        label_counts[match[0]] += 1
        implementation, backend = _IMPLEMENTATIONS.index(match[1]), list(_COLOURS_BY_BACKEND).index(match[2])
        colours = _COLOURS_BY_BACKEND[match[2]]
        channels = parse_hex_colour(colours[implementation % len(colours)])
        if (target := _SHADE_TARGETS[shade_index]) is not None:
            channels = channels + 0.42 * (target - channels)
        symbol = SYMBOLS[(3 * backend + backend // 3 + implementation + 4 * shade_index) % len(SYMBOLS)]
        styles[label] = SeriesStyle(format_hex_colour(channels), symbol)
    return styles


def build_sequential_styles(count: int) -> list[SeriesStyle]:
    """Return `count` styles for the ascending values of a numeric key."""
    stops = np.array([parse_hex_colour(colour) for colour in _SEQUENTIAL_COLOURS])
    positions = np.linspace(0, len(stops) - 1, count)
    colours = np.column_stack([np.interp(positions, range(len(stops)), channel) for channel in stops.T])
    return [
        SeriesStyle(format_hex_colour(colour), SYMBOLS[index % len(SYMBOLS)])
        for index, colour in enumerate(colours)
    ]


def parse_hex_colour(colour: str) -> np.ndarray:
    return np.array(list(bytes.fromhex(colour[1:])), float)


def format_hex_colour(channels: Iterable[float]) -> str:
    return "#" + bytes(round(channel) for channel in channels).hex()
