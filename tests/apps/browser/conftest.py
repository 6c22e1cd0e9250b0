import pytest

import browsing


@pytest.fixture(scope="module")
def browser():
    with browsing.launch_chromium() as chromium:
        yield chromium
