import pytest

import perfgrove as pg
from support import SAMPLES


@pytest.fixture(scope="session")
def same_build():
    return pg.read(SAMPLES / "rajaperf" / "same-build")
