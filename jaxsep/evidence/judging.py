"""What a judge says of a sentence beside its evidence, however long either is."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jaxsep.errors import InputError
from jaxsep.semantics.entailment import Chances, Judge, NliJudge, Pair, chances_of
from jaxsep.semantics.pieces import Window

_LEAST = 1e-4  # no probability counts for less, so that log-odds stay within about 9


class Finding(NamedTuple):
    """What one kind of evidence says of one sentence."""

    risk: float
    evidence: str | None = None
    origin: str | None = None  # such as "context", "sample 3" or "turn 2"


def log_odds(probability: float, other: float | None = None) -> float:
    """Returns the logarithm of a probability over another, by default over its complement."""
    return math.log(
        (probability + _LEAST) / ((1 - probability if other is None else other) + _LEAST)
    )


def sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


def check_labels(judge: Judge) -> None:
    if isinstance(judge, NliJudge) and "contradiction" not in judge.labels:
        raise InputError(
            f"Expected an NLI model with the label 'contradiction'; got {judge.labels}."
        )


def judged(judge: Judge, pairs: Iterable[Pair]) -> Mapping[Pair, Chances]:
    """Returns the chances of each (premise, hypothesis). A pair that is too long goes in pieces.

    Then every piece of the hypothesis needs a piece of the premise that entails it, and any pair of
    pieces can contradict.
    """
    window = Window(judge, "")
    split = {
        pair: ([pair[0]], [pair[1]])
        if window.holds_pair(pair)
        else tuple(list(window.pieces(x)) for x in pair)
        for pair in dict.fromkeys(pairs)
    }
    every_pair = ((x, y) for premises, others in split.values() for x in premises for y in others)
    asked = list(dict.fromkeys(every_pair))
    found = dict(zip(asked, chances_of(judge, asked), strict=True))
    return {
        pair: Chances(
            max(found[x].contradiction for x in itertools.product(premises, hypotheses)),
            min(max(found[x, y].entailment for x in premises) for y in hypotheses),
        )
        for pair, (premises, hypotheses) in split.items()
    }
