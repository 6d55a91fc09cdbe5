"""Copies of the model's small buffers, which are rescued in their place.

A forward pass changes buffers such as batch-norm statistics, so at a fault they are no longer those of the last update.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

_MOST_BYTES_EACH = 1 << 20
_MOST_BYTES = 16 << 20
_STATISTICS = (".running_mean", ".running_var")  # PyTorch does not count a norm's writes to them
_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_DTYPES = frozenset((*_FLOATS, torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool))


def _can_be_copied(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
    return is_plain and not tensor.is_inference() and tensor.dtype in _DTYPES and tensor.nbytes > 0


def choose_copied(buffers: dict[str, torch.Tensor]) -> set[str]:
    """All running statistics. Of the others, the smallest first, as far as there is room."""
    sizes = {name: tensor.nbytes for name, tensor in buffers.items() if _can_be_copied(tensor)}
    chosen, room = {name for name in sizes if name.endswith(_STATISTICS)}, _MOST_BYTES
    for size, name in sorted((sizes[name], name) for name in sizes.keys() - chosen):
        if size <= _MOST_BYTES_EACH and (room := room - size) >= 0:
            chosen.add(name)
    return chosen


def _is_alike(one: torch.Tensor, other: torch.Tensor) -> bool:
    return (one.shape, one.dtype, one.device) == (other.shape, other.dtype, other.device)


class _Group(NamedTuple):
    """PyTorch copies the buffers of one device and dtype in one launch."""

    indices: list[int]  # among all the buffers
    copies: list[torch.Tensor]


def _is_being_recorded(buffers: Iterable[torch.Tensor]) -> bool:
    """A graph's replay would write to copies that may have been freed by then."""
    on_gpu = any(buffer.is_cuda for buffer in buffers)
    return torch._C._is_tracing() or (on_gpu and torch.cuda.is_current_stream_capturing())


class BufferCopies:
    def __init__(self) -> None:
        self._copies: dict[str, torch.Tensor] = {}
        self._followed: tuple[list[str], list[int]] = [], []  # the buffers' names and addresses
        self._groups: list[_Group] = []

    def substitute(self, positions: dict[str, int], values: list[Any], *, renew: bool) -> None:
        """Puts the copies in the buffers' places. With `renew`, they are first brought up to date."""
        buffers = list(map(values.__getitem__, positions.values()))
        found = list(positions), list(map(torch.Tensor.data_ptr, buffers))
        if found != self._followed and not _is_being_recorded(buffers):
            self._follow(dict(zip(positions, buffers, strict=True)))
            self._followed = found
        if (
            renew
            and buffers
            and found == self._followed
            and not _is_being_recorded(group.copies[0] for group in self._groups)
        ):
            with torch.inference_mode(False), torch.no_grad():
                for indices, copies in self._groups:
                    torch._foreach_copy_(copies, list(map(buffers.__getitem__, indices)))
        for position, copy in zip(positions.values(), map(self._copies.get, positions, buffers), strict=True):
            values[position] = copy

    def _follow(self, buffers: dict[str, torch.Tensor]) -> None:
        """A buffer that has only been given new memory keeps its copy."""
        kept = {name: copy for name, copy in self._copies.items() if name in buffers and _is_alike(copy, buffers[name])}
        with torch.inference_mode(False), torch.no_grad():
            self._copies = kept | {
                name: torch.empty_like(one).copy_(one) for name, one in buffers.items() if name not in kept
            }
        groups: dict[tuple[torch.device, torch.dtype], _Group] = {}
        for index, (name, buffer) in enumerate(buffers.items()):
            group = groups.setdefault((buffer.device, buffer.dtype), _Group([], []))
            group.indices.append(index)
            group.copies.append(self._copies[name])
        self._groups = list(groups.values())
