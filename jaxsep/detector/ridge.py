"""Ridge regression on standardised states, with its penalty chosen by leaving one row out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# For rows scaled to a mean squared length of 1, so that the same range suits any width.
PENALTIES = 2.0 ** np.arange(-3, 8)


class Ridge(NamedTuple):
    """(states - center) · weights + extras · extra_weights + bias."""

    center: Float[np.ndarray, " D"]
    weights: Float[np.ndarray, " D"]
    extra_weights: Float[np.ndarray, " E"]
    bias: float

    def predict(
        self, states: Float[np.ndarray, "rows D"], extras: Float[np.ndarray, "rows E"]
    ) -> Float[np.ndarray, " rows"]:
        return (states - self.center) @ self.weights + extras @ self.extra_weights + self.bias


def fit_ridge(
    states: Float[np.ndarray, "rows D"],
    extras: Float[np.ndarray, "rows E"],
    target: Float[np.ndarray, " rows"],
    penalties: Sequence[float] | np.ndarray = PENALTIES,
) -> Ridge:
    """The few `extras` are not penalised: one strong feature would drown among many weak ones."""
    states, free = states.astype(float), np.column_stack([extras, np.ones(len(target))])
    center, spread = states.mean(0), states.std(0)
    scale = np.where(spread > 1e-9, spread * np.sqrt(states.shape[1]), np.inf)
    scaled, inverse = (states - center) / scale, np.linalg.pinv(free)
    # What the free columns explain is taken out of both sides, and fitted last.
    x, y = scaled - free @ (inverse @ scaled), target - free @ (inverse @ target)
    squares, directions = _spectrum(x)
    free_leverage, along, squared = (free * inverse.T).sum(1), y @ directions, directions**2

    def residuals(penalty: float) -> Float[np.ndarray, " rows"]:
        return y - directions @ (along / (squares + penalty))

    def left_out_error(penalty: float) -> float:
        leverage = free_leverage + squared @ (1 / (squares + penalty))
        return np.mean((residuals(penalty) / np.maximum(1 - leverage, 1e-9)) ** 2)

    penalty = min(penalties, key=left_out_error)
    weights = residuals(penalty) @ x / penalty
    *extra_weights, bias = inverse @ (target - scaled @ weights)
    return Ridge(center, weights / scale, np.array(extra_weights), float(bias))


def _spectrum(
    x: Float[np.ndarray, "rows D"],
) -> tuple[Float[np.ndarray, " K"], Float[np.ndarray, "rows K"]]:
    """S² and US of the singular value decomposition, from the smaller Gram matrix."""
    is_tall = len(x) > x.shape[1]
    squares, vectors = np.linalg.eigh(x.T @ x if is_tall else x @ x.T)
    squares = np.maximum(squares, 0)
    return squares, x @ vectors if is_tall else vectors * np.sqrt(squares)
