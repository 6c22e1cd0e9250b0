import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import perfgrove as pg
from perfgrove.collect.sweep.runner import lock_directory
from perfgrove.readers.sweep_records import parse_parameter_values
from support import SAMPLES, build_child_environment, write_cali

# A synthetic program: it reports $1 seconds for its only region, then evaluates $2.
PROGRAM = """#!/bin/sh
echo "$1" >> "$(dirname "$0")/order.txt"
printf 'region,seconds\\nsolve,%s\\n' "$1" > regions.csv
echo "size $1"
eval "$2"
"""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, require_program):
    require_program("sh")
    monkeypatch.chdir(tmp_path)
    Path("program").write_text(PROGRAM)
    Path("program").chmod(0o755)


@pytest.fixture
def run_sweep(cli):
    return lambda flags, *arguments: cli("sweep", "--out", "runs", *flags.split(), "--", *arguments)


def read_execution_order():
    return Path("order.txt").read_text().split()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid_file):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid_file.read_text().strip()], capture_output=True)
    return state.stdout.strip()[:1] not in (b"", b"Z")


def test_all_combinations_run_with_interleaved_repeats(run_sweep):
    result = run_sweep(
        "--param size=1e5,2 --param kind=a,b --repeat 2", "./program", "{size}", "echo {kind}{repeat}"
    )
    assert result.code == 0
    assert read_execution_order() == ["1e5", "1e5", "2", "2"] * 2
    assert "[8/8] size=2 kind=b repeat=2" in result.err
    assert Path("runs/size-2_kind-b/repeat-2/perfgrove-run.log").read_text() == "size 2\nb2\n"
    gf = pg.read("runs")
    assert gf.notes == ()
    assert gf.runs["size"].dtype == "int64"
    assert sorted(zip(gf.runs["size"], gf.runs["kind"], gf.runs["repeat"], strict=True)) == [
        (size, kind, repeat) for size in (2, 100_000) for kind in "ab" for repeat in (1, 2)
    ]
    assert gf.table("time").loc["solve"].tolist() == gf.runs["size"].tolist()
    assert gf.table("time", by="size").shape == (1, 4)


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1e5", "-3", None], [100_000, -3, None]),
        (["0.5", "2"], [0.5, 2]),
        (["9007199254740993"], [9007199254740993]),
        *((texts, texts) for texts in (["1.1", "1.10"], ["007"], ["2", "fast"], ["nan"], ["1e999"], ["1_0"])),
    ],
)
def test_parameter_values_convert_to_numbers_only_if_lossless(texts, values):
    assert parse_parameter_values(texts) == values


@pytest.mark.parametrize("source", ["runs", "runs/**/*.csv", "runs/*/*/*", "runs/*/repeat-1", "shell glob"])
def test_failed_and_timed_out_runs_are_excluded(run_sweep, source):
    script = "case {size} in 2) exit 7;; 3) sleep 60;; esac"
    result = run_sweep("--param size=1,2,3 --timeout 0.5", "./program", "{size}", script)
    assert result.code == 1
    assert "(exit code 7); see runs/size-2/repeat-1/perfgrove-run.log" in result.err
    assert Path("runs/size-2/repeat-1/perfgrove-run.log").read_text() == "size 2\n"
    gf = pg.read(sorted(Path("runs").glob("*/*/*")) if source == "shell glob" else source)
    assert gf.runs["size"].tolist() == [1]
    assert gf.notes == (
        "Left out 1 failed run of a sweep: size-2/repeat-1.",
        "Left out 1 timed out run of a sweep: size-3/repeat-1.",
    )


def test_read_inside_run_directory_applies_run_record(run_sweep, monkeypatch):
    run_sweep("--param size=1,2", "./program", "{size}", "mkdir deep; mv regions.csv deep; test {size} = 1")
    monkeypatch.chdir("runs/size-1/repeat-1/deep")
    assert pg.read(".").runs["size"].tolist() == [1]
    monkeypatch.chdir("../../../size-2/repeat-1/deep")
    with pytest.raises(pg.ReadError, match="Left out 1 failed run"):
        pg.read(".")
    assert "marked failed" in pg.read("regions.csv").notes[0]


