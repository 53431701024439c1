"""The scoring head: a pure function of the states and surprisal of an answer or a sentence."""

import functools
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxsep.detector.ridge import Ridge
from jaxsep.errors import InputError, require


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

    @classmethod
    def of(cls, fit: Ridge) -> Head:
        """Returns the head of a regression on one layer's states and log(1 + surprisal)."""
        return cls(fit.center[None], fit.weights[None], fit.extra_weights[0], fit.bias)

    def score(
        self,
        states: Float[ArrayLike, "*rows layers D"],
        surprisal: Float[ArrayLike, "*rows"] | None = None,
    ) -> Float[Array, "*rows"]:
        """Orders answers as their risks do, and stays the same when the head is calibrated."""
        states = jnp.asarray(states)
        if surprisal is None:  # for a head that was fitted without
            message = "This head also reads the answer's surprisal: minus its log-likelihood."
            require(jnp.asarray(self.surprisal_weight) == 0, message)
            surprisal = jnp.zeros(states.shape[: -np.ndim(self.weights)])
        surprisal = jnp.asarray(surprisal)
        if states.shape != (expected := (*surprisal.shape, *jnp.shape(self.weights))):
            raise InputError(
                f"Expected states [..., layers, D] of shape {expected}, for surprisals of shape "
                f"{surprisal.shape}; got {states.shape}."
            )
        return _compiled_score(self, states, surprisal)

    def risk(
        self,
        states: Float[ArrayLike, "*rows layers D"],
        surprisal: Float[ArrayLike, "*rows"] | None = None,
    ) -> Float[Array, "*rows"]:
        return self.risk_of_score(self.score(states, surprisal))

    def risk_of_score(self, score: Float[ArrayLike, "*rows"]) -> Float[Array, "*rows"]:
        return _risk(jnp, self, jnp.asarray(score))

    def on_host(
        self, states: Float[np.ndarray, "layers D"], surprisal: float
    ) -> tuple[float, float]:
        """One row's score and risk, in NumPy: a call to the device would wait behind a model's."""
        score = _score(np, self, states, np.asarray(surprisal))
        return float(score), float(_risk(np, self, score))


def _score(xp: ModuleType, head: Head, states: Any, surprisal: Any) -> Any:
    center, weights = (xp.broadcast_to(x, states.shape) for x in (head.center, head.weights))
    read = ((states.astype("float32") - center) * weights).sum(
        tuple(range(-np.ndim(head.weights), 0))
    )
    return read + head.surprisal_weight * xp.log1p(surprisal.astype("float32")) + head.bias


_compiled_score = jax.jit(functools.partial(_score, jnp))


def _risk(xp: ModuleType, head: Head, score: Any) -> Any:
    return xp.exp(-xp.logaddexp(0, -(head.slope * score + head.intercept)))
