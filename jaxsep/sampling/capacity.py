"""The sizes of the arrays that decoding works in. They change speed and memory, never results."""

import dataclasses
import math
from typing import NamedTuple

from jaxsep.models.attention import QUERY_BLOCK
from jaxsep.models.decoder import DecoderConfig
from jaxsep.sampling.state import Decoding

_NARROWEST = 8  # a plan with fewer rows than this would be too slow to be worth running
SHORTEST_PACK = 32  # tokens
_MANY = 48  # prompts, which repay compiling a shape that fits them closely


class Workload(NamedTuple):
    """What one lane is to decode."""

    config: DecoderConfig
    decoding: Decoding
    prompts: int
    prefix: int  # tokens that all prompts share
    longest: int  # tokens after those
    itemsize: int
    model_devices: int
    platform: str


def full_width(platform: str) -> int:
    """How many rows bring a matrix product near this kind of device's peak."""
    return 128 if platform == "cpu" else 1024


def step_widths(widest: int) -> list[int]:
    """Narrowest first. Narrow steps make the tail of a batch cheap."""
    return [*(width for width in (widest // 16, widest // 4) if width >= 4), widest]


def round_up(count: int, least: int = 1) -> int:
    """To a power of two, which keeps the set of compiled shapes small."""
    return max(least, 1 << (count - 1).bit_length())


def _round_coarsely(tokens: int) -> int:
    return round_up(tokens, SHORTEST_PACK)


def _round_finely(tokens: int) -> int:
    """For a length that attention pays for in full."""
    step = max(round_up(tokens) // 16, 64)
    return -(-tokens // step) * step if tokens > 128 else _round_coarsely(tokens)


@dataclasses.dataclass(frozen=True)
class Capacity:
    width: int  # answer tokens a step
    slots: int  # questions in flight
    pool: int  # tokens in the cache, after the prefix
    prefix_tokens: int
    prompt_tokens: int  # in a slot
    pack_rows: int
    pack_tokens: int  # in each row
    pack_prompts: int
    steps: int  # between visits to the host

    @classmethod
    def plan(cls, work: Workload, memory: float = math.inf) -> "Capacity":
        """The widest plan within `memory` bytes a device, or failing that the narrowest."""
        width = min(full_width(work.platform), round_up(work.prompts * work.decoding.num_answers))
        while (plan := cls._of_width(work, width)).bytes(work) > memory and width > _NARROWEST:
            width //= 2
        return plan

    @classmethod
    def _of_width(cls, work: Workload, width: int) -> "Capacity":
        # A question keeps about three rows busy on average: its answers overlap and end early.
        slots = min(max(width // min(work.decoding.num_answers, 2), 1), round_up(work.prompts))
        prompt_tokens = (_round_finely if work.prompts >= _MANY else _round_coarsely)(work.longest)
        prefix_tokens = _round_finely(work.prefix)
        pack_tokens = max(prompt_tokens, min(256, slots * prompt_tokens))
        pack_rows = max(2 * width // pack_tokens, 1)
        # Room for every row to be half-way to the token limit, and for one answer to reach it.
        answer_tokens = max(width // 2, 1) * work.decoding.max_new_tokens + width
        return cls(
            width=width,
            slots=slots,
            pool=slots * prompt_tokens + answer_tokens,
            prefix_tokens=prefix_tokens,
            prompt_tokens=prompt_tokens,
            pack_rows=pack_rows,
            pack_tokens=pack_tokens,
            pack_prompts=min(slots, max(pack_rows * pack_tokens // 12, 1)),
            steps=1 if work.platform == "cpu" else 2,
        )

    def bytes(self, work: Workload) -> int:
        """A generous estimate of what a device needs besides the weights."""
        config, sites = work.config, work.decoding.sites
        kv_ways = math.gcd(config.num_kv_heads, work.model_devices)
        token_in_layer = 2 * config.num_kv_heads // kv_ways * config.head_dim * work.itemsize
        packed = self.pack_rows * self.pack_tokens
        cache = (
            (self.pool + 2 * self.prefix_tokens + 2 * packed) * token_in_layer * config.num_layers
        )
        if work.platform == "cpu" and work.itemsize < 4:
            cache *= 3  # a CPU updates a bfloat16 array by way of a float32 copy
        site_values = len(sites.taps) * len(sites.layers) * config.width
        states = 3 * self.slots * (1 + work.decoding.tracked) * site_values * work.itemsize

        def scratch(rows: int, queries: int, keys: int, logit_rows: int) -> int:
            scores = queries * (keys + self.prefix_tokens) * config.num_heads // kv_ways
            mlp = rows * (config.mlp_width // work.model_devices + config.width)
            return 4 * 4 * (scores + mlp + logit_rows * config.vocabulary)  # a few float32 copies

        history = self.prompt_tokens + work.decoding.max_new_tokens
        stepping = scratch(self.width, self.width, history, self.width)
        stepping += 3 * self.width * history * token_in_layer
        queries = self.pack_rows * min(self.pack_tokens, QUERY_BLOCK)
        return (
            cache
            + states
            + max(stepping, scratch(packed, queries, self.pack_tokens, self.pack_prompts))
        )
