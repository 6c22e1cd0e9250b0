"""Sort names that contain numbers."""

from __future__ import annotations

import re
from typing import Any

_NUMBER = re.compile(r"([0-9]{1,18})")


def get_natural_sort_key(text: str) -> tuple[bool, list[Any], str]:
    """Return a sort key that orders `block_64` before `block_128`, and `default` first."""
    parts: list[Any] = _NUMBER.split(text)
    parts[1::2] = map(int, parts[1::2])
    return text != "default", parts, text
