"""Follows a Lightning Trainer through its hooks."""

from __future__ import annotations

import multiprocessing
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from stepwatch._lightning_base import pl
from stepwatch._session import SessionOwner
from stepwatch._state import layers_of

_PREFIXES = {"train": "train(ing)?", "valid": "val(id(ation)?)?|eval", "test": "test"}


def _rows_in(batch: Any) -> int | None:
    if isinstance(batch, torch.Tensor):
        return len(batch) if batch.dim() else None
    parts = batch.values() if isinstance(batch, Mapping) else batch if isinstance(batch, list | tuple) else ()
    return next(filter(None, map(_rows_in, parts)), None)


def _split_of(stage: str, dataloader: int) -> str:
    return stage if dataloader == 0 else f"test/{stage}-{dataloader}"


class Callback(SessionOwner, pl.Callback):
    """Logs what the steps return, guards the model, and stops the Trainer when the run stops.

    It takes the arguments of `stepwatch.init`, and `guard`, `reserve`, `restore` and `trust`. See docs/integrations.md.
    """

    __module__ = "stepwatch.lightning"

    _has_logger = False
    _step = 0
    _epoch = 0
    _epoch_is_over = False
    _returned: defaultdict[str, set[str]]

    def _open(self, trainer: pl.Trainer, *, training: bool) -> None:
        self._step, self._epoch = trainer.global_step, trainer.current_epoch + 1
        self._epoch_is_over = False
        self._returned = defaultdict(set)
        self._session.open(
            training=training,
            step=trainer.global_step,
            epoch=trainer.current_epoch,
            rank=trainer.global_rank,
            world_size=trainer.world_size,
            config=trainer.lightning_module.hparams or None,
        )

    def _post(self, split: str, outputs: Any, batch: Any, accumulated: int = 1) -> None:
        named = outputs if isinstance(outputs, Mapping) else {"loss": outputs}
        values = {
            name: value
            for name, value in named.items()
            if isinstance(value, int | float)
            or (isinstance(value, torch.Tensor) and (value.dim() == 0 or name in self._session.tensor_names))
        }
        if accumulated > 1 and "loss" in values:
            values["loss"] = values["loss"] * accumulated  # Lightning has divided it
        weight = values.pop("weight", None if "target" in values else _rows_in(batch))
        self._returned[split].update(values)
        self._log(split, values, weight)

    def _log(self, split: str, values: Mapping[str, Any], weight: Any = None) -> None:
        step, epoch = (self._step, self._epoch) if split == "train" else (None, None)
        self._session.split(split).log(values, step=step, epoch=epoch, weight=weight)

    def _log_numbers(self, trainer: pl.Trainer, numbers: Mapping[str, float]) -> None:
        """What `self.log` gave the Logger. "val_loss" is the valid split's "loss", unless that name is in use."""
        if self.run is None or trainer.sanity_checking:
            return
        split = "valid" if trainer.validating else "test" if trainer.testing else "train"
        taken = self._returned[split] | self._session.metric_names
        values = {}
        for name, value in numbers.items():
            short = re.sub(f"^({_PREFIXES[split]})[_/](?=.)", "", name)
            values[name if short in taken or short in numbers else short] = value
        values = {name: value for name, value in self._session.scalars(values).items() if name not in taken}
        if values:
            self._log(split, values)
        if split == "train":
            self._end_epoch(trainer)

    def _end(self, trainer: pl.Trainer, stage: str, dataloaders: int = 1) -> None:
        for dataloader in range(dataloaders):
            self._session.end(_split_of(stage, dataloader), self._step)
        if trainer.state.fn == "fit":
            trainer.should_stop |= self._session.should_stop

    def _end_epoch(self, trainer: pl.Trainer) -> None:
        if self._epoch_is_over:
            self._epoch_is_over = False
            self._end(trainer, "train")

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        wrapped = trainer.strategy.model
        model = wrapped if wrapped is not None and layers_of(wrapped)[-1] is pl_module else pl_module
        optimizer = next(iter(trainer.optimizers), None)

        def catch_up(step: int) -> None:
            for one in trainer.lr_scheduler_configs:
                if one.interval == "step" and not one.reduce_on_plateau and step % one.frequency == 0:
                    pl_module.lr_scheduler_step(one.scheduler, None)

        step = self._session.restore(model, optimizer, trainer.global_rank, trainer.global_step, catch_up)
        if step != trainer.global_step:
            loop = trainer.fit_loop.epoch_loop
            automatic = loop.automatic_optimization.optim_progress.optimizer.step
            progress = automatic if pl_module.automatic_optimization else loop.manual_optimization.optim_step_progress
            progress.total.ready = progress.total.completed = loop._batches_that_stepped = step
        self._open(trainer, training=True)
        self._session.guard(model, optimizer)

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._end_epoch(trainer)

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        self._step, self._epoch = trainer.global_step + 1, trainer.current_epoch + 1
        self._session.before_forward()

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._post("train", outputs, batch, trainer.accumulate_grad_batches if pl_module.automatic_optimization else 1)
        trainer.should_stop |= self._session.should_stop

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._epoch_is_over = True
        if not self._has_logger:  # a logger gets the epoch's own values only after this hook
            self._end_epoch(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._end_epoch(trainer)
        self._session.unguard()

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._open(trainer, training=False)

    def on_validation_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not trainer.sanity_checking:
            self._post(_split_of("valid", dataloader_idx), outputs, batch)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not trainer.sanity_checking:
            self._end(trainer, "valid", len(trainer.num_val_batches))

    def on_test_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._open(trainer, training=False)

    def on_test_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._post(_split_of("test", dataloader_idx), outputs, batch)

    def on_test_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._end(trainer, "test", len(trainer.num_test_batches))

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        # Lightning is about to move the model off the GPU, so the memory is handed over now.
        self._session.finish(KeyboardInterrupt() if trainer.received_sigterm else exception)

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if multiprocessing.parent_process() is not None:  # a forked rank exits without running exit handlers
            self._session.finish()
