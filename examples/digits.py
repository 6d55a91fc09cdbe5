"""Trains a small network on scikit-learn's digits, and checks stepwatch's values against scikit-learn's.

Run it alone, or under the sidecar: stepwatch run -- python examples/digits.py
"""

import stepwatch
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, f1_score
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split


def main() -> None:
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, labels = load_digits(return_X_y=True)
    data = TensorDataset(
        torch.tensor(images / 16, dtype=torch.float32, device=device), torch.tensor(labels, device=device)
    )
    train, valid, test = (DataLoader(part, batch_size=64) for part in random_split(data, [0.6, 0.2, 0.2]))
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    with stepwatch.init("digits", metrics=["accuracy", "f1"]) as run:
        for epoch in range(1, 11):
            for x, y in train:
                logits = model(x)
                loss = nn.functional.cross_entropy(logits, y)
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
                run.train.log(loss=loss, logits=logits, target=y)  # never waits for the GPU
            train_loss = run.train.end()["loss"]

            with torch.no_grad():
                for x, y in valid:
                    run.valid.log(logits=model(x), target=y)
            print(f"epoch {epoch:2}: loss {train_loss:.4f}, valid accuracy {run.valid.end()['accuracy']:.4f}")
            if run.should_stop:
                break

        predicted: list[int] = []
        actual: list[int] = []
        with torch.no_grad():
            for x, y in test:
                logits = model(x)
                run.test.log(logits=logits, target=y)
                predicted += logits.argmax(1).tolist()
                actual += y.tolist()
        ours = run.test.end()

    theirs = {"accuracy": accuracy_score(actual, predicted), "f1": f1_score(actual, predicted, average="macro")}
    for name, value in theirs.items():
        print(f"test {name}: stepwatch {ours[name]!r}, scikit-learn {float(value)!r}")


if __name__ == "__main__":
    main()
