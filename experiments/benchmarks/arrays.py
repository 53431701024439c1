"""Seeded inputs for the probes and the kernels, which jaxsep and its peers both draw."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from third_party.driving import timed

LAYERS, RESAMPLINGS = 33, 20


def states(
    rows: int, width: int, layer: int
) -> tuple[Float[np.ndarray, "rows D"], Bool[np.ndarray, "2 rows"]]:
    """States with the mean and the spectrum of SmolLM2's, and two targets they half explain."""
    random, ranks = np.random.default_rng(layer), np.arange(1, width + 1, dtype=np.float32)
    scale = 6 + 54 * (layer % LAYERS) / (LAYERS - 1)
    factors = random.standard_normal((rows, width), np.float32)
    spread = factors * (scale * ranks**-0.45 * np.exp(-2 * ranks / width))
    # The Hartley transform is a rotation, and far cheaper than a random one.
    turned = np.fft.fft(spread, norm="ortho")
    mean = 5 * scale / width**0.5 * random.standard_normal(width, np.float32)
    signals = random.standard_normal((2, 30)) @ factors[:, :30].T / 30**0.5
    return turned.real - turned.imag + mean, signals + random.standard_normal((2, rows)) > 0.5


def objective(logits: Any, weights: Any, labels: Bool[np.ndarray, " rows"]) -> float:
    """What both sides minimise."""
    losses = np.logaddexp(0, np.where(labels, -1, 1) * np.asarray(logits, float))
    return float(losses.sum() + np.square(np.asarray(weights, float)).sum() / 2)


def time_kernels(
    rows: int,
    as_array: Callable[..., Any],
    entropy: Callable[..., Any],
    best_split: Callable[..., Any],
    auroc: Callable[..., Any],
) -> dict[str, Any]:
    """The best of three calls after a first, on the library's own arrays."""
    random = np.random.default_rng(0)
    ids = (random.random((rows, 10)) * random.integers(1, 11, (rows, 1))).astype(np.int32)
    scores = random.standard_normal(rows, np.float32)
    labels = scores + random.standard_normal(rows) > 0
    counts = random.poisson(1, (RESAMPLINGS, rows)).astype(np.float32)
    ids, values, labels, scores, counts = map(
        as_array, (ids, scores + labels, labels, scores, counts)
    )
    calls = {
        "Entropy": lambda: np.asarray(entropy(ids)),
        "Best split": lambda: np.asarray(best_split(values)),
        "Bootstrapped AUROC": lambda: np.asarray(auroc(labels, scores, counts)),
    }
    return {
        name: {"mean": float(call().mean()), "seconds": min(timed(call)[0] for _ in range(3))}
        for name, call in calls.items()
    }
