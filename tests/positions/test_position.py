"""Where ends and results stand."""

import numpy as np
import pytest
import stepwatch
from harness import causes
from loops import ends, epochs, steps, tensorboard, train, validate


def test_a_baseline_is_epoch_0_and_a_sparse_validation_has_the_train_epoch(work):
    with stepwatch.init("r") as run:
        validate(run, 9)
        for epoch in range(1, 5):
            train(run)
            run.train.end()
            if epoch % 2 == 0:
                values = validate(run, epoch)
    assert (values.step, values.epoch) == (8, 4)
    assert ends() == [(0, 0, 9), (4, 2, 2), (8, 4, 4)]
    assert tensorboard(work, "epoch/valid/loss") == [(0, 9), (4, 2), (8, 4)]


@pytest.mark.parametrize(("announced", "answered"), [(False, [1, 1, 2, 2]), (True, [0, 1, 1, 2])])
def test_ends_inside_the_first_epoch_are_put_right_when_it_ends(work, announced, answered):
    with stepwatch.init("r") as run:
        if announced:
            run.train.start(epoch=1)
        answers = [validate(run, 9)]
        for loss in (3, 1, 2):
            train(run)
            answers.append(validate(run, loss))
            if loss == 1:
                run.train.end()
    assert [values.epoch for values in answers] == answered
    assert ends() == [(0, 0, 9), (2, 1, 3), (4, 1, 1), (6, 2, 2)]
    assert stepwatch.read("runs/r").epochs("valid/loss") == {0: 9, 1: 1, 2: 2}
    assert "1 (epoch 1, step 4)" in work.stepwatch("summary", "runs/r").stdout


def test_ends_count_from_1_where_train_has_no_epochs():
    with stepwatch.init("r") as run:
        for loss in (3, 2):
            train(run)
            validate(run, loss)
    assert ends() == [(2, 1, 3), (4, 2, 2)]


def test_a_number_between_two_epochs_does_not_carry_the_validation_into_the_next():
    with stepwatch.init("r") as run:
        for epoch in (1, 2):
            train(run)
            run.train.end()
            run.log(lr=0.1)
            assert validate(run, epoch).epoch == epoch
    assert ends() == [(2, 1, 1), (5, 2, 2)]
    assert [epoch for _, epoch, _ in ends("train/loss")] == [1, 2]


def test_a_late_end_stands_in_the_epoch_of_its_step():
    with stepwatch.init("r") as run:
        epochs(run, [3, 2, 1])
        run.test.log(loss=7)
        assert run.test.end(step=4).epoch == 2


def test_stated_epochs_end_each_other_on_every_rank(sidecar):
    ranks = [sidecar.hello(rank=rank, world_size=2) for rank in range(2)]
    for client, losses in zip(ranks, ([9, 5, 1], [7, 3]), strict=True):
        for epoch, loss in enumerate(losses):
            client.batch(scalars={"loss": loss}, epoch=epoch)
        client.ok("end")
    assert ends("train/loss") == [(1, 0, 8), (2, 1, 4), (3, 2, 1)]


def test_results_stand_at_the_train_step_and_are_not_pooled(work):
    with stepwatch.init("r") as run:
        run.log({"val/acc": 0.125})
        for step, accuracy in enumerate([None, 0.75, None, 0.5], 1):
            run.log({"val/acc": accuracy, "loss": 1 / step})
    assert (steps("valid/acc"), ends("valid/acc")) == ({0: 0.125, 2: 0.75, 4: 0.5}, [])
    assert tensorboard(work, "valid/acc", "valid") == [(0, 0.125), (2, 0.75), (4, 0.5)]
    assert stepwatch.read("runs/r").summary("step")["valid/acc"]["best"]["step"] == 2
    assert work.report()["values"]["valid"] == {"acc": 0.5}


def test_a_result_after_an_end_stays_out_of_the_next():
    with stepwatch.init("r") as run:
        for bleu in (0.25, 0.5):
            assert dict(epochs(run, [1])[0]) == {"loss": 1}
            run.log({"valid/bleu": bleu})
    assert steps("valid/bleu") == {2: 0.25, 4: 0.5}


def test_each_epochs_validation_is_ended_for_a_loop_that_never_does():
    with stepwatch.init("r") as run:
        for losses in ([1, 3], [5, 7], [9, 11]):
            train(run)
            run.train.end()
            for loss in losses:
                run.valid.log(loss=loss)
    assert ends() == [(2, 1, 2), (4, 2, 6), (6, 3, 10)]


def test_steps_that_start_again_are_a_failure_and_steps_of_another_kind_are_not(work):
    with stepwatch.init("r") as run:
        for epoch in range(2):
            for index in range(3):
                run.train.log(loss=1, step=index)
            run.train.end()
            run.log(lr=0.1, step=epoch)
            assert causes(work.report()["error"]) == [("step", "invalid_operation")] * epoch
    with pytest.raises(stepwatch.Error, match="in several epochs"):
        steps()
    assert len(work.series("loss")) == 6


def test_the_summary_of_one_epoch_has_its_value_and_its_steps(work):
    with stepwatch.init("r", metrics=["accuracy"]) as run:
        for target in ([0, 1, 1], [0]):
            run.train.log(pred=np.zeros(len(target), int), target=np.array(target))
        run.train.end()
    rows = [" ".join(line.split()) for line in work.stepwatch("summary", "runs/r").stdout.splitlines()]
    assert rows[2].startswith("train/accuracy 0.5 (epoch 1, step 2)")
    assert rows[3].startswith("train/accuracy by step 1 (step 2)")


def test_numbers_logged_only_after_an_epochs_end_belong_to_that_epoch():
    with stepwatch.init("r") as run:
        for epoch in (1, 2, 3):
            train(run, loss=epoch)
            run.train.end()
            run.log(seconds=10 * epoch)
    assert [end[1:] for end in ends("train/seconds")] == [(1, 10), (2, 20), (3, 30)]
    assert [end[1:] for end in ends("train/loss")] == [(1, 1), (2, 2), (3, 3)]
