"""Roofline ceilings of a machine: bandwidth per memory level, and peak rate per precision."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from perfgrove.errors import PerfgroveError, format_list
from perfgrove.utils.input_files import FileId
from perfgrove.utils.notes import Note

if TYPE_CHECKING:
    from perfgrove.render.tables import Display

MEMORY, COMPUTE = "memory", "compute"
MAIN_MEMORY = "DRAM"
FLOAT_PRECISIONS = ("fp64", "fp32", "fp16", "bf16", "fp8", "fp6", "fp4")
INTEGER_PRECISIONS = ("int64", "int32", "int16", "int8")
INSTRUCTIONS = ("add", "scalar", "dot", "matrix")
DEVICES = ("cpu", "gpu")

ROOFS_KEY = "roofs"
"""The metadata key that stores the roofs embedded in a run's file, serialized by `Roofs.to_text`."""

_PRECISION_ALIASES = {"double": "fp64", "dp": "fp64", "single": "fp32", "sp": "fp32", "half": "fp16"}
_LEVEL_ALIASES = {"HBM": MAIN_MEMORY, "MEMORY": MAIN_MEMORY, "MAIN MEMORY": MAIN_MEMORY, "RAM": MAIN_MEMORY}
_MEMORY_HIERARCHY = ("CARM", "SLM", "LDS", "L1", "L2", "L3", "L4", "MALL", "GTI")


def normalize_precision_name(text: str) -> str:
    """Return the canonical name of a precision: `fp64` for `FP64` or `double`."""
    return _PRECISION_ALIASES.get(text.strip().lower(), text.strip().lower())


def normalize_level_name(text: str) -> str:
    """Return the canonical name of a memory level. Every type of main memory is `DRAM`."""
    return _LEVEL_ALIASES.get(text.strip().upper(), text.strip().upper())


def get_level_sort_key(level: str) -> int:
    """Return a sort key that orders memory levels from the cores to main memory."""
    if level in _MEMORY_HIERARCHY:
        return _MEMORY_HIERARCHY.index(level)
    return len(_MEMORY_HIERARCHY) + (level == MAIN_MEMORY)


class Roof(NamedTuple):
    """One roofline ceiling.

    Attributes:
        kind: `memory` or `compute`.
        of: The memory level (`L1`, `DRAM`) or the precision (`fp64`, `int32`; empty if unspecified).
        rate: GB/s, or 10^9 operations per second.
        threads: The thread count that attains `rate`. None means the entire machine or device.
        instructions: Empty for vector code with FMA. Otherwise `add` (vectors without FMA), `scalar`, `dot`
            (dot products) or `matrix`.
        name: The name of the roof in its source file, if any.
        capacity: The total cache size in bytes for these threads, if known.
    """

    kind: str
    of: str
    rate: float
    threads: int | None = None
    instructions: str = ""
    name: str = ""
    capacity: int | None = None

    @property
    def label(self) -> str:
        """The display name, such as `DRAM`, `fp64` or `fp32 scalar`."""
        return f"{self.of or 'peak'} {self.instructions}".strip()

    @property
    def unit(self) -> str:
        """The unit of `rate`: `GB/s`, `GFLOP/s` or `GINTOP/s`."""
        return "GB/s" if self.kind == MEMORY else "GINTOP/s" if self.of in INTEGER_PRECISIONS else "GFLOP/s"


