"""Real torchrun, with gloo on loopback. Every start imports torch several times, so each test checks much."""

import json
import sys

import numpy as np
import pytest
import stepwatch
from harness import BUILD, PATIENCE, STEPWATCH, free_port, wait_until


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "standin"), prepend=":")


def torchrun(work, trainer, nodes=1, under_run=False, restarts=0):
    """Starts a launcher for each node, of two ranks each."""
    script, port = work.script(trainer)[-1], free_port()
    return [
        work.start(
            *([STEPWATCH, "run", "--"] if under_run else []),
            *[sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}", f"--node-rank={node}"],
            *["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", f"--max-restarts={restarts}"],
            script,
        )
        for node in range(nodes)
    ]


def outcome(launcher):
    printed = launcher.communicate(timeout=PATIENCE)[1]
    return launcher.returncode, printed


def heard(work, rank):
    return json.loads(wait_until(lambda: (path := work.path / f"heard{rank}").exists() and path.read_text()))


def sharded_trainer():
    import json
    from pathlib import Path

    import numpy as np
    import stepwatch
    import torch
    import torch.distributed as dist

    rule = {"metric": "accuracy", "patience": 2}
    run = stepwatch.init("r", metrics=["accuracy", "f1", "auroc"], early_stopping=rule, keep={"last": 1})
    dist.init_process_group("gloo")
    assert (run.rank, run.world_size) == (dist.get_rank(), dist.get_world_size())
    data, ends = np.load("data.npz"), []
    mine = np.flatnonzero(np.minimum(data["owner"], run.world_size - 1) == run.rank)
    while not run.should_stop:
        run.train.log(loss=run.rank)
        for rows in np.array_split(mine, 1 + 2 * run.rank):
            logits = torch.from_numpy(data["logits"][rows])
            run.valid.log(logits=logits, target=data["target"][rows], top=logits[:, 0].mean())
        values = run.valid.end()
        ends.append([dict(values), values.complete, values.obsolete_epochs])
    Path(f"heard{run.rank}").write_text(json.dumps(ends))
    dist.destroy_process_group()


@pytest.mark.parametrize(("nodes", "under_run"), [(1, False), (2, True)])
def test_values_equal_those_on_all_the_data_and_every_rank_stops_at_one_step(work, nodes, under_run):
    from scipy.special import softmax
    from sklearn import metrics

    draw, world = np.random.default_rng(0), 2 * nodes
    target = draw.integers(0, 4, 500)
    logits = draw.normal(size=(500, 4)) + np.eye(4)[target]
    np.savez("data.npz", logits=logits, target=target, owner=draw.choice(4, 500, p=[0.1, 0.2, 0.3, 0.4]))
    for code, printed in map(outcome, torchrun(work, sharded_trainer, nodes, under_run)):
        assert code == 0, printed

    wanted = pytest.approx(
        {
            "accuracy": metrics.accuracy_score(target, logits.argmax(1)),
            "f1": metrics.f1_score(target, logits.argmax(1), average="macro"),
            "auroc": metrics.roc_auc_score(target, softmax(logits, 1), multi_class="ovr"),
            "top": logits[:, 0].mean(),
        }
    )
    for rank in range(world):
        assert heard(work, rank) == [[wanted, True, []], [wanted, True, []], [wanted, True, [2]]]
    stored = stepwatch.read("runs/r")
    assert (stored.report["status"], stored.report["stop"]["reason"]) == ("stopped", "early_stopping")
    assert [rank["last_completed_step"] for rank in stored.report["ranks"]] == [3] * world
    assert stored.epochs("train/loss") == {1: (world - 1) / 2}  # still open when the ranks exited
    assert stored.steps("train/loss", rank=world - 1) == dict.fromkeys([1, 2, 3], world - 1)
    assert {name: stored.summary()[f"valid/{name}"]["last"]["value"] for name in wanted.expected} == wanted


def killed_trainer():
    import json
    import os
    import signal
    from pathlib import Path

    import stepwatch

    run = stepwatch.init()
    run.train.log(loss=run.rank)
    run.flush()
    if run.rank == 2:  # it has started its node's relay, which is not even up yet
        os.kill(os.getpid(), signal.SIGKILL)
    Path(f"heard{run.rank}").write_text(json.dumps(run.train.end().incomplete))


