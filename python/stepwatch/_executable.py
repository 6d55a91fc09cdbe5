"""Where the package keeps its own release of the `stepwatch` executable."""

import os

EXECUTABLE = os.path.join(os.path.dirname(__file__), "bin", "stepwatch")
