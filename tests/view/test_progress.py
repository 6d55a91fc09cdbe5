"""Progress in the report, and under `run`."""

import numpy as np
import pytest
import stepwatch
from harness import STEPWATCH
from screens import Tmux


def test_the_report_counts_rows_and_learns_an_epochs_length(work, sidecar, monkeypatch):
    def progress():
        assert run.flush()
        return work.report()["progress"][-1]

    monkeypatch.setenv("STEPWATCH_SOCKET", sidecar.socket)
    with stepwatch.init("r", metrics=["accuracy"], signal=False) as run:
        run.train.start(items=100)
        for loss in (3, 2, 1):
            run.train.log(loss=loss, logits=np.zeros((10, 2)), target=np.zeros(10, int))
        assert progress().items() >= {"split": "train", "epoch": 1, "step": 3, "done": 30, "items": 100}.items()
        assert progress()["values"]["loss"] == 1
        assert progress()["seconds_left"] > 0
        run.train.end()
        run.valid.log(loss=1)
        assert progress().items() >= {"split": "valid", "done": 1, "items": None, "seconds_left": None}.items()
        run.train.log(logits=np.zeros((10, 2)), target=np.zeros(10, int))
        assert progress().items() >= {"split": "train", "epoch": 2, "done": 10, "items": 30}.items()
        with pytest.raises(ValueError, match=r"items.*-1"):
            run.train.start(items=-1)


def chatty_trainer():
    """It goes on whenever the test makes the next file."""
    import os
    import sys
    import time

    import stepwatch

    def await_file(name):
        while not os.path.exists(name):
            time.sleep(0.01)

    with stepwatch.init("r") as run:
        print("terminal:", sys.stdout.isatty(), sys.stderr.isatty(), file=sys.stderr)
        run.train.start(items=4)
        run.train.log({"loss": 0.5, "wide" + "字" * 60: 1})
        await_file("1")
        print("short", file=sys.stderr)
        await_file("2")
        print("\rbar 1/2", end="", file=sys.stderr)
        run.train.log(loss=0.25)
        run.flush()
        time.sleep(0.2)  # the line is due several times meanwhile
        print(" still here", end="", file=sys.stderr)
        await_file("3")
        print("\rbar 2/2", file=sys.stderr)
        await_file("4")


def test_on_a_terminal_the_line_gives_way_and_leaves_no_trace(work):
    pane = Tmux(work, STEPWATCH, "run", "--progress", 0.02, "--", *work.script(chatty_trainer))
    pane.shows("terminal: True True\nstepwatch: train, epoch 1, step 1, 25%: loss 0.5  wide字")
    (work.path / "1").touch()
    pane.shows("terminal: True True\nshort\nstepwatch: train")
    (work.path / "2").touch()
    assert pane.shows("still here").rstrip() == "terminal: True True\nshort\nbar 1/2 still here"
    (work.path / "3").touch()
    pane.shows("bar 2/2 still here\nstepwatch: train, epoch 1, step 2, 50%", " left: loss 0.25")
    (work.path / "4").touch()
    screen = pane.shows("exit=0")
    assert screen.startswith("terminal: True True\nshort\nbar 2/2 still here\n\nstepwatch: run r, attempt 1: finished")


def test_the_sidecars_messages_do_not_land_on_the_line(work):
    lines = (
        """echo '{"type":"hello"}'; echo '{"type":"batch","split":"train","scalars":{"a_long_name_for_a_loss":1}}'"""
    )
    fault = """echo '{"type":"fault","code":"timeout","message":"late"}'"""
    pane = Tmux(work, STEPWATCH, "run", "--", "sh", "-c", f"({lines}; read _; {fault}; read _) | stepwatch post")
    pane.shows("a_long_name_for_a_loss 1")
    pane.press("Enter")
    pane.shows("train: sync failed: late\nstepwatch: train")


def test_without_a_terminal_it_prints_whole_lines_between_the_trainers(work):
    run = work.start(STEPWATCH, "run", "--progress", 0.02, "--", *work.script(chatty_trainer))
    assert run.stderr.readline() == "terminal: False False\n"
    while "step 1, 25%: loss 0.5" not in (line := run.stderr.readline()):
        assert line.startswith("stepwatch: train")
    for name in "1234":
        (work.path / name).touch()
    rest = run.stderr.read()
    assert "bar 1/2 still here\nbar 2/2\n" in rest  # the pipe is read as text, which makes \r a newline
    assert "\x1b" not in rest
