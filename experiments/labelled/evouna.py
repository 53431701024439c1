"""Grading and clustering beside people's grades of five systems' answers, in EVOUNA.

A row has `question`, `answers`, `written` and `people_say_correct`. Two right answers to a question
mostly mean the same, and a right and a wrong one never do, so the grades test clustering too.
"""

import collections
import itertools
import sys
import time

import numpy as np
from absl import flags

import jaxsep
from experiments.labelled.measuring import Rows, define_labelled, print_table, read_half, resampling
from jaxsep.cli.flags import loaded_judge
from jaxsep.cli.main import launch
from jaxsep.data.questions import digest
from jaxsep.semantics.token_f1 import passes_f1, words


def define_flags(values: flags.FlagValues) -> None:
    define_labelled(values, "EVOUNA as JSON Lines.")
    about = "How many questions with both right and wrong answers to cluster."
    flags.DEFINE_integer("clustered", 150, about, 0, flag_values=values)


def _contains(answer: str, references: list[str]) -> bool:
    said = f" {' '.join(words(answer))} "
    return any(f" {' '.join(words(reference))} " in said for reference in references)


def grading(rows: Rows) -> None:
    graders = {
        "`is_correct`": jaxsep.is_correct,
        "The same without the question": lambda a, right, _: jaxsep.is_correct(a, right),
        "Token F1, or containing a reference": lambda a, right, _: (
            passes_f1(a, right) or _contains(a, right)
        ),
        "Token F1": lambda a, right, _: passes_f1(a, right),
    }
    people, table = np.array([row["people_say_correct"] for row in rows]), {}
    bootstrap = resampling([row["question"] for row in rows])
    for name, grader in graders.items():
        start = time.perf_counter()
        passed = np.array([bool(grader(x["written"], x["answers"], x["question"])) for x in rows])
        print(f"{name}: {(time.perf_counter() - start) / len(rows) * 1e3:.2f} ms", file=sys.stderr)
        table[name] = {
            "Agrees with people": bootstrap.mean(passed == people),
            "Wrong answers passed": bootstrap.mean(passed, ~people),
            "Right answers failed": bootstrap.mean(~passed, people),
        }
    print_table(f"{len(rows):,} answers", table)


def clustering(rows: Rows, values: flags.FlagValues) -> None:
    by_question = collections.defaultdict(list)
    for row in rows:
        by_question[row["question"]].append(row)
    groups = [by_question[question] for question in sorted(by_question, key=digest)]
    mixed = [own for own in groups if len({x["people_say_correct"] for x in own}) == 2]
    mixed, judge, table = mixed[: values.clustered], loaded_judge(values), {}
    asked = [{"question": x[0]["question"], "samples": [y["written"] for y in x]} for x in mixed]
    for rule in ("values", "entailment"):
        pairs = [
            (number, own[a]["people_say_correct"] + own[b]["people_say_correct"], ids[a] == ids[b])
            for number, (own, found) in enumerate(
                zip(mixed, jaxsep.entropy(asked, judge, clustering=rule), strict=True)
            )
            for ids in [found["cluster_ids"]]
            for a, b in itertools.combinations(range(len(own)), 2)
        ]
        numbers, right, joined = np.array(pairs).T
        bootstrap = resampling(numbers.tolist())
        table[rule] = {
            "Two right answers joined": bootstrap.mean(joined, right == 2),
            "A right and a wrong one joined": bootstrap.mean(joined, right == 1),
        }
    print_table(f"{len(mixed)} questions", table)


def main(values: flags.FlagValues) -> None:
    grading(rows := read_half(values, "question"))
    if values.clustered:
        clustering(rows, values)


if __name__ == "__main__":
    launch("python -m experiments.labelled.evouna", sys.modules[__name__], sys.argv[1:])
