"""Decode assembled instructions. The expected values are from the Intel and Arm architecture manuals."""

import subprocess

import pytest

from perfgrove.model.instruction_mix import find_class_metrics

elffile = pytest.importorskip("elftools.elf.elffile", reason="needs the count extra")
object_files = pytest.importorskip("perfgrove.collect.count.object_files", reason="needs the count extra")

# The instruction, its class, its flops or integer operations, and its bytes.
X86_CASES = [
    ("addsd xmm0, xmm1", "fp64 basic", 1, 0),
    ("mulps xmm0, [rax+4*rbx]", "fp32 basic x4", 4, 16),
    ("vaddss xmm0, xmm1, [rax]", "fp32 basic", 1, 4),
    ("vmaxpd ymm0, ymm1, ymm2", "fp64 basic x4", 4, 0),
    ("vhaddpd ymm0, ymm1, ymm2", "fp64 basic x4", 4, 0),
    ("vfmadd231pd ymm0, ymm1, [rip+64]", "fp64 fma x4", 8, 32),
    ("vfnmsub132ss xmm0, xmm1, xmm2", "fp32 fma", 2, 0),
    ("vfmaddsub213ps ymm0, ymm1, ymm2", "fp32 fma x8", 16, 0),
    ("vsqrtps ymm0, ymm1", "fp32 math x8", 8, 0),
    ("divsd xmm0, [rax]", "fp64 math", 1, 8),
    ("ucomisd xmm0, [rax]", "fp64 compare", 0, 8),
    ("cmpltsd xmm0, xmm1", "fp64 compare", 0, 0),
    ("andpd xmm0, xmm1", "fp64 bit x2", 0, 0),
    ("cvtsi2sd xmm0, dword ptr [rax]", "convert", 0, 4),
    ("fmul qword ptr [rax]", "fp80 basic", 1, 8),
    ("fld tbyte ptr [rax]", "80-bit load", 0, 10),
    ("fstp qword ptr [rax]", "64-bit store", 0, 8),
    ("vxorps xmm0, xmm1, xmm1", "move", 0, 0),
    ("xor eax, eax", "move", 0, 0),
    ("vmovupd [rax], ymm0", "256-bit store", 0, 32),
    ("vbroadcastsd ymm0, [rax]", "64-bit load", 0, 8),
    ("vgatherdpd ymm0, [rax+8*xmm1], ymm2", "256-bit load", 0, 32),
    ("vgatherqps xmm0, [rax+4*ymm1], xmm2", "128-bit load", 0, 16),
    ("vgatherqps xmm0, [rax+4*xmm1], xmm2", "64-bit load", 0, 8),
    ("rep movsq", "64-bit store", 0, 16),
    ("push qword ptr [rax]", "64-bit store", 0, 16),
    ("pop rbx", "64-bit load", 0, 8),
    ("call [rax]", "control", 0, 16),
    ("ret", "control", 0, 8),
    ("lock add dword ptr [rax], 1", "int32 basic", 1, 8),
    ("cmp byte ptr [rax], 1", "int8 compare", 0, 1),
    ("imul qword ptr [rax]", "int64 basic", 1, 8),
    ("lea r9d, [rax+rbx]", "int32 basic", 1, 0),
    ("shl si, 3", "int16 bit", 1, 0),
    ("vpaddd ymm0, ymm1, ymm2", "int32 basic x8", 8, 0),
    ("pmaddwd xmm0, xmm1", "int16 fma x8", 16, 0),
    ("prefetcht0 [rax]", "other", 0, 0),
    ("nop dword ptr [rax]", "other", 0, 0),
    ("vscalefpd ymm0, ymm1, ymm2", "unclassified", 0, 0),
]
AARCH64_CASES = [
    ("fadd d0, d1, d2", "fp64 basic", 1, 0),
    ("fmul v0.4s, v1.4s, v2.s[1]", "fp32 basic x4", 4, 0),
    ("fmul s0, s1, v2.s[1]", "fp32 basic", 1, 0),
    ("fmla v0.2d, v1.2d, v2.2d", "fp64 fma x2", 4, 0),
    ("fmls v0.8h, v1.8h, v2.8h", "fp16 fma x8", 16, 0),
    ("fnmsub s0, s1, s2, s3", "fp32 fma", 2, 0),
    ("fdiv v0.2s, v1.2s, v2.2s", "fp32 math x2", 2, 0),
    ("faddp d0, v1.2d", "fp64 basic", 1, 0),
    ("fmaxv s0, v1.4s", "fp32 basic x3", 3, 0),
    ("fcmp d0, #0.0", "fp64 compare", 0, 0),
    ("fneg d0, d1", "fp64 bit", 0, 0),
    ("scvtf d0, x1", "convert", 0, 0),
    ("fmov d0, #1.0", "move", 0, 0),
    ("ldr q0, [x1, x2]", "128-bit load", 0, 16),
    ("ldp d0, d1, [x1], #16", "128-bit load", 0, 16),
    ("stp x29, x30, [sp, #-32]!", "128-bit store", 0, 16),
    ("str wzr, [x0]", "32-bit store", 0, 4),
    ("ldrsh x0, [x1]", "16-bit load", 0, 2),
    ("ldpsw x0, x1, [x2]", "64-bit load", 0, 8),
    ("ld1 {v0.2d-v3.2d}, [x0], x5", "512-bit load", 0, 64),
    ("ld1r {v0.4s}, [x0]", "32-bit load", 0, 4),
    ("st2 {v0.s, v1.s}[1], [x0]", "64-bit store", 0, 8),
    ("stxr w0, x1, [x2]", "64-bit store", 0, 8),
    ("ldadd w0, w1, [x2]", "32-bit store", 0, 8),
    ("add x0, x1, w2, sxtw #3", "int64 basic", 1, 0),
    ("sub sp, sp, #16", "int64 basic", 1, 0),
    ("madd w0, w1, w2, w3", "int32 fma", 2, 0),
    ("add v0.16b, v1.16b, v2.16b", "int8 basic x16", 16, 0),
    ("cmp x0, #1", "int64 compare", 0, 0),
    ("b.ne .", "control", 0, 0),
    ("prfm pldl1keep, [x0]", "other", 0, 0),
    ("fadd z0.d, z1.d, z2.d", "unclassified", 0, 0),
]


