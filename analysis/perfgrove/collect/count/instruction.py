"""What one execution of a machine instruction does."""

from __future__ import annotations

from typing import NamedTuple

from perfgrove.model.instruction_mix import InstructionClass


class Instruction(NamedTuple):
    """A decoded instruction.

    Attributes:
        instruction_class: Its row in the instruction mix.
        memory_bytes: The bytes that it loads plus those that it stores.
        is_non_temporal: Whether it is a store that bypasses the caches.
        mnemonic: Its name, if it is unclassified.
    """

    instruction_class: InstructionClass
    memory_bytes: int = 0
    is_non_temporal: bool = False
    mnemonic: str = ""


def build_transfer(loaded_bytes: int, stored_bytes: int, *, is_non_temporal: bool = False) -> Instruction:
    """Return an instruction that only moves data: a store, a load, or a move between registers."""
    if not (width := stored_bytes or loaded_bytes):
        return Instruction(InstructionClass("move"))
    instruction_class = InstructionClass("store" if stored_bytes else "load", "", 8 * width)
    return Instruction(instruction_class, loaded_bytes + stored_bytes, is_non_temporal)
