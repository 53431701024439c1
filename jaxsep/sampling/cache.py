"""The KV cache: one copy of the shared prefix, and a pool for every token after it."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsep.models.attention import KeyValue, PrefixCache, attend_after_prefix
from jaxsep.models.decoder import Decoder


class LayerCache(NamedTuple):
    prefix: PrefixCache
    pool: KeyValue  # [entries, kv, d]: a region for each slot's prompt, then answers in no order


def empty_cache(model: Decoder, entries: int) -> list[KeyValue]:
    shape = (entries, model.config.num_kv_heads, model.config.head_dim)
    zeros = jnp.zeros(shape, model.dtype)
    return [KeyValue(zeros, zeros)] * model.config.num_layers


def empty_prefix(model: Decoder, tokens: int) -> list[PrefixCache]:
    zeros = empty_cache(model, tokens)[0].keys.swapaxes(0, 1)
    return [PrefixCache(zeros, zeros)] * model.config.num_layers


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class StepAttention:
    """Each of R rows adds one token to the pool, and attends to the prefix and its own entries."""

    positions: Int[Array, " R"]
    prefix_length: Int[Array, ""]
    entries: Int[Array, "R S"]  # the row's tokens after the prefix, in order, the new one included
    new_entries: Int[Array, " R"]

    def __call__(
        self,
        queries: Float[Array, "R kv group d"],
        new: KeyValue,
        cache: LayerCache,
        window: int | None,
    ) -> tuple[Float[Array, "R kv group d"], KeyValue]:
        pool = jax.tree.map(lambda old, x: old.at[self.new_entries].set(x), cache.pool, new)
        mixed = attend_after_prefix(
            queries, self.positions, cache.prefix, self.prefix_length, pool, self.entries, window
        )
        return mixed, pool
