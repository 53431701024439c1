"""L2-regularised logistic regression, run to convergence."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from jaxsep.errors import InputError, require
from jaxsep.probes import lbfgs, newton
from jaxsep.probes.objective import Objective

_NEWTON_ROWS = 256  # with fewer, a second solver would not repay its compiling


class LogisticProbe(NamedTuple):
    """sigmoid((features - center) · weights + bias). Centring keeps float32 accurate."""

    center: Float[Array, " D"]
    weights: Float[Array, " D"]
    bias: Float[Array, ""]
    converged: Bool[Array, ""]

    def logits(self, features: Float[ArrayLike, "*rows D"]) -> Float[Array, "*rows"]:
        return _logits(self, jnp.asarray(features, jnp.float32))

    def predict_proba(self, features: Float[ArrayLike, "*rows D"]) -> Float[Array, "*rows"]:
        """The probability of label 1."""
        return jax.nn.sigmoid(self.logits(features))


def fit_logistic(
    features: Float[ArrayLike, "rows D"],
    labels: Float[ArrayLike, " rows"],
    weights: Float[ArrayLike, " rows"] | None = None,
) -> LogisticProbe:
    """Minimises Σ weight · log-loss + ½‖w‖², as scikit-learn does with C = 1.

    The intercept is not penalised and features are not scaled. Labels may be soft, and a row of
    weight 0 is left out.

    >>> probe = fit_logistic([[-2.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1])
    >>> round(float(probe.predict_proba([[1.0]])[0]), 2)
    0.73
    """
    x, y = jnp.asarray(features, jnp.float32), jnp.asarray(labels, jnp.float32)
    w = jnp.ones_like(y) if weights is None else jnp.asarray(weights, jnp.float32)
    if x.ndim != 2 or x.size == 0 or not y.shape == w.shape == x.shape[:1]:
        raise InputError(
            f"Expected features [rows, D] with a label and weight a row; "
            f"got {x.shape}, {y.shape} and {w.shape}."
        )
    require((y >= 0) & (y <= 1) & (w >= 0), "Expected labels between 0 and 1, and weights >= 0.")
    require(jnp.isfinite(x), "Expected finite features.")
    return _fit(x, y, w)


@jax.jit
def _logits(probe: LogisticProbe, features: Float[Array, "*rows D"]) -> Float[Array, "*rows"]:
    centred = features - jnp.broadcast_to(probe.center, features.shape)
    return jnp.dot(centred, probe.weights, precision="highest") + probe.bias


@jax.jit
def _fit(
    features: Float[Array, "rows D"], labels: Float[Array, " rows"], weights: Float[Array, " rows"]
) -> LogisticProbe:
    with jax.default_matmul_precision("highest"):
        center = weights @ features / weights.sum()
        centred = jnp.where(weights[:, None] > 0, features - center[None], 0)
        problem = centred, Objective(labels, weights)
        if not _NEWTON_ROWS <= len(features) <= features.shape[1]:
            return LogisticProbe(center, *lbfgs.solve(*problem))
        quick = newton.solve(*problem)
        found = jax.lax.cond(quick[-1], lambda: quick, lambda: lbfgs.solve(*problem))
        return LogisticProbe(center, *found)
