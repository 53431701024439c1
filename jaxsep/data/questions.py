"""A question, and the ones that a run takes from its data sets."""

import dataclasses
import hashlib
import json


@dataclasses.dataclass(frozen=True, slots=True)
class Question:
    id: str
    question: str
    answers: tuple[str, ...] = ()
    context: str | None = None

    @property
    def passage(self) -> str | None:
        """A short name for the context."""
        return digest(one_line(self.context)).hex()[:16] if self.context else None


@dataclasses.dataclass(frozen=True)
class Task:
    """One data set."""

    name: str
    questions: list[Question]

    def fingerprint(self) -> str:
        return digest([dataclasses.astuple(question) for question in self.questions]).hex()

    def shuffled(self, seed: int) -> list[Question]:
        """Ordered by a hash, so that no version of any library can change the permutation."""
        return sorted(self.questions, key=lambda question: digest(seed, question.id))


def digest(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()


def one_line(text: str) -> str:
    return " ".join(text.split())