def link_library(compiler, source_path, *flags):
    library = source_path.with_suffix(".so")
    subprocess.run([compiler, "-shared", "-nostdlib", *flags, source_path, "-o", library], check=True)
    with library.open("rb") as file:
        symbols = elffile.ELFFile(file).get_section_by_name(".symtab").iter_symbols()
        return str(library), {symbol.name: symbol.entry for symbol in symbols}


@pytest.mark.parametrize(
    ("compiler", "directive", "cases"),
    [
        ("x86_64-linux-gnu-gcc", ".intel_syntax noprefix", X86_CASES),
        ("aarch64-linux-gnu-gcc", ".arch armv8.2-a+fp16+sve", AARCH64_CASES),
    ],
    ids=["x86-64", "aarch64"],
)
def test_instructions_have_documented_work(require_program, tmp_path, compiler, directive, cases):
    source = tmp_path / "cases.s"
    source.write_text(
        "\n".join([directive, *(f"case{index}: {case[0]}" for index, case in enumerate(cases)), ""])
    )
    library, symbols = link_library(require_program(compiler), source)
    addresses = [symbols[f"case{index}"].st_value for index in range(len(cases))]
    instructions = object_files.decode_instructions(library, addresses)
    for (text, class_name, operations, byte_count), instruction in zip(cases, instructions, strict=True):
        instruction_class = instruction.instruction_class
        name = f"instructions ({class_name})"
        assert instruction_class.metric_name == name, text
        assert (instruction_class.operation_count, instruction.memory_bytes) == (operations, byte_count), text
        assert find_class_metrics([name, "instructions (inc)"]) == {name: instruction_class}


@pytest.mark.parametrize(("flag", "lanes"), [("-fno-tree-vectorize", 1), ("-ftree-vectorize", 2)])
def test_cross_compiled_triad_has_known_work(require_program, tmp_path, flag, lanes):
    # Fully unrolled, so that each instruction would execute once.
    source = tmp_path / "triad.c"
    source.write_text(
        "void triad(double *restrict a, double *b, double *c, double s) {\n"
        "  for (int i = 0; i < 8; i++) a[i] = b[i] + s * c[i];\n}\n"
    )
    library, symbols = link_library(require_program("aarch64-linux-gnu-gcc"), source, "-O3", flag)
    start, size = symbols["triad"].st_value, symbols["triad"].st_size
    instructions = object_files.decode_instructions(library, range(start, start + size, 4))
    arithmetic = [item.instruction_class for item in instructions if item.instruction_class.data_type == "fp"]
    assert sum(instruction_class.operation_count for instruction_class in arithmetic) == 2 * 8
    assert {instruction_class.lanes for instruction_class in arithmetic} == {lanes}
    assert sum(instruction.memory_bytes for instruction in instructions) == 24 * 8


def test_missing_file_gives_undecoded_instructions(tmp_path):
    (instruction,) = object_files.decode_instructions(str(tmp_path / "absent.so"), [4096])
    assert instruction.instruction_class.operation == "undecoded"
