"""Semantic entropy probes for every layer and for the best band, scored on rows they never saw.

Fold f is tested by a probe whose threshold, band and weights come from the other folds alone. To
choose its band cheaply, each layer is fitted once for every pair of neighbouring folds, without
them: each of the two then validates for the other.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsep.errors import InputError
from jaxsep.kernels.binarize import best_split
from jaxsep.kernels.metrics import auroc
from jaxsep.probes.logistic import LogisticProbe, fit_logistic

BAND = 5
_log = logging.getLogger(__name__)


class Split(NamedTuple):
    """The rows to train on, and every row's label by a threshold found on those rows."""

    train: Bool[np.ndarray, " rows"]
    threshold: float
    high: Bool[np.ndarray, " rows"]

    @classmethod
    def of(cls, entropies: Float[np.ndarray, " rows"], train: Bool[np.ndarray, " rows"]) -> "Split":
        threshold = float(best_split(entropies[train]))
        return cls(train, threshold, entropies > threshold)


class Design(NamedTuple):
    folds: Int[np.ndarray, " rows"]
    inner: list[Split]  # split f leaves out folds f and f + 1
    outer: list[Split]  # split f leaves out fold f
    final: Split  # every row

    @classmethod
    def of(cls, entropies: Float[np.ndarray, " rows"], folds: Int[np.ndarray, " rows"]) -> "Design":
        if np.ptp(entropies) == 0:
            raise InputError(
                f"All {len(entropies)} questions have the same semantic entropy "
                f"({entropies[0]:.3f}), so a probe has nothing to learn. "
                "Mix easy and hard questions."
            )
        count = folds.max() + 1
        return cls(
            folds,
            [Split.of(entropies, (folds != f) & (folds != (f + 1) % count)) for f in range(count)],
            [Split.of(entropies, folds != f) for f in range(count)],
            Split.of(entropies, np.ones(len(folds), bool)),
        )

    @property
    def tested_high(self) -> Bool[np.ndarray, " rows"]:
        """Each row's label, by the threshold of the split that tests it."""
        return np.choose(self.folds, [split.high for split in self.outer])


class LayerFit(NamedTuple):
    inner_logits: Float[np.ndarray, "folds rows"]
    probe: LogisticProbe  # on every row


class BandFit(NamedTuple):
    logits: Float[np.ndarray, " rows"]
    probe: LogisticProbe


def fit_layer(states: Float[np.ndarray, "rows D"], design: Design) -> LayerFit:
    size = max(split.train.sum() for split in design.inner)
    logits = [_fit(states, split, size).logits(states) for split in design.inner]
    return LayerFit(np.stack(logits), _fit(states, design.final, len(states)))


def fit_band(states: Float[np.ndarray, "rows layers D"], split: Split) -> BandFit:
    features = states.reshape(len(states), -1)
    probe = _fit(features, split, len(features))
    return BandFit(np.asarray(probe.logits(features)), probe)


def held_out_auroc(
    inner_logits: Float[np.ndarray, "layers folds rows"],
    design: Design,
    labels: Callable[[Split], Bool[np.ndarray, " rows"]],
    counted: Bool[np.ndarray, " rows"],
) -> Float[np.ndarray, " layers"]:
    """Each layer's AUROC on the rows that its inner probes left out, averaged over those probes."""
    return _mean_of_defined(
        [
            auroc(labels(split), inner_logits[:, f], counted & ~split.train)
            for f, split in enumerate(design.inner)
        ]
    )


def choose_bands(
    inner_logits: Float[np.ndarray, "layers folds rows"], design: Design
) -> list[slice]:
    """The band for each outer split, then for the final one, as a slice of the layers."""

    def validation(f: int, fold: int) -> jax.Array:
        return auroc(design.inner[f].high, inner_logits[:, f], design.folds == fold)

    count = len(design.outer)
    scores = [
        _mean_of_defined([validation(f, (f + 1) % count), validation(f - 1, (f - 1) % count)])
        for f in range(count)
    ]
    return [best_band(by_layer) for by_layer in [*scores, _mean_of_defined(scores)]]


def best_band(scores: Float[np.ndarray, " layers"]) -> slice:
    """The adjacent layers with the highest mean score; of equals, the latest."""
    size = min(BAND, len(scores))
    means = np.lib.stride_tricks.sliding_window_view(np.nan_to_num(scores), size).mean(-1)
    start = int(np.flatnonzero(means == means.max())[-1])
    return slice(start, start + size)


def _fit(features: Float[np.ndarray, "rows D"], split: Split, size: int) -> LogisticProbe:
    """Training rows are padded to `size`, so that all splits share one compiled shape."""
    rows = np.flatnonzero(split.train)
    padded = np.resize(rows, size)
    probe = fit_logistic(features[padded], split.high[padded], np.arange(size) < len(rows))
    if not np.isfinite(probe.weights).all():
        raise InputError("A probe's fit overflowed float32: the activations are too large.")
    if not probe.converged:
        _log.warning("A probe stopped short of convergence.")
    return probe


def _mean_of_defined(values: list) -> Float[np.ndarray, " layers"]:
    return np.ma.masked_invalid(np.stack(values)).mean(0).filled(np.nan)
