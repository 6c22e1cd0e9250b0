"""The single-file compression formats of the standard library."""

from __future__ import annotations

import importlib
import re
from typing import IO, NamedTuple


class Codec(NamedTuple):
    name: str
    suffix: str
    module_name: str
    signature: re.Pattern[bytes]

    def open(self, file: IO[bytes]) -> IO[bytes]:
        # Imported on use: Python builds on clusters often lack lzma or bz2.
        return importlib.import_module(self.module_name).open(file)


_CODECS = (
    Codec("gzip", ".gz", "gzip", re.compile(rb"\x1f\x8b")),
    Codec("xz", ".xz", "lzma", re.compile(rb"\xfd7zXZ\x00")),
    Codec("bzip2", ".bz2", "bz2", re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)")),
)
_ANY_SIGNATURE = re.compile(b"|".join(codec.signature.pattern for codec in _CODECS))
SIGNATURE_BYTES = 10
SUFFIXES = tuple(codec.suffix for codec in _CODECS)
OPTIONAL_SUFFIX = f"(?:{'|'.join(map(re.escape, SUFFIXES))})?"
"""A regular expression for the end of a file name that may be compressed."""


def detect_codec(header_bytes: bytes) -> Codec | None:
    """Return the codec whose magic number starts `header_bytes`, or None."""
    if not _ANY_SIGNATURE.match(header_bytes):
        return None
    return next(codec for codec in _CODECS if codec.signature.match(header_bytes))


def strip_compression_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.endswith(SUFFIXES) else path
