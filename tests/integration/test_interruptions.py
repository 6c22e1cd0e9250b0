"""Ctrl-C, a full disk and a closed pipe end a command cleanly, and leave earlier output as it was."""

import os
import signal
import subprocess
import sys

import pytest

from support import SAMPLES, build_child_environment

resource = pytest.importorskip("resource", reason="limiting a process needs a POSIX system")

PERFGROVE = [sys.executable, "-m", "perfgrove"]
HEAT, TRACE = SAMPLES / "heat/strong", SAMPLES / "heat/trace"
WRITING_COMMANDS = {
    "out.grove": ["convert", HEAT],
    "out.parquet": ["convert", HEAT],
    "out.csv": ["convert", HEAT],
    "out.folded": ["convert", HEAT / "ranks-4.cali"],
    "out.json.gz": ["convert", TRACE],
    "timeline.html": ["timeline", TRACE],
    "report.html": ["report", HEAT / "ranks-4.cali"],
}


def run_command(command, **options):
    options = {
        "stdout": subprocess.PIPE,
        "env": build_child_environment(PYTHONDONTWRITEBYTECODE="1"),
    } | options
    return subprocess.run(command, stderr=subprocess.PIPE, encoding="utf-8", timeout=120, **options)


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))


@pytest.mark.parametrize("name", WRITING_COMMANDS)
def test_full_disk_preserves_the_existing_file(name, tmp_path):
    (tmp_path / name).write_text("old")
    result = run_command(
        [*PERFGROVE, *WRITING_COMMANDS[name], "-o", name], cwd=tmp_path, preexec_fn=limit_file_size
    )
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1].startswith(f"error: cannot write {name}: ")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {name: "old"}


def test_full_disk_on_stdout_exits_with_2(tmp_path):
    with open(tmp_path / "tree.txt", "w") as file:
        result = run_command([*PERFGROVE, "tree", HEAT], stdout=file, preexec_fn=limit_file_size)
    assert (result.returncode, result.stderr) == (2, "error: cannot write the output: file too large\n")


def test_sigint_while_writing_preserves_the_existing_file(tmp_path):
    (tmp_path / "out.grove").write_text("old")
    script = (
        "import os, signal; from perfgrove.apps.cli.app import main; "
        "signal.signal(signal.SIGINT, signal.default_int_handler); "
        "os.fsync = lambda _: signal.raise_signal(signal.SIGINT); main()"
    )
    result = run_command([sys.executable, "-c", script, "convert", HEAT, "-o", "out.grove"], cwd=tmp_path)
    assert result.returncode == 128 + signal.SIGINT
    assert "Traceback" not in result.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"out.grove": "old"}


@pytest.mark.parametrize(
    "arguments",
    [["tree", HEAT], ["tree", SAMPLES / "large/tree-9331-a.cali.gz", "--limit", "0"], ["--help"]],
    ids=["short", "long", "help"],
)
def test_closed_pipe_exits_silently_with_sigpipe_status(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = run_command([*PERFGROVE, *arguments], stdout=pipe)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, "")
