"""The share of each data set's questions that a detector marks as unfamiliar.

Questions that the detector was trained on are left out.
"""

import sys

import numpy as np
from absl import flags

from experiments.labelled.measuring import print_table
from jaxsep.cli import score
from jaxsep.cli.flags import define_data, tasks_of
from jaxsep.cli.main import launch
from jaxsep.detector.stored import keys_of
from jaxsep.training.bootstrap import Bootstrap


def define_flags(values: flags.FlagValues) -> None:
    score.define_detector(values)
    define_data(values, None)
    flags.DEFINE_integer("limit", 400, "The most questions of each.", flag_values=values)


def main(values: flags.FlagValues) -> None:
    detector, table = score.detector_of(values), {}
    seen = set(detector.seen.tolist())
    for task in tasks_of(values):
        new = [x for x in task.shuffled(0) if seen.isdisjoint(keys_of(x))][: values.limit]
        marked = np.array([answer.unfamiliar for answer in detector.ask(new)])
        table[f"{task.name}, {len(new)}"] = {"Marked": Bootstrap(np.arange(len(new))).mean(marked)}
    print_table("Questions", table)


if __name__ == "__main__":
    launch("python -m experiments.unfamiliar", sys.modules[__name__], sys.argv[1:])
