"""After a bad label in GPT-2: how soon the report is there, how fast the state is rescued, and whether it is whole."""

import json
import os
import sys
import threading
import zlib
from pathlib import Path
from typing import Any

import stepwatch
import torch
from common import show, sidecar
from faults import BAD_POSITION, fail_once, note_when_flagged, show_delays, show_speed
from models import Workload

CLEAN_STEPS = 5


def checksums(work: Workload) -> list[int]:
    states = (work.optimizer.state[parameter] for parameter in work.model.parameters())
    state = [one[key] for one in states for key in ("step", "exp_avg", "exp_avg_sq")]
    return [zlib.crc32(tensor.detach().cpu().numpy().tobytes()) for tensor in (*work.model.parameters(), *state)]


def trainer(name: str, flagged: Any) -> None:
    work = Workload("GPT-2")
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    with stepwatch.init(name) as run:
        run.guard(work.model, work.optimizer, reserve=name == "reserved")
        for _ in range(CLEAN_STEPS):
            run.train.log(loss=work.step()[1])
        Path(f"{name}.json").write_text(json.dumps(checksums(work)))
        work.target[BAD_POSITION] = work.classes
        watcher = threading.Thread(target=note_when_flagged, args=(flagged,))
        watcher.start()
        try:
            torch.cuda._sleep(1_000_000_000)  # so that the whole step is queued, and the watcher has the GIL
            run.train.log(loss=work.step()[1])
        finally:
            watcher.join()


def main() -> None:
    runs = {"default": "backend:native", "reserved": "backend:native", "expandable": "expandable_segments:True"}
    delays = []
    work = Workload("GPT-2")
    with sidecar():
        for name, allocator in runs.items():
            os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator
            delay, rescue = fail_once(trainer, name)
            delays.append(delay)
            assert stepwatch.restore(f"runs/{name}", work.model, work.optimizer) == CLEAN_STEPS
            pairs = list(zip(checksums(work), json.loads(Path(f"{name}.json").read_text()), strict=True))
            assert not (differing := [i for i, (got, want) in enumerate(pairs) if got != want]), differing
            show(f"{name}: tensors equal to those before the fault", f"{len(pairs)} of {len(pairs)}")
            show_speed(name, rescue)
    show_delays(delays)
