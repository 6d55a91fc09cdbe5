"""The calls that a generated loop is made of. Each prints as the line of Python that would make it."""

from dataclasses import dataclass, field

CLASSES = 3


def given(**arguments):
    return {name: value for name, value in arguments.items() if value is not None}


def as_arguments(**arguments):
    return ", ".join(f"{name}={value!r}" for name, value in given(**arguments).items())


@dataclass
class Batch:
    """What one rank logs in one call. A target of CLASSES or more fails `accuracy`."""

    scalars: dict
    pred: list | None = None
    target: list | None = None
    weight: float | None = None


@dataclass
class Init:
    client: str  # "python" or "socket"
    ranks: int
    settings: dict
    resume: dict | None = None

    def __str__(self):
        arguments = as_arguments(**self.settings, resume=self.resume, world_size=self.ranks if self.ranks > 1 else None)
        return f"run = init({arguments})  # {self.client}"


@dataclass
class Start:
    split: str
    epoch: int | None = None
    items: dict = field(default_factory=dict)  # by rank

    def __str__(self):
        items = self.items[0] if self.items.keys() == {0} else self.items or None
        return f"run.{self.split}.start({as_arguments(epoch=self.epoch, items=items)})"


@dataclass
class Log:
    split: str
    batches: dict  # by rank
    step: int | None = None
    epoch: int | None = None
    is_result: bool = False  # made with `run.log`
    is_refused: bool = False  # has a scalar that is text, which the socket refuses

    def __str__(self):
        lines = []
        for rank, batch in self.batches.items():
            scalars = batch.scalars | ({"note": "text"} if self.is_refused else {})
            rest = {"pred": batch.pred, "target": batch.target, "weight": batch.weight}
            rest |= {"step": self.step, "epoch": self.epoch}
            if self.is_result:
                named = {f"{self.split}/{name}": value for name, value in scalars.items()}
                line = f"run.log({', '.join(filter(None, [repr(named), as_arguments(**rest)]))})"
            else:
                line = f"run.{self.split}.log({as_arguments(**scalars, **rest)})"
            lines.append(line + (f"  # rank {rank}" if rank else ""))
        return "\n".join(lines)


@dataclass
class End:
    split: str
    step: int | None = None

    def __str__(self):
        return f"run.{self.split}.end({as_arguments(step=self.step)})"


@dataclass
class LoseRank:
    rank: int

    def __str__(self):
        return f"# the connection of rank {self.rank} closes"


@dataclass
class Leave:
    how: str  # "finish", "exception", "interrupt" or "close"

    def __str__(self):
        lines = {"finish": "run.finish()", "exception": "raise RuntimeError", "interrupt": "raise KeyboardInterrupt"}
        return lines.get(self.how, "# every connection closes") + "\n"
