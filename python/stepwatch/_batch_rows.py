"""Counts and cuts the rows of a batch, however it is nested. It reads shapes only, so it never waits for the GPU."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from stepwatch._samplers import Padded


class UnknownLayout(Exception):
    """The batch does not show which of its parts belong to which sample."""


def _shape_of(part: Any) -> tuple[int, ...]:
    shape = getattr(part, "shape", None)
    return tuple(shape) if isinstance(shape, tuple) else ()


def _is_record(part: Any) -> bool:
    return dataclasses.is_dataclass(part) and not isinstance(part, type)


def _shapes_in(batch: Any) -> Iterator[tuple[int, ...]]:
    """Those of the tensors with axes. A list of strings has one axis."""
    if shape := _shape_of(batch):
        yield shape
    elif isinstance(batch, Mapping):
        yield from _shapes_in(list(batch.values()))
    elif _is_record(batch):
        yield from _shapes_in([getattr(batch, field.name) for field in dataclasses.fields(batch)])
    elif isinstance(batch, list | tuple):
        for part in batch:
            if isinstance(part, list | tuple) and part and isinstance(part[0], str):
                yield (len(part),)
            else:
                yield from _shapes_in(part)


def rows_in(batch: Any) -> int | None:
    return next((shape[0] for shape in _shapes_in([batch])), None)


def real_rows_logged(logged: Any, batch: Any, padded: Padded) -> int | None:
    """How many rows of the logged tensors are those of real samples. None if their shapes do not show it."""
    lengths = {shape[0] for shape in _shapes_in(logged) if math.prod(shape) != 1}
    if padded.real is None or lengths <= {padded.size}:
        return padded.real
    # A flattened tensor has a row for each position of a sample, or for all but one if its targets are shifted.
    shapes = [shape for shape in _shapes_in(batch) if len(shape) > 1 and shape[0] == padded.size]
    positions = {count for shape in shapes for count in (shape[1], shape[1] - 1, math.prod(shape[1:]))}
    return next((padded.real * count for count in positions if lengths == {padded.size * count}), None)


def first_samples(batch: Any, count: int, size: int, *, default_collate: bool) -> Any:
    """A batch like `batch`, with the first `count` of its `size` samples. Raises UnknownLayout."""

    def cut(part: Any) -> Any:
        if shape := _shape_of(part):
            if shape[0] != size:
                raise UnknownLayout
            return part[:count]
        if isinstance(part, Mapping):
            return _with_items(part, {name: cut(value) for name, value in part.items()})
        if _is_record(part):
            result = copy.copy(part)
            for field in dataclasses.fields(part):
                object.__setattr__(result, field.name, cut(getattr(part, field.name)))
            return result
        if isinstance(part, tuple) and hasattr(part, "_fields"):
            return type(part)(*map(cut, part))
        if isinstance(part, list | tuple):
            return part[:count] if lists_samples(part) else type(part)(map(cut, part))
        if part is not batch and _is_single(part):
            return part
        raise UnknownLayout

    def lists_samples(parts: list[Any] | tuple[Any, ...]) -> bool:
        """Whether it has an item for each sample. Otherwise each item is a field of all samples."""
        if all(map(_is_single, parts)):
            if len(parts) != size:
                raise UnknownLayout
            return True
        if len(parts) != size or default_collate or (parts is batch and isinstance(parts, tuple)):
            return False
        try:
            for part in parts:
                cut(part)
        except UnknownLayout:
            return True
        raise UnknownLayout  # it can be read both ways

    return cut(batch)


def _is_single(part: Any) -> bool:
    return part is None or isinstance(part, str | bytes | int | float) or getattr(part, "shape", None) == ()


def _with_items(mapping: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if not isinstance(mapping, MutableMapping):
        return items
    result = copy.copy(mapping)
    for name, value in items.items():
        result[name] = value
    return result
