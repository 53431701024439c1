"""The model's side of dialogues: an answer and samples for each turn, given the turns before."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import jax
from jax.typing import DTypeLike

from jaxsep import hosts
from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.saved_samples import SavedSamples
from jaxsep.dialogue.threads import Thread, ThreadPrompter
from jaxsep.errors import require_finite
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.models.decoder_loading import load_decoder
from jaxsep.models.layers import resolve_dtype
from jaxsep.models.memory import choose_mesh, device_memory, weight_bytes
from jaxsep.runs.manifest import Settings
from jaxsep.sampling import capacity, engine
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.packing import Prompt
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.state import Decoding
from jaxsep.sampling.stopping import answer_replies, stop_table


class Speaker:
    """By default on as few devices as hold the model: one dialogue cannot keep more busy."""

    def __init__(
        self, name: str, settings: Settings, dtype: DTypeLike | None, mesh: tuple[int, int] | None
    ):
        checkpoint, dtype, available = Checkpoint.open(name), resolve_dtype(dtype), device_memory()
        self.prompter, self.seed = ThreadPrompter(checkpoint, settings), settings.seed
        shapes = Decoder(self.prompter.config)

        def needs(model_devices: int) -> dict[str, int]:
            weights = weight_bytes(shapes, dtype, model_devices)
            return {"weights": weights, "cache and entailment": available // 8}

        data, split = choose_mesh(checkpoint.name, needs, available, mesh)
        self.model = load_decoder(checkpoint, dtype, hosts.grid(data if mesh else 1, split))
        self.memory = available * 15 // 16 - needs(split)["weights"]
        # A chat model ends its own turn. A plain prompt would go on with the next question.
        self._stop_strings = (
            () if self.prompter.template.chat_template else ("Question:", "Context:")
        )
        self._stop = stop_table(self.model.config, checkpoint.tokenizer, self._stop_strings)
        choice = Choice(settings.temperature, settings.top_k, settings.top_p)
        self.decoding = Decoding(
            settings.max_new_tokens, settings.num_samples, choice, Sites((), ()), greedy_first=True
        )

    def fill(self, jobs: Sequence[tuple[Turn, Prompt]], prefix: Prefix) -> list[Turn]:
        """Each turn with what it lacked."""
        turns, prompts = [turn for turn, _ in jobs], [prompt for _, prompt in jobs]
        config = self.model.config
        for index, found in engine.generate(
            self.model, prompts, self._stop, self.decoding, self.memory, prefix
        ):
            require_finite("The model", f"{turns[index].question!r:.60}", found.entropies)
            answer, *samples = answer_replies(
                self.prompter.tokenizer, config, found.drawn_tokens(), self._stop_strings
            )
            if turns[index].answer is None:
                turns[index] = turns[index].with_answer(answer)
            if turns[index].samples is None:
                drawn = SavedSamples(samples, found.log_likelihoods[1:].tolist())
                turns[index] = turns[index].with_samples(drawn)
        return turns

    def complete(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Dialogues advance side by side while rereading their history is cheaper than running
        alone. After that each goes on by itself, with its cache carried from turn to turn."""
        threads = list(map(Thread.opening, dialogues))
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
            prompt = self.prompter.prompt(thread, turn.question) if needs_model else None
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
