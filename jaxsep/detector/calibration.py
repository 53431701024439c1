"""From scores to probabilities, and how true those are."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Real
from scipy.special import expit, logit

from jaxsep.detector.head import Head
from jaxsep.probes.logistic import fit_logistic
from jaxsep.probes.training import padded_size

MIN_GRADED, MIN_OF_EACH = 200, 10
_BINS = 10
_SPREAD = 10  # scores are stretched to this, so that the logistic fit's penalty does not matter
_log = logging.getLogger(__name__)


def can_calibrate(wrong: Bool[np.ndarray, " graded"]) -> bool:
    return bool(len(wrong) >= MIN_GRADED and min(wrong.sum(), (~wrong).sum()) >= MIN_OF_EACH)


class Outcome(NamedTuple):
    """What a risk is the probability of."""

    name: str
    labels: Bool[np.ndarray, " rows"]
    known: Bool[np.ndarray, " rows"]

    @classmethod
    def of(cls, correct: Sequence[bool | None], is_high: Bool[np.ndarray, " rows"]) -> Outcome:
        """Takes a wrong answer if enough are graded, and otherwise high entropy."""
        graded = np.array([verdict is not None for verdict in correct])
        wrong = np.array([verdict is False for verdict in correct])
        if can_calibrate(wrong[graded]):
            return cls("wrong", wrong, graded)
        return cls("high_entropy", is_high, np.ones_like(is_high))


def platt(
    scores: Float[np.ndarray, " rows"],
    labels: Real[np.ndarray, " rows"],
    used: Bool[np.ndarray, " rows"] | bool = True,
) -> tuple[float, float]:
    """The slope and intercept of Platt's sigmoid. The slope is 0 where scores point the wrong way.

    His soft labels keep the fit finite when scores part the classes perfectly. A label may
    also be a share.
    """
    used = np.broadcast_to(used, scores.shape)
    ones, zeros = labels[used].sum(), (1 - labels[used]).sum()
    soft = labels * (ones + 1) / (ones + 2) + (1 - labels) / (zeros + 2)
    stretch, padding = _SPREAD / (scores[used].std() or 1), padded_size(len(used)) - len(used)
    x, y, weights = (np.pad(v, (0, padding)) for v in (scores * stretch, soft, used))
    probe = fit_logistic(x[:, None], y, weights)
    if (slope := float(probe.weights[0])) <= 0:
        return 0.0, float(logit(soft[used].mean()))
    return float(slope * stretch), float(probe.bias - slope * probe.center[0])


def rising_line(
    scores: Float[np.ndarray, " rows"],
    labels: Bool[np.ndarray, " rows"],
    used: Bool[np.ndarray, " rows"] | bool = True,
) -> tuple[float, float]:
    """Returns Platt's slope and intercept, with a warning if the scores tell nothing."""
    slope, intercept = platt(scores, labels, used)
    if slope == 0:
        _log.warning(
            "A head's scores do not rise with the outcome on these questions, so it gives all "
            "answers one risk. More questions, easy and hard, may help."
        )
    return slope, intercept


def calibrated(
    head: Head,
    scores: Float[np.ndarray, " rows"],
    labels: Bool[np.ndarray, " rows"],
    used: Bool[np.ndarray, " rows"] | bool = True,
) -> Head:
    slope, intercept = rising_line(scores, labels, used)
    return head._replace(slope=slope, intercept=intercept)


def held_out_risks(
    scores: Float[np.ndarray, "*versions rows"],
    labels: Bool[np.ndarray, " rows"],
    known: Bool[np.ndarray, " rows"],
    folds: Int[np.ndarray, " rows"],
) -> Float[np.ndarray, "*versions rows"]:
    """Each fold is calibrated on the others, by the first version of their scores."""
    first = np.atleast_2d(scores)[0]
    lines = np.array([platt(first, labels, known & (folds != f)) for f in range(folds.max() + 1)])
    return expit(lines[folds, 0] * scores + lines[folds, 1])


def bins(risks: Float[np.ndarray, " rows"]) -> Int[np.ndarray, " rows"]:
    """Tenths of the rows by risk. Equal risks stay together."""
    return np.searchsorted(np.quantile(risks, np.arange(1, _BINS) / _BINS), risks)


def calibration_error(
    risks: Float[np.ndarray, " rows"], labels: Bool[np.ndarray, " rows"]
) -> float:
    """The expected calibration error: the mean gap between a bin's risk and its share of labels."""
    return float(np.abs(np.bincount(bins(risks), risks - labels)).sum() / len(risks))
