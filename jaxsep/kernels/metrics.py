"""How well scores rank rows."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float


def auroc(
    labels: Bool[ArrayLike, "*batch rows"],
    scores: Float[ArrayLike, "*batch rows"],
    weights: Float[ArrayLike, "*batch rows"] | None = None,
) -> Float[Array, "*batch"]:
    """The chance that a positive row scores above a negative one, with ties counted half.

    A row counts `weights` times, so a batch of weights is a bootstrap that sorts only once.
    The result is NaN with one class only, or if a score is NaN.

    >>> float(auroc([0, 0, 1, 1], [0.1, 0.5, 0.5, 0.9]))
    0.875
    """
    if isinstance(scores, np.ndarray) and scores.dtype == np.float64:
        # By rank, since rounding to float32 would tie close scores, such as probabilities near 1.
        scores = np.where(np.isnan(scores), np.nan, np.unique(scores, return_inverse=True)[1])
    labels, scores = jnp.asarray(labels, bool), jnp.asarray(scores, float)
    weights = jnp.ones(scores.shape[-1:]) if weights is None else jnp.asarray(weights, float)
    rank = max(labels.ndim, scores.ndim, weights.ndim)
    return _auroc(*(jnp.array(x, ndmin=rank) for x in (labels, scores, weights)))


@jax.jit
@functools.partial(jnp.vectorize, signature="(n),(n),(n)->()")
def _auroc(
    labels: Bool[Array, " rows"], scores: Float[Array, " rows"], weights: Float[Array, " rows"]
) -> Float[Array, ""]:
    order = jnp.argsort(scores, stable=False)
    labels, scores, weights = labels[order], scores[order], weights[order]
    positives, negatives = jnp.where(labels, weights, 0), jnp.where(labels, 0, weights)
    # Negatives before the start of each row's run of tied scores, and up to its end.
    seen = jnp.cumsum(negatives)
    rises = scores[1:] > scores[:-1]
    below = jax.lax.cummax(jnp.where(jnp.append(True, rises), seen - negatives, 0))
    up_to = jax.lax.cummin(jnp.where(jnp.append(rises, True), seen, jnp.inf), reverse=True)
    area = (positives * (below + up_to)).sum() / (2 * positives.sum() * negatives.sum())
    return jnp.where(jnp.isnan(scores).any(), jnp.nan, area)
