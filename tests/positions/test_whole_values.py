"""A value counts each sample once, or it is marked wherever it is shown."""

import contextlib
import csv
import math
import sys

import numpy as np
import pytest
import stepwatch
from loops import ends, epochs, steps, tensorboard, train, validate


def test_the_mark_is_in_every_place(work):
    with stepwatch.init("r") as run:
        for losses in ([1, 2, 3], [0.5]):
            train(run)
            run.train.end()
            run.valid.start(items=3)
            values = validate(run, *losses)
    reason = "start gave 3 items, and rank 0 logged 1 batch; items is the number of rows or of batches"
    stored = stepwatch.read("runs/r")
    shown = stored.epochs("valid/loss")
    assert (values.complete, values.incomplete, work.report()["incomplete"]) == (
        False,
        {"loss": reason},
        {"valid": {"loss": reason}},
    )
    assert (shown, shown.incomplete, math.isnan(shown[2])) == ({1: 2}, {2: reason}, True)
    assert stored.summary()["valid/loss"]["best"]["value"] == 2
    rows = csv.DictReader(
        work.stepwatch("export", "runs/r", "--split", "valid", "--scope", "epoch").stdout.splitlines()
    )
    assert [row["incomplete"] for row in rows] == ["", reason]
    assert [tensorboard(work, f"{kind}/valid/loss") for kind in ("epoch", "incomplete")] == [[(2, 2)], [(4, 0.5)]]


@pytest.mark.parametrize(("items", "whole"), [(5, True), (2, True), (4, False), (6, False)])
def test_items_are_rows_or_batches(items, whole):
    with stepwatch.init("r") as run:
        run.valid.start(items=items)
        for rows in (3, 2):
            run.valid.log(loss=1, target=np.zeros(rows, int))
        run.valid.log(seconds=1)
        assert run.valid.end().complete == whole


def test_start_begins_an_open_split_again():
    with stepwatch.init("r") as run:
        for losses in ([9], [1, 2, 3]):
            run.valid.start(items=3)
            for loss in losses:
                run.valid.log(loss=loss)
        values = run.valid.end()
    assert (values["loss"], values.complete) == (2, True)


@pytest.mark.parametrize("new_epoch", [False, True])
def test_a_validation_that_an_error_broke_off_is_never_whole(new_epoch):
    with stepwatch.init("r") as run:
        train(run)
        run.valid.log(loss=0.5)
        if new_epoch:
            run.train.end()
        train(run)
        validate(run, 1, 2, 3)
    assert ends() == ([(2, 1, None), (4, 2, 2)] if new_epoch else [(4, 1, None)])


def test_an_epoch_that_is_left_open_or_stopped_is_whole_only_if_it_is_as_long_as_the_others(work):
    with stepwatch.init("r") as run:
        train(run, 3)
        run.train.end()
        validate(run, 1, 3)
        train(run, 2)
        work.stepwatch("stop", "r")
        validate(run, 1)
        run.valid.log(loss=2)
        run.valid.log(loss=4)
    assert (ends("train/loss"), ends()) == ([(3, 1, 1), (5, 2, None)], [(3, 1, 2), (5, 2, None), (5, 2, 3)])


@pytest.mark.parametrize(
    ("line", "marked"),
    [
        ('{"type":"batch","split":"valid","scalars":{"loss":"high"}}', ["valid"]),
        ('{"type":"bach","split":"valid","scalars":{"loss":9}}', ["valid"]),
        ('{"type":"batch","split":"valid","scalars":{"loss":9}', ["train", "valid"]),
        ('{"type":"flsh"}', []),
    ],
)
def test_a_refused_line_marks_the_splits_that_it_may_have_been_of(work, sidecar, line, marked):
    client = sidecar.hello()
    client.batch(scalars={"loss": 1})
    client.raw(line + "\n")
    client.batch("valid", {"loss": 1})
    assert [split for split in ("train", "valid") if not client.end_split(split)["complete"]] == marked
    client.batch("valid", {"loss": 1})
    assert client.end_split("valid")["complete"]


def forking_trainer():
    import os

    import stepwatch

    with stepwatch.init("r") as run:
        run.valid.log(loss=1, seconds=1)
        if (child := os.fork()) == 0:
            run.valid.log(loss=3)
            os._exit(0)
        os.waitpid(child, 0)
        assert list(run.valid.end().incomplete) == ["loss"]
        run.valid.log(loss=1)
        assert run.valid.end().complete


def test_what_a_forked_child_logs_is_marked(work):
    work.python(forking_trainer)


@pytest.mark.parametrize(
    ("leave", "code", "status", "loss"),
    [
        ("pass", 0, "finished", 1),
        ("sys.exit()", 0, "finished", None),
        ("sys.exit(3)", 3, "failed", None),
        ("raise SystemExit('no data')", 1, "failed", None),
        ("try: 1 / 0\nfinally: run.finish()", 1, "failed", None),
        ("try: 1 / 0\nexcept ZeroDivisionError: pass", 0, "finished", 1),
        ("import signal as s\ns.signal(15, lambda *_: run.finish())\ns.raise_signal(15)", 0, "stopped", None),
    ],
)
def test_a_run_without_a_block_ends_as_its_process_does(work, leave, code, status, loss):
    start = "import stepwatch, sys\nrun = stepwatch.init('r')\nrun.valid.log(loss=1)\n"
    assert work.call(sys.executable, "-c", start + leave).returncode == code
    assert (work.report()["status"], ends()) == (status, [(0, 1, loss)])


