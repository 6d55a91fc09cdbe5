"""What the reference model keeps of a run, and how it pools it."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

FALLS, RISES = {"loss"}, {"accuracy", "acc"}
UNDEFINED = float("nan")  # told from a logged NaN by identity


class Point(NamedTuple):
    split: str
    metric: str
    scope: str
    step: int
    epoch: int | None  # None where the docs do not fix it
    rank: int | None
    incomplete: bool
    value: float


class Sample(NamedTuple):
    """One batch's part in one value."""

    value: float
    weight: float
    step: int
    rank: int


@dataclass(eq=False)
class Record:
    """The batches of one step and rank, or of one end."""

    attempt: int
    split: str
    scope: str
    step: int = 0
    rank: int | None = None
    train_step: int = 0
    train_epoch: int = 0
    count: int = 0  # an end's number among those of its split
    is_counted: bool = False  # its epoch is `count`, whatever `train` does later
    samples: dict = field(default_factory=lambda: defaultdict(list))
    sizes: dict = field(default_factory=lambda: defaultdict(Counter))  # by rank: each way to count its items
    stated_items: dict = field(default_factory=dict)
    batches: Counter = field(default_factory=Counter)  # of all ranks, by train step
    stretches: dict = field(default_factory=lambda: defaultdict(Counter))  # the same for each rank
    is_past_a_train_end: bool = False
    may_be_replaced: bool = False  # a later attempt may give its step to another batch
    follows_resumed_epoch: bool = False  # `resume` gave the epoch before any end was counted
    is_cut_short: bool = False
    is_batch: bool = False  # its step is of the split's own count
    may_be_marked: bool = False  # the run cannot know whether it is whole
    is_scored_again: bool = False  # early stopping goes by the later end
    is_late: bool = False  # it scores a checkpoint that the run had already trained past
    causes: dict = field(default_factory=dict)  # why a value is incomplete, by name or under "*"
    undefined: set = field(default_factory=set)  # metrics that no batch fed, shown only for their mark
    replaced: set = field(default_factory=set)
    train_loss: float = 0

    def is_whole(self, name):
        return not self.causes.keys() & {name, "*"}

    def names(self):
        return (self.samples.keys() | self.undefined) - self.replaced


def pool(samples, way):
    values = [sample.value for sample in samples]
    if way == "last":
        return max(reversed(samples), key=lambda sample: (sample.step, -sample.rank)).value
    if any(map(math.isnan, values)):
        return math.nan
    if way != "mean":
        return {"sum": sum, "min": min, "max": max}[way](values)
    if len(set(values)) == 1:
        return values[0]
    return sum(sample.value * sample.weight for sample in samples) / sum(sample.weight for sample in samples)


def was_begun_twice(batches_by_step):
    *earlier, last = batches_by_step.values()
    return 0 < len(earlier) < 3 and last > max(earlier)


def badness(name, value):
    return value if name in FALLS else -value