def test_command_can_read_its_own_profiles(run_sweep):
    path = build_child_environment()["PYTHONPATH"]
    assert (
        run_sweep(f"--env PYTHONPATH={path}", "./program", "1", f"{sys.executable} -m perfgrove runs .").code
        == 0
    )


def test_sweep_runs_combine_with_other_files(run_sweep):
    run_sweep("--param size=4", "./program", "{size}")
    write_cali("other.cali", [("solve", 1.0)], size=9)
    runs = pg.read(["runs", "other.cali"]).runs
    assert runs["size"].tolist() == [4, 9]
    assert runs["repeat"].isna().tolist() == [False, True]


def test_parameter_does_not_override_profile_metadata(run_sweep):
    profile = SAMPLES / "heat" / "strong" / "ranks-4.cali"
    run_sweep("--param ranks=4,8", "cp", profile, ".")
    gf = pg.read("runs")
    assert gf.runs["ranks"].tolist() == [4, 4]
    assert gf.runs["ranks (sweep)"].tolist() == [4, 8]
    assert "set ranks to 8 where a profile says 4" in gf.notes[0]
    assert gf.table()[1].tolist() == pg.read(profile).table()[0].tolist()
    assert "ranks (sweep)" not in pg.read("runs/ranks-4").runs


def test_non_mpi_profile_counts_as_one_of_the_ranks(run_sweep):
    run_sweep("--param ranks=1,4", "./program", "8", ": {ranks}")
    gf = pg.read("runs")
    assert gf.runs["ranks"].tolist() == [1, 4]
    assert gf.table("time").loc["solve"].tolist() == [8, 8]


def test_log_is_read_only_if_run_has_no_profile(run_sweep):
    command = "cat regions.csv > perfgrove-run.log; test {size} = 1 || rm regions.csv"
    run_sweep(
        "--param size=1,2,3", "./program", "{size}", command + "; test {size} != 3 || : > perfgrove-run.log"
    )
    gf = pg.read("runs")
    assert [Path(source).name for source in gf.runs["source"]] == ["regions.csv", "perfgrove-run.log"]
    assert gf.notes == ("Found no profile in 1 run of a sweep: size-3/repeat-1.",)


def test_corrupt_record_raises_or_is_skipped(run_sweep):
    run_sweep("--param size=1,2", "./program", "{size}")
    record = Path("runs/size-2/repeat-1/perfgrove-run.json")
    valid_text = record.read_text().rstrip()
    invalid_fields = [{"status": "fine"}, {"parameters": {"size": [1]}}, {"repeat": "1"}]
    for text in [
        *(valid_text[:length] for length in range(0, len(valid_text), 25)),
        "[]",
        *(json.dumps(json.loads(valid_text) | fields) for fields in invalid_fields),
    ]:
        record.write_text(text)
        with pytest.raises(pg.ReadError, match="perfgrove-run.json"):
            pg.read("runs")
    assert pg.read("runs", on_error="skip").runs["size"].tolist() == [1]


