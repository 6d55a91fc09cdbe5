"""What users see of both callbacks: their arguments and their public members."""

from __future__ import annotations

import collections
import functools
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from stepwatch import _disabled, _init, _options
from stepwatch._errors import InvalidArgument
from stepwatch._frameworks.recorder import RunRecorder, Saving
from stepwatch._resume.schedule import SaveSchedule
from stepwatch._run import Run
from stepwatch._values import Values


def _unless_disabled(hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(hook)
    def call(callback: CallbackBase, *arguments: Any, **keywords: Any) -> Any:
        return None if callback._disabled_run is not None else hook(callback, *arguments, **keywords)

    return call


class CallbackBase:
    """The public side of a callback, besides its framework's hooks."""

    def __init_subclass__(cls) -> None:
        """A user's own hooks run in any mode."""
        super().__init_subclass__()
        for name, hook in list(vars(cls).items()) if cls.__module__.startswith("stepwatch.") else ():
            if name.startswith("on_"):
                setattr(cls, name, _unless_disabled(hook))

    def __init__(
        self,
        run: str | None = None,
        *,
        guard: bool = True,
        reserve: bool = False,
        restore: str | os.PathLike[str] | None = None,
        trust: str | Iterable[str] = (),
        state: Mapping[str, Any] | None = None,
        save_every: int | str | None = None,
        watch: bool | Mapping[str, Any] = False,
        **options: Any,
    ) -> None:
        SaveSchedule(save_every)  # it refuses a wrong one
        constructors = [vars(kind).get("__init__") for kind in type(self).__mro__ if issubclass(kind, CallbackBase)]
        own = [one for one in constructors if one is not None and one.__module__.startswith("stepwatch.")]
        _options.refuse_unknown("stepwatch's callback", options, _options.names_of(_init.init, *own))
        _options.refuse_wrong_types(options)
        self._recorder = RunRecorder(run, guard, reserve, restore, trust, options, Saving(state, save_every))
        self._disabled_run = _init.init(run, **options) if _disabled.is_disabled(options.get("mode")) else None
        if not isinstance(watch, bool | Mapping):
            raise InvalidArgument(f'watch is True, or a mapping such as {{"every": 10}}, and not {watch!r}')
        if watch is not False:
            self._recorder.watch_options = {} if watch is True else dict(watch)
            _options.refuse_unknown("watch", self._recorder.watch_options, ["every", "activations"])

    @property
    def run(self) -> Run | None:
        """The open run, if there is one."""
        return self._disabled_run or self._recorder.run

    @property
    def values(self) -> Mapping[str, Values]:
        """What each split gave when it last ended."""
        return self._recorder.values if self._disabled_run is None else collections.defaultdict(_disabled.no_values)

    def log_media(self, values: Mapping[str, Any]) -> None:
        """Logs texts, images and tables at the trainer's step. It does nothing while no run is open."""
        self._recorder.log_media(values)

    def finish(self) -> None:
        """Ends the run now. Otherwise it ends with the process, or when training starts again."""
        self._recorder.finish()
