"""The classes of an instruction mix. A GraphFrame stores the executions of each class as a metric."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

INSTRUCTIONS = "instructions"
UNCLASSIFIED = "unclassified"
"""The operation of a floating-point or vector instruction whose work is unknown."""
UNDECODED = "undecoded"
"""The operation of an instruction that is in no file, such as the output of a JIT compiler."""

_OPERATIONS_PER_LANE = {
    "fp": {"basic": 1, "fma": 2, "math": 1},
    "int": {"basic": 1, "fma": 2, "math": 1, "bit": 1},
}
_METRIC_PATTERN = re.compile(
    rf"{INSTRUCTIONS} \((?!inc\))(?:(fp|int|)([0-9]+)(?:-bit)? )?([a-z]+)(?: x([0-9]+))?\)"
)


class InstructionClass(NamedTuple):
    """Instructions that do the same amount and type of work.

    Attributes:
        operation: `basic`, `fma`, `math`, `bit`, `compare`, `convert`, `load`, `store`, `move`, `control`,
            `other`, UNCLASSIFIED or UNDECODED.
        data_type: `fp`, `int`, or empty if the instruction does not interpret its data.
        bits: The size of one element, or of the whole access for a load or store. 0 if not applicable.
        lanes: The number of elements that one execution processes.
    """

    operation: str
    data_type: str = ""
    bits: int = 0
    lanes: int = 1

    @property
    def operation_count(self) -> int:
        """The flops or integer operations of one execution."""
        return self.lanes * _OPERATIONS_PER_LANE.get(self.data_type, {}).get(self.operation, 0)

    @property
    def type_name(self) -> str:
        """`fp64`, `int32`, `256-bit`, or empty."""
        return f"{self.data_type}{self.bits}{'' if self.data_type else '-bit'}" if self.bits else ""

    @property
    def metric_name(self) -> str:
        """The name of its metric, such as `instructions (fp64 fma x4)`."""
        words = (self.type_name, self.operation, f"x{self.lanes}" * (self.lanes > 1))
        return f"{INSTRUCTIONS} ({' '.join(filter(None, words))})"


def find_class_metrics(names: Iterable[str]) -> dict[str, InstructionClass]:
    """Return the class of each of `names` that is the metric of one."""
    return {
        match[0]: InstructionClass(match[3], match[1] or "", int(match[2] or 0), int(match[4] or 1))
        for match in map(_METRIC_PATTERN.fullmatch, names)
        if match
    }
