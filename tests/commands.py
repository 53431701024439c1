"""Running `jaxsep` in this process."""

import contextlib
import dataclasses
import io
import json
import runpy
import sys
from typing import NamedTuple

import numpy as np

import jaxsep
from jaxsep.cli.main import main
from jaxsep.storage import Storage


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


def rewritten(source, folder, change):
    """A copy of a run with `change` applied to each row."""
    run = jaxsep.open_run(source)
    Storage(folder).write_json("manifest.json", run.manifest)
    states = np.stack([np.asarray(run.activations(at)) for at in ("tbg", "slt")], 1)[:, :, None]
    jaxsep.open_run(folder).write_shard(
        [dataclasses.replace(r, **change(r)) for r in run.rows], states
    )
    return folder


def launch(module, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["launcher", *map(str, arguments)])
    monkeypatch.delitem(sys.modules, f"experiments.{module}", raising=False)
    runpy.run_module(f"experiments.{module}", run_name="__main__", alter_sys=True)
