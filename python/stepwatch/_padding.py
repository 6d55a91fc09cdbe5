"""`Split.batches`: a loop over a loader that leaves its sampler's padding out, and is marked if it breaks off."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from stepwatch import _batch_rows, _samplers
from stepwatch._samplers import Padded

if TYPE_CHECKING:
    from stepwatch import _native
    from stepwatch._run import Split

_open_passes: dict[tuple[int, str], _Pass] = {}
"""By connection and split."""


def batches(split: Split, connection: _native.Connection, loader: Iterable[Any]) -> Batches:
    return Batches(split, connection, loader)


class Batches:
    """Each loop over it is one pass over the loader.

    The loop owns the generator, so a `break` closes it even if a progress bar still holds this object.
    """

    def __init__(self, split: Split, connection: _native.Connection, loader: Iterable[Any]) -> None:
        self._split, self._connection, self._loader = split, connection, loader
        self._begun_by_next: Iterator[Any] | None = None

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun_by_next = self._begun_by_next, None
        return begun or _Pass(self._split, self._connection, self._loader).run()

    def __next__(self) -> Any:
        self._begun_by_next = iter(self)
        return next(self._begun_by_next)


class _Pass:
    """A generator that is kept after its loop broke off is closed at no particular time, perhaps in a later epoch.

    So while the pass is open, it stands in for the split's `start` and `end`, and settles itself before either.
    """

    def __init__(self, split: Split, connection: _native.Connection, loader: Iterable[Any]) -> None:
        self._split, self._connection, self._loader = split, connection, loader
        self._key = (id(connection), split.name)
        self._length = _samplers.length_of(loader)
        self._given = 0
        self._last_is_logged = False

    def run(self) -> Iterator[Any]:
        padding = _samplers.padding_of(_samplers.unwrapped(self._loader))
        self._split.start()
        self._open()
        try:
            for index, batch in enumerate(self._loader):
                self._given = index + 1
                yield self._prepare(batch, padding(index))
                if not self._is_open:  # the loop has ended or started the split, and goes on
                    if self._given == self._length:
                        continue
                    self._open()
                    if self._can_be_partial:
                        self._mark("the split began in the middle of the loop over its batches")
                self._stop_cutting()
        except BaseException:  # GeneratorExit, if the loop was left
            self._mark_if_early()
            raise
        finally:
            self._close()

    @property
    def _is_open(self) -> bool:
        return _open_passes.get(self._key) is self

    def _open(self) -> None:
        if (other := _open_passes.get(self._key)) is not None:
            other._close()
        _open_passes[self._key] = self
        self._log = self._split.log
        vars(self._split).update(start=self._start, end=self._end)

    def _close(self) -> None:
        if self._is_open:
            self._stop_cutting()
            del _open_passes[self._key], vars(self._split)["start"], vars(self._split)["end"]

    def _start(self, *arguments: Any, **options: Any) -> None:
        self._close()
        self._split.start(*arguments, **options)

    def _end(self, *arguments: Any, **options: Any) -> Any:
        if self._can_be_partial:
            self._mark_if_early()
        self._close()
        return self._split.end(*arguments, **options)

    @property
    def _can_be_partial(self) -> bool:
        """A loop that trains on a stream has the epochs that it ends."""
        return self._length is not None or self._split.name != "train"

    def _mark(self, reason: str) -> None:
        self._connection.mark_incomplete(self._split.name, None, reason, False)

    def _mark_if_early(self) -> None:
        if self._is_open and not (self._given == self._length and self._last_is_logged):
            of = "" if self._length is None else f" of {self._length}"
            self._mark(f"the loop was left at batch {self._given}{of}")

    def _prepare(self, batch: Any, padded: Padded | None) -> Any:
        if padded is not None and padded.real and self._split.name != "train":
            collate = getattr(_samplers.unwrapped(self._loader), "collate_fn", None)
            by_default = getattr(collate, "__name__", None) == "default_collate"
            try:
                batch = _batch_rows.first_samples(batch, padded.real, padded.size, default_collate=by_default)
                padded = None
            except _batch_rows.UnknownLayout:
                pass  # it is handed over whole, as in training
        if padded is not None:
            self._keep(padded.real)
        if padded is not None or self._given == self._length:
            self._watch_log(batch, padded)
        return batch

    def _watch_log(self, batch: Any, padded: Padded | None) -> None:
        def log(values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
            if self._split.log is log:  # the loop may keep this function for later
                self._last_is_logged = self._given == self._length
                if padded is not None and padded.real:
                    self._keep(_batch_rows.real_rows_logged([values, named], batch, padded))
            return self._log(values, **named)

        self._split.log = log

    def _keep(self, rows: int | None) -> None:
        """None if it is not known which rows are repeated."""
        self._connection.keep_rows(self._split.name, rows)
        if rows is None:
            self._connection.mark_incomplete(self._split.name, None, _samplers.REASON, True)

    def _stop_cutting(self) -> None:
        if self._split.log is not self._log:
            self._split.log = self._log
            self._connection.keep_rows(self._split.name, None)
