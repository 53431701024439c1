"""A judge that runs here: its greedy reply, through its chat template if it has one."""

from collections.abc import Sequence

import jax

from jaxsep.sampling.language_model import LanguageModel, Request
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.sizing import full_width
from jaxsep.semantics.verdicts import read_verdict

REPLY = SamplingParams(max_new_tokens=12, stop=("\n", "."))


class LocalReferee:
    def __init__(self, model: LanguageModel):
        self.model = model
        # Verdicts are stored between batches, so a CPU's are small.
        self.batch = full_width(jax.default_backend()) // 8

    def choose(self, prompts: Sequence[str], words: Sequence[str]) -> list[str | None]:
        return [read_verdict(reply, words) for reply in self.replies(prompts)]

    def replies(self, prompts: Sequence[str]) -> list[str]:
        is_chat = bool(self.model.tokenizer.chat_template)
        asked = (
            [{"role": "user", "content": x}] if is_chat else self.model.inert(x) for x in prompts
        )
        requests = (Request(x, REPLY, name="A question for the judge") for x in asked)
        return [response.text for response in self.model.generate(requests)]
