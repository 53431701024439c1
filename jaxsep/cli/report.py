"""Write a trained run's report, RUN/report.html, and its figures."""

import sys
from typing import TYPE_CHECKING

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run

if TYPE_CHECKING:
    from jaxsep.runs.folder import Run

define_flags = define_run


def write_and_print(run: "Run") -> None:
    from jaxsep.report.page import write_report

    print(f"Report: {write_report(run)}", file=sys.stderr)


def main(values: flags.FlagValues) -> None:
    write_and_print(jaxsep.open_run(values.run))
