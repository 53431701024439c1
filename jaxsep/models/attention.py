"""Causal grouped-query attention over whole prompts, which may follow a shared prefix."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxsep.models.layers import product

# Longer prompts attend a block of queries at a time, so that memory is linear in their length.
QUERY_BLOCK = 512
_NEAR = 24  # entries, which hold a short question and its answer
_TIERED_ROWS = 128  # fewer gain little from two tiers
_UNSEEN = 2**30  # a position in the future of every token
_HIDDEN = -1e30  # the score of what a token may not see


class KeyValue(NamedTuple):
    keys: Float[Array, "... d"]
    values: Float[Array, "... d"]


class PrefixCache(NamedTuple):
    """Heads come first, or every step would begin by transposing it all."""

    keys: Float[Array, "kv P d"]
    values: Float[Array, "kv P d"]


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


class _Partial(NamedTuple):
    """A softmax over some of the keys, before it is normalised."""

    peak: Float[Array, "*batch 1"]
    total: Float[Array, "*batch 1"]
    mixed: Float[Array, "*batch d"]

    @classmethod
    def of(cls, scores: Float[Array, "*batch K"], mix: Callable[[Array], Array]) -> "_Partial":
        peak = scores.max(-1, keepdims=True, initial=_HIDDEN)
        weights = jnp.exp(scores - peak)
        return cls(peak, weights.sum(-1, keepdims=True), mix(weights))

    def merge(self, other: "_Partial") -> "_Partial":
        peak = jnp.maximum(self.peak, other.peak)
        a, b = jnp.exp(self.peak - peak), jnp.exp(other.peak - peak)
        return _Partial(peak, a * self.total + b * other.total, a * self.mixed + b * other.mixed)


def attend_after_prefix(
    queries: Float[Array, "R kv group d"],
    positions: Int[Array, " R"],
    prefix: PrefixCache,
    prefix_length: Int[Array, ""],
    pool: KeyValue,
    entries: Int[Array, "R S"],
    window: int | None,
) -> Float[Array, "R kv group d"]:
    """One token a row attends to a prefix, and then to its entries in a pool."""
    before, after = (
        _prefix_positions(prefix, prefix_length),
        prefix_length + jnp.arange(entries.shape[1]),
    )
    on_prefix, on_own = (_is_seen(positions[:, None] - at[None], window) for at in (before, after))
    scores = product("rhgd,hpd->hrgp", queries, prefix.keys, jnp.float32)
    by_head = _Partial.of(
        jnp.where(on_prefix[None, :, None], scores, _HIDDEN),
        lambda w: product("hrgp,hpd->hrgd", w.astype(queries.dtype), prefix.values, jnp.float32),
    )
    first = _Partial(*(x.swapaxes(0, 1) for x in by_head))
    whole = first.merge(_near_then_far(queries, pool, entries, on_own))
    return (whole.mixed / whole.total).astype(queries.dtype)


def _near_then_far(queries: Array, pool: KeyValue, entries: Array, seen: Array) -> _Partial:
    """Most rows are short, so only the rows that have them gather their later entries."""
    gathered = functools.partial(jax.lax.platform_dependent, cpu=_row_by_row, default=_all_rows)
    entries = jnp.where(seen, entries, 0)  # one entry, which stays in the processor's cache
    count, near = len(queries), max(_NEAR, entries.shape[1] // 4)
    if count < _TIERED_ROWS or entries.shape[1] < 2 * near:
        return gathered(queries, pool, entries, seen)
    is_long, size = seen[:, near:].any(-1), count // 8
    long_rows = jnp.flatnonzero(is_long, size=count + size, fill_value=count)

    def add_far(batch: Int[Array, ""], so_far: _Partial) -> _Partial:
        rows = jax.lax.dynamic_slice_in_dim(long_rows, batch * size, size)
        far = gathered(queries[rows], pool, entries[rows, near:], seen[rows, near:])
        merged = far.merge(jax.tree.map(lambda x: x[rows], so_far))
        return jax.tree.map(lambda x, new: x.at[rows].set(new, mode="drop"), so_far, merged)

    first = gathered(queries, pool, entries[:, :near], seen[:, :near])
    return jax.lax.fori_loop(0, -(-is_long.sum() // size), add_far, first)


def _all_rows(queries: Array, pool: KeyValue, entries: Array, seen: Array) -> _Partial:
    scores = product("rhgd,rshd->rhgs", queries, pool.keys[entries], jnp.float32)
    return _Partial.of(
        jnp.where(seen[:, None, None], scores, _HIDDEN),
        lambda w: product(
            "rhgs,rshd->rhgd", w.astype(queries.dtype), pool.values[entries], jnp.float32
        ),
    )


def _row_by_row(queries: Array, pool: KeyValue, entries: Array, seen: Array) -> _Partial:
    """A CPU is many times as fast on one row's keys, which stay in its cache, as on all rows'."""

    def attend(row: tuple[Array, Array, Array]) -> _Partial:
        query, own, visible = row
        keys, values = (x[own][:, :, None].astype(jnp.float32) for x in pool)
        scores = (query[None].astype(jnp.float32) * keys).sum(-1, keepdims=True)
        scores = jnp.where(visible[:, None, None, None], scores, _HIDDEN)
        peak = scores.max(0)
        weights = jnp.exp(scores - peak[None])
        return _Partial(peak, weights.sum(0), (weights * values).sum(0))

    return jax.lax.map(attend, (queries, entries, seen))


def _prefix_positions(prefix: PrefixCache, length: Int[Array, ""]) -> Int[Array, " P"]:
    positions = jnp.arange(prefix.keys.shape[1])
    return jnp.where(positions < length, positions, _UNSEEN)


def _is_seen(distances: Int[Array, "..."], window: int | None) -> Bool[Array, "..."]:
    return (distances >= 0) & (distances < (window or _UNSEEN))


def _attend(
    queries: Float[Array, "B Q kv group d"],
    keys_and_values: list[Float[Array, "B kv K d"]],
    seen: Bool[Array, "B Q K"],
) -> Float[Array, "B Q kv group d"]:
    """Heads come first and the mask is added: a CPU does that several times as fast."""

    def one_head(rows: Array, keys: Array, values: Array, bias: Array) -> Float[Array, "group Q d"]:
        scores = product("qd,kd->qk", jax.lax.collapse(rows, 0, 2), keys, jnp.float32)
        scores = scores.reshape(len(rows), *bias.shape) + bias[None]
        weights = jnp.exp(scores - scores.max(-1, keepdims=True))
        flat = jax.lax.collapse(weights, 0, 2).astype(values.dtype)
        mixed = product("qk,kd->qd", flat, values, jnp.float32).reshape(rows.shape)
        return (mixed / weights.sum(-1, keepdims=True)).astype(rows.dtype)

    every_head = jax.vmap(one_head, (0, 0, 0, None))
    arguments = (
        queries.transpose(0, 2, 3, 1, 4),
        *keys_and_values,
        jnp.where(seen, jnp.float32(0), _HIDDEN),
    )
    return jax.vmap(every_head)(*arguments).transpose(0, 3, 1, 2, 4)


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
        cache: PrefixCache | None,
        window: int | None,
    ) -> tuple[Float[Array, "B T kv group d"], KeyValue]:
        (rows, length), by_head = self.positions.shape, [x.swapaxes(1, 2) for x in new]
        prefix = cache or PrefixCache(*(x[0, :, :0] for x in by_head))
        joined = [
            jnp.concatenate([jnp.broadcast_to(old, (rows, *old.shape)), x], axis=2)
            for old, x in zip(prefix, by_head, strict=True)
        ]
        before = _prefix_positions(prefix, self.prefix_length)[None, None]

        def attend(block: tuple[Array, Array, Array]) -> Float[Array, "B Q kv group d"]:
            asking, positions, segments = block
            is_own = segments[..., None] == self.segments[:, None]
            own = jnp.where(is_own, self.positions[:, None], _UNSEEN)
            seen = [_is_seen(positions[..., None] - at, window) for at in (before, own)]
            return _attend(asking, joined, jnp.concatenate(seen, -1))

        whole = queries, self.positions, self.segments
        if length <= QUERY_BLOCK:
            return attend(whole), new

        def in_blocks(x: Array) -> Array:
            padded = jnp.pad(x, [(0, 0), (0, -length % QUERY_BLOCK)] + [(0, 0)] * (x.ndim - 2))
            return padded.reshape(rows, -1, QUERY_BLOCK, *x.shape[2:]).swapaxes(0, 1)

        mixed = jax.lax.map(attend, jax.tree.map(in_blocks, whole)).swapaxes(0, 1)
        return jax.lax.collapse(mixed, 1, 3)[:, :length], new
