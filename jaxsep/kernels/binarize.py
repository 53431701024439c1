"""Thresholds that turn entropies into high and low. High means greater than the threshold."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsep.kernels.sorting import sorter

_BLOCK = 32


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
    return _running_sum(centred) ** 2 / (below * (count - below))


def _running_sum(values: Float[Array, " rows"]) -> Float[Array, " rows"]:
    """As `cumsum`, but mostly a matrix product, which is faster on a CPU."""
    blocks = jnp.pad(values, (0, -len(values) % _BLOCK)).reshape(-1, _BLOCK)
    within = jnp.dot(blocks, jnp.tri(_BLOCK, dtype=values.dtype).T, precision="highest")
    before = jnp.pad(jnp.cumsum(within[:-1, -1]), (1, 0))
    return (within + before[:, None]).ravel()[: len(values)]


def _evenness(ordered: Float[Array, " rows"], count: Array) -> Float[Array, " rows"]:
    return -jnp.abs(jnp.arange(1, len(ordered) + 1, dtype=ordered.dtype) - count / 2)


def _split(
    merit: Callable[[Array, Array], Array], values: Float[Array, "*batch rows"], where: Array
) -> Float[Array, "*batch"]:
    if values.shape[-1:] == (0,):
        raise ValueError("A split needs at least one value.")
    filled, counts = _filled(values, where)
    return _thresholds(merit, sorter(filled).sort(filled), counts)


@jax.jit
def _filled(
    values: Float[Array, "*batch rows"], where: Array
) -> tuple[Float[Array, "*batch rows"], Float[Array, "*batch"]]:
    """Values that do not count tie with the largest that does, and no cut falls between ties."""
    where = jnp.broadcast_to(where, values.shape)
    largest = values.max(-1, where=where, initial=-jnp.inf, keepdims=True)
    return jnp.where(where, values, largest), where.sum(-1, dtype=values.dtype)


@functools.partial(jax.jit, static_argnums=0)
def _thresholds(
    merit: Callable[[Array, Array], Array], ordered: Float[Array, "*batch rows"], counts: Array
) -> Float[Array, "*batch"]:
    def threshold(low: Float[Array, " rows"], count: Float[Array, ""]) -> Float[Array, ""]:
        high = jnp.append(low[1:], low[-1])
        merits = jnp.where(high > low, merit(low, count), -jnp.inf)
        # The first of the best. A CPU's argmax takes four times as long.
        best = jnp.where(merits == merits.max(), jnp.arange(len(low)), len(low) - 1).min()
        middle = (low[best] + high[best]) / 2
        between = jnp.where(middle < high[best], middle, low[best])
        return jnp.where(jnp.isfinite(low[0] + low[-1]), between, jnp.nan)  # NaN sorts last

    return jnp.vectorize(threshold, signature="(n),()->()")(ordered, counts)
