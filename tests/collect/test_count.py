"""Count real programs whose work is known from arithmetic."""

import functools
import importlib.util
import platform
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

import perfgrove as pg
from perfgrove.collect.count import cache_model, callgrind_output, execution
from perfgrove.collect.regions import build_compiler_arguments
from perfgrove.collect.roofs.topology import Cache
from perfgrove.model.instruction_mix import find_class_metrics

PROGRAMS = Path(__file__).parent / "programs" / "count"
SCALAR_FLAGS = ("-O2", "-fno-tree-vectorize", "-ffp-contract=off")
VECTOR_FLAGS = ("-O3", "-march=haswell") if platform.machine() == "x86_64" else ("-O3",)
ROOFS = pg.Roofs(
    (
        *(pg.Roof("memory", level, rate) for level, rate in (("L1", 4000), ("L2", 2000), ("DRAM", 1000))),
        *(pg.Roof("compute", precision, 800) for precision in ("fp64", "fp32")),
        *(pg.Roof("compute", precision, 100, None, "scalar") for precision in ("fp64", "fp32")),
    )
)
requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def valgrind(require_program):
    for module in ("capstone", "elftools"):
        pytest.importorskip(module, reason="needs the count extra")
    return require_program("valgrind")


@pytest.fixture(scope="module")
def compile_cached(tmp_path_factory):
    @functools.cache
    def compile_program(source, *flags, has_regions=True):
        is_fortran = source.endswith(".f90")
        compiler = "gfortran" if is_fortran else "gcc"
        if not shutil.which(compiler):
            pytest.skip(f"needs {compiler}")
        program = tmp_path_factory.mktemp("build") / Path(source).stem
        library = build_compiler_arguments(fortran=is_fortran)
        arguments = [*(library if has_regions else library[1:2]), PROGRAMS / source, *flags]
        subprocess.run(
            [compiler, "-g", "-fopenmp", *arguments, "-o", program], check=True, cwd=program.parent
        )
        return program

    return compile_program


@pytest.fixture
def build_program(valgrind, compile_cached):
    return compile_cached


def get_rows(gf, name):
    return gf.data[gf.data["node"] == gf.node(name)]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("flags", [SCALAR_FLAGS, VECTOR_FLAGS], ids=["scalar", "vector"])
