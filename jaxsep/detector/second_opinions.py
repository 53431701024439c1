"""A detector's risks beside evidence: a cascade's samples, and the findings of `jaxsep check`."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsep.data.finished_answers import FinishedAnswer
from jaxsep.data.questions import Question
from jaxsep.detector import evidence
from jaxsep.detector.answering import Answerer
from jaxsep.detector.answers import (
    Answer,
    Scores,
    answer_risk,
    answer_score,
    as_sentence,
    is_unfamiliar,
)
from jaxsep.detector.joining import joined
from jaxsep.detector.stored import Parts
from jaxsep.evidence.checking import Findings
from jaxsep.runs.row import Row
from jaxsep.semantics.entailment import Judge
from jaxsep.text.answers import reasoning_blanked

_log = logging.getLogger(__name__)


class Assessed(NamedTuple):
    question: Question
    answer: Answer
    scores: Scores


def cascaded(
    parts: Parts, answerer: Answerer, batch: Sequence[Assessed], margin: float, judge: Judge
) -> list[Answer]:
    """Samples for the answers in doubt. Abstention stays: the guarantee is for the first score."""
    answers = [x.answer for x in batch]
    risks = np.array([answer.risk for answer in answers], float)  # NaN is never unsure
    unsure = np.flatnonzero(evidence.is_unsure(risks, margin)).tolist()
    rows = answerer.label([batch[n].question for n in unsure], judge)
    refined = _by_sentence if parts.by_sentence else _as_a_whole
    for n, row in zip(unsure, rows, strict=True):
        if row is None:
            _log.warning("A verdict on question %s could not be read.", answers[n].id)
        else:
            answer = refined(parts, batch[n], row)
            answers[n] = dataclasses.replace(answer, semantic_entropy=row.semantic_entropy)
    return answers


def _as_a_whole(parts: Parts, first: Assessed, row: Row) -> Answer:
    # In bfloat16 another batch may give another greedy answer.
    row = dataclasses.replace(row, answer=first.answer.answer or "")
    assert parts.evidence_line
    measure = evidence.measured(row, parts.settings)
    score = evidence.refined(np.array(first.scores.answer), np.array(measure), parts.evidence_line)
    is_high = np.greater(row.semantic_entropy, parts.entropy_threshold)  # type: ignore[arg-type]
    refined = answer_risk(parts, float(score))
    risk = float(evidence.sampled_risks(parts.risk_of, refined, is_high))
    sentences = [
        x if x["risk"] is None else as_sentence(x["text"], x["start"], x["end"], risk)
        for x in first.answer.sentences
    ]
    return dataclasses.replace(first.answer, risk=risk, sentences=sentences)


def _by_sentence(parts: Parts, first: Assessed, row: Row) -> Answer:
    assert parts.joining
    found = {row.answer[x["start"] : x["end"]]: x["evidence_risk"] for x in row.sentences}
    risks, sentences = [], []
    for risk, x in zip(first.scores.sentences, first.answer.sentences, strict=True):
        if risk is not None and (by_evidence := found.get(x["text"])) is not None:
            risk = float(joined(parts.joining, risk, by_evidence))
        risks.append(risk)
        sentences.append(as_sentence(x["text"], x["start"], x["end"], risk or 0.0))
    risk = answer_risk(parts, answer_score(risks))
    return dataclasses.replace(first.answer, risk=risk, sentences=sentences)


def join_evidence(
    parts: Parts,
    answerer: Answerer,
    answers: Sequence[FinishedAnswer],
    findings: Sequence[Findings],
) -> list[Findings | None]:
    """Returns each answer's findings with the head's risks joined in, where the head can tell.

    It can if its model has read the answer's passages, and the input is familiar.
    """
    assert parts.joining
    asked = [answer.as_asked for answer in answers]
    texts = [reasoning_blanked(answer.reply.text) for answer in answers]
    readable = [
        n
        for n, answer in enumerate(answers)
        if findings[n] and answer.passages
        if (parts.prompt.with_context or not asked[n].context) and answerer.fits(asked[n], texts[n])
    ]
    readings = answerer.read([asked[n] for n in readable], [texts[n] for n in readable])
    found: list[Findings | None] = [None] * len(answers)
    for n, reading in zip(readable, readings, strict=True):
        assert reading.split
        if not is_unfamiliar(parts, (scores := Scores.of(parts, reading)).novelty):
            by_head: dict[Any, Any] = dict(
                zip(reading.split.statements, scores.sentences, strict=True)
            )
            found[n] = {
                claim: own._replace(risk=float(joined(parts.joining, by_head[claim], own.risk)))
                for claim, own in findings[n].items()
            }
    return found
