"""Thresholds that turn entropies into high and low. High means greater than the threshold."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float


def best_split(
    values: Float[ArrayLike, "*batch rows"], where: Bool[ArrayLike, "*#batch rows"] = True
) -> Float[Array, "*batch"]:
    """The threshold that minimises the squared distance of values to the mean of their side.

    It is exact, and lies midway between two neighbouring values. If all values are equal it is
    that value, so none is high. Values count only `where` that is true.

    >>> float(best_split([0.0, 0.5, 2.0, 2.5]))
    1.25
    """
    return _split(_spread_between, jnp.asarray(values, float), jnp.asarray(where, bool))


def even_split(
    values: Float[ArrayLike, "*batch rows"], where: Bool[ArrayLike, "*#batch rows"] = True
) -> Float[Array, "*batch"]:
    """The threshold whose two sides are as near in size as tied values allow.

    >>> float(even_split([0.0, 1.0, 2.0, 2.0, 2.0]))
    1.5
    """
    return _split(_evenness, jnp.asarray(values, float), jnp.asarray(where, bool))


@jax.jit
def split_error(
    values: Float[Array, " rows"], thresholds: Float[Array, " T"]
) -> Float[Array, " T"]:
    """What `best_split` minimises: the mean squared distance of values to the mean of their side.

    >>> split_error(jnp.array([0.0, 2.0]), jnp.array([1.0, 3.0])).tolist()
    [0.0, 1.0]
    """
    ordered = jnp.sort(values)
    between = jnp.pad(_spread_between(ordered, jnp.float32(len(values)))[:-1], 1)
    return ordered.var() - between[jnp.searchsorted(ordered, thresholds, side="right")]


def _spread_between(ordered: Float[Array, " rows"], count: Array) -> Float[Array, " rows"]:
    """For a cut after each value. The most spread between the sides is the least within them."""
    below = jnp.arange(1, len(ordered) + 1, dtype=ordered.dtype)
    centred = ordered - ordered.mean(where=below <= count)
    return jnp.cumsum(centred) ** 2 / (below * (count - below))


def _evenness(ordered: Float[Array, " rows"], count: Array) -> Float[Array, " rows"]:
    return -jnp.abs(jnp.arange(1, len(ordered) + 1, dtype=ordered.dtype) - count / 2)


@functools.partial(jax.jit, static_argnums=0)
def _split(
    merit: Callable[[Array, Array], Array], values: Float[Array, "*batch rows"], where: Array
) -> Float[Array, "*batch"]:
    if values.shape[-1:] == (0,):
        raise ValueError("A split needs at least one value.")

    def threshold(values: Float[Array, " rows"], where: Bool[Array, " rows"]) -> Float[Array, ""]:
        # Values that do not count tie with the largest that does, and no cut falls between ties.
        low = jnp.sort(jnp.where(where, values, values.max(where=where, initial=-jnp.inf)))
        high = jnp.append(low[1:], low[-1])
        best = jnp.argmax(jnp.where(high > low, merit(low, where.sum(dtype=low.dtype)), -jnp.inf))
        middle = (low[best] + high[best]) / 2
        between = jnp.where(middle < high[best], middle, low[best])
        return jnp.where(jnp.isfinite(low).all(), between, jnp.nan)

    where = jnp.broadcast_to(where, values.shape)
    return jnp.vectorize(threshold, signature="(n),(n)->()")(values, where)
