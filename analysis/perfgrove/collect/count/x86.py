"""Classify x86-64 instructions, up to AVX2 and FMA, from their Intel syntax.

Flops follow Intel's FP_ARITH_INST_RETIRED event: add, subtract, multiply, divide, square root, reciprocal,
minimum and maximum count once per element, and a fused multiply-add twice.
"""

from __future__ import annotations

import re

from perfgrove.collect.count.instruction import Instruction, build_transfer
from perfgrove.model.instruction_mix import UNCLASSIFIED, InstructionClass

_POINTER_BYTES = {
    "byte": 1,
    "word": 2,
    "dword": 4,
    "qword": 8,
    "tbyte": 10,
    "xword": 10,
    "xmmword": 16,
    "ymmword": 32,
}
_REGISTER_BYTES = [
    (re.compile(pattern), size)
    for pattern, size in (
        (r"ymm\d+", 32),
        (r"xmm\d+", 16),
        (r"e[a-z]{2}|r\d+d", 4),
        (r"r[a-z]{2}|r\d+|mm\d", 8),
        (r"[a-d][lh]|[sd]il|[sb]pl|r\d+b", 1),
        (r"[a-d]x|[sd]i|[sb]p|r\d+w", 2),
    )
]
_ELEMENT_BITS = {"b": 8, "w": 16, "d": 32, "q": 64}

_FLOAT_OPERATIONS = {
    "basic": r"h?add|h?sub|addsub|mul|min|max",
    "fma": r"fn?m(?:add|sub|addsub|subadd)(?:132|213|231)?|dp",
    "math": r"div|sqrt|rcp|rsqrt",
    "compare": r"cmp\w*|u?comi|test",
    "convert": r"round",
    "bit": r"andn?|x?or",
}
_X87_OPERATIONS = {
    "basic": r"fi?(?:add|subr?|mul)p?",
    "math": r"fi?divr?p?|fsqrt|fsin|fcos|fsincos|fpa?tan|f2xm1|fyl2x(?:p1)?|fscale|fprem1?",
    "compare": r"f[ui]?comi?p{0,2}|fu?compi|ftst|fxam",
    "convert": r"frndint|fxtract",
    "bit": r"fabs|fchs",
}
_PACKED_INTEGER_OPERATIONS = {
    "basic": r"ph?(?:add|sub)(?:u?s)?|pmul(?:l|h|hu|hrs|u?d)|p(?:min|max)[su]|pavg|pabs|psign|psadb",
    "fma": r"pmadd(?:w|ubs)",
    "bit": r"ps(?:ll|rl|ra)v?",
    "compare": r"pcmp(?:eq|gt)",
}
_INTEGER_OPERATIONS = {
    "basic": r"add|ad[co]x?|sub|sbb|inc|dec|neg|i?mul|mulx|lea|xadd",
    "math": r"i?div",
    "bit": r"andn?|x?or|not|s[ah][lr][dx]?|r[oc][lr]x?|bs[fr]|[lt]zcnt|popcnt|bt[crs]|bextr|bls(?:i|r|msk)|"
    r"bzhi|pdep|pext|bswap|crc32",
    "compare": r"cmp|test|bt|cmps[bwdq]|scas[bwdq]|cmpxchg\w*",
}
_TRANSFER = re.compile(
    r"v?(?:p?(?:mask)?mov|lddqu|p?broadcast|p?gather|p?shuf|p?unpck|perm|p?blend|insert|extract|pinsr|pextr|"
    r"palignr|pack|ps[lr]ldq|(?:ld|st)mxcsr).*|cmov.*|set.*|xchg|(?:stos|lods)[bwdq]|c(?:bw|wde?|dqe?|qo)|"
    r"f(?:n?st|ld|ild|ist|bld|bst|xch|cmov).*"
)
_CONTROL = re.compile(r"j\w+|loop\w*|call|ret|syscall")
_NO_MEMORY_ACCESS = re.compile(r"lea|nop|prefetch.*|cl(?:flush|wb).*")
_KNOWN_WITHOUT_ARITHMETIC = re.compile(
    r"v?(?:aes|pclmul|sha|pcmp[ei]str|ptest|phminpos|mpsadbw).*|f(?:x(?:save|rstor)|n?init|n?clex|free|"
    r"(?:inc|dec)stp|nop|n?save|rstor).*"
)
_STACK_BYTES = {"push": 8, "pushfq": 8, "call": 8, "pop": 8, "popfq": 8, "ret": 8, "leave": 8}


