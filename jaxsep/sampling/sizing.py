"""The sizes of an engine's arrays. They change its speed and memory, and never its results."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsep.models import sharding
from jaxsep.models.attention import TileShape
from jaxsep.models.decoder import Sites
from jaxsep.models.feed_forward import tiles_at_once
from jaxsep.models.specs import AttentionSpec, DecoderConfig, ExpertsSpec, LayerSpec

_NARROWEST = 8  # rows; a step with fewer would be too slow to be worth running
_FREE_PRODUCTS = 50_000_000  # about a millisecond of a CPU
_CPU_TILES = TileShape(1, 256, 4), TileShape(12, 128, 4), TileShape(256, 128, 1)
_ACCELERATOR_TILES = TileShape(1, 256, 128), TileShape(16, 128, 64), TileShape(512, 1024, 4)


def full_width(platform: str) -> int:
    """Returns how many rows bring a matrix product near this kind of device's peak."""
    return 256 if platform == "cpu" else 2048


def round_up(count: int, least: int = 1) -> int:
    """Rounds up to a power of two, which keeps the set of compiled shapes small."""
    return max(least, 1 << (count - 1).bit_length())


def free_rows(platform: str, weights: int) -> int:
    """Returns how many rows of padding cost a model with so many weights next to nothing.

    An accelerator's narrow step takes as long as reading the weights does, whatever its rows.
    """
    return _FREE_PRODUCTS // weights if platform == "cpu" else 48


def bucket(count: int, free: int = 0) -> int:
    """Rounds up to 0, 4, 8, 16, 32, 48, 64, 96, 128 and so on. One row is slower than four.

    Each size is compiled, so it goes on to 16, 64 or 256 if that adds no more than `free`.
    """
    if count and (coarse := [x for x in (16, 64, 256) if count <= x <= count + free]):
        return coarse[0]
    size = count and round_up(count, 4)
    return size * 3 // 4 if 32 < count <= size * 3 // 4 else size


def coarse_bucket(count: int, least: int) -> int:
    """Rounds up to a power of 4, for tables whose padding costs little."""
    size = round_up(max(count, least), 256) if least else 0
    return size if size.bit_length() % 2 else 2 * size


def padded(values: Any, size: int, fill: int = 0) -> Any:
    """Returns integers as an array whose last axis has this size."""
    values = np.asarray(values, np.int32)
    whole = np.full((*values.shape[:-1], size), fill, np.int32)
    whole[..., : values.shape[-1]] = values
    return whole


def tile_shapes(platform: str, rows: int) -> tuple[TileShape, ...]:
    """Returns the tiles of a step: for one answer, for a prompt's answers, and for prefill."""
    shapes = _CPU_TILES if platform == "cpu" else _ACCELERATOR_TILES
    most = max(rows // 2, 1) if platform == "cpu" else 16 * rows
    needed = 1 + sum(shape.rows < rows for shape in shapes[:-1])
    return tuple(
        x._replace(rows=min(x.rows, rows), batch=min(x.batch, most)) for x in shapes[:needed]
    )


class EngineSize(NamedTuple):
    width: int  # the most tokens that a step feeds
    cache: int  # the most tokens that the KV cache may grow to
    is_fixed: bool = False  # the cache starts at that size, so that no step compiles for another


class Footprint(NamedTuple):
    """What an engine takes on each device, besides the weights."""

    config: DecoderConfig
    dtype: jnp.dtype
    sites: Sites
    model_devices: int
    platform: str | None = None  # by default this process's

    def least(self, tokens: int) -> int:
        """Returns the bytes that one sequence of so many tokens needs."""
        return self.bytes(EngineSize(_NARROWEST, tokens))

    def largest(self, memory: int, tokens: int) -> EngineSize:
        """Returns the size that fills `memory`, which must be at least `least(tokens)`."""
        platform = self.platform or jax.default_backend()
        width = full_width(platform)
        while width > _NARROWEST and self._step(width) > min(
            memory // 3, memory - tokens * self._token
        ):
            width //= 2
        cache = (memory - self._step(width)) // self._token
        if platform == "cpu":  # whose memory is also other processes'
            cache = min(cache, max(cache // 2, self.config.context))
        return EngineSize(width, cache)

    def bytes(self, size: EngineSize) -> int:
        return self._step(size.width) + size.cache * self._token

    def _kv_ways(self) -> int:
        return sharding.model_axes(self.config, self.model_devices)["kv"]

    def _token_in(self, spec: AttentionSpec) -> int:
        return 2 * spec.num_kv_heads // self._kv_ways() * spec.head_dim * self.dtype.itemsize

    @property
    def _token(self) -> int:
        """One more layer is for the copy made as the cache grows, and the rest for key tables."""
        layers = [self._token_in(layer.attention) for layer in self.config.layers]
        return sum(layers) + max(layers) + 32 * len(self.config.attentions)

    def _step(self, width: int) -> int:
        """A generous estimate, in which an intermediate result is a few float32 copies."""
        config, sites = self.config, len(self.sites.taps) * len(self.sites.layers)
        states = 3 * (sites + 4) * width * config.width * self.dtype.itemsize
        layer = max(self._layer(spec, width) for spec in set(config.layers))
        head = 4 * 8 * width * config.vocabulary  # without top-k, all logits are sorted
        return states + max(layer, head)

    def _layer(self, spec: LayerSpec, rows: int) -> int:
        heads, inner, width = (
            spec.attention.num_heads // self._kv_ways(),
            spec.feed_forward,
            self.config.width,
        )
        tiles = max(
            x.batch * x.keys * (4 * self._token_in(spec.attention) + 4 * 3 * x.rows * heads)
            for x in tile_shapes(self.platform or jax.default_backend(), rows)
        )
        ways = 1 if inner.width % self.model_devices else self.model_devices
        row, copies = inner.width // ways + 2 * width, 0
        if isinstance(inner, ExpertsSpec):
            weights = 3 * width * inner.width // ways
            row, copies = row * inner.active, tiles_at_once(width, inner) * weights
        return tiles + 4 * 4 * rows * row + 4 * copies
