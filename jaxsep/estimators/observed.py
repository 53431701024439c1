"""What is known of each question's answers, and the estimators' scores from it."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Float

from jaxsep.estimators.table import ESTIMATORS, NEEDS, Estimator
from jaxsep.sampling.sizing import round_up

ROWS_AT_ONCE = 64
_LEAST_SIZE = 16  # of a padded axis, so that few shapes are compiled


class Observed(TypedDict, total=False):
    """One question. The lists hold its N samples, and what is not known is absent."""

    answer_log_probs: Sequence[float]  # of each token of the answer that is to be trusted or not
    cluster_ids: Sequence[int]
    log_likelihoods: Sequence[float]  # what each sample weighs
    mean_log_probs: Sequence[float]
    log_probs: Sequence[Sequence[float]]
    similarities: Sequence[Sequence[float]]  # the probability that one sample entails another
    contradictions: Sequence[Sequence[float]]
    answer_similarities: Sequence[float]
    relevances: Sequence[Sequence[float]]  # how much of a sample's meaning goes with each token
    eigenscore: float
    p_true: float


def of_log_probs(log_probs: Sequence[Sequence[float]]) -> Observed:
    """Returns what follows from the log-probabilities of each sample's tokens."""
    means = [sum(own) / len(own) for own in log_probs]
    return {"log_probs": log_probs, "log_likelihoods": means, "mean_log_probs": means}


def scores_of(
    names: Iterable[str], rows: Sequence[Observed]
) -> dict[str, Float[np.ndarray, " rows"]]:
    """Returns each estimator's scores, with NaN for a row that lacks what it needs."""
    scores = {name: np.full(len(rows), np.nan) for name in names}
    for name, own in scores.items():
        needs = set(ESTIMATORS[name].needs)
        able = (n for n, row in enumerate(rows) if needs <= row.keys())
        for places in itertools.batched(able, ROWS_AT_ONCE, strict=False):
            own[list(places)] = _scored(ESTIMATORS[name], [rows[n] for n in places])
    return scores


def scores_of_tokens(log_probs: Sequence[Sequence[float]]) -> dict[str, Float[np.ndarray, " rows"]]:
    """Returns the scores that need only the log-probabilities of each text's tokens."""
    names = [name for name, estimator in ESTIMATORS.items() if not estimator.takes_samples]
    return scores_of(names, [{"answer_log_probs": own or [0.0]} for own in log_probs])


def _scored(estimator: Estimator, rows: list[Any]) -> Float[np.ndarray, " rows"]:
    filled = rows + rows[:1] * (ROWS_AT_ONCE - len(rows))
    arrays = {need: _stacked([row[need] for row in filled]) for need in estimator.needs}
    # Only the answer's tokens stay masked: kernels take plain arrays, and -1 is no cluster.
    arguments = {
        need: x.filled(-1 if need == "cluster_ids" else 0) if NEEDS[need].takes_samples else x
        for need, x in arrays.items()
    }
    if "cluster_ids" in arguments:
        arguments["cluster_ids"] = arguments["cluster_ids"].astype(np.int32)
    if "where" in estimator.arguments:
        mask = next(x.mask for need, x in arrays.items() if NEEDS[need].takes_samples)
        arguments["where"] = ~mask.reshape(*mask.shape[:2], -1).all(-1)
    return np.asarray(estimator.compute(**arguments))[: len(rows)]


def _stacked(values: list[Any]) -> np.ma.MaskedArray:
    """Returns nested lists of any lengths as one array, in which the padding is masked."""
    shape, level = [len(values)], values
    while not np.isscalar(level[0]):
        shape.append(round_up(max(map(len, level)), _LEAST_SIZE))
        innermost, level = level, [x for own in level for x in own]
    if len(shape) == 1:
        return np.ma.array(values, float, mask=False)
    is_real = np.arange(shape[-1])[None] < np.array([len(x) for x in innermost])[:, None]
    if len(shape) == 3:
        whole = np.zeros(shape, bool)
        whole[np.arange(shape[1])[None] < np.array([len(x) for x in values])[:, None]] = is_real
        is_real = whole
    array = np.zeros(shape)
    array[is_real] = level
    return np.ma.array(array, mask=~is_real)
