"""Choosing a token: temperature, then top-k, then top-p."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsep.errors import InputError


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
        top, tokens = jax.lax.top_k(logits, count)
        log_total, entropy = entropy_of(logits)
        weights = jax.nn.softmax(top / (self.temperature or 1))
        if self.top_p < 1:
            weights = jnp.where(weights.cumsum(-1) - weights < self.top_p, weights, 0)
        # Flat over dropped tokens by construction: a parallel sum of zeros could still round up.
        cumulative = jax.lax.cummax(jnp.where(weights > 0, weights.cumsum(-1), 0), axis=1)
        return Candidates(tokens, top - log_total[:, None], cumulative, entropy)


def entropy_of(
    logits: Float[Array, "*batch V"],
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """What to subtract from a logit for its log-probability, and the distribution's entropy."""
    peak = logits.max(-1)
    shifted = logits - peak[..., None]
    mass = jnp.exp(shifted)
    total = mass.sum(-1)
    return peak + jnp.log(total), jnp.log(total) - (mass * shifted).sum(-1) / total
