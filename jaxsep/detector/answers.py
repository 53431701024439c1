"""What a detector says of one answer."""

import dataclasses
import math
import statistics
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from jaxsep.data.questions import Question
from jaxsep.defaults import THRESHOLD
from jaxsep.detector.answering import Reading, Sampled
from jaxsep.detector.joining import log_odds
from jaxsep.detector.stored import Parts
from jaxsep.runs.manifest import Settings
from jaxsep.semantics.grading import grade_reply
from jaxsep.text.answers import Reply, reasoning_blanked, without_reasoning
from jaxsep.text.sentences import split_sentences


@dataclasses.dataclass(frozen=True)
class Answer:
    id: str
    question: str
    answer: str | None  # None before generating, and if the reply ended before any answer
    risk: float | None  # None for a missing answer, and for one that is empty or claims nothing
    risk_of: str  # "wrong", "high_entropy" or "unsupported"
    abstain: bool | None = None  # None where no guarantee applies
    semantic_entropy: float | None = None  # where a cascade or a detector that samples measured it
    correct: bool | None = None  # None without references
    truncated: bool = False  # a limit cut the reply
    refused: bool = False  # the reply declines to answer
    unfamiliar: bool | None = None  # unlike the training data, so that no risk is a probability
    sentences: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    samples_drawn: int | None = None  # by a detector that samples


class Scores(NamedTuple):
    """What the head makes of a reading. Calibrating on references changes none of these."""

    answer: float
    novelty: float
    sentences: list[float | None]  # their risks; None for one that claims nothing

    @classmethod
    def of(cls, parts: Parts, reading: Reading | Sampled) -> Scores:
        if isinstance(reading, Sampled):
            return cls(reading.score, 0.0, [])
        assert parts.head
        own, familiarity, split = slice(len(parts.layers)), parts.familiarity, reading.split
        novelty = familiarity.novelty(reading.tbg[own.stop :], reading.length) if familiarity else 0
        if split is None:
            score = parts.head.on_host(reading.slt[own], reading.surprisal)[0]
            return cls(score, float(novelty), [])
        risks = [
            parts.head.on_host(states[0, own], surprisal)[1] if statement.is_claim else None
            for statement, states, surprisal in zip(
                split.statements, split.states, split.surprisals, strict=True
            )
        ]
        return cls(answer_score(risks), float(novelty), risks)


def before_answering(parts: Parts, reading: Reading | Sampled) -> tuple[float, float]:
    """Returns the early head's score and risk, which a detector that samples does not have."""
    if isinstance(reading, Sampled) or not parts.early_head:
        return 0.0, 0.0
    return parts.early_head.on_host(reading.tbg[: len(parts.layers)], reading.first_entropy)


def answer_score(risks: Iterable[float | None]) -> float:
    """Returns the log-odds of the mean risk of an answer's claims, or infinity if it has none.

    >>> answer_score([0.2, 0.8, None]), answer_score([0.2, 0.8] * 9)
    (0.0, 0.0)
    """
    claims = [risk for risk in risks if risk is not None]
    return float(log_odds(statistics.fmean(claims))) if claims else math.inf


def answer_risk(parts: Parts, score: float) -> float:
    head: Any = parts.head
    slope, intercept = parts.answer_line or (head.slope, head.intercept)
    return float(expit(float(np.asarray(slope)) * score + intercept))


def is_unfamiliar(parts: Parts, novelty: float) -> bool | None:
    return bool(novelty >= np.asarray(parts.familiarity.limit)) if parts.familiarity else None


def grade(settings: Settings, question: Question, reply: Reply) -> bool | None:
    found = grade_reply(settings.grader, reply, question.answers, question.question)
    return found if settings.is_graded else None


def said(settings: Settings, text: str) -> str:
    """Returns a reply without its reasoning. The papers' rules take it whole."""
    is_whole = settings.grader == "f1" and not settings.by_sentence
    return text.strip() if is_whole else without_reasoning(text)


def assess(parts: Parts, question: Question, reading: Reading | Sampled, scores: Scores) -> Answer:
    """Returns the answer of a reading, with its risks and marks."""
    settings, reply = parts.run_settings, reading.reply
    unfamiliar = is_unfamiliar(parts, scores.novelty)
    if reply is None:
        risk = before_answering(parts, reading)[1]
        return Answer(
            question.id, question.question, None, risk, parts.risk_of, unfamiliar=unfamiliar
        )
    own_risk = answer_risk(parts, scores.answer)
    is_own = isinstance(reading, Sampled) or reading.is_own
    if isinstance(reading, Reading) and reading.split:
        text, sentences = _by_sentence(reading, scores)
        has_risk = any(risk is not None for risk in scores.sentences)
    else:
        is_missing = settings.grader != "f1" and reply.answer is None
        text = None if is_missing else said(settings, reply.text)
        has_risk = bool(text or (text == "" and is_own and not reply.refused))
        spans = split_sentences(text or "")
        # A head for whole answers cannot tell which of several sentences is in doubt.
        sentences = [as_sentence(*x, own_risk if len(spans) == 1 else None) for x in spans]
    guarantee = parts.guarantee if is_own else None
    is_unsafe = bool(unfamiliar or not has_risk)
    return Answer(
        question.id,
        question.question,
        text,
        risk=own_risk if has_risk else None,
        risk_of=parts.risk_of,
        abstain=None if guarantee is None else is_unsafe or scores.answer > guarantee.threshold,
        correct=grade(settings, question, reply),
        truncated=reply.is_cut,
        refused=reply.is_refusal(question.question),
        unfamiliar=unfamiliar,
        sentences=sentences,
        semantic_entropy=reading.semantic_entropy if isinstance(reading, Sampled) else None,
        samples_drawn=reading.samples if isinstance(reading, Sampled) else None,
    )


def as_sentence(text: str, start: int, end: int, risk: float | None) -> dict[str, Any]:
    flagged = risk is not None and risk > THRESHOLD
    return {"text": text, "start": start, "end": end, "risk": risk, "flagged": flagged}


def _by_sentence(reading: Reading, scores: Scores) -> tuple[str | None, list[dict[str, Any]]]:
    """Returns the answer's text, and its sentences with their places in that."""
    assert reading.split
    assert reading.reply
    whole = reasoning_blanked(reading.split.text)
    text, skipped = whole.strip(), len(whole) - len(whole.lstrip())
    sentences = [
        as_sentence(x.text, x.start - skipped, x.end - skipped, risk or 0.0)
        for x, risk in zip(reading.split.statements, scores.sentences, strict=True)
    ]
    return None if not text and reading.reply.answer is None else text, sentences
