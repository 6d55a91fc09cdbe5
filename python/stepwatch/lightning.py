"""stepwatch for Lightning: `Trainer(callbacks=Callback("run"))`, or `Trainer(logger=Logger("run"))`."""

from __future__ import annotations

import contextlib
import itertools
import multiprocessing
import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from stepwatch import _config
from stepwatch._errors import InvalidArgument
from stepwatch._frameworks.callback_base import CallbackBase
from stepwatch._frameworks.lightning import fetch_time, pl, sample_count, split_loaders
from stepwatch._frameworks.lightning.logged_numbers import LoggedNumbers
from stepwatch._frameworks.lightning.logged_results import batch_size_of_step, note_batch_sizes
from stepwatch._frameworks.lightning.resumable_fit import ResumableFit
from stepwatch._frameworks.lightning.returned_values import ReturnedValues
from stepwatch._frameworks.lightning.split_loaders import SplitLoaders, split_of
from stepwatch._frameworks.metric_inputs import ROW_VALUES
from stepwatch._frameworks.positions import Position, loaded_checkpoints
from stepwatch._loaders import batch_rows, samplers
from stepwatch._media.values import Image, Media
from stepwatch._torch.state import layers_of

__all__ = ["Callback", "Logger"]


def _position_in(checkpoint: Mapping[str, Any]) -> Position:
    """Its "epoch" is one higher if it was saved after the fit, so the count of epochs begun is taken."""
    progress = checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_progress", {})
    return Position(checkpoint.get("global_step"), progress.get("current", {}).get("started") or None)


