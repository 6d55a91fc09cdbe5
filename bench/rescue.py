"""After a bad label in GPT-2: how soon the report is there, how fast the state is rescued, and whether it is whole."""

import ctypes
import json
import multiprocessing
import os
import statistics
import sys
import threading
import time
import zlib
from pathlib import Path
from typing import Any

import stepwatch
import torch
from common import show, sidecar
from models import Workload

CLEAN_STEPS = 5


def checksums(work: Workload) -> list[int]:
    states = (work.optimizer.state[parameter] for parameter in work.model.parameters())
    state = [one[key] for one in states for key in ("step", "exp_avg", "exp_avg_sq")]
    return [zlib.crc32(tensor.detach().cpu().numpy().tobytes()) for tensor in (*work.model.parameters(), *state)]


def note_when_flagged(flagged: Any) -> None:
    """Asks the driver without a pause, as only a benchmark can afford to."""
    driver, context, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    driver.cuCtxSetCurrent(context)
    driver.cuStreamCreate(ctypes.byref(stream), 1)
    while True:
        asked = time.monotonic()
        if driver.cuStreamQuery(stream) != 0:
            flagged.value = asked
            return


def trainer(name: str, reserve: bool, flagged: Any) -> None:
    work = Workload("GPT-2")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    with stepwatch.init(name) as run:
        run.guard(work.model, work.optimizer, reserve=reserve)
        for _ in range(CLEAN_STEPS):
            run.train.log(loss=work.step()[1])
        Path(f"{name}.json").write_text(json.dumps(checksums(work)))
        work.target[4321] = work.classes
        watcher = threading.Thread(target=note_when_flagged, args=(flagged,))
        watcher.start()
        try:
            torch.cuda._sleep(1_000_000_000)  # so that the whole step is queued, and the watcher has the GIL
            run.train.log(loss=work.step()[1])
        finally:
            watcher.join()


def fail_once(name: str, reserve: bool) -> tuple[float, dict[str, Any]]:
    """Gives the seconds from the fault to the report, and the rescue."""
    spawning = multiprocessing.get_context("spawn")
    flagged = spawning.Value("d", 0.0)
    process = spawning.Process(target=trainer, args=(name, reserve, flagged))
    process.start()
    path = Path("runs", name, "report.json")
    while not (path.exists() and json.loads(path.read_text())["device_poisoned"]):
        assert process.is_alive()
        time.sleep(0.0002)
    seen = time.monotonic()
    process.join()
    while (report := json.loads(path.read_text()))["rescue"][0]["state"] == "copying":
        time.sleep(0.01)
    assert report["findings"][0]["position"] == [4321] and report["rescue"][0]["trust"] == "clean", report
    return seen - flagged.value, report["rescue"][0]


def disk_speed(size: int) -> float:
    block = os.urandom(8 << 20)
    start = time.perf_counter()
    with open("plain", "wb", buffering=0) as file:
        written = sum(file.write(block) for _ in range(size // len(block)))
        os.fsync(file.fileno())
    took = time.perf_counter() - start
    os.unlink("plain")
    return written / took


def main() -> None:
    runs = {"default": ("backend:native", False), "reserved": ("backend:native", True)}
    runs["expandable_segments"] = ("expandable_segments:True", False)
    delays = []
    work = Workload("GPT-2")
    with sidecar():
        for name, (allocator, reserve) in runs.items():
            os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator
            delay, rescue = fail_once(name, reserve)
            delays.append(delay * 1e3)
            assert stepwatch.restore(f"runs/{name}", work.model, work.optimizer) == CLEAN_STEPS
            pairs = list(zip(checksums(work), json.loads(Path(f"{name}.json").read_text()), strict=True))
            assert not (differing := [i for i, (got, want) in enumerate(pairs) if got != want]), differing
            show(f"{name}: tensors equal to those before the fault", f"{len(pairs)} of {len(pairs)}")
            speed, disk = rescue["bytes"] / rescue["seconds"] / 1e9, disk_speed(rescue["bytes"]) / 1e9
            figure = (
                f"{rescue['bytes'] / 1e9:.2f} GB in {rescue['seconds']:.2f} s: {speed:.2f} GB/s; the disk {disk:.2f}"
            )
            show(f"rescue, {name}", figure, "1 GB/s or the disk's speed", speed >= min(1, disk))
    figure = f"median {statistics.median(delays):.1f} ms, most {max(delays):.1f} ms"
    show("from the driver's flag to the report", figure, "50 ms", max(delays) <= 50)
