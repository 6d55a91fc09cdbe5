"""What the trainers for Lightning and for the Hugging Face Trainer share."""

import contextlib
import functools
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import stepwatch
import torch
from harness import REAL_GPU

WORDS = 23
ROWS = 22  # in batches of 4, two to a step: three steps an epoch, and a short last batch


@functools.cache
def the_gpu():
    from torch_gpu import open_gpu

    return open_gpu()


def on_gpu(tensor):
    """A dead stand-in allocates nothing. The host goes on with its own copy, so it is stepwatch that must raise."""
    return tensor if the_gpu().cut_off else the_gpu().place(tensor.detach())


def optimizer_for(model, lr=0.01):
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, eps=1e-3)  # so that rounding noise makes no large update
    return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)


class ByHand:
    """Keeps each batch's scores, and works out the values with NumPy."""

    def __init__(self):
        self.batches = defaultdict(list)

    def add(self, keys, logits, target):
        logits, target = logits.detach().cpu().double().flatten(0, -2).numpy(), target.cpu().flatten().numpy().copy()
        for key in keys:
            self.batches[key].append((logits[target != -100], target[target != -100]))

    def values(self, key):
        logits, target = map(np.concatenate, zip(*self.batches[key], strict=True))
        losses = np.log(np.exp(logits).sum(1)) - logits[np.arange(len(target)), target]
        return {"loss": losses.mean(), "accuracy": (logits.argmax(1) == target).mean()}

    def check(self, run, split, scope, numbers):
        """Exactly these steps or epochs are stored, with the values worked out here."""
        stored = stepwatch.read(f"runs/{run}")
        for name in ("loss", "accuracy"):
            got = (stored.steps if scope == "step" else stored.epochs)(f"{split}/{name}")
            wanted = {number: self.values((split, scope, number))[name] for number in numbers}
            assert got == pytest.approx(wanted, rel=1e-5), (run, split, scope, name, got, wanted)


@contextlib.contextmanager
def no_sync_from_stepwatch():
    """The frameworks wait for the GPU all the time, so only the calls that the package makes count."""
    package, calls = str(Path(stepwatch.__file__).parent), []

    def note(what, frame):
        while frame.f_code.co_filename == warnings.__file__:
            frame = frame.f_back
        code = frame.f_code  # a __torch_function__ only passes the model's own call on
        if code.co_filename.startswith(package) and code.co_name != "__torch_function__":
            calls.append((what, code.co_filename, frame.f_lineno))

    def noting(name, original):
        def noted(*arguments, **keywords):
            note(name, sys._getframe(1))
            return original(*arguments, **keywords)

        return noted

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        for name in ("item", "tolist", "cpu", "numpy", "__bool__", "__float__", "__int__"):
            patch.setattr(torch.Tensor, name, noting(name, getattr(torch.Tensor, name)))
        if REAL_GPU:
            warnings.filterwarnings("always", ".*synchronizing")
            warnings.showwarning = lambda text, *_: "synchronizing" in str(text) and note(text, sys._getframe(1))
            torch.cuda.set_sync_debug_mode("warn")
        yield
        if REAL_GPU:
            torch.cuda.set_sync_debug_mode("default")
    assert calls == [], calls


def check_equal_weights(model, file):
    weights = {name: value.cpu() for name, value in model.state_dict().items()}
    tolerance = 1e-4 if REAL_GPU else 0
    torch.testing.assert_close(weights, torch.load(file, map_location="cpu"), rtol=tolerance, atol=tolerance)
