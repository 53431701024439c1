"""Whether worked solutions cluster as their results do.

A row has a `question` and, as its `samples`, solutions whose last line is "A: " and a number.
"""

import itertools
import sys

import numpy as np
from absl import flags

import jaxsep
from experiments.labelled.measuring import print_table, read_lines, resampling
from jaxsep.cli.flags import define_dtype, define_nli, define_required, loaded_judge
from jaxsep.cli.main import launch

_MARK = "\nA: "


def define_flags(values: flags.FlagValues) -> None:
    define_required(values, "data", "Solutions to GSM8K's problems, as JSON Lines.")
    define_nli(values)
    define_dtype(values)


def _result(solution: str) -> float:
    """A solution that was cut has none, and NaN equals no other."""
    return float(solution.rpartition(_MARK)[2].replace(",", "")) if _MARK in solution else np.nan


def main(values: flags.FlagValues) -> None:
    rows, judge, table = read_lines(values.data), loaded_judge(values), {}
    unmarked = [x | {"samples": [y.partition(_MARK)[0] for y in x["samples"]]} for x in rows]
    for name, given in (("As they are", rows), ("Without their last line", unmarked)):
        pairs = [
            (number, (first == second) == (_result(ours) == _result(theirs)))
            for number, (row, found) in enumerate(
                zip(rows, jaxsep.entropy(given, judge), strict=True)
            )
            for (first, ours), (second, theirs) in itertools.combinations(
                zip(found["cluster_ids"], row["samples"], strict=True), 2
            )
        ]
        numbers, agrees = np.array(pairs).T
        table[name] = {"Pairs that follow their results": resampling(numbers.tolist()).mean(agrees)}
    print_table(f"{len(rows)} problems", table)


if __name__ == "__main__":
    launch("python -m experiments.labelled.gsm8k", sys.modules[__name__], sys.argv[1:])
