"""How well scores rank rows.

A row counts `weights` times, so a batch of weights is a bootstrap that sorts only once. A NaN
among the scores gives NaN.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsep.kernels.sorting import sorter

_Row = Float[Array, " rows"]


def auroc(
    labels: Bool[ArrayLike, "*batch rows"],
    scores: Float[ArrayLike, "*batch rows"],
    weights: Float[ArrayLike, "*batch rows"] | None = None,
) -> Float[Array, "*batch"]:
    """The chance that a positive row scores above a negative one, with ties counted half.

    With one class only it is NaN.

    >>> float(auroc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]))
    0.875
    """
    return _measure(_auroc, labels, scores, weights)


def aurac(
    wrong: Bool[ArrayLike, "*batch rows"],
    scores: Float[ArrayLike, "*batch rows"],
    weights: Float[ArrayLike, "*batch rows"] | None = None,
) -> Float[Array, "*batch"]:
    """The area under the rejection-accuracy curve.

    It is the accuracy of the k lowest-scoring rows, averaged over every k and every order of ties.

    >>> round(float(aurac([0, 1], [0.1, 0.9])), 4)
    0.75
    """
    return _measure(_aurac, wrong, scores, weights)


def prediction_rejection_ratio(
    wrong: Bool[ArrayLike, "*batch rows"],
    scores: Float[ArrayLike, "*batch rows"],
    weights: Float[ArrayLike, "*batch rows"] | None = None,
) -> Float[Array, "*batch"]:
    """`aurac`, on a scale where a random order is 0 and a perfect one 1. NaN with one class only.

    >>> round(float(prediction_rejection_ratio([0, 0, 1], [0.1, 0.2, 0.9])), 4)
    1.0
    """
    return _measure(_rejection_ratio, wrong, scores, weights)


def _measure(
    metric: Callable[..., Array], labels: ArrayLike, scores: ArrayLike, weights: ArrayLike | None
) -> Float[Array, "*batch"]:
    if isinstance(scores, np.ndarray) and scores.dtype == np.float64:
        # By rank, since rounding to float32 would tie close scores, such as probabilities near 1.
        scores = np.where(np.isnan(scores), np.nan, np.unique(scores, return_inverse=True)[1])
    labels, scores = jnp.asarray(labels, bool), jnp.asarray(scores, float)
    weights = jnp.ones(scores.shape[-1:]) if weights is None else jnp.asarray(weights, float)
    rank = max(labels.ndim, scores.ndim, weights.ndim)
    library = sorter(scores)
    order = library.argsort(library.asarray(scores), stable=False)
    arrays = labels, scores, weights, order
    return _batched(metric, *(jnp.asarray(x)[(None,) * (rank - x.ndim)] for x in arrays))


@functools.partial(jax.jit, static_argnums=0)
def _batched(metric: Callable[..., Array], *arrays: Array) -> Float[Array, "*batch"]:
    def in_order(labels: _Row, scores: _Row, weights: _Row, order: _Row) -> Float[Array, ""]:
        labels, scores, weights = labels[order], scores[order], weights[order]
        rises = scores[1:] > scores[:-1]
        found = metric(jnp.where(labels, weights, 0), jnp.where(labels, 0, weights), rises)
        return jnp.where(jnp.isnan(scores).any(), jnp.nan, found)

    return jnp.vectorize(in_order, signature="(n),(n),(n),(n)->()")(*arrays)


def _around_ties(values: _Row, rises: Bool[Array, " rows-1"]) -> tuple[_Row, _Row]:
    """The sum of `values` before the start of each row's run of tied scores, and up to its end."""
    seen = jnp.cumsum(values)
    before = jax.lax.cummax(jnp.where(jnp.append(True, rises), seen - values, 0))
    return before, jax.lax.cummin(jnp.where(jnp.append(rises, True), seen, jnp.inf), reverse=True)


def _auroc(positives: _Row, negatives: _Row, rises: Bool[Array, " rows-1"]) -> Float[Array, ""]:
    below, up_to = _around_ties(negatives, rises)
    return (positives * (below + up_to)).sum() / (2 * positives.sum() * negatives.sum())


def _aurac(wrong: _Row, right: _Row, rises: Bool[Array, " rows-1"]) -> Float[Array, ""]:
    start, end = _around_ties(wrong + right, rises)
    right_before, right_up_to = _around_ties(right, rises)
    # Across a run of ties the right rows come evenly, so its accuracies have a closed-form sum.
    slope = (right_up_to - right_before) / jnp.where(end > start, end - start, 1)
    sums = slope * (end - start) + (right_before - slope * start) * _harmonic(start, end)
    return jnp.where(jnp.append(rises, True), sums, 0).sum() / end[-1]


def _rejection_ratio(wrong: _Row, right: _Row, rises: Bool[Array, " rows-1"]) -> Float[Array, ""]:
    total = (wrong + right).sum()
    accuracy = right.sum() / total
    best_gain = accuracy * _harmonic(right.sum(), total)
    return jnp.where(best_gain > 0, (_aurac(wrong, right, rises) - accuracy) / best_gain, jnp.nan)


def _harmonic(start: Array, end: Array) -> Array:
    """Σ 1/k for start < k <= end. A difference of digammas would cancel in float32."""
    shift = 3  # terms that are summed exactly, where the series is poor
    first = sum((end - start) / ((start + k) * (end + k)) for k in range(1, shift + 1))
    low, high = start + shift + 0.5, end + shift + 0.5
    series = (high**-2 - low**-2) / 24 - 7 * (high**-4 - low**-4) / 960
    return first + jnp.log1p((end - start) / low) + series
