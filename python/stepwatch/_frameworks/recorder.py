"""What the callbacks for training frameworks share: the life of their run and its splits, its guard, and rescues."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from stepwatch import _config, _init, _native, _options
from stepwatch._errors import InvalidArgument, NoRescue
from stepwatch._frameworks.metric_inputs import SCORES, inputs_of
from stepwatch._frameworks.positions import Position, TrainEpochs
from stepwatch._loaders import samplers
from stepwatch._loaders.real_rows import real_weights, without_padding
from stepwatch._loaders.samplers import PaddedBatch
from stepwatch._restore import restore
from stepwatch._resume.loop import Loop
from stepwatch._run import Run, Split, control_of
from stepwatch._tensors import media_in
from stepwatch._torch import rescue_files
from stepwatch._values import Values


class Saving(NamedTuple):
    """As `Run.guard` takes them."""

    state: Mapping[str, Any] | None
    every: int | str | None


class RunRecorder:
    """The run stays open after training, so that a test that follows belongs to the same attempt."""

    def __init__(
        self,
        name: str | None,
        guard: bool,
        reserve: bool,
        restore_from: str | os.PathLike[str] | None,
        trust: str | Iterable[str],
        options: dict[str, Any],
        saving: Saving,
    ) -> None:
        self.saving = saving
        self.resumes = options.get("resume") == "auto"
        self.keeps_state = self.resumes or saving.state is not None or saving.every is not None
        if self.keeps_state and (not guard or restore_from is not None):
            raise InvalidArgument('resume="auto", state and save_every need the guard, and take the place of restore')
        self.options = {**options, "run": name, "metrics": _options.as_list(options.get("metrics"))}
        self.logged_config: dict[str, Any] = {}
        """Hyperparameters that the framework has passed to its logger."""
        self.values: dict[str, Values] = {}
        self.watch_options: Mapping[str, Any] | None = None
        self._guard, self._reserve = guard, reserve
        self._restore_from = restore_from
        self._trust = [trust] if isinstance(trust, str) else list(trust)
        self._run: Run | None = None
        self._unread_scores: set[str] = set()  # as the sidecar says, since its configuration may add metrics
        self._has_position = self._restored = False
        self._epochs = TrainEpochs()
        self._unended: set[str] = set()
        self._evaluations: dict[str, Position] = {}
        self._ignore_index = -100 if options.get("ignore_index") is None else options["ignore_index"]

        self.metrics = [inputs_of(one) for one in self.options["metrics"] or ()]
        self.a_metric_shifts = any(
            isinstance(one, Mapping) and one.get("shift") for one in self.options["metrics"] or ()
        )
        self.metric_names = {one.name for one in self.metrics}
        self.expected_names = set(options.get("expect") or ())
        if options.get("sample_id"):  # the list of the worst samples reads them
            self.expected_names |= {"logits", "nll"}
        self.tensor_names = {*SCORES, "target", *self.expected_names}.union(*(one.tensors for one in self.metrics))
        self.selectors: set[str] = set()
        """The masks, slices and ids. They join `tensor_names` when the run opens."""
        self.mean_loss_suffices = False
        self.reads_tensors = bool(self.metrics or self.expected_names)

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as a spawned rank's, starts a run of its own."""
        return {**self.__dict__, "_run": None}

    @property
    def run(self) -> Run | None:
        """None too once a later `init` has finished it."""
        return None if self._run is None or control_of(self._run).is_replaced else self._run

    @property
    def _open_run(self) -> Run:
        assert self._run is not None
        return self._run

    def drop_shift_of_metrics(self) -> None:
        """For a callback that shifts the labels itself, so that they are not shifted twice."""
        if listed := self.options["metrics"]:
            self.options["metrics"] = [
                {key: one[key] for key in one if key != "shift"} if isinstance(one, Mapping) else one for one in listed
            ]

    def open_training(self, step: int, **defaults: Any) -> None:
        """`step` is the last that is over. Training again, or from a checkpoint, is the next attempt."""
        if self.run is not None and (step or self._has_position):
            self.finish()
            if torch.distributed.is_available() and torch.distributed.is_initialized():
                torch.distributed.barrier()  # the next attempt begins only when every rank has left this one
        self.open(step, **defaults)
        self._has_position = True
        self._epochs = TrainEpochs()
        self._begin("train")

    def open(self, step: int, config: Any = None, **defaults: Any) -> None:
        """Does nothing if the run is open. `config` is the framework's, to which the user's adds."""
        if self.run is None:
            options = {"resume": {"step": step} if step else None, **defaults, **self.options}
            if self.resumes and step:  # the framework has loaded a checkpoint, which the user means to go on from
                options |= {"resume": {"step": step}, "skip_bad_batches": 0}
            options["config"] = _config.stored(config, self.logged_config, options.get("config")) or None
            self._run = _init.init(**options)
            connection = control_of(self._run).connection
            self._unread_scores, self.mean_loss_suffices = set(connection.unread_scores), connection.mean_loss_suffices
            self.selectors = connection.selectors
            self.tensor_names |= self.selectors
            self._has_position = step > 0
            self._unended.clear()
            self._evaluations.clear()

    def _begin(self, split: str) -> None:
        self._unended.add(split)
        self._note_unended()

    def _note_unended(self) -> None:
        if self._run is not None:
            what = "training" if "train" in self._unended else f"the evaluation of {min(self._unended, default='')}"
            control_of(self._run).unfinished_reason = f"{what} did not come to its end" if self._unended else None

    def expect_training(self, epoch: int, *, in_middle: bool) -> None:
        """Says in which of the framework's epochs training goes on, counted from 1."""
        run = self._open_run
        completed = run.resumed["epoch"] if run.resumed else 0
        self._epochs.resume_in(epoch, completed, in_middle=in_middle and not self._restored)
        run.train.start(epoch=self._epochs.of_run(epoch))
        if in_middle:
            self.mark("train", None, "the epoch was resumed in its middle")

    def begin_step(self, step: int, epoch: int) -> None:
        """`epoch` is the framework's, counted from 1."""
        self._discard_evaluations()
        self._epochs.begin_step(step, epoch)

    def end_epoch(self, step: int, *, whole: bool) -> None:
        self._discard_evaluations()
        if not whole:
            self.mark("train", None, f"training left the epoch at step {step}, before its last batch")
        self.values["train"] = self.split("train").end(step=step)

    def end_training(self) -> None:
        self._discard_evaluations()
        self._unended.discard("train")
        self._note_unended()
        self.remove_guard()
        if self.run is not None:
            control_of(self.run).remove_watch()

    def remove_guard(self, *, is_finished: bool = True) -> None:
        if self.run is not None:
            control_of(self.run).remove_guard(is_finished=is_finished)

    def position_of(self, step: int, epoch: int | None) -> Position:
        """`epoch` is the one that the framework gives for that step. The run's own count goes first."""
        return Position(step, self._epochs.of_step(step) or (None if self._restored else epoch))

    def begin_evaluation(self, splits: Iterable[str], position: Position) -> None:
        self._discard_evaluations()
        for split in splits:
            self.split(split).start()
            self._evaluations[split] = position
            self._begin(split)

    def is_evaluating(self, split: str) -> bool:
        return self.run is not None and split in self._evaluations

    def end_evaluation(self, split: str) -> None:
        self.values[split] = self.split(split).end(step=self._evaluations.pop(split).step)
        self._unended.discard(split)
        self._note_unended()

    def _discard_evaluations(self) -> None:
        """One that is open while something else goes on was cut off by an exception."""
        while self._evaluations:
            self.split(self._evaluations.popitem()[0]).start()

    def log(self, split: str, values: Mapping[str, Any], weight: Any = None) -> None:
        step, epoch = self._epochs.position if split == "train" else (None, self._evaluations[split].epoch)
        self.split(split).log(values, step=step, epoch=epoch, weight=weight)

    def log_media(self, values: Mapping[str, Any]) -> None:
        if self.run is not None:
            self.run.log({name: media_in(name, one) for name, one in values.items()}, step=self._epochs.position.step)

    def log_sample(self, split: str, values: Mapping[str, Any], step: int | None = None) -> None:
        """For values of some steps only. They get no epoch value."""
        if values:
            step = self._epochs.position.step if step is None and split == "train" else step
            _native.make_log(self.connection, split, sampled=True)(values, step=step)

    def log_batch(
        self,
        split: str,
        values: Mapping[str, Any],
        weight: Any,
        batch: Any,
        padded: PaddedBatch | None,
        unread: Collection[str] = (),
        *,
        ignore_index: int | None = None,
    ) -> None:
        """Leaves the padding out. `weight` may be a function of the values of the real rows.

        The tensors in `unread` serve only to work the loss out. `ignore_index` is the loss's, if not the run's.
        """
        if padded is not None and padded.real == 0:
            values, weight = {}, None
        elif padded is not None:
            ignored = self._ignore_index if ignore_index is None else ignore_index
            is_weighted = weight is not None and not callable(weight)
            values, inexact = without_padding(values, batch, padded, ignored, is_weighted=is_weighted)
            weight = weight if None in inexact else real_weights(weight, batch, padded)
            for name in (name for name in inexact if name not in self.selectors):
                self.mark_padded(split, name)
        weight = weight(values) if callable(weight) else weight
        unread = {*unread, *self._spare_scores(split, values)}
        values = {name: value for name, value in values.items() if name not in unread}
        if values or split == "train":  # an empty batch still shows progress, and still raises after poison
            self.log(split, values, weight)

    def _spare_scores(self, split: str, values: Mapping[str, Any]) -> set[str]:
        """A step may give scores for its own hooks. If the metrics get no others, the sidecar says what they need."""
        is_unfed = [
            one.scores.isdisjoint(values) and one.row_values not in values
            for one in self.metrics
            if one.applies_to(split)
        ]
        if is_unfed and all(is_unfed):
            return set()
        return {name for name in self._unread_scores & values.keys() if getattr(values[name], "ndim", 0)}

    def mark(self, split: str, name: str | None, reason: str, *, approximate: bool = False) -> None:
        self.connection.mark_incomplete(split, name, reason, approximate)

    def note(self, subject: str, text: str) -> None:
        self.connection.note(subject, text)

    def mark_padded(self, split: str, name: str | None) -> None:
        self.mark(split, name, samplers.PADDING_REASON, approximate=True)

    def note_unfinished(self, reason: str) -> None:
        """Keeps the run from ending as finished. An earlier reason stays."""
        if self.run is not None:
            control = control_of(self.run)
            control.unfinished_reason = control.unfinished_reason or reason

    def finish(self, error: BaseException | None = None) -> None:
        run, self._run = self.run, None
        if run is not None and error is None:
            run.finish()
        elif run is not None:
            control_of(run).end(error, may_raise=False)

    def guard(self, model: torch.nn.Module, optimizer: Any) -> None:
        if self._guard and self.run is not None:
            self.run.guard(model, optimizer, reserve=self._reserve)

    def watch(self, model: torch.nn.Module, optimizers: list[Any]) -> None:
        if self.watch_options is not None and self.run is not None and optimizers:
            self.run.watch(model, optimizers, **self.watch_options)

    @property
    def connection(self) -> _native.Connection:
        return control_of(self._open_run).connection

    def keep_state(self, model: torch.nn.Module, optimizers: list[Any], objects: Mapping[str, Any]) -> Loop:
        """In place of `guard`. With `resume="auto"` it loads the newest state into them all."""
        run = self._open_run
        state = {**objects, **({} if self.saving.state is None else self.saving.state)}
        run.guard(model, optimizers, reserve=self._reserve, state=state, save_every=self.saving.every)
        loop = control_of(run).loop()
        loop.has_batches = True
        return loop

    def expect_resumed_training(self, epoch: int) -> None:
        """In place of `expect_training`, where the run has the earlier batches of that epoch."""
        self._open_run.train.start(epoch=epoch)
        self._epochs.begin_step((self._open_run.resumed or {"step": 0})["step"], epoch)

    def act_on_keep(self, split: str, save: Callable[[Path], None], delete: Callable[[Path], None]) -> None:
        """After that split has ended. The paths have no suffix."""
        keep, values = self.options.get("keep"), self.values[split]
        if keep is None or self._epochs.position.step is None:  # the run only evaluates
            return
        folder, is_by_epoch = self._open_run.dir / "checkpoints", keep.get("names") == "epoch"
        if values.should_save and values.step:
            save(folder / (f"epoch-{values.epoch}" if is_by_epoch else f"step-{values.step}"))
        for old in values.obsolete_epochs if is_by_epoch else values.obsolete_steps:
            delete(folder / (f"epoch-{old}" if is_by_epoch else f"step-{old}"))

    def before_forward(self) -> None:
        """For a step that may call the model's parts and never the model, so that the guard's own hook does not run."""
        if self._guard and self._run is not None:
            control_of(self._run).note_forward()

    def restore(
        self, model: torch.nn.Module, optimizer: Any, rank: int, step: int, catch_up: Callable[[int], None]
    ) -> int:
        """Loads the rescue if it is newer than `step`, and gives the step that training is at.

        `catch_up` takes the schedulers through one step. It comes first, since the rescue has its own learning rate.
        """
        self._restored = False
        if self._restore_from is None:
            return step
        try:
            rescued = rescue_files.find(
                Path(self._restore_from), rank, rescue_files.TRUSTS, newer_than=step or None
            ).step
        except NoRescue:
            return step
        if rescued <= step:
            return step
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # PyTorch objects to a scheduler's step without an update
            for skipped in range(step + 1, rescued + 1):
                catch_up(skipped)
        self._restored = True
        return restore(self._restore_from, model, optimizer, trust=self._trust, rank=rank, newer_than=step)

    def split(self, name: str) -> Split:
        run = self._open_run
        return run.train if name == "train" else run.valid if name == "valid" else run.test(name[5:] or None)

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
