"""Timing a command in a process of its own, so that its memory and threads are its own too."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str

    @property
    def result(self) -> Any:
        return json.loads(self.output)


def measure(
    module: str, *flags: str, given: str = "", python: str = sys.executable, **variables: str
) -> Measured:
    """Runs `python -m module flags`, with `given` on its standard input."""
    with tempfile.NamedTemporaryFile("r") as usage:
        # By way of a small process: a child's peak memory is never less than its parent's.
        command = [sys.executable, __file__, usage.name, python, "-m", module, *flags]
        options: Any = {"input": given, "stdout": subprocess.PIPE, "env": os.environ | variables}
        output = subprocess.run(command, check=True, text=True, **options).stdout
        seconds, peak = json.load(usage)
        return Measured(seconds, peak, output)


if __name__ == "__main__":
    start = time.perf_counter()
    status = subprocess.call(sys.argv[2:])
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    unit = 1 if sys.platform == "darwin" else 1024
    with open(sys.argv[1], "w") as file:
        json.dump([time.perf_counter() - start, peak * unit], file)
    sys.exit(status)
