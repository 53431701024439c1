"""Deciding entailment with an NLI model, in full batches of few shapes."""

import copy
import dataclasses
import enum
import functools
import logging
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import tokenizers
from jax.typing import DTypeLike
from jaxtyping import Float

from jaxsep.errors import InputError, require_finite
from jaxsep.models import lanes
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.deberta import Deberta, DebertaConfig, Packed
from jaxsep.models.deberta_loading import load_deberta
from jaxsep.semantics.pair_queue import LONGEST_PAIR, PairQueue, Waiting, grid_rows

Pair = tuple[str, str]  # premise, hypothesis

_TYPICAL_PAIR = 32  # tokens
_LONGEST_TOKEN = 32  # characters
_BATCHES_AHEAD = 8  # enough waiting pairs to fill a batch with ones of similar length
_log = logging.getLogger(__name__)


class Verdict(enum.IntEnum):
    """What a premise says of a hypothesis, in rising order of support."""

    CONTRADICTION = -1
    NEUTRAL = 0
    ENTAILMENT = 1


class Chances(NamedTuple):
    """The probabilities that a premise contradicts a hypothesis, and that it entails it."""

    contradiction: float
    entailment: float

    @property
    def verdict(self) -> Verdict:
        shares = self.contradiction, 1 - self.contradiction - self.entailment, self.entailment
        return Verdict(shares.index(max(shares)) - 1)


CONTRADICTED, NEUTRAL, ENTAILED = Chances(1.0, 0.0), Chances(0.0, 0.0), Chances(0.0, 1.0)
CHANCES = dict(zip(Verdict, (CONTRADICTED, NEUTRAL, ENTAILED), strict=True))


class Judge(Protocol):
    """Decides entailment for pairs, in whatever batches and order suit it."""

    @property
    def wants_more(self) -> bool:
        """Whether more waiting pairs would make its batches better."""

    @property
    def max_tokens(self) -> float:
        """How many tokens of a pair it reads."""

    def count_tokens(self, text: str) -> int: ...
    def submit(self, ticket: Hashable, pair: Pair) -> None: ...

    def decide(self) -> Sequence[tuple[Any, Verdict | None]]:
        """Tickets and verdicts for one or more of the waiting pairs. None is no verdict."""


def verdicts_on(judge: Judge, pairs: Sequence[Pair]) -> list[Verdict | None]:
    """Returns the verdicts in order, from a judge that has no other pair waiting."""
    return _all_results(judge, pairs, judge.decide)


def chances_of(judge: Judge, pairs: Sequence[Pair]) -> list[Chances]:
    """Returns each pair's chances, which are 0 or 1 from a judge that gives only verdicts."""
    if hasattr(judge, "chances"):
        return judge.chances(pairs)
    verdicts = verdicts_on(judge, pairs)
    if unread := verdicts.count(None):
        _log.warning("%d replies of the judge could not be read, and count as neutral.", unread)
    return [NEUTRAL if verdict is None else CHANCES[verdict] for verdict in verdicts]


def decide_all(judge: Judge, pairs: Sequence[Pair]) -> list[bool | None]:
    """Returns whether each premise entails its hypothesis."""
    verdicts = verdicts_on(judge, pairs)
    return [None if verdict is None else verdict == Verdict.ENTAILMENT for verdict in verdicts]


