"""Only a failed check exits with 1. The data is synthetic."""

import importlib
import os

import pytest

from support import SAMPLES, write_cali

PROFILE = SAMPLES / "heat/strong/ranks-2.cali"


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MemoryError(), "out of memory"),
        (KeyError("x"), "internal error: KeyError"),
        (RecursionError(), "internal error"),
        (PermissionError(13, "denied"), "internal error"),
        (EOFError(), "Abort"),
        (SystemExit(1), ""),
    ],
)
def test_an_unexpected_error_exits_with_2(cli, monkeypatch, error, message):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(importlib.import_module("perfgrove.studies.check.study"), "align_runs", raise_error)
    result = cli("check", PROFILE, PROFILE)
    assert (result.code, message in result.err, "Traceback" in result.err) == (2, True, False)


def test_a_file_that_exhausts_memory_is_named_and_never_skipped(cli, monkeypatch):
    def raise_error(_):
        raise MemoryError

    monkeypatch.setattr("perfgrove.readers.caliper.profile_format.parse_files", raise_error)
    result = cli("tree", PROFILE, "--on-error", "skip")
    assert (result.code, result.err) == (2, f"error: out of memory while reading {PROFILE}\n")


@pytest.mark.parametrize("command", ["tree runs", "tree runs/loop.cali", "convert runs/a.cali -o loop.grove"])
def test_a_self_referring_link_exits_with_2(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    write_cali("runs/a.cali", [("main", 1)])
    os.symlink("loop.cali", "runs/loop.cali")
    os.symlink("loop.grove", "loop.grove")
    result = cli(*command.split())
    assert (result.code, "too many levels of symbolic links" in result.err) == (2, True)
