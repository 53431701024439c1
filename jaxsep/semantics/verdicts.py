"""A language model as the judge of entailment and of correctness."""

import copy
import math
import re
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

from jaxsep.data.questions import one_line
from jaxsep.semantics.entailment import Pair, Verdict
from jaxsep.semantics.token_f1 import token_f1
from jaxsep.text.answers import without_reasoning

# Both are from appendix D.2 of Kossen et al. (2024).
_ENTAILMENT = (
    "Here are two possible answers:\n"
    "Possible Answer 1: {}\n"
    "Possible Answer 2: {}\n"
    "Does Possible Answer 1 semantically entail Possible Answer 2?\n"
    "Respond with entailment, contradiction, or neutral."
)
_CORRECTNESS = (
    "We are assessing the quality of answers to the following question: {}\n"
    "The expected answer is: {}.\n"
    "The proposed answer is: {}.\n"
    "Within the context of the question, does the proposed answer mean the same as the expected "
    "answer? Respond only with yes or no.\n"
    "Response:"
)
_REFERENCES_SHOWN = 5
_LEAD_IN = r"(?:(?:the |my |final )?(?:answer|response|verdict|label)(?: is)?\W+)?"


class Referee(Protocol):
    """A language model, here or elsewhere, that replies to prompts."""

    @property
    def batch(self) -> int:
        """How many prompts it likes to get at once."""

    def choose(self, prompts: Sequence[str], words: Sequence[str]) -> list[str | None]:
        """The word that each reply gives, or None where a reply cannot be read."""


def read_verdict(reply: str, words: Sequence[str]) -> str | None:
    """The reply must open with one of the words, standing alone.

    >>> replies = ["**Yes.** Both are Paris.", "No idea.", "Yes, or no"]
    >>> [read_verdict(reply, ["yes", "no"]) for reply in replies]
    ['yes', None, None]
    """
    plain = re.sub(r"[*_`\"'“”]", "", without_reasoning(reply)).strip().lower()
    word = f"({'|'.join(words)})"
    alone = r" *(?:$|[.,!:;\n(\u2013\u2014]|- )"
    if not (found := re.match(rf"\W*{_LEAD_IN}{word}{alone}", plain)):
        return None
    # "Entailment: no" takes it back.
    second = re.match(
        rf"\W*(?:or |and )?({'|'.join(words)}|no|false)\)?{alone}", plain[found.end() :]
    )
    return None if second and second[1] != found[1] else found[1]


class LlmJudge:
    max_tokens = math.inf  # too long a prompt is refused, and never cut
    device_bytes = 0  # what a later plan must leave for it
    identity: dict[str, str]  # once `load_judge` has returned it

    def __init__(self, referee: Referee):
        self.referee = referee
        self._waiting: list[tuple[Hashable, Pair]] = []

    def fresh(self) -> LlmJudge:
        other = copy.copy(self)
        other._waiting = []
        return other

    @property
    def wants_more(self) -> bool:
        return len(self._waiting) < self.referee.batch

    def count_tokens(self, text: str) -> int:
        return len(text.split())

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        self._waiting.append((ticket, pair))

    def decide(self) -> list[tuple[Any, Verdict | None]]:
        taken, self._waiting = self._waiting, []
        prompts = [_ENTAILMENT.format(*map(one_line, pair)) for _, pair in taken]
        words = self.referee.choose(prompts, ("entailment", "contradiction", "neutral"))
        return [
            (ticket, None if word is None else Verdict[word.upper()])
            for (ticket, _), word in zip(taken, words, strict=True)
        ]

    def grade(self, cases: Sequence[tuple[str, Sequence[str], str]]) -> list[bool | None]:
        """Whether the answer of each (question, references, answer) is correct."""
        prompts = [_correctness_prompt(*case) for case in cases]
        words = self.referee.choose(prompts, ("yes", "no"))
        return [None if word is None else word == "yes" for word in words]


def _correctness_prompt(question: str, references: Sequence[str], answer: str) -> str:
    """A question can have hundreds of aliases. Those closest to the answer are shown."""
    answer = without_reasoning(answer)
    closest = sorted(references, key=lambda reference: -token_f1(answer, reference))
    expected = " or ".join(closest[:_REFERENCES_SHOWN])
    return _CORRECTNESS.format(*map(one_line, (question, expected, answer.rstrip("."))))
