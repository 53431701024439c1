"""A labelled question, as a run stores it."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypedDict

from jaxsep.runs.notes import Key
from jaxsep.text.answers import Reply


class StoredSentence(TypedDict):
    """A sentence of a row's answer, with its labels."""

    start: int
    end: int
    tokens: list[int]  # its first, and the one after its last
    is_claim: bool
    is_echo: bool  # it has only the question's words, and there is no passage to check it against
    evidence_risk: float | None  # as `jaxsep check` finds it; None without passages or samples
    marked: bool | None  # whether it overlaps one of people's spans; None if the row has none


@dataclasses.dataclass(frozen=True, slots=True)
class Row:
    """A labelled question. The lists from `tokens` on hold the greedy answer, then each sample."""

    task: str
    rank: int  # in the task's seeded permutation
    id: str
    question: str
    answers: list[str]
    passage: str | None  # a hash of the question's context
    prompt: str
    answer: str
    samples: list[str]
    cluster_ids: list[int]  # in a run by sentence, empty unless the answer is a short one
    semantic_entropy: float | None
    correct: bool | None
    prompt_tokens: list[int]
    tokens: list[list[Any]]  # all that were drawn, the stop included; from an endpoint, as text
    lengths: list[int]  # how many of them hold the answer
    log_probs: list[list[float]]
    entropies: list[list[float]]
    truncated: list[bool] | None = None  # by the token limit; None in rows from before format 3
    reasoning: str | None = None  # what a reasoning model thought before its greedy answer
    first_entropy: float | None = None  # after the prompt; None in rows from before format 4
    messages: Sequence[Sequence[str]] = ()  # the roles and texts of a chat
    sentences: Sequence[StoredSentence] = ()  # in a run by sentence

    @property
    def key(self) -> Key:
        return self.task, self.rank

    @property
    def entropy_after_prompt(self) -> float:
        """The entropy of the first token's distribution, which comes before any reasoning."""
        return self.entropies[0][0] if self.first_entropy is None else self.first_entropy

    @property
    def replies(self) -> list[Reply]:
        """The greedy answer, then each sample."""
        texts = [self.answer, *self.samples]
        return list(map(Reply, texts, self.truncated or [False] * len(texts), strict=True))
