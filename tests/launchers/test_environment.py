"""Ranks from the variables that torchrun and Slurm set."""

import json

import pytest
import stepwatch
from harness import Sidecar

TORCHRUN = {"RANK": "1", "WORLD_SIZE": "2", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}
BATCH_SCRIPT = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
SRUN = BATCH_SCRIPT | {"SLURM_PROCID": "3", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.fixture
def launch(sidecar, monkeypatch):
    def launch(variables, **options):
        for name, value in (variables | {"STEPWATCH_SOCKET": sidecar.socket}).items():
            monkeypatch.setenv(name, value)
        return stepwatch.init(signal=False, **options)

    return launch


@pytest.mark.parametrize(
    ("variables", "options", "place"),
    [
        (TORCHRUN, {}, (1, 2)),
        (TORCHRUN, {"world_size": 1}, (0, 1)),
        (TORCHRUN, {"rank": 0}, (0, 2)),
        (SRUN, {}, (3, 4)),
        (SRUN | TORCHRUN, {}, (1, 2)),
        (BATCH_SCRIPT, {}, (0, 1)),
        ({"RANK": "1"}, {}, (0, 1)),
    ],
)
def test_rank_and_world_size(launch, variables, options, place):
    with launch(variables, **options) as run:
        assert (run.rank, run.world_size) == place


def test_a_variable_that_is_no_number_is_named(launch):
    with pytest.raises(ValueError, match=r'variable RANK must hold a whole number .* not "one"'):
        launch(TORCHRUN | {"RANK": "one"})


def test_nodes_that_nothing_links_wait_for_nobody_and_say_what_they_lack(work, launch):
    """It has a job of its own, since a process numbers its unnamed runs within each job."""
    nodes = {"SLURM_JOB_ID": "78", "SLURM_STEP_NUM_NODES": "4", "SLURM_NODEID": "3", "SLURM_GTIDS": "3"}
    with launch(SRUN | nodes) as run:
        run.train.log(loss=2)
        values = run.train.end()
    assert (values["loss"], values.complete, run.dir) == (2, False, work.path / "runs/slurm-78")
    assert work.report("slurm-78/node-3")["node"]["index"] == 3
    assert "only node 3's ranks, 3: linking the nodes takes" in values.incomplete["loss"]
    assert work.series("loss", "slurm-78", rank=3) == [(1, 2)]
    assert stepwatch.read("runs/slurm-78").report["status"] == "finished"


def test_a_restart_is_the_next_attempt_even_for_a_rank_that_never_came(work, sidecar):
    sidecar.hello(world_size=2, launcher={"start": "0"}).close()
    again = [sidecar.hello(rank=rank, world_size=2, launcher={"start": "1"}) for rank in (1, 0)]
    assert [client.greeting["attempt"] for client in again] == [2, 2]
    assert "another launch" in sidecar.connect().refusal("hello", run="r", world_size=2, launcher={"start": "2"})[1]


def test_the_rank_that_failed_first_has_the_earliest_error_file(work):
    sidecar = Sidecar(work)
    ranks = [sidecar.hello(rank=n, world_size=2, launcher={"error_file": str(work.path / f"{n}.json")}) for n in (0, 1)]
    ranks[1].ok("end", outcome="failed", message="KeyError: 7\nTraceback")
    ranks[0].ok("end", outcome="failed", message="RuntimeError: connection closed by peer")
    effect, cause = (json.loads((work.path / f"{n}.json").read_text())["message"] for n in (0, 1))
    assert (cause["message"], cause["extraInfo"]["py_callstack"]) == ("KeyError: 7", "KeyError: 7\nTraceback")
    assert int(cause["extraInfo"]["timestamp"]) < int(effect["extraInfo"]["timestamp"])
