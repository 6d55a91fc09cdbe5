import json
import os
import socket
import stat

import pytest
from harness import Sidecar


def test_a_whole_conversation(work, sidecar):
    client = sidecar.hello(metrics=["accuracy", {"kind": "top_k_accuracy", "k": 2, "name": "top2"}], config={"lr": 0.1})
    assert client.greeting["attempt"] == 1
    assert client.greeting["dir"] == str(work.path / "runs/r")
    assert work.report()["status"] == "running"

    client.batch("valid", {"loss": 0.7}, logits=[[2, 1, 0], [0, 1, 2]], target=[0, 1], epoch=1, step=40)
    ended = client.end_split("valid")
    assert ended["values"] == {"accuracy": 0.5, "top2": 1.0, "loss": 0.7}
    assert (ended["complete"], ended["incomplete"], ended["error"], ended["stop"]) == (True, {}, None, None)

    client.ok("end")
    report = work.report()
    assert (report["status"], report["config"]) == ("finished", {"lr": 0.1})
    assert report["values"] == {"valid": ended["values"]}
    assert report["ranks"][0]["process"] == os.getpid()


def test_the_socket_is_private(sidecar):
    assert stat.S_IMODE(os.stat(sidecar.socket).st_mode) == 0o600


def test_each_split_has_its_own_state_and_ending_clears_it(sidecar):
    client = sidecar.hello()
    splits = {"Train": 1, "val": 2, "TEST": 3, "test/ood": 4, "Test/OOD": 5}
    for split, loss in splits.items():
        client.batch(split, {"loss": loss})
    assert [
        client.end_split(split)["values"]["loss"] for split in ("train", "EVAL", "test", "test/ood", "test/OOD")
    ] == [1, 2, 3, 4, 5]
    assert client.end_split("validation")["values"] == {}


def test_steps_and_epochs_count_themselves_and_shared_steps_pool(work, sidecar):
    client = sidecar.hello()
    client.batch(scalars={"loss": 1})
    client.batch(scalars={"loss": 1}, step=7, weight=3)
    client.ok("flush")
    assert work.series("loss") == [(1, 1), (7, 1)]
    client.batch(scalars={"loss": 5}, step=7, weight=1)
    client.end_split()
    client.batch(scalars={"loss": 9})
    client.ok("start_split", split="valid", epoch=30, items=10)
    client.batch("valid", {"loss": 4})
    client.ok("end")
    points = [(p["split"], p["scope"], p["epoch"], p["step"], p["value"]) for p in work.points()]
    assert points == [
        ("train", "step", 1, 1, 1),
        ("train", "step", 1, 7, 2),
        ("train", "step", 2, 8, 9),
        ("train", "epoch", 1, 7, 1.8),
        ("train", "epoch", 2, 8, 9),
        ("valid", "step", 30, 1, 4),
        ("valid", "epoch", 30, 8, 4),
    ]


