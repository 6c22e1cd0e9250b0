"""Run the user's command natively and under Callgrind, with each rank's files in a working directory."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import resource
import shlex
import shutil
import signal
import subprocess
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from perfgrove.collect.count.callgrind_output import FORMAT_OPTIONS
from perfgrove.collect.count.sampling import build_record_script
from perfgrove.collect.sweep.launch import Launch, terminate_session
from perfgrove.errors import PerfgroveError
from perfgrove.utils.credentials import redact_text

_LAUNCHER_NAME = re.compile(r"(mpirun|mpiexec|orterun|prterun|srun|aprun|jsrun|flux)(\..*)?")
_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "FLUX_TASK_RANK",
    "PALS_RANKID",
    "PMIX_RANK",
    "SLURM_PROCID",
)
# Callgrind runs one thread at a time, and would count the instructions of threads that spin while they wait.
_NO_SPINNING_VARIABLES = {
    "OMP_WAIT_POLICY": "passive",
    "GOMP_SPINCOUNT": "0",
    "KMP_BLOCKTIME": "0",
    "OPENBLAS_THREAD_TIMEOUT": "4",
}
_VALGRIND_OPTIONS = (
    "--tool=callgrind",
    "--command-line-only=yes",
    "--quiet",
    "--sigill-diagnostics=yes",
    "--vgdb=no",
    "--fair-sched=try",
    "--keep-debuginfo=yes",
    "--separate-recs=1",
    "--trace-children=yes",
    "--trace-children-skip=*/orted,*/prte,*/prted,*/ssh",
    # A forked child would otherwise report its parent's counts again.
    "--dump-before=fork",
)
_MAX_STACK_BYTES = 2**30
_LOG_TAIL_BYTES, _LOG_TAIL_LINES = 2**14, 10
_REGION_ERROR = re.compile(rb"perfgrove regions: error: (.*)")
_UNHANDLED_INSTRUCTION = re.compile(r"unhandled instruction(?: bytes:)? (0x[0-9A-Fa-f]+).*")


@dataclass(frozen=True)
class Job:
    """A command to run twice.

    Attributes:
        launcher: The command that starts the ranks, such as `mpirun -n 4`. Empty for one process.
        program: The program and its arguments.
        stdin: The file that is the standard input of each run.
        timeout: The limit of each run in seconds.
    """

    launcher: list[str]
    program: list[str]
    stdin: str
    timeout: float | None

    def check_programs(self) -> None:
        for command in filter(None, (self.launcher, self.program)):
            Launch(command, {}, Path.cwd()).check_program()

    def contains_text(self, text: bytes) -> bool:
        """Return whether the program's own file contains `text`."""
        with contextlib.suppress(OSError), open(shutil.which(self.program[0]) or "", "rb") as file:
            return os.path.getsize(file.name) > 0 and _map_file(file.fileno()).find(text) >= 0
        return False

    def run_natively(self, directory: Path, *, should_sample: bool) -> list[int]:
        """Run the program, and return the number of ranks on each host."""
        script = ': > "$0/host.$PERFGROVE_RANK.$(uname -n)"; '
        script += build_record_script() if should_sample else 'exec "$@"'
        exit_code = self._run_script(script, [], directory, {})
        if exit_code != 0:
            raise self._build_failure(exit_code, "by itself", directory, "")
        with (directory / "output.log").open("rb") as log:
            if os.path.getsize(log.name) and (match := _REGION_ERROR.search(_map_file(log.fileno()))):
                raise PerfgroveError(f"the program misuses its regions: {match[1].decode(errors='replace')}")
        hosts = Counter(path.name.split(".", 2)[2] for path in directory.glob("host.*"))
        if not hosts:
            raise PerfgroveError(f"the launcher {self.launcher[0]!r} did not start {self.program[0]!r}")
        return list(hosts.values())

    def run_callgrind(
        self, directory: Path, options: Sequence[str], *, marks_regions: bool
    ) -> list[tuple[int, Path]]:
        """Run the program, and return the rank and the output file of each of its processes."""
        prefix = str(directory).replace("%", "%%")
        stack_bytes = resource.getrlimit(resource.RLIMIT_STACK)[0]
        valgrind_command = [
            str(shutil.which("valgrind")),
            *_VALGRIND_OPTIONS,
            *FORMAT_OPTIONS,
            *options,
            f"--main-stacksize={stack_bytes if 0 < stack_bytes < _MAX_STACK_BYTES else _MAX_STACK_BYTES}",
            f"--callgrind-out-file={prefix}/counts.%q{{PERFGROVE_RANK}}.%p",
            f"--log-file={prefix}/valgrind.%q{{PERFGROVE_RANK}}.%p",
        ]
        variables = _NO_SPINNING_VARIABLES | ({"PERFGROVE_COUNT": "1"} if marks_regions else {})
        exit_code = self._run_script('exec "$@"', valgrind_command, directory, variables)
        messages = "".join(map(_read_tail, sorted(directory.glob("valgrind.*"))))
        # A script may hide the failure of its child. Programs that probe for instructions survive them.
        if (exit_code != 0 or "signal 4 (SIGILL)" in messages) and (
            unhandled := _UNHANDLED_INSTRUCTION.search(messages)
        ):
            raise PerfgroveError(describe_unhandled_instruction(messages[unhandled.start() :]))
        if exit_code != 0:
            raise self._build_failure(exit_code, "under Valgrind", directory, messages)
        return sorted((int(path.name.split(".")[1]), path) for path in directory.glob("counts.*"))

    def _run_script(
        self, script: str, tool: list[str], directory: Path, variables: Mapping[str, str]
    ) -> int | None:
        """Run `script` once per rank, with `directory` as $0. Return the exit code, or None on timeout."""
        (directory / "regions").mkdir(parents=True)
        rank = "0"
        for name in reversed(_RANK_VARIABLES if self.launcher else ()):
            rank = f"${{{name}:-{rank}}}"
        # The script sets the variables, because launchers do not forward them to other hosts.
        assignments = " ".join(f"{name}={value}" for name, value in variables.items())
        exports = f'export PERFGROVE_RANK="{rank}" PERFGROVE_REGIONS="$0/regions/regions.csv" {assignments}; '
        arguments = [*self.launcher, "/bin/sh", "-c", exports + script, str(directory), *tool, *self.program]
        with open(self.stdin, "rb") as stdin, (directory / "output.log").open("wb") as log:
            process = subprocess.Popen(
                arguments, stdin=stdin, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )
        try:
            return process.wait(self.timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                terminate_session(process)

    def _build_failure(
        self, exit_code: int | None, context: str, directory: Path, messages: str
    ) -> PerfgroveError:
        command = redact_text(shlex.join([*self.launcher, *self.program]))
        if exit_code is None:
            return PerfgroveError(
                f"{command} exceeded the timeout of {self.timeout:g} s {context}. Callgrind takes 20 to 200 "
                "times the native time: use fewer iterations, skip the cache simulation, or raise the timeout"
            )
        outcome = (
            f"exited with {exit_code}" if exit_code > 0 else f"was killed ({signal.strsignal(-exit_code)})"
        )
        advice = (
            "It succeeds natively: check that it can run twice, and that it works with `valgrind --tool=none`"
            if context == "under Valgrind"
            else "Only a run that succeeds can be counted, so fix that first"
        )
        output = _read_tail(directory / "output.log").splitlines()[-_LOG_TAIL_LINES:]
        output += [line for line in messages.splitlines() if "L3 cache" not in line][:_LOG_TAIL_LINES]
        tail = redact_text("".join(f"\n  {line}" for line in output))
        return PerfgroveError(f"{command} {outcome} {context}. {advice}." + (tail and f" Its output:{tail}"))


def split_launcher(command: Sequence[str]) -> tuple[list[str], list[str]]:
    """Split `mpirun -n 4 ./app input` before the first argument that is an executable file."""
    if not _LAUNCHER_NAME.fullmatch(os.path.basename(command[0])):
        return [], list(command)
    if ":" in command:
        raise PerfgroveError("a launch of several programs, separated by ':', cannot be counted")
    index = next((index for index in range(1, len(command)) if shutil.which(command[index])), None)
    if index is None:
        raise PerfgroveError(
            f"no argument of {command[0]} is an executable file. Write the program's path, such as ./app"
        )
    return list(command[:index]), list(command[index:])


def describe_unhandled_instruction(messages: str) -> str:
    """Return the error for Valgrind's `messages`, which start at its report of an unhandled instruction."""
    match = _UNHANDLED_INSTRUCTION.search(messages)
    assert match
    function = re.search(r"\bat 0x[0-9A-F]+: (.*)", messages)
    location = f" in {function[1]}" if function else ""
    is_x86, opcode = "bytes:" in match[0], int(match[1], 16)
    if is_x86 and opcode == 0x62:  # The EVEX prefix.
        return (
            f"Valgrind cannot run the AVX-512 instruction{location}. Build a copy for AVX2 to count: "
            "-march=x86-64-v3, or -mno-avx512f after -march=native"
        )
    if not is_x86 and opcode >> 25 & 0b1111 == 0b0010:  # The encoding group of SVE.
        return (
            f"Valgrind cannot run the SVE instruction{location}. Build a copy for NEON to count: "
            "-march=armv8.2-a, or -mcpu=native+nosve"
        )
    return (
        f"Valgrind reports an {match[0].strip()}{location}. Build a copy for an older processor "
        f"(-march={'x86-64-v3' if is_x86 else 'armv8-a'}), or install a newer Valgrind"
    )


def _map_file(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)


def _read_tail(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _LOG_TAIL_BYTES, 0))
        return file.read().decode(errors="replace")