@dataclass(frozen=True, repr=False)
class Roofs:
    """The roofline ceilings of one machine or device.

    Attributes:
        roofs: The ceilings, at most one per kind, level or precision, thread count and instruction set.
        machine: A description of the machine.
        device: `cpu`, `gpu`, or empty if unspecified.
        notes: Caveats from reading or measuring.
        inputs: The files that it was read from, which `pg.write` refuses to replace with it.

    Raises:
        PerfgroveError: `roofs` is empty or has an invalid or duplicate roof, or `device` is unknown.
    """

    roofs: tuple[Roof, ...]
    machine: str = ""
    device: str = ""
    notes: tuple[Note, ...] = ()
    inputs: frozenset[FileId] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        if self.device not in ("", *DEVICES):
            raise PerfgroveError(f"the device is cpu or gpu, not {self.device!r}")
        object.__setattr__(self, "roofs", tuple(map(_validate_roof, self.roofs)))
        if not self.roofs:
            raise PerfgroveError("there is no roof: give at least one bandwidth or one peak rate")
        seen = set()
        for roof in self.roofs:
            if (identity := (roof.kind, roof.of, roof.threads, roof.instructions)) in seen:
                raise PerfgroveError(f"there are two {roof.label} roofs for the same number of threads")
            seen.add(identity)

    def find(self, of: str, threads: float | None = None, instructions: str = "") -> Roof | None:
        """Look up the roof of a memory level or precision.

        For a thread count that was not measured, the rate is an upper bound: that of the next smaller count
        scaled linearly, capped by that of the next larger count.

        Args:
            of: The memory level or precision, such as `DRAM` or `fp64`.
            threads: The thread count. None means the entire machine.
            instructions: The instruction set, as in `Roof.instructions`.

        Returns:
            The roof, or None if none matches `of` and `instructions`.
        """
        candidates = [roof for roof in self.roofs if (roof.of, roof.instructions) == (of, instructions)]
        candidates.sort(key=lambda roof: roof.threads or math.inf)
        if not candidates or threads is None:
            return candidates[-1] if candidates else None
        smaller = [roof for roof in candidates if (roof.threads or math.inf) <= threads]
        larger = candidates[len(smaller) :]
        if not smaller:
            return larger[0]
        base = smaller[-1]
        thread_ratio = threads / (base.threads or 1)
        # The largest count is assumed to be the entire machine, unless it is 1.
        if thread_ratio == 1 or (not larger and base.threads != 1):
            return base
        limit = larger[0] if larger else base._replace(rate=math.inf)
        capacity = base.capacity and min(int(base.capacity * thread_ratio), limit.capacity or base.capacity)
        rate = min(base.rate * thread_ratio, limit.rate)
        return base._replace(rate=rate, threads=int(threads), name="", capacity=capacity)

    @property
    def table(self) -> pd.DataFrame:
        """A DataFrame with one row per roof."""
        table = pd.DataFrame(list(self.roofs)).astype({"threads": "Int64", "capacity": "Int64"})
        table.insert(3, "unit", [roof.unit for roof in self.roofs])
        return table

    def to_text(self) -> str:
        """Serialize the roofs for storage in run metadata.

        Returns:
            Compact JSON with `machine`, `device` and `roofs`.
        """
        return json.dumps([self.machine, self.device, self.roofs], separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Roofs:
        """Deserialize roofs.

        Args:
            text: The output of `to_text`.

        Returns:
            The roofs, without notes or inputs.

        Raises:
            PerfgroveError: `text` does not describe valid roofs.
        """
        try:
            machine, device, roofs = json.loads(text)
            return cls(tuple(Roof(*roof) for roof in roofs), machine, device)
        except (TypeError, ValueError):
            raise PerfgroveError(f"the metadata key {ROOFS_KEY!r} does not hold roofs") from None

    def build_display(self) -> Display:
        """Select the part of `table` that is displayed.

        Returns:
            A title and the table, without the columns that no roof sets.
        """
        from perfgrove.views.roofs_display import build_roofs_display

        return build_roofs_display(self)

    def __repr__(self) -> str:
        from perfgrove.views.roofs_display import format_roofs_with_notes

        return format_roofs_with_notes(self)

    def _repr_html_(self) -> str:
        from perfgrove.views.roofs_display import format_roofs_html

        return format_roofs_html(self)


def _is_positive_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and not value <= 0 and value < 1e300


def _validate_roof(roof: Roof) -> Roof:
    """Validate `roof`, and return it with built-in numeric types and a canonical level or precision."""
    if roof.kind not in (MEMORY, COMPUTE):
        raise PerfgroveError(f"a roof's kind is memory or compute, not {roof.kind!r}")
    if not isinstance(roof.of, str) or not isinstance(roof.name, str):
        raise PerfgroveError(
            f"a roof's level, precision and name must be strings, not {roof.of!r}, {roof.name!r}"
        )
    level_or_precision = (
        normalize_level_name(roof.of) if roof.kind == MEMORY else normalize_precision_name(roof.of)
    )
    precisions = (*FLOAT_PRECISIONS, *INTEGER_PRECISIONS)
    if roof.kind == COMPUTE and level_or_precision and level_or_precision not in precisions:
        raise PerfgroveError(f"the precision {roof.of!r} is none of {format_list(precisions, 20)}")
    if roof.kind == MEMORY and not level_or_precision:
        raise PerfgroveError("a memory roof needs a level, such as L1 or DRAM")
    if roof.instructions not in ("", *INSTRUCTIONS):
        raise PerfgroveError(
            f"the instructions {roof.instructions!r} are none of {format_list(INSTRUCTIONS)}"
        )
    rate, threads, capacity = roof.rate, roof.threads, roof.capacity
    if not _is_positive_number(rate):
        raise PerfgroveError(f"the rate of the {roof.label} roof must be a positive number, not {rate!r}")
    for name, value in (("threads", threads), ("capacity", capacity)):
        if value is not None and not (_is_positive_number(value) and value == int(value) and value < 2**62):
            raise PerfgroveError(
                f"{name} of the {roof.label} roof must be a whole number above 0, not {value!r}"
            )
    return roof._replace(
        of=level_or_precision,
        rate=float(rate),
        threads=threads and int(threads),
        capacity=capacity and int(capacity),
    )
