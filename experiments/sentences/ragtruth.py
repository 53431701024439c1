"""RAGTruth's answers, read in one pass by a small model, with and without people's labels.

Each sentence is scored by a head that was trained on other passages. The task alone predicts much,
so each is scored apart.
"""

import dataclasses
import sys
from typing import NamedTuple

import numpy as np
from absl import flags

from experiments.labelled.measuring import auroc_draws, read_lines
from experiments.sentences import measuring
from experiments.sentences.planting import planted_pairs
from jaxsep.cli.main import launch
from jaxsep.data.questions import Written, digest
from jaxsep.data.readers import Columns, read_written
from jaxsep.defaults import THRESHOLD
from jaxsep.detector import joining
from jaxsep.detector.calibration import calibration_error
from jaxsep.training.bootstrap import Bootstrap, Draws
from jaxsep.training.sentence_fit import SentenceFit, Sentences


def define_flags(values: flags.FlagValues) -> None:
    measuring.define_run(values, "RAGTruth as JSON Lines, with `task` and `spans`.")


class Benchmark(NamedTuple):
    sentences: Sentences
    tasks: np.ndarray
    is_real: np.ndarray  # and not one of a planted pair
    is_tuning: np.ndarray
    is_planted_on_support: np.ndarray  # one of a pair whose sound sentence `check` passes

    def mean_auroc(self, scores: np.ndarray, counted: np.ndarray) -> Draws:
        own = self.sentences
        # As in `check`, a sentence that claims nothing ranks lowest.
        scores, bad = np.where(own.is_claim, scores, -1e9), own.labels > THRESHOLD
        bootstrap, counted = Bootstrap(own.groups), counted & self.is_real
        tasks = (counted & (self.tasks == task) for task in set(self.tasks[counted]))
        return np.mean([auroc_draws(bootstrap, bad, scores, x) for x in tasks], 0)


def benchmark(values: flags.FlagValues) -> Benchmark:
    rows = {str(row["id"]): row for row in read_lines(values.data)}
    questions = {x.id: x for x in read_written(values.data, Columns(), "answer")}
    planted = [
        dataclasses.replace(questions[str(row["id"])], id=f"{row['id']}/{kind}", written=written)
        for row, right, wrong in planted_pairs(list(rows.values()))
        for kind, written in (
            ("sound", Written(right, ())),
            ("error", Written(wrong, ((0, len(wrong)),))),
        )
    ]
    sentences = measuring.labelled(values, [*questions.values(), *planted])
    labelled = sentences.run.rows
    names, _, kinds = np.array([row.id.partition("/") for row in labelled]).T
    sound = {
        name
        for name, kind, risks in zip(
            names, kinds, sentences.by_row(sentences.evidence), strict=True
        )
        if kind == "sound" and risks.max(initial=0) < THRESHOLD
    }
    fields = (
        [rows[name]["task"] for name in names],
        kinds == "",
        [digest(rows[name]["context"])[0] % 2 == 0 for name in names],
        [bool(kind) and name in sound for name, kind in zip(names, kinds, strict=True)],
    )
    return Benchmark(sentences, *(np.repeat(x, sentences.counts) for x in fields))


def main(values: flags.FlagValues) -> None:
    bench = benchmark(values)
    own, is_real, tested = bench.sentences, bench.is_real, bench.is_real & ~bench.is_tuning
    marks = np.where(is_real, own.labels, np.nan)
    checked = np.where(is_real, own.evidence, np.nan)
    planted = np.where(bench.is_planted_on_support, own.labels, np.nan)
    by_people, by_check, by_planted, by_both = (
        SentenceFit(own, "hidden", x) for x in (marks, checked, planted, np.fmax(checked, planted))
    )
    halves = {
        "Test half": lambda scores: bench.mean_auroc(scores, tested),
        "Tuning half": lambda scores: bench.mean_auroc(scores, bench.is_tuning),
    }
    title = f"Mean AUROC on {tested.sum():,} sentences, {int(marks[tested].sum())} bad"
    with_people = {
        "Trained on people's labels": by_people.tested_risks,
        "The same, joined with `check`": by_people.tested_joined,
        "`check`": own.evidence,
        **measuring.free_scores(own.log_probs),
    }
    measuring.print_paired(title, with_people, halves)
    without = {
        "`check`": own.evidence,
        "Trained on `check`": by_check.tested_risks,
        "Trained on planted errors": by_planted.tested_risks,
        "Trained on both": by_both.tested_risks,
    } | {
        f"Trained on {name}, and joined with `check`": joining.joined(
            joining.EVENLY, fit.tested_risks, own.evidence
        )
        for name, fit in (("`check`", by_check), ("both", by_both))
    }
    measuring.print_paired("Without people's labels", without, halves)
    by_task = {
        task: lambda scores, task=task: bench.mean_auroc(scores, tested & (bench.tasks == task))
        for task in sorted(set(bench.tasks))
    }
    measuring.print_paired("By task", {measuring.HEAD: by_people.tested_risks}, by_task)
    claims, bad = tested & own.is_claim, marks > THRESHOLD
    for name, risks in list(with_people.items())[:2]:
        flagged, error = risks > THRESHOLD, calibration_error(risks[claims], bad[claims])
        print(
            f"{name}: calibration error {error:.3f}; flags {flagged[tested & bad].mean():.0%} of "
            f"the bad sentences, and {flagged[tested & ~bad].mean():.1%} of the others."
        )


if __name__ == "__main__":
    launch("python -m experiments.sentences.ragtruth", sys.modules[__name__], sys.argv[1:])
