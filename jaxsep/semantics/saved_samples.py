"""Semantic entropy of answers that were sampled elsewhere."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxsep import defaults
from jaxsep.data.questions import one_line
from jaxsep.data.records import Record
from jaxsep.data.saved_samples import SavedSamples, read_saved
from jaxsep.errors import InputError
from jaxsep.kernels import entropy as kernels
from jaxsep.sampling.capacity import round_up
from jaxsep.semantics.clustering import cluster_in_order
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.judges import LoadedJudge, load_judge

_log = logging.getLogger(__name__)


def entropy(
    rows: Iterable[Mapping[str, Any]],
    nli: str | LoadedJudge = defaults.NLI,
    *,
    summed: bool = False,
) -> list[dict[str, Any]]:
    """Each row, with `cluster_ids` and `semantic_entropy` added.

    Args:
        rows: Each has a `question` and its `samples`. With `log_probs`, a list for each sample, it
            also gets the entropies that need them.
        nli: A model's name or, to load it only once, the result of `load_judge`.
        summed: Weigh a sample by the sum of its tokens' log-probabilities, not their mean.
    """
    rows = list(rows)
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("Expected a list of rows, each a dict with a question and its samples.")
    saved = [read_saved(Record(f"Row {n}", _as_lists(row))) for n, row in enumerate(rows)]
    found = measure(load_judge(nli) if isinstance(nli, str) else nli.fresh(), saved, summed)
    return [{**row, **added} for row, added in zip(rows, list(found), strict=True)]


def measure(
    judge: Judge, rows: Sequence[tuple[str, SavedSamples]], summed: bool
) -> Iterator[dict[str, Any]]:
    """What to add to each (question, samples), in order."""
    if len(rows) > 1 and all(len(saved.texts) < 2 for _, saved in rows):
        _log.warning("No row has more than one sample. A question's samples belong in one row.")
    if 0 < (count := sum(saved.log_likelihoods is None for _, saved in rows)) < len(rows):
        _log.warning("%d rows lack some log-probabilities, and get the discrete form only.", count)
    questions = ((one_line(question), saved.texts) for question, saved in rows)
    unreadable = 0
    for (_, saved), ids in zip(rows, cluster_in_order(judge, questions), strict=True):
        unreadable += ids is None
        yield {"cluster_ids": ids, **_entropies(ids, saved, summed)}
    if unreadable:
        _log.warning("%d rows have no entropy: a reply of the judge could not be read.", unreadable)


def _entropies(ids: list[int] | None, saved: SavedSamples, summed: bool) -> dict[str, float | None]:
    if not ids:
        return {"semantic_entropy": None}
    padding = 0, round_up(len(ids), 16) - len(ids)  # so that few shapes are compiled
    padded = np.pad(np.array(ids, np.int32), padding, constant_values=-1)
    found = {"semantic_entropy": kernels.discrete_semantic_entropy(padded)}
    if saved.log_likelihoods:
        means = np.divide(saved.log_likelihoods, saved.lengths or 1)
        weights = np.pad(saved.log_likelihoods if summed else means, padding)
        found["likelihood_semantic_entropy"] = kernels.semantic_entropy(padded, weights)
        found["monte_carlo_semantic_entropy"] = kernels.monte_carlo_semantic_entropy(
            padded, weights
        )
        found |= {"naive_entropy": kernels.naive_entropy(means)} if saved.lengths else {}
    return {name: float(value) for name, value in found.items()}


def _as_lists(value: Any) -> Any:
    """Callers have tuples and arrays where a file has lists."""
    if isinstance(value, Mapping):
        return {name: _as_lists(field) for name, field in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value
