"""stepwatch for the Hugging Face Trainer: `Trainer(..., callbacks=[Callback("run")])`."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import SchedulerType

from stepwatch._model_outputs import ModelOutputs
from stepwatch._session import SessionOwner
from stepwatch._state import layers_of

__all__ = ["Callback"]

_TIMINGS = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time", "jit_compilation_time")
_FOLLOW_A_METRIC = (SchedulerType.REDUCE_ON_PLATEAU.value, "greedy")


def _trainer_call(method: str) -> Mapping[str, Any] | None:
    """The variables of the Trainer's method that we are inside. They hold what no callback is told."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_name == method and isinstance(frame.f_locals.get("self"), Trainer):
            return frame.f_locals
        frame = frame.f_back
    return None


def _split_of(prefix: str) -> str:
    named = f"test/{prefix.removeprefix('eval_').removeprefix('test_').replace('/', '-')}"
    return {"eval": "valid", "test": "test"}.get(prefix, named)


class Callback(SessionOwner, TrainerCallback):
    """Logs each forward pass of the Trainer's model, guards it, and stops the Trainer when the run stops.

    It takes the arguments of `stepwatch.init`, and `guard`, `reserve`, `restore`, `trust` and `shift`.
    See docs/integrations.md.
    """

    def __init__(self, run: str | None = None, *, shift: bool | None = None, **options: Any) -> None:
        super().__init__(run, **options)
        self._shift = shift
        self._wants_logits = bool(options.get("metrics") or options.get("expect"))
        self._outputs: ModelOutputs | None = None
        self._step, self._epoch, self._logged_step = 0, 0, 0
        self._in_step = self._epoch_is_over = False
        self._with_loss: set[str] = set()

    def _watch(self, args: TrainingArguments, model: torch.nn.Module) -> None:
        if self._outputs is not None:
            self._outputs.remove()
        layers = layers_of(model)
        compiled = args.torch_compile or hasattr(model, "_orig_mod")
        self._outputs = ModelOutputs(layers[-1], self._current_split, self._post, shift=self._shift, compiled=compiled)

    def _open(self, args: TrainingArguments, state: TrainerState, *, training: bool) -> None:
        if training or self.run is None:
            self._session.open(
                training=training,
                step=state.global_step,
                epoch=int(state.epoch or 0),
                rank=args.process_index,
                world_size=args.world_size,
                config=args.to_dict(),  # type: ignore[no-untyped-call]
            )

    def _current_split(self) -> str | None:
        if self._in_step and torch.is_grad_enabled():
            return "train"
        call = _trainer_call("evaluation_loop")
        if call is None or self not in call["self"].callback_handler.callbacks:
            return None
        self._open(call["self"].args, call["self"].state, training=False)
        return _split_of(call.get("metric_key_prefix", "eval"))

    def _post(self, split: str, values: dict[str, Any]) -> None:
        if not self._wants_logits:
            values.pop("logits", None)
        if isinstance(values.get("loss"), torch.Tensor):
            self._with_loss.add(split)
        step, epoch = (self._step, self._epoch) if split == "train" else (None, None)
        if values or split == "train":  # an empty batch still shows progress, and still raises after poison
            self._session.split(split).log(values, step=step, epoch=epoch)

    def _post_numbers(self, split: str, numbers: Mapping[str, Any]) -> None:
        """The Trainer's own loss is taken only where the model gave none, as with label smoothing."""
        values = self._session.scalars(numbers)
        if split in self._with_loss:
            values.pop("loss", None)
        self._post(split, values)

    def _end_epoch(self, state: TrainerState, control: TrainerControl) -> None:
        if self._epoch_is_over:
            self._epoch_is_over = False
            self._session.end("train", state.global_step)
            control.should_training_stop |= self._session.should_stop

    def on_init_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._watch(args, kwargs["model"])

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        model, optimizer, scheduler = kwargs["model"], kwargs["optimizer"], kwargs["lr_scheduler"]
        self._watch(args, model)
        call = _trainer_call("train")
        if call is not None and layers_of(wrapped := call["self"].model_wrapped)[-1] is layers_of(model)[-1]:
            model = wrapped  # DDP tells the guard that all ranks hold the same state

        def catch_up(_step: int) -> None:
            if scheduler is not None and args.lr_scheduler_type not in _FOLLOW_A_METRIC:
                scheduler.step()

        step = self._session.restore(model, optimizer, args.process_index, state.global_step, catch_up)
        if step != state.global_step and call is not None:
            # The Trainer's own losses are means over the steps since these.
            call["self"]._globalstep_last_logged = call["self"]._initial_global_step = step
        self._step = self._logged_step = state.global_step = step
        self._epoch = int(state.epoch or 0)
        self._in_step = self._epoch_is_over = False
        self._open(args, state, training=True)
        self._session.guard(model, optimizer)

    def on_epoch_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._end_epoch(state, control)
        self._epoch += 1

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._step, self._in_step = state.global_step + 1, True

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._in_step = False
        control.should_training_stop |= self._session.should_stop

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._in_step, self._epoch_is_over = False, True
        if not control.should_log or self._logged_step == state.global_step:  # else that log is still this epoch's
            self._end_epoch(state, control)

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        logs = dict(kwargs["logs"])
        if self.run is None or "loss" not in logs:  # an evaluation's, or the totals at the end
            return
        if args.fp16 and not math.isfinite(logs.get("grad_norm") or 0):  # an overflow, which the loss scaler expects
            del logs["grad_norm"]
        self._logged_step = state.global_step
        self._post_numbers("train", logs)
        self._end_epoch(state, control)

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        metrics = kwargs["metrics"]
        runtime = next((name for name in reversed(metrics) if name.endswith("_runtime")), "eval_runtime")
        prefix = runtime.removesuffix("_runtime")
        named = {name.removeprefix(f"{prefix}_"): value for name, value in metrics.items()}
        self._open(args, state, training=False)
        self._post_numbers(_split_of(prefix), {name: value for name, value in named.items() if name not in _TIMINGS})
        self._session.end(_split_of(prefix), state.global_step)
        control.should_training_stop |= self._session.should_stop

    def on_predict(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, metrics: Any, **kwargs: Any
    ) -> None:
        self.on_evaluate(args, state, control, metrics=metrics)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._end_epoch(state, control)
        self._session.unguard()
