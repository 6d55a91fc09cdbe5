"""Hooks a PyTorch model and its optimizer to the native guard. It holds both only weakly."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from stepwatch import _native, _operations
from stepwatch._state import is_a, layers_of, parameters_of, unwrap_optimizer
from stepwatch._survey import Moment, Survey

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

restored_steps: weakref.WeakKeyDictionary[torch.nn.Module, int] = weakref.WeakKeyDictionary()
"""The step that `restore` has put each model at, until a guard has counted on from it."""


class _ModuleHook:
    """Calling native code would break a compiled graph, so there it does nothing."""

    def __init__(self, module: torch.nn.Module, call: Callable[..., None]) -> None:
        self._module_id = id(module)  # DataParallel's replicas share the hooks
        self._call = call

    def __call__(self, module: torch.nn.Module, *arguments: Any) -> None:
        if not torch.compiler.is_compiling() and id(module) == self._module_id:
            self._call(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle of the model gets a hook that does nothing, and that loads without stepwatch.
        return getattr, (contextlib.nullcontext(), "__exit__")


def _on_stack(wanted: FrameType | None) -> bool:
    frame = None if wanted is None else sys._getframe()
    while frame is not None and frame is not wanted:
        frame = frame.f_back
    return frame is not None


class Guard:
    def __init__(self, connection: _native.Connection, model: torch.nn.Module, optimizer: Any, reserve: bool) -> None:
        layers = layers_of(model)
        optimizer = unwrap_optimizer(optimizer)
        self._model = weakref.ref(layers[-1])
        self._optimizer = weakref.ref(optimizer) if optimizer else lambda: None
        self._native = _native.Guard(connection, bool(reserve))
        self._survey = Survey(self._native, replicated=any(is_a(layer, "DistributedDataParallel") for layer in layers))
        self._update: FrameType | None = None  # the call of `step` that is going on
        self._updating = False
        self._other_optimizers: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._compiled_inputs: list[_native.Inside] = []
        self._look(Moment.BETWEEN_UPDATES)

        hooks = [layers[-1].register_forward_pre_hook(_ModuleHook(layers[-1], self._before_forward))]
        compiled = next((layer for layer in layers if is_a(layer, "OptimizedModule")), None)
        if compiled is not None:
            tables = (module for module in compiled.modules() if isinstance(module, torch.nn.Embedding))
            self._most_embeddings = max((table.num_embeddings for table in tables), default=0)
            hooks += [
                compiled.register_forward_pre_hook(_ModuleHook(compiled, self._before_compiled), with_kwargs=True),
                compiled.register_forward_hook(_ModuleHook(compiled, self._after_compiled), always_call=True),
            ]
        hooks += (
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        )
        self._undo: list[Callable[[], None]] = [_operations.start(self), *(hook.remove for hook in hooks)]

    def remove(self) -> None:
        while self._undo:
            self._undo.pop()()
        self._update = None

    def _look(self, moment: Moment) -> None:
        if (model := self._model()) is None:
            return self._native.doubt("the guarded model has been freed")
        if restored_steps and model in restored_steps:
            self._native.start_at(restored_steps.pop(model))
        try:
            self._survey.look(model, self._optimizer(), moment)
        except Exception as error:  # whatever a model or an optimizer holds, it must not break the loop
            self._native.doubt(f"the training state could not be listed: {error!r}")

    def _before_forward(self, _arguments: Arguments) -> None:
        if self._updating:
            return
        if torch.is_grad_enabled():
            self._native.forward()
        self._look(Moment.BETWEEN_UPDATES)

    def _before_compiled(self, arguments: Arguments, keywords: Keywords) -> None:
        self._before_forward(arguments)
        named = [*((f"input {i}", value) for i, value in enumerate(arguments)), *keywords.items()]
        for name, value in named if self._most_embeddings else ():
            if type(value) is torch.Tensor and value.dtype in (torch.int64, torch.int32):
                inside = self._native.enter(
                    "compiled forward",
                    name,
                    value,
                    self._most_embeddings,
                    None,
                    None,
                    True,
                    False,
                    *_operations.caller(),
                )
                self._compiled_inputs += [inside] if inside else []

    def _after_compiled(self, _arguments: Arguments, _output: Any) -> None:
        while self._compiled_inputs:
            self._native.leave(self._compiled_inputs.pop())

    def enter(
        self, operation: str, tensor: str, indices: torch.Tensor, bound: int, ignore_index: int | None, table: Any
    ) -> _native.Inside | None:
        training = torch.is_grad_enabled() and not self._updating
        return self._native.enter(
            operation, tensor, indices, bound, ignore_index, table, False, training, *_operations.caller()
        )

    def leave(self, inside: _native.Inside) -> None:
        self._native.leave(inside)

    def _begin_update(self) -> None:
        if self._updating:
            return
        if self._native.wary:
            self._look(Moment.BEFORE_UPDATE)
        self._native.begin_update()
        self._updating = True

    def _before_step(
        self, optimizer: Any, arguments: Arguments, keywords: Keywords
    ) -> tuple[Arguments, Keywords] | None:
        if torch.compiler.is_compiling():
            _note_compiled_update()
            return None
        if optimizer is not self._optimizer():
            self._check_other(optimizer)
            return None
        if _on_stack(self._update):  # a subclass is calling the `step` of its base
            return None
        self._update = sys._getframe(1)
        closure = keywords.get("closure", arguments[1] if len(arguments) == 2 else None)
        # PyTorch's optimizers change nothing until the closure has run the forward and backward passes.
        if closure is None or not type(optimizer).__module__.startswith("torch.optim."):
            self._begin_update()
            return None

        def closure_then_mark() -> Any:
            loss = closure()
            self._begin_update()
            return loss

        return arguments[:1], {**keywords, "closure": closure_then_mark}

    def _after_step(self, _optimizer: Any, _arguments: Arguments, _keywords: Keywords) -> None:
        if not torch.compiler.is_compiling() and self._update is sys._getframe(1):
            self._update, self._updating = None, False
            self._look(Moment.AFTER_UPDATE)

    def _check_other(self, optimizer: torch.optim.Optimizer) -> None:
        model = self._model()
        if model is None or self._updating or self._optimizer() is None or optimizer in self._other_optimizers:
            return
        self._other_optimizers.add(optimizer)
        if not set(map(id, model.parameters())).isdisjoint(map(id, parameters_of(optimizer))):
            self._native.doubt(f"a second optimizer, {type(optimizer).__name__}, updates the model and is not guarded")


_current: Guard | None = None


# So marked, it really runs, once, while the update is being traced.
@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _note_compiled_update() -> bool:
    if _current is not None:
        _current._native.doubt("the update is compiled, and no marks can be put around it")
    return True


def start(connection: _native.Connection, model: torch.nn.Module, optimizer: Any, reserve: bool) -> Guard:
    """Takes the place of an earlier guard."""
    global _current
    if _current is not None:
        _current.remove()
    _current = Guard(connection, model, optimizer, reserve)
    return _current
