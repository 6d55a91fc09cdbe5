"""Reads a run's folder, whether or not a sidecar is still writing it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Literal

from stepwatch import _json, _native
from stepwatch._errors import Error, InvalidArgument
from stepwatch._executable import EXECUTABLE

_EXIT_USAGE = 2


def _lines(*arguments: str) -> Iterator[bytes]:
    """What the executable prints, as it comes."""
    import subprocess  # noqa: PLC0415 - slow to import, and a trainer never needs it

    with subprocess.Popen([EXECUTABLE, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        yield from process.stdout or ()
        complaint = process.communicate()[1].decode(errors="replace").strip().removeprefix("stepwatch: ")
    if process.returncode != 0:
        raise (InvalidArgument if process.returncode == _EXIT_USAGE else Error)(complaint)


class StoredRun:
    """A run as it is on disk, over all its attempts and nodes. Each call reads it anew. Iterating gives `points()`."""

    def __init__(self, run_dir: str | os.PathLike[str]) -> None:
        self._dir = os.path.abspath(run_dir)

    @property
    def report(self) -> dict[str, Any]:
        """What `stepwatch report --json` prints."""
        report: dict[str, Any] = _json.loads(b"".join(_lines("report", "--json", self._dir)))
        return report

    def summary(self, scope: Literal["epoch", "step"] = "epoch") -> dict[str, dict[str, Any]]:
        """By "SPLIT/METRIC": the points `last`, `best`, `lowest` and `highest`, with `value`, `epoch` and `step`."""
        if scope not in ("epoch", "step"):
            raise InvalidArgument(f'scope must be "epoch" or "step", not {scope!r}')
        (run,) = _json.loads(b"".join(_lines("summary", "--json", self._dir)))["runs"]
        chosen = {f"{row['split']}/{row['metric']}": row for row in run["series"] if row["scope"] == scope}
        for row in chosen.values():
            for point in filter(None, (row["last"], row["best"], row["lowest"], row["highest"])):
                point["value"] = _json.to_value(point["value"])
        return chosen

    def points(
        self, split: str | None = None, metric: str | None = None, scope: Literal["epoch", "step"] | None = None
    ) -> Iterator[dict[str, Any]]:
        """The rows of `stepwatch export` that match, one at a time, with NaN and infinity as floats."""
        wanted = {"split": split, "metric": metric, "scope": scope}
        filters = [part for name, value in wanted.items() if value is not None for part in (f"--{name}", value)]
        for line in _lines("export", "--format=jsonl", *filters, self._dir):
            point = _json.loads(line)
            point["value"] = _json.to_value(point["value"])
            yield point

    def epochs(self, name: str) -> dict[int, Any]:
        """The values of "SPLIT/METRIC" by epoch."""
        return self._series(name, "epoch", None)

    def steps(self, name: str, rank: int = 0) -> dict[int, Any]:
        """One rank's values of "SPLIT/METRIC" by step."""
        return self._series(name, "step", rank)

    def _series(self, name: str, scope: Literal["epoch", "step"], rank: int | None) -> dict[int, Any]:
        split, metric = name.split("/", 1) if name.startswith("system/") else _native.split_of_name(name)
        values = {point[scope]: point["value"] for point in self.points(split, metric, scope) if point["rank"] == rank}
        if not values:
            owner = "" if rank is None else f" of rank {rank}"
            raise KeyError(f"{name} has no {scope} values{owner}; the run has {', '.join(self.summary(scope))}")
        return dict(sorted(values.items()))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.points()

    def __repr__(self) -> str:
        return f"stepwatch.read({self._dir!r})"


def read(run_dir: str | os.PathLike[str]) -> StoredRun:
    """Opens a run's folder, such as "runs/digits". Raises `stepwatch.Error` if it is none."""
    stored = StoredRun(run_dir)
    _ = stored.report
    return stored
