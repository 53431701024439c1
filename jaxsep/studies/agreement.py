"""How far a language model can be trusted as a judge.

Real pairs have no known truth, so it is compared with the NLI model there, and also given controls
whose truth is known by construction.
"""

from collections.abc import Sequence

import numpy as np
import scipy.stats

from jaxsep.data.demonstrations import plain_answer
from jaxsep.data.questions import Question, one_line
from jaxsep.errors import InputError
from jaxsep.runs.folder import Run
from jaxsep.runs.row import Row
from jaxsep.semantics.entailment import Judge, Pair, decide_all
from jaxsep.semantics.equivalence import as_pair
from jaxsep.semantics.token_f1 import passes_f1, words
from jaxsep.semantics.verdicts import LlmJudge
from jaxsep.studies.bench import Records, Tables
from jaxsep.training.bootstrap import Bootstrap, estimate


def agreement(run: Run, judge: LlmJudge, nli: Judge, questions: int = 30) -> Tables:
    """On the first questions of each task, in turn."""
    rows = sorted((row for row in run.rows if row.answers), key=lambda row: row.rank)[:questions]
    if len(rows) < 2:
        raise InputError("Checking a judge needs at least two questions with references.")
    found = [*_on_real_pairs(rows, judge, nli), *_on_controls(rows, judge, nli), *_on_grades(run)]
    return {"agreement": [record | {"questions": questions} for record in found]}


def _on_real_pairs(rows: Sequence[Row], judge: LlmJudge, nli: Judge) -> Records:
    """A question's first four samples make two pairs. Each that differs is asked both ways."""
    owners, pairs = [], []
    for number, row in enumerate(rows):
        for first, second in zip(row.samples[:4:2], row.samples[1::2], strict=False):
            if first != second:
                owners += [number, number]
                pairs += [_pair(row, first, second), _pair(row, second, first)]
    if not pairs:
        return []
    theirs, ours = (np.array(decide_all(each, pairs), float) for each in (judge, nli))
    bootstrap, read = Bootstrap(np.array(owners)), ~np.isnan(theirs)
    yes, nli_yes, same = (bootstrap.mean(x, read) for x in (theirs == 1, ours == 1, theirs == ours))
    by_chance = yes * nli_yes + (1 - yes) * (1 - nli_yes)
    with np.errstate(invalid="ignore"):
        kappa = (same - by_chance) / (1 - by_chance)
    found = {"judge_entails": yes, "nli_entails": nli_yes, "same_verdict": same, "kappa": kappa}
    return [
        {"measure": "unreadable", "cases": len(pairs), **estimate(bootstrap.mean(~read))},
        *({"measure": name, "cases": int(read.sum()), **estimate(x)} for name, x in found.items()),
    ]


def _on_controls(rows: Sequence[Row], judge: LlmJudge, nli: Judge) -> Records:
    """Each question with its own reference, and with another question's."""
    own = [plain_answer(Question("", "", tuple(row.answers))) or row.answers[0] for row in rows]
    cases = []
    for number, row in enumerate(rows):
        others = [x for x in (*own[number:], *own[:number]) if not passes_f1(x, row.answers)]
        cases += [(row, own[number], other) for other in others[:1]]
    said, reworded = "The answer is {}.", "It is {}."
    same = [_pair(row, said.format(a), reworded.format(a)) for row, a, _ in cases]
    differing = [_pair(row, said.format(a), reworded.format(b)) for row, a, b in cases]
    right = [(row.question, row.answers, said.format(a)) for row, a, _ in cases]
    wrong = [(row.question, row.answers, said.format(b)) for row, _, b in cases]
    outcomes = {
        "judge_entails_same": decide_all(judge, same),
        "nli_entails_same": decide_all(nli, same),
        "judge_entails_other": decide_all(judge, differing),
        "nli_entails_other": decide_all(nli, differing),
        "judge_passes_reference": judge.grade(right),
        "judge_passes_other": judge.grade(wrong),
    }
    return [_share(name, verdicts) for name, verdicts in outcomes.items()]


def _on_grades(run: Run) -> Records:
    """The stored grades, beside whether an answer holds a reference word for word."""

    def quotes(row: Row) -> bool:
        said = f" {' '.join(words(row.answer))} "
        return any(f" {' '.join(words(x))} " in said for x in row.answers if words(x))

    rows = [row for row in run.rows if row.answers and run.judge]
    return [
        _share(name, verdicts)
        for name, wanted in (("graded_right_quoting", True), ("graded_right_not_quoting", False))
        if (verdicts := [row.correct for row in rows if quotes(row) == wanted])
    ]


def _share(measure: str, verdicts: Sequence[bool | None]) -> dict[str, object]:
    """With Wilson's interval: a bootstrap would call 30 of 30 certain."""
    read = [verdict for verdict in verdicts if verdict is not None]
    if not read:
        return {"measure": measure, "cases": 0, "value": None, "low": None, "high": None}
    test = scipy.stats.binomtest(sum(read), len(read))
    bounds = test.proportion_ci(method="wilson")._asdict()
    return {"measure": measure, "cases": len(read), "value": test.statistic, **bounds}


def _pair(row: Row, first: str, second: str) -> Pair:
    return as_pair(one_line(row.question), first, second)
