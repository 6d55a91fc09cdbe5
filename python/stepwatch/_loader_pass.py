"""`Split.start(loader)`: follows the calls of `log` through a loader's batches, and leaves its sampler's padding out.

It counts calls and never touches the loader, so the loop may read ahead, and gets the batches that it always did.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from stepwatch import _samplers
from stepwatch._errors import InvalidArgument
from stepwatch._samplers import Padded

if TYPE_CHECKING:
    from stepwatch import _native
    from stepwatch._run import Split

_NOT_OF_ROWS = ("lr", "learning_rate")


class LoaderPass:
    """While it is open, it stands in for the split's `log`. A value's Nth call is of the loader's Nth batch."""

    def __init__(self, split: Split, connection: _native.Connection, loader: Any) -> None:
        loader = _samplers.unwrapped(loader)
        batches = _samplers.length_of(loader)
        if batches is None:
            raise InvalidArgument(
                f"start takes a loader that has a length, or a count of items, not {type(loader).__name__}"
            )
        self._split, self._connection, self._batches = split, connection, batches
        self._padding = _samplers.padding_of(loader)
        self._calls: Counter[str] = Counter()
        self._cut_by_loop: int | None = None  # the index of a batch
        self._log = split.log
        split.log = self._log_batch

    @property
    def logged(self) -> int:
        return max(self._calls.values(), default=0)

    def real_rows(self) -> int | None:
        padded = self._padded(self.logged)
        if padded is None or not padded.real:  # a batch of nothing but padding is left out whatever the loop does
            return None
        self._cut_by_loop = self.logged
        return padded.real

    def close(self) -> None:
        self._split.log = self._log

    def mark_unless_whole(self) -> None:
        if self.logged != self._batches:
            reason = f"the loader has {self._batches} batches, and the loop logged {self.logged}"
            self._connection.mark_incomplete(self._split.name, None, reason, False)

    def _padded(self, index: int) -> Padded | None:
        return self._padding(index) if index < self._batches else None

    def _log_batch(
        self,
        values: Mapping[str, Any] | None = None,
        /,
        *,
        step: int | None = None,
        epoch: int | None = None,
        weight: Any = None,
        **named: Any,
    ) -> None:
        if self._split.log != self._log_batch:  # the loop has kept this function
            return self._split.log(values, step=step, epoch=epoch, weight=weight, **named)
        # Several calls of one batch may each bring the target.
        names = [name for name in (*(values or ()), *named) if name != "target" and name not in _NOT_OF_ROWS]
        index = max((self._calls[name] for name in names), default=None)
        if index is not None and (padded := self._padded(index)) is not None:
            values, named = self._real_part(dict(_flattened({**(values or {}), **named})), weight, index, padded), {}
            weight = weight if padded.real != 0 else None
        self._log(values, step=step, epoch=epoch, weight=weight, **named)
        for name in names:
            self._calls[name] += 1
        return None

    def _real_part(self, values: Mapping[str, Any], weight: Any, index: int, padded: Padded) -> Mapping[str, Any]:
        from stepwatch import _batch_rows, _real_rows  # noqa: PLC0415 - they import PyTorch, as a padding sampler has

        if padded.real == 0:
            return {name: value for name, value in values.items() if name in _NOT_OF_ROWS}
        inexact: list[str | None] = []
        if index != self._cut_by_loop:
            values, inexact = _real_rows.without_padding(values, None, padded, -100, is_weighted=weight is not None)
        elif _batch_rows.rows_in(values) == padded.size:  # it was not cut after all, or it was cut and then flattened
            inexact = [None]
        for name in inexact:
            if name not in _NOT_OF_ROWS:
                self._connection.mark_incomplete(self._split.name, name, _samplers.REASON, True)
        return values


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield f"{prefix}{name}", value
