"""A judge that runs here: its greedy reply, through its chat template if it has one."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.errors import require_finite
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.ordering import in_order
from jaxsep.sampling import capacity, engine
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.packing import NO_SEED, Prompt, check_fits
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.state import Decoding
from jaxsep.sampling.stopping import answer_texts, stop_table
from jaxsep.semantics.verdicts import read_verdict

_REPLY = Decoding(12, 1, Choice(temperature=0), Sites((), ()))
_STOPS = ("\n", ".")


class LocalReferee:
    def __init__(self, model: Decoder, tokenizer: Any, memory: float = math.inf):
        template = PromptTemplate().as_chat(tokenizer) if tokenizer.chat_template else None
        self.model, self.memory = model, memory
        # Verdicts are stored between batches, so a CPU's are small.
        self.batch = capacity.full_width(jax.default_backend()) // 4
        self.prompter = Prompter(template or PromptTemplate(), tokenizer)
        self._stop, self._prefix = stop_table(model.config, tokenizer, _STOPS), Prefix()

    def choose(self, prompts: Sequence[str], words: Sequence[str]) -> list[str | None]:
        return [read_verdict(reply, words) for reply in self.replies(prompts)]

    def replies(self, prompts: Sequence[str]) -> list[str]:
        prompter, config = self.prompter, self.model.config
        texts = [prompter.inert(prompt) for prompt in prompts]
        if prompter.template.chat_template:
            texts = [prompter.chat([text]) for text in texts]
        encoded = [Prompt(np.array(prompter.encode(text), np.int32), NO_SEED) for text in texts]
        for prompt in encoded:
            check_fits(prompt, _REPLY.max_new_tokens, config, "A question for the judge")
        found = engine.generate(self.model, encoded, self._stop, _REPLY, self.memory, self._prefix)
        replies = list(in_order(found))
        require_finite("The judge", "a verdict", *(reply.entropies for reply in replies))
        drawn = [reply.drawn_tokens()[0] for reply in replies]
        return answer_texts(prompter.tokenizer, config, drawn, _STOPS)
