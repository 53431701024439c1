"""A detector that samples: its score from the samples so far, and when it has drawn enough."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Bool, Float, Real

from jaxsep.detector import evidence
from jaxsep.runs.row import Row

_FIRST_SHARE, _STEP_SHARE = 0.4, 0.2  # of all the samples
_DEVIATIONS = 3


class StoppingRule(NamedTuple):
    """After each round, a regression predicts the score that all the samples would give.

    Drawing stops once that prediction is so far from the boundary that it is unlikely to cross.
    """

    counts: Real[np.ndarray, " rounds"]  # the samples in all, after each round
    weights: Float[np.ndarray, "rounds 2 F"]  # without the answer's surprisal, and with it
    spreads: Float[np.ndarray, "rounds 2"]  # the predictions' standard errors
    boundary: Float[ArrayLike, ""] = 0.5  # the score whose risk is a half

    def after(
        self, number: int, features: Float[np.ndarray, "rows F"]
    ) -> tuple[Float[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
        """Returns the scores after the round of this number, and which of them are settled."""
        kinds = (~np.isnan(features[:, -1])).astype(int)
        scores = (np.nan_to_num(features) * self.weights[number, kinds]).sum(1).round(6)
        is_far = np.abs(scores - self.boundary) > _DEVIATIONS * self.spreads[number, kinds]
        return scores, is_far | (number == len(self.counts) - 1)

    def replay(
        self, features: Float[np.ndarray, "rounds rows F"]
    ) -> tuple[Float[np.ndarray, " rows"], Real[np.ndarray, " rows"]]:
        """Returns the score at which each row would have stopped, and its samples by then."""
        scores, settled = zip(
            *map(self.after, range(len(features)), features, strict=True), strict=True
        )
        first = np.argmax(settled, 0)
        return np.choose(first, scores), self.counts[first]


def rounds_for(samples: int) -> list[int]:
    """Returns how many samples there are after each round.

    >>> rounds_for(10), rounds_for(3)
    ([4, 6, 8, 10], [2, 3])
    """
    first, step = max(math.ceil(_FIRST_SHARE * samples), 2), math.ceil(_STEP_SHARE * samples)
    return [*range(first, samples, step), samples]


def features_of(row: Row, settings: Mapping[str, Any]) -> list[float]:
    """Returns what the regression reads. The surprisal is NaN without log-probabilities."""
    surprisal = math.log1p(max(-sum(row.log_probs[0]), 0)) if row.log_probs[0] else math.nan
    return [1, evidence.disagreement(row, settings), evidence.entropy_share(row), surprisal]


def full_scores(features: Float[np.ndarray, "rounds rows F"]) -> Float[np.ndarray, " rows"]:
    """Returns the mean of disagreement and entropy, from all the samples."""
    return features[-1, :, 1:3].mean(1)


def fit_stopping(
    counts: list[int], features: Float[np.ndarray, "rounds rows F"], boundary: float
) -> StoppingRule:
    target, has_surprisal = full_scores(features), ~np.isnan(features[0, :, -1])
    weights, spreads = np.zeros((len(counts), 2, features.shape[-1])), np.zeros((len(counts), 2))
    for number, own in enumerate(features):
        for kind in range(2):
            reads_it = kind and has_surprisal.mean() > 0.5
            x, y = (
                (own[has_surprisal], target[has_surprisal]) if reads_it else (own[:, :-1], target)
            )
            weights[number, kind, : x.shape[1]] = fit = np.linalg.lstsq(x, y)[0]
            spreads[number, kind] = np.std(x @ fit - y)
    return StoppingRule(np.array(counts), weights, spreads, boundary)
