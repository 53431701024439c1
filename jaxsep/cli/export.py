"""Print a run as JSON Lines: a question a line, with its answers, clusters and entropy."""

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run
from jaxsep.cli.process import print_records
lazy from jaxsep.runs.records import as_record

define_flags = define_run


def main(values: flags.FlagValues) -> None:
    run = jaxsep.open_run(values.run)
    print_records(as_record(row, run.by_sentence) for row in run.rows)
