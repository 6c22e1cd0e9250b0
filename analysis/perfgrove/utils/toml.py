"""Read TOML files, and report syntax errors as ReadError."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import Any

from perfgrove.errors import ReadError
from perfgrove.utils.files import read_quoted_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_quoted_text(path))
    except tomllib.TOMLDecodeError as error:
        line_match = re.search(r"\(at line (\d+)", str(error))
        cause = str(error).replace(line_match[0] + ",", "(at") if line_match else error
        raise ReadError(
            path, f"this is not valid TOML: {cause}", int(line_match[1]) if line_match else None
        ) from None
    except (RecursionError, ValueError):
        raise ReadError(
            path, "the TOML is nested too deeply, or contains a number that is too long"
        ) from None
