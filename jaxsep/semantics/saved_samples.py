"""Semantic entropy of answers that were sampled elsewhere."""

import itertools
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

_ROWS_AT_ONCE = 32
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
    clustered = zip(cluster_in_order(judge, questions), (saved for _, saved in rows), strict=True)
    while batch := list(itertools.islice(clustered, _ROWS_AT_ONCE)):
        unreadable += sum(ids is None for ids, _ in batch)
        yield from _entropies(batch, summed)
    if unreadable:
        _log.warning("%d rows have no entropy: a reply of the judge could not be read.", unreadable)


def _entropies(
    batch: list[tuple[list[int] | None, SavedSamples]], summed: bool
) -> Iterator[dict[str, Any]]:
    shape = _ROWS_AT_ONCE, round_up(max(len(ids or ()) for ids, _ in batch), 16)  # few to compile
    padded, (sums, means) = np.full(shape, -1, np.int32), np.zeros((2, *shape), np.float32)
    for row, (ids, saved) in enumerate(batch):
        padded[row, : len(ids or ())] = ids or ()
        if ids and saved.log_likelihoods:
            sums[row, : len(ids)] = saved.log_likelihoods
            means[row, : len(ids)] = np.divide(saved.log_likelihoods, saved.lengths or 1)
    weights = sums if summed else means
    columns = {
        "semantic_entropy": kernels.discrete_semantic_entropy(padded),
        "likelihood_semantic_entropy": kernels.semantic_entropy(padded, weights),
        "monte_carlo_semantic_entropy": kernels.monte_carlo_semantic_entropy(padded, weights),
        "naive_entropy": kernels.naive_entropy(means, padded >= 0),
    }
    found = [(name, column.tolist()) for name, column in columns.items()]
    for row, (ids, saved) in enumerate(batch):
        known = 1 if not (ids and saved.log_likelihoods) else 4 if saved.lengths else 3
        yield {"cluster_ids": ids} | {name: x[row] if ids else None for name, x in found[:known]}


def _as_lists(value: Any) -> Any:
    """Callers have tuples and arrays where a file has lists."""
    if isinstance(value, Mapping):
        return {name: _as_lists(field) for name, field in value.items()}
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value
