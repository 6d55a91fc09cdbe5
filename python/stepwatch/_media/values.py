"""`Text`, `Image` and `Table`. Each copies what it is given, and is encoded later, on another thread."""

from __future__ import annotations

import abc
import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from stepwatch import _native
from stepwatch._errors import InvalidArgument

_LONGEST_TEXT = 100_000
_LONGEST_CELL = 2_000
_MOST_CELLS = 50_000
_LONGEST_TABLE = 4_000_000  # in characters


class Unencoded(NamedTuple):
    suffix: str
    size: int
    """About how many bytes it holds."""
    encode: Callable[[], bytes]


def shortened(text: str, longest: int) -> str:
    """UTF-8 can encode all of it."""
    kept = text[:longest].encode(errors="backslashreplace").decode()
    return kept if len(text) <= longest else f"{kept}<shortened: {len(text) - longest} more characters>"


def _masked(text: str) -> str:
    """By its form alone."""
    return _native.masked_value("text", text)


class Media(abc.ABC):
    def __init__(self, caption: object) -> None:
        self.caption = None if caption is None else shortened(str(caption), _LONGEST_CELL)

    @abc.abstractmethod
    def _unencoded(self) -> Unencoded: ...


class Text(Media):
    """A text for `log`, such as a sample of a language model."""

    def __init__(self, text: str, caption: str | None = None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"Text takes a str, not {type(text).__name__}")
        super().__init__(caption)
        self._text = shortened(text, _LONGEST_TEXT)

    def _unencoded(self) -> Unencoded:
        return Unencoded(".txt", len(self._text), lambda: _masked(self._text).encode())


class Image(Media):
    """An image for `log`: an array or a tensor, a Pillow image, a Matplotlib figure, or the path of a file."""

    def __init__(self, image: Any, caption: str | None = None) -> None:
        from stepwatch._media import images  # noqa: PLC0415 - it imports NumPy and Pillow

        super().__init__(caption)
        self._copy = images.copy_of(image)

    def _unencoded(self) -> Unencoded:
        return self._copy


def _cell(value: Any) -> str | None:
    if isinstance(value, Media):
        raise TypeError(f"a table's cells are numbers and text, not {type(value).__name__}; log it beside the table")
    if value is None or isinstance(value, str):
        return value
    return str(value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "detach") else value)


class Table(Media):
    """A table for `log`: the names of the columns and a list of rows, or a DataFrame, or a list of dicts."""

    def __init__(
        self, columns: Any = None, data: Any = None, *, dataframe: Any = None, caption: str | None = None
    ) -> None:
        super().__init__(caption)
        given: Any = next((one for one in (dataframe, data, columns) if one is not None), ())
        chosen = None if columns is given else columns
        if hasattr(given, "itertuples"):
            frame = given if chosen is None else given[list(chosen)]
            has_labels = frame.index.name is not None or frame.index.dtype.kind not in "iu"
            columns = [frame.index.name or ""] * has_labels + list(frame.columns)
            data = frame.itertuples(index=has_labels, name=None)
        elif isinstance(given, Mapping):
            columns = list(given if chosen is None else chosen)
            data = zip(*(given[name] for name in columns), strict=True)
        elif isinstance(given, list) and given and isinstance(given[0], Mapping):
            columns = list(dict.fromkeys(key for row in given for key in row) if chosen is None else chosen)
            data = ([row.get(key) for key in columns] for row in given)
        if isinstance(columns, str) or not isinstance(columns, Iterable) or not (names := list(map(str, columns))):
            raise TypeError(
                "Table takes the names of its columns and a list of rows, or a DataFrame, or a list of dicts"
            )
        self._columns = [shortened(name, _LONGEST_CELL) for name in names]
        self._rows: list[list[str | None]] = []
        rows = iter(() if data is None else data)
        self._left_out = 0
        for row in itertools.islice(rows, _MOST_CELLS // len(names)):
            self.add_data(*([row] if isinstance(row, str) or not isinstance(row, Iterable) else row))
        self._left_out += sum(1 for _ in rows)

    def add_data(self, *row: Any) -> None:
        """Adds one row."""
        if len(row) != len(self._columns):
            raise InvalidArgument(f"the table has {len(self._columns)} columns, and this row has {len(row)} cells")
        if (len(self._rows) + 1) * len(row) > _MOST_CELLS:
            self._left_out += 1
        else:
            self._rows.append(list(map(_cell, row)))

    def _unencoded(self) -> Unencoded:
        rows, left_out = list(self._rows), self._left_out

        def stored(row: Iterable[str | None]) -> list[str | None]:
            pairs = zip(self._columns, row, strict=True)
            return [cell and _native.masked_value(name, shortened(cell, _LONGEST_CELL)) for name, cell in pairs]

        def encode() -> bytes:
            lengths = itertools.accumulate(sum(min(len(cell or ""), _LONGEST_CELL) for cell in row) for row in rows)
            kept = [stored(row) for row, length in zip(rows, lengths, strict=True) if length <= _LONGEST_TABLE]
            columns = list(map(_masked, self._columns))
            table = {"columns": columns, "rows": kept, "left_out": left_out + len(rows) - len(kept)}
            return json.dumps(table, ensure_ascii=False).encode()

        return Unencoded(".json", 64 * len(rows) * len(self._columns), encode)
