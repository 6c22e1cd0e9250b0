"""Content digests of the program and the input files of a run, which reveal a rebuild."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
from functools import lru_cache

from perfgrove.collect.sweep.launch import Launch, split_path_candidates
from perfgrove.utils.input_files import FileId, get_file_id

_MAX_HASHED_BYTES = 2**30
_SYSTEM_LIBRARY_PREFIXES = ("/lib", "/usr/lib")


def find_run_files(launch: Launch) -> dict[str, str]:
    """Return the regular files that the command names, and their shared libraries, by a stable name.

    The name is the path as typed, so that moving the project or switching modules does not hide a change.
    """
    environment = launch.build_environment()
    files: dict[str, str] = {}
    for argument in launch.raw_arguments:
        for name in (argument, argument.partition("=")[2], *split_path_candidates(argument)):
            path = name if os.path.isfile(name) else shutil.which(name, path=environment.get("PATH"))
            if path and not os.path.realpath(path).startswith(
                (f"{launch.directory}{os.sep}", "/proc/", "/sys/")
            ):
                files[name] = path
    for path in list(files.values()):
        if os.access(path, os.X_OK):
            files |= _find_libraries(
                os.path.abspath(path), get_file_id(path), environment.get("LD_LIBRARY_PATH", "")
            )
    return files


@lru_cache(maxsize=256)
def _find_libraries(program: str, file_id: FileId, library_path: str) -> dict[str, str]:
    """Return the libraries outside the operating system. `file_id` invalidates the cache."""
    if not (ldd := shutil.which("ldd")):
        return {}
    environment = os.environ | {"LD_LIBRARY_PATH": library_path}
    listing = os.fsdecode(subprocess.run([ldd, program], capture_output=True, env=environment).stdout)
    libraries = re.findall(r"^\s*(\S+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: path for name, path in libraries if not path.startswith(_SYSTEM_LIBRARY_PREFIXES)}


def get_file_ids(files: dict[str, str]) -> dict[str, FileId]:
    return {name: get_file_id(path) for name, path in files.items() if os.path.isfile(path)}


def compute_digests(files: dict[str, str]) -> dict[str, str]:
    readable = {name: path for name, path in files.items() if os.access(path, os.R_OK)}
    return {name: _compute_digest(files[name], file_id) for name, file_id in get_file_ids(readable).items()}


@lru_cache(maxsize=4096)
def _compute_digest(path: str, file_id: FileId) -> str:
    """`file_id` invalidates the cache. A huge input is identified by size and mtime instead."""
    status = os.stat(path)
    if status.st_size > _MAX_HASHED_BYTES:
        return f"size:{status.st_size},mtime:{int(status.st_mtime)}"
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return f"sha256:{digest.hexdigest()}"
