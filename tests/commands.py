"""Running `jaxsep` in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np

import jaxsep
from jaxsep.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


def attempt(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def succeed(*arguments):
    outcome = attempt(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def refusal(*arguments):
    """The one line that the command fails with."""
    outcome = attempt(*arguments)
    assert (outcome.status > 0, outcome.out, outcome.err.count("\n")) == (True, "", 1), outcome
    return outcome.err


def small_job(model, nli):
    return [
        "--model",
        model,
        "--nli",
        nli,
        "--limit=60",
        "--num_samples=4",
        "--max_new_tokens=6",
        "--dtype=float32",
    ]


def assert_same_run(found, expected):
    assert succeed("export", "--run", found).records == succeed("export", "--run", expected).records
    for position in ("tbg", "slt"):
        states = (
            np.asarray(jaxsep.open_run(run).activations(position)) for run in (found, expected)
        )
        np.testing.assert_allclose(*states, atol=5e-4)
