import json

import pytest
from harness import ROOT, STEPWATCH, Sidecar


def test_sigterm_drains_and_saves(work, sidecar):
    client = sidecar.hello()
    client.raw('{"type":"batch","split":"train","scalars":{"x":1}}\n' * 2000)
    sidecar.stop()
    assert len(work.series("x")) == 2000
    assert work.report()["status"] == "stopped"


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(work, sidecar):
    refused = work.stepwatch("serve", "--socket", sidecar.socket)
    assert refused.returncode == 1
    assert "already" in refused.stderr
    sidecar.hello().ok("end")
    sidecar.process.kill()
    sidecar.process.wait()
    assert json.loads(work.start(STEPWATCH, "serve", "--socket", sidecar.socket).stdout.readline())["type"] == "ready"
    assert sidecar.hello().greeting["attempt"] == 2


def test_a_file_in_the_sockets_place_is_left_alone(work):
    (work.path / "notes").write_text("keep")
    assert work.stepwatch("serve", "--socket", "notes").returncode == 2
    assert (work.path / "notes").read_text() == "keep"


def test_serve_and_post_meet_without_flags(work):
    work.start(STEPWATCH, "serve", "--dir", "elsewhere").stdout.readline()
    done = work.stepwatch("post", stdin='{"type":"hello","run":"r","id":1}')
    assert json.loads(done.stdout)["dir"] == str(work.path / "elsewhere/r")


def test_a_flag_beats_the_environment_which_beats_the_file(work, monkeypatch):
    def folder(*flags):
        return Sidecar(work, *flags, dir="file").hello().greeting["dir"]

    assert folder().endswith("/file/r")
    monkeypatch.setenv("STEPWATCH_DIR", "variable")
    assert folder().endswith("/variable/r")
    assert folder("--dir", "flag").endswith("/flag/r")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"grace_second": 1}', 'key "grace_second" is unknown; did you mean "grace_seconds"?'),
        ('{"diagnostics": "loud"}', "off, warn, info"),
        ('{\n  "dir": }', "line 2"),
    ],
)
def test_a_bad_configuration_is_named(work, text, words):
    (work.path / "bad.json").write_text(text)
    done = work.stepwatch("run", "--config", "bad.json", "--", "true")
    assert done.returncode == 2
    assert "bad.json" in done.stderr
    assert words in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["run"],
        ["serve", "--wat"],
        ["serve", "--socket", "s" * 200],
        ["run", "--name", "a/b", "--", "true"],
        ["report", "absent"],
        ["export", ".", "--format", "xml"],
    ],
)
def test_wrong_usage_exits_2(work, arguments):
    done = work.stepwatch(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr


@pytest.mark.parametrize(("name", "code"), [("default", 0), ("strict", 81)])
def test_the_shipped_configurations(work, name, code):
    (work.path / "lines").write_text(
        '{"type":"hello"}\n{"type":"batch","split":"train","tensors":{"logits":[[1,0]],"target":[0]}}'
    )
    assert (
        work.stepwatch("run", "--config", ROOT / f"configs/{name}.jsonc", "--", "stepwatch", "post", "lines").returncode
        == code
    )


def test_post_returns_only_when_the_run_that_it_ends_has_its_report(work, sidecar):
    for name in map(str, range(10)):
        lines = [
            {"type": "hello", "run": name, "metrics": ["accuracy"]},
            {"type": "batch", "split": "valid", "tensors": {"logits": [[2, 1], [0, 1]], "target": [0, 7]}},
            {"type": "end"},
        ]
        done = work.stepwatch("post", "--socket", sidecar.socket, stdin="\n".join(map(json.dumps, lines)))
        assert work.report(name)["status"] == "finished"
        assert json.loads(done.stdout)["error"]["failures"][0]["cause"]["code"] == "index_out_of_bounds"
