"""How far the states of sampled answers spread."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsep.errors import InputError


def eigenscore(
    states: Float[ArrayLike, "*batch N D"],
    where: Bool[ArrayLike, "*batch N"] | None = None,
    regulariser: float = 1e-3,
) -> Float[Array, "*batch"]:
    """Returns EigenScore (Chen et al. 2024): log det(Z Zᵀ + regulariser · I) / N.

    A row of Z is one sample's states, less their own mean. `where` is false for padding.

    >>> alike, apart = [[1, -1, 0], [1, -1, 0]], [[1, -1, 0], [0, 1, -1]]
    >>> bool(eigenscore(alike) < eigenscore(apart))
    True
    """
    states = jnp.asarray(states, float)
    real = jnp.ones(states.shape[:-1], bool) if where is None else jnp.asarray(where, bool)
    if states.ndim < 2 or real.shape != states.shape[:-1]:
        raise InputError(
            f"Expected states [..., N, D] and where [..., N]; got {states.shape} and {real.shape}."
        )
    return _eigenscore(states, real, regulariser)


@jax.jit
def _eigenscore(states: Array, real: Array, regulariser: float) -> Float[Array, "*batch"]:
    centred = jnp.where(real[..., None], states - states.mean(-1, keepdims=True), 0)
    # Not by way of Z Zᵀ, whose rounding in float32 would exceed the regulariser.
    squares = jnp.linalg.svd(centred, compute_uv=False) ** 2
    return jnp.log(regulariser) + jnp.log1p(squares / regulariser).sum(-1) / real.sum(-1, float)
