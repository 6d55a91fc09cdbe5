"""AUROC and average precision over a validation of ImageNet's size, with the default settings."""

import time

import numpy as np
import stepwatch
from common import show, sidecar
from sklearn.metrics import average_precision_score, roc_auc_score

ROWS, CLASSES, BATCH = 50_000, 1000, 250
PEERS = {"auroc": roc_auc_score, "average_precision": average_precision_score}


def main() -> None:
    target = np.arange(ROWS) % CLASSES
    logits = np.random.default_rng(0).standard_normal((ROWS, CLASSES), np.float32)
    logits[np.arange(ROWS), target] += 2
    scores = logits - np.log(np.exp(logits, dtype=np.float64).sum(1, keepdims=True))
    for kind, peer in PEERS.items():
        with sidecar() as daemon, stepwatch.init(kind, metrics=[kind]) as run:
            start = time.perf_counter()
            for first in range(0, ROWS, BATCH):
                run.valid.log(logits=logits[first : first + BATCH], target=target[first : first + BATCH])
            values = run.valid.end()
            ours, peak = time.perf_counter() - start, daemon.megabytes("VmHWM")
        start = time.perf_counter()
        exact = np.mean([peer(target == one, scores[:, one]) for one in range(CLASSES)])
        theirs = time.perf_counter() - start
        assert values.complete and abs(values[kind] - exact) <= 1e-9 * exact, (values, exact)
        show(f"{kind} of [{ROWS}, {CLASSES}]", f"{ours:.1f} s against scikit-learn's {theirs:.1f} s")
        show("the sidecar's peak memory, and the relative error", f"{peak:.0f} MB, {abs(values[kind] / exact - 1):.0e}")
