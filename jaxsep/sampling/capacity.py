"""The sizes of the arrays that decoding works in. They change speed and memory, never results."""

import dataclasses

import jax

from jaxsep.sampling.state import Decoding


def full_width() -> int:
    """How many rows bring a matrix product near this kind of device's peak."""
    return 128 if jax.default_backend() == "cpu" else 1024


def pool_size(width: int, decoding: Decoding) -> int:
    """Room for every row to be half-way to the token limit, and for one answer to reach it."""
    return max(width // 2, 1) * decoding.max_new_tokens + width


def round_up(count: int, least: int = 1) -> int:
    """To a power of two, which keeps the set of compiled shapes small."""
    return max(least, 1 << (count - 1).bit_length())


@dataclasses.dataclass(frozen=True)
class Capacity:
    width: int  # answer tokens a step
    slots: int  # questions in flight
    pool: int  # answer tokens in the cache
    prefix_tokens: int
    prompt_tokens: int  # in a slot, after the prefix
    pack_rows: int
    pack_tokens: int  # in each row
    pack_prompts: int
    steps: int  # between visits to the host

    @classmethod
    def plan(cls, decoding: Decoding, prompts: int, prefix: int, longest: int) -> "Capacity":
        """For this many prompts, of at most `longest` tokens after a shared `prefix`."""
        width = min(full_width(), round_up(prompts * decoding.num_answers))
        # A question keeps about three rows busy on average: its answers overlap and end early.
        slots = min(max(width // min(decoding.num_answers, 2), 1), round_up(prompts))
        prompt_tokens, prefix_tokens = round_up(longest, 32), round_up(prefix, 32)
        pack_tokens = max(prompt_tokens, prefix_tokens, min(256, slots * prompt_tokens))
        pack_rows = max(2 * width // pack_tokens, 1)
        return cls(
            width=width,
            slots=slots,
            pool=slots * prompt_tokens + pool_size(width, decoding),
            prefix_tokens=prefix_tokens,
            prompt_tokens=prompt_tokens,
            pack_rows=pack_rows,
            pack_tokens=pack_tokens,
            pack_prompts=min(slots, max(pack_rows * pack_tokens // 12, 1)),
            steps=1 if jax.default_backend() == "cpu" else 2,
        )

    def width_for(self, waiting: int) -> int:
        """The narrowest of three widths that serves everyone, so that a batch's tail is cheap."""
        widths = (self.width // 16, self.width // 4)
        return next((width for width in widths if width >= max(waiting, 4)), self.width)
