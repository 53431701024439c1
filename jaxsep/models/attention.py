"""Causal grouped-query attention over whole prompts, which may follow a shared prefix."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsep.models.layers import product

# Longer prompts attend a block of queries at a time, so that memory is linear in their length.
_QUERY_BLOCK = 512


class KeyValue(NamedTuple):
    keys: Float[Array, "... d"]
    values: Float[Array, "... d"]


class Attention(Protocol):
    """Decides what each token sees. It is a pytree, and is called once a layer."""

    positions: Int[Array, "*batch"]

    def __call__(
        self,
        queries: Float[Array, "*batch kv group d"],
        new: KeyValue,
        cache: Any,
        window: int | None,
    ) -> tuple[Float[Array, "*batch kv group d"], KeyValue]:
        """The mixed values, and what to keep of the keys and values."""


def within_reach(
    query_positions: Int[Array, "..."], key_positions: Int[Array, "..."], window: int | None
) -> Bool[Array, "..."]:
    distance = query_positions - key_positions
    return (distance >= 0) if window is None else (distance >= 0) & (distance < window)


def joint_softmax(
    parts: Sequence[tuple[Float[Array, "*batch _"], Bool[Array, "*#batch _"]]], dtype: jnp.dtype
) -> list[Float[Array, "*batch _"]]:
    """One softmax over the last axes of several (scores, visible) parts, never joined in memory."""
    masked = [jnp.where(visible, scores, -1e30) for scores, visible in parts]
    peak = jnp.stack([part.max(-1, keepdims=True, initial=-1e30) for part in masked]).max(0)
    weights = [jnp.exp(part - peak) for part in masked]
    total = sum(part.sum(-1, keepdims=True) for part in weights)
    return [(part / total).astype(dtype) for part in weights]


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
        prefix_positions = jnp.arange(len(prefix.keys))[None]

        def attend(token: tuple[Array, Array, Array]) -> Float[Array, "B kv group d"]:
            query, position, segment = token
            sees_prefix = within_reach(position[:, None], prefix_positions, window)
            sees_prefix &= prefix_positions < self.prefix_length
            sees_own = within_reach(position[:, None], self.positions, window)
            sees_own &= segment[:, None] == self.segments
            to_prefix = product("bhgd,phd->bhgp", query, prefix.keys, jnp.float32)
            to_own = product("bhgd,bthd->bhgt", query, new.keys, jnp.float32)
            on_prefix, on_own = joint_softmax(
                [(to_prefix, sees_prefix[:, None, None]), (to_own, sees_own[:, None, None])],
                query.dtype,
            )
            from_prefix = product("bhgp,phd->bhgd", on_prefix, prefix.values)
            return from_prefix + product("bhgt,bthd->bhgd", on_own, new.values)

        by_token = (queries.swapaxes(0, 1), self.positions.T, self.segments.T)
        return jax.lax.map(attend, by_token, batch_size=_QUERY_BLOCK).swapaxes(0, 1), new
