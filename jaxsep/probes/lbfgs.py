"""The solver for any logistic regression: `optax.lbfgs`, preconditioned.

Hidden states are so badly conditioned that plain L-BFGS needs thousands of steps. Here it restarts
every few steps in coordinates that whiten the current Hessian, and needs a few dozen.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int

from jaxsep.probes.objective import TOLERANCE, Objective

_STEPS_A_ROUND, _MAX_ROUNDS = 12, 40
# Rounding keeps some problems from the tolerance. They stop once within this and not improving.
_LOOSE_TOLERANCE = 2e-3


def solve(
    centred: Float[Array, "rows D"], objective: Objective
) -> tuple[Float[Array, " D"], Float[Array, ""], Bool[Array, ""]]:
    """The weights, the intercept, and whether they converged."""
    # The solution lies in the span of the rows. A basis built from the largest rows first also
    # puts the huge directions of hidden states on axes of their own, where float32 copes.
    order = jnp.argsort(-jnp.linalg.norm(centred, axis=1))
    basis, coordinates = jnp.linalg.qr(centred[order].T)
    solution, converged = _solve(coordinates.T, jax.tree.map(lambda x: x[order], objective))
    return basis @ solution[:-1], solution[-1], converged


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
    features: Float[Array, "rows D"], objective: Objective
) -> tuple[Float[Array, " D+1"], Bool[Array, ""]]:
    """The weights, then the intercept."""
    x = jnp.pad(features, ((0, 0), (0, 1)), constant_values=1)
    penalty = jnp.ones(x.shape[1], x.dtype).at[-1].set(0)
    lbfgs = optax.lbfgs(memory_size=_STEPS_A_ROUND, scale_init_precond=False, linesearch=None)

    def one_round(w: Float[Array, " D"]) -> tuple[Float[Array, ""], Float[Array, " D"]]:
        """The distance to go from `w`, and a better point."""
        logits = x @ w
        factor = _preconditioner((x.T * objective.curvatures(logits)[None]) @ x + jnp.diag(penalty))

        def whitened_gradient(w: Array, logits: Array) -> Array:
            return solve_triangular(
                factor, objective.residuals(logits) @ x + penalty * w, lower=True
            )

        def one_step(at: _Iterate) -> _Iterate:
            direction, memory = lbfgs.update(at.gradient, at.memory, at.whitened)
            move = solve_triangular(factor, direction, lower=True, trans="T")
            logit_move = x @ move
            size = objective.step_size(at.w[:-1], move[:-1], at.logits, logit_move)
            w, logits = at.w + size * move, at.logits + size * logit_move
            whitened = at.whitened + size * direction
            return _Iterate(w, logits, whitened, whitened_gradient(w, logits), memory, at.steps + 1)

        # Past the tolerance, gradients are rounding noise, which L-BFGS would take for curvature.
        def goes_on(at: _Iterate) -> Array:
            return (jnp.linalg.norm(at.gradient) > TOLERANCE) & (at.steps < _STEPS_A_ROUND)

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
        done = least <= jnp.where(improved, TOLERANCE, _LOOSE_TOLERANCE)
        return better, best, least, done | (rounds == _MAX_ROUNDS), rounds + 1

    carry = (start, jnp.full_like(start, jnp.nan), jnp.float32(jnp.inf), False, 1)
    _, best, least, *_ = jax.lax.while_loop(lambda carry: ~carry[3], advance, carry)
    return best, least <= _LOOSE_TOLERANCE
