"""AUROC with a bootstrap interval."""

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsep.kernels.metrics import auroc

RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 50

Estimate = dict[str, float] | None  # auroc, low, high; None where there is one class only


def estimate_auroc(
    labels: Bool[np.ndarray, " rows"],
    scores: Float[np.ndarray, "methods rows"],
    groups: Int[np.ndarray, " rows"],
) -> list[Estimate]:
    """With a 95% percentile interval, from resampling whole groups of related rows."""
    if labels.all() or not labels.any():
        return [None] * len(scores)
    names, groups = np.unique(groups, return_inverse=True)
    random, chances = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    resampled = np.concatenate(
        [
            auroc(
                labels,
                scores,
                random.multinomial(len(names), chances, (_RESAMPLES_AT_ONCE, 1))[..., groups],
            )
            for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
        ]
    )
    lows, highs = np.nanpercentile(resampled, [2.5, 97.5], axis=0).tolist()
    values = np.asarray(auroc(labels, scores)).tolist()
    return [
        {"auroc": value, "low": low, "high": high}
        for value, low, high in zip(values, lows, highs, strict=True)
    ]
