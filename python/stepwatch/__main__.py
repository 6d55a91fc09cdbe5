"""Runs the `stepwatch` executable that came with this package."""

import os
import signal
import sys

from stepwatch._executable import EXECUTABLE


def main() -> None:
    """Replaces this process with the executable."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a trainer would inherit that
        signal.signal(number, signal.SIG_DFL)
    os.execv(EXECUTABLE, ["stepwatch", *sys.argv[1:]])


if __name__ == "__main__":
    main()
