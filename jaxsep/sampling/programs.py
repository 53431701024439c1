"""The compiled programs that the engine calls. Each runs in every lane."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Int, UInt32

from jaxsep.models.attention import PrefixCache
from jaxsep.models.decoder import Decoder
from jaxsep.models.lanes import per_lane
from jaxsep.sampling import prefill
from jaxsep.sampling.cache import empty_cache, empty_prefix
from jaxsep.sampling.capacity import Capacity, step_widths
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


@functools.cache
class Programs:
    """A program's first argument is shared by the lanes. The rest have a leading axis of lanes."""

    def __init__(self, mesh: Mesh, decoding: Decoding, capacity: Capacity):
        self._decoding, self._capacity = decoding, capacity
        self.no_prefix = per_lane(self._no_prefix, mesh)
        self.resize_prefix = per_lane(self._resize_prefix, mesh)
        self.extend_prefix = per_lane(self._extend_prefix, mesh, donate=True)
        self.read = per_lane(self._read, mesh)
        self.start = per_lane(self._start, mesh)
        self.admit = per_lane(self._admit, mesh, donate=True)
        self.advance = {
            w: per_lane(self._advance_by(w), mesh, donate=True) for w in step_widths(capacity.width)
        }
        self.collect = per_lane(self._collect, mesh)

    def _no_prefix(self, model: Decoder) -> list[PrefixCache]:
        return empty_prefix(model, self._capacity.prefix_tokens)

    def _resize_prefix(self, _: None, prefix: list[PrefixCache]) -> list[PrefixCache]:
        size = self._capacity.prefix_tokens
        more = max(size - prefix[0].keys.shape[1], 0)
        return jax.tree.map(lambda x: jnp.pad(x[:, :size], ((0, 0), (0, more), (0, 0))), prefix)

    def _extend_prefix(
        self, _: None, prefix: list[PrefixCache], pack: prefill.Pack, reading: prefill.Reading
    ) -> list[PrefixCache]:
        attention, past_the_end = pack.attention, self._capacity.prefix_tokens
        places = jnp.where(attention.segments >= 0, attention.positions, past_the_end).ravel()
        return jax.tree.map(
            lambda x, new: x.at[:, places].set(new.swapaxes(0, 1), mode="drop"),
            prefix,
            [PrefixCache(*layer) for layer in reading.kept],
        )

    def _read(
        self, model: Decoder, pack: prefill.Pack, prefix: list[PrefixCache]
    ) -> prefill.Reading:
        return prefill.read(model, pack, prefix, self._decoding)

    def _start(
        self, shared: tuple[Decoder, StopTable], blank: Admission, prefix: list[PrefixCache]
    ) -> State:
        """A state that holds the prefix, and no question."""
        (model, stop), capacity = shared, self._capacity
        like = jax.eval_shape(
            lambda: self._begin(stop, blank, self._read(model, blank.pack, prefix))
        )
        return State(
            jax.tree.map(lambda x: jnp.zeros((capacity.slots, *x.shape[1:]), x.dtype), like),
            blank.pack.attention.prefix_length,
            prefix,
            empty_cache(model, capacity.pool),
        )

    def _admit(
        self, stop: StopTable, state: State, admission: Admission, reading: prefill.Reading
    ) -> tuple[State, Status]:
        fresh, capacity = self._begin(stop, admission, reading), self._capacity
        slots, attention = admission.slots, admission.pack.attention
        own = fresh.prompt_entries[attention.segments, attention.positions - state.prefix_length]
        entries = jnp.where(attention.segments >= 0, own, capacity.pool).ravel()
        questions = jax.tree.map(
            lambda x, new: x.at[slots].set(new, mode="drop"), state.questions, fresh
        )
        pool = jax.tree.map(
            lambda x, new: x.at[entries].set(new, mode="drop"), state.pool, reading.kept
        )
        state = state._replace(questions=questions, pool=pool)
        return state, Status.of(state)

    def _advance_by(self, width: int) -> Any:
        def advance(shared: tuple[Decoder, StopTable], state: State) -> tuple[State, Status]:
            def one_step(_: int, state: State) -> State:
                return step(shared[0], state, shared[1], self._decoding, width)

            state = jax.lax.fori_loop(0, self._capacity.steps, one_step, state)
            return state, Status.of(state)

        return advance

    def _collect(self, _: None, questions: Questions, slots: Int[Array, " A"]) -> Samples:
        return jax.tree.map(lambda x: x[slots], questions.samples())

    def _begin(self, stop: StopTable, admission: Admission, reading: prefill.Reading) -> Questions:
        keys = jax.random.wrap_key_data(admission.seeds, impl="threefry2x32")
        size = self._capacity.prompt_tokens
        entries = admission.slots[:, None] * size + jnp.arange(size)[None]
        return prefill.begin(
            admission.pack, reading, keys, admission.tickets, entries, stop, self._decoding
        )
