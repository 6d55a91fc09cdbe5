import pytest
from harness import Sidecar


@pytest.fixture(autouse=True)
def sidecar(work, monkeypatch):
    """Every `init` of these tests goes to it."""
    started = Sidecar(work, system_seconds=0)
    monkeypatch.setenv("STEPWATCH_SOCKET", started.socket)
    return started
