"""Scores of the graph whose nodes are sampled answers, and whose edges say how alike they are.

An edge's weight is the mean of its two directions. `where` is false for samples that are padding.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsep.errors import InputError

Similarities = Float[ArrayLike, "*batch N N"]
Where = Bool[ArrayLike, "*batch N"] | None


def degree_score(similarities: Similarities, where: Where = None) -> Float[Array, "*batch"]:
    """Returns one minus the mean similarity of all pairs of samples (Lin et al. 2024).

    >>> float(degree_score([[1, 0], [0, 1]]))
    0.5
    """
    return _degree(*as_graph(similarities, where))


def eigenvalue_score(similarities: Similarities, where: Where = None) -> Float[Array, "*batch"]:
    """Returns a soft count of the samples' meanings (Lin et al. 2024).

    It is Σ max(0, 1 - λ) over the eigenvalues of the graph's normalised Laplacian.

    >>> round(float(eigenvalue_score([[1, 1, 0], [1, 1, 0], [0, 0, 1]])), 4)
    2.0
    """
    return _eigenvalue(*as_graph(similarities, where))


def kernel_language_entropy(
    similarities: Similarities, where: Where = None, time: float = 0.3
) -> Float[Array, "*batch"]:
    """Returns the von Neumann entropy of the graph's heat kernel, in nats (Nikitin et al. 2024).

    The kernel is exp(-time · L), scaled to a diagonal of 1/N. As in the paper, an edge weighs the
    sum of its two directions, and a similarity is 1 for entailment and 0.5 for a neutral verdict.

    >>> round(float(kernel_language_entropy([[1, 0], [0, 1]])), 4)
    0.6931
    """
    return _kernel_entropy(*as_graph(similarities, where), time)


def as_graph(
    similarities: Similarities, where: Where
) -> tuple[Float[Array, "*batch N N"], Bool[Array, "*batch N"]]:
    """Returns both as arrays, once their shapes are known to agree."""
    edges = jnp.asarray(similarities, float)
    nodes = jnp.ones(edges.shape[:-1], bool) if where is None else jnp.asarray(where, bool)
    if not nodes.ndim or edges.shape != (*nodes.shape, nodes.shape[-1]):
        raise InputError(
            f"Expected similarities [..., N, N] and where [..., N]; "
            f"got {edges.shape} and {nodes.shape}."
        )
    return edges, nodes


def edge_weights(
    edges: Float[Array, "*batch N N"], nodes: Bool[Array, "*batch N"]
) -> Float[Array, "*batch N N"]:
    """Returns symmetric weights, in which padding has no edge."""
    return jnp.where(nodes[..., :, None] & nodes[..., None, :], (edges + edges.mT) / 2, 0)


@jax.jit
def _degree(edges: Array, nodes: Array) -> Float[Array, "*batch"]:
    return 1 - edge_weights(edges, nodes).sum((-2, -1)) / nodes.sum(-1, float) ** 2


@jax.jit
def _eigenvalue(edges: Array, nodes: Array) -> Float[Array, "*batch"]:
    weights = edge_weights(edges, nodes)
    return jnp.maximum(jnp.linalg.eigvalsh(_divided(weights, weights.sum(-1))), 0).sum(-1)


@jax.jit
def _kernel_entropy(edges: Array, nodes: Array, time: float) -> Float[Array, "*batch"]:
    weights = 2 * edge_weights(edges, nodes)
    diagonal = jnp.broadcast_to(jnp.eye(nodes.shape[-1]), weights.shape)
    rates, modes = jnp.linalg.eigh(diagonal * weights.sum(-1, keepdims=True) - weights)
    heat = jnp.matmul(modes * jnp.exp(-time * rates)[..., None, :], modes.mT, precision="highest")
    heat = edge_weights(heat, nodes)
    scale = jnp.diagonal(heat, axis1=-2, axis2=-1) * nodes.sum(-1, float, keepdims=True)
    shares = jnp.linalg.eigvalsh(_divided(heat, scale))
    return jax.scipy.special.entr(jnp.maximum(shares, 0)).sum(-1)


def _divided(matrix: Float[Array, "*batch N N"], by: Float[Array, "*batch N"]) -> Array:
    """Divides each entry by the square roots of its row's and its column's number, if positive."""
    scale = jnp.where(by > 0, jax.lax.rsqrt(by), 0)
    return matrix * scale[..., :, None] * scale[..., None, :]
