"""Decode the instructions at given addresses of ELF files. Requires capstone and pyelftools."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import capstone
from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS
from elftools.elf.elffile import ELFFile

from perfgrove.collect.count import aarch64, x86
from perfgrove.collect.count.instruction import Instruction
from perfgrove.errors import PerfgroveError
from perfgrove.model.instruction_mix import UNDECODED, InstructionClass

_MAX_INSTRUCTION_BYTES = 15
_UNDECODED_INSTRUCTION = Instruction(InstructionClass(UNDECODED))
_ARCHITECTURES = {
    "EM_X86_64": (capstone.CS_ARCH_X86, capstone.CS_MODE_64, x86.classify_instruction),
    "EM_AARCH64": (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM, aarch64.classify_instruction),
}
# Immediates and addresses do not affect the class. Without them, few texts differ.
_IRRELEVANT_TEXT = re.compile(r"0x[0-9a-f]+|(?<=\[)[^\]]+")


class CodeSegment(NamedTuple):
    address: int
    file_offset: int
    size: int


def read_code_segments(path: str) -> tuple[str, list[CodeSegment]]:
    """Return the machine type and the executable segments; none if `path` is not a readable ELF file."""
    try:
        with open(path, "rb") as file:
            elf = ELFFile(file)
            # iter_segments() would also parse the sections, for the dynamic segment.
            file.seek(elf["e_phoff"])
            headers = [elf.structs.Elf_Phdr.parse_stream(file) for _ in range(elf.num_segments())]
    except (OSError, ELFError):
        return "", []
    return elf["e_machine"], [
        CodeSegment(header.p_vaddr, header.p_offset, header.p_filesz)
        for header in headers
        if header.p_type == "PT_LOAD" and header.p_flags & P_FLAGS.PF_X
    ]


def decode_instructions(path: str, addresses: Sequence[int]) -> list[Instruction]:
    """Return the instruction at each of `addresses`, which are virtual addresses before relocation."""
    machine, segments = read_code_segments(path)
    instructions = [_UNDECODED_INSTRUCTION] * len(addresses)
    if not segments:
        return instructions
    if machine not in _ARCHITECTURES:
        raise PerfgroveError(f"{path} is compiled for {machine}; only x86-64 and AArch64 can be counted")
    architecture, mode, classify = _ARCHITECTURES[machine]
    disassemble = capstone.Cs(architecture, mode).disasm_lite
    for segment in segments:
        with open(path, "rb") as file:
            file.seek(segment.file_offset)
            code = file.read(segment.size)
        for index, address in enumerate(addresses):
            if 0 <= (offset := address - segment.address) < segment.size:
                for _, _, mnemonic, operands in disassemble(
                    code[offset : offset + _MAX_INSTRUCTION_BYTES], address, 1
                ):
                    instructions[index] = _classify_cached(
                        classify, mnemonic, _IRRELEVANT_TEXT.sub("0", operands)
                    )
    return instructions


@lru_cache(maxsize=2**16)
def _classify_cached(
    classify: Callable[[str, str], Instruction], mnemonic: str, operand_text: str
) -> Instruction:
    return classify(mnemonic, operand_text)
