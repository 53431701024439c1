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
    topic: str  # the question that it answers: after "are you sure?", the one before
    commits: bool

    @classmethod
    def after(cls, memory: Sequence["Statement"], question: str, answer: str) -> "Statement":
        question, answer = one_line(question), one_line(answer)
        topic = memory[-1].topic if memory and language.is_challenge(question) else question
        return cls(len(memory) + 1, question, answer, topic, language.commits(question, answer))


def retrieve(memory: Sequence[Statement], now: Statement) -> list[Statement]:
    """The few commitments whose question, or else whose answer, is most like this turn's.

    Of equals the latest come first. Only these meet the NLI model, however long the dialogue is.
    A statement that was made several times takes one place.
    """
    asked, said = language.content(now.topic), language.content(now.answer)
    distinct = {(language.words(x.topic), language.words(x.answer)): x for x in memory if x.commits}

    def likeness(statement: Statement) -> tuple[float, int]:
        if language.words(statement.topic) == language.words(now.topic):
            return 2, statement.turn
        by_question = language.overlap(asked, language.content(statement.topic))
        by_answer = language.overlap(said, language.content(statement.answer))
        return max(by_question, by_answer * (len(said) > 2)), statement.turn

    return heapq.nlargest(RETRIEVED, distinct.values(), key=likeness)
