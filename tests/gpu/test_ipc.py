"""A plain client's GPU tensors, which the sidecar's reader process copies."""

import json
import os
import signal
from pathlib import Path

import pytest
from harness import REAL_GPU, Sidecar, causes, is_alive, wait_until


def holder():
    """Owns the memory, and answers each line with a description of it."""
    import json
    import sys

    import numpy as np
    from device import Gpu

    gpu = Gpu()
    logits = gpu.array(np.array([[9, 0, 1], [9, 1, 0]], "f2")[:, 1:])
    for line in sys.stdin:
        source = {}
        if line == "block\n":
            gpu.block()
            logits.overwrite(0)
            source["event"] = gpu.ipc_event()
        if line == "unblock\n":
            gpu.unblock()
        print(json.dumps(logits.described(**source)))


@pytest.fixture
def tensor(work):
    process = work.start(*work.script(holder))

    def ask(command="describe"):
        print(command, file=process.stdin, flush=True)
        line = process.stdout.readline()
        assert line, process.stderr.read()
        return json.loads(line)

    return ask


def readers(sidecar):
    tasks = Path(f"/proc/{sidecar.process.pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split() if is_alive(child)]


def accuracy(client, logits):
    client.batch(scalars={"loss": 1}, logits=logits, target=[1, 0])
    return client.end_split()


def test_the_reader_starts_on_need_and_ends_with_the_run(sidecar, tensor):
    client = sidecar.hello(metrics=["accuracy"])
    assert readers(sidecar) == []
    assert accuracy(client, tensor())["values"] == {"accuracy": 1, "loss": 1}
    assert len(readers(sidecar)) == 1
    assert "libcuda" not in Path(f"/proc/{sidecar.process.pid}/maps").read_text()
    client.ok("end")
    wait_until(lambda: not readers(sidecar))


def test_a_read_waits_for_its_event_and_holds_up_no_other_run(sidecar, tensor):
    client = sidecar.hello(metrics=["accuracy"])
    client.batch(logits=tensor("block"), target=[1, 0])
    waiting = client.request("end_split", split="train")
    wait_until(lambda: readers(sidecar))
    sidecar.hello("other").ok("end")
    tensor("unblock")
    assert client.reply_to(waiting)["values"] == {"accuracy": 0.5}


def test_a_fault_overtakes_a_read_that_will_never_be_ready(work, tensor):
    client = Sidecar(work, read_seconds=600).hello(metrics=["accuracy"])
    client.batch(logits=tensor("block"), target=[1, 0])
    client.send("fault", cuda=710, message="assert")
    assert client.read()["reason"] == "device_poisoned"
    assert causes(client.ok("flush")["error"]) == [(None, "timeout"), (None, "execution")]
    assert causes(work.report()["error"]) == [(None, "timeout"), (None, "execution")]


@pytest.mark.parametrize(
    ("change", "failure"),
    [
        ({"offset": 1 << 30}, ("accuracy", "out_of_range")),
        ({"offset": 1}, ("accuracy", "misaligned")),
        ({"handle": "00" * 64}, (None, "execution")),
        ({"device": "GPU-00000000-0000-0000-0000-000000000000"}, (None, "device_mismatch")),
    ],
)
def test_a_bad_description_fails_and_the_next_read_works(sidecar, tensor, change, failure):
    client = sidecar.hello(metrics=["accuracy"])
    bad = tensor()
    bad["cuda"] |= change
    ended = accuracy(client, bad)
    assert (causes(ended["error"]), ended["stop"]) == ([failure], None)
    assert accuracy(client, tensor())["values"]["accuracy"] == 1


@pytest.mark.parametrize("trouble", ["hangs", "is poisoned"])
def test_a_reader_in_trouble_is_replaced_and_no_trainer_is_blamed(work, tensor, monkeypatch, trouble):
    if trouble == "is poisoned" and REAL_GPU:
        pytest.skip("a process that only copies cannot be poisoned on purpose")
    monkeypatch.setenv("STANDIN_POISON_FILE", str(work.path / "poison"))
    sidecar = Sidecar(work, read_seconds=10 if REAL_GPU else 2)
    client = sidecar.hello(metrics=["accuracy"])
    assert accuracy(client, tensor())["complete"]
    (first,) = readers(sidecar)
    if trouble == "hangs":
        os.kill(first, signal.SIGSTOP)
    else:
        (work.path / "poison").touch()

    ended = accuracy(client, tensor())
    assert causes(ended["error"]) == [(None, "timeout" if trouble == "hangs" else "execution")]
    assert (ended["values"], ended["stop"], work.report()["device_poisoned"]) == ({"accuracy": None}, None, False)
    assert accuracy(client, tensor())["values"]["accuracy"] == 1
    wait_until(lambda: not is_alive(first))
