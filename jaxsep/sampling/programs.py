"""The compiled programs that the engine calls. None of them visits the host."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, UInt32

from jaxsep.models.attention import KeyValue
from jaxsep.models.decoder import Decoder
from jaxsep.sampling import prefill
from jaxsep.sampling.cache import empty_cache
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.state import Decoding, Questions, Samples, State
from jaxsep.sampling.step import Queue, step
from jaxsep.sampling.stopping import StopTable


class Admission(NamedTuple):
    """Questions on their way into slots. A slot number past the last marks an unused place."""

    pack: prefill.Pack
    seeds: UInt32[Array, "A 2"]
    tickets: Int[Array, " A"]
    slots: Int[Array, " A"]


class Status(NamedTuple):
    busy: Bool[Array, " Q"]
    waiting: Int[Array, ""]  # the length of the queue

    @classmethod
    def of(cls, state: State) -> "Status":
        return cls(state.questions.unfinished.any(-1), Queue.of(state.questions).length)


read = jax.jit(prefill.read, static_argnames="decoding")


@functools.partial(jax.jit, static_argnames="capacity")
def no_prefix(model: Decoder, capacity: Capacity) -> list[KeyValue]:
    return empty_cache(model, capacity.prefix_tokens)


@functools.partial(jax.jit, static_argnames=("decoding", "capacity"))
def start(
    model: Decoder,
    prefix: Admission,
    prefix_length: Int[Array, ""],
    reading: prefill.Reading,
    stop: StopTable,
    decoding: Decoding,
    capacity: Capacity,
) -> State:
    """A state that holds the prefix just read, and no question."""
    shapes = jax.eval_shape(lambda: _begin(prefix, reading, stop, decoding))
    return State(
        jax.tree.map(lambda x: jnp.zeros((capacity.slots, *x.shape[1:]), x.dtype), shapes),
        prefix_length,
        jax.tree.map(lambda x: x[: capacity.prefix_tokens], reading.kept),
        empty_cache(model, capacity.pool),
    )


@functools.partial(jax.jit, static_argnames="decoding", donate_argnames="state")
def admit(
    state: State,
    admission: Admission,
    reading: prefill.Reading,
    stop: StopTable,
    decoding: Decoding,
) -> tuple[State, Status]:
    fresh = _begin(admission, reading, stop, decoding)
    used = admission.slots < len(state.questions.tickets)
    entries = jnp.where(used[:, None], fresh.prompt_entries, len(state.pool[0].keys))
    state = state._replace(
        questions=jax.tree.map(
            lambda old, new: old.at[admission.slots].set(new, mode="drop"), state.questions, fresh
        ),
        pool=jax.tree.map(
            lambda old, new: old.at[entries].set(new[admission.pack.cells], mode="drop"),
            state.pool,
            reading.kept,
        ),
    )
    return state, Status.of(state)


@functools.partial(jax.jit, static_argnames=("decoding", "width", "steps"), donate_argnames="state")
def advance(
    model: Decoder, state: State, stop: StopTable, decoding: Decoding, width: int, steps: int
) -> tuple[State, Status]:
    state = jax.lax.fori_loop(0, steps, lambda _, s: step(model, s, stop, decoding, width), state)
    return state, Status.of(state)


@jax.jit
def collect(questions: Questions, slots: Int[Array, " A"]) -> Samples:
    return jax.tree.map(lambda x: x[slots], questions.samples())


def _begin(
    admission: Admission, reading: prefill.Reading, stop: StopTable, decoding: Decoding
) -> Questions:
    keys = jax.random.wrap_key_data(admission.seeds, impl="threefry2x32")
    size = admission.pack.cells.shape[1]
    entries = admission.slots[:, None] * size + jnp.arange(size)[None]
    return prefill.begin(admission.pack, reading, keys, admission.tickets, entries, stop, decoding)
