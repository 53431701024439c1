"""What a model has committed to, and which of that bears on a new turn."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from jaxsep.data.questions import one_line
from jaxsep.dialogue import language

RETRIEVED = 3


class Statement(NamedTuple):
    """An earlier turn."""

    turn: int  # from 1
    question: str
    answer: str
    commits: bool

    @classmethod
    def of(cls, turn: int, question: str, answer: str) -> "Statement":
        return cls(turn, one_line(question), one_line(answer), language.commits(answer))


def retrieve(memory: Sequence[Statement], question: str, answer: str) -> list[Statement]:
    """The few commitments whose question, or else whose answer, is most like this turn's.

    Of equals the latest come first. Only these meet the NLI model, so a turn's cost does not grow
    with the dialogue. Asked the same again and again, a model is held to each different answer.
    """
    asked, said = language.content(question), language.content(answer)
    distinct = {
        (language.words(x.question), language.words(x.answer)): x for x in memory if x.commits
    }

    def likeness(statement: Statement) -> tuple[float, int]:
        if language.words(statement.question) == language.words(question):
            return 2, statement.turn
        by_question = language.overlap(asked, language.content(statement.question))
        by_answer = language.overlap(said, language.content(statement.answer))
        return max(by_question, by_answer * (len(said) > 2)), statement.turn

    return heapq.nlargest(RETRIEVED, distinct.values(), key=likeness)
