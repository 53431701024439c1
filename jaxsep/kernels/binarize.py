"""Thresholds that turn entropies into high and low. High means greater than the threshold."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float


def best_split(values: Float[ArrayLike, "*batch rows"]) -> Float[Array, "*batch"]:
    """The threshold that minimises the squared distance of values to the mean of their side.

    It is exact, and lies midway between two neighbouring values. If all values are equal it is
    that value, so none is high.

    >>> float(best_split([0.0, 0.5, 2.0, 2.5]))
    1.25
    """
    return _best_split(jnp.asarray(values, float))


@jax.jit
@functools.partial(jnp.vectorize, signature="(n)->()")
def _best_split(values: Float[Array, " rows"]) -> Float[Array, ""]:
    rows = len(values)
    if rows == 0:
        raise ValueError("best_split needs at least one value.")
    low = jnp.sort(values)
    high = jnp.append(low[1:], low[-1])
    below = jnp.arange(1, rows + 1, dtype=values.dtype)
    # The least spread within the sides is the most spread between them.
    between = jnp.cumsum(low - low.mean()) ** 2 / (below * (rows - below))
    best = jnp.argmax(jnp.where(high > low, between, -jnp.inf))
    middle = (low[best] + high[best]) / 2
    threshold = jnp.where(middle < high[best], middle, low[best])
    return jnp.where(jnp.isfinite(values).all(), threshold, jnp.nan)
