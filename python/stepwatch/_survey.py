"""Shows the native guard where the training state is now. It runs twice a step, and keeps no tensor between calls."""

from __future__ import annotations

import enum
import json
import numbers
from typing import Any

import torch

from stepwatch import _native
from stepwatch._state import is_a, local_part, model_slots, optimizer_slots, parameters_of
from stepwatch._tensors import has_own_elements

_SHARDED = "the state is sharded, and one rank's marks do not speak for the others"


class Moment(enum.IntEnum):
    """As the native code numbers them."""

    BETWEEN_UPDATES = 0
    BEFORE_UPDATE = 1
    AFTER_UPDATE = 2


def _number(value: Any) -> float:
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    raise TypeError


_encode = json.JSONEncoder(default=_number, check_circular=False).encode


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, numbers.Real | str)


class Survey:
    """Listing the values is quick, and naming them is not, so they are named again only when the list changes."""

    def __init__(self, native: _native.Guard, *, replicated: bool) -> None:
        self._native = native
        self._replicated = replicated
        self._lister = _native.Lister()
        self._shards: list[int] = []
        self._plain: dict[str, int] = {}
        self._facts: dict[str, Any] = {}
        self._doubt = ""

    def look(self, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None, moment: Moment) -> None:
        more = [*optimizer.state.values(), *optimizer.param_groups] if optimizer else []
        values, new_holders = self._lister.list(model, more)
        if new_holders is not None:
            lister, self._lister = self._lister, _native.Lister()  # so that if naming fails, it is tried again
            self._name(model, optimizer, new_holders)
            self._lister = lister
        for position in self._shards:
            values[position] = local_part(values[position])
        try:
            plain = {name: values[position] for name, position in self._plain.items()}
            host_values = _encode({"values": plain, **self._facts})
        except TypeError:  # a list has gained something that is no number
            self._lister = _native.Lister()
            return self.look(model, optimizer, moment)
        self._native.look(values, moment, host_values, self._doubt)

    def _name(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer | None, holders: list[dict[Any, Any]]
    ) -> None:
        places = ((id(holder), key) for holder in holders for key in dict.keys(holder))
        positions = {place: position for position, place in enumerate(places)}
        labels = []
        self._shards, self._plain = [], {}
        doubts = []
        for name, part, holder, key in (*model_slots(model), *(optimizer_slots(optimizer) if optimizer else ())):
            position, value = positions[id(holder), key], holder[key]
            if is_a(value, "DTensor"):
                self._shards.append(position)
                value = local_part(value)
            if isinstance(value, torch.Tensor) and has_own_elements(type(value)):
                labels.append((position, name, int(part)))
            elif not _is_plain(value):
                doubts.append(f"{name} is not saved: it is a {type(value).__name__}")
            elif name.startswith("optimizer."):
                self._plain[name] = position

        sharded = self._shards or is_a(optimizer, "ZeroRedundancyOptimizer")
        if sharded or any(is_a(module, "FullyShardedDataParallel") for module in model.modules()):
            doubts.append(_SHARDED)
        self._facts = {"replicated": self._replicated and _SHARDED not in doubts}
        if optimizer is None:
            doubts.append("guard was given no optimizer, so no marks say when the weights are updated")
        else:
            known = set(map(id, model.parameters()))
            if not all(id(parameter) in known for parameter in parameters_of(optimizer)):
                doubts.append("the optimizer has parameters that are not the model's, and those are not saved")
            self._facts["optimizer"] = type(optimizer).__name__
            self._facts["group_sizes"] = [len(group["params"]) for group in optimizer.param_groups]
        self._doubt = doubts[-1] if doubts else ""
        self._native.label(labels)
