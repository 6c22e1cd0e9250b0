import os
from pathlib import Path

import pytest


@pytest.fixture
def programs_directory():
    return Path(__file__).parent / "programs"


@pytest.fixture
def mpirun(require_program, monkeypatch):
    """The prefix of an Open MPI command line that uses only the local host."""
    require_program("ompi_info")
    if os.geteuid() == 0:
        monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
        monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    settings = {"pml": "ob1", "btl": "self,vader", "oob_tcp_if_include": "lo"}
    for name, value in settings.items():
        monkeypatch.setenv(f"OMPI_MCA_{name}", value)
    return [require_program("mpirun"), "--host", "localhost:2", "--oversubscribe", "--bind-to", "none"]
