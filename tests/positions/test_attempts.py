"""Which attempts' points are shown, and where the next one goes on."""

import contextlib
import json
import shutil

import pytest
import stepwatch
from harness import ROOT
from loops import ends, epochs, steps, tensorboard, train, validate

FIRST = [(2, 1, 4), (4, 2, 3), (6, 3, 1), (8, 4, 2)]


@pytest.fixture
def trained():
    with stepwatch.init("r") as run:
        run.log(dropout=0.5, step=0)
        epochs(run, [4, 3, 1, 2])


def test_a_rerun_hides_all_and_the_earlier_attempt_can_be_asked_for(work, trained):
    with stepwatch.init("r") as run:
        epochs(run, [9])
    assert (ends(), steps(), work.series("dropout")) == ([(2, 1, 9)], {1: 9, 2: 9}, [])
    assert (tensorboard(work, "epoch/valid/loss"), tensorboard(work, "train/dropout")) == ([(2, 9)], [])
    assert (ends(attempt=1), stepwatch.read("runs/r", attempt=1).report["attempt"]) == (FIRST, 1)
    assert "hide points of attempt 1" in work.stepwatch("summary", "runs/r").stdout
    assert "hide" not in work.stepwatch("summary", "runs/r", "--attempt", "1").stdout
    for command in ("summary", "export", "report"):
        done = work.stepwatch(command, "runs/r", "--attempt", "3")
        assert (done.returncode, "its last is 2" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("resume", "first_batch"),
    [({"step": 4, "epoch": 2}, {}), ({"step": 4}, {}), ({"epoch": 2}, {}), (None, {"step": 5}), (None, {"epoch": 3})],
)
def test_every_way_to_give_the_position_hides_what_came_after_it(work, trained, resume, first_batch):
    with stepwatch.init("r", resume=resume) as run:
        assert run.resumed == (resume and {"step": 4, "epoch": 2})
        train(run, 1, 5, **first_batch)
        train(run, 1, 5)
        run.train.end()
        validate(run, 5)
    assert ends() == ends("train/loss") == [*FIRST[:2], (6, 3, 5)]
    assert steps("valid/loss") == {1: 4, 2: 3, 3: 5}
    assert list(steps().values()) == [4, 4, 3, 3, 5, 5]
    assert tensorboard(work, "epoch/valid/loss") == [(2, 4), (4, 3), (6, 5)]


@pytest.mark.parametrize("resume", [{"step": 3, "epoch": 3}, {"step": 8, "epoch": 1}, {"step": 8, "epoch": 5}])
def test_a_pair_that_contradicts_the_ends_is_refused_before_an_attempt_starts(work, trained, resume):
    with pytest.raises(ValueError, match=rf"resume has step {resume['step']} .* ended at step \d"):
        stepwatch.init("r", resume=resume)
    assert work.report()["attempt"] == 1


def test_an_epoch_that_is_resumed_in_its_middle_is_marked(trained):
    with stepwatch.init("r", resume={"step": 5}) as run:
        assert run.resumed == {"step": 5, "epoch": 2}
        train(run, 1)
        assert "resumed after step 5" in run.train.end().incomplete["loss"]
        epochs(run, [7])
    assert ends("train/loss") == [*FIRST[:2], (6, 3, None), (8, 4, 7)]


def test_the_earlier_attempts_say_how_long_an_epoch_is(trained):
    with stepwatch.init("r", resume={"epoch": 4}) as run:
        train(run, 1)
    assert ends("train/loss")[-1] == (9, 5, None)


def test_an_epoch_that_was_interrupted_at_its_last_step_stays_marked():
    with contextlib.suppress(KeyboardInterrupt), stepwatch.init("r") as run:
        train(run, 3)
        raise KeyboardInterrupt
    with stepwatch.init("r", resume={"step": 3}) as run:
        assert list(run.train.end().incomplete) == ["*"]
        train(run, 3, 2)
        run.train.end()
    assert ends("train/loss") == [(3, 1, None), (6, 2, 2)]


def test_an_attempt_that_only_evaluates_replaces_what_it_logs_again(work, trained):
    with stepwatch.init("r", resume={"step": 4}) as run:
        validate(run, 3.5)
    with stepwatch.init("r") as run:
        run.test.log(loss=6)
        run.test.end()
    assert ends() == [FIRST[0], (4, 2, 3.5), *FIRST[2:]]
    assert (ends("test/loss"), len(steps())) == ([(0, 1, 6)], 8)
    assert tensorboard(work, "epoch/valid/loss") == [(2, 4), (4, 3.5), (6, 1), (8, 2)]
    assert len(tensorboard(work, "train/loss")) == 8


