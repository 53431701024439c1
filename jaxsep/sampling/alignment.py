"""From places in an answer's text to its tokens.

Both are counted in visible characters, since tokenizers and templates add and drop white space.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int
from tokenizers.decoders import DecodeStream


def visible_length(text: str) -> int:
    """Returns how many characters of a text are not white space."""
    return len("".join(text.split()))


def token_pieces(tokenizer: Any, tokens: Sequence[int]) -> list[str]:
    """Returns the text that each token adds. Part of a character adds none."""
    stream, pieces = DecodeStream(skip_special_tokens=True), []
    for token in tokens:
        try:
            text = stream.step(tokenizer.backend_tokenizer, token)
        except Exception:  # the library's only kind, for bytes that never make a character
            stream = DecodeStream(skip_special_tokens=True)
            text = stream.step(tokenizer.backend_tokenizer, token)
        pieces.append(text or "")
    return pieces


def token_ends(tokenizer: Any, tokens: Sequence[int]) -> Int[np.ndarray, " T"]:
    """Returns the visible length of the text after each token."""
    return np.cumsum(list(map(visible_length, token_pieces(tokenizer, tokens))), dtype=int)


def token_ranges(
    ends: Int[np.ndarray, " T"], text: str, spans: Sequence[tuple[int, int]]
) -> list[slice]:
    """Returns the tokens of each span, with any blank ones before it. No range is empty.

    >>> token_ranges(np.array([2, 3, 3, 5, 6]), "Hi.\\nYo!", [(0, 3), (4, 7)])
    [slice(0, 2, None), slice(2, 5, None)]
    """
    before = np.cumsum([0, *(not character.isspace() for character in text)])
    ranges = []
    for start, end in spans:
        last = min(int(np.searchsorted(ends, before[end])), len(ends) - 1)
        first = int(np.searchsorted(ends, before[start], "right"))
        while first and ends[first - 1] == (ends[first - 2] if first > 1 else 0):
            first -= 1
        ranges.append(slice(min(first, last), last + 1))
    return ranges
