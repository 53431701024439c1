"""The scoring head: a pure function of one generation's states and surprisal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsep.errors import InputError


class Head(NamedTuple):
    """A pytree. Its methods take any leading axes, and run under `jit`, `vmap` and `pmap`.

    score = (states - center) · weights + surprisal_weight · log(1 + surprisal) + bias
    risk = sigmoid(slope · score + intercept)

    >>> head = Head(jnp.zeros((1, 2)), jnp.array([[1.0, -1.0]]), 0.5, 0.0)
    >>> round(float(head.risk([[3.0, 2.0]], surprisal=0.0)), 2)
    0.73
    """

    center: Float[ArrayLike, "layers D"]
    weights: Float[ArrayLike, "layers D"]
    surprisal_weight: Float[ArrayLike, ""]
    bias: Float[ArrayLike, ""]
    slope: Float[ArrayLike, ""] = 1.0
    intercept: Float[ArrayLike, ""] = 0.0

    def score(
        self, states: Float[ArrayLike, "*rows layers D"], surprisal: Float[ArrayLike, "*rows"]
    ) -> Float[Array, "*rows"]:
        """Orders answers as their risks do, and stays the same when the head is calibrated."""
        states, surprisal = jnp.asarray(states), jnp.asarray(surprisal)
        if states.shape != (expected := (*surprisal.shape, *jnp.shape(self.weights))):
            raise InputError(
                f"Expected states [..., layers, D] of shape {expected}, for surprisals of shape "
                f"{surprisal.shape}; got {states.shape}."
            )
        return _score(self, states, surprisal)

    def risk(
        self, states: Float[ArrayLike, "*rows layers D"], surprisal: Float[ArrayLike, "*rows"]
    ) -> Float[Array, "*rows"]:
        return self.risk_of_score(self.score(states, surprisal))

    def risk_of_score(self, score: Float[ArrayLike, "*rows"]) -> Float[Array, "*rows"]:
        return jax.nn.sigmoid(self.slope * jnp.asarray(score) + self.intercept)


@jax.jit
def _score(
    head: Head, states: Float[Array, "*rows layers D"], surprisal: Float[Array, "*rows"]
) -> Float[Array, "*rows"]:
    centred = states.astype(jnp.float32) - jnp.broadcast_to(head.center, states.shape)
    read = jnp.tensordot(centred, head.weights, 2, precision="highest")
    return read + head.surprisal_weight * jnp.log1p(surprisal.astype(jnp.float32)) + head.bias
