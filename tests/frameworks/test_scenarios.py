"""Importing a framework takes seconds, so one process runs all the scenarios of a file."""

import os
import sys
from pathlib import Path

import pytest
from harness import PATIENCE, ROOT, free_port

HERE = Path(__file__).parent


def environment(**more):
    paths = os.pathsep.join(filter(None, [str(ROOT / "tests/support"), os.environ.get("PYTHONPATH")]))
    on_cpu = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    return os.environ | on_cpu | {"PYTHONPATH": paths} | more


@pytest.mark.parametrize(
    "subject", ["loader", "lightning_clock", "lightning_value", "trainer", "loss", "label", "trl", "row"]
)
def test_one_rank(work, subject):
    work.scenarios(HERE / f"{subject}_scenarios.py")


def test_two_ranks(work):
    job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}
    job |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    script = HERE / "two_rank_scenarios.py"
    with (work.path / "log").open("w") as log:
        ranks = [
            work.start(sys.executable, script, env=environment(**job, RANK=n, LOCAL_RANK=n), stdout=log, stderr=log)
            for n in "01"
        ]
        codes = [rank.wait(PATIENCE) for rank in ranks]
    assert codes == [0, 0], (work.path / "log").read_text()
