"""The conflicts of a turn's answers with earlier claims, by jaxsep's rule or the paper's."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxsep.data.questions import one_line
from jaxsep.dialogue.memory import Memory
from jaxsep.evidence.contradiction import Utterance, conflicts
from jaxsep.semantics.entailment import Judge, Verdict, verdicts_on
from jaxsep.semantics.equivalence import as_statement
from jaxsep.text.statements import Statement


class Case(NamedTuple):
    """A turn that is in its dialogue's memory already."""

    memory: Memory
    turn: int
    rivals: list[str]  # other answers to its question: a sample of each meaning


class Conflict(NamedTuple):
    strength: float
    turn: int  # of the earlier claim
    earlier: str
    later: Statement | None  # None where whole answers are compared


Conflicts = list[list[Conflict]]  # for the turn's own answer, and then for each rival
Rule = Callable[[Judge, Sequence[Case]], list[Conflicts]]


def plain(judge: Judge, cases: Sequence[Case]) -> list[Conflicts]:
    """As the paper has it: all of memory, wherever contradiction is the likeliest label."""
    found: list[Conflicts] = []
    for memory, turn, rivals in cases:
        *before, (question, answer) = (tuple(map(one_line, x)) for x in memory.exchanges[:turn])
        said = [as_statement(question, one_line(text)) for text in (answer, *rivals)]
        pairs = [(as_statement(*earlier), text) for text in said for earlier in before]
        verdicts = iter(verdicts_on(judge, pairs))
        found.append(
            [
                [
                    Conflict(1.0, number, earlier, None)
                    for number, (_, earlier) in enumerate(before, 1)
                    if next(verdicts) == Verdict.CONTRADICTION
                ]
                for _ in said
            ]
        )
    return found


def retrieved(judge: Judge, cases: Sequence[Case]) -> list[Conflicts]:
    """Each claim beside the few earlier ones that bear on it, those of its own answer too."""
    links = list(map(_links, cases))
    every_link = itertools.chain.from_iterable(itertools.chain(*links))
    strengths = iter(conflicts(judge, list(every_link)))
    return [
        [
            [
                Conflict(next(strengths), old.turn, old.statement.text, new.statement)
                for old, new in own
            ]
            for own in by_answer
        ]
        for by_answer in links
    ]


RULES: dict[str, Rule] = {"retrieved": retrieved, "plain": plain}


def _links(case: Case) -> list[list[tuple[Utterance, Utterance]]]:
    """Returns, for the turn's answer and each rival, its claims beside those that they recall."""
    memory, question = case.memory, case.memory.exchanges[case.turn - 1][0]
    start, end = memory.size_before(case.turn), memory.size_before(case.turn + 1)
    own = [(memory.claims[size], size) for size in range(start, end)]
    others = [
        [(claim, start) for claim in memory.read(case.turn, question, text).claims]
        for text in case.rivals
    ]
    return [
        [(old, claim) for claim, size in claims for old in memory.recall(claim, size)]
        for claims in (own, *others)
    ]