def test_resume_executes_only_incomplete_runs(run_sweep):
    arguments = (
        "./program",
        "{size}",
        "touch stale-$(wc -l < ../../../order.txt | tr -d ' '); test {size} != 2 -o -e ../../../fixed",
    )
    assert run_sweep("--param size=1,2", *arguments).code == 1
    Path("fixed").touch()
    assert run_sweep("--param size=1,2,3", *arguments).code == 0
    assert read_execution_order() == ["1", "2", "3", "2"]
    assert sorted(os.listdir("runs/size-2/repeat-1")) == [
        "perfgrove-run.earlier.log",
        "perfgrove-run.json",
        "perfgrove-run.log",
        "regions.csv",
        "stale-4",
    ]
    result = run_sweep("--param size=1,2,3", "./program", "{size}")
    assert (result.code, len(read_execution_order())) == (2, 4)
    assert "another command" in result.err


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_sweep_terminates_children_and_resumes(run_sweep, require_program, signal_number):
    require_program("ps")
    arguments = [
        "./program",
        "{size}",
        "test {size} != 2 -o -e ../../../pid || { sleep 60 & echo $! > ../../../pid; wait; }",
    ]
    command = [
        sys.executable,
        "-m",
        "perfgrove",
        "sweep",
        "--out",
        "runs",
        "--param",
        "size=1,2,3",
        "--",
        *arguments,
    ]
    with subprocess.Popen(
        command,
        env=build_child_environment(),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        process.send_signal(signal_number)
    assert process.returncode == 130
    wait_until(lambda: not is_running(Path("pid")))
    assert pg.read("runs").notes == ("Left out 1 unfinished run of a sweep: size-2/repeat-1.",)
    assert run_sweep("--param size=1,2,3", *arguments).code == 0
    assert read_execution_order() == ["1", "2", "2", "3"]


def test_relative_paths_resolve_and_other_arguments_are_unchanged(run_sweep):
    Path("data").mkdir()
    for name in ("data/a.in", "mesh", "b.in"):
        Path(name).write_text(f"{name}\n")
    script = 'cat "$1" "${2#--input=}" "$3" "$DECK" - < b.in; echo "$3"'
    arguments = ("sh", "-c", script, "sh", "data/{deck}.in", "--input=data/a.in", "mesh")
    assert run_sweep("--param deck=a --env DECK=./b.in", *arguments).code == 0
    run_directory = Path("runs/deck-a/repeat-1")
    assert (run_directory / "perfgrove-run.log").read_text().split() == [
        "data/a.in",
        "data/a.in",
        "mesh",
        "b.in",
        "b.in",
        "mesh",
    ]
    assert sorted(os.listdir(run_directory)) == ["perfgrove-run.json", "perfgrove-run.log"]


@pytest.mark.parametrize("output", ["results", "results/program"])
def test_output_to_shared_path_is_detected(run_sweep, output):
    Path("results").mkdir()
    os.utime(shutil.copy("program", "results"), (0, 0))
    result = run_sweep("--repeat 2", "cp", "program", output)
    assert (result.code, os.listdir("runs/runs")) == (2, ["repeat-1"])
    assert f"Write {{folder}}/{output}" in result.err
    os.utime("results/program", (0, 0))
    result = run_sweep("--repeat 2", "./program", "1", f"touch {output} results/program")
    assert result.code == 0
    assert "which all runs share" in result.err


def test_values_are_passed_verbatim(cli):
    values = ["$(touch x); y", "../up", "a,b", "{size}", "A", "a"]
    parameter = "text=" + ",".join(value.replace(",", "\\,") for value in values)
    script = 'printf "%s|" "$1" "$2" "$CALI_CONFIG"'
    arguments = ("sh", "-c", script, "sh", "{text}", "{{text}} ${text} {print $1}")
    assert (
        cli(
            "sweep", "-o", "runs", "--param", parameter, "--cali-config", "spot({repeat})", "--", *arguments
        ).code
        == 0
    )
    logs = sorted(log.read_text() for log in Path("runs").glob("*/repeat-1/*.log"))
    assert logs == sorted(f"{value}|{{text}} ${{text}} {{print $1}}|spot(1)|" for value in values)
    assert len({name.lower() for name in os.listdir("runs") if name.startswith("text")}) == len(values)


def test_dry_run_prints_commands_and_writes_nothing(run_sweep, tmp_path):
    result = run_sweep("--param size=1,2 --cali-config spot --dry-run", "./program", "{size}")
    assert result.out.splitlines() == [
        f"runs/size-{size}/repeat-1: CALI_CONFIG=spot {tmp_path.resolve()}/program {size}" for size in (1, 2)
    ]
    assert os.listdir() == ["program"]


@pytest.mark.parametrize(
    ("flags", "arguments", "message"),
    [
        ("--param size", ["true"], "as in size=1e5,1e6"),
        ("--param size=1,,2", ["true"], "empty value"),
        ("--param size=1,1", ["true"], "a value twice"),
        ("--param a=1 --param a=2", ["true"], "given twice"),
        ("--param repeat=1", ["true"], "name is reserved"),
        ("--param date=a,b", ["true"], "that name is reserved"),
        ("--param size=1", ["echo", "{sise}"], "{sise} is not a parameter"),
        ("--repeat 0", ["true"], "at least 1"),
        ("--repeat 2000000", ["true"], "the limit"),
        ("--timeout nan", ["true"], "positive"),
        ("", ["program"], "write ./program"),
        ("", ["./absent"], "no such file"),
        ("", ["A=1", "true"], "there is no shell"),
    ],
)
def test_invalid_options_are_rejected_before_running(run_sweep, flags, arguments, message):
    result = run_sweep(flags, *arguments)
    assert result.code == 2
    assert message in result.err
    assert not Path("runs").exists()


def test_foreign_files_and_locked_directory_are_rejected(run_sweep):
    Path("runs/size-1/repeat-1").mkdir(parents=True)
    shutil.copy("program", "runs/size-1/repeat-1/mine")
    assert "no sweep created" in run_sweep("--param size=1", "true").err
    assert os.listdir("runs/size-1/repeat-1") == ["mine"]
    with lock_directory("runs"):
        assert "another sweep is running" in run_sweep("--param size=2", "true").err


def test_timeout_terminates_all_ranks(run_sweep, mpirun, require_program):
    require_program("ps")
    rank = 'trap "" TERM; echo $$ > pid-$OMPI_COMM_WORLD_RANK; exec sleep 60'
    assert "timed out" in run_sweep("--timeout 2", *mpirun, "-n", "2", "sh", "-c", rank).err
    pids = list(Path("runs").glob("*/*/pid-*"))
    assert len(pids) == 2
    wait_until(lambda: not any(map(is_running, pids)))


def rebuild_program():
    Path("program").write_text(f"{PROGRAM}# rebuilt\n")


@pytest.mark.parametrize("arguments", [["./program", "{size}"], ["env", "sh", "-c", "./program {size}"]])
def test_resume_after_rebuild_requires_change_policy(run_sweep, arguments):
    assert run_sweep("--param size=1", *arguments).code == 0
    os.utime("program", (1, 1))
    assert run_sweep("--param size=1", *arguments).code == 0
    rebuild_program()
    for flags in ("--param size=1,2", "--param size=2", "--param size=2 --on-change rerun"):
        result = run_sweep(flags, *arguments)
        assert (result.code, "./program changed after 1 run finished" in result.err) == (2, True)
    assert run_sweep("--param size=1 --on-change keep", *arguments).code == 0
    assert len(list(Path("runs").glob("*/*"))) == 1
    record = Path("runs/size-1/repeat-1/perfgrove-run.json")
    initial_digest = json.loads(record.read_text())["files"]["./program"]
    assert run_sweep("--param size=1,2 --on-change rerun", *arguments).code == 0
    assert json.loads(record.read_text())["files"]["./program"] != initial_digest
    assert run_sweep("--param size=1,2", *arguments).code == 0


def test_rebuild_during_sweep_aborts(run_sweep):
    result = run_sweep("--param size=1,2", "./program", "{size}", 'echo "# rebuilt" >> "$0"')
    assert (result.code, "changed during the sweep" in result.err, read_execution_order()) == (2, True, ["1"])


def test_rebuilt_shared_library_is_detected(run_sweep, require_program):
    require_program("ldd")
    Path("main.c").write_text("int solve(void); int main(void) { return solve(); }")

    def build_library(source):
        Path("solve.c").write_text(source)
        subprocess.run(
            [require_program("cc"), "-shared", "-fPIC", "solve.c", "-o", "libsolve.so"], check=True
        )

    build_library("int solve(void) { return 0; }")
    subprocess.run(["cc", "main.c", "-L.", "-lsolve", "-Wl,-rpath,$ORIGIN", "-o", "app"], check=True)
    assert run_sweep("", "./app").code == 0
    build_library("int solve(void) { volatile int zero = 0; return zero; }")
    assert "libsolve.so changed" in run_sweep("--repeat 2", "./app").err


def test_shared_append_only_output_is_not_an_input_change(run_sweep, tmp_path):
    (tmp_path / "shared.log").touch()
    for size in ("1", "1,2,3"):
        assert (
            run_sweep(f"--param size={size}", "./program", "{size}", f"echo >> {tmp_path}/shared.log").code
            == 0
        )
    assert read_execution_order() == ["1", "2", "3"]


def test_version_0_1_directory_resumes(run_sweep):
    directory = Path("runs/size-1/repeat-1")
    directory.mkdir(parents=True)
    (directory / "regions.csv").write_text("region,seconds\nsolve,1\n")
    recipe = {"command": ["./program", "{size}"], "variables": {"API_TOKEN": "FAKE1"}, "names": ["size"]}
    record = {"status": "done", "parameters": {"size": "1"}, "repeat": 1, "recipe": recipe}
    (directory / "perfgrove-run.json").write_text(json.dumps(record))
    os.utime(directory / "perfgrove-run.json", (1, 1))
    result = run_sweep("--param size=1,2 --env API_TOKEN=FAKE1", "./program", "{size}")
    assert (result.code, read_execution_order(), "without a recorded digest" in result.err) == (
        0,
        ["2"],
        True,
    )
    assert pg.read("runs").runs["size"].tolist() == [1, 2]


def test_records_redact_credentials_and_allow_rotation(run_sweep):
    for size, secret in (("1", "FAKE1"), ("1,2", "FAKE2")):
        arguments = ["./program", "{size}", 'echo "$4 $API_TOKEN" > received', "--token", secret]
        assert run_sweep(f"--param size={size} --env API_TOKEN={secret}", *arguments).code == 0
    assert Path("runs/size-2/repeat-1/received").read_text() == "FAKE2 FAKE2\n"
    assert not any("FAKE" in path.read_text() for path in Path("runs").rglob("*.json"))
    assert "looks like a credential" in run_sweep("--param password=a,b", "./program", "{password}").err


@pytest.fixture
def orphaned_sweep(require_program):
    """Kill a sweep with SIGKILL during its run, and yield the command that resumes it."""
    require_program("ps")
    script = (
        "test -e ../../../pid || { echo $$ > ../../../pid; "
        "for i in $(seq 600); do test -e ../../../release && break; sleep 0.1; done; "
        "echo orphan > {folder}/regions.csv; }"
    )
    arguments = ["./program", "1", script]
    command = [sys.executable, "-m", "perfgrove", "sweep", "--out", "runs", "--", *arguments]
    with subprocess.Popen(command, env=build_child_environment()) as process:
        wait_until(lambda: Path("pid").exists() and Path("pid").read_text())
        process.kill()
    assert is_running(Path("pid"))
    yield arguments
    Path("release").touch()
    wait_until(lambda: not is_running(Path("pid")))


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="needs /proc")
def test_resuming_terminates_an_orphan(run_sweep, orphaned_sweep):
    result = run_sweep("", *orphaned_sweep)
    assert (result.code, "Terminated" in result.err, is_running(Path("pid"))) == (0, True, False)
    assert pg.read("runs").data["time"].tolist() == [1]


def test_undetected_orphan_blocks_rerun_by_log_lock(run_sweep, orphaned_sweep, monkeypatch):
    monkeypatch.setattr("perfgrove.collect.sweep.orphans._find_processes", lambda _: set())
    result = run_sweep("", *orphaned_sweep)
    assert (result.code, "still running" in result.err, read_execution_order()) == (2, True, ["1"])
