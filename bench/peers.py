"""The same metrics three ways: as stepwatch's specs, in TorchMetrics with validation off, and by hand on the device."""

from __future__ import annotations

import math
from typing import Any

import torch
import torchmetrics
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score


def specs(language: bool) -> list[Any]:
    return ["accuracy", "perplexity"] if language else ["accuracy", {"kind": "top_k_accuracy", "k": 5}, "f1"]


class TorchMetrics:
    def __init__(self, classes: int, language: bool, device: str) -> None:
        options: dict[str, Any] = {"num_classes": classes, "validate_args": False}
        self.metrics: dict[str, torchmetrics.Metric] = {"accuracy": MulticlassAccuracy(average="micro", **options)}
        if language:
            self.metrics["perplexity"] = torchmetrics.text.Perplexity()
        else:
            self.metrics["top_k_accuracy"] = MulticlassAccuracy(top_k=5, average="micro", **options)
            self.metrics["f1"] = MulticlassF1Score(**options)
        self.loss = torchmetrics.MeanMetric(nan_strategy="disable")
        for metric in (*self.metrics.values(), self.loss):
            metric.to(device)

    def log(self, logits: torch.Tensor, target: torch.Tensor, loss: torch.Tensor | None = None) -> None:
        for name, metric in self.metrics.items():
            inputs = (logits[None], target[None]) if name == "perplexity" else (logits, target)
            metric.update(*(tensor.detach() for tensor in inputs))
        if loss is not None:
            self.loss.update(loss.detach())


class ByHand:
    """Loss and accuracy, and top-5 for a classifier. It has no F1 and no perplexity."""

    def __init__(self, language: bool) -> None:
        self.language = language
        self.sums = torch.zeros(3, device="cuda")

    def log(self, logits: torch.Tensor, target: torch.Tensor, loss: torch.Tensor) -> None:
        logits = logits.detach()
        self.sums[0] += loss.detach()
        self.sums[1] += (logits.argmax(1) == target).sum()
        if not self.language:
            self.sums[2] += (logits.topk(5).indices == target[:, None]).sum()


def scores(shape: tuple[int, ...], dtype: torch.dtype, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Logits with the classes on axis 1, and targets of which about half are right."""
    torch.manual_seed(0)
    logits = torch.randn(shape, device=device, dtype=dtype).mul_(3)
    guesses = torch.randint(shape[1], (shape[0], *shape[2:]), device=device)
    return logits, torch.where(torch.rand(guesses.shape, device=device) < 0.5, logits.argmax(1), guesses)


def check(values: Any, logits: torch.Tensor, target: torch.Tensor) -> None:
    """`values` are of any number of copies of this batch."""
    assert values.complete, values
    right = (logits.argmax(1) == target).double().mean().item()
    assert abs(values["accuracy"] - right) < 1e-12, (values, right)
    if "perplexity" in values:
        parts = zip(logits.split(256), target.split(256), strict=True)
        total = sum(torch.nn.functional.cross_entropy(x.double(), y, reduction="sum") for x, y in parts)
        assert abs(values["perplexity"] / math.exp(total / target.numel()) - 1) < 1e-5, values
