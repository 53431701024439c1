"""What samples say about the greedy answer. The detector learns it, and a cascade measures it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsep.runs.row import Row
from jaxsep.semantics.grading import grade_reply
from jaxsep.text.answers import Reply

_TRUST_IN_SAMPLES = 0.3  # beside the head's own score


def disagreement(row: Row, settings: Mapping[str, Any]) -> float:
    """Returns the share of samples that give another answer than the greedy one.

    A whole sentence is no reference to grade by, so long form takes semantic entropy instead.
    """
    if settings["long_form"]:
        return entropy_share(row)
    return share_against(row.question, row.replies, settings["grader"])


def share_against(question: str, replies: Sequence[Reply], grader: str) -> float:
    """Returns the share of the later replies that a grader marks wrong by the first."""
    greedy, *samples = replies
    answer = greedy.text if grader == "f1" else greedy.answer
    if grader != "f1" and (not answer or greedy.is_refusal(question)):
        return 1.0  # to give no answer again and again is not to be sure of one
    same = [x.text == answer or grade_reply(grader, x, [answer or ""], question) for x in samples]
    return 1 - sum(map(bool, same)) / len(same)


def measured(row: Row, settings: Mapping[str, Any]) -> float:
    return (disagreement(row, settings) + entropy_share(row)) / 2


def expectation(
    scores: Float[np.ndarray, " rows"], measures: Float[np.ndarray, " rows"]
) -> list[float]:
    """The slope and intercept of the line that predicts `measured` from a score."""
    return np.linalg.lstsq(np.column_stack([scores, np.ones(len(scores))]), measures)[0].tolist()


def refined(
    scores: Float[np.ndarray, " rows"], measures: Float[np.ndarray, " rows"], line: list[float]
) -> Float[np.ndarray, " rows"]:
    """Moved toward what was measured. They keep their scale, and so their calibration."""
    slope, intercept = line
    said = (measures - intercept) / slope if slope > 0 else scores
    return scores + _TRUST_IN_SAMPLES * (said - scores)


def is_unsure(risks: Float[np.ndarray, " rows"], margin: float) -> Bool[np.ndarray, " rows"]:
    return np.minimum(risks, 1 - risks) >= margin


def sampled_risks(
    risk_of: str, refined_risks: Float[ArrayLike, "*rows"], is_high: Bool[ArrayLike, "*rows"]
) -> Float[np.ndarray, "*rows"]:
    """Samples only hint that an answer is wrong, but they settle whether its entropy is high."""
    return np.asarray(is_high if risk_of == "high_entropy" else refined_risks, float)


def entropy_share(row: Row) -> float:
    assert row.semantic_entropy is not None
    return row.semantic_entropy / math.log(len(row.samples))
