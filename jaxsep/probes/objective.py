"""The slopes and curvatures of Σ weight · log-loss + ½‖w‖², for the solvers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# Of the gradient's norm in whitened coordinates, which is the distance still to go.
TOLERANCE = 1e-4
_Rows = Float[Array, " rows"]


class Objective(NamedTuple):
    labels: _Rows
    weights: _Rows

    def residuals(self, logits: _Rows) -> _Rows:
        # Not sigmoid - label, which rounds to 0 on the confident rows that large states give.
        above, below = jax.nn.sigmoid(logits), jax.nn.sigmoid(-logits)
        return self.weights * ((1 - self.labels) * above - self.labels * below)

    def curvatures(self, logits: _Rows) -> _Rows:
        return self.weights * jax.nn.sigmoid(logits) * jax.nn.sigmoid(-logits)

    def step_size(
        self, w: Float[Array, " D"], move: Float[Array, " D"], logits: _Rows, logit_move: _Rows
    ) -> Float[Array, ""]:
        """Where the slope along `move` is 0. Slopes stay accurate where losses stop differing.

        `w` and `move` leave out the intercept, which is not penalised.
        """

        def refine(_: int, bracket: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            low, size, high = bracket
            moved = logits + size * logit_move
            slope = self.residuals(moved) @ logit_move + (w + size * move) @ move
            bend = self.curvatures(moved) @ logit_move**2 + move @ move
            low, high = jnp.where(slope < 0, size, low), jnp.where(slope < 0, high, size)
            newton = size - slope / bend
            is_inside = (low <= newton) & (newton <= high)
            return low, jnp.where(is_inside, newton, (low + high) / 2), high

        bracket = (jnp.float32(0), jnp.float32(1), jnp.float32(64))
        return jax.lax.fori_loop(0, 10, refine, bracket)[1]
