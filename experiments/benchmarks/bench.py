"""What the comparisons share: their inputs, the processes that they start, and a table's line."""

import dataclasses
import functools
import json
import shutil
import subprocess
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.processes import Measured, measure

# For each driver that needs an environment of its own. All get the tests' PyTorch.
REQUIREMENTS = {
    "polygraph": ["torch==2.13.0", "lm-polygraph==0.7.0"],
    "uqlm_entropy": ["torch==2.13.0", "uqlm==0.6.7", "pyarrow<21"],
    "llama_cpp": ["gguf", "ml-dtypes", "safetensors"],
}

PEERS_RULE = "--clustering=entailment"  # so that both sides do the same work


class Side(NamedTuple):
    name: str
    seconds: float
    peak_bytes: int | None = None


class Line(NamedTuple):
    work: str
    ours: Side
    theirs: Side | None
    target: float | None
    remark: str = ""


class Labelled(NamedTuple):
    side: Side  # for a question
    folder: Path
    rows: list[dict[str, Any]]  # as exported


@dataclasses.dataclass(frozen=True)
class Bench:
    model: str
    larger_model: str
    nli: str
    data: str
    passages: str
    folder: Path  # kept: the peers' environments, and compiled programs
    scratch: Path
    scale: float

    def sized(self, count: int, least: int = 1) -> int:
        return max(round(count * self.scale), least)

    def command(self, *arguments: str) -> Measured:
        """A whole `jaxsep` process."""
        return measure("jaxsep", *arguments, **self._variables)

    def python(self, function: str, **arguments: Any) -> Measured:
        side, given = "experiments.benchmarks.jaxsep_side", json.dumps(arguments)
        return measure(side, function, given=given, **self._variables)

    def peer(self, driver: str, function: str, **arguments: Any) -> Measured:
        python = self._environment(driver) if driver in REQUIREMENTS else sys.executable
        given = json.dumps(arguments)
        return measure(f"third_party.{driver}", function, given=given, python=python)

    def warm(self, work: Callable[[], Measured]) -> Measured:
        """With a warm compilation cache: if it had to compile, it is run again."""
        for _attempt in range(2):
            before = set(self.folder.glob("xla/*-cache"))
            run = work()
            if set(self.folder.glob("xla/*-cache")) == before:
                return run
            print(f"With compiling, that took {run.seconds:.0f} s.", file=sys.stderr)
        raise RuntimeError("A second start compiled something.")

    def label(self, count: int, *flags: str, may_compile: bool = False) -> Labelled:
        out = self.scratch / uuid.uuid4().hex
        job = [
            f"--model={self.model}",
            f"--nli={self.nli}",
            f"--data={self.data}",
            PEERS_RULE,
            *flags,
        ]

        def work() -> Measured:
            shutil.rmtree(out, ignore_errors=True)
            return self.command(
                "label", *job, f"--limit={count}", "--dtype=float32", f"--out={out}"
            )

        run = work() if may_compile else self.warm(work)
        rows = list(map(json.loads, self.command("export", f"--run={out}").output.splitlines()))
        return Labelled(Side("", run.seconds / len(rows), run.peak_bytes), out, rows)

    @functools.cached_property
    def workload(self) -> Labelled:
        return self.label(self.sized(256, 50))

    @functools.cached_property
    def _variables(self) -> dict[str, Any]:
        return {
            "JAX_COMPILATION_CACHE_DIR": str(self.folder / "xla"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }

    def _environment(self, driver: str) -> str:
        python, done = (self.folder / driver / name for name in ("bin/python", "installed"))
        if not done.exists():
            subprocess.run([sys.executable, "-m", "venv", self.folder / driver], check=True)
            install = [str(python), "-m", "pip", "install", *REQUIREMENTS[driver]]
            subprocess.run(install, check=True, stdout=sys.stderr)
            done.touch()
        return str(python)


def side(name: str, run: Measured, field: str = "seconds") -> Side:
    return Side(name, run.result[field], run.peak_bytes)