BATCH = {"type": "batch", "split": "train"}


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("{oops", "bad_json", "column 2"),
        (b'{"type":"\xff"}', "bad_json", "UTF-8"),
        (b'{"type":"flush"}\x00x', "bad_json", "NUL"),
        ("[1]", "bad_request", "must be an object"),
        ("[" * 100_000, "too_large", "nested"),
        (" " * (17 << 20) + "1", "too_large", "the limit is 16777216"),
        ({"type": "bacth"}, "bad_request", 'did you mean "batch"'),
        ({"type": "batch", "splti": "train"}, "bad_request", 'did you mean "split"'),
        ({"type": "batch"}, "bad_request", "split is missing"),
        (BATCH | {"split": "trian"}, "bad_request", 'split "trian" is unknown; use train, valid, test or test/NAME'),
        (BATCH | {"split": "test/a/b"}, "bad_request", "test/a/b"),
        (BATCH | {"step": -1}, "bad_request", "step must be a whole number"),
        (BATCH | {"step": 1.5}, "bad_request", "1.5"),
        (BATCH | {"weight": -2}, "bad_request", "-2"),
        (
            BATCH | {"scalars": {"loss": 9, "note": "high"}},
            "bad_request",
            'scalars.note must be a number or a boolean, not "high"',
        ),
        (BATCH | {"tensors": {"x": [[1, 2], [3]]}}, "bad_request", "ragged"),
        (BATCH | {"tensors": {"x": [1, [2]]}}, "bad_request", "element 1"),
        (BATCH | {"tensors": {"x": {"dtype": "u8", "shape": [1], "data": [256]}}}, "bad_request", "256"),
        (BATCH | {"tensors": {"x": {"dtype": "f8", "shape": [1], "data": [1]}}}, "bad_request", '"f8" is unknown'),
        (BATCH | {"tensors": {"x": {"dtype": "u8", "shape": [1]}}}, "bad_request", "exactly one of"),
        (BATCH | {"tensors": {"x": {"dtype": "u8", "shape": [2**40, 2**40], "data": []}}}, "too_large", "limit"),
        (
            BATCH | {"tensors": {"x": {"dtype": "u8", "shape": [9], "strides": [2**61], "data": []}}},
            "too_large",
            "strides",
        ),
        ({"type": "end_split", "split": "train", "ranks": [3]}, "bad_request", "world_size is 1"),
        ({"type": "fault", "message": "x"}, "bad_request", "code is missing"),
        ({"type": "hello"}, "conflict", "already"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_line_is_refused_by_name_and_changes_nothing(sidecar, line, code, words):
    client = sidecar.hello()
    client.batch(scalars={"loss": 1})
    client.raw(json.dumps(line) if isinstance(line, dict) else line)
    client.raw("\n")
    refused = client.read()
    assert (refused["type"], refused["id"], refused["line"], refused["code"]) == ("refused", None, 3, code)
    assert words in refused["message"]
    ended = client.end_split()
    assert (ended["values"], ended["step"], ended["error"]) == ({"loss": 1}, 1, None)


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"run": "../up"}, "bad_request", "safe path component"),
        ({"run": ".."}, "bad_request", "safe path component"),
        ({"run": "a\nb"}, "bad_request", "safe path component"),
        ({"protocol": 2}, "unsupported", "version 2"),
        ({"rank": 2, "world_size": 2}, "bad_request", "rank is 2"),
        ({"metrics": ["acuracy"]}, "bad_request", 'did you mean "accuracy"'),
        ({"metrics": ["f1", "f1"]}, "bad_request", 'second metric named "f1"'),
        ({"metrics": [{"kind": "accuracy", "k": 2}]}, "bad_request", "metrics[0].k"),
        ({"metrics": [{"kind": "top_k_accuracy", "k": 0}]}, "bad_request", "not 0"),
        ({"stop_on": ["requested"]}, "bad_request", "any_failure"),
        ({"expect": {"x": {"multiple_of": [0]}}}, "bad_request", "expect.x.multiple_of[0]"),
    ],
)
def test_a_bad_hello_starts_nothing(work, sidecar, fields, code, words):
    client = sidecar.connect()
    refusal = client.refusal("hello", **fields)
    assert refusal[0] == code
    assert words in refusal[1]
    assert not (work.path / "runs").exists()
    assert "send hello first" in client.refusal("flush")[1]
    assert client.ok("hello", run="r")["attempt"] == 1


def test_lines_as_people_write_them(sidecar):
    client = sidecar.connect()
    client.raw(
        '\ufeff{"type":"hello"}\r\n\r\n'
        '{"type":"batch","split":"train","step":1.0,"scalars":{"NaN in a name":NaN,"損失":-Infinity,"done":true}}\r\n'
        '{"type":"end_split","split":"train","id":"last"}'
    )
    client.socket.shutdown(socket.SHUT_WR)
    assert client.reply_to("last")["values"] == {"NaN in a name": "NaN", "損失": "-Infinity", "done": 1}


def test_replies_keep_the_order_of_their_requests(sidecar):
    client = sidecar.hello()
    ids = [client.request("batch", split="train" if i % 3 else "bad", scalars={"x": i}) for i in range(6000)]
    assert [client.read()["id"] for _ in ids] == ids


def test_a_flood_is_taken_whole(work, sidecar):
    client = sidecar.hello()
    client.raw("".join(f'{{"type":"batch","split":"train","scalars":{{"x":{i}}}}}\n' for i in range(1, 20_001)))
    assert client.end_split()["values"] == {"x": 10_000.5}
    assert work.series("x") == [(i, i) for i in range(1, 20_001)]


def test_runs_are_kept_apart(work, sidecar):
    one, other = sidecar.hello("one"), sidecar.hello("other")
    one.batch(scalars={"loss": 1})
    other.batch(scalars={"loss": 2})
    one.ok("fault", cuda=700, message="broken")
    ended = other.end_split()
    assert (ended["values"], ended["error"], ended["stop"], other.pushed) == ({"loss": 2}, None, None, [])
    assert sidecar.connect().ok("report", run="one")["report"]["device_poisoned"] is True


def test_two_sidecars_cannot_share_a_run(work, sidecar):
    first = sidecar.hello()
    second = Sidecar(work).connect()
    code, message = second.refusal("hello", run="r")
    assert code == "conflict"
    assert sidecar.socket in message
    first.ok("end")
    assert second.ok("hello", run="r")["attempt"] == 2


def test_a_folder_that_cannot_be_made_is_named(work, sidecar):
    (work.path / "runs").write_text("a file")
    code, message = sidecar.connect().refusal("hello", run="r")
    assert code == "unavailable"
    assert "runs/r is not writable" in message
