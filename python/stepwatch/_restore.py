"""`restore`. It imports PyTorch only when it is called."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from stepwatch import _init, _native
from stepwatch._errors import InvalidArgument

_TRUSTS = ("clean", "unknown", "suspect", "torn")


def restore(
    run_dir: str | os.PathLike[str],
    model: Any,
    optimizer: Any = None,
    *,
    trust: str | Iterable[str] = (),
    rank: int | None = None,
) -> int:
    """Loads the run's newest rescue into a PyTorch model and its optimizer, and gives the last step that it includes.

    It takes only a `clean` rescue, unless `trust` names more: "unknown", "suspect", "torn", or "any". Without a rescue
    it raises NoRescue. The run goes on from that step, whether `init` comes before or after this call.
    docs/rescue.md has the rest.
    """
    from pathlib import Path  # noqa: PLC0415

    import torch  # noqa: PLC0415

    from stepwatch import _guard, _load, _rescues, _state  # noqa: PLC0415

    trusted = {"clean", *([trust] if isinstance(trust, str) else trust)}
    if unknown := trusted - {"any", *_TRUSTS}:
        raise InvalidArgument(f"trust {unknown.pop()!r} is unknown; use {', '.join(_TRUSTS)} or any")
    if rank is None:
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank = torch.distributed.get_rank() if joined else _native.launcher_rank()
    inner = _state.layers_of(model)[-1]
    rescue = _rescues.find(Path(run_dir), rank, _TRUSTS if "any" in trusted else trusted)
    _load.load(rescue, inner, _state.unwrap_optimizer(optimizer))
    _guard.restored_steps[inner] = rescue.step
    _init.go_on_from(inner, rescue.step)
    return rescue.step
