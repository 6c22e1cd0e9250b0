"""Extract the data from Advisor's two HTML exports without executing their scripts."""

from __future__ import annotations

import base64
import json
import re
from typing import Any

import numpy as np

from perfgrove.errors import ReadError
from perfgrove.readers.common.advisor import format_export_commands
from perfgrove.utils.files import read_quoted_text

MAX_DECOMPRESSED_LENGTH = 2**28
"""The maximum number of characters in a decompressed report."""

_LITERAL_PREFIX = re.compile(r"copyObject\(\w+,window\)\}\(\s*(?=\{)")
_COMPRESSED_PAYLOAD = re.compile(r"""['"](N4I[A-Za-z0-9+/=]{16,})(['"]?)""")
_TOKEN = re.compile(
    r"""(?P<double>"[^"\\]*(?:\\.[^"\\]*)*")|(?P<single>'[^'\\]*(?:\\.[^'\\]*)*')"""
    r"""|(?P<key>(?<![\w$])[\w$]+)(?=\s*:)|(?P<trailing_comma>,)(?=\s*[]}])|(?P<open>[\[{])|(?P<close>[]}])|(?P<unclosed_quote>['"])""",
    re.DOTALL,
)


def extract_page_data(path: str) -> Any:
    """Return the data of a roofline page, a full report, or a file with only that data."""
    text = read_quoted_text(path).lstrip()
    try:
        if text.startswith("{"):
            return json.loads(_convert_literal_to_json(text, 0), strict=False)
        if (decompressor_offset := text.find("decompressFromBase64")) >= 0 and (
            payload := _COMPRESSED_PAYLOAD.search(text, decompressor_offset)
        ):
            if not payload[2]:
                raise ValueError("unexpected end of data")
            return json.loads(_decompress_lz_string(payload[1]), strict=False)
        if literal := _LITERAL_PREFIX.search(text):
            return json.loads(_convert_literal_to_json(text, literal.end()), strict=False)
    except (ValueError, RecursionError) as error:
        raise ReadError(path, f"the data in this Advisor page is corrupt or truncated: {error}") from None
    raise ReadError(
        path, f"this Advisor page is truncated or contains no roofline data. {format_export_commands()}"
    )


def _convert_literal_to_json(text: str, start: int) -> str:
    """Convert the JavaScript object at `start`, with bare keys, single quotes or trailing commas."""
    fragments, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        fragment, token_type = token[0], token.lastgroup
        if token_type == "unclosed_quote":
            break
        if token_type == "single":
            content = re.sub(
                r'\\.|"', lambda match: {"\\'": "'", '"': '\\"'}.get(match[0], match[0]), fragment[1:-1]
            )
            fragment = f'"{content}"'
        elif token_type in ("key", "trailing_comma"):
            fragment = f'"{fragment}"' if token_type == "key" else ""
        fragments += [text[start : token.start()], fragment]
        start = token.end()
        depth += (token_type == "open") - (token_type == "close")
        if depth == 0:
            return "".join(fragments)
    raise ValueError("unexpected end of data")


def _decompress_lz_string(payload: str) -> str:
    """Invert lz-string's `compressToBase64`: LZW over UTF-16 units, least significant bit first."""
    digits = payload.rstrip("=")
    bits = np.unpackbits(np.frombuffer(base64.b64decode(digits + "A" * (-len(digits) % 4)), np.uint8))
    stream, position = np.packbits(bits, bitorder="little").tobytes(), 0

    def read_bits(width: int) -> int:
        nonlocal position
        if position + width > len(bits):
            raise ValueError("unexpected end of data")
        word = int.from_bytes(stream[position >> 3 : (position >> 3) + 5], "little") >> (position & 7)
        position += width
        return word & ((1 << width) - 1)

    # Codes 0 and 1 introduce a literal character of 8 or 16 bits, and 2 ends the stream.
    dictionary, output, output_length, previous = ["", "", ""], [], 0, ""
    while (code := read_bits(len(dictionary).bit_length())) != 2:
        if code < 2:
            dictionary.append(chr(read_bits(8 << code)))
            code = len(dictionary) - 1
        if code > len(dictionary) or (code == len(dictionary) and not previous):
            raise ValueError("invalid LZW code")
        phrase = dictionary[code] if code < len(dictionary) else previous + previous[0]
        if previous:
            dictionary.append(previous + phrase[0])
        output.append(previous := phrase)
        output_length += len(phrase)
        if output_length > MAX_DECOMPRESSED_LENGTH:
            raise ValueError(
                f"it decompresses to more than the limit of {MAX_DECOMPRESSED_LENGTH:,} characters"
            )
    return "".join(output).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
