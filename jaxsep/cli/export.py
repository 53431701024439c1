"""Print a run as JSON Lines: a question a line, with its answers, clusters and entropy."""

from absl import flags

import jaxsep
from jaxsep.cli.flags import define_run
from jaxsep.cli.process import print_records

_FIELDS = (
    "id",
    "task",
    "question",
    "answers",
    "prompt",
    "answer",
    "samples",
    "cluster_ids",
    "semantic_entropy",
    "correct",
)

define_flags = define_run


def main(values: flags.FlagValues) -> None:
    rows = jaxsep.open_run(values.run).rows
    print_records({field: getattr(row, field) for field in _FIELDS} for row in rows)
