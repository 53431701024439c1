"""Chat-sized work: random prompts, and answers that all run to their full length."""

import dataclasses
import time
from typing import NamedTuple

import numpy as np

from jaxsep.sampling.engine import Engine
from jaxsep.sampling.generation import TokenRequest
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.stopping import end_token_table


class Chats(NamedTuple):
    prompts: int
    prompt_tokens: int
    answers: int
    answer_tokens: int

    def __str__(self) -> str:
        answers = f"{self.answers} x " * (self.answers > 1)
        return f"{self.prompts} x ({self.prompt_tokens:,} + {answers}{self.answer_tokens})"

    def tokens(self, vocabulary: int, seed: int) -> np.ndarray:
        shape = self.prompts, self.prompt_tokens
        return np.random.default_rng([seed, *self]).integers(3, vocabulary, shape, np.int32)


# Each with its target in seconds, for Llama-3.1-8B in bfloat16 on one H100.
ON_AN_H100 = {
    Chats(256, 512, 1, 256): 8.0,
    Chats(48, 4096, 1, 128): 8.5,
    Chats(32, 256, 11, 256): 4.3,
    Chats(1, 512, 1, 256): 1.7,
    Chats(1, 16000, 1, 64): 1.3,
}
WORK = {"7b": list(ON_AN_H100), "toy": [Chats(3, 20, 2, 4)]}


def seconds_for(engine: Engine, chats: Chats, seed: int) -> float:
    """Returns the time that the engine takes. With a new seed, no prompt is in its cache."""
    config = dataclasses.replace(engine.model.config, end_tokens=())
    params, stop = SamplingParams(chats.answer_tokens, chats.answers - 1), end_token_table(config)
    requests = [
        (None, TokenRequest(tokens, np.array([seed, number], np.uint32), params, stop))
        for number, tokens in enumerate(chats.tokens(config.vocabulary, seed))
    ]
    start = time.perf_counter()
    drawn = sum(len(x.tokens) for _, found in engine.run(requests) for x in found.answers)
    assert drawn == chats.prompts * chats.answers * chats.answer_tokens
    return time.perf_counter() - start