class Callback(CallbackBase, pl.Callback):
    """Logs what the steps return, guards the model, and stops the Trainer when the run stops.

    It takes the arguments of `stepwatch.init`, and `guard`, `reserve`, `state`, `save_every`, `restore`, `trust` and
    `watch`. See docs/integrations.md.
    """

    def __init__(self, run: str | None = None, **options: Any) -> None:
        super().__init__(run, **options)
        self._has_logger = False
        self._just_loaded: Position | None = None
        self._fit: ResumableFit | None = None
        self._reset()

    def __getstate__(self) -> dict[str, Any]:
        """What belongs to one fit holds its loaders and tensors, and is left out."""
        return {**self.__dict__, "_fit": None, "_loaders": {}, "_numbers": LoggedNumbers(self._recorder, {})}

    def _reset(self) -> None:
        self._loaders: dict[str, SplitLoaders] = {}  # of the splits that are open
        self._numbers = LoggedNumbers(self._recorder, self._loaders)
        self._returned = ReturnedValues(self._recorder.tensor_names)
        self._step = 0
        self._has_trained = self._in_batch = self._epoch_is_over = self._epoch_is_whole = False

    def _defaults(self, trainer: pl.Trainer) -> dict[str, Any]:
        config = trainer.lightning_module.hparams
        return {"rank": trainer.global_rank, "world_size": trainer.world_size, "config": config}

    def _begin_batch(self, trainer: pl.Trainer, split: str, index: int) -> None:
        self._loaders[split].begin_batch(index)
        note_batch_sizes(trainer)

    def _log_batch(self, trainer: pl.Trainer, split: str, outputs: Any, batch: Any, accumulated: int = 1) -> None:
        values = self._returned.values_in(split, outputs)
        if accumulated > 1 and "loss" in values:
            values["loss"] = values["loss"] * accumulated  # Lightning has divided it
        weight = values.pop("weight", None)
        padded = self._loaders[split].padded
        rows = self._loaders[split].rows_of(batch, batch_size_of_step(trainer, of_loss=False))
        if weight is None and values.keys().isdisjoint({"target", *(self._recorder.tensor_names & ROW_VALUES)}):
            said = None if padded is not None and padded.real else batch_size_of_step(trainer, of_loss=True)
            weight = rows if said is None or self._loaders[split].is_full_size(said) else said
            for name in values.keys() - self._recorder.tensor_names if weight is None else ():
                self._recorder.mark(split, name, sample_count.UNKNOWN, approximate=True)
        if padded is not None and padded.real and batch_rows.could_be_time_major(values, padded.size):
            padded = samplers.UNKNOWN_PADDING
        self._recorder.log_batch(split, values, weight, batch, padded)
        self._loaders[split].end_batch()
        if self._has_logger:
            self._numbers.end_batch(trainer, split, values, rows)

    def _log_numbers(self, trainer: pl.Trainer, numbers: Mapping[str, float]) -> None:
        if self._recorder.run is not None and not trainer.sanity_checking:
            has_epoch_values = self._numbers.store(trainer, numbers)
            if has_epoch_values and trainer.training:
                self._end_epoch(trainer)

    def _end_epoch(self, trainer: pl.Trainer) -> None:
        if self._epoch_is_over:
            self._epoch_is_over = False
            del self._loaders["train"]
            self._recorder.end_epoch(trainer.global_step, whole=self._epoch_is_whole)
            self._act_on_keep(trainer, "train")
            trainer.should_stop |= self._recorder.should_stop

    def _act_on_keep(self, trainer: pl.Trainer, split: str) -> None:
        self._recorder.act_on_keep(
            split,
            lambda path: trainer.save_checkpoint(f"{path}.ckpt"),
            lambda path: trainer.strategy.remove_checkpoint(f"{path}.ckpt"),
        )

    def _keep_state(self, trainer: pl.Trainer, model: torch.nn.Module) -> None:
        self._fit = ResumableFit(trainer, self._recorder, model)
        if self._fit.has_resumed:
            self._has_trained = True
            self._recorder.expect_resumed_training(trainer.current_epoch + 1)
            if trainer.fit_loop.epoch_loop.batch_progress.current.ready:
                self._loaders["train"] = split_loaders.of_training(trainer)
                self._loaders["train"].was_resumed = True

    def _leave_fit(self) -> None:
        fit, self._fit = self._fit, None
        if fit is not None:
            fit.remove()

    def _weights_position(self, trainer: pl.Trainer) -> Position:
        """Where the weights are from that a `validate` or a `test` scores, if that is known."""
        loaded, self._just_loaded = self._just_loaded, None
        if trainer.ckpt_path is not None:
            if loaded is None:  # Lightning shows callbacks no checkpoint that holds weights only
                with contextlib.suppress(Exception):
                    loaded = _position_in(torch.load(trainer.ckpt_path, "meta", weights_only=True, mmap=True))
            loaded_checkpoints[trainer.lightning_module] = loaded or Position()
        epochs: Any = trainer.fit_loop.epoch_progress.current
        trained = Position(trainer.global_step, epochs.started)
        step, epoch = loaded_checkpoints.get(trainer.lightning_module, trained)
        return self._recorder.position_of(step, epoch) if step else Position()

    def _begin_evaluation(self, trainer: pl.Trainer, stage: str) -> None:
        if trainer.state.fn != "fit":
            self._reset()
            position = self._weights_position(trainer)
            self._recorder.open(position.step or 0, **self._defaults(trainer))
        elif self._has_trained:
            position = Position(trainer.global_step)  # an update that is still accumulating is not in the weights
        else:
            position = self._recorder.position_of(trainer.global_step, trainer.current_epoch + 1)
        loaders = {split_of(stage, i): one for i, one in enumerate(split_loaders.of_evaluation(trainer))}
        self._loaders.update(loaders)
        self._recorder.begin_evaluation(loaders, position)

    def _end_evaluation(self, trainer: pl.Trainer) -> None:
        for split in [split for split in self._loaders if split != "train"]:
            if (shortfall := self._loaders.pop(split).shortfall) is not None:
                self._recorder.mark(split, None, shortfall)
            self._recorder.end_evaluation(split)
            self._act_on_keep(trainer, split)
        if self._fit is not None:
            self._fit.progress.note_metrics()
        if trainer.state.fn == "fit":
            trainer.should_stop |= self._recorder.should_stop

    def on_load_checkpoint(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._just_loaded = _position_in(checkpoint)

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        wrapped = trainer.strategy.model
        model = wrapped if wrapped is not None and layers_of(wrapped)[-1] is pl_module else pl_module
        optimizer = next(iter(trainer.optimizers), None)

        def catch_up(step: int) -> None:
            for one in trainer.lr_scheduler_configs:
                if one.interval == "step" and not one.reduce_on_plateau and step % one.frequency == 0:
                    pl_module.lr_scheduler_step(one.scheduler, None)

        step = self._recorder.restore(model, optimizer, trainer.global_rank, trainer.global_step, catch_up)
        if step != trainer.global_step:
            loop = trainer.fit_loop.epoch_loop
            automatic = loop.automatic_optimization.optim_progress.optimizer.step
            progress = automatic if pl_module.automatic_optimization else loop.manual_optimization.optim_step_progress
            progress.total.ready = progress.total.completed = loop._batches_that_stepped = step
        self._reset()
        self._just_loaded = None
        loaded_checkpoints.pop(pl_module, None)
        self._recorder.open_training(step, **self._defaults(trainer))
        if self._recorder.keeps_state:
            self._keep_state(trainer, model)
        else:
            self._recorder.guard(model, optimizer)
        self._recorder.watch(model, trainer.optimizers)

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._end_epoch(trainer)
        if self._fit is not None:
            self._fit.begin_epoch()

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if not self._has_trained:  # a resumed fit may first go through an epoch's end with no batch
            self._recorder.expect_training(trainer.current_epoch + 1, in_middle=batch_idx > 0)
        if "train" not in self._loaders:
            self._loaders["train"] = split_loaders.of_training(trainer)
        fetch_time.time_fetches(trainer, self._recorder.connection)
        self._begin_batch(trainer, "train", batch_idx)
        self._has_trained = self._in_batch = True
        self._step = trainer.global_step + 1
        self._recorder.begin_step(self._step, trainer.current_epoch + 1)
        self._recorder.before_forward()

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._in_batch = False
        if trainer.global_step > self._step:  # Lightning counts the updates of each optimizer
            self._step = trainer.global_step
            self._recorder.begin_step(self._step, trainer.current_epoch + 1)
        accumulated = trainer.accumulate_grad_batches if pl_module.automatic_optimization else 1
        self._log_batch(trainer, "train", outputs, batch, accumulated)
        trainer.should_stop |= self._recorder.should_stop

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._epoch_is_over = "train" in self._loaders
        self._epoch_is_whole = trainer.fit_loop.epoch_loop._num_ready_batches_reached() and not self._in_batch
        if not self._has_logger:  # a logger gets the epoch's own values only after this hook
            self._end_epoch(trainer)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if "train" in self._loaders and not self._epoch_is_over:  # a hook has raised StopIteration
            self._epoch_is_over, self._epoch_is_whole = True, False
        self._end_epoch(trainer)
        self._leave_fit()
        self._recorder.end_training()

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not trainer.sanity_checking:
            self._begin_evaluation(trainer, "valid")

    def on_validation_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not trainer.sanity_checking:
            self._begin_batch(trainer, split_of("valid", dataloader_idx), batch_idx)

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
            self._log_batch(trainer, split_of("valid", dataloader_idx), outputs, batch)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if not trainer.sanity_checking:
            self._end_evaluation(trainer)

    def on_test_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._begin_evaluation(trainer, "test")

    def on_test_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._begin_batch(trainer, split_of("test", dataloader_idx), batch_idx)

    def on_test_batch_end(
        self,
        trainer: pl.Trainer,
        pl_module: pl.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._log_batch(trainer, split_of("test", dataloader_idx), outputs, batch)

    def on_test_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._end_evaluation(trainer)

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, exception: BaseException) -> None:
        self._recorder.note_unfinished("the Trainer did not come to its end")  # for sys.exit(0), in whichever hook
        self._leave_fit()
        # Lightning is about to move the model off the GPU, so the memory is handed over now.
        self._recorder.finish(KeyboardInterrupt() if trainer.received_sigterm else exception)

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        if multiprocessing.parent_process() is not None:  # a forked rank exits without running exit handlers
            self._recorder.finish()


class Logger(pl.loggers.Logger):
    """Does all that `Callback` does, with the same arguments, and also stores the values of `self.log`."""

    callback: Callback
    """The one that it adds to the Trainer, or the one that the Trainer had."""

    def __init__(self, run: str | None = None, **options: Any) -> None:
        super().__init__()
        self.callback = Callback(run, **options)
        self._has_arguments = run is not None or bool(options)
        self._trainer: pl.Trainer | None = None

    # Unless ModelCheckpoint is told otherwise, it saves in SAVE_DIR/NAME/VERSION/checkpoints.

    @property
    def save_dir(self) -> str:
        return os.fspath(self.callback._recorder.options.get("dir") or os.environ.get("STEPWATCH_DIR") or "runs")

    @property
    def name(self) -> str:
        return self.callback._recorder.options["run"] or "lightning"

    @property
    def version(self) -> str:
        return ""

    def log_graph(self, model: Any, input_array: Any = None) -> None:
        """The one call that shows a logger its Trainer. It comes before each fit, validation and test."""
        self._trainer = trainer = model.trainer
        present = next((one for one in trainer.callbacks if isinstance(one, Callback)), None)
        if present is None:
            trainer.callbacks.insert(0, self.callback)
        elif present is not self.callback and self._has_arguments:
            raise InvalidArgument("the Trainer has a stepwatch Callback already; give the arguments to it alone")
        elif present is not self.callback:
            present._recorder.logged_config.update(self.callback._recorder.logged_config)
        self.callback = present or self.callback
        self.callback._has_logger = True
        # It was loaded before the callback was added.
        if checkpoint := trainer._checkpoint_connector._loaded_checkpoint:
            self.callback.on_load_checkpoint(trainer, model, checkpoint)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They join the `config` of a run that starts after this call."""
        self.callback._recorder.logged_config.update(_config.stored(params))

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """The values go to the split and the step that the Trainer is in."""
        if self._trainer is None:
            warnings.warn("stepwatch's Logger needs a running Trainer with enable_autolog_hparams=True", stacklevel=2)
        else:
            media = {name: one for name, one in metrics.items() if isinstance(one, Media | list)}
            self.callback._log_numbers(self._trainer, {name: metrics[name] for name in metrics if name not in media})
            if media:
                self.callback.log_media(media)

    def log_image(self, key: str, images: Iterable[Any], caption: Iterable[str] | None = None) -> None:
        """`caption` has one for each image."""
        captions = itertools.repeat(None) if caption is None else caption
        self.callback.log_media({key: list(map(Image, images, captions))})
