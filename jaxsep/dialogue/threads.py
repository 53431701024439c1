"""A dialogue's prompts. They need no weights, so what cannot fit is refused before loading."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.prompts import Prompter
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder_loading import read_config
from jaxsep.runs.manifest import Settings
from jaxsep.sampling.packing import Prompt, check_fits, seed_of


@dataclasses.dataclass
class Thread:
    """A dialogue so far, as the model sees it."""

    name: str
    context: str | None
    turns: list[Turn] = dataclasses.field(default_factory=list)
    forgotten: int = 0  # how many of the oldest have left the prompt

    @classmethod
    def opening(cls, dialogue: Dialogue) -> "Thread":
        return cls(f"dialogue {dialogue.id}", dialogue.context)


class ThreadPrompter(Prompter):
    def __init__(self, checkpoint: Checkpoint, settings: Settings):
        self.config, self.settings = read_config(checkpoint), settings
        tokenizer = checkpoint.tokenizer
        template = dataclasses.replace(settings.prompt, with_context=True)
        template = template.as_chat(tokenizer) if tokenizer.chat_template else template
        super().__init__(template, tokenizer)

    def prompt(self, thread: Thread, question: str) -> Prompt:
        """When it is full, the older half of its turns leave, so that the cache seldom restarts."""
        new, forgotten = self.settings.max_new_tokens, thread.forgotten
        while True:
            history = [(turn.question, turn.answer or "") for turn in thread.turns[forgotten:]]
            tokens = np.array(self.tokens(question, thread.context, history), np.int32)
            if len(tokens) + new <= self.config.context or not history:
                break
            forgotten += math.ceil(len(history) / 2)
        prompt = Prompt(tokens, seed_of(self.settings.seed, len(thread.turns) + 1, question))
        check_fits(prompt, new, self.config, f"In {thread.name}, {question[:30]!r}")
        thread.forgotten = forgotten
        return prompt

    def check(self, dialogues: Sequence[Dialogue]) -> None:
        """Refuses a context that leaves no room for the longest question."""
        for dialogue in dialogues:
            longest = max((turn.question for turn in dialogue.turns), key=len)
            self.prompt(Thread.opening(dialogue), longest)
