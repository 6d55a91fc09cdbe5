"""A loop that follows `keep` with real files."""

import math
from pathlib import Path

import pytest
import stepwatch
from loops import epochs, train, validate


def follow(values, by_epoch=False):
    if values.should_save:
        Path(f"{values.epoch if by_epoch else values.step}.pt").write_text(str(values["loss"]))
    for old in values.obsolete_epochs if by_epoch else values.obsolete_steps:
        Path(f"{old}.pt").unlink()
    return values


def files():
    return {int(path.stem): float(path.read_text()) for path in Path().glob("*.pt")}


def run_epochs(losses, **options):
    with stepwatch.init("r", **{"keep": {"metric": "loss", "last": 2}} | options) as run:
        return [follow(epochs(run, [loss])[0]) for loss in losses][-1]


def test_the_baseline_takes_no_part():
    with stepwatch.init("r", keep={"metric": "loss"}, early_stopping={"metric": "loss", "patience": 2}) as run:
        validate(run, 0.125)
        answers = [follow(epochs(run, [loss])[0]) for loss in (3, 1, 2)]
    assert (files(), answers[-1].best_step, answers[-1].best_epoch, run.should_stop) == ({4: 1, 6: 2}, 4, 2, False)


@pytest.mark.parametrize(("by_epoch", "left"), [(False, {6: 1, 8: 5}), (True, {2: 1})])
def test_a_later_end_of_the_best_epoch_does_not_overwrite_it(by_epoch, left):
    with stepwatch.init("r", keep={"metric": "loss"}) as run:
        for epoch, losses in enumerate([(4, 3), (1, 5)], 1):
            for loss in losses:
                train(run, epoch=epoch)
                values = follow(validate(run, loss), by_epoch)
    assert (files(), values.best_step, values.best_epoch) == (left, 6, 2)


def test_names_differ_where_nothing_trains():
    with stepwatch.init("r", keep={"metric": "loss"}) as run:
        answers = [follow(validate(run, loss)) for loss in (3, 1, 2, 4)]
    with stepwatch.init("r", keep={"metric": "loss"}, resume={"step": answers[-1].step}) as run:
        values = follow(validate(run, 5))
    assert (files(), values.epoch, values.best_step) == ({1: 1, 4: 5}, 5, 1)


def test_the_last_finite_checkpoint_stays():
    run_epochs([2, 1, math.nan, math.inf, math.nan], keep={"last": 2})
    assert sorted(files()) == [4, 8, 10]


def test_a_finite_metric_does_not_hide_a_train_loss_that_is_not():
    with stepwatch.init("r", keep={"last": 1}) as run:
        for loss in (1, math.nan, math.nan):
            train(run, loss=loss)
            follow(validate(run, 0.5))
    assert sorted(files()) == [2, 6]


def test_after_going_back_the_best_is_one_that_is_left():
    run_epochs([0.25, 0.5, 0.75, 0.125])
    assert sorted(files()) == [6, 8]
    values = run_epochs([0.375, 1, 2], resume={"step": 6})
    assert (values.best_step, files()) == (8, {8: 0.375, 10: 1, 12: 2})


@pytest.mark.parametrize("resume", [None, {"step": 2}])
def test_an_attempt_that_only_evaluates_touches_no_file(resume):
    run_epochs([1, 2, 3, 4])
    before = files()
    with stepwatch.init("r", keep={"metric": "loss", "last": 1}, resume=resume) as run:
        for loss in (0.5, 0.25, 0.125):
            follow(validate(run, loss))
    assert files() == before == {2: 1, 6: 3, 8: 4}


def test_validating_the_checkpoint_again_does_not_use_up_patience():
    rule = {"early_stopping": {"metric": "loss", "patience": 2}}
    run_epochs([1, 2], **rule)
    with stepwatch.init("r", resume={"epoch": 2}, **rule) as run:
        assert [validate(run, 2).should_stop, epochs(run, [3])[0].should_stop] == [False, True]


@pytest.mark.parametrize(
    ("name", "best"),
    [
        *((name, 0) for name in ("val_loss", "loss_box", "error_rate", "eval/ppl")),
        *((name, 1) for name in ("f1_score", "acc_top5", "acc1", "reward_mean")),
        *((name, None) for name in ("fid_score", "neg_log_loss", "1-acc", "accuracy_drop", "loss_scale", "error_bar")),
    ],
)
def test_a_direction_is_taken_from_a_name_only_beyond_doubt(name, best):
    keep = {"metric": name, "split": "valid"}
    if best is None:
        with pytest.raises(ValueError, match='say "min" or "max"'):
            stepwatch.init("r", keep=keep)
        return
    with stepwatch.init("r", keep=keep) as run:
        for value in (1, 2):
            run.valid.log({name: value})
            values = run.valid.end()
    assert values.best_step == best


def test_a_late_end_makes_no_checkpoint_obsolete_and_does_not_stop_the_run():
    rules = {"keep": {"metric": "loss"}, "early_stopping": {"metric": "loss", "patience": 1}}
    with stepwatch.init("r", **rules) as run:
        epochs(run, [3, 2, 1])
        late = validate(run, 9, step=3)
        assert (late.should_save, late.obsolete_steps, late.best_step, late.should_stop) == (False, [], 6, False)


def test_a_resumed_attempt_knows_from_its_first_end_that_files_go_by_epoch():
    with stepwatch.init("r", keep={"metric": "loss"}) as run:
        run.train.start(epoch=1)
        train(run)
        assert validate(run, 0.25).obsolete_epochs == []
        train(run)
    with stepwatch.init("r", keep={"metric": "loss"}, resume={"step": 4, "epoch": 0}) as run:
        values = validate(run, 0.5)
        assert (values.epoch, values.best_epoch, values.should_save) == (1, 1, False)


@pytest.mark.parametrize(("names", "should_save"), [("epoch", False), ("step", True)])
def test_names_says_whether_a_worse_end_of_the_same_epoch_is_saved(names, should_save):
    with stepwatch.init("r", keep={"metric": "loss", "names": names}) as run:
        run.train.start(epoch=1)
        for loss in (0.25, 0.5):
            train(run)
            values = validate(run, loss)
        assert values.should_save == should_save
