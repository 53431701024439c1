"""Everything that decoding remembers between steps.

Q questions are in flight, each with N answers of up to T tokens. Every array has a fixed shape.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxsep.errors import InputError
from jaxsep.models.attention import KeyValue, PrefixCache
from jaxsep.models.decoder import Sites
from jaxsep.sampling.choice import Candidates, Choice
from jaxsep.sampling.stopping import StopTable


@dataclasses.dataclass(frozen=True)
class Decoding:
    """What to generate for each prompt. It is hashable, and static under `jit`."""

    max_new_tokens: int
    num_samples: int
    choice: Choice
    sites: Sites
    greedy_first: bool = False  # a greedy answer comes before the samples
    tracked: int = 0  # how many answers, from the first, keep the states of their last token

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1 or self.num_answers < 1:
            raise InputError(
                "Expected at least one new token and one answer; "
                f"got max_new_tokens={self.max_new_tokens} and num_samples={self.num_samples}."
            )

    @property
    def num_answers(self) -> int:
        return self.num_samples + self.greedy_first


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Samples:
    """Answers, with the states of the token before generating and of each answer's last token.

    The first `drawn` tokens include the stop; after them all is 0. The first `lengths` hold the
    answer's text. Log-probabilities are the model's own, and are 0 where they do not count: they
    cover the answer's tokens or, for an empty answer, what ended it.
    """

    tokens: Int[Array, "*B N T"]
    lengths: Int[Array, "*B N"]
    drawn: Int[Array, "*B N"]
    log_probs: Float[Array, "*B N T"]
    entropies: Float[Array, "*B N T"]  # of the distribution that each token came from
    tbg: Float[Array, "*B taps layers D"]
    slt: Float[Array, "*B tracked taps layers D"]

    @property
    def scored(self) -> Int[Array, "*B N"]:
        """How many log-probabilities count. Never 0."""
        return self.lengths + (self.lengths == 0) * self.drawn

    @property
    def log_likelihoods(self) -> Float[Array, "*B N"]:
        return self.log_probs.sum(-1)

    def drawn_tokens(self) -> list[list[int]]:
        """Of one prompt's answers, on the host."""
        return [row[:count].tolist() for row, count in zip(self.tokens, self.drawn, strict=True)]


class Answers(NamedTuple):
    """The answers so far. With all zeros they are finished, so an unused slot needs no mark."""

    quantiles: Float[Array, "Q N T"]  # all the randomness, drawn when the question is admitted
    tokens: Int[Array, "Q N T"]
    log_probs: Float[Array, "Q N T"]
    entropies: Float[Array, "Q N T"]
    drawn: Int[Array, "Q N"]
    lengths: Int[Array, "Q N"]
    stop_states: Int[Array, "Q N"]
    growing: Bool[Array, "Q N"]

    @classmethod
    def blank(cls, decoding: Decoding, keys: PRNGKeyArray) -> "Answers":
        shape = (len(keys), decoding.num_answers, decoding.max_new_tokens)

        def stream(key: PRNGKeyArray, sample: Int[Array, ""]) -> Float[Array, " T"]:
            return jax.random.uniform(jax.random.fold_in(key, sample), shape[2:], jnp.float32)

        streams = jax.vmap(jax.vmap(stream, (None, 0)), (0, None))
        quantiles = streams(keys, jnp.arange(decoding.num_samples))
        floats, counts = jnp.zeros(shape, jnp.float32), jnp.zeros(shape[:2], jnp.int32)
        return cls(
            quantiles=floats.at[:, int(decoding.greedy_first) :].set(quantiles),
            tokens=jnp.zeros(shape, jnp.int32),
            log_probs=floats,
            entropies=floats,
            drawn=counts,
            lengths=counts,
            stop_states=counts,
            growing=jnp.ones(shape[:2], bool),
        )

    def extend(
        self,
        candidates: Candidates,
        rows: Int[Array, "Q N"],
        due: Bool[Array, "Q N"],
        stop: StopTable,
    ) -> "Answers":
        """Gives each answer that is `due` one more token, from its row of `candidates`."""
        limit = self.tokens.shape[-1]
        own: Candidates = jax.tree.map(lambda x: x[rows], candidates)
        token, log_prob = own.draw(at_column(self.quantiles, self.drawn))
        here = due[..., None] & jax.nn.one_hot(self.drawn, limit, dtype=bool)
        tokens = jnp.where(here, token[..., None], self.tokens)
        drawn = jnp.where(due, self.drawn + 1, self.drawn)
        states = jnp.where(due, stop.transitions[self.stop_states, token], self.stop_states)
        return self._replace(
            tokens=tokens,
            log_probs=jnp.where(here, log_prob[..., None], self.log_probs),
            entropies=jnp.where(here, own.entropy[..., None], self.entropies),
            drawn=drawn,
            lengths=stop.answer_lengths(tokens, drawn, states),
            stop_states=states,
            growing=self.growing & (states >= 0) & (drawn < limit),
        )


class Questions(NamedTuple):
    """One slot a question. A prompt is held once, for all of its answers."""

    tickets: Int[Array, " Q"]  # the order of admission, distinct among unfinished questions
    prompt_lengths: Int[Array, " Q"]  # after the shared prefix
    prompt_entries: Int[Array, "Q S"]  # where in the pool their keys and values are
    answers: Answers
    fed: Int[Array, "Q N"]  # how many of an answer's tokens have their keys and values in the pool
    entries: Int[Array, "Q N T"]  # where in the pool those are
    tbg: Float[Array, "Q taps layers D"]
    slt: Float[Array, "Q tracked taps layers D"]
    slt_lengths: Int[Array, "Q tracked"]  # `slt` belongs to the answer's token of this number

    @property
    def unfinished(self) -> Bool[Array, "Q N"]:
        """Answers that are growing, or whose last token has yet to give its states."""
        tracked = self.slt_lengths.shape[1]
        lengths = self.answers.lengths[:, :tracked]
        stale = (lengths > 0) & (self.slt_lengths != lengths)
        return self.answers.growing.at[:, :tracked].max(stale)

    def samples(self) -> Samples:
        answers = self.answers
        empty = answers.lengths == 0
        scored = jnp.where(empty, answers.drawn, answers.lengths)
        counts = jnp.arange(answers.tokens.shape[-1])[None, None] < scored[..., None]
        tracked_empty = empty[:, : self.slt.shape[1], None, None, None]
        return Samples(
            tokens=answers.tokens,
            lengths=answers.lengths,
            drawn=answers.drawn,
            log_probs=jnp.where(counts, answers.log_probs, 0),
            # A NaN stays even where it does not count, since it may be what ended the answer.
            entropies=jnp.where(counts | jnp.isnan(answers.entropies), answers.entropies, 0),
            tbg=self.tbg,
            slt=jnp.where(tracked_empty, self.tbg[:, None], self.slt),
        )


class State(NamedTuple):
    questions: Questions
    prefix_length: Int[Array, ""]
    prefix: list[PrefixCache]  # for each layer
    pool: list[KeyValue]


def at_column(x: Array, columns: Int[Array, "Q N"]) -> Array:
    """x[q, n, columns[q, n]], with columns outside the array moved to its edge."""
    inside = jnp.clip(columns, 0, x.shape[-1] - 1)
    return jnp.take_along_axis(x, inside[..., None], axis=-1)[..., 0]
