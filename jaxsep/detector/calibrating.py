"""Calibrating a detector on new questions with references, and giving it a guarantee."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxsep.data.questions import Question, digest
from jaxsep.detector import abstention, calibration, stored
from jaxsep.detector.answering import Answerer, check_contexts
from jaxsep.detector.answers import Scores, before_answering, grade
from jaxsep.detector.kept_answers import KeptAnswer
from jaxsep.detector.sampler import Sampler
from jaxsep.errors import InputError
from jaxsep.semantics.own_grader import FunctionGrader
from jaxsep.semantics.verdicts import LlmJudge
from jaxsep.text.answers import Reply

_log = logging.getLogger(__name__)


def held_out(parts: stored.Parts, asked: Sequence[Question]) -> list[Question]:
    """Returns those with references that training never saw: one a passage, to be independent."""
    seen = set(parts.seen.tolist())
    keyed = [(stored.keys_of(x), x) for x in asked if x.answers]
    usable = list({keys[-1]: x for keys, x in keyed if seen.isdisjoint(keys)}.values())
    account = (
        f"Of {len(asked)} questions, {len(asked) - len(keyed)} have no reference, and "
        f"{len(keyed) - len(usable)} repeat a question or passage, here or in training"
    )
    if len(usable) < calibration.MIN_GRADED:
        raise InputError(f"Calibration needs {calibration.MIN_GRADED} new questions. {account}.")
    _log.info("%s. Calibrating on %d.", account, len(usable))
    return usable


def answers_to(
    parts: stored.Parts,
    answerer: Answerer | Sampler,
    asked: Sequence[Question],
    kept: dict[str, KeptAnswer],
    progress: bool,
) -> list[KeptAnswer]:
    """Returns each question's answer. It generates only those that `kept` lacks, and adds them."""
    check_contexts(answerer.settings, asked)
    fitted = (x for x in (parts.head, parts.early_head, parts.stopping) if x)
    weights = [np.ravel(x.weights).tolist() for x in fitted]
    reads = [weights, *(parts.familiarity.center.tolist() if parts.familiarity else [])]
    own = digest(*reads, parts.model["revision"], answerer.settings.dtype).hex()
    keys = [digest(own, *x.parts).hex() for x in asked]
    if new := {key: x for key, x in zip(keys, asked, strict=True) if key not in kept}:
        found = answerer.generate(list(new.values()))
        bar = tqdm(found, "Answering", len(new), unit="question", disable=not progress)
        reading: Any
        for (key, question), reading in zip(new.items(), bar, strict=True):
            (text, truncated, _), scores = reading.reply, Scores.of(parts, reading)
            numbers = scores.answer, before_answering(parts, reading)[0], scores.novelty
            kept[key] = KeptAnswer(question.question, text, truncated, *numbers)
    return [kept[key] for key in keys]


def calibrated_fields(
    parts: stored.Parts,
    asked: Sequence[Question],
    answers: Sequence[KeptAnswer],
    promise: tuple[float, float] | None,
    judge: LlmJudge | FunctionGrader | None,
) -> dict[str, Any]:
    """Returns the parts that calibration changes.

    Args:
        promise: The error rate and the confidence of a guarantee.
    """
    pairs = list(zip(asked, answers, strict=True))
    if judge:
        grades = judge.grade([(x.question, x.answers, kept.answer) for x, kept in pairs])
    else:
        grades = [grade(parts.run_settings, x, Reply(y.answer, y.truncated)) for x, y in pairs]
    if unread := grades.count(None):  # leaving them out could hide errors
        _log.warning("%d grades could not be read, and count as wrong.", unread)
    wrong = np.array([not x for x in grades])
    late, early, novelties = np.array([(x.score, x.early_score, x.novelty) for x in answers]).T
    has_risk = np.isfinite(late)  # an answer that claims nothing is always abstained from
    if not calibration.can_calibrate(wrong[has_risk]):
        raise InputError(
            f"Calibration needs {calibration.MIN_GRADED} answers that have a risk, with at least "
            f"{calibration.MIN_OF_EACH} wrong and as many right; {wrong[has_risk].sum()} of these "
            f"{has_risk.sum()} are wrong."
        )
    familiarity = parts.familiarity and parts.familiarity.widened(novelties)
    is_eligible = has_risk & (novelties < (familiarity.limit if familiarity else np.inf))
    # References say nothing of single sentences, so a sentence head stays as it is.
    own: dict[str, Any] = (
        {"answer_line": list(calibration.rising_line(late[has_risk], wrong[has_risk]))}
        if parts.by_sentence or not parts.head
        else {"head": calibration.calibrated(parts.head, late, wrong)}
    )
    return own | {
        "early_head": parts.early_head and calibration.calibrated(parts.early_head, early, wrong),
        "risk_of": "wrong",
        "familiarity": familiarity,
        "guarantee": promise and abstention.guarantee(late, wrong, *promise, is_eligible),
    }
