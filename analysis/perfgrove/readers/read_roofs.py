"""`pg.read_roofs`: read a machine's performance ceilings from any supported file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable

from perfgrove.errors import PerfgroveError, ReadError, build_unknown_name_error
from perfgrove.model.roofs import DEVICES, ROOFS_KEY, Roofs
from perfgrove.readers import registry
from perfgrove.readers.common.kernel_records import translate_structure_errors
from perfgrove.readers.common.roof_tables import find_vendor_roofs_reader
from perfgrove.readers.common.signatures import is_roofs_toml
from perfgrove.readers.read import read
from perfgrove.readers.roofs import toml
from perfgrove.utils.files import HEADER_SIZE, read_bytes
from perfgrove.utils.input_files import track_inputs

ROOFS_SOURCES_HINT = (
    "`perfgrove roofs -o roofs.toml` measures a CPU; ERT's roofline.json, Advisor's roofs report or HTML "
    "export, rocprof-compute's roofline.csv and Nsight Compute's `--set roofline` will do too"
)


def read_roofs(path: str | os.PathLike[str], *, device: str | None = None) -> Roofs:
    """Read a machine's roofs. The format is detected from the content.

    Args:
        path: A perfgrove TOML file; Advisor's roofs report, gpu_roofs.py output or HTML export; ERT's
            roofline.json; rocprof-compute's roofline.csv or workload directory; or Nsight Compute's CSV
            with a roofline section.
        device: `cpu` or `gpu`, for a file that has the roofs of both.

    Returns:
        The compute and bandwidth ceilings of one device.

    Raises:
        ReadError: The file is damaged, or does not contain exactly one set of roofs for `device`.
        PerfgroveError: `path` is not a path, or `device` is unknown.
    """
    if device not in (None, *DEVICES):
        raise build_unknown_name_error("device", device, DEVICES)
    with track_inputs() as inputs:
        candidates = [
            roofs for roofs in read_all_roofs(path) if device is None or roofs.device in (device, "")
        ]
    if not candidates:
        raise ReadError(path, f"it holds no roofs of a {str(device).upper()}")
    if len({roofs.device for roofs in candidates}) > 1:
        raise ReadError(path, "it holds the roofs of a CPU and of a GPU: choose with device='cpu' or 'gpu'")
    if len(candidates) > 1:
        raise ReadError(path, f"it holds {len(candidates)} sets of roofs: name one file")
    return dataclasses.replace(candidates[0], inputs=frozenset(inputs))


def read_all_roofs(path: str | os.PathLike[str]) -> list[Roofs]:
    """Return every set of roofs in a file, or in the profiles of a directory."""
    if not isinstance(path, str | os.PathLike):
        raise PerfgroveError(f"roofs are a Roofs or the path of a file, not {type(path).__name__}")
    file = os.path.expanduser(path)
    is_profile = not os.path.isfile(file)
    if not is_profile:
        header_bytes = read_bytes(file, HEADER_SIZE)
        if reader := find_roofs_reader(header_bytes) or (
            _read_toml_roofs if file.lower().endswith(".toml") else None
        ):
            with translate_structure_errors(file, "a file of roofs"):
                return reader(file)
        is_profile = registry.detect_format(file, header_bytes) is not None
    if is_profile and ROOFS_KEY in (runs := read(file, progress=False).runs):
        return [Roofs.from_text(text) for text in runs[ROOFS_KEY].dropna().unique()]
    raise ReadError(file, f"it holds no roofs in a form that perfgrove reads. {ROOFS_SOURCES_HINT}")


def _read_toml_roofs(path: str) -> list[Roofs]:
    return [toml.read_roofs(path)]


def find_roofs_reader(header_bytes: bytes) -> Callable[[str], list[Roofs]] | None:
    """Return the reader for a file that contains roofs and no kernels, or None for any other file."""
    return _read_toml_roofs if is_roofs_toml(header_bytes) else find_vendor_roofs_reader(header_bytes)
