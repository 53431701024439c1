"""Scores that weigh answers' likelihoods by how alike the answers are in meaning."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxsep.errors import InputError
from jaxsep.kernels.graphs import Similarities, Where, as_graph, edge_weights

_TEMPERATURE = 1e-3


def sentence_sar(
    log_likelihoods: Float[ArrayLike, "*batch N"],
    similarities: Similarities,
    where: Where = None,
    temperature: float = _TEMPERATURE,
) -> Float[Array, "*batch"]:
    """Returns the samples' mean surprisal, once similar ones lend each other their probability.

    A sample's is -log(p_i + Σ_{j≠i} s_ij p_j / temperature), as in Duan et al. (2024).

    >>> round(float(sentence_sar([-1, -3], [[1, 0], [0, 1]])), 4)
    2.0
    """
    edges, nodes = as_graph(similarities, where)
    if (likelihoods := jnp.asarray(log_likelihoods, float)).shape != nodes.shape:
        raise InputError(
            f"Expected one log-likelihood a sample, shape {nodes.shape}; got {likelihoods.shape}."
        )
    return _sentence_sar(likelihoods, edges, nodes, temperature)


def sar(
    log_probs: Float[ArrayLike, "*batch N T"],
    relevances: Float[ArrayLike, "*batch N T"],
    similarities: Similarities,
    where: Where = None,
    temperature: float = _TEMPERATURE,
) -> Float[Array, "*batch"]:
    """Returns SAR, for "shifting attention to relevance" (Duan et al. 2024).

    It is `sentence_sar`, where a sample's log-likelihood is the mean of its tokens'
    log-probabilities, weighted by their relevances. Padding has a relevance of 0.

    >>> round(float(sar([[-1, -9], [-3, 0]], [[1, 0], [1, 0]], [[1, 0], [0, 1]])), 4)
    2.0
    """
    log_probs, relevances = jnp.asarray(log_probs, float), jnp.asarray(relevances, float)
    if log_probs.shape != relevances.shape:
        raise InputError(
            f"Expected one relevance a token, shape {log_probs.shape}; got {relevances.shape}."
        )
    return sentence_sar(_weighted_mean(log_probs, relevances), similarities, where, temperature)


def cocoa(
    surprisal: Float[ArrayLike, "*batch"],
    similarities: Float[ArrayLike, "*batch N"],
    where: Where = None,
) -> Float[Array, "*batch"]:
    """Returns an answer's surprisal times its mean distance from the samples.

    This is CoCoA (Vashurin et al. 2025). The similarities are between the answer and each sample.

    >>> float(cocoa(2.0, [1, 0, 0, 0]))
    1.5
    """
    surprisal, similarities = jnp.asarray(surprisal, float), jnp.asarray(similarities, float)
    if not similarities.ndim or surprisal.shape != similarities.shape[:-1]:
        raise InputError(
            "Expected surprisals [...] and similarities [..., N]; "
            f"got {surprisal.shape} and {similarities.shape}."
        )
    return _cocoa(surprisal, similarities, None if where is None else jnp.asarray(where, bool))


@jax.jit
def _weighted_mean(values: Array, weights: Array) -> Float[Array, "*batch N"]:
    total = weights.sum(-1)
    return jnp.where(weights > 0, values * weights, 0).sum(-1) / jnp.where(total > 0, total, 1)


@jax.jit
def _sentence_sar(likelihoods: Array, edges: Array, nodes: Array, temperature: float) -> Array:
    is_own = jnp.broadcast_to(jnp.eye(nodes.shape[-1], dtype=bool), edges.shape)
    shares = jnp.where(is_own, 1, edge_weights(edges, nodes) / temperature)
    # In logarithms, since a long answer's probability is too small for a float.
    lent = jnp.where(nodes, likelihoods, 0)[..., None, :] + jnp.log(shares)
    return -jax.nn.logsumexp(lent, axis=-1).mean(-1, where=nodes)


@jax.jit
def _cocoa(surprisal: Array, similarities: Array, where: Array | None) -> Float[Array, "*batch"]:
    return surprisal * (1 - similarities).mean(-1, where=where)
