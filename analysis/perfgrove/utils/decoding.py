"""Decode file content so that distinct names stay distinct and every output can encode them."""

from __future__ import annotations

import re


def decode_text(content: bytes) -> str:
    r"""Decode UTF-8. An invalid byte becomes text such as `\xf6`: Arrow rejects lone surrogates."""
    return content.decode("utf-8", "backslashreplace")


def escape_invalid_bytes(text: str) -> str:
    r"""Make the `\xf6` of `decode_text` valid inside a JSON or TOML string, by doubling its backslash."""
    return re.sub(r"\\\\|\\(?=x[89a-f][0-9a-f])", r"\\\\", text) if "\\x" in text else text
