"""Entropies over sampled answers, in nats. A cluster id of -1 marks padding."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

_FEW = 12


def discrete_semantic_entropy(cluster_ids: Int[ArrayLike, "*batch N"]) -> Float[Array, "*batch"]:
    """-Σ p log p, where p is the fraction of the samples in each cluster.

    >>> round(float(discrete_semantic_entropy([0, 0, 1, 1, -1])), 4)
    0.6931
    """
    return _discrete(jnp.asarray(cluster_ids))


def semantic_entropy(
    cluster_ids: Int[ArrayLike, "*batch N"], log_likelihoods: Float[ArrayLike, "*batch N"]
) -> Float[Array, "*batch"]:
    """-Σ p log p, where p is each cluster's share of the samples' likelihood.

    Pass mean token log-probabilities for the length-normalised form, and sums for the other.

    >>> round(float(semantic_entropy([0, 1], jnp.log(jnp.array([0.3, 0.1])))), 4)
    0.5623
    """
    return _weighted(jnp.asarray(cluster_ids), jnp.asarray(log_likelihoods, float))


def memory_conditioned_entropy(
    cluster_ids: Int[ArrayLike, "*batch N"],
    log_likelihoods: Float[ArrayLike, "*batch N"],
    weights: Float[ArrayLike, "*batch N"],
) -> Float[Array, "*batch"]:
    """Semantic entropy after each sample's likelihood is multiplied by its weight.

    >>> round(float(memory_conditioned_entropy([0, 1], [-1.0, -1.0], [1.0, 0.1])), 4)
    0.3046
    """
    log_weights = jnp.log(jnp.asarray(weights, float))
    return semantic_entropy(cluster_ids, jnp.asarray(log_likelihoods, float) + log_weights)


def monte_carlo_semantic_entropy(
    cluster_ids: Int[ArrayLike, "*batch N"], log_likelihoods: Float[ArrayLike, "*batch N"]
) -> Float[Array, "*batch"]:
    """-(1/K) Σ log p over the K clusters, with p as in `semantic_entropy`."""
    return _monte_carlo(jnp.asarray(cluster_ids), jnp.asarray(log_likelihoods, float))


def naive_entropy(
    log_likelihoods: Float[ArrayLike, "*batch N"], where: Bool[ArrayLike, "*batch N"] | None = None
) -> Float[Array, "*batch"]:
    """Minus the mean over samples of each sample's mean token log-probability."""
    return -jnp.mean(jnp.asarray(log_likelihoods, float), axis=-1, where=where)


def _together(ids: Int[Array, "*batch N"]) -> Bool[Array, "*batch N N"]:
    return (ids[..., :, None] == ids[..., None, :]) & (ids[..., None, :] >= 0)


@jax.jit
def _discrete(ids: Int[Array, "*batch N"]) -> Float[Array, "*batch"]:
    # Summing by cluster size gives equal partitions equal bits, so ties stay ties in an AUROC.
    ids, numbers = jnp.moveaxis(ids, -1, 0), jnp.arange(ids.shape[-1])
    total = jnp.maximum(_sum(lambda x: x >= 0, ids), 1).astype(float)
    sizes = _each(lambda own: _sum(lambda x: (x == own) & (x >= 0), ids), ids)

    def term(number: Int[Array, ""]) -> Float[Array, "*batch"]:
        size = (number + 1).astype(float)
        samples = _sum(lambda x: x == number + 1, sizes).astype(float)
        return samples * jnp.log1p((total - size) / size)

    return _sum(term, numbers) / total


def _each(function: Callable[[Array], Array], items: Any) -> Any:
    """A few are written out, so that a CPU vectorises over the batch and makes one pass."""
    return list(map(function, items)) if 0 < len(items) <= _FEW else jax.vmap(function)(items)


def _sum(function: Callable[[Array], Array], items: Any) -> Any:
    terms = _each(function, items)
    return sum(terms) if isinstance(terms, list) else terms.sum(0)


def _cluster_surprise(
    ids: Int[Array, "*batch N"], log_likelihoods: Float[Array, "*batch N"]
) -> tuple[Float[Array, "*batch N"], Bool[Array, "*batch N"]]:
    """-log p of each sample's cluster, and which samples are the first of their clusters."""
    if ids.shape != log_likelihoods.shape:
        raise ValueError(
            f"Expected one log-likelihood a sample, shape {ids.shape}; got {log_likelihoods.shape}."
        )
    together = _together(ids)
    first = (ids >= 0) & ~jnp.tril(together, -1).any(-1)
    members = jnp.where(together, log_likelihoods[..., None, :], -jnp.inf)
    log_mass = jnp.where(first, jax.nn.logsumexp(members, axis=-1), -jnp.inf)
    first &= log_mass != -jnp.inf
    return jnp.where(first, 0.0 - jax.nn.log_softmax(log_mass, axis=-1), 0), first


@jax.jit
def _weighted(
    ids: Int[Array, "*batch N"], log_likelihoods: Float[Array, "*batch N"]
) -> Float[Array, "*batch"]:
    surprise, _ = _cluster_surprise(ids, log_likelihoods)
    return (jnp.exp(-surprise) * surprise).sum(-1)


@jax.jit
def _monte_carlo(
    ids: Int[Array, "*batch N"], log_likelihoods: Float[Array, "*batch N"]
) -> Float[Array, "*batch"]:
    surprise, first = _cluster_surprise(ids, log_likelihoods)
    return surprise.sum(-1) / jnp.maximum(first.sum(-1), 1).astype(float)
