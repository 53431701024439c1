"""What samples say about the greedy answer. The detector learns it, and a cascade measures it."""

import math

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from jaxsep.runs.folder import Row
from jaxsep.semantics.grading import is_correct

_TRUST_IN_SAMPLES = 0.3  # beside the head's own score


def doubt(row: Row, long_form: bool) -> float:
    """The share of samples that give another answer. Words cannot tell that of whole sentences."""
    if long_form:
        return _entropy_share(row)
    same = [x == row.answer or is_correct(x, [row.answer]) for x in row.samples]
    return 1 - sum(map(bool, same)) / len(same)


def measured(row: Row, long_form: bool) -> float:
    return (doubt(row, long_form) + _entropy_share(row)) / 2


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
    return np.asarray(refined_risks if risk_of == "wrong" else is_high, float)


def _entropy_share(row: Row) -> float:
    return row.semantic_entropy / math.log(len(row.samples))
