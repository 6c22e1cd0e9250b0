"""Split identifiers into words."""

from __future__ import annotations

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def normalize_identifier(name: str) -> str:
    """Return the lower-case words of `name`, without digits: `env.apiKey_2` gives `env api key`."""
    return " ".join(_WORD.findall(name)).lower()
