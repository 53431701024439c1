"""The quick solver for fewer rows than features: Newton's method, with an unknown for each row.

The weights are Σ share · row, and at the optimum each share is minus its row's residual. A step
solves (I + curvatures · Gram) Δshares = -(shares + residuals), which one Cholesky factor does. The
Gram matrix squares the states' condition, so it only steers: logits come from the states. Where it
is too rounded even for that, this gives up.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Bool, Float, Int

from jaxsep.probes.objective import TOLERANCE, Objective

_MAX_STEPS, _BLOCKS = 60, 2
_WORTH_KEEPING = 0.5  # a factor is used again while each step shrinks the distance to this share


class _Iterate(NamedTuple):
    w: Float[Array, " D"]
    bias: Float[Array, ""]
    shares: Float[Array, " rows"]
    logits: Float[Array, " rows"]
    distance: Float[Array, ""]  # before the last step
    is_quick: Bool[Array, ""]
    steps: Int[Array, ""]

    @property
    def goes_on(self) -> Bool[Array, ""]:
        return (self.distance > TOLERANCE) & (self.steps < _MAX_STEPS)


def _upper_gram(x: Float[Array, "rows D"]) -> Float[Array, "rows rows"]:
    """x xᵀ on and above the diagonal, which is all that the factoring reads."""
    size = -(-len(x) // _BLOCKS)
    strips = [x[: start + size] @ x[start : start + size].T for start in range(0, len(x), size)]
    return jnp.hstack([jnp.pad(strip, ((0, len(x) - len(strip)), (0, 0))) for strip in strips])


def solve(
    centred: Float[Array, "rows D"], objective: Objective
) -> tuple[Float[Array, " D"], Float[Array, ""], Bool[Array, ""]]:
    """The weights, the intercept, and whether they converged."""
    gram = _upper_gram(centred)

    def one_round(at: _Iterate) -> _Iterate:
        w = at.shares @ centred  # anew, since after a long step and back, rounding has parted them
        at = at._replace(w=w, logits=centred @ w + at.bias)
        roots = jnp.sqrt(jnp.maximum(objective.curvatures(at.logits), 1e-12))
        system = jnp.outer(roots, roots) * gram + jnp.eye(len(gram), dtype=gram.dtype)
        factor = jax.lax.linalg.cholesky(system.T, symmetrize_input=False)

        def solved(side: Float[Array, " rows"]) -> Float[Array, " rows"]:
            return roots * cho_solve((factor, True), side / roots)

        by_bias, factored_at = solved(roots**2), at.logits

        def one_step(at: _Iterate) -> _Iterate:
            residuals = objective.residuals(at.logits)
            change = solved(-at.shares - residuals)
            bias_move = (at.shares + change).sum() / by_bias.sum()  # keeps the shares' sum at 0
            change -= bias_move * by_bias
            move = change @ centred
            logit_move = centred @ move + bias_move
            distance = jnp.sqrt(objective.curvatures(at.logits) @ logit_move**2 + move @ move)
            distance /= jnp.clip(jnp.linalg.norm(at.w), 0.05, 1)  # large states have small weights
            size = objective.step_size(at.w, move, at.logits, logit_move)
            # A curvature changes by at most e to its logit's change. Beyond that, an old factor
            # may give far too short a step, which would pass for convergence.
            is_stale = jnp.abs(at.logits - factored_at).max() > 1
            distance = jnp.where(is_stale & (distance <= TOLERANCE), jnp.inf, distance)
            return _Iterate(
                w=at.w + size * move,
                bias=at.bias + size * bias_move,
                shares=at.shares + size * change,
                logits=at.logits + size * logit_move,
                distance=distance,
                is_quick=distance < _WORTH_KEEPING * at.distance,
                steps=at.steps + 1,
            )

        fresh = at._replace(is_quick=jnp.bool(True), distance=jnp.float32(jnp.inf))
        return jax.lax.while_loop(lambda at: at.goes_on & at.is_quick, one_step, fresh)

    rows, zero = jnp.zeros_like(objective.labels), jnp.float32(0)
    start = _Iterate(0 * centred[0], zero, rows, rows, zero + jnp.inf, jnp.bool(True), jnp.int32(0))
    end = jax.lax.while_loop(lambda at: at.goes_on, one_round, start)
    return end.w, end.bias, end.distance <= TOLERANCE
