"""Notices writes to the weights outside the optimizer's update, such as an average that is swapped in.

PyTorch counts the writes to each tensor, but not those through `.data`. The sidecar finds those by the `probes`.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch

from stepwatch._torch.layout import StateLayout

_count_of_writes = operator.attrgetter("_version")


def _total_writes(positions: list[int], values: list[Any]) -> int:
    try:
        return sum(map(_count_of_writes, map(values.__getitem__, positions)))
    except RuntimeError:  # a tensor that was made in inference mode has no count
        return sum(values[position]._version for position in positions if not values[position].is_inference())


class TensorVersions(NamedTuple):
    """What shows a write to each of some tensors."""

    positions: dict[str, int]
    counts: list[int]
    addresses: list[int]

    @classmethod
    def of(cls, positions: dict[str, int], values: list[Any]) -> TensorVersions:
        tensors = list(map(values.__getitem__, positions.values()))  # twice as fast as a comprehension
        return cls(positions, list(map(_count_of_writes, tensors)), list(map(torch.Tensor.data_ptr, tensors)))

    def written_since(self, earlier: TensorVersions) -> list[str]:
        if self == earlier:
            return []
        before = earlier.by_name()
        return [name for name, now in self.by_name().items() if before.get(name, now) != now]

    def by_name(self) -> dict[str, tuple[int, int]]:
        return dict(zip(self.positions, zip(self.counts, self.addresses, strict=True), strict=True))


class WeightWrites:
    """A round lasts from one update to the next. Its training passes come last."""

    def __init__(self) -> None:
        self._accepted = self._previous = self._latest = TensorVersions({}, [], [])
        self._before_passes: set[str] = set()  # those that were written in this round before its passes
        self._routine: set[str] = set()  # the same of the round before
        self._in_passes = False
        self._written_in_passes = ""  # one of them, in this round
        self.written_in_last_passes = ""
        self._optimizer: tuple[int, Any] | None = None  # its writes and its groups, as the update left them

    def check(self, layout: StateLayout, values: list[Any], *, updated: bool, accept: bool, trains: bool) -> str:
        """Why the state may not be that of the last update, or nothing.

        With `accept`, training goes on with the weights as they are; with `trains` too, the passes begin.
        """
        weights = layout.weights | layout.uncopied if layout.uncopied else layout.weights
        self._previous, self._latest = self._latest, TensorVersions.of(weights, values)
        optimizer = _total_writes(layout.optimizer_state, values), layout.facts.get("group_sizes")
        if updated:
            self._begin_round()
            self._optimizer = optimizer
        elif accept and not trains:
            self._in_passes, self._optimizer = False, None
        written = [] if updated else self._latest.written_since(self._accepted)
        if written and self._in_passes:
            self._written_in_passes = written[0]
        elif written:
            self._before_passes.update(written)
        if accept:
            self._accepted, self._in_passes, written = self._latest, trains, []
        if self._optimizer not in (None, optimizer):
            return "the optimizer's state was changed outside its update"
        return self._doubt(written)

    def were_all_just_written(self) -> bool:
        """Between the last two checks, as by `load_state_dict`."""
        return len(self._latest.written_since(self._previous)) == len(self._latest.positions)

    def _begin_round(self) -> None:
        self._accepted, self._in_passes = self._latest, False
        self._routine, self._before_passes = self._before_passes, set()
        self.written_in_last_passes, self._written_in_passes = self._written_in_passes, ""

    def _doubt(self, written: list[str]) -> str:
        for name in written:
            if self._in_passes or name not in self._routine:
                return f"{name} was written outside the optimizer's update, as when an average is swapped in"
        if name := self.written_in_last_passes:
            return f"{name} is written outside the optimizer's update, between a forward pass and that update"
        if self._routine and not self._in_passes and (to_come := self._routine - self._before_passes):
            return f"{min(to_come)} is written after every update, and that may not have been done"
        return ""
