"""Timing a command in a process of its own, so that its memory and threads are its own too."""

import json
import os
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
    command = [python, "-m", module, *flags]
    with tempfile.TemporaryFile("w+") as stdin, tempfile.TemporaryFile("w+") as stdout:
        stdin.write(given)
        stdin.seek(0)
        start = time.perf_counter()
        process = subprocess.Popen(command, stdin=stdin, stdout=stdout, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        stdout.seek(0)
        unit = 1 if sys.platform == "darwin" else 1024
        return Measured(seconds, usage.ru_maxrss * unit, stdout.read())
