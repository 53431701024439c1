"""Print question files as jaxsep reads them, without loading a model."""

import dataclasses

from absl import flags

from jaxsep.cli.flags import define_data, tasks_of
from jaxsep.cli.process import print_records


def define_flags(values: flags.FlagValues) -> None:
    define_data(values, None)


def main(values: flags.FlagValues) -> None:
    tasks = tasks_of(values)
    print_records(dataclasses.asdict(question) for task in tasks for question in task.questions)
