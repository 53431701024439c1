"""What a probe learns to predict. A target labels all rows, by rules found on the `seen` ones."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsep.errors import InputError
from jaxsep.kernels.binarize import best_split, even_split

SPLITS = ("best", "even", "soft")
_MIDDLING = (0.55, 0.8)  # quantiles


class Split(NamedTuple):
    seen: Bool[np.ndarray, " rows"]  # not held out
    used: Bool[np.ndarray, " rows"]  # those of them that the probe is fitted on
    known: Bool[np.ndarray, " rows"]  # has a label
    labels: Bool[np.ndarray, " rows"]
    soft_labels: Float[np.ndarray, " rows"]  # what is fitted
    threshold: float


Target = Callable[[Bool[np.ndarray, " rows"]], Split]


def high_entropy(
    entropies: Float[np.ndarray, " rows"], split: str = "best", drop_middling: bool = False
) -> Target:
    if np.ptp(entropies) == 0:
        raise InputError(
            f"All {len(entropies)} questions have the same semantic entropy "
            f"({entropies[0]:.3f}), so a probe has nothing to learn. Mix easy and hard questions."
        )

    def target(seen: Bool[np.ndarray, " rows"]) -> Split:
        threshold = float((even_split if split == "even" else best_split)(entropies, seen))
        high, used = entropies > threshold, seen
        if drop_middling:  # strictly between: entropies tie so often that an end can be a class
            low_end, high_end = np.quantile(entropies[seen], _MIDDLING)
            used = seen & ((entropies <= low_end) | (entropies >= high_end))
        soft = 1 / (1 + np.exp(threshold - entropies)) if split == "soft" else high
        return Split(seen, used, np.ones_like(seen), high, soft.astype(np.float32), threshold)

    return target


def wrong_answer(correct: Sequence[bool | None]) -> Target:
    """For the accuracy probe."""
    known = np.array([verdict is not None for verdict in correct])
    wrong = np.array([verdict is False for verdict in correct])
    return lambda seen: Split(seen, seen & known, known, wrong, wrong.astype(np.float32), 0.5)
