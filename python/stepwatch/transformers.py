"""stepwatch for the Hugging Face Trainer: `Trainer(..., callbacks=[Callback("run")])`."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any

import torch
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import SchedulerType

from stepwatch._frameworks.callback_base import CallbackBase
from stepwatch._frameworks.huggingface import kept_models, models, trainer_calls
from stepwatch._frameworks.huggingface.resumable_training import EpochLoader, ResumableTraining
from stepwatch._frameworks.huggingface.trainer_calls import TrainerCall, variables_of
from stepwatch._frameworks.huggingface.trainer_pass import TrainerPass
from stepwatch._frameworks.huggingface.trainer_steps import TrainerSteps
from stepwatch._frameworks.positions import Position, loaded_checkpoints
from stepwatch._torch.state import layers_of
from stepwatch._watch import marks

__all__ = ["Callback"]

_TIMINGS = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time", "jit_compilation_time")
_FOLLOW_A_METRIC = (SchedulerType.REDUCE_ON_PLATEAU.value, "greedy")
_OF_AN_UPDATE = ("learning_rate", "grad_norm", "num_input_tokens_seen", "train_runtime", "train_tokens_per_second")
_PASS = "<stepwatch>"  # noted among the variables of an evaluation's loop, so that it lives as long as that call


def _split_of(prefix: str) -> str:
    named = f"test/{prefix.removeprefix('eval_').removeprefix('test_').replace('/', '-')}"
    return {"eval": "valid", "test": "test"}.get(prefix, named)


def _best_checkpoint(state: TrainerState) -> Position | None:
    """The step is in its folder's name. `best_global_step` may be that of a better evaluation that was not saved."""
    step = (state.best_model_checkpoint or "").rpartition("-")[2]
    if not step.isdigit():
        return None
    epoch = next((entry.get("epoch") for entry in state.log_history if entry.get("step") == int(step)), None)
    return Position(int(step), math.ceil(epoch or 0) or None)


def _handle(call: TrainerCall) -> Any:
    callback = next((one for one in call.trainer.callback_handler.callbacks if isinstance(one, Callback)), None)
    return call.make() if callback is None else callback._handle(call)


