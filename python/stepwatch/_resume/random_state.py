"""The state of Python's, NumPy's and PyTorch's random numbers. All of it lies on the host."""

from __future__ import annotations

import ctypes
import functools
import random
import sys
from collections.abc import Callable
from typing import Any

RandomState = dict[str, Any]

_HEADER = object.__basicsize__  # of any object, with its count of references


def _cuda_generator() -> Any:
    cuda = sys.modules["torch"].cuda
    return cuda.default_generators[cuda.current_device()] if cuda.is_initialized() else None


def _view_of(owner: Any) -> ctypes.Array[ctypes.c_char]:
    return (ctypes.c_char * (type(owner).__basicsize__ - _HEADER)).from_address(id(owner) + _HEADER)


class _Unchanged:
    """Asking Python or NumPy for the state takes long, so it is asked again only once its objects' memory differs."""

    def __init__(self) -> None:
        self._owners: tuple[Any, ...] = ()  # held, so that the views stay valid
        self._views: list[ctypes.Array[ctypes.c_char]] = []
        self._memory: list[bytes] = []
        self._state: Any = None

    def state_of(self, get_state: Callable[[], Any], *owners: Any) -> Any:
        if owners != self._owners:
            self._owners, self._views = owners, list(map(_view_of, owners))
        memory = list(map(bytes, self._views))
        if memory != self._memory:
            self._memory, self._state = memory, get_state()
        return self._state


_of_python, _of_numpy = _Unchanged(), _Unchanged()


def _numpy_state(numpy_random: Any) -> Any:
    shared, get_state = numpy_random.mtrand._rand, functools.partial(numpy_random.get_state, legacy=False)
    holds_its_state = type(shared._bit_generator) is numpy_random.MT19937
    return _of_numpy.state_of(get_state, shared, shared._bit_generator) if holds_its_state else get_state()


def capture() -> RandomState:
    state: RandomState = {"python": _of_python.state_of(random.getstate, random.getstate.__self__)}  # type: ignore[attr-defined]
    if numpy_random := sys.modules.get("numpy.random"):
        state["numpy"] = _numpy_state(numpy_random)
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.default_generator.get_state()
        if (generator := _cuda_generator()) is not None:
            state["cuda"] = generator.get_state()
    return state


def has_moved_since(earlier: RandomState) -> bool:
    """Whether the host's generators have been used."""
    now = capture()
    is_same = now["python"] is earlier["python"] and now.get("numpy") is earlier.get("numpy")
    return not is_same or ("torch" in earlier and not now["torch"].equal(earlier["torch"]))


def put_back(state: RandomState) -> None:
    random.setstate(state["python"])
    if "numpy" in state:
        import numpy  # noqa: PLC0415 - only a trainer that has it has such a state

        numpy.random.set_state(state["numpy"])
    if "torch" in state:
        sys.modules["torch"].set_rng_state(state["torch"])
    if "cuda" in state and (generator := _cuda_generator()) is not None:
        generator.set_state(state["cuda"])
