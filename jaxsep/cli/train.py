"""Fit and evaluate the probes of a labelled run, and store its detector."""

import sys
from typing import Any

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_hosts, define_run, define_scores, keywords_of
from jaxsep.cli.process import print_records
lazy from jaxsep import hosts
lazy from jaxsep.runs.folder import Run


def define_flags(values: flags.FlagValues) -> None:
    define_run(values)
    flags.DEFINE_string(
        "tap", None, "Which stored activations. By default the run's first.", values
    )
    define_scores(values, "all that the run holds")
    define_training(values)
    define_hosts(values)


def define_training(values: flags.FlagValues) -> None:
    about = "Which detector to store: jaxsep's own, or the paper's probe."
    flags.DEFINE_enum("form", "default", ["default", "paper"], about, values)
    about = "Run the paper's studies, task by task. By default, for several tasks of whole answers."
    flags.DEFINE_boolean("studies", None, about, values)


def train_and_print(run: Run, **options: Any) -> None:
    results = jaxsep.train(run, **options)
    if not hosts.is_first():
        return
    if not sys.stdout.isatty():  # at a terminal, the table says the same
        print_records(results)
    print(f"\n{results}\n", file=sys.stderr)


def main(values: flags.FlagValues) -> None:
    options = keywords_of(values, ("tap", "scores", "studies", "form"))
    train_and_print(jaxsep.open_run(values.run), **options)