def test_a_rank_that_is_killed_on_another_node_hangs_nobody(work):
    _, second = torchrun(work, killed_trainer, nodes=2)
    assert outcome(second)[0] == 1
    for rank in (0, 1):
        assert "rank 2 was lost" in heard(work, rank)["loss"]
    (folder,) = (work.path / "runs").iterdir()
    assert folder.name.startswith("torchrun-")
    wait_until(lambda: stepwatch.read(folder).report["status"] == "lost")


def poisoned_trainer():
    import os
    import signal
    import time
    from pathlib import Path

    import stepwatch
    from device import Gpu

    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that each rank gets to tell what it heard
    with stepwatch.init("r") as run:
        run.train.log(loss=1)
        if os.environ["TORCHELASTIC_RESTART_COUNT"] == "1":
            return time.sleep(2)  # beyond the grace period of the first attempt
        try:
            assert run.train.end().complete
            if run.rank == run.world_size - 1:
                Gpu().launch("fail_assert")
            while True:
                run.train.log(loss=1)
                time.sleep(0.01)
        except stepwatch.DevicePoisoned as error:
            Path(f"heard{run.rank}").write_text(str(error.report["stop"]["rank"]))
            raise


def test_poison_on_one_rank_stops_both_nodes_and_torchrun_prints_the_cause(work):
    outcomes = [outcome(launcher) for launcher in torchrun(work, poisoned_trainer, nodes=2, under_run=True)]
    for code, printed in outcomes:
        assert code == 80, printed
        assert "device_poisoned on rank 3: train: sync failed: CUDA_ERROR_ASSERT" in printed.split("Root Cause")[1]
    assert "rank      : 3" in outcomes[1][1].split("Root Cause")[1]
    report = stepwatch.read("runs/r").report
    assert (heard(work, 0), heard(work, 1), report["stop"]["rank"], report["error"]["count"]) == (3, 3, 3, 1)


def test_a_restart_after_poison_is_the_next_attempt(work, monkeypatch):
    monkeypatch.setenv("STEPWATCH_CONFIG", str(work.config(grace_seconds=2)))
    (launcher,) = torchrun(work, poisoned_trainer, under_run=True, restarts=1)
    code, printed = outcome(launcher)
    assert (code, work.report()["attempt"], work.report()["status"]) == (0, 2, "finished"), printed
    assert work.report(file="report.attempt-1.json")["stop"]["rank"] == 1


def murderous_trainer():
    import json
    import os
    import signal
    import time
    from pathlib import Path

    import stepwatch
    from harness import processes_with

    run = stepwatch.init("r")
    lock, ends = run.dir / ("node-1/.lock" if run.rank >= 2 else ".lock"), []
    for epoch in range(1, 10):
        run.train.log(loss=epoch + run.rank)
        # Each node's in turn, and then both. The wait lets the other ranks' shares get to it first.
        if epoch > 1 and run.rank in ([0], [2], [0, 2])[epoch % 3]:
            time.sleep(0.3 * (epoch % 2))
            for sidecar in processes_with(f"--socket={lock.read_text()}"):
                os.kill(sidecar, signal.SIGKILL)
        values = run.train.end()
        ends.append([values["loss"], values.complete])
    Path(f"heard{run.rank}").write_text(json.dumps(ends))


def test_the_nodes_stay_linked_when_their_sidecars_are_killed(work):
    for code, printed in map(outcome, torchrun(work, murderous_trainer, nodes=2, under_run=True)):
        assert (code, printed.count("starting another")) in [(0, 5), (0, 6)], printed
    assert [heard(work, rank) for rank in range(4)] == [[[epoch + 1.5, True] for epoch in range(1, 10)]] * 4
    stored = stepwatch.read("runs/r")
    assert (stored.report["status"], stored.report["attempt"]) == ("finished", 1)
    assert work.series("loss", scope="epoch") == [(epoch, epoch + 1.5) for epoch in range(1, 10)]
    assert work.series("loss", rank=3) == [(step, step + 3) for step in range(1, 10)]