@pytest.mark.parametrize("source", ["product.c", "product.f90"])
def test_matrix_product_has_2n3_flops(build_program, monkeypatch, source, flags, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    gf = pg.count([build_program(source, *flags), "64"], cache_simulation=False)
    (row,) = gf.data.to_dict("records")
    assert row["flops"] == row["flops (fp32)"] == pytest.approx(2 * 64**3, rel=0.001)
    assert gf.threads["flops"].tolist() == pytest.approx([2 * 64**3 / threads] * threads, rel=0.001)
    assert (gf.threads["time"] > 0).all() and row["threads used"] == threads
    assert row["vector share"] == 0 if flags == SCALAR_FLAGS else row["vector share"] >= 0.49
    assert sum(row[name] for name in find_class_metrics(row)) == row["instructions"]
    assert "bytes (DRAM)" not in row and not gf.notes


def test_command_output_is_accepted_by_the_studies(cli, build_program):
    result = cli("count", "-o", "app.grove", "--", build_program("product.c", *SCALAR_FLAGS), 100)
    assert result.code == 0 and "2.00 MFLOP" in result.out and "simulated" in result.err
    assert [path.name for path in Path().iterdir()] == ["app.grove"]
    roofline = pg.roofline("app.grove", ROOFS)
    assert "L2 and DRAM bytes simulated" in roofline.title
    assert set(roofline.table["level"]) == {"L1", "L2", "DRAM"}
    assert roofline.table["advice"][0].startswith("Scalar code, so the scalar roof applies")
    assert roofline.plot().data
    rates = pg.rates("app.grove").table
    assert rates["gflops"][0] == pytest.approx(2e6 / rates["time"][0] / 1e9)
    mix = pg.mix("app.grove")
    assert mix.table.loc[0, ["type", "operation", "lanes", "executions"]].tolist() == [
        "fp32",
        "basic",
        1,
        2e6,
    ]
    assert mix.table["share"].sum() == pytest.approx(1) and mix.plot().data
    assert "product" in cli("tree", "app.grove", "--metric", "instructions").out


@pytest.mark.parametrize("threads", [1, 2])
def test_triad_beyond_the_cache_has_known_traffic(build_program, monkeypatch, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    gf = pg.count([build_program("triad.c", *VECTOR_FLAGS), "100000", "3"], cache_mib=0.5)
    row, element_count = gf.data.iloc[0], 3 * 100_000
    assert (row["flops (fp64)"], row["calls"], row["threads used"]) == (2 * element_count, 3, threads)
    assert row["fma flops"] == row["flops"]
    assert row["bytes (L1)"] == pytest.approx(24 * element_count, rel=0.01)
    # Two arrays are read; the third is read by write-allocate and then written back.
    assert row["bytes (L2)"] == pytest.approx(32 * element_count, rel=0.1)
    assert row["bytes (DRAM)"] == pytest.approx(32 * element_count, rel=0.1)


def test_triad_within_the_cache_has_no_memory_traffic_and_repeats_exactly(build_program):
    command = [build_program("triad.c", *VECTOR_FLAGS), "10000", "5"]
    first, second = (pg.count(command, cache_mib=4).data.iloc[0] for _ in range(2))
    assert first["bytes (DRAM)"] < 0.02 * first["bytes (L1)"]
    assert first["instructions"] == second["instructions"]


def test_mix_separates_builds_of_one_command(build_program):
    frames = [
        pg.count(
            [shutil.copy(build_program("triad.c", *flags), "./app"), "1000", "1"], cache_simulation=False
        )
        for flags in (SCALAR_FLAGS, VECTOR_FLAGS)
    ]
    table = pg.mix(pg.concat(frames)).table
    arithmetic = table[table["type"] == "fp64"].dropna(subset="operations")
    assert arithmetic[["operation", "operations"]].to_numpy().tolist() == [["basic", 2000], ["fma", 2000]]


def test_openblas_dgemm_includes_its_worker_threads(build_program, monkeypatch):
    if "/" not in subprocess.check_output(["gcc", "-print-file-name=libopenblas.so"], text=True):
        pytest.skip("needs OpenBLAS")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    gf = pg.count([build_program("dgemm.c", "-O2", "-lopenblas"), "200"], cache_simulation=False)
    assert gf.data["flops (fp64)"][0] == pytest.approx(2 * 200**3, rel=0.02)
    assert gf.data["vector share"][0] > 0.99


def test_mpi_ranks_are_counted_separately(build_program, mpirun):
    command = [*mpirun, "-n", "2", build_program("triad.c", *VECTOR_FLAGS), "1000", "2"]
    for per, name in (("region", "triad"), ("function", "compute_triad._omp_fn.0")):
        gf = pg.count(command, per=per, cache_simulation=False)
        assert get_rows(gf, name)[["rank", "flops"]].to_numpy().tolist() == [[0, 4000], [1, 8000]]
        assert gf.runs["ranks"][0] == 2
    assert not list(Path().iterdir())


def test_functions_have_source_locations_and_sampled_times(build_program, require_program):
    probe = [require_program("perf"), "record", "--no-bpf-event", "-B", "-N", "-e", "cpu-clock:u", "true"]
    is_permitted = subprocess.run(probe, capture_output=True).returncode == 0
    gf = pg.count([build_program("product.c", "-O0", has_regions=False), "200"], cache_simulation=False)
    node, (row,) = gf.node("main._omp_fn.0"), get_rows(gf, "main._omp_fn.0").to_dict("records")
    assert row["flops"] == 2 * 200**3
    source = Path(gf.nodes["file"][node])
    assert source.read_text().splitlines()[gf.nodes["line"][node] - 1] == "#pragma omp parallel"
    assert "libc.so.6/malloc" in gf.paths
    if is_permitted:
        assert row["time"] > 0.5 * gf.data["time"].sum()
        assert pg.roofline(gf, ROOFS).table["gflops"][0] == pytest.approx(row["flops"] / row["time"] / 1e9)
    else:
        assert "no-function-times" in [note.code for note in gf.notes]


def test_without_perf_there_are_intensities_but_no_rates(build_program, monkeypatch, tmp_path):
    (tmp_path / "perf").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    gf = pg.count([build_program("triad.c", *SCALAR_FLAGS, has_regions=False), "10000", "1"])
    assert "no-function-times" in [note.code for note in gf.notes]
    result = pg.roofline(gf, ROOFS)
    row = result.table[result.table["level"] == "L1"].iloc[0]
    assert row["path"] == "triad/compute_triad._omp_fn.0" and pd.isna(row["gflops"])
    assert row["intensity"] == pytest.approx(2 / 24, rel=0.001)
    with pytest.raises(pg.NotApplicableError, match="no times"):
        result.plot()


@requires_x86
def test_unusual_regions(build_program, tmp_path, monkeypatch):
    monkeypatch.setattr(callgrind_output, "_CHUNK_BYTES", 4096)
    (tmp_path / "input").write_text("100\n")
    gf = pg.count([build_program("unusual.c", "-O2"), "regions"], stdin="input", cache_mib=0.125)
    rows = gf.data.set_index(gf.nodes["name"].to_numpy()[gf.data["node"]])
    assert rows["flops"].to_dict() == {
        'a, "b"/é': 300,
        "second": 21,
        "adaptive": 1,
        "stream": 0,
        "generated": 0,
    }
    assert (rows["time"] > 0).all()
    assert rows["bytes (DRAM)"]["stream"] == pytest.approx(2**22, rel=0.05)
    assert rows["instructions (undecoded)"]["generated"] == 2**16 + 2
    assert {"call-counts-differ", "undecoded-instructions"} <= {note.code for note in gf.notes}


@requires_x86
def test_forked_child_does_not_repeat_the_counts_of_its_parent(build_program):
    program = build_program("unusual.c", "-O2")
    gf = pg.count(["env", "NAME=value", program, "fork"], per="function", cache_simulation=False)
    assert gf.data["flops"].sum() == 1000


@requires_x86
@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("avx512", "cannot run the AVX-512 instruction in main .*-march=x86-64-v3"),
        ("nested", '"inner" starts inside "outer"'),
        ("frequent", "enters regions 200,001 times"),
    ],
)
def test_programs_that_cannot_be_counted_raise(build_program, argument, message):
    with pytest.raises(pg.PerfgroveError, match=message):
        pg.count([build_program("unusual.c", "-O2"), argument], cache_simulation=False)


