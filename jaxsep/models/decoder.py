"""One decoder for Llama, Mistral and Phi-3."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from jaxsep.errors import InputError, require
from jaxsep.models.attention import Attention, KeyValue, PaddedAttention
from jaxsep.models.layers import Linear, RMSNorm, project, weight
from jaxsep.models.rope import Rope, Rotation, rotate

TAPS = ("hidden", "residual", "mlp")


@dataclasses.dataclass(frozen=True)
class DecoderConfig:
    vocabulary: int
    width: int
    mlp_width: int
    num_layers: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    context: int
    window: int | None
    rope: Rope
    norm_epsilon: float
    attention_bias: bool
    mlp_bias: bool
    tied_head: bool
    end_tokens: tuple[int, ...]

    def layer_numbers(self, layers: Sequence[int] | None) -> tuple[int, ...]:
        """Negative layers count from the last; None is every layer."""
        count = self.num_layers + 1
        layers = range(count) if layers is None else layers
        if outside := [layer for layer in layers if not -count <= layer < count]:
            raise InputError(f"The model has layers 0 to {count - 1}; got {outside[0]}.")
        return tuple(int(layer) % count for layer in layers)


@dataclasses.dataclass(frozen=True)
class Sites:
    """Where activations are read. Layer 0 is the embedding, under every tap."""

    taps: tuple[str, ...] = ()
    layers: tuple[int, ...] = ()

    @classmethod
    def of(
        cls, config: DecoderConfig, taps: Sequence[str], layers: Sequence[int] | None
    ) -> "Sites":
        if unknown := [tap for tap in taps if tap not in TAPS]:
            raise InputError(f"Expected a tap among {', '.join(TAPS)}; got {unknown[0]!r}.")
        return cls(tuple(taps), config.layer_numbers(layers))

    def stack(
        self,
        layers: Sequence[dict[str, Float[Array, "*batch D"]]],
        final: Float[Array, "*batch D"],
        pick: Callable[[Float[Array, "*batch D"]], Float[Array, "*picked D"]],
    ) -> Float[Array, "*picked taps layers D"]:
        """Returns the states of the tokens that `pick` selects, from each layer's taps.

        The last layer's hidden state is `final`, which has been through the model's last norm.
        """
        layers = [*layers[:-1], {**layers[-1], "hidden": final}]
        picked = [pick(layers[layer][tap]) for tap in self.taps for layer in self.layers]
        shape = (*pick(final).shape[:-1], len(self.taps), len(self.layers), final.shape[-1])
        return jnp.stack(picked, -2).reshape(shape) if picked else jnp.zeros(shape, final.dtype)


class Activations(NamedTuple):
    logits: Float[Array, "B T V"]
    hidden: Float[Array, "layers B T D"]


class Pass(NamedTuple):
    """What a forward pass leaves."""

    final: Float[Array, "*batch D"]
    states: Float[Array, "*picked taps layers D"]
    kept: list[KeyValue]


class Block(nnx.Module):
    def __init__(self, config: DecoderConfig):
        width, inner = config.width, config.mlp_width
        heads, kv = config.num_heads * config.head_dim, config.num_kv_heads * config.head_dim
        self.config = config
        self.attention_norm = RMSNorm(width, config.norm_epsilon)
        self.query = Linear(width, heads, bias=config.attention_bias, axes=("heads", None))
        self.key = Linear(width, kv, bias=config.attention_bias, axes=("kv", None))
        self.value = Linear(width, kv, bias=config.attention_bias, axes=("kv", None))
        self.output = Linear(heads, width, bias=config.attention_bias, axes=(None, "heads"))
        self.mlp_norm = RMSNorm(width, config.norm_epsilon)
        self.gate = Linear(width, inner, bias=config.mlp_bias, axes=("mlp", None))
        self.up = Linear(width, inner, bias=config.mlp_bias, axes=("mlp", None))
        self.down = Linear(inner, width, bias=config.mlp_bias, axes=(None, "mlp"))

    @jax.jit  # so that the block is traced once, however many layers there are
    def __call__(
        self, x: Float[Array, "*batch D"], rotation: Rotation, attention: Attention, cache: Any
    ) -> tuple[dict[str, Float[Array, "*batch D"]], KeyValue]:
        batch, head_dim = x.shape[:-1], self.config.head_dim
        normed = self.attention_norm(x)
        queries, keys, values = (
            linear(normed).reshape(*batch, -1, head_dim)
            for linear in (self.query, self.key, self.value)
        )
        queries = rotate(queries, rotation) * head_dim**-0.5
        queries = queries.reshape(*batch, self.config.num_kv_heads, -1, head_dim)
        new = KeyValue(rotate(keys, rotation), values)
        mixed, kept = attention(queries, new, cache, self.config.window)
        residual = x + self.output(mixed.reshape(*batch, -1))
        normed = self.mlp_norm(residual)
        mlp = self.down(jax.nn.silu(self.gate(normed)) * self.up(normed))
        return {"hidden": residual + mlp, "residual": residual, "mlp": mlp}, kept


class Decoder(nnx.Module):
    """A language model. It is a pytree, so it passes through `jax.jit` and `jax.pmap`."""

    def __init__(self, config: DecoderConfig):
        table = functools.partial(weight, config.vocabulary, config.width, axes=("vocabulary",))
        self.config = config
        self.embedding = table()
        self.blocks = nnx.List([Block(config) for _ in range(config.num_layers)])
        self.norm = RMSNorm(config.width, config.norm_epsilon)
        self.head = None if config.tied_head else table()

    @property
    def dtype(self) -> jnp.dtype:
        return self.embedding.dtype

    @property
    def unembedding(self) -> Float[Array, "V D"]:
        return (self.embedding if self.head is None else self.head)[...]

    def __call__(
        self,
        tokens: Int[Array, "*batch"],
        final_lengths: Int[ArrayLike, "*#batch"],
        attention: Attention,
        caches: Sequence[Any] | None,
        sites: Sites,
        pick: Callable[[Float[Array, "*batch D"]], Float[Array, "*picked D"]],
    ) -> Pass:
        """Runs the blocks, keeping activations at `sites` for the tokens that `pick` selects."""
        rotation = self.config.rope.rotation(attention.positions, final_lengths)
        x = self.embedding[...][tokens]
        layers, kept = [dict.fromkeys(TAPS, x)], []
        for block, cache in zip(self.blocks, caches or [None] * len(self.blocks), strict=True):
            outputs, key_value = block(layers[-1]["hidden"], rotation, attention, cache)
            layers.append(outputs)
            kept.append(key_value)
        final = self.norm(layers[-1]["hidden"])
        return Pass(final, sites.stack(layers, final, pick), kept)

    def logits(self, final: Float[Array, "*batch D"]) -> Float[Array, "*batch V"]:
        return logits_of(final, self.unembedding)

    def activations(
        self,
        token_ids: Int[ArrayLike, "B T"],
        *,
        mask: Bool[ArrayLike, "B T"] | None = None,
        layers: Sequence[int] | None = None,
        positions: Int[ArrayLike, " P"] | Int[ArrayLike, "B P"] | None = None,
        tap: str = "hidden",
    ) -> Activations:
        """Logits and activations, kept only for the `layers` and `positions` asked for.

        `mask` is true on real tokens; padding may be on either side. `positions` index the columns
        of `token_ids`, the same for all rows or a list for each.
        """
        tokens, real = as_batch(self.config, token_ids, mask)
        columns = jnp.arange(tokens.shape[1]) if positions is None else jnp.array(positions)
        inside = (columns >= -tokens.shape[1]) & (columns < tokens.shape[1])
        require(inside, f"A position is outside the {tokens.shape[1]} columns of token_ids.")
        sites = Sites.of(self.config, [tap], layers)
        return _activations(self, tokens, real, jnp.atleast_2d(columns), sites)


def logits_of(
    final: Float[Array, "*batch D"], unembedding: Float[Array, "V D"]
) -> Float[Array, "*batch V"]:
    return project(final, unembedding, jnp.float32, few_rows=32)  # more would be slow to transpose


def as_batch(
    config: DecoderConfig,
    token_ids: Int[ArrayLike, "B T"],
    mask: Bool[ArrayLike, "B T"] | None,
    new_tokens: int = 0,
) -> tuple[Int[Array, "B T"], Bool[Array, "B T"]]:
    """Checks a caller's tokens and mask."""
    # Copies: on a CPU a view would change if the caller reused its arrays while the model runs.
    tokens = jnp.array(token_ids, jnp.int32)
    real = jnp.ones(tokens.shape, bool) if mask is None else jnp.array(mask, bool)
    if tokens.ndim != 2 or tokens.size == 0 or real.shape != tokens.shape:
        raise InputError(
            f"Expected token ids and a mask of one shape, [batch, tokens]; "
            f"got {tokens.shape} and {real.shape}."
        )
    if tokens.shape[1] + new_tokens > config.context:
        raise InputError(
            f"{tokens.shape[1]} prompt tokens and {new_tokens} new ones do not fit the model's "
            f"context of {config.context}."
        )
    tokens = jnp.where(real, tokens, 0)
    require(real.any(-1), "A row's mask has no real token.")
    known = (tokens >= 0) & (tokens < config.vocabulary)
    require(known, f"A token id is outside the model's vocabulary of {config.vocabulary}.")
    return tokens, real


@functools.partial(jax.jit, static_argnames="sites")
def _activations(
    model: Decoder,
    tokens: Int[Array, "B T"],
    real: Bool[Array, "B T"],
    columns: Int[Array, "#B P"],
    sites: Sites,
) -> Activations:
    def pick(x: Float[Array, "B T D"]) -> Float[Array, "B P D"]:
        return jnp.take_along_axis(x, columns[..., None], axis=1)

    result = model(tokens, real.sum(-1, keepdims=True), PaddedAttention(real), None, sites, pick)
    return Activations(model.logits(pick(result.final)), jnp.moveaxis(result.states[:, :, 0], 2, 0))
