"""The model's side of dialogues: an answer and samples for each turn, given the turns before."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxsep import hosts
from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.errors import require_finite
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.models.decoder_loading import load_decoder, read_config
from jaxsep.models.layers import resolve_dtype
from jaxsep.models.memory import choose_mesh, device_memory, weight_bytes
from jaxsep.runs.manifest import Settings
from jaxsep.sampling import capacity, engine
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.packing import Prompt, check_fits, seed_of
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.state import Decoding
from jaxsep.sampling.stopping import answer_texts, stop_table


@dataclasses.dataclass
class Thread:
    """A dialogue so far, as the model sees it."""

    name: str
    context: str | None
    turns: list[Turn] = dataclasses.field(default_factory=list)
    forgotten: int = 0  # how many of the oldest have left the prompt


class Speaker:
    def __init__(
        self, model: Decoder, tokenizer: Any, settings: Settings, memory: float = math.inf
    ):
        template: PromptTemplate = dataclasses.replace(settings.prompt, with_context=True)
        template = template.as_chat(tokenizer) if tokenizer.chat_template else template
        self.model, self.seed, self.memory = model, settings.seed, memory
        self.prompter, self._stop = (
            Prompter(template, tokenizer),
            stop_table(model.config, tokenizer),
        )
        choice = Choice(settings.temperature, settings.top_k, settings.top_p)
        self.decoding = Decoding(
            settings.max_new_tokens, settings.num_samples, choice, Sites((), ()), greedy_first=True
        )

    @classmethod
    def load(
        cls, name: str, settings: Settings, dtype: DTypeLike | None, mesh: tuple[int, int] | None
    ) -> "Speaker":
        """By default on as few devices as hold the model: one dialogue cannot keep more busy."""
        checkpoint, dtype, available = Checkpoint.open(name), resolve_dtype(dtype), device_memory()
        shapes = Decoder(read_config(checkpoint))

        def needs(model_devices: int) -> dict[str, int]:
            weights = weight_bytes(shapes, dtype, model_devices)
            return {"weights": weights, "cache and entailment": available // 8}

        data, split = choose_mesh(checkpoint.name, needs, available, mesh)
        model = load_decoder(checkpoint, dtype, hosts.grid(data if mesh else 1, split))
        return cls(
            model, checkpoint.tokenizer, settings, available * 15 // 16 - needs(split)["weights"]
        )

    def prompt(self, thread: Thread, question: str) -> Prompt:
        """When it is full, the older half of its turns leave, so that the cache seldom restarts."""
        config, new, number = self.model.config, self.decoding.max_new_tokens, len(thread.turns) + 1
        forgotten = thread.forgotten
        while True:
            history = [(turn.question, turn.answer or "") for turn in thread.turns[forgotten:]]
            tokens = np.array(self.prompter.tokens(question, thread.context, history), np.int32)
            if len(tokens) + new <= config.context or not history:
                break
            forgotten += math.ceil(len(history) / 2)
        prompt = Prompt(tokens, seed_of(self.seed, number, question))
        check_fits(prompt, new, config, f"In {thread.name}, {question[:30]!r}")
        thread.forgotten = forgotten
        return prompt

    def check(self, dialogues: Sequence[Dialogue]) -> None:
        """Refuses now a context that leaves no room for the longest question."""
        for dialogue in dialogues:
            longest = max((turn.question for turn in dialogue.turns), key=len)
            self.prompt(Thread(f"dialogue {dialogue.id}", dialogue.context), longest)

    def fill(self, jobs: Sequence[tuple[Turn, Prompt]], prefix: Prefix) -> list[Turn]:
        """Each turn with what it lacked."""
        prompts, config, turns = (
            [job[1] for job in jobs],
            self.model.config,
            [job[0] for job in jobs],
        )
        for index, found in engine.generate(
            self.model, prompts, self._stop, self.decoding, self.memory, prefix
        ):
            require_finite("The model", f"{turns[index].question!r:.60}", found.entropies)
            answer, *samples = answer_texts(self.prompter.tokenizer, config, found.drawn_tokens())
            changes: dict[str, Any] = {"answer": answer} if turns[index].answer is None else {}
            if turns[index].samples is None:
                changes |= {
                    "samples": samples,
                    "log_likelihoods": found.log_likelihoods[1:].tolist(),
                }
            turns[index] = dataclasses.replace(turns[index], **changes)
        return turns

    def complete(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Dialogues advance side by side while rereading their history is cheaper than running
        alone. After that each goes on by itself, with its cache carried from turn to turn."""
        threads = [Thread(f"dialogue {dialogue.id}", dialogue.context) for dialogue in dialogues]
        pairs, shared = list(zip(threads, dialogues, strict=True)), Prefix()
        longest = len(self.prompter.tokens("?")) + 4 * capacity.full_width(jax.default_backend())
        while len(pairs) > 2:
            ready = [
                (thread, job) for thread, x in pairs for job in self._ready(thread, x, longest)
            ]
            if not ready:
                break
            self._settle(ready, shared)
        for thread, dialogue in pairs:
            own = Prefix(grows=True)
            while job := next(self._ready(thread, dialogue, math.inf), None):
                self._settle([(thread, job)], own)
        return [dataclasses.replace(dialogue, turns=thread.turns) for thread, dialogue in pairs]

    def _ready(
        self, thread: Thread, dialogue: Dialogue, longest: float
    ) -> Iterator[tuple[int, Prompt]]:
        """Adds turns to the thread for as long as their history is known, and yields those that
        need the model."""
        while len(thread.turns) < len(dialogue.turns):
            turn = dialogue.turns[len(thread.turns)]
            needs_model = turn.answer is None or turn.samples is None
            prompt = self.prompt(thread, turn.question) if needs_model else None
            if prompt and len(prompt.tokens) > longest:
                return
            thread.turns.append(turn)
            if prompt:
                yield len(thread.turns) - 1, prompt
            if turn.answer is None:
                return

    def _settle(self, ready: list[tuple[Thread, tuple[int, Prompt]]], prefix: Prefix) -> None:
        filled = self.fill([(thread.turns[at], prompt) for thread, (at, prompt) in ready], prefix)
        for (thread, (at, _)), turn in zip(ready, filled, strict=True):
            thread.turns[at] = turn