def test_sve_instruction_is_recognised_in_valgrind_message():
    # Synthetic, in the format of VEX's guest_arm64_toIR.c. The encoding is `fadd z0.d, z1.d, z2.d`.
    message = "disInstr(arm64): unhandled instruction 0x65C20020\n==1==    at 0x10870C: main (app.c:3)\n"
    assert "SVE instruction in main (app.c:3)" in execution.describe_unhandled_instruction(message)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "sh", "-c", "echo no input file; exit 3"], "exited with 3 by itself"),
        (["--", "sh", "-c", "echo no input file; exit 3"], "\n  no input file"),
        (["--per", "function", "--", "mkdir", "once"], "exited with 1 under Valgrind"),
        (["--timeout", "0.2", "--", "sleep", "60"], "exceeded the timeout of 0.2 s"),
        (["--per", "region", "--", "true"], "recorded no region"),
        (["--per", "loop", "--", "true"], "There are: region, function"),
        (["--cache-mib", "0", "--", "true"], "cache_mib must be"),
        (["--stdin", "absent", "--", "true"], "stdin must be"),
        (["-o", "counts.csv", "--", "true"], "ends in .grove"),
        (["-o", "absent/counts.grove", "--", "true"], "cannot write"),
        (["--", "./absent"], "there is no such file"),
    ],
)
def test_errors_name_their_cause(cli, valgrind, arguments, message):
    result = cli("count", *arguments)
    assert result.code == 2 and message in result.err
    assert not Path("counts.grove").exists()


def test_missing_requirements_raise_with_install_commands(valgrind, monkeypatch):
    count, program = pg.count, shutil.which("true")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(pg.PerfgroveError, match=r'pip install "\.\[count\]"'):
        count(program)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(pg.PerfgroveError, match="apt install valgrind"):
        count(program)


def test_cache_model_divides_shared_cache_and_keeps_its_capacity(monkeypatch):
    caches = [Cache("L1", 48 * 2**10, 12, 64), *[Cache("L3", 105 * 2**20, 15, 64)] * 2]
    monkeypatch.setattr(cache_model, "read_caches", lambda cpus: caches)
    model = cache_model.build_cache_model(6, None)
    assert model.first_level == caches[0]
    assert model.last_level.capacity == pytest.approx(35 * 2**20, rel=0.04)
    assert (model.last_level.capacity // model.last_level.associativity // 64).bit_count() == 1
