"""Runs as each release has stored them. `points.jsonl` is what that release exported."""

import json
import os
import shutil
import sqlite3
import subprocess

import pytest
import stepwatch
from harness import ROOT, STEPWATCH
from loops import ends, steps, train, validate

STORED = sorted(path.parent.name for path in (ROOT / "tests/data").glob("*/metrics.db"))


def copy(work, name):
    folder = shutil.copytree(ROOT / "tests/data" / name, work.path / "runs/r")
    return folder, [json.loads(line) for line in (folder / "points.jsonl").read_text().splitlines()]


def version(folder):
    with sqlite3.connect(folder / "metrics.db") as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("name", STORED)
def test_it_shows_the_same_points_before_and_after_its_migration(work, sidecar, name):
    folder, points = copy(work, name)
    assert (work.points(), version(folder)) == (points, int(name[-1]))
    attempt = stepwatch.read(folder).report["attempt"]
    client = sidecar.hello()
    client.ok("end")
    assert (client.greeting["attempt"], work.points(), version(folder)) == (attempt + 1, points, 2)
    assert stepwatch.read(folder, attempt).report["attempt"] == attempt


@pytest.mark.parametrize("name", STORED)
def test_it_opens_where_it_cannot_be_written(work, name):
    folder, points = copy(work, name)
    shutil.copy(STEPWATCH, folder)
    (folder / "metrics.db").chmod(0o444)
    folder.chmod(0o555)
    before = (folder / "metrics.db").read_bytes()
    # Root can write anything. Another user gets to the folder through a descriptor, since those above it are private.
    descriptor = os.open(folder, os.O_RDONLY)
    options = {"user": 65534 if os.geteuid() == 0 else None, "pass_fds": [descriptor], "text": True}
    path = f"/proc/self/fd/{descriptor}"
    for parent in folder.parents[:4] if os.geteuid() == 0 else ():
        parent.chmod(parent.stat().st_mode | 0o011)
    exported = subprocess.check_output([f"{path}/stepwatch", "export", path, "--format", "jsonl"], **options)
    assert [json.loads(line) for line in exported.splitlines()] == points
    for arguments in (["summary"], ["report", "--html", "-"]):
        assert "cannot be read" not in subprocess.check_output([f"{path}/stepwatch", *arguments, path], **options)
    os.close(descriptor)
    assert (folder / "metrics.db").read_bytes() == before


def test_the_reports_and_the_summary_of_format_1(work):
    folder, _ = copy(work, "killed-run-format-1")
    assert "0.03448" in work.stepwatch("summary", folder, "--json").stdout  # the lowest step, 1/29
    assert stepwatch.read(folder).report["status"] == "lost"
    assert "out of bounds" in work.stepwatch("report", ROOT / "tests/data/run-format-1").stdout


@pytest.mark.parametrize("name", ["resumed-run-format-1", "resumed-run-format-2"])
def test_it_can_be_resumed(work, name):
    """Epochs of three steps, with the losses 0.75, 0.25, 0.5, 0.625, 0.4375 and 0.375 after a baseline of 9."""
    copy(work, name)
    rules = {"keep": {"metric": "loss", "last": 2}, "early_stopping": {"metric": "loss", "patience": 4}}
    with stepwatch.init("r", resume={"step": 15}, **rules) as run:
        assert run.resumed == {"step": 15, "epoch": 5}
        train(run, 3, 60)
        run.train.end()
        values = validate(run, 0.3125, 0.3125)
        assert (values.step, values.epoch, values.best_step, values.should_stop) == (18, 6, 6, True)
    assert [(step, value) for step, _, value in ends()] == list(
        zip(range(0, 19, 3), [9, 0.75, 0.25, 0.5, 0.625, 0.4375, 0.3125], strict=True)
    )
    assert list(steps().values()) == [loss for loss in (1, 2, 3, 4, 5, 60) for _ in range(3)]
    assert list(steps("valid/loss").items())[-3:] == [(11, 0.4375), (12, 0.3125), (13, 0.3125)]
    assert list(steps("test/ood/score")) == [3, 6, 9, 12, 15]