class Callback(CallbackBase, TrainerCallback):
    """Logs each batch of the Trainer, guards its model, and stops the Trainer when the run stops.

    It takes the arguments of `stepwatch.init`, and `guard`, `reserve`, `state`, `save_every`, `restore`, `trust`,
    `watch` and `shift`. See docs/integrations.md.
    """

    def __init__(self, run: str | None = None, *, shift: bool | None = None, **options: Any) -> None:
        super().__init__(run, **options)
        self._steps = TrainerSteps(self._recorder, shift)
        self._train: TrainerPass | None = None  # the epoch that is going on
        self._evaluation: TrainerPass | None = None
        self._training: ResumableTraining | None = None
        self._epoch, self._logged_step = 0, 0
        self._in_step = self._epoch_is_over = self._epoch_is_whole = False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_training": None}

    def _follow(self, call: Mapping[str, Any] | None) -> None:
        """`call` has the variables of a method of the Trainer."""
        if call is not None:
            trainer_calls.intercept(call["self"], _handle)
            self._steps.follow(call["self"])

    def _handle(self, call: TrainerCall) -> Any:
        if call.method == "compute_loss":
            return self._steps.compute_loss(call)
        if call.method == "get_batch_samples":
            if self.run is None or call.batches is None:
                return call.make()
            return call.make_with(marks.timed(self._recorder.connection, call.batches, is_first=self._train is None))
        if call.method == "training_step":
            index = None if self._training is None else self._training.begin_batch()
            if index is not None and self._train is not None:
                self._train.batches = index
            return self._steps.step(call, self._train if self._in_step else None)
        return self._steps.step(call, self._current_evaluation(is_followed=True))

    def _defaults(self, args: TrainingArguments, model: torch.nn.Module) -> dict[str, Any]:
        config = args.to_dict() | models.description_of(layers_of(model)[-1])  # type: ignore[no-untyped-call]
        return {"rank": args.process_index, "world_size": args.world_size, "config": config}

    def _current_evaluation(self, *, is_followed: bool) -> TrainerPass | None:
        """Begins it if it is new. No hook says that one begins, or that an exception has cut one off."""
        call = variables_of("evaluation_loop")
        if call is None or self not in call["self"].callback_handler.callbacks:
            return None
        if self._evaluation is None or call.get(_PASS) is not self._evaluation:
            self._follow(call)
            trainer, split = call["self"], _split_of(call.get("metric_key_prefix", "eval"))
            call[_PASS] = self._begin_evaluation(
                trainer.args, trainer.state, trainer.model, split, call.get("dataloader"), is_followed
            )
        return self._evaluation

    def _begin_evaluation(
        self,
        args: TrainingArguments,
        state: TrainerState,
        model: torch.nn.Module,
        split: str,
        loader: Any,
        is_followed: bool,
    ) -> TrainerPass:
        trained = Position(state.global_step, math.ceil(state.epoch or 0) or None)
        step, epoch = loaded_checkpoints.get(layers_of(model)[-1], trained)
        position = self._recorder.position_of(step, epoch) if step else Position()
        if self.run is None:
            self._recorder.open(position.step or 0, **self._defaults(args, model))
        self._recorder.begin_evaluation([split], position)
        self._evaluation = TrainerPass(self._recorder, split, loader, is_followed=is_followed)
        return self._evaluation

    def _end_epoch(self, state: TrainerState, control: TrainerControl) -> None:
        if self._epoch_is_over:
            if self._train is not None:
                self._train.conclude()
            self._epoch_is_over, self._train = False, None
            self._recorder.end_epoch(state.global_step, whole=self._epoch_is_whole)
            self._act_on_keep("train")
            control.should_training_stop |= self._recorder.should_stop

    def _act_on_keep(self, split: str) -> None:
        if (call := variables_of("train") or variables_of("evaluate")) is not None:
            save, delete = (functools.partial(one, call["self"]) for one in (kept_models.save, kept_models.delete))
            self._recorder.act_on_keep(split, save, delete)

    def _go_on_in_epoch(self, loader: Any, drawn: int) -> None:
        self._train = TrainerPass(self._recorder, "train", loader)
        self._train.batches = drawn

    def _leave_training(self) -> None:
        training, self._training = self._training, None
        if training is not None:
            training.remove()

    def on_init_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._follow(variables_of("__init__"))

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        model, optimizer, scheduler = kwargs["model"], kwargs["optimizer"], kwargs["lr_scheduler"]
        self._follow(call := variables_of("train"))
        if call is not None and layers_of(wrapped := call["self"].model_wrapped)[-1] is layers_of(model)[-1]:
            model = wrapped  # DDP tells the guard that all ranks hold the same state

        def catch_up(_step: int) -> None:
            if scheduler is not None and args.lr_scheduler_type not in _FOLLOW_A_METRIC:
                scheduler.step()

        step = self._recorder.restore(model, optimizer, args.process_index, state.global_step, catch_up)
        if step != state.global_step and call is not None:
            # The Trainer's own losses are means over the steps since these.
            call["self"]._globalstep_last_logged = call["self"]._initial_global_step = step
        self._logged_step = state.global_step = step
        self._train = self._evaluation = None
        loaded_checkpoints.pop(layers_of(model)[-1], None)
        self._in_step = self._epoch_is_over = False
        loop = variables_of("_inner_training_loop") or {}
        self._epoch = loop.get("epochs_trained", int(state.epoch or 0))
        self._recorder.open_training(step, **self._defaults(args, kwargs["model"]))
        self._leave_training()
        if self._recorder.keeps_state and call is not None:
            self._training = ResumableTraining(call["self"], self._recorder, model, self._go_on_in_epoch)
            self._logged_step = state.global_step
        self._recorder.watch(model, [optimizer])
        if self._training is not None and self._training.resumed_epoch is not None:
            return self._recorder.expect_resumed_training(self._training.resumed_epoch)
        self._recorder.expect_training(self._epoch + 1, in_middle=loop.get("steps_trained_in_current_epoch", 0) > 0)
        return self._recorder.guard(model, optimizer) if self._training is None else None

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._end_epoch(state, control)
        self._epoch += 1

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._train is None:  # a resumed epoch has a loader of its own
            loader = (variables_of("_run_epoch") or kwargs).get("train_dataloader")
            loader = loader.own_loader if isinstance(loader, EpochLoader) else loader
            self._train = TrainerPass(self._recorder, "train", loader)
        self._in_step = True
        self._train.begin_step()
        self._recorder.begin_step(state.global_step + 1, self._epoch)

    def on_substep_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._train is not None:
            self._train.batches += 1

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self.on_substep_end(args, state, control)
        self._in_step = False
        control.should_training_stop |= self._recorder.should_stop

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._train is None:  # it had no batch
            return
        if self._training is not None:
            self._training.end_step()
        was_stopped = control.should_epoch_stop or control.should_training_stop
        self._epoch_is_whole = not self._in_step and (self._train.has_run_through or not was_stopped)
        self._in_step, self._epoch_is_over = False, True
        if not control.should_log or self._logged_step == state.global_step:  # else that log is still this epoch's
            self._end_epoch(state, control)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self.run is None or self._train is None or "loss" not in kwargs["logs"]:  # an evaluation's, or the totals
            return
        values = self._recorder.scalars(kwargs["logs"])
        if args.fp16 and not math.isfinite(values.get("grad_norm", 0)):  # an overflow, which the loss scaler expects
            del values["grad_norm"]
        if (
            self._train.has_loss
        ):  # the logged one is taken only where the Trainer has gone around its own `training_step`
            values.pop("loss", None)
        self._logged_step = state.global_step

        if args.logging_strategy == "steps" and state.logging_steps == 1:
            of_update = {name: values.pop(name) for name in _OF_AN_UPDATE if name in values}
            self._recorder.log("train", of_update)
            self._train.log_of_rows(values, self._train.rows_in_step or None)
        else:
            if args.logging_strategy == "epoch" and not args.logging_first_step and "loss" in values:
                self._train.log_of_rows({"loss": values.pop("loss")})
            self._recorder.log_sample("train", values)
        self._end_epoch(state, control)

    def on_prediction_step(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if (current := self._current_evaluation(is_followed=False)) is not None:
            if not current.is_followed:
                current.begin_batch()
            current.batches += 1

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        metrics = kwargs["metrics"]
        runtime = next((name for name in reversed(metrics) if name.endswith("_runtime")), "eval_runtime")
        prefix = runtime.removesuffix("_runtime")
        named = {name.removeprefix(f"{prefix}_"): value for name, value in metrics.items()}
        values = self._recorder.scalars({name: value for name, value in named.items() if name not in _TIMINGS})

        current, split = self._evaluation, _split_of(prefix)
        if current is None or current.split != split or not self._recorder.is_evaluating(split):
            current = self._begin_evaluation(args, state, kwargs["model"], split, None, is_followed=False)
        self._evaluation = None
        if (loss := values.pop("loss", None)) is not None and not current.has_loss:
            current.log_of_rows({"loss": loss})
        if values:  # the Trainer has left the padding out of what `compute_metrics` gets
            self._recorder.log(split, values)
        current.conclude()
        self._recorder.end_evaluation(split)
        self._act_on_keep(split)
        control.should_training_stop |= self._recorder.should_stop

    def on_predict(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any, **kwargs: Any
    ) -> None:
        self.on_evaluate(args, state, control, metrics=metrics, **kwargs)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if self._train is not None and not self._epoch_is_over:  # a trial that is pruned ends inside its epoch
            self._epoch_is_over, self._epoch_is_whole = True, self._train.has_run_through
        self._end_epoch(state, control)
        self._leave_training()
        self._recorder.end_training()
        if args.load_best_model_at_end and (best := _best_checkpoint(state)) is not None:
            loaded_checkpoints[layers_of(kwargs["model"])[-1]] = best
