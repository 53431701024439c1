"""Deciding entailment with an NLI model, in full batches of few shapes."""

import bisect
import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import Deberta, Packed
from jaxsep.models.deberta_loading import load_deberta, read_config

Pair = tuple[str, str]  # premise, hypothesis

_GRID_LENGTHS = (24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512)
MAX_PAIR_TOKENS = _GRID_LENGTHS[-1]
_BATCHES_AHEAD = 8  # enough waiting pairs to fill a batch with ones of similar length


class Judge(Protocol):
    """Decides entailment for pairs, in whatever batches and order suit it."""

    @property
    def wants_more(self) -> bool:
        """Whether more waiting pairs would make its batches better."""

    def submit(self, ticket: Hashable, pair: Pair) -> None: ...

    def decide(self) -> list[tuple[Any, bool]]:
        """Tickets and verdicts for one or more of the waiting pairs."""


@dataclasses.dataclass(frozen=True)
class _Waiting:
    ticket: Hashable
    tokens: list[int]


class NliJudge:
    """A premise entails a hypothesis when that is the NLI model's likeliest label."""

    def __init__(self, model: Deberta, tokenizer: Any, batch_tokens: int | None = None):
        self.model, self.distances = model, model.project_distances()
        self.label = entailment_label(model.config.labels)
        self.tokenizer = tokenizer
        self.batch_tokens = batch_tokens or (1024 if jax.default_backend() == "cpu" else 16384)
        self.pairs_computed = self.tokens_computed = 0
        self._submitted: list[tuple[Hashable, Pair]] = []
        self._waiting: list[_Waiting] = []

    @classmethod
    def load(cls, checkpoint: Checkpoint, dtype: DTypeLike | None = None) -> "NliJudge":
        return cls(load_deberta(checkpoint, dtype), checkpoint.tokenizer)

    @property
    def wants_more(self) -> bool:
        pairs = len(self._submitted) + len(self._waiting)
        return pairs * _GRID_LENGTHS[1] < _BATCHES_AHEAD * self.batch_tokens

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        self._submitted.append((ticket, pair))

    def decide(self) -> list[tuple[Any, bool]]:
        if self._submitted:
            tickets, pairs = zip(*self._submitted, strict=True)
            self._waiting += map(_Waiting, tickets, self.encode(pairs))
            self._submitted = []
        batch, tokens, length = self._take_batch()
        logits = self.logits([pair.tokens for pair in batch], tokens, length)
        if not np.isfinite(logits).all():
            raise InputError("The entailment model gave non-finite logits. Are its weights sound?")
        self.pairs_computed += len(batch)
        self.tokens_computed += sum(len(pair.tokens) for pair in batch)
        verdicts = (logits.argmax(-1) == self.label).tolist()
        return [(pair.ticket, verdict) for pair, verdict in zip(batch, verdicts, strict=True)]

    def encode(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """Too long a pair loses the start of its texts, so that the answers at their ends stay."""
        self.tokenizer.truncation_side = "left"
        limit = min(MAX_PAIR_TOKENS, self.model.config.context)
        premises, hypotheses = map(list, zip(*pairs, strict=True))
        return self.tokenizer(premises, hypotheses, truncation=True, max_length=limit)["input_ids"]

    def logits(
        self, sequences: Sequence[Sequence[int]], tokens: int, length: int
    ) -> Float[np.ndarray, "pairs labels"]:
        packed = Packed.of(sequences, tokens, _grid_rows(tokens, length), length)
        return np.asarray(self.model(jax.device_put(packed), self.distances))[: len(sequences)]

    def _take_batch(self) -> tuple[list[_Waiting], int, int]:
        """The oldest pair sets the grid's length, and the longest pairs that fit it join in."""
        length = _grid_length(len(self._waiting[0].tokens))
        fitting = [pair for pair in self._waiting if len(pair.tokens) <= length]
        fitting.sort(key=lambda pair: -_grid_length(len(pair.tokens)))
        few = sum(len(pair.tokens) for pair in fitting) <= self.batch_tokens // 2
        tokens = max(self.batch_tokens // 4 if few else self.batch_tokens, length)
        batch: list[_Waiting] = []
        room, rows = tokens, _grid_rows(tokens, length)
        for pair in fitting:
            if len(pair.tokens) <= room and len(batch) < rows:
                batch.append(pair)
                room -= len(pair.tokens)
        taken = set(map(id, batch))
        self._waiting = [pair for pair in self._waiting if id(pair) not in taken]
        return batch, tokens, length


def entailment_label(labels: Sequence[str]) -> int:
    names = [label.lower() for label in labels]
    if "entailment" not in names:
        raise InputError(
            f"Expected an NLI model with the label 'entailment'; its id2label has {list(labels)}."
        )
    return names.index("entailment")


def check_nli(checkpoint: Checkpoint) -> None:
    """Refuses a model that cannot judge entailment, without fetching its weights."""
    entailment_label(read_config(checkpoint).labels)


def _grid_length(tokens: int) -> int:
    return _GRID_LENGTHS[bisect.bisect_left(_GRID_LENGTHS, tokens)]


def _grid_rows(tokens: int, length: int) -> int:
    """Enough rows to use up `tokens` with pairs a little shorter than the grid."""
    return -(-tokens * 7 // (length * 6))
