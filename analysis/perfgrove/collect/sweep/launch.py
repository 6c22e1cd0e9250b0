"""Run one command in a run directory, resolving relative paths against the current directory."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from perfgrove.collect.sweep.orphans import try_lock
from perfgrove.errors import PerfgroveError
from perfgrove.readers.sweep_records import LOG_FILE, RUN_DIRECTORY_VARIABLE

_SEARCH_PATH_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONPATH")
# Launchers need time to terminate their ranks on other nodes.
_GRACE_PERIOD_SECONDS = 5
_EXIT_CANNOT_EXECUTE = 126


def split_path_candidates(argument: str) -> list[str]:
    """Return the parts of an argument or a shell command that could be paths."""
    return re.split(r"""[\s,=:;<>|&()'"@]+""", argument)


class Launch:
    """A command whose relative paths remain valid in the run directory.

    An argument that is clearly an existing path becomes absolute. Any other existing name, such as `mesh`
    or one inside `sh -c '...'`, may not be a path: the argument is unchanged, and a symlink of that name
    exists in the run directory while the command runs.

    Attributes:
        arguments: The arguments after path resolution.
        raw_arguments: The arguments and the values of the variables, before path resolution.
        variables: The environment variables that the sweep sets.
        external_paths: The unresolved paths that the command names outside the run directory.
    """

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str], directory: Path) -> None:
        self.directory = directory
        self.raw_arguments = [
            *arguments,
            *(value for name, value in variables.items() if name != "CALI_CONFIG"),
        ]
        self.external_paths: list[str] = []
        self._symlink_names: set[str] = set()
        program = (
            os.path.join(os.getcwd(), arguments[0].removeprefix("./"))
            if os.sep in arguments[0]
            else arguments[0]
        )
        self.arguments = [program, *map(self._resolve_paths, arguments[1:])]
        # The paths in a CALI_CONFIG are outputs, which belong in the run directory.
        self.variables = {
            name: value if name == "CALI_CONFIG" else self._resolve_paths(value)
            for name, value in variables.items()
        }

    def _resolve_paths(self, argument: str) -> str:
        for prefix in ("", *re.findall(r"^[-\w.]+=", argument)):
            path = argument.removeprefix(prefix)
            if re.search(r"[/.]", path) and self._is_external_path(path):
                self.external_paths.append(path)
                return prefix + os.path.join(os.getcwd(), path.removeprefix("./"))
        for path in split_path_candidates(argument):
            if self._is_external_path(path) and (first_component := Path(path).parts[0]) != "..":
                self.external_paths.append(path)
                self._symlink_names.add(first_component)
        return argument

    def _is_external_path(self, path: str) -> bool:
        """Return whether `path` is relative and exists. `.` means the run directory, and is excluded."""
        return not os.path.isabs(path) and os.path.normpath(path) != "." and os.path.exists(path)

    def build_environment(self) -> dict[str, str]:
        variables = {
            **os.environ,
            **self.variables,
            "PWD": str(self.directory),
            RUN_DIRECTORY_VARIABLE: str(self.directory),
        }
        for name in filter(variables.get, _SEARCH_PATH_VARIABLES):
            variables[name] = os.pathsep.join(map(os.path.abspath, variables[name].split(os.pathsep)))
        return variables

    def check_program(self) -> None:
        program = self.arguments[0]
        if not shutil.which(program, path=self.build_environment().get("PATH")):
            if os.sep in program:
                cause = "it is not executable" if os.path.exists(program) else "there is no such file"
            elif os.path.isfile(program):
                cause = f"it is not on the PATH; write ./{program}"
            elif re.search(r"[\s=]", program):
                cause = "there is no shell. Pass separate arguments, and variables with --env NAME=VALUE"
            else:
                cause = "it is not on the PATH"
            raise PerfgroveError(f"cannot run {program!r}: {cause}")

    def run(self, timeout: float | None) -> int | None:
        """Return the exit code (negative for a signal), or None on timeout. All output goes to the log."""
        links = [
            self.directory / name for name in self._symlink_names if not (self.directory / name).exists()
        ]
        try:
            for link in links:
                link.symlink_to(os.path.abspath(link.name))
            return self._spawn_and_wait(timeout)
        finally:
            for link in filter(Path.is_symlink, links):
                link.unlink()

    def _spawn_and_wait(self, timeout: float | None) -> int | None:
        with (self.directory / LOG_FILE).open("wb") as log:
            # The program inherits this lock with its stdout, and holds it even if the sweep is killed.
            try_lock(log)
            try:
                process = subprocess.Popen(
                    self.arguments,
                    cwd=self.directory,
                    env=self.build_environment(),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            except OSError as error:
                log.write(f"cannot start {self.arguments[0]!r}: {error.strerror}\n".encode())
                return _EXIT_CANNOT_EXECUTE
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                terminate_session(process)


def terminate_session(process: subprocess.Popen[bytes]) -> None:
    """Terminate `process` and its descendants: SIGTERM, then SIGKILL after the grace period."""
    try:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_GRACE_PERIOD_SECONDS)
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # mpirun gives each rank a process group of its own, but leaves it in the session.
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if os.getsid(int(entry.name)) == process.pid:
                    os.kill(int(entry.name), signal.SIGKILL)
        process.wait()
