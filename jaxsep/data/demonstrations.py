"""Few-shot demonstrations: from a file, or from a task's own rows as in the paper."""

import re
from collections.abc import Sequence

from jaxsep.data.questions import Question, Task, one_line
from jaxsep.errors import InputError

_COUNT = 5
_PLAIN = re.compile(r"[\w.,'&-]+( [\w.,'&-]+){0,6}")


def set_aside(task: Task, seed: int) -> tuple[tuple[str, str], ...]:
    """Questions with their answers, from the end of the shuffle, so that no limit changes them."""
    chosen: dict[str, str] = {}
    for question in reversed(task.shuffled(seed)):
        if not question.messages and (answer := plain_answer(question)):
            chosen.setdefault(one_line(question.question), answer)
        if len(chosen) == _COUNT:
            return tuple(chosen.items())
    raise InputError(
        f"{task.name} has fewer than {_COUNT} questions with a short, plain reference answer, "
        "so it cannot give its own demonstrations."
    )


def demonstrations_of(questions: Sequence[Question], source: str) -> tuple[tuple[str, str], ...]:
    """Returns each question with its first answer."""
    for question in questions:
        if not question.answers or question.messages:
            raise InputError(
                f"{source}: a demonstration is one question with its answer, "
                f"which {question.question[:40]!r} is not."
            )
    return tuple((question.question, question.answers[0]) for question in questions)


def plain_answer(question: Question) -> str | None:
    """Aliases come in no order and in any script: this takes the most typical of the plain ones."""
    plain = [answer for answer in question.answers if _PLAIN.fullmatch(answer)]
    plain = [answer for answer in plain if answer.isascii()] or plain
    word_sets = [set(answer.lower().split()) for answer in plain]

    def agreement(answer: str) -> float:
        own = set(answer.lower().split())
        return sum(len(own & other) / len(own | other) for other in word_sets)

    return max(plain, key=agreement, default=None)
