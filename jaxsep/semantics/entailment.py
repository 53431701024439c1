"""Deciding entailment with an NLI model, in full batches of few shapes."""

import bisect
import copy
import dataclasses
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol

import jax
import numpy as np
import tokenizers
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxsep.errors import InputError
from jaxsep.models import lanes
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import Deberta, DebertaConfig, Packed
from jaxsep.models.deberta_loading import load_deberta

Pair = tuple[str, str]  # premise, hypothesis

_GRID_LENGTHS = (24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512)
_TYPICAL_PAIR = 32  # tokens
_BATCHES_AHEAD = 8  # enough waiting pairs to fill a batch with ones of similar length


class Judge(Protocol):
    """Decides entailment for pairs, in whatever batches and order suit it."""

    @property
    def wants_more(self) -> bool:
        """Whether more waiting pairs would make its batches better."""

    def submit(self, ticket: Hashable, pair: Pair) -> None: ...

    def decide(self) -> Sequence[tuple[Any, bool | None]]:
        """Tickets and verdicts for one or more of the waiting pairs. None is no verdict."""


def decide_all(judge: Judge, pairs: Sequence[Pair]) -> list[bool | None]:
    """The verdicts in order, from a judge that has no other pair waiting."""
    return _in_order(judge, pairs, judge.decide)


def _in_order(
    judge: Judge, pairs: Sequence[Pair], results: Callable[[], Sequence[tuple[int, Any]]]
) -> list[Any]:
    found: dict[int, Any] = {}
    sent = 0
    while len(found) < len(pairs):
        while sent < len(pairs) and (judge.wants_more or sent == len(found)):
            judge.submit(sent, pairs[sent])
            sent += 1
        found.update(results())
    return [found[index] for index in range(len(pairs))]


@dataclasses.dataclass(frozen=True)
class _Waiting:
    ticket: Hashable
    tokens: list[int]


