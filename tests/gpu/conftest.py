"""The GPU suite. Its trainers load the stand-in driver, or the real one if STEPWATCH_TEST_DRIVER is `real`."""

import pytest
from harness import BUILD, REAL_GPU


@pytest.fixture(autouse=True)
def driver(monkeypatch):
    if not REAL_GPU:
        monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "standin"), prepend=":")
