"""Greedy label placement on a chart. Coordinates are pixels from the top left corner."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 800, 480
"""The nominal size of the plotting area."""
TEXT_HEIGHT = 14
LINE_COST, SOLID_COST = 0.5, 3.0
"""The cost of overlapping one pixel of a line, and of a point or label."""
_MAX_LABEL_COST = 120
"""A label with a higher overlap cost is omitted."""

Point = tuple[float, float]


class AxisRanges(NamedTuple):
    """The ranges of logarithmic axes, as base-10 logarithms."""

    left: float
    right: float
    bottom: float
    top: float

    def compute_pixel(self, x: float, y: float) -> Point:
        x_fraction = (math.log10(x) - self.left) / (self.right - self.left)
        return x_fraction * WIDTH, (self.top - math.log10(y)) / (self.top - self.bottom) * HEIGHT

    @property
    def slope(self) -> float:
        """The on-screen slope of a line y = kx."""
        return (HEIGHT / (self.top - self.bottom)) / (WIDTH / (self.right - self.left))


class Rectangle(NamedTuple):
    """A rectangle, rotated anticlockwise by `angle` radians about its centre."""

    centre: Point
    width: float
    height: float = TEXT_HEIGHT
    angle: float = 0

    @classmethod
    def from_segment(cls, start: Point, end: Point, thickness: float) -> Rectangle:
        dx, dy = end[0] - start[0], start[1] - end[1]
        centre = start[0] + dx / 2, start[1] - dy / 2
        return cls(centre, math.hypot(dx, dy), thickness, math.atan2(dy, dx))


def estimate_text_width(text: str) -> float:
    return 6.2 * len(text) + 1.6 * sum(map(str.isupper, text)) + 4


class OccupancyGrid:
    """The cost of overlapping each pixel of the plotting area."""

    def __init__(self, width: int = WIDTH, height: int = HEIGHT) -> None:
        # The border, of one pixel or more, represents everything outside the plotting area.
        self._costs = np.full((HEIGHT + 2, WIDTH + 2), SOLID_COST)
        self._costs[1 : height + 1, 1 : width + 1] = 0

    def mark_occupied(self, rectangle: Rectangle, cost: float = SOLID_COST) -> None:
        pixels = _sample_pixels(rectangle, step=0.7)
        self._costs[pixels] = np.maximum(self._costs[pixels], cost)

    def compute_cost(self, rectangle: Rectangle) -> float:
        return 4 * float(self._costs[_sample_pixels(rectangle, step=2)].sum())

    def find_min_cost_index(self, rectangles: Sequence[Rectangle], penalties: Sequence[float]) -> int:
        best_index, min_cost = 0, math.inf
        for index in np.argsort(penalties, kind="stable").tolist():
            if penalties[index] >= min_cost:
                break
            if (cost := penalties[index] + self.compute_cost(rectangles[index])) < min_cost:
                best_index, min_cost = index, cost
        return best_index


def _sample_pixels(rectangle: Rectangle, step: float) -> tuple[np.ndarray, np.ndarray]:
    x_offsets, y_offsets = (
        np.arange(-size / 2, size / 2, step) for size in (rectangle.width, rectangle.height)
    )
    cos, sin = math.cos(rectangle.angle), math.sin(rectangle.angle)
    x = rectangle.centre[0] + x_offsets * cos - y_offsets[:, None] * sin
    y = rectangle.centre[1] - x_offsets * sin - y_offsets[:, None] * cos
    return np.clip(y + 1, 0, HEIGHT + 1).astype(int), np.clip(x + 1, 0, WIDTH + 1).astype(int)


def position_label(point: Point, radius: float, width: float, grid: OccupancyGrid) -> Point | None:
    """Reserve the cheapest position for a label, and return its inner end's offset from `point`.

    Return None if every position overlaps too much.
    """
    offsets = [
        (direction * (radius + gap), dy * (TEXT_HEIGHT + 1))
        for gap in (8, 24, 48, 80)
        for dy in (0, 1, -1, 2, -2, 3, -3, 4, -4)
        for direction in (1, -1)
    ]
    rectangles, leader_lines = [], []
    for dx, dy in offsets:
        x, y = point[0] + dx, point[1] + dy
        rectangles.append(Rectangle((x + math.copysign(width / 2, dx), y), width))
        clearance_fraction = (radius + 3) / math.hypot(dx, dy)
        leader_lines.append(
            Rectangle.from_segment(
                (point[0] + clearance_fraction * dx, point[1] + clearance_fraction * dy), (x, y), 2
            )
        )
    best_index = grid.find_min_cost_index(
        rectangles, [leader_line.width + grid.compute_cost(leader_line) / 2 for leader_line in leader_lines]
    )
    if grid.compute_cost(rectangles[best_index]) > _MAX_LABEL_COST:
        return None
    grid.mark_occupied(rectangles[best_index])
    grid.mark_occupied(leader_lines[best_index], LINE_COST)
    return offsets[best_index]
