import os
import shutil
from types import SimpleNamespace

import pytest
from hypothesis import settings

from perfgrove.apps.cli.app import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--damage", type=int, default=25, help="how many damaged copies of each real file to read"
    )


@pytest.fixture(autouse=True)
def unset_terminal_variables(monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def require_program():
    """Return a function that returns a program's name, or skips the test if it is not installed."""

    def check_installed(name):
        if not shutil.which(name):
            pytest.skip(f"needs {name}")
        return name

    return check_installed


@pytest.fixture
def cli(capsys):
    """Return a function that runs the command line in-process and returns its `code`, `out` and `err`."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        captured = capsys.readouterr()
        return SimpleNamespace(code=exit_info.value.code or 0, out=captured.out, err=captured.err)

    return run_command


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Fail skipped tests in CI, which installs every tool, unless they need the external data."""
    report = yield
    if (
        report.skipped
        and os.environ.get("PERFGROVE_NO_SKIPS")
        and "../shared/data" not in str(report.longrepr)
    ):
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI does not allow: {report.longrepr}"
    return report
