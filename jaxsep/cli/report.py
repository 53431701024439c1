"""Write a trained run's report, RUN/report.html, and its figures. It can add scores."""

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run, define_scores
from jaxsep.cli.process import tell
lazy from jaxsep.report.page import REPORT, results_of, write_report
lazy from jaxsep.runs.folder import Run


def define_flags(values: flags.FlagValues) -> None:
    define_run(values)
    define_scores(values, "all that the run holds")


def write_and_print(run: Run) -> None:
    tell(f"Report: {write_report(run)}")


def main(values: flags.FlagValues) -> None:
    results_of(run := jaxsep.open_run(values.run))  # refuses a run that is not trained
    jaxsep.evaluate(run, values.scores)
    tell(f"Report: {run.storage.path / REPORT}")
