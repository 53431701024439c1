"""A head fitted on every row, and each row's score by a head that never saw it."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxsep.detector.ridge import Ridge, fit_ridge


class Fit(NamedTuple):
    layer: int
    ridge: Ridge
    scores: Float[np.ndarray, " rows"]


class CrossFit:
    """A ridge regression from one layer's states and the surprisal to a target.

    Each fit takes the layer that best predicts its own training rows when they are left out.

    Args:
        states: Gives a layer's states, [rows, D]. Only one layer is held at a time.
        usable: The rows to fit on.
        groups: Related rows, which are left out together.
    """

    def __init__(
        self,
        states: Callable[[int], Float[np.ndarray, "rows D"]],
        layers: Sequence[int],
        surprisals: Float[np.ndarray, " rows"],
        target: Float[np.ndarray, " rows"],
        folds: Int[np.ndarray, " rows"],
        usable: Bool[np.ndarray, " rows"],
        groups: Int[np.ndarray, " rows"] | None = None,
    ):
        self._states, self._layers, self._target = states, layers, target
        self._extras, self._folds = np.log1p(surprisals)[:, None], folds
        self._usable, self._groups = usable, groups
        self._tested: dict[float, Float[np.ndarray, " rows"]] = {}

    @functools.cached_property
    def final(self) -> Fit:
        """The fit on every usable row."""
        return self._best([self._usable])[0]

    def tested(self, share: float = 1) -> Float[np.ndarray, " rows"]:
        """Returns cross-validated scores, each head fitted on this share of its training rows."""
        if share not in self._tested:
            order = np.random.default_rng(0).permutation(np.flatnonzero(self._usable))
            others = (order[self._folds[order] != n] for n in range(self._folds.max() + 1))
            rows = np.arange(len(self._folds))
            used = [np.isin(rows, x[: max(round(share * len(x)), 1)]) for x in others]
            self._tested[share] = np.choose(self._folds, [x.scores for x in self._best(used)])
        return self._tested[share]

    def _best(self, trained_on: Sequence[Bool[np.ndarray, " rows"]]) -> list[Fit]:
        def fits(layer: int) -> Iterator[Fit]:
            states, extras = self._states(layer), self._extras
            for used in trained_on:
                groups = None if self._groups is None else self._groups[used]
                ridge = fit_ridge(states[used], extras[used], self._target[used], groups=groups)
                yield Fit(layer, ridge, ridge.predict(states, extras))

        by_layer = [list(fits(layer)) for layer in self._layers]
        return [min(own, key=lambda fit: fit.ridge.error) for own in zip(*by_layer, strict=True)]
