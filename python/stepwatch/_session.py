"""What the callbacks for training frameworks share: the life of their run, its guard, and going on from a rescue."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from stepwatch import _guard, _init, _rescues
from stepwatch._errors import NoRescue
from stepwatch._restore import _TRUSTS, restore
from stepwatch._run import Run, Split, Values


class Session:
    """The run stays open after training, so that a test that follows belongs to the same attempt."""

    def __init__(
        self,
        name: str | None,
        guard: bool,
        reserve: bool,
        restore_from: str | os.PathLike[str] | None,
        trust: str | Iterable[str],
        options: dict[str, Any],
    ) -> None:
        self.options = {**options, "run": name, "metrics": _init._listed(options.get("metrics"))}
        self.values: dict[str, Values] = {}
        self._guard, self._reserve = guard, reserve
        self._restore_from = restore_from
        self._trust = [trust] if isinstance(trust, str) else list(trust)
        self._run: Run | None = None
        self._trained = False

        listed = self.options["metrics"] or ()
        metrics: list[Mapping[str, Any]] = [{"kind": one} if isinstance(one, str) else one for one in listed]
        self.metric_names = {one.get("name", one.get("kind")) for one in metrics}
        self.tensor_names = {"logits", "probs", "pred", "target", *(options.get("expect") or ())}
        self.tensor_names.update(name for one in metrics for name in one.get("inputs", {}).values())

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a spawned rank's, starts a run of its own."""
        return {**self.__dict__, "_run": None}

    @property
    def run(self) -> Run | None:
        """None too once a later `init` has finished it."""
        return self._run if self._run is _init._current else None

    def open(self, *, training: bool, step: int, epoch: int, **defaults: Any) -> Run:
        """`step` and `epoch` are the last that are over. Training again, or from a checkpoint, is the next attempt."""
        if self.run is not None and training and (self._trained or step):
            self.finish()
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                torch.distributed.barrier()  # the next attempt begins only when every rank has left this one
        if (run := self.run) is None:
            resume = {"step": step, "epoch": epoch} if step else None
            run = self._run = _init.init(**{"resume": resume, **defaults, **self.options})
            self._trained = False
        self._trained |= training
        return run

    def finish(self, error: BaseException | None = None) -> None:
        run, self._run = self.run, None
        if run is not None:
            run._end(error, may_raise=error is None)

    def guard(self, model: torch.nn.Module, optimizer: Any) -> None:
        if self._guard and self.run is not None:
            self.run.guard(model, optimizer, reserve=self._reserve)

    def before_forward(self) -> None:
        """For a step that may call the model's parts and never the model, so that the guard's own hook does not run."""
        if self._guard and _guard._current is not None:
            _guard._current._before_forward(())

    def unguard(self) -> None:
        if self.run is not None:
            self.run._remove_guard()

    def restore(
        self, model: torch.nn.Module, optimizer: Any, rank: int, step: int, catch_up: Callable[[int], None]
    ) -> int:
        """Loads the rescue if it is newer than `step`, and gives the step that training is at.

        `catch_up` takes the schedulers through one step. It comes first, since the rescue has its own learning rate.
        """
        if self._restore_from is None:
            return step
        try:
            rescued = _rescues.find(Path(self._restore_from), rank, _TRUSTS).step
        except NoRescue:
            return step
        if rescued <= step:
            return step
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch objects to a scheduler's step without an update
            for skipped in range(step + 1, rescued + 1):
                catch_up(skipped)
        return restore(self._restore_from, model, optimizer, trust=self._trust, rank=rank)

    def split(self, name: str) -> Split:
        run = self._run
        assert run is not None
        return run.train if name == "train" else run.valid if name == "valid" else run.test(name[5:] or None)

    def end(self, split: str, step: int) -> None:
        self.values[split] = self.split(split).end(step=step)

    @property
    def should_stop(self) -> bool:
        return self._run is not None and self._run.should_stop

    def scalars(self, values: Mapping[str, Any]) -> dict[str, float]:
        """The numbers that a framework has computed itself, less its own count of epochs and any metric's namesake."""
        return {
            name: value
            for name, value in values.items()
            if isinstance(value, int | float) and name != "epoch" and name not in self.metric_names
        }


class SessionOwner:
    """The public side of a callback, besides its framework's hooks."""

    def __init__(
        self,
        run: str | None = None,
        *,
        guard: bool = True,
        reserve: bool = False,
        restore: str | os.PathLike[str] | None = None,
        trust: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        self._session = Session(run, guard, reserve, restore, trust, options)

    @property
    def run(self) -> Run | None:
        """The open run, if there is one."""
        return self._session.run

    @property
    def values(self) -> Mapping[str, Values]:
        """What each split gave when it last ended."""
        return self._session.values

    def finish(self) -> None:
        """Ends the run now. Otherwise it ends with the process, or when training starts again."""
        self._session.finish()
