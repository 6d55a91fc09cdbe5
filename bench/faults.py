"""Times what follows a fault, in a trainer of its own process."""

import ctypes
import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import show

BAD_POSITION = 4321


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


def fail_once(trainer: Callable[[str, Any], None], name: str) -> tuple[float, dict[str, Any]]:
    """Gives the milliseconds from the fault to the report, and the rescue."""
    spawning = multiprocessing.get_context("spawn")
    flagged = spawning.Value("d", 0.0)
    process = spawning.Process(target=trainer, args=(name, flagged))
    process.start()
    path = Path("runs", name, "report.json")
    while not (path.exists() and json.loads(path.read_text())["device_poisoned"]):
        assert process.is_alive()
        time.sleep(0.0002)
    seen = time.monotonic()
    process.join()
    while (report := json.loads(path.read_text()))["rescue"][0]["state"] == "copying":
        time.sleep(0.01)
    assert report["findings"][0]["position"] == [BAD_POSITION] and report["rescue"][0]["trust"] == "clean", report
    return (seen - flagged.value) * 1e3, report["rescue"][0]


def disk_speed(size: int) -> float:
    block = os.urandom(8 << 20)
    start = time.perf_counter()
    with open("plain", "wb", buffering=0) as file:
        written = sum(file.write(block) for _ in range(size // len(block)))
        os.fsync(file.fileno())
    took = time.perf_counter() - start
    os.unlink("plain")
    return written / took


def show_speed(name: str, rescue: dict[str, Any]) -> None:
    speed, disk = rescue["bytes"] / rescue["seconds"] / 1e9, disk_speed(rescue["bytes"]) / 1e9
    figure = f"{rescue['bytes'] / 1e9:.2f} GB in {rescue['seconds']:.2f} s: {speed:.2f} GB/s; the disk {disk:.2f}"
    show(f"rescue, {name}", figure, "1 GB/s or the disk's speed", speed >= min(1, disk))


def show_delays(delays: list[float]) -> None:
    figure = f"median {statistics.median(delays):.1f} ms, most {max(delays):.1f} ms"
    show("from the driver's flag to the report", figure, "50 ms", max(delays) <= 50)
