"""Takes the loss, logits and labels from a Hugging Face model's forward pass, since no callback gets them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from stepwatch._guard import _ModuleHook

_IGNORED = -100


class _Hook(_ModuleHook):
    """It runs outside any compiled graph, and in DataParallel's replicas too."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, module: torch.nn.Module, *arguments: Any) -> None:
        self._call(module, *arguments)


class _DivisionProbe(TorchFunctionMode):
    """Tells whether a forward pass divides by a tensor, or by one that it makes from it."""

    def __init__(self, count: torch.Tensor) -> None:
        self._counts = [count]
        self.divided = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if any(argument is count for argument in args for count in self._counts):
            name = getattr(func, "__name__", "")
            self.divided |= "div" in name or name in ("item", "reciprocal", "__float__", "__int__")
            if isinstance(result, torch.Tensor) and not self.divided:
                self._counts.append(result)
        return result


def _predicts_next_token(model: Any) -> bool:
    return bool(getattr(model, "can_generate", bool)()) and not getattr(model.config, "is_encoder_decoder", False)


class ModelOutputs:
    """Calls `post(split, values, inputs)` for each forward pass for which `current_split` names one."""

    def __init__(
        self,
        model: torch.nn.Module,
        current_split: Callable[[], str | None],
        post: Callable[[str, dict[str, torch.Tensor], Mapping[str, Any]], None],
        *,
        shift: bool | None,
        compiled: bool,
    ) -> None:
        self._current_split, self._post = current_split, post
        self._shift = _predicts_next_token(model) if shift is None else shift
        # The Trainer offers `num_items_in_batch` to any model that takes keywords. Some then give their summed loss
        # over that count, and others ignore it. The first pass shows which, except in a compiled model.
        self._divides: bool | None = self._shift if compiled else None
        self._probes: dict[int, _DivisionProbe] = {}
        self._hooks = (
            model.register_forward_pre_hook(_Hook(model, self._before), with_kwargs=True),
            model.register_forward_hook(_Hook(model, self._after), with_kwargs=True, always_call=True),
        )

    def remove(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _before(self, module: torch.nn.Module, _arguments: Any, inputs: dict[str, Any]) -> None:
        if self._divides is None and isinstance(count := inputs.get("num_items_in_batch"), torch.Tensor):
            probe = self._probes[id(module)] = _DivisionProbe(count)
            probe.__enter__()  # type: ignore[no-untyped-call]

    def _after(self, module: torch.nn.Module, _arguments: Any, inputs: Any, outputs: Any = None) -> None:
        if (probe := self._probes.pop(id(module), None)) is not None:
            probe.__exit__(None, None, None)  # type: ignore[no-untyped-call]
        if outputs is None:  # the pass has raised
            return
        if probe is not None:
            self._divides = probe.divided
        if (split := self._current_split()) is not None:
            with torch.no_grad():
                self._post(split, self._values(inputs, outputs), inputs)

    def _values(self, inputs: Mapping[str, Any], outputs: Any) -> dict[str, torch.Tensor]:
        target = inputs.get("labels")
        if not isinstance(outputs, Mapping):
            outputs = dict(zip(("loss", "logits"), outputs, strict=False)) if target is not None else {}
        loss, logits = outputs.get("loss"), outputs.get("logits")
        if inputs.get("shift_labels") is not None:
            target = inputs["shift_labels"]
        elif self._shift and isinstance(target, torch.Tensor):
            target, logits = target[..., 1:], None if logits is None else logits[..., :-1, :]

        values = {"target": target, "logits": logits} if isinstance(target, torch.Tensor) else {}
        if isinstance(loss, torch.Tensor):
            values["loss"] = loss = loss.mean() if loss.dim() else loss
            count = inputs.get("num_items_in_batch")
            if count is not None and "target" in values and (self._shift if self._divides is None else self._divides):
                own_count = (values["target"] != _IGNORED).sum().clamp(min=1).to(loss.device)
                count = count.to(loss.device) if isinstance(count, torch.Tensor) else count
                values["loss"] = (loss.float() * count / own_count).reshape(())
        return {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
