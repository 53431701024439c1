"""What to generate for a prompt."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

from jaxsep.defaults import THINKING_TOKENS
from jaxsep.errors import InputError


@dataclasses.dataclass(frozen=True)
class SamplingParams:
    """How a request's answers are drawn. Requests with different ones run side by side.

    Args:
        max_new_tokens: The most tokens in an answer.
        num_samples: How many answers are sampled.
        greedy: Whether the greedy answer comes before the samples.
        temperature: Of the samples. 0 is greedy.
        top_k: Samples come from this many likeliest tokens. 0 is all.
        top_p: And then from the fewest tokens that hold this much probability.
        seed: With the prompt, it decides all that is random.
        stop: Strings that end an answer, besides the model's end tokens.
        max_thinking_tokens: How long a reasoning model may think before its answer. With 0, any
            thinking is taken for the answer.
    """

    max_new_tokens: int = 256
    num_samples: int = 0
    greedy: bool = True
    temperature: float = 1.0
    top_k: int = 50
    top_p: float = 0.9
    seed: int = 0
    stop: Sequence[str] = ()
    max_thinking_tokens: int = THINKING_TOKENS

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            object.__setattr__(self, field.name, _plain(getattr(self, field.name), field))
        if min(self.max_new_tokens, self.num_answers) < 1 or self.num_samples < 0:
            raise InputError(
                "Expected at least one new token and one answer; "
                f"got max_new_tokens={self.max_new_tokens} and num_samples={self.num_samples}."
            )
        if not (0 <= self.temperature < math.inf and self.top_k >= 0 and 0 < self.top_p <= 1):
            raise InputError(
                "Expected temperature >= 0, top_k >= 0 and 0 < top_p <= 1; "
                f"got {self.temperature}, {self.top_k} and {self.top_p}."
            )
        if self.max_thinking_tokens < 0:
            raise InputError(f"Expected max_thinking_tokens >= 0; got {self.max_thinking_tokens}.")

    @property
    def num_answers(self) -> int:
        return self.num_samples + self.greedy


def _plain(value: Any, field: dataclasses.Field[Any]) -> Any:
    """Returns a value in the type of its field's default, which can be hashed and stored."""
    kind: Any = type(field.default)
    if kind is tuple:
        if isinstance(value, list | tuple) and all(x and isinstance(x, str) for x in value):
            return tuple(value)
        raise InputError(f"Expected {field.name} as a list of non-empty strings; got {value!r}.")
    if not isinstance(value, numbers.Real if kind is float else numbers.Integral):
        raise InputError(f"Expected {field.name} of type {kind.__name__}; got {value!r}.")
    return kind(value)
