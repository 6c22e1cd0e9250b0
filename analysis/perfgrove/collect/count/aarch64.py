"""Classify AArch64 instructions, with NEON, from their assembly syntax. Flops are defined as for x86-64."""

from __future__ import annotations

import re

from perfgrove.collect.count.instruction import Instruction, build_transfer
from perfgrove.model.instruction_mix import UNCLASSIFIED, InstructionClass

_REGISTER_BITS = {"b": 8, "h": 16, "s": 32, "d": 64, "q": 128, "w": 32, "x": 64}
_VECTOR_REGISTER = re.compile(r"\bv\d+\.(\d*)([bhsdq])")
_SCALAR_REGISTER = re.compile(r"\b([bhsdqwx])(?:\d+|zr)\b|\b(?:sp|fp|lr)\b")
_SVE_REGISTER = re.compile(r"\b[zp]\d+\b")
_DC_ZVA_BYTES = 64

_FLOAT_OPERATIONS = {
    "basic": r"f(?:add[pv]?|sub|abd|n?mul|mulx|(?:max|min)(?:nm)?[pv]?|cadd)",
    "fma": r"f(?:n?m(?:add|sub)|ml[as](?:l2?)?|cmla|recps|rsqrts)",
    "math": r"f(?:div|sqrt|recp[ex]|rsqrte)",
    "compare": r"f(?:c?cmpe?|cm(?:eq|g[et]|l[et])|acg[et])",
    "bit": r"f(?:abs|neg)",
}
_INTEGER_OPERATIONS = {
    "fma": r"m(?:add|sub)|[su]m(?:add|sub)l|ml[as]|(?:[su]|sqd)ml[as]l2?|sqrdml[as]h|[su]dot|[su]abal?2?",
    "basic": r"(?:add|sub|adc|sbc|neg|ngc)s?|mul|[su]?mnegl?|[su]mul[lh]2?|(?:sq)?abs|sqneg|add[pv]|"
    r"cinc|cneg|[su](?:q|r?h)?(?:add|sub)(?:[lw]2?|l[pv])?|[su]adalp|r?(?:add|sub)hn2?|[su](?:max|min)[pv]?|"
    r"[su]abdl?2?|sqr?dmul[hl]2?",
    "math": r"[su]div",
    "bit": r"(?:and|bic)s?|or[rn]|eo[rn]|eor3|mvn|not|cinv|ls[lr]|asr|ror|[su]?bf(?:[mix]|iz|xil|c)|extr|"
    r"cl[sz]|cnt|rbit|rev\d*|[su]?q?r?sh[lr](?:u?n|l|u)?2?|[su]r?sra|s[lr]i|crc32\w*",
    "compare": r"c?cm[pn]|tst|cm(?:eq|g[et]|h[is]|l[et]|tst)",
}
_CONTROL = re.compile(r"b|b\.\w+|bl|bl?r(?:a[ab]z?)?|[ct]bn?z|ret(?:a[ab])?|svc")
_CONVERT = re.compile(r"fcvt\w*|[su]cvtf|frint\w*|fjcvtzs|bfcvt\w*")
_MOVE = re.compile(
    r"[fsu]?mov[iknz]?|mvni|adrp?|f?csel|cs(?:et|etm|inc|inv|neg)|[su]xt[bhwl]2?|dup|ins|ext|(?:zip|uzp|trn)[12]|"
    r"tb[lx]|bsl|bi[ft]|(?:[su]q)?xtu?n2?"
)
_ATOMIC = re.compile(r"(?:cas|swp|(?:ld|st)(?:add|clr|eor|set|[su]m(?:ax|in)))\w*")
_CRYPTOGRAPHY = re.compile(r"(?:aes|sha|sm[34]|pmul)\w*")


def classify_instruction(mnemonic: str, operand_text: str) -> Instruction:
    if _SVE_REGISTER.search(operand_text):
        return Instruction(InstructionClass(UNCLASSIFIED), mnemonic=mnemonic)
    if _CONTROL.fullmatch(mnemonic):
        return Instruction(InstructionClass("control"))
    if mnemonic.startswith(("ld", "st", "cas", "swp")):
        return _classify_memory_access(mnemonic, operand_text)
    if mnemonic == "dc" and operand_text.startswith("zva"):
        return build_transfer(0, _DC_ZVA_BYTES)
    if _MOVE.fullmatch(mnemonic):
        return build_transfer(0, 0)
    if _CONVERT.fullmatch(mnemonic):
        return Instruction(InstructionClass("convert"))
    for data_type, patterns in (("fp", _FLOAT_OPERATIONS), ("int", _INTEGER_OPERATIONS)):
        for operation, pattern in patterns.items():
            if re.fullmatch(pattern, mnemonic):
                return Instruction(
                    InstructionClass(operation, data_type, *_get_shape(mnemonic, operand_text))
                )
    if re.match(r"[vbhsdq]\d", operand_text) and not _CRYPTOGRAPHY.fullmatch(mnemonic):
        return Instruction(InstructionClass(UNCLASSIFIED), mnemonic=mnemonic)
    return Instruction(InstructionClass("other"))


def _get_shape(mnemonic: str, operand_text: str) -> tuple[int, int]:
    """Return the bits per element and the number of operations that one execution performs."""
    vectors = _VECTOR_REGISTER.findall(operand_text)
    if operand_text.startswith("v"):
        lanes, element = vectors[1 if mnemonic.endswith("dot") else 0]
        return _REGISTER_BITS[element], int(lanes or 1)
    if vectors and vectors[0][0]:  # A reduction of n lanes to a scalar takes n - 1 operations.
        return _REGISTER_BITS[vectors[0][1]], int(vectors[0][0]) - 1
    return _get_scalar_bits(operand_text)[0], 1


def _get_scalar_bits(text: str) -> list[int]:
    return [_REGISTER_BITS[prefix or "x"] for prefix in _SCALAR_REGISTER.findall(text)]


def _classify_memory_access(mnemonic: str, operand_text: str) -> Instruction:
    if operand_text.startswith("{"):
        register_list, _, remainder = operand_text.partition("}")
        is_one_element = remainder.startswith("[") or mnemonic.endswith("r")
        bits = sum(
            _REGISTER_BITS[element] * (1 if is_one_element else int(lanes))
            for lanes, element in _VECTOR_REGISTER.findall(register_list)
        )
    else:
        registers = _get_scalar_bits(operand_text.partition("[")[0])
        if re.fullmatch(r"stl?x[rp][bh]?", mnemonic):
            registers = registers[1:]  # The first register receives the status.
        elif _ATOMIC.fullmatch(mnemonic):
            registers = registers[: 2 if mnemonic.startswith("casp") else 1]
        element_bits = 32 if mnemonic.endswith("sw") else {"b": 8, "h": 16}.get(mnemonic[-1])
        bits = sum(element_bits or size for size in registers)
    if _ATOMIC.fullmatch(mnemonic):
        return build_transfer(bits // 8, bits // 8)
    return build_transfer(bits // 8, 0) if mnemonic.startswith("ld") else build_transfer(0, bits // 8)
