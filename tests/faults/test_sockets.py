"""A socket's path that is stale, too long or taken, and two sidecars that want the same one."""

import json
import os
import select
import signal
import socket
from pathlib import Path

import pytest
import stepwatch
from harness import STEPWATCH, Client, Sidecar, processes_with, wait_until


def test_init_replaces_the_socket_and_the_link_of_a_killed_sidecar(work, monkeypatch):
    for stated in (False, True):
        dead = Sidecar(work)
        dead.process.kill()
        dead.process.wait()
        if stated:
            monkeypatch.setenv("STEPWATCH_SOCKET", dead.socket)
        with stepwatch.init("r", signal=False) as run:
            run.train.log(loss=1)
            assert run.train.end()["loss"] == 1
        wait_until(lambda: not processes_with(os.environ["XDG_RUNTIME_DIR"]))


def test_a_job_does_not_go_to_the_sidecar_of_a_release_with_another_ring(work):
    runtime = Path(os.environ["XDG_RUNTIME_DIR"])
    with stepwatch.init("first", signal=False):
        (own,) = runtime.glob("stepwatch/*.sock")
    wait_until(lambda: not processes_with(str(runtime)))
    with socket.socket(socket.AF_UNIX) as earlier:
        earlier.bind(str(own.with_stem(own.stem.partition("-")[0])))  # where the release with ring 2 listens
        earlier.listen()
        with stepwatch.init("second", signal=False) as run:
            run.train.log(loss=1)
            assert run.train.end()["loss"] == 1
        assert not select.select([earlier], [], [], 0)[0]


def test_a_path_that_is_too_long_is_named_with_the_limit(work, monkeypatch):
    monkeypatch.setenv("STEPWATCH_SOCKET", "s" * 108)
    words = "is 108 bytes long, the limit is 107"
    assert words in work.stepwatch("serve").stderr
    assert words in work.stepwatch("post").stderr
    with pytest.raises(stepwatch.Error, match=words):
        stepwatch.init("r", signal=False)


def test_deep_folders_do_not_make_the_path_too_long(work, monkeypatch):
    deep = work.path / ("d" * 200)
    deep.mkdir()
    with stepwatch.init("r", dir=deep, signal=False) as run:
        assert run.dir == deep / "r"
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(deep))
    done = work.stepwatch("run", "--dir", deep, "--", "stepwatch", "post", stdin='{"type":"hello","id":1}')
    assert (done.returncode, json.loads(done.stdout)["type"]) == (0, "ok")


@pytest.mark.parametrize("stale", [False, True])
def test_of_sidecars_that_start_together_on_one_socket_one_serves(work, stale):
    path = f"{os.environ['XDG_RUNTIME_DIR']}/shared.sock"
    if stale:
        with socket.socket(socket.AF_UNIX) as left:
            left.bind(path)
    rivals = [work.start(STEPWATCH, "serve", "--socket", path) for _ in range(6)]
    losers = [rival for rival in rivals if not rival.stdout.readline()]
    assert [(loser.wait(), loser.stderr.read()) for loser in losers] == [
        (1, f"stepwatch: a sidecar is serving {path} already\n")
    ] * 5
    assert Client(work, path).ok("hello", run="r")["attempt"] == 1


def test_a_frozen_sidecar_keeps_its_socket_and_its_runs(work, sidecar, bystander):
    sidecar.process.send_signal(signal.SIGSTOP)
    second = work.stepwatch("serve", "--socket", sidecar.socket)
    refusal = Sidecar(work).connect().refusal("hello", run="bystander")
    sidecar.process.send_signal(signal.SIGCONT)
    assert (second.returncode, "already" in second.stderr, refusal[0]) == (1, True, "conflict")


def test_run_leaves_the_folder_of_another_sidecar_alone(work, sidecar, bystander):
    done = work.stepwatch("run", "--name", "bystander", "--", "sh", "-c", "exit 7")
    assert done.returncode == 7
    assert f"is in use by the sidecar at {sidecar.socket}" in done.stderr
    assert (work.report("bystander")["attempt"], work.report("bystander")["exit_code"]) == (1, None)
