"""`jaxsep.check`: a risk for each sentence of finished answers, with its evidence."""

import itertools
import logging
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from jaxsep import defaults
from jaxsep.data.finished_answers import FinishedAnswer, as_finished_answers
from jaxsep.errors import InputError
from jaxsep.evidence import consistency, grounding
from jaxsep.evidence.judging import Finding, check_labels
from jaxsep.evidence.sources import source_of
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.judges import AnyJudge, as_judge
from jaxsep.text.answers import reasoning_blanked, without_reasoning
from jaxsep.text.statements import Statement, read_statements

Findings = dict[Statement, Finding]
# Gives each answer's findings with a head's risks joined in, or None where the head has no say.
Joiner = Callable[[Sequence[FinishedAnswer], Sequence[Findings]], list[Findings | None]]
_ROWS_AT_ONCE = 32
_UNJOINED = (
    "%d answers were checked without the detector: they have no passage, are too long for its "
    "model, or are unlike those that it was trained on."
)
_log = logging.getLogger(__name__)


class SentenceDetector(Protocol):
    def join_evidence(self, judge: Judge) -> Joiner: ...


def check(
    rows: Iterable[Mapping[str, Any]],
    nli: AnyJudge = defaults.NLI,
    *,
    threshold: float = defaults.THRESHOLD,
    detector: SentenceDetector | None = None,
) -> list[dict[str, Any]]:
    """Returns a record for each row: its `risk`, whether it is `flagged`, and its `sentences`.

    Args:
        rows: Each has a `question` and its `answer`, or chat `messages` that end with the answer.
            Passages, in `context` or in the messages, are checked for support, and `samples` for
            agreement. A row with neither has no risk, and its `reason` says so.
        nli: A model's name; the result of `load_judge`, to load it only once; or a function.
        threshold: The risk above which a sentence is flagged.
        detector: A `jaxsep.Detector` that was trained by sentence. It reads each answer after its
            passages, and its risks are joined with the NLI model's.
    """
    check_threshold(threshold)
    if detector is not None and not hasattr(detector, "join_evidence"):
        raise InputError(f"Expected a detector from jaxsep.Detector.load; got {detector!r:.60}.")
    answers = as_finished_answers(rows)
    judge = as_judge(nli)
    return list(check_answers(judge, answers, threshold, detector))


def check_threshold(threshold: float) -> None:
    if not isinstance(threshold, numbers.Real) or not 0 <= threshold <= 1:
        raise InputError(f"Expected a threshold from 0 to 1; got {threshold}.")


def check_answers(
    judge: Judge,
    answers: Iterable[FinishedAnswer],
    threshold: float = defaults.THRESHOLD,
    detector: SentenceDetector | None = None,
) -> Iterator[dict[str, Any]]:
    """Yields a record for each answer, in order, a few at a time."""
    check_labels(judge)
    unread, join, unjoined = iter(answers), detector and detector.join_evidence(judge), 0
    while batch := list(itertools.islice(unread, _ROWS_AT_ONCE)):
        statements = [read_statements(reasoning_blanked(x.reply.text), x.question) for x in batch]
        claims = [[x for x in own if x.is_claim] for own in statements]
        findings = list(_findings(judge, batch, claims))
        joined = join(batch, findings) if join else [None] * len(batch)
        for answer, own, alone, both in zip(batch, statements, findings, joined, strict=True):
            unjoined += bool(join and alone and not both)
            yield _record(answer, own, both or alone, threshold, has_detector=bool(both))
    if unjoined:
        _log.warning(_UNJOINED, unjoined)


def as_sentence(statement: Statement, finding: Finding | None, threshold: float) -> dict[str, Any]:
    """Returns a sentence as the commands print it. Without a finding it has no risk."""
    risk, evidence, origin = finding or (None, None, None)
    return {
        "text": statement.text,
        "start": statement.start,
        "end": statement.end,
        "risk": risk,
        "flagged": risk is not None and risk > threshold,
        "evidence": evidence,
        "evidence_from": origin if evidence else None,
    }


def _samples(answer: FinishedAnswer) -> list[str]:
    return [without_reasoning(x.text) for x in answer.samples if x.answer or x.refused]


def _findings(
    judge: Judge, answers: Sequence[FinishedAnswer], claims: Sequence[list[Statement]]
) -> Iterator[Findings]:
    """Yields each answer's findings. Where both kinds of evidence speak, the worse one stands."""
    rows = list(zip(answers, claims, map(_samples, answers), strict=True))
    to_ground = [
        grounding.Claim(claim, source_of(answer.passages), answer.question)
        for answer, own, _ in rows
        for claim in (own if answer.passages else ())
    ]
    cases = [consistency.Case(x.question, own, samples) for x, own, samples in rows if samples]
    grounded = iter(grounding.ground(judge, to_ground))
    compared = itertools.chain(*consistency.compare_samples(judge, cases))
    for answer, own, samples in rows:
        kinds = [grounded] * bool(answer.passages) + [compared] * bool(samples)
        yield {claim: max(map(next, kinds), key=lambda x: x.risk) for claim in own if kinds}


def _record(
    answer: FinishedAnswer,
    statements: list[Statement],
    findings: Findings,
    threshold: float,
    has_detector: bool,
) -> dict[str, Any]:
    against = ["context"] * bool(answer.passages) + ["samples"] * bool(_samples(answer))
    no_claim = Finding(0.0) if against else None
    sentences = [as_sentence(x, findings.get(x, no_claim), threshold) for x in statements]
    refused = answer.reply.is_refusal(answer.question)
    return {
        "id": answer.id,
        "question": answer.question,
        "answer": answer.reply.text,
        "risk": max((finding.risk for finding in findings.values()), default=None),
        "flagged": any(sentence["flagged"] for sentence in sentences),
        "checked_against": against + ["detector"] * has_detector,
        "reason": None if findings else _why_unchecked(answer, bool(against), refused),
        "truncated": answer.reply.is_cut,
        "refused": refused,
        "sentences": sentences,
    }


def _why_unchecked(answer: FinishedAnswer, has_evidence: bool, refused: bool) -> str:
    if answer.reply.answer is None:
        return "The reply ends before any answer."
    if not has_evidence:
        return "There is no passage and no sample to check the answer against."
    return "The reply is a refusal." if refused else "The answer claims nothing."
