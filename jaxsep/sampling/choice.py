"""Choosing a token: temperature, then top-k, then top-p."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsep.errors import InputError

_GROUP = 32


class Candidates(NamedTuple):
    """The tokens that may come next, likeliest first. Log-probabilities are the model's own."""

    tokens: Int[Array, "*batch k"]
    log_probs: Float[Array, "*batch k"]
    cumulative: Float[Array, "*batch k"]  # of the sampling weights, not normalised
    entropy: Float[Array, "*batch"]  # over the whole vocabulary

    def draw(
        self, uniform: Float[Array, "*batch"]
    ) -> tuple[Int[Array, "*batch"], Float[Array, "*batch"]]:
        """The token at that quantile, and its log-probability. Quantile 0 is the greedy token."""
        total = self.cumulative[..., -1:]
        passed = (self.cumulative <= uniform[..., None] * total) & (self.cumulative < total)
        index = passed.sum(-1, keepdims=True)
        token = jnp.take_along_axis(self.tokens, index, -1)[..., 0]
        return token, jnp.take_along_axis(self.log_probs, index, -1)[..., 0]


@dataclasses.dataclass(frozen=True)
class Choice:
    """Temperature 0 is greedy. `top_k` 0 and `top_p` 1 switch those filters off."""

    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 0.9

    def __post_init__(self) -> None:
        if not (self.temperature >= 0 and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise InputError(
                "Expected temperature >= 0, top_k >= 0 and 0 < top_p <= 1; "
                f"got {self.temperature}, {self.top_k} and {self.top_p}."
            )

    def candidates(self, logits: Float[Array, "rows V"]) -> Candidates:
        vocabulary = logits.shape[-1]
        count = min(self.top_k or vocabulary, vocabulary) if self.temperature else 1
        top, tokens = top_k(logits, count)
        log_total, entropy = entropy_of(logits)
        weights = jax.nn.softmax(top / (self.temperature or 1))
        if self.top_p < 1:
            weights = jnp.where(weights.cumsum(-1) - weights < self.top_p, weights, 0)
        # Flat over dropped tokens by construction: a parallel sum of zeros could still round up.
        cumulative = jax.lax.cummax(jnp.where(weights > 0, weights.cumsum(-1), 0), axis=1)
        return Candidates(tokens, top - log_total[:, None], cumulative, entropy)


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


def entropy_of(
    logits: Float[Array, "*batch V"],
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """What to subtract from a logit for its log-probability, and the distribution's entropy."""
    peak = logits.max(-1)
    shifted = logits - peak[..., None]
    mass = jnp.exp(shifted)
    total = mass.sum(-1)
    return peak + jnp.log(total), jnp.log(total) - (mass * shifted).sum(-1) / total
