"""Whatever the batch cuts, the order, the ranks or the tensor source, counts are the same and floats agree."""

from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import stepwatch
from device import CONTRACT_DTYPES
from scenarios import SCENARIOS, assert_same, cut

DTYPES = {theirs: ours for ours, theirs in CONTRACT_DTYPES.items()}


def flat(array):
    return {"dtype": DTYPES[array.dtype.name], "shape": array.shape, "data": array.ravel().tolist()}


def nested(array):
    return array.tolist() if array.size else flat(array)  # an empty list has no shape


@pytest.fixture
def shared():
    objects = []

    def in_column_major_order(array):
        objects.append(memory := SharedMemory(create=True, size=array.nbytes + 8))
        memory.buf[8:] = array.tobytes("F")
        strides = np.cumprod([1, *array.shape[:-1]]).tolist()
        source = {"strides": strides, "shm": {"name": "/" + memory.name, "offset": 8}}
        return {"dtype": DTYPES[array.dtype.name], "shape": array.shape} | source

    yield in_column_major_order
    for memory in objects:
        memory.close()
        memory.unlink()


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_values_depend_only_on_the_rows(sidecar, shared, monkeypatch, scenario):
    monkeypatch.setenv("STEPWATCH_SOCKET", sidecar.socket)
    for seed in range(3):
        random = np.random.default_rng(seed)
        metrics, tensors = scenario(random)
        with stepwatch.init(f"ring{seed}", metrics=metrics, signal=False) as run:
            run.valid.log(**tensors)
            whole = dict(run.valid.end())
            for batch in cut(random, tensors):
                run.train.log(**{name: np.asfortranarray(array) for name, array in batch.items()})
            assert_same(dict(run.train.end()), whole, "through the ring")
            assert run.error is None

        ranks = [sidecar.hello(f"r{seed}", rank=rank, world_size=seed + 1, metrics=metrics) for rank in range(seed + 1)]
        sources = [flat, nested, shared]
        for number, batch in enumerate(cut(random, tensors)):
            described = {name: random.choice(sources)(array) for name, array in batch.items()}
            random.choice(ranks).batch(step=number // 2, **described)
        for client, id in [(client, client.request("end_split", split="train")) for client in ranks]:
            ended = client.reply_to(id)
            assert ended["error"] is None
            assert_same(ended["values"], whole, "through the socket")


def test_the_scenarios_cover_every_kind(sidecar):
    _, message = sidecar.connect().refusal("hello", metrics=["?"])
    covered = {spec["kind"] for scenario in SCENARIOS for spec in scenario(np.random.default_rng(0))[0]}
    assert covered == set(message.partition("use one of: ")[2].split(", "))
