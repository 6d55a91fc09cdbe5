import csv
import io
import json
import sqlite3

import pytest


def test_post_prints_answers_and_undelivered_failures_and_exits_1_after_a_refusal(work, sidecar):
    lines = (
        '{"type":"hello","run":"r","metrics":["f1"],"id":1}\nnonsense\n'
        '{"type":"batch","split":"train","tensors":{"pred":[1]}}'
    )
    done = work.stepwatch("post", "--socket", sidecar.socket, stdin=lines)
    hello, refused, last = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, hello["id"], refused["line"]) == (1, 1, 2)
    assert last["error"]["failures"][0]["cause"]["code"] == "missing_input"
    assert work.report()["ranks"][0]["state"] == "detached"


def test_post_without_a_sidecar(work):
    done = work.stepwatch("post")
    assert done.returncode == 1
    assert "no sidecar answers" in done.stderr


@pytest.mark.parametrize("name", ["r", "runs/r/"])
def test_stop_finds_the_sidecar_through_the_runs_folder(work, sidecar, name):
    client = sidecar.hello()
    assert work.stepwatch("stop", name).returncode == 0
    assert client.read()["reason"] == "requested"
    client.ok("end")
    assert work.report()["status"] == "stopped"
    assert work.stepwatch("report", "runs/r", "--check").returncode == 0
    assert work.stepwatch("stop", name).returncode == 1


@pytest.mark.parametrize(("fault", "code"), [({"cuda": 700}, 80), ({"code": "system"}, 81)])
def test_report_check(work, sidecar, fault, code):
    client = sidecar.hello()
    assert work.stepwatch("report", "runs/r", "--check").returncode == 0
    client.send("fault", message="red \x1b[31m alert", step=41, **fault)
    client.ok("end")
    done = work.stepwatch("report", "runs/r", "--check")
    assert done.returncode == code
    assert "red \\x1b[31m alert" in done.stdout
    assert "rank 0, step 41" in done.stdout


def test_what_was_flushed_survives_the_sidecar_and_the_run_shows_as_lost(work, sidecar):
    client = sidecar.hello()
    client.batch(scalars={"loss": 1})
    client.ok("flush")
    sidecar.process.kill()
    sidecar.process.wait()
    done = work.stepwatch("report", "runs/r", "--json", "--check")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (81, "lost")
    assert work.series("loss") == [(1, 1)]


def test_csv_is_safe_for_a_spreadsheet(work, sidecar):
    client = sidecar.hello()
    client.batch(scalars={"=cmd()": -1.5, 'a,"b"\nc': "NaN"})
    client.ok("flush")
    rows = list(csv.reader(io.StringIO(work.stepwatch("export", "runs/r", "--format", "csv").stdout)))
    assert rows[0] == ["split", "metric", "scope", "epoch", "step", "rank", "time", "value", "incomplete"]
    assert [row[:6] + row[7:] for row in rows[1:]] == [
        ["train", "'=cmd()", "step", "1", "1", "0", "-1.5", ""],
        ["train", 'a,"b"\nc', "step", "1", "1", "0", "NaN", ""],
    ]


def test_a_newer_database_is_refused_by_name_and_left_alone(work, sidecar):
    sidecar.hello().ok("end")
    with sqlite3.connect(work.path / "runs/r/metrics.db") as database:
        database.execute("PRAGMA user_version = 99")
    assert "version 99" in work.stepwatch("export", "runs/r").stderr
    assert "version 99" in sidecar.connect().refusal("hello", run="r")[1]
    assert work.report()["status"] == "finished"
