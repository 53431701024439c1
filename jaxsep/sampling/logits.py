"""From logits to tokens: temperature, then top-k, then top-p, then a draw by quantile."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

_GROUP = 32


class Filters(NamedTuple):
    """For each row. Temperature 0 is greedy. `top_k` 0 and `top_p` 1 switch those filters off."""

    temperature: Float[Array, " rows"]
    top_k: Int[Array, " rows"]
    top_p: Float[Array, " rows"]


def quantile_of(
    key: PRNGKeyArray, sample: Int[Array, ""], token: Int[Array, ""]
) -> Float[Array, ""]:
    """Returns all the randomness in one token of one sample. A negative sample is greedy.

    It is `uniform(fold_in(key, sample), [n])[token]` for any n, which is never made whole.
    """
    words = jax.random.key_data(jax.random.fold_in(jax.random.fold_in(key, sample), token))
    uniform = ((words[0] ^ words[1]) >> 9).astype(jnp.float32) * 2**-23
    return jnp.where(sample < 0, 0, uniform)


def draw(
    logits: Float[Array, "rows V"],
    filters: Filters,
    rows: Int[Array, " draws"],
    quantiles: Float[Array, " draws"],
    candidates: int,
) -> Int[Array, " draws"]:
    """Returns the token at each quantile of its row, counting from the likeliest token.

    Args:
        candidates: How many tokens to rank. It must be at least every row's `top_k`.
    """
    temperature, count, mass = (x[:, None] for x in filters)
    top, tokens = top_k(logits, candidates := min(candidates, logits.shape[-1]))
    count = jnp.where(temperature == 0, 1, jnp.where(count == 0, candidates, count))
    # Slicing out the peak would make the compiler sort in place of its top-k.
    scaled = (top - top.max(-1, keepdims=True)) / jnp.maximum(temperature, 1e-30)
    weights = jax.nn.softmax(jnp.where(jnp.arange(candidates)[None] < count, scaled, -jnp.inf))
    weights = jnp.where((weights.cumsum(-1) - weights < mass) | (mass == 1), weights, 0)
    # Flat over dropped tokens by construction: a parallel sum of zeros could still round up.
    cumulative = jax.lax.cummax(jnp.where(weights > 0, weights.cumsum(-1), 0), axis=1)
    total, bits = cumulative[rows, -1], candidates.bit_length()

    def bisect(bit: Int[Array, ""], passed: Int[Array, " draws"]) -> Int[Array, " draws"]:
        further = jnp.minimum(passed + (1 << (bits - 1 - bit)), candidates).astype(passed.dtype)
        reached = cumulative[rows, further - 1]
        return jnp.where((reached <= quantiles * total) & (reached < total), further, passed)

    return tokens[rows, jax.lax.fori_loop(0, bits, bisect, jnp.zeros_like(rows))]


def score(
    logits: Float[Array, "rows V"], rows: Int[Array, " draws"], tokens: Int[Array, " draws"]
) -> tuple[Float[Array, " draws"], Float[Array, " draws"]]:
    """Returns each token's log-probability and its row's entropy, before any filter."""
    peak = logits.max(-1)
    shifted = logits - peak[:, None]
    mass = jnp.exp(shifted)
    total = mass.sum(-1)
    entropy = jnp.log(total) - (mass * shifted).sum(-1) / total
    return logits[rows, tokens] - (peak + jnp.log(total))[rows], entropy[rows]


def top_k(
    logits: Float[Array, "rows V"], count: int
) -> tuple[Float[Array, "rows k"], Int[Array, "rows k"]]:
    """`lax.top_k`, among the k groups with the highest peaks. A GPU would sort all the logits."""
    rows, vocabulary = logits.shape
    if count == 1 or 2 * count * _GROUP > vocabulary:
        return jax.lax.top_k(logits, count)
    padded = jnp.pad(logits, ((0, 0), (0, -vocabulary % _GROUP)), constant_values=-jnp.inf)
    groups = padded.reshape(rows, -1, _GROUP)
    best = jnp.sort(jax.lax.top_k(groups.max(-1), count)[1])  # in order, so that ties break alike
    top, at = jax.lax.top_k(
        jnp.take_along_axis(groups, best[..., None], 1).reshape(rows, -1), count
    )
    return top, jnp.take_along_axis(best, at // _GROUP, 1) * _GROUP + at % _GROUP