def _all_results(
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
class PendingLogits:
    """`np.asarray` waits for the device, and gives [pairs, labels]."""

    by_lane: Callable[[], Float[Any, "lanes rows labels"]]
    counts: list[int]

    def __array__(self, *_: Any, **__: Any) -> Float[np.ndarray, "pairs labels"]:
        return np.concatenate([own[:n] for own, n in zip(self.by_lane(), self.counts, strict=True)])


class NliJudge:
    """A premise entails a hypothesis when that is the NLI model's likeliest label."""

    device_bytes = 0  # what a later plan must leave for it
    identity: dict[str, str]  # once `load_judge` has returned it

    def __init__(self, model: Deberta, tokenizer: Any, batch_tokens: int | None = None):
        self.label, self.tokenizer = entailment_label(model.config.labels), tokenizer
        self.labels = [label.lower() for label in model.config.labels]
        self.max_tokens = min(LONGEST_PAIR, model.config.context)
        self.batch_tokens = batch_tokens or batch_tokens_within(model.config, math.inf)
        self._mesh = lanes.mesh_of(model.embedding[...])
        self._stages = [
            (_program(stage, self._mesh), lanes.Flat.of(weights))
            for stage, weights in model.stages()
        ]
        self._submitted: list[tuple[Hashable, Pair]] = []
        self._waiting = PairQueue(self.batch_tokens, self._mesh.size)
        self._running: list[tuple[list[Hashable], PendingLogits]] = []

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        dtype: DTypeLike | None = None,
        devices: np.ndarray | None = None,
        batch_tokens: int | None = None,
    ) -> NliJudge:
        tokenizer = checkpoint.tokenizer
        # Every DeBERTa was trained on this form. For v1, transformers 5 doubles the middle mark.
        tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="[CLS] $A [SEP]",
            pair="[CLS] $A [SEP] $B [SEP]",
            special_tokens=[("[CLS]", tokenizer.cls_token_id), ("[SEP]", tokenizer.sep_token_id)],
        )
        return cls(load_deberta(checkpoint, dtype, devices), tokenizer, batch_tokens)

    def fresh(self) -> NliJudge:
        """The same model with a queue of its own, which no interrupted or parallel call shares."""
        other = copy.copy(self)
        other._submitted, other._running = [], []
        other._waiting = PairQueue(self.batch_tokens, self._mesh.size)
        return other

    @property
    def wants_more(self) -> bool:
        pairs = len(self._submitted) + len(self._waiting)
        return pairs * _TYPICAL_PAIR < _BATCHES_AHEAD * self.batch_tokens * self._mesh.size

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        self._submitted.append((ticket, pair))

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def decide(self) -> list[tuple[Any, Verdict]]:
        tickets, logits = self._next_logits()
        # A model with two labels cannot say that it is merely neutral.
        verdicts = [Verdict.__members__.get(x.upper(), Verdict.CONTRADICTION) for x in self.labels]
        return [(x, verdicts[n]) for x, n in zip(tickets, logits.argmax(-1), strict=True)]

    def chances(self, pairs: Sequence[Pair]) -> list[Chances]:
        against = [x not in ("neutral", "entailment") for x in self.labels]
        found = self.probabilities(pairs)
        both = np.column_stack([found[:, against].sum(1), found[:, self.label]])
        return list(map(Chances._make, both.tolist()))

    def probabilities(self, pairs: Sequence[Pair]) -> Float[np.ndarray, "pairs labels"]:
        """In the order of `labels`. No other pair may be waiting."""
        distinct = list(dict.fromkeys(pairs))
        rows = _all_results(self, distinct, lambda: list(zip(*self._next_logits(), strict=True)))
        found = dict(zip(distinct, rows, strict=True))
        logits = np.array([found[pair] for pair in pairs]).reshape(-1, len(self.labels))
        mass = np.exp(logits - logits.max(-1, keepdims=True))
        return mass / mass.sum(-1, keepdims=True)

    def _next_logits(self) -> tuple[list[Any], Float[np.ndarray, "pairs labels"]]:
        if self._submitted:
            new, pairs = zip(*self._submitted, strict=True)
            self._waiting.add(map(Waiting, new, self.encode(pairs), strict=True))
            self._submitted = []
        if not self._running:
            self._launch()
        if len(self._waiting) * _TYPICAL_PAIR >= self.batch_tokens * self._mesh.size:
            self._launch()  # the device runs this one while the host works on the other's results
        tickets, pending = self._running.pop(0)
        require_finite("The entailment model", "a pair of answers", logits := np.asarray(pending))
        return tickets, logits

    def encode(self, pairs: Sequence[Pair]) -> list[list[int]]:
        """Too long a pair, which only the papers' rule sends, loses the start of its texts."""
        self.tokenizer.truncation_side = "left"
        kept = slice(-_LONGEST_TOKEN * self.max_tokens, None)  # the rest need not be tokenized
        premises, hypotheses = ([text[kept] for text in side] for side in zip(*pairs, strict=True))
        encoded = self.tokenizer(premises, hypotheses, truncation=True, max_length=self.max_tokens)
        return encoded["input_ids"]

    def logits(
        self, batches: Sequence[Sequence[Sequence[int]]], tokens: int, length: int
    ) -> PendingLogits:
        """For one batch a lane, each of at most `tokens` in sequences of at most `length`."""
        packs = [Packed.of(batch, tokens, grid_rows(tokens, length), length) for batch in batches]
        packed = lanes.to_lanes(self._mesh, packs)
        x: Any = None
        for program, weights in self._stages:
            x = program(weights, x, packed)
        return PendingLogits(lanes.from_lanes(self._mesh, x), list(map(len, batches)))

    def warm_up(self) -> None:
        """Compiles each shape of batch."""
        for tokens, length in self._waiting.shapes(self.max_tokens):
            np.asarray(self.logits([[[0]]] * self._mesh.size, tokens, length))

    def _launch(self) -> None:
        batches, tokens, length = self._waiting.take()
        logits = self.logits([[pair.tokens for pair in batch] for batch in batches], tokens, length)
        self._running.append(([pair.ticket for batch in batches for pair in batch], logits))


_program = functools.cache(lanes.per_lane)


def batch_bytes(config: DebertaConfig, tokens: int) -> int:
    """A generous estimate of what a device needs besides the weights."""
    distances = config.num_layers * 4 * config.span * config.width
    scores = 6 * config.num_heads * min(LONGEST_PAIR, config.context)
    return 4 * (distances + tokens * (2 * config.mlp_width + 8 * config.width + scores))


def batch_tokens_within(config: DebertaConfig, memory: float) -> int:
    """Enough to keep this kind of device busy, or fewer if that would take more memory."""
    tokens = 1024 if jax.default_backend() == "cpu" else 16384
    while tokens > LONGEST_PAIR and batch_bytes(config, tokens) > memory:
        tokens //= 2
    return tokens


def entailment_label(labels: Sequence[str]) -> int:
    names = [label.lower() for label in labels]
    if "entailment" not in names:
        raise InputError(
            f"Expected an NLI model with the label 'entailment'; its id2label has {list(labels)}."
        )
    return names.index("entailment")
