"""A metrics sidecar for training loops. Start with `stepwatch.init`."""

from stepwatch._errors import DevicePoisoned, Error
from stepwatch._init import init
from stepwatch._native import version as __version__
from stepwatch._read import StoredRun, read
from stepwatch._run import Run, Split, Values

__all__ = ["DevicePoisoned", "Error", "Run", "Split", "StoredRun", "Values", "__version__", "init", "read"]
