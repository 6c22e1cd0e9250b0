import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import perfgrove as pg
from perfgrove.collect.regions import build_compiler_arguments
from support import get_first_column

MATRIX_SIZE = 96
STRICT_FLAGS = ["-O1", "-Wall", "-Wextra", "-pedantic", "-Werror"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("OMP_WAIT_POLICY", "passive")


def run_command(*arguments):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result


@pytest.fixture(scope="module")
def run_calls(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    program = tmp_path_factory.mktemp("regions") / "script"
    run_command(
        "gcc", *build_compiler_arguments(), Path(__file__).parent / "programs" / "script.c", "-o", program
    )
    return lambda *calls: run_command(program, *calls).stderr


@pytest.mark.parametrize(
    ("compiler", "flags", "source", "precision", "expected_bytes"),
    [
        ("gcc", ["-std=c99", *STRICT_FLAGS], "matmul.c", "fp64", 32 * MATRIX_SIZE**2),
        ("g++", ["-std=c++11", *STRICT_FLAGS], "matmul.c", "fp64", 32 * MATRIX_SIZE**2),
        ("gfortran", STRICT_FLAGS, "matmul.f90", "fp32", 16 * MATRIX_SIZE**2),
    ],
)
def test_matrix_multiply_reports_declared_flops_on_roofline(
    cli, require_program, programs_directory, compiler, flags, source, precision, expected_bytes
):
    library_arguments = cli("regions", *(["--fortran"] if compiler == "gfortran" else [])).out.split()
    run_command(
        require_program(compiler),
        *flags,
        "-fopenmp",
        *library_arguments,
        programs_directory / source,
        "-o",
        "matmul",
    )
    assert run_command("./matmul").stdout == f"{2 * MATRIX_SIZE}\n"
    with open("regions.csv") as file:
        seconds = [float(row["seconds"]) for row in csv.DictReader(file)]
    assert len(seconds) == 3
    gf = pg.read("regions.csv")
    assert get_first_column(gf, f"flops ({precision})") == {"matmul": 2 * MATRIX_SIZE**3}
    assert gf.runs["threads"].tolist() == [3]
    (point,) = pg.roofline(gf).table.itertuples()
    assert (point.flops, point.bytes) == (2 * MATRIX_SIZE**3, expected_bytes)
    assert point.gflops == pytest.approx(2 * MATRIX_SIZE**3 / max(seconds) / 1e9)


def test_macros_expand_to_nothing_without_definition(cli, require_program, programs_directory):
    run_command(
        require_program("gcc"),
        *cli("regions", "--off").out.split(),
        programs_directory / "matmul.c",
        "-o",
        "matmul",
    )
    assert run_command("./matmul").stdout == f"{2 * MATRIX_SIZE}\n"
    assert os.listdir() == ["matmul"]


def test_copied_sources_compile_and_do_not_overwrite_foreign_files(
    cli, require_program, programs_directory, tmp_path
):
    library_arguments = cli("regions", "--copy-to", "third/party").out.split()
    assert str(tmp_path.resolve() / "third/party/roofline_events.c") in library_arguments
    run_command(require_program("gcc"), *library_arguments, programs_directory / "matmul.c", "-o", "matmul")
    Path("third/party/roofline_events.h").write_text("another library's")
    assert "is not perfgrove's" in cli("regions", "--copy-to", "third/party").err


def test_calls_accumulate_and_special_characters_are_preserved(run_calls, monkeypatch):
    monkeypatch.setenv("PERFGROVE_REGIONS", "mine.csv")
    special_name = 'a, "b"; 100%s'
    assert (
        run_calls(
            "i", *[f"+{special_name}", f"w{special_name}", f"-{special_name}", "+plain", "-plain"] * 2, "f"
        )
        == ""
    )
    assert os.listdir() == ["mine.csv"]
    gf = pg.read("mine.csv")
    assert get_first_column(gf, "calls") == {special_name: 2, "plain": 2}
    assert get_first_column(gf, "bytes") == pytest.approx(
        {special_name: 40, "plain": float("nan")}, nan_ok=True
    )


def test_consecutive_threads_accumulate_elapsed_time(run_calls):
    run_calls("i", "ta", "ta", "ta", "wa", "f")
    gf = pg.read("regions.csv")
    assert get_first_column(gf, "elapsed")["a"] >= 0.06
    assert (get_first_column(gf, "flops"), get_first_column(gf, "threads used")) == ({"a": 10}, {"a": 1})


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ("i +a +b -a -b f", '"b" starts inside "a"'),
        ("i +a -b f", '"b" stops in a thread that is not inside it'),
        ("i +a f", '"a" is still open'),
        ("+a -a i f", "before init"),
        ("i + - f", "no name"),
        ("i +a -a wb f", '"b", which never started'),
        ("i +a na -a f", "-5 flops"),
    ],
)
def test_usage_error_is_reported_and_removes_table(run_calls, calls, message):
    run_calls("i", "+earlier", "-earlier", "f")
    (line,) = run_calls(*calls.split()).splitlines()
    assert message in line
    assert os.listdir() == []


def test_missing_finalize_and_write_failure_are_reported(run_calls, monkeypatch):
    assert "ends without finalize" in run_calls("i", "+a", "-a")
    monkeypatch.setenv("PERFGROVE_REGIONS", "absent/regions.csv")
    assert "cannot write absent/regions.csv" in run_calls("i", "+a", "-a", "f")


def test_sweep_of_mpi_program_merges_rank_tables(cli, require_program, mpirun, programs_directory):
    run_command(
        require_program("mpicc"), *build_compiler_arguments(), programs_directory / "dot.c", "-o", "dot"
    )
    flags = ["--param", "size=1e4,1e5", "--param", "ranks=1,2", "--repeat", "2", "--timeout", "60"]
    result = cli("sweep", *flags, "--out", "runs", "--", *mpirun, "-n", "{ranks}", "./dot", "{size}")
    assert result.code == 0, result.err
    assert Path("runs/size-1e4_ranks-2/repeat-1/perfgrove-run.log").read_text().split() == ["40000"] * 2
    gf = pg.read("runs")
    assert sorted(zip(gf.runs["size"], gf.runs["ranks"], gf.runs["repeat"], strict=True)) == [
        (size, ranks, repeat) for size in (10**4, 10**5) for ranks in (1, 2) for repeat in (1, 2)
    ]
    assert gf.table("flops", rank="sum").loc["dot"].tolist() == (2 * gf.runs["size"]).tolist()
    assert (
        gf.table("flops", rank="mean").loc["dot"].tolist()
        == (2 * gf.runs["size"] / gf.runs["ranks"]).tolist()
    )
