"""L2-regularised logistic regression, run to convergence by `optax.lbfgs`.

Hidden states are so badly conditioned that plain L-BFGS needs thousands of steps. Here it restarts
every few steps in coordinates that whiten the current Hessian, and needs a few dozen.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsep.errors import InputError, require

_STEPS_A_ROUND, _MAX_ROUNDS = 12, 40
# Of the gradient's norm in whitened coordinates, which is the distance still to go. Rounding keeps
# some problems from the first; they stop once within the second and no longer improving.
_TOLERANCE, _LOOSE_TOLERANCE = 1e-4, 2e-3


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
        # The solution lies in the span of the rows. A basis built from the largest rows first also
        # puts the huge directions of hidden states on axes of their own, where float32 copes.
        order = jnp.argsort(-jnp.linalg.norm(centred, axis=1))
        basis, coordinates = jnp.linalg.qr(centred[order].T)
        solution, converged = _solve(coordinates.T, labels[order], weights[order])
        return LogisticProbe(center, basis @ solution[:-1], solution[-1], converged)


def _preconditioner(hessian: Float[Array, "D D"]) -> Float[Array, "D D"]:
    """A Cholesky factor, with as little extra diagonal as rounding allows. It only steers steps."""

    def attempt(extra: Float[Array, ""]) -> tuple[Array, Array]:
        return jnp.linalg.cholesky(hessian + jnp.diag(extra * jnp.diag(hessian) + 1e-9)), extra

    return jax.lax.while_loop(
        lambda tried: jnp.isnan(tried[0][-1, -1]) & (tried[1] < 1),
        lambda tried: attempt(10 * tried[1]),
        attempt(jnp.float32(1e-6)),
    )[0]


class _Iterate(NamedTuple):
    w: Float[Array, " D"]
    logits: Float[Array, " rows"]
    whitened: Float[Array, " D"]  # the way come this round, in the coordinates that L-BFGS sees
    gradient: Float[Array, " D"]  # in those too
    memory: optax.OptState
    steps: Int[Array, ""]


def _solve(
    features: Float[Array, "rows D"], labels: Float[Array, " rows"], weights: Float[Array, " rows"]
) -> tuple[Float[Array, " D+1"], Bool[Array, ""]]:
    """The weights, then the intercept."""
    x = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    penalty = jnp.ones(x.shape[1], x.dtype).at[-1].set(0)
    lbfgs = optax.lbfgs(memory_size=_STEPS_A_ROUND, scale_init_precond=False, linesearch=None)

    def residuals(logits: Float[Array, " rows"]) -> Float[Array, " rows"]:
        # Not sigmoid - label, which rounds to 0 on the confident rows that large states give.
        return weights * ((1 - labels) * jax.nn.sigmoid(logits) - labels * jax.nn.sigmoid(-logits))

    def curvatures(logits: Float[Array, " rows"]) -> Float[Array, " rows"]:
        return weights * jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)

    def line_search(w: Array, logits: Array, move: Array, logit_move: Array) -> Float[Array, ""]:
        """Where the slope along `move` is 0. Slopes stay accurate where losses stop differing."""

        def refine(_: int, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            low, size, high = bracket
            moved = logits + size * logit_move
            slope = residuals(moved) @ logit_move + (penalty * (w + size * move)) @ move
            bend = curvatures(moved) @ logit_move**2 + penalty @ move**2
            low, high = jnp.where(slope < 0, size, low), jnp.where(slope < 0, high, size)
            newton = size - slope / bend
            return (
                low,
                jnp.where((low <= newton) & (newton <= high), newton, (low + high) / 2),
                high,
            )

        bracket = (jnp.float32(0), jnp.float32(1), jnp.float32(64))
        return jax.lax.fori_loop(0, 10, refine, bracket)[1]

    def one_round(w: Float[Array, " D"]) -> tuple[Float[Array, ""], Float[Array, " D"]]:
        """The distance to go from `w`, and a better point."""
        logits = x @ w
        factor = _preconditioner((x.T * curvatures(logits)[None]) @ x + jnp.diag(penalty))

        def whitened_gradient(w: Array, logits: Array) -> Array:
            return solve_triangular(factor, residuals(logits) @ x + penalty * w, lower=True)

        def one_step(at: _Iterate) -> _Iterate:
            direction, memory = lbfgs.update(at.gradient, at.memory, at.whitened)
            move = solve_triangular(factor, direction, lower=True, trans="T")
            logit_move = x @ move
            size = line_search(at.w, at.logits, move, logit_move)
            w, logits = at.w + size * move, at.logits + size * logit_move
            whitened = at.whitened + size * direction
            return _Iterate(w, logits, whitened, whitened_gradient(w, logits), memory, at.steps + 1)

        # Past the tolerance, gradients are rounding noise, which L-BFGS would take for curvature.
        def goes_on(at: _Iterate) -> Array:
            return (jnp.linalg.norm(at.gradient) > _TOLERANCE) & (at.steps < _STEPS_A_ROUND)

        start = _Iterate(
            w, logits, 0 * w, whitened_gradient(w, logits), lbfgs.init(w), jnp.int32(0)
        )
        return jnp.linalg.norm(start.gradient), jax.lax.while_loop(goes_on, one_step, start).w

    return _until_converged(one_round, jnp.zeros_like(penalty))


def _until_converged(
    one_round: Callable[[Array], tuple[Array, Array]], start: Float[Array, " D"]
) -> tuple[Float[Array, " D"], Bool[Array, ""]]:
    """The nearest point whose distance was measured, never one that a last step merely led to."""

    def advance(carry: tuple) -> tuple:
        w, best, least, _, rounds = carry
        distance, better = one_round(w)
        improved = distance < least
        best, least = jnp.where(improved, w, best), jnp.where(improved, distance, least)
        done = least <= jnp.where(improved, _TOLERANCE, _LOOSE_TOLERANCE)
        return better, best, least, done | (rounds == _MAX_ROUNDS), rounds + 1

    carry = (start, jnp.full_like(start, jnp.nan), jnp.float32(jnp.inf), False, 1)
    _, best, least, *_ = jax.lax.while_loop(lambda carry: ~carry[3], advance, carry)
    return best, least <= _LOOSE_TOLERANCE