@pytest.mark.parametrize("before_init", [True, False])
def test_restore_sets_the_position(work, trained, before_init):
    import torch

    (work.path / "runs/r/rescue/attempt-1").mkdir(parents=True)
    shutil.copy(ROOT / "tests/data/rescue-format-1.safetensors", "runs/r/rescue/attempt-1/rank-0.safetensors")
    model = torch.nn.Linear(2, 1)
    if before_init:
        assert stepwatch.restore("runs/r", model) == 2
    with stepwatch.init("r") as run:
        if not before_init:
            assert stepwatch.restore("runs/r", model) == 2
        epochs(run, [5])
    assert ends() == [FIRST[0], (4, 2, 5)]


def test_a_node_that_took_no_part_in_a_rerun_shows_nothing(work, sidecar):
    for rank in range(2):
        launcher = {"start": "a", "nodes": 2, "node": rank, "ranks": [rank]}
        client = sidecar.hello(rank=rank, world_size=2, launcher=launcher)
        client.batch(scalars={"loss": rank})
        client.ok("end")
    assert [point["rank"] for point in work.points(scope="step")] == [0, 1]
    with stepwatch.init("r") as run:
        train(run, 1, 5)
    assert work.series("loss") == [(1, 5)]


def test_the_page_leaves_out_what_a_new_attempt_hides(work, trained):
    with stepwatch.init("r", resume={"step": 2}) as run:
        epochs(run, [5])
    page = work.stepwatch("report", "runs/r", "--html", "-").stdout
    charts, _ = json.JSONDecoder().raw_decode(page[page.index('"charts":') + len('"charts":') :])
    curves = {(curve["split"], curve["scope"]): curve["points"] for curve in charts[0]["curves"]}
    assert curves["valid", "epoch"] == [[2, 4, 1], [4, 5, 2]]
    assert [step for step, *_ in curves["train", "step"]] == [1, 2, 3, 4]


@pytest.mark.parametrize("goes_on", [False, True])
def test_a_stray_number_is_not_taken_for_training_from_the_beginning(goes_on):
    with stepwatch.init("r") as run:
        for step in range(1, 7):
            run.train.log(loss=1.0, step=step)
    with stepwatch.init("r") as run:
        run.log(parameters=124)
        for step in (5, 6, 7) if goes_on else ():
            run.train.log(loss=2.0, step=step)
        validate(run, 0.5)
    assert list(steps().values()) == ([1, 1, 1, 1, 2, 2, 2] if goes_on else [1] * 6)


def test_a_loop_that_counts_from_zero_and_validates_first_resumes_at_its_checkpoint():
    def loop(first, last, offset):
        with stepwatch.init("r") as run:
            for step in range(first, last):
                if step % 4 == 0:
                    validate(run, step + offset, step=step)
                run.train.log(loss=step + offset, step=step)

    loop(0, 7, 0)
    loop(4, 9, 0.5)
    assert steps() == {step: step + 0.5 * (step >= 4) for step in range(9)}
    assert [(step, value) for step, _, value in ends()] == [(0, 0), (4, 4.5), (8, 8.5)]


def test_a_checkpoint_of_the_first_epoch_that_is_validated_again_stays_in_that_epoch():
    with contextlib.suppress(KeyboardInterrupt), stepwatch.init("r") as run:
        train(run)
        validate(run, 5)
        raise KeyboardInterrupt
    with stepwatch.init("r", resume={"step": 2, "epoch": 1}) as run:
        validate(run, 4)
        epochs(run, [3])
    assert ends() == [(2, 1, 4), (4, 2, 3)]


def test_a_side_evaluation_of_an_earlier_checkpoint_does_not_count_for_early_stopping():
    rule = {"early_stopping": {"metric": "loss", "patience": 1}}
    with stepwatch.init("r", **rule) as run:
        epochs(run, [4, 3])
    with stepwatch.init("r", resume={"step": 1}, **rule) as run:
        validate(run, 0.5)
    with stepwatch.init("r", resume={"step": 4}, **rule) as run:
        assert [values.should_stop for values in epochs(run, [2, 2])] == [False, True]