def test_an_exit_inside_a_block_marks_the_open_split(work):
    with contextlib.suppress(SystemExit), stepwatch.init("r") as run:
        epochs(run, [1])
        run.test.log(loss=1)
        sys.exit(0)
    assert (work.report()["status"], ends(), ends("test/loss")) == ("finished", [(2, 1, 1)], [(2, 1, None)])


def test_values_so_far_are_marked_in_the_report(work):
    with stepwatch.init("r") as run:
        train(run)
        run.flush()
        assert work.report()["incomplete"] == {"train": {"loss": "the split has not ended yet"}}


def test_reduce_pools_over_batches_steps_and_ranks(sidecar):
    ways = {"n": "sum", "low": "min", "train/high": "max", "lr": "last", "odd": "max"}
    ranks = [sidecar.hello(rank=rank, world_size=2, reduce=ways) for rank in range(2)]
    for client, batches in zip(ranks, ([(1, 5), (1, 2), (2, 7)], [(1, 9), (2, 3)]), strict=True):
        for step, value in batches:
            scalars = dict.fromkeys(["n", "low", "high", "lr", "mean"], value) | {"odd": "NaN" if value == 2 else 1}
            client.batch(scalars=scalars, step=step, weight=value % 3)
    asked = [client.request("end_split", split="train") for client in ranks]
    wanted = {"n": 26, "low": 2, "high": 9, "lr": 7, "odd": "NaN", "mean": (5 * 2 + 2 * 2 + 7) / 5}
    assert ranks[1].reply_to(asked[1])["values"] == wanted
    assert (steps("train/n"), steps("train/lr")) == ({1: 7, 2: 7}, {1: 2, 2: 7})


@pytest.mark.parametrize(("ways", "words"), [({"n": "total"}, '"total" is unknown'), ({"mse": "sum"}, "is a metric")])
def test_a_wrong_reduce_is_refused(ways, words):
    with pytest.raises(ValueError, match=words):
        stepwatch.init("r", metrics=["mse"], reduce=ways)


def test_a_constant_comes_back_exactly():
    with stepwatch.init("r") as run:
        for rows in (3, 7, 6, 12):
            run.train.log(lr=0.1, target=np.zeros(rows, int))
        assert run.train.end()["lr"] == 0.1
    assert set(steps("train/lr").values()) == {0.1}


def test_none_is_skipped_mappings_are_joined_and_one_element_is_a_scalar(sidecar):
    wanted = {"loss": 2, "reward/mean": 3, "reward/by/0": 4, "mse": 1}
    with stepwatch.init("r", metrics=["mse"]) as run:
        values = {"loss": np.full((1, 1), 2.0), "absent": None, "reward": {"mean": 3, "by": {0: 4, 1: None}}}
        run.train.log(values, pred=np.ones(1), target=np.zeros(1))
        assert dict(run.train.end()) == wanted
        values["itself"] = values
        with pytest.raises(TypeError, match="more than 32 deep"):
            run.train.log(values)
    client = sidecar.hello(metrics=["mse"])
    client.batch(scalars={"absent": None, "reward": {"mean": 3, "by": {"0": 4}}}, loss=[[2]], pred=[1], target=[0])
    assert client.end_split()["values"] == wanted


def test_ranking_is_exact_by_default_and_marked_past_a_stated_size():
    from sklearn.metrics import average_precision_score

    draw = np.random.default_rng(0)
    target = np.arange(5000) % 1000  # more rows a class than are held as distinct scores
    probs = draw.random((5000, 1000))
    probs[np.arange(5000), target] **= 0.1
    metrics = ["average_precision", {"kind": "auroc", "exact_rows": 100}]
    with stepwatch.init("r", metrics=metrics, early_stopping={"metric": "auroc", "patience": 1}) as run:
        for rows in (5000, 2000):
            for start in range(0, rows, 1000):
                run.valid.log(probs=probs[start : start + 1000] ** (rows > 2000), target=target[start : start + 1000])
            values = run.valid.end()
            if rows == 5000:
                exact = np.mean([average_precision_score(target == one, probs[:, one]) for one in range(1000)])
                assert values["average_precision"] == pytest.approx(exact, rel=1e-12)
                assert list(values.incomplete) == ["auroc"]
                assert values.incomplete["auroc"].startswith("approximate: ")
        assert values.should_stop  # so the approximate value was the one to beat


def test_start_does_not_drop_an_epoch_that_the_next_batch_ends():
    with stepwatch.init("r") as run:
        for epoch in (1, 2, 3):
            run.train.start(items=2)
            train(run, loss=epoch, epoch=epoch)
    assert ends("train/loss") == [(2, 1, 1), (4, 2, 2), (6, 3, 3)]


def test_after_a_resume_a_rank_with_a_smaller_share_is_not_taken_to_have_left_early(sidecar):
    for resume in (None, {"epoch": 1}):
        ranks = [sidecar.hello(rank=rank, world_size=2, resume=resume) for rank in range(2)]
        for client in ranks:
            client.batch(scalars={"loss": 1})
        for client, request in [(client, client.request("end_split", split="train")) for client in ranks]:
            client.reply_to(request)
        for client, share in zip(ranks, (3, 2), strict=True):
            for _ in range(share):
                client.send("batch", split="valid", scalars={"loss": 2})
        for client in ranks:
            client.ok("end")
    assert ends() == [(1, 1, 2), (2, 2, 2)]
