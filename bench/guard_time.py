"""The host time that `guard` adds to a step of a tiny MLP on the CPU, whose optimizer has a state and is idle."""

import statistics
import time
from collections.abc import Iterable
from typing import Any

import numpy.random  # noqa: F401 - its state is kept only in a process that has it
import stepwatch
import torch
from common import show

STEPS, TURNS = 1000, 9


class IdleAdamW(torch.optim.AdamW):
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        self.param_groups[0]["lr"] *= 0.9999


def mlp(idle_layers: Iterable[torch.nn.Module] = ()) -> torch.nn.Module:
    """No pass calls the idle layers, so they add to the guard's work alone."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 8))
    for number, layer in enumerate(idle_layers):
        model[0].add_module(f"idle{number}", layer)
    return model


def measure(name: str, model: torch.nn.Module, ways: Iterable[str]) -> None:
    x, y = torch.randn(4, 8), torch.zeros(4, dtype=torch.long)
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    trained = torch.optim.AdamW(model.parameters())
    trained.step()
    optimizer = IdleAdamW(model.parameters())
    optimizer.state.update(trained.state)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9999)
    times: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(TURNS):
        for way, own in times.items():
            with stepwatch.init() as run:
                batches: Iterable[int] = range(STEPS)
                if way == "guard":
                    run.guard(model, optimizer)
                elif way == "guard with state":
                    run.guard(model, optimizer, state={"scheduler": scheduler})
                    batches = run.batches(batches)
                start = time.thread_time()
                for _ in batches:
                    torch.nn.functional.cross_entropy(model(x), y)
                    optimizer.step()
                own.append((time.thread_time() - start) / STEPS)
    for way in list(times)[1:]:
        added = statistics.median(ours - bare for ours, bare in zip(times[way], times["nothing"], strict=True))
        show(f"{name}: {way}", f"{added * 1e6:.0f} µs")


def main(ways: Iterable[str] = ("nothing", "guard", "guard with state")) -> None:
    torch.set_num_threads(1)
    measure("4 parameters", mlp(), ways)
    measure("204 parameters", mlp(torch.nn.LayerNorm(320) for _ in range(100)), ways)
    norms = (kind(320) for _ in range(50) for kind in (torch.nn.LayerNorm, torch.nn.BatchNorm1d))
    measure("the same with 50 batch norms", mlp(norms), ways)