def classify_instruction(mnemonic: str, operand_text: str) -> Instruction:
    mnemonic = mnemonic.rpartition(" ")[2]  # Without prefixes such as `lock` and `rep`.
    operands = operand_text.split(", ")
    accesses = [
        0 if _NO_MEMORY_ACCESS.fullmatch(mnemonic) else _get_pointer_bytes(operand) for operand in operands
    ]
    if mnemonic in ("push", "pushfq"):
        return build_transfer(sum(accesses), _STACK_BYTES[mnemonic])
    if mnemonic in ("pop", "popfq", "leave"):
        return build_transfer(_STACK_BYTES[mnemonic], sum(accesses))
    if _CONTROL.fullmatch(mnemonic):
        return Instruction(InstructionClass("control"), sum(accesses) + _STACK_BYTES.get(mnemonic, 0))
    if _TRANSFER.fullmatch(mnemonic):
        if mnemonic == "xchg":
            return build_transfer(sum(accesses), sum(accesses))
        if re.fullmatch(r"f[ib]?ld.*|v?ldmxcsr", mnemonic):
            return build_transfer(sum(accesses), 0)
        return build_transfer(sum(accesses[1:]), accesses[0], is_non_temporal="movnt" in mnemonic)
    if re.fullmatch(r"v?p?xor(?:p[sd])?", mnemonic) and operands[-1] == operands[-2]:
        return build_transfer(0, 0)  # The idiom that clears a register.

    if instruction_class := _classify_vector_unit(mnemonic, operands):
        name = mnemonic if instruction_class.operation == UNCLASSIFIED else ""
        return Instruction(instruction_class, sum(accesses), mnemonic=name)
    if not (operation := _match_operation(_INTEGER_OPERATIONS, mnemonic)):
        return Instruction(InstructionClass("other"), sum(accesses))
    is_destination_read_only = re.fullmatch(r"cmp(?:s.)?|scas.|test|bt|i?mul|i?div", mnemonic)
    stored_bytes = 0 if is_destination_read_only else accesses[0]
    bits = 8 * min(accesses[0] or _get_register_bytes(operands[0]), 8)
    return Instruction(InstructionClass(operation, "int", bits), sum(accesses) + stored_bytes)


def _classify_vector_unit(mnemonic: str, operands: list[str]) -> InstructionClass | None:
    """Return the class of an x87, MMX, SSE or AVX instruction, and None for any other."""
    if _KNOWN_WITHOUT_ARITHMETIC.fullmatch(mnemonic):
        return InstructionClass("other")
    if mnemonic.startswith("f"):
        operation = _match_operation(_X87_OPERATIONS, mnemonic)
        return InstructionClass(operation, "fp", 80) if operation else InstructionClass(UNCLASSIFIED)
    name = mnemonic.removeprefix("v")
    if name.startswith("cvt"):
        return InstructionClass("convert")
    if not any(re.fullmatch(r"[xyz]?mm\d+", operand) for operand in operands):
        return None
    register_bits = 8 * _get_register_bytes(operands[0])
    if not register_bits:
        return InstructionClass(UNCLASSIFIED)
    if re.fullmatch(r"[ps][sd]", name[-2:]) and (operation := _match_operation(_FLOAT_OPERATIONS, name[:-2])):
        bits = 32 if name[-1] == "s" else 64
        return InstructionClass(operation, "fp", bits, register_bits // bits if name[-2] == "p" else 1)
    if re.fullmatch(r"p(?:andn?|x?or)", name):
        return InstructionClass("bit", "int", 64, register_bits // 64)
    if name[-1] in _ELEMENT_BITS and (operation := _match_operation(_PACKED_INTEGER_OPERATIONS, name[:-1])):
        # The multiply-adds are named after their result, which is twice as wide as their elements.
        bits = _ELEMENT_BITS[name[-1]] // (2 if operation == "fma" else 1)
        return InstructionClass(operation, "int", bits, register_bits // bits)
    return InstructionClass(UNCLASSIFIED)


def _match_operation(patterns: dict[str, str], name: str) -> str | None:
    return next((operation for operation, pattern in patterns.items() if re.fullmatch(pattern, name)), None)


def _get_pointer_bytes(operand: str) -> int:
    return _POINTER_BYTES.get(operand.partition(" ptr ")[0], 0)


def _get_register_bytes(operand: str) -> int:
    return next((size for pattern, size in _REGISTER_BYTES if pattern.fullmatch(operand)), 0)
