"""Puts a rescue back into a model and its optimizer. Nothing is changed unless all of it fits."""

from __future__ import annotations

from typing import Any

import torch
from safetensors import safe_open

from stepwatch._errors import Error
from stepwatch._rescues import Rescue
from stepwatch._state import local_part, model_slots, parameters_of


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _check_model(rescue: Rescue, saved: dict[str, torch.Tensor], targets: dict[str, torch.Tensor]) -> None:
    # A rescue that is not clean may lack some tensors, and its reason says so.
    if rescue.trust == "clean" and (missing := [name for name in targets if name not in saved]):
        raise Error(f"{rescue.path} lacks {_some(missing)}")
    if extra := [name for name in saved if name.startswith("model.") and name not in targets]:
        raise Error(f"the model lacks {_some(extra)}, which {rescue.path} has")
    for name in (name for name in targets if name in saved):
        theirs, ours = (f"{tensor.dtype} {list(tensor.shape)}" for tensor in (saved[name], targets[name]))
        if theirs != ours:
            raise Error(f"{name} is {theirs} in {rescue.path}, but {ours} in the model")


def _check_optimizer(rescue: Rescue, optimizer: torch.optim.Optimizer) -> None:
    if "optimizer" not in rescue.host_values:
        raise Error(f"{rescue.path} holds no optimizer, since guard was given none")
    ours = type(optimizer).__name__, [len(group["params"]) for group in optimizer.param_groups]
    theirs = rescue.host_values["optimizer"], rescue.host_values["group_sizes"]
    if ours != theirs:
        describe = "{} with groups of {} parameters".format
        raise Error(f"{rescue.path} is of {describe(*theirs)}, not of {describe(*ours)}")


def _placed(tensor: torch.Tensor, parameter: torch.Tensor, on_host: bool) -> torch.Tensor:
    if on_host or tensor.shape != local_part(parameter).shape:
        return tensor.to("cpu" if on_host else parameter.device, copy=True)
    placed = torch.empty_like(parameter, dtype=tensor.dtype)  # fused updates need the parameter's memory format
    local_part(placed).copy_(tensor)
    return placed


def _load_optimizer(rescue: Rescue, saved: dict[str, torch.Tensor], optimizer: torch.optim.Optimizer) -> None:
    """Not through `load_state_dict`, which would cast the state to each parameter's dtype."""
    parameters = parameters_of(optimizer)
    on_host = set(rescue.on_host)
    optimizer.state.clear()
    for name, value in (saved | rescue.host_values["values"]).items():
        if not name.startswith("optimizer."):
            continue
        _, where, index, key = name.split(".", 3)
        holder: dict[str, Any]
        if where == "state":
            parameter = parameters[int(index)]
            holder = optimizer.state[parameter]
        else:
            holder = optimizer.param_groups[int(index)]
            parameter = holder["params"][0] if holder["params"] else parameters[0]
        if isinstance(value, torch.Tensor):
            value = _placed(value, parameter, name in on_host)
        holder[key] = tuple(value) if isinstance(value, list) and isinstance(holder.get(key), tuple) else value


def load(rescue: Rescue, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None) -> None:
    slots = model_slots(model)
    targets = {name: local_part(holder[key]) for name, _, holder, key in slots if holder[key] is not None}
    with safe_open(rescue.path, "pt") as file, torch.no_grad():
        saved = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - no mapping; and views of the file
        saved |= {alias: saved[name] for alias, name in rescue.aliases.items()}
        _check_model(rescue, saved, targets)
        if optimizer is not None:
            _check_optimizer(rescue, optimizer)
            _load_optimizer(rescue, saved, optimizer)
        for name, target in targets.items():
            if name in saved:
                target.copy_(saved[name])
