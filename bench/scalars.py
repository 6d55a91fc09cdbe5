"""Ten Python floats a step: what a call costs, and how many values a second reach the disk."""

import json
import os
import socket
import statistics
import time
from collections.abc import Callable
from typing import Any

import stepwatch
from common import TEN_FLOATS, WANDB_OFFLINE, count_points, show, show_ratio, sidecar

ROUNDS = 5


def time_calls(log: Callable[[dict[str, float]], Any], count: int) -> list[int]:
    """In nanoseconds, the reading of the clock included."""
    took = []
    clock = time.perf_counter_ns
    for _ in range(count):
        start = clock()
        log(TEN_FLOATS)
        took.append(clock() - start)
    return took


def open_wandb() -> Any:
    os.environ.update(WANDB_OFFLINE)
    import wandb  # noqa: PLC0415 - it reads the environment

    return wandb.init(settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True))


def cost_of_a_call() -> None:
    peer = open_wandb()
    with sidecar(), stepwatch.init("calls") as run, open("lines.jsonl", "w", buffering=1) as file:
        ways: dict[str, tuple[Callable[[dict[str, float]], Any], int]] = {
            "stepwatch": (run.train.log, 20_000),
            "a JSON line": (lambda values: file.write(json.dumps(values) + "\n"), 20_000),
            "W&B": (peer.log, 1000),
        }
        took: dict[str, list[int]] = {name: [] for name in ways}
        for _ in range(ROUNDS):
            for name, (log, count) in ways.items():
                time.sleep(1)  # so that the last one's background work is over
                took[name] += time_calls(log, count)
        assert run.train.end().complete
    peer.finish()
    assert count_points("calls", "m9") == len(took["stepwatch"])
    median = {name: statistics.median(times) for name, times in took.items()}
    p99 = statistics.quantiles(took["stepwatch"], n=100)[98]
    show("median call", ", ".join(f"{name} {nanoseconds / 1e3:.2f} µs" for name, nanoseconds in median.items()))
    show_ratio("cheaper than wandb.log", median["W&B"] / median["stepwatch"], 100)
    show_ratio("cheaper than one JSON line", median["a JSON line"] / median["stepwatch"], 5)
    show("p99 over the median", f"{p99 / median['stepwatch']:.1f}x", "under 10x", p99 < 10 * median["stepwatch"])


def through_wandb(_: int) -> float:
    steps = 5000
    peer = open_wandb()
    start = time.perf_counter()
    for _ in range(steps):
        peer.log(TEN_FLOATS)
    peer.finish()
    return 10 * steps / (time.perf_counter() - start)


def through_the_ring(round_: int) -> float:
    steps, between_flushes = 500_000, 100_000  # `log` never waits, so a loop that does nothing else has to
    with stepwatch.init(f"ring{round_}") as run:
        start = time.perf_counter()
        for _ in range(steps // between_flushes):
            for _ in range(between_flushes):
                run.train.log(TEN_FLOATS)
            assert run.flush()
        took = time.perf_counter() - start
    assert count_points(f"ring{round_}", "m9") == steps
    return 10 * steps / took


def through_json_lines(round_: int) -> float:
    steps = 100_000
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["STEPWATCH_SOCKET"])
        lines = connection.makefile("rw")
        start = time.perf_counter()
        print(json.dumps({"type": "hello", "run": f"lines{round_}"}), file=lines)
        for _ in range(steps):
            lines.write(json.dumps({"type": "batch", "split": "train", "scalars": TEN_FLOATS}) + "\n")
        print(json.dumps({"type": "end", "id": 1}), file=lines, flush=True)
        assert json.loads(lines.readline())["type"] == "ok"
        took = time.perf_counter() - start
    assert count_points(f"lines{round_}", "m9") == steps
    return 10 * steps / took


def values_stored() -> None:
    ways = {"W&B": through_wandb, "the ring": through_the_ring, "JSON lines": through_json_lines}
    with sidecar():
        rounds = [{name: way(round_) for name, way in ways.items()} for round_ in range(3)]
    rate = {name: statistics.median(one[name] for one in rounds) for name in ways}
    show("values stored a second", ", ".join(f"{name} {value:,.0f}" for name, value in rate.items()))
    show_ratio("through the ring, against W&B", rate["the ring"] / rate["W&B"], 50)
    show_ratio("through JSON lines, against W&B", rate["JSON lines"] / rate["W&B"], 10)


def main() -> None:
    cost_of_a_call()
    values_stored()
