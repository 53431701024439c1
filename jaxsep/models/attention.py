"""Causal grouped-query attention over whole prompts, which may follow a shared prefix."""

import dataclasses
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxsep.models.layers import product

# Longer prompts attend a block of queries at a time, so that memory is linear in their length.
QUERY_BLOCK = 512
_UNSEEN = 2**30  # a position in the future of every token


class KeyValue(NamedTuple):
    keys: Float[Array, "... d"]
    values: Float[Array, "... d"]


class Attention(Protocol):
    """Decides what each token sees. It is a pytree, and is called once a layer."""

    @property
    def positions(self) -> Int[Array, "*batch"]: ...

    def __call__(
        self,
        queries: Float[Array, "*batch kv group d"],
        new: KeyValue,
        cache: Any,
        window: int | None,
    ) -> tuple[Float[Array, "*batch kv group d"], KeyValue]:
        """The mixed values, and what to keep of the keys and values."""


def attend_after_prefix(
    queries: Float[Array, "B kv group d"],
    positions: Int[Array, " B"],
    prefix: KeyValue,
    prefix_length: Int[Array, ""],
    own: KeyValue,
    own_positions: Int[Array, "#B T"],
    window: int | None,
) -> Float[Array, "B kv group d"]:
    """One token a row attends to a prefix [P, kv, d] and to its row's own tokens [B, T, kv, d]."""

    def visible(scores: Float[Array, "B kv group K"], at: Int[Array, "#B K"]) -> Array:
        distance = (positions[:, None] - at)[:, None, None]
        return jnp.where((distance >= 0) & (distance < (window or _UNSEEN)), scores, -1e30)

    prefix_positions = jnp.arange(len(prefix.keys))[None]
    prefix_positions = jnp.where(prefix_positions < prefix_length, prefix_positions, _UNSEEN)
    scores = [
        visible(product("bhgd,phd->bhgp", queries, prefix.keys, jnp.float32), prefix_positions),
        visible(product("bhgd,bthd->bhgt", queries, own.keys, jnp.float32), own_positions),
    ]
    # One softmax over both parts, which are never joined in memory.
    peak = jnp.maximum(*(part.max(-1, keepdims=True, initial=-1e30) for part in scores))
    on_prefix, on_own = (jnp.exp(part - peak) for part in scores)
    total = on_prefix.sum(-1, keepdims=True) + on_own.sum(-1, keepdims=True)
    mixed = product("bhgp,phd->bhgd", on_prefix.astype(queries.dtype), prefix.values, jnp.float32)
    mixed += product("bhgt,bthd->bhgd", on_own.astype(queries.dtype), own.values, jnp.float32)
    return (mixed / total).astype(queries.dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PromptAttention:
    """A row may hold several prompts, told apart by `segments`. Padding is a segment too."""

    positions: Int[Array, "B T"]
    segments: Int[Array, "B T"]
    prefix_length: Int[Array, ""]

    def __call__(
        self,
        queries: Float[Array, "B T kv group d"],
        new: KeyValue,
        cache: KeyValue | None,
        window: int | None,
    ) -> tuple[Float[Array, "B T kv group d"], KeyValue]:
        """`cache` is the prefix, [P, kv, d]."""
        prefix = cache or KeyValue(new.keys[0, :0], new.values[0, :0])

        def attend(token: tuple[Array, Array, Array]) -> Float[Array, "B kv group d"]:
            query, position, segment = token
            own_positions = jnp.where(segment[:, None] == self.segments, self.positions, _UNSEEN)
            return attend_after_prefix(
                query, position, prefix, self.prefix_length, new, own_positions, window
            )

        by_token = (queries.swapaxes(0, 1), self.positions.T, self.segments.T)
        return jax.lax.map(attend, by_token, batch_size=QUERY_BLOCK).swapaxes(0, 1), new
