"""Figure 5: the probe's response to a context in the prompt."""

import sys
from typing import Any

from absl import flags

import jaxsep
from experiments.studies.launcher import Launcher
from jaxsep.cli.flags import define_required
from jaxsep.cli.main import launch


def define_flags(values: flags.FlagValues) -> None:
    define_required(values, "context_run", "Some of the same questions, labelled with --context.")


def tables(bench: Any, values: flags.FlagValues) -> dict:
    from jaxsep.studies.context import context

    return context(bench, jaxsep.open_run(values.context_run))


if __name__ == "__main__":
    launcher = Launcher(__doc__, tables, define_flags)
    launch("python -m experiments.studies.context", launcher, sys.argv[1:])
