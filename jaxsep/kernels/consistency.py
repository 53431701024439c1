"""A dialogue turn's scores, from its samples and from how they conflict with memory."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsep.kernels import entropy

# Together these can take risk to one half and no further: only the answer itself takes it past.
CONFLICT_WEIGHT, _ENTROPY_WEIGHT = 1 / 3, 1 / 4


class TurnScores(NamedTuple):
    semantic_entropy: Float[Array, "*batch"]
    likelihood_semantic_entropy: Float[Array, "*batch"]
    mc_se: Float[Array, "*batch"]
    conflict: Float[Array, "*batch"]
    risk: Float[Array, "*batch"]


@jax.jit
def turn_scores(
    cluster_ids: Int[Array, "*batch N"],
    log_likelihoods: Float[Array, "*batch N"],
    conflicting: Bool[Array, "*batch N"],
    drift: Float[Array, "*batch"],
    penalty: float = 0.1,
) -> TurnScores:
    """`conflict` is the conflicting samples' share of the likelihood, and

        risk = 1 - (1 - drift) (1 - conflict / 3) (1 - MC-SE / (4 log N)).

    A cluster id of -1 is padding. Here every sample conflicts, which entropy alone cannot see:

    >>> found = turn_scores(jnp.array([0, 0]), jnp.zeros(2), jnp.array([True, True]), 0.9)
    >>> [round(float(x), 2) for x in (found.mc_se, found.conflict, found.risk)]
    [0.0, 1.0, 0.93]
    """
    real = cluster_ids >= 0
    weights = jnp.where(conflicting, penalty, 1.0)
    mc_se = entropy.memory_conditioned_entropy(cluster_ids, log_likelihoods, weights)
    shares = jax.nn.softmax(log_likelihoods, where=real)
    conflict = jnp.minimum(jnp.where(conflicting, shares, 0).sum(-1), 1)
    spread = jnp.minimum(mc_se / jnp.log(jnp.maximum(real.sum(-1), 2)), 1)
    safe = (1 - drift) * (1 - CONFLICT_WEIGHT * conflict) * (1 - _ENTROPY_WEIGHT * spread)
    return TurnScores(
        entropy.discrete_semantic_entropy(cluster_ids),
        entropy.semantic_entropy(cluster_ids, log_likelihoods),
        mc_se,
        conflict,
        1 - safe,
    )
