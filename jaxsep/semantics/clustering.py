"""Greedy clustering by two-way entailment, with pairs batched across questions.

An answer joins the first cluster whose first member it is equivalent to. So the first answer left
founds a cluster, and every other answer left must be compared with it: those comparisons run side
by side, and no other is ever made.
"""

import collections
import functools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from jaxsep.kernels.entropy import discrete_semantic_entropy
from jaxsep.ordering import in_order
from jaxsep.semantics.entailment import Judge, Pair
from jaxsep.semantics.screening import may_agree

Item = TypeVar("Item")
_Rounds = Generator[list[Pair], list[Any], list[int]]


def cluster(
    judge: Judge, questions: Iterable[tuple[Item, str, Sequence[str]]], fast: bool = False
) -> Iterator[tuple[Item, list[int] | None]]:
    """Takes (item, question, answers) and yields (item, cluster ids) as each question finishes.

    Questions are read only as fast as the judge needs them, so the input can be a stream. A
    question has no ids if the judge gave no verdict on one of its pairs. With `fast`, the judge
    sees only the pairs that `may_agree`.
    """
    unread, in_progress = iter(questions), 0
    while True:
        if (judge.wants_more or not in_progress) and (entry := next(unread, None)):
            item, question, answers = entry
            in_progress += 1
            ready = [_Question(item, _rounds(question, answers, fast))]
        elif in_progress:
            ready = [owner for (owner, at), verdict in judge.decide() if owner.record(at, verdict)]
        else:
            return
        for owner in ready:
            if None in owner.verdicts or not owner.advance(judge):
                in_progress -= 1
                yield owner.item, owner.ids


def cluster_in_order(
    judge: Judge, questions: Iterable[tuple[str, Sequence[str]]]
) -> Iterator[list[int] | None]:
    """The same for (question, answers), yielded in the order given."""
    return in_order(cluster(judge, ((n, *entry) for n, entry in enumerate(questions))))


def as_statement(question: str, answer: str) -> str:
    """What a judge reads of an answer."""
    return f"{question} {answer}"


def as_pair(question: str, first: str, second: str) -> Pair:
    return as_statement(question, first), as_statement(question, second)


def entropy_of_clusters(ids: Sequence[int]) -> float:
    """Remembered by the clusters' sizes: a call to the device would wait behind a model's."""
    return _entropy_of_sizes(tuple(sorted(collections.Counter(ids).values())))


@functools.lru_cache(1 << 16)
def _entropy_of_sizes(sizes: tuple[int, ...]) -> float:
    return float(discrete_semantic_entropy(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)))


def _rounds(question: str, answers: Sequence[str], fast: bool) -> _Rounds:
    """Yields the pairs that the greedy rule needs next, and is sent their verdicts."""

    def entailed(pairs: dict[str, Pair]) -> Generator[list[Pair], list[bool], dict[str, Pair]]:
        asked = [as_pair(question, *answers) for answers in pairs.values()]
        verdicts = (yield asked) if asked else []
        return {answer: pairs[answer] for answer, yes in zip(pairs, verdicts, strict=True) if yes}

    left = list(dict.fromkeys(answers))
    ids: dict[str, int] = {}
    while left:
        founder, *others = left
        near = [a for a in others if not fast or may_agree(question, founder, a)]
        # A shorter answer seldom entails a longer one, and a "no" saves the other direction.
        shorter_first = {a: (a, founder) if len(a) < len(founder) else (founder, a) for a in near}
        one_way = yield from entailed(shorter_first)
        both_ways = yield from entailed({a: (pair[1], pair[0]) for a, pair in one_way.items()})
        ids |= dict.fromkeys([founder, *both_ways], max(ids.values(), default=-1) + 1)
        left = [answer for answer in others if answer not in both_ways]
    return [ids[answer] for answer in answers]


class _Question(Generic[Item]):
    """A question between rounds, gathering the verdicts on its pairs."""

    def __init__(self, item: Item, rounds: _Rounds):
        self.item, self.rounds = item, rounds
        self.verdicts: list[bool | None] = []
        self.ids: list[int] | None = None
        self.missing = 0

    def record(self, index: int, verdict: bool | None) -> bool:
        """Whether that completes the round."""
        self.verdicts[index] = verdict
        self.missing -= 1
        return self.missing == 0

    def advance(self, judge: Judge) -> bool:
        """Submits the next round, if there is one."""
        try:
            pairs = self.rounds.send(self.verdicts) if self.verdicts else next(self.rounds)
        except StopIteration as done:
            self.ids = done.value
            return False
        self.verdicts, self.missing = [False] * len(pairs), len(pairs)
        for index, pair in enumerate(pairs):
            judge.submit((self, index), pair)
        return True
