"""Compiling an engine's steps before its first request."""

import numpy as np

from jaxsep.sampling.engine import Engine
from jaxsep.sampling.generation import TokenRequest
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.stopping import end_token_table

_ONE_TOKEN = SamplingParams(max_new_tokens=1)


def warm_up(engine: Engine, most_answers: int) -> None:
    """Runs a step of each height, with each number of answers up to `most_answers`."""
    config, heights, random = engine.model.config, engine.heights, np.random.default_rng(0)
    key, stop = np.zeros(2, np.uint32), end_token_table(config)
    longest = min(config.context, engine.size.cache) - 1
    for answers in heights[: int(np.searchsorted(heights, most_answers)) + 1]:
        for height in (x for x in heights if answers <= x <= answers * longest):
            # Each prompt's last token gives an answer, and its others fill the remaining rows.
            tokens = random.integers(config.vocabulary, size=height * engine.num_lanes)
            for prompt in np.array_split(tokens, answers * engine.num_lanes):
                engine.submit(
                    TokenRequest(prompt.astype(np.int32), key, _ONE_TOKEN, stop, None, True)
                )
            while not engine.is_idle:
                engine.step()
