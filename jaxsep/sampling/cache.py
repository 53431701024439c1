"""Attention of one new token a row to the three parts of the KV cache."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsep.models.attention import KeyValue, joint_softmax, within_reach
from jaxsep.models.decoder import Decoder
from jaxsep.models.layers import product


class LayerCache(NamedTuple):
    prefix: KeyValue  # [P, kv, d]
    prompts: KeyValue  # [Q, kv, S, d]
    pool: KeyValue  # [entries, kv, d]


def empty_cache(model: Decoder, entries: int) -> list[KeyValue]:
    shape = (entries, model.config.num_kv_heads, model.config.head_dim)
    zeros = jnp.zeros(shape, model.dtype)
    return [KeyValue(zeros, zeros)] * model.config.num_layers


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StepAttention:
    """Each of R rows feeds a token of answer `answers[r]` to the question in slot `slots[r]`."""

    positions: Int[Array, " R"]
    starts: Int[Array, " R"]
    ends: Int[Array, " R"]
    slots: Int[Array, " R"]
    answers: Int[Array, " R"]
    rows: Int[Array, "Q N"]  # the way back from an answer to its row
    entries: Int[Array, "R T"]  # the pool entries of the row's answer, the new one included
    new_entries: Int[Array, " R"]

    def __call__(
        self,
        queries: Float[Array, "R kv group d"],
        new: KeyValue,
        cache: LayerCache,
        window: int | None,
    ) -> tuple[Float[Array, "R kv group d"], KeyValue]:
        prefix, prompts, pool = cache
        pool = jax.tree.map(lambda old, x: old.at[self.new_entries].set(x), pool, new)

        def part(scores: Float[Array, "R kv group S"], first: Array, end: Array) -> tuple:
            positions = first[:, None] + jnp.arange(scores.shape[-1])[None]
            visible = within_reach(self.positions[:, None], positions, window)
            return scores, (visible & (positions < end[:, None]))[:, None, None]

        def by_question(subscripts: str, x: Array, prompt: Array, dtype: jnp.dtype) -> Array:
            # Rows travel to their prompts, which are far larger and so are never gathered.
            return product(subscripts, x[self.rows], prompt, dtype)[self.slots, self.answers]

        wide, dtype = jnp.dtype(jnp.float32), queries.dtype
        to_prefix = product("rhgd,phd->rhgp", queries, prefix.keys, wide)
        to_prompt = by_question("qnhgd,qhsd->qnhgs", queries, prompts.keys, wide)
        to_answer = product("rhgd,rthd->rhgt", queries, pool.keys[self.entries], wide)
        parts = [
            part(to_prefix, jnp.zeros_like(self.starts), self.starts),
            part(to_prompt, self.starts, self.ends),
            part(to_answer, self.ends, self.positions + 1),
        ]
        on_prefix, on_prompt, on_answer = joint_softmax(parts, dtype)
        mixed = product("rhgp,phd->rhgd", on_prefix, prefix.values)
        mixed += by_question("qnhgs,qhsd->qnhgd", on_prompt, prompts.values, dtype)
        mixed += product("rhgt,rthd->rhgd", on_answer, pool.values[self.entries])
        return mixed, pool
