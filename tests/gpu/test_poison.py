import signal

import pytest
from harness import Sidecar


def faulting_trainer(kernel):
    import stepwatch
    from device import Gpu

    gpu = Gpu()
    loss = gpu.array(0.5)
    try:
        with stepwatch.init() as run:
            for step in range(1, 9):
                if step == 4:
                    gpu.block()  # so that the host is several steps past the fault when it happens
                if step == 5:
                    gpu.launch(kernel)
                run.train.log(loss=loss)
            gpu.unblock()
            run.train.end()
    except stepwatch.DevicePoisoned as poisoned:
        print("caught", poisoned.report["device_poisoned"], poisoned.report["error"]["failures"][0]["cause"]["cuda"])


@pytest.mark.parametrize(("kernel", "cuda"), [("fail_assert", 710), ("write_nowhere", 700)])
def test_a_fault_raises_reports_and_exits_80(work, kernel, cuda):
    done = work.under_run(faulting_trainer, kernel)
    assert (done.returncode, done.stdout) == (80, f"caught True {cuda}\n"), done.stderr
    report = work.report()
    assert (report["status"], report["device_poisoned"], report["stop"]["reason"]) == (
        "failed",
        True,
        "device_poisoned",
    )
    (failure,) = report["error"]["failures"]
    assert (failure["kind"], failure["split"], failure["step"]) == ("sync", "train", 5)
    (rank,) = report["ranks"]
    assert (rank["last_posted_step"], rank["last_completed_step"], rank["gpu"][:4]) == (8, 4, "GPU-")
    assert work.series("loss") == [(step, 0.5) for step in range(1, 5)]


def stuck_trainer():
    import ctypes
    import signal

    import stepwatch
    from device import Gpu

    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    stepwatch.init("r")
    Gpu().launch("fail_assert")
    ctypes.PyDLL(None).sleep(600)  # with the GIL held, and without ever having logged


def test_poison_is_reported_while_the_main_thread_is_stuck(work, monkeypatch):
    monkeypatch.setenv("STEPWATCH_CONFIG", str(work.config(grace_seconds=0.1, kill_seconds=0.1)))
    assert work.call(*work.script(stuck_trainer)).returncode == -signal.SIGKILL
    assert work.report()["device_poisoned"] is True


def raising_trainer():
    import stepwatch
    from device import Gpu

    gpu = Gpu()
    with stepwatch.init():
        gpu.launch("write_nowhere")
        gpu.synchronize()


def test_the_trainers_own_exception_is_not_hidden_and_the_poison_is_still_named(work):
    done = work.under_run(raising_trainer)
    assert done.returncode == 80
    assert "AssertionError: cuCtxSynchronize returned 700" in done.stderr
    assert "DevicePoisoned" not in done.stderr


def killed_trainer():
    import os
    import signal

    import stepwatch
    from device import Gpu

    gpu = Gpu()
    loss = gpu.array(0.5)
    run = stepwatch.init("r")
    for step in range(1, 6):
        if step == 4:
            gpu.synchronize()
            gpu.block()
        run.train.log(loss=loss)
    os.kill(os.getpid(), signal.SIGKILL)


def test_what_the_gpu_finished_outlives_the_trainer(work):
    Sidecar(work)
    work.call(*work.script(killed_trainer))
    (rank,) = work.report_when(lambda report: report["status"] == "lost")["ranks"]
    assert (rank["last_posted_step"], rank["last_completed_step"]) == (5, 3)
    assert len(work.series("loss")) == 3