class NliJudge:
    """A premise entails a hypothesis when that is the NLI model's likeliest label."""

    def __init__(self, model: Deberta, tokenizer: Any, batch_tokens: int | None = None):
        self.label, self.tokenizer = entailment_label(model.config.labels), tokenizer
        self.labels = [label.lower() for label in model.config.labels]
        self.max_tokens = min(_GRID_LENGTHS[-1], model.config.context)
        self.batch_tokens = batch_tokens or batch_tokens_within(model.config, math.inf)
        self._mesh = lanes.mesh_of(model.embedding[...])
        self._shared = model, model.project_distances()
        self._classify = lanes.per_lane(_classify, self._mesh)
        self._submitted: list[tuple[Hashable, Pair]] = []
        self._waiting: list[_Waiting] = []

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        dtype: DTypeLike | None = None,
        devices: np.ndarray | None = None,
        batch_tokens: int | None = None,
    ) -> "NliJudge":
        tokenizer = checkpoint.tokenizer
        # Every DeBERTa was trained on this form. For v1, transformers 5 doubles the middle mark.
        tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="[CLS] $A [SEP]",
            pair="[CLS] $A [SEP] $B [SEP]",
            special_tokens=[("[CLS]", tokenizer.cls_token_id), ("[SEP]", tokenizer.sep_token_id)],
        )
        return cls(load_deberta(checkpoint, dtype, devices), tokenizer, batch_tokens)

    def fresh(self) -> "NliJudge":
        """The same model with a queue of its own, which no interrupted or parallel call shares."""
        other = copy.copy(self)
        other._submitted, other._waiting = [], []
        return other

    @property
    def wants_more(self) -> bool:
        pairs = len(self._submitted) + len(self._waiting)
        return pairs * _TYPICAL_PAIR < _BATCHES_AHEAD * self.batch_tokens * self._mesh.size

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        self._submitted.append((ticket, pair))

    def decide(self) -> list[tuple[Any, bool]]:
        return [(ticket, bool(row.argmax() == self.label)) for ticket, row in self._next_logits()]

    def probabilities(self, pairs: Sequence[Pair]) -> Float[np.ndarray, "pairs labels"]:
        """In the order of `labels`. No other pair may be waiting."""
        distinct = list(dict.fromkeys(pairs))
        found = dict(zip(distinct, _in_order(self, distinct, self._next_logits), strict=True))
        logits = np.array([found[pair] for pair in pairs]).reshape(-1, len(self.labels))
        mass = np.exp(logits - logits.max(-1, keepdims=True))
        return mass / mass.sum(-1, keepdims=True)

    def _next_logits(self) -> list[tuple[Any, Float[np.ndarray, " labels"]]]:
        if self._submitted:
            tickets, pairs = zip(*self._submitted, strict=True)
            self._waiting += map(_Waiting, tickets, self.encode(pairs))
            self._submitted = []
        batches, tokens, length = self._take_batches()
        logits = self.logits([[pair.tokens for pair in batch] for batch in batches], tokens, length)
        if not np.isfinite(logits).all():
            raise InputError("The entailment model gave non-finite logits. Are its weights sound?")
        return list(zip((pair.ticket for batch in batches for pair in batch), logits, strict=True))

    def encode(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """Too long a pair loses the start of its texts, so that the answers at their ends stay."""
        self.tokenizer.truncation_side = "left"
        premises, hypotheses = map(list, zip(*pairs, strict=True))
        encoded = self.tokenizer(premises, hypotheses, truncation=True, max_length=self.max_tokens)
        return encoded["input_ids"]

    def logits(
        self, batches: Sequence[Sequence[Sequence[int]]], tokens: int, length: int
    ) -> Float[np.ndarray, "pairs labels"]:
        """For one batch a lane, each of at most `tokens` in sequences of at most `length`."""
        packs = [Packed.of(batch, tokens, _grid_rows(tokens, length), length) for batch in batches]
        logits = self._classify(self._shared, lanes.to_lanes(self._mesh, packs))
        logits = lanes.from_lanes(self._mesh, logits)
        return np.concatenate([own[: len(b)] for own, b in zip(logits, batches, strict=True)])

    def _take_batches(self) -> tuple[list[list[_Waiting]], int, int]:
        """The oldest pair sets the grid's length, and the longest pairs that fit it join in."""
        length, count = _grid_length(len(self._waiting[0].tokens)), self._mesh.size
        fitting = [pair for pair in self._waiting if len(pair.tokens) <= length]
        fitting.sort(key=lambda pair: -_grid_length(len(pair.tokens)))
        at_most = fitting[: count * _grid_rows(self.batch_tokens, length)]
        few = sum(len(pair.tokens) for pair in at_most) <= count * self.batch_tokens // 2
        tokens = max(self.batch_tokens // 4 if few else self.batch_tokens, length)
        batches: list[list[_Waiting]] = [[] for _ in range(count)]
        rows = _grid_rows(tokens, length)
        for lane, batch in enumerate(batches):
            room = tokens
            for pair in fitting[lane::count]:
                if len(pair.tokens) <= room and len(batch) < rows:
                    batch.append(pair)
                    room -= len(pair.tokens)
        taken = {id(pair) for batch in batches for pair in batch}
        self._waiting = [pair for pair in self._waiting if id(pair) not in taken]
        return batches, tokens, length


def _classify(shared: tuple[Deberta, list[jax.Array]], packed: Packed) -> jax.Array:
    model, distances = shared
    return model(packed, distances)


def batch_bytes(config: DebertaConfig, tokens: int) -> int:
    """A generous estimate of what a device needs besides the weights."""
    distances = config.num_layers * 4 * config.span * config.width
    scores = 6 * config.num_heads * min(_GRID_LENGTHS[-1], config.context)
    return 4 * (distances + tokens * (2 * config.mlp_width + 8 * config.width + scores))


def batch_tokens_within(config: DebertaConfig, memory: float) -> int:
    """Enough to keep this kind of device busy, or fewer if that would take more memory."""
    tokens = 1024 if jax.default_backend() == "cpu" else 16384
    while tokens > _GRID_LENGTHS[-1] and batch_bytes(config, tokens) > memory:
        tokens //= 2
    return tokens


def entailment_label(labels: Sequence[str]) -> int:
    names = [label.lower() for label in labels]
    if "entailment" not in names:
        raise InputError(
            f"Expected an NLI model with the label 'entailment'; its id2label has {list(labels)}."
        )
    return names.index("entailment")


def _grid_length(tokens: int) -> int:
    return _GRID_LENGTHS[bisect.bisect_left(_GRID_LENGTHS, tokens)]


def _grid_rows(tokens: int, length: int) -> int:
    """Enough rows to use up `tokens` with pairs a little shorter than the grid."""
    return -(-tokens * 7 // (length * 6))
