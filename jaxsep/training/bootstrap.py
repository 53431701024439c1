"""Bootstrap intervals, from resampling whole groups of related rows."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsep.kernels.metrics import aurac, auroc, prediction_rejection_ratio
from jaxsep.probes.training import padded_size

METRICS = {"auroc": auroc, "aurac": aurac, "prr": prediction_rejection_ratio}
_BATCHES, _BATCH = 7, 143  # the rows as they are, and 1,000 resamplings

# A figure on the rows as they are, then on each resampling; NaN where it is undefined. Draws from
# one `Bootstrap` are paired, so plain arithmetic gives the draws of a difference or a mean.
Draws = Float[np.ndarray, " draws"]


class Bootstrap:
    def __init__(self, groups: Int[np.ndarray, " rows"], seed: int = 0):
        names, self._groups = np.unique(groups, return_inverse=True)
        random, chances = np.random.default_rng(seed), np.full(len(names), 1 / len(names))
        self._counts = [
            random.multinomial(len(names), chances, _BATCH).astype(np.uint8)
            for _ in range(_BATCHES)
        ]
        self._counts[0][0] = 1

    def metric(
        self,
        kernel: Callable[..., Any],
        labels: Bool[np.ndarray, " rows"],
        scores: Float[np.ndarray, " rows"],
        counted: Bool[np.ndarray, " rows"] | bool = True,
    ) -> Draws:
        padding = 0, padded_size(len(labels)) - len(labels)
        labels, scores = np.pad(labels, padding), np.pad(scores, padding)
        found = [
            kernel(labels, scores, np.pad(w, ((0, 0), padding))) for w in self._weights(counted)
        ]
        return np.concatenate(found).astype(float)

    def mean(
        self, values: Float[np.ndarray, " rows"], counted: Bool[np.ndarray, " rows"] | bool = True
    ) -> Draws:
        values = np.asarray(values, float)
        with np.errstate(invalid="ignore"):
            return np.concatenate([w @ values / w.sum(1) for w in self._weights(counted)])

    def _weights(self, counted: np.ndarray | bool) -> Iterator[Float[np.ndarray, "batch rows"]]:
        return (counts[:, self._groups].astype(np.float32) * counted for counts in self._counts)


def estimate(draws: Draws) -> dict[str, float | None]:
    """The value, and the middle 95% of the resamplings in which it is defined."""
    if np.isnan(draws[0]):
        return dict.fromkeys(("value", "low", "high"))
    low, high = np.nanpercentile(draws, [2.5, 97.5]).tolist()
    return {"value": float(draws[0]), "low": low, "high": high}
