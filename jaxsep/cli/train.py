"""Fit and evaluate the probes of a labelled run, and store its detector."""

import sys
from typing import TYPE_CHECKING

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run
from jaxsep.cli.process import print_records
from jaxsep.report import table

if TYPE_CHECKING:
    from jaxsep.runs.folder import Run

define_flags = define_run


def train_and_print(run: "Run") -> None:
    from jaxsep.runs.train import train

    results = train(run)
    if not sys.stdout.isatty():  # at a terminal, the table says the same
        print_records(results["methods"])
    print(f"\n{table.as_text(results)}\n", file=sys.stderr)


def main(values: flags.FlagValues) -> None:
    train_and_print(jaxsep.open_run(values.run))
