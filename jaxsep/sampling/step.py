"""The decoding step: pure, of fixed shape, and the only place where answers are fed to a model."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxsep.models.decoder import Decoder
from jaxsep.sampling.cache import LayerCache, StepAttention
from jaxsep.sampling.state import Decoding, Questions, State, at_column
from jaxsep.sampling.stopping import StopTable


class Queue(NamedTuple):
    """The tokens that wait to be fed: oldest question first, and within it longest answer first.

    Answers to one question that agree so far wait for the same token, so they share a place.
    """

    places: Int[Array, "Q N"]
    held: Int[Array, "Q N"]  # at most this many pool entries are held up to and at that place
    length: Int[Array, ""]

    @classmethod
    def of(cls, questions: Questions) -> "Queue":
        fed, waiting = questions.fed, questions.unfinished
        parent = jnp.where(fed > 0, at_column(questions.entries, fed - 1), -1)
        token = at_column(questions.answers.tokens, fed)
        ticket = jnp.broadcast_to(questions.tickets[:, None], fed.shape)
        keys = jnp.stack([token, parent, -fed, ticket, jnp.where(waiting, 0, 1)]).reshape(5, -1)
        order = jnp.lexsort(keys)
        keys = keys[:, order]
        leads = jnp.append(True, (keys[:, 1:] != keys[:, :-1]).any(0)) & waiting.ravel()[order]

        def running_sum(values: Int[Array, " answers"]) -> Int[Array, "Q N"]:
            sums = jnp.where(leads, values, 0).cumsum()
            return jnp.zeros_like(sums).at[order].set(sums).reshape(fed.shape)

        places = running_sum(jnp.ones_like(order)) - 1
        return cls(places, running_sum(fed.ravel()[order]), leads.sum())


def step(model: Decoder, state: State, stop: StopTable, decoding: Decoding, width: int) -> State:
    """Feeds the first `width` tokens of the queue, and draws the next token of their answers."""
    questions, answers = state.questions, state.questions.answers
    pool_size, reserved = len(state.pool[0].keys), questions.prompt_entries.size
    waiting, queue = questions.unfinished, Queue.of(questions)
    # If the pool is about to overflow, the back of the queue lets go of it. Those answers keep
    # their tokens and feed them again later, so the result is the same.
    evicted = queue.held > pool_size - reserved - width
    served = waiting & ~evicted & (queue.places < width)
    fed = jnp.where(waiting & ~evicted, questions.fed, 0)
    rows = jnp.where(served, queue.places, 0)
    slots, numbers = _answers_of_rows(served, rows, width)

    new_entries = _free_entries(questions.entries, fed, pool_size, reserved, width)
    feeding = served[..., None] & jax.nn.one_hot(fed, decoding.max_new_tokens, dtype=bool)
    entries = jnp.where(feeding, new_entries[rows][..., None], questions.entries)
    tokens, lengths = at_column(answers.tokens, fed), questions.prompt_lengths[slots]
    history = jax.vmap(_join)(questions.prompt_entries[slots], lengths, entries[slots, numbers])
    ends = state.prefix_length + lengths
    attention = StepAttention(ends + fed[slots, numbers], state.prefix_length, history, new_entries)
    caches = list(map(LayerCache, state.prefix, state.pool))
    tracked = (slice(None), slice(decoding.tracked))
    result = model(
        tokens[slots, numbers],
        ends + decoding.max_new_tokens,
        attention,
        caches,
        decoding.sites,
        pick=lambda x: x[rows[tracked]],
    )

    fed = jnp.where(served, fed + 1, fed)
    candidates = decoding.choice.candidates(model.logits(result.final))
    due = served & answers.growing & (fed == answers.drawn)
    answers = answers.extend(candidates, rows, due, stop)
    # The latest token with ink is nearly always the answer's last. When it turns out to have begun
    # a stop string instead, the answer steps back to feed its true last token again.
    has_ink = (served & (stop.ink[tokens] > 0))[tracked]
    questions = questions._replace(
        answers=answers,
        fed=jnp.where(answers.growing, fed, jnp.clip(fed, 0, jnp.maximum(answers.lengths - 1, 0))),
        entries=entries,
        slt=jnp.where(has_ink[..., None, None, None], result.states, questions.slt),
        slt_lengths=jnp.where(has_ink, fed[tracked], questions.slt_lengths),
    )
    return state._replace(questions=questions, pool=result.kept)


def _join(
    prompt: Int[Array, " S"], length: Int[Array, ""], answer: Int[Array, " T"]
) -> Int[Array, " S+T"]:
    return jax.lax.dynamic_update_slice(jnp.pad(prompt, (0, len(answer))), answer, (length,))


def _answers_of_rows(
    served: Bool[Array, "Q N"], rows: Int[Array, "Q N"], width: int
) -> tuple[Int[Array, " R"], Int[Array, " R"]]:
    """The slot and number of one answer in each row. Idle rows get the first, and go unread."""
    targets = jnp.where(served, rows, width).ravel()
    indices = jnp.arange(rows.size, dtype=jnp.int32)
    flat = jnp.zeros_like(indices, shape=width).at[targets].max(indices, mode="drop")
    return jnp.divmod(flat, rows.shape[1])


def _free_entries(
    entries: Int[Array, "Q N T"], fed: Int[Array, "Q N"], pool_size: int, reserved: int, count: int
) -> Int[Array, " count"]:
    in_use = jnp.arange(entries.shape[-1])[None, None] < fed[..., None]
    free = (jnp.arange(pool_size) >= reserved).at[jnp.where(in_use, entries, 0)].set(False)
    return jnp.flatnonzero(free, size=count).astype(jnp.int32)
