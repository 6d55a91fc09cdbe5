"""What our own code and the disk take after a fault, on the tests' stand-in driver. It says nothing of a GPU."""

import importlib
import os
import sys
import threading
from pathlib import Path
from typing import Any

import stepwatch
import torch
from common import sidecar
from faults import BAD_POSITION, fail_once, note_when_flagged, show_delays, show_speed

ROOT = Path(__file__).resolve().parents[1]


def make_model() -> torch.nn.Module:
    """1 GB of weights."""
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(60)))


def trainer(name: str, flagged: Any) -> None:
    sys.path.append(str(ROOT / "tests/support"))
    gpu = importlib.import_module("torch_gpu").open_gpu()
    gpu.adopt(model := make_model())
    target = gpu.place(torch.zeros(8192, dtype=torch.long))
    target[BAD_POSITION] = 10
    optimizer = torch.optim.SGD(model.parameters())
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    with stepwatch.init(name) as run:
        run.guard(model, optimizer)
        (watcher := threading.Thread(target=note_when_flagged, args=(flagged,))).start()
        torch.nn.functional.cross_entropy(torch.zeros(8192, 10), target)
        watcher.join()


def main() -> None:
    os.environ["LD_LIBRARY_PATH"] = str(ROOT / "build/standin")
    delays = []
    with sidecar():
        for name in ("first", "second", "third"):
            delay, rescue = fail_once(trainer, name)
            delays.append(delay)
            show_speed(name, rescue)
    model = make_model()
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    stepwatch.restore("runs/third", model)
    torch.testing.assert_close(model.state_dict(), make_model().state_dict(), rtol=0, atol=0)
    show_delays(delays)
