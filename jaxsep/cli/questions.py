"""Print question files as jaxsep reads them, without loading a model."""

import dataclasses
from typing import Any

from absl import flags

from jaxsep.cli.flags import define_data, tasks_of
from jaxsep.cli.process import print_records
from jaxsep.data.messages import as_dicts
from jaxsep.data.questions import Question


def define_flags(values: flags.FlagValues) -> None:
    define_data(values, None)


def main(values: flags.FlagValues) -> None:
    tasks = tasks_of(values)
    print_records(_record(question) for task in tasks for question in task.questions)


def _record(question: Question) -> dict[str, Any]:
    record = dataclasses.asdict(question)
    chat = as_dicts(record.pop("messages"))
    return record | chat
