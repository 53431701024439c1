"""The model's side of dialogues: an answer and samples for each turn, given the turns before."""

import collections
import dataclasses
from collections.abc import Iterator, Sequence

from jaxsep.data.dialogues import Dialogue, Turn
from jaxsep.data.prompts import as_messages
from jaxsep.data.saved_samples import SavedSamples
from jaxsep.runs.manifest import Settings
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel, Request, Response


@dataclasses.dataclass
class Thread:
    """A dialogue so far, as the model sees it."""

    name: str
    context: str | None
    turns: list[Turn] = dataclasses.field(default_factory=list)
    forgotten: int = 0  # how many of the oldest have left the prompt

    @classmethod
    def opening(cls, dialogue: Dialogue) -> Thread:
        return cls(f"dialogue {dialogue.id}", dialogue.context)


class Speaker:
    def __init__(
        self, model: LanguageModel | HostedModel, settings: Settings, thinking: bool | None = None
    ):
        template = dataclasses.replace(settings.prompt, with_context=True)
        template = model.chat_form(template, thinking)
        self.model, self.prompter = model, model.prompter(template)
        stop = template.stop_strings(one_line=False)
        self._may_think = thinking is not False
        self.params = dataclasses.replace(settings.sampling, stop=stop)

    def request(self, thread: Thread, question: str) -> Request:
        """When it is full, the older half of its turns leave, so that the cache seldom restarts."""
        params, forgotten, room = self.params, thread.forgotten, self.model.room
        is_free = self.prompter.template.free_form
        room -= min(params.max_new_tokens, room // 2) if is_free else params.max_new_tokens
        if self._may_think and self.model.thinking_marks:
            room -= min(self.params.max_thinking_tokens, room // 2)
        while True:
            history = [(turn.question, turn.answer or "") for turn in thread.turns[forgotten:]]
            prompt = self.prompter.prompt(as_messages(history, question), thread.context)
            if len(prompt.tokens) <= room or not history:
                break
            forgotten += -(-len(history) // 2)
        name, parts = f"In {thread.name}, {question[:30]!r}", (len(thread.turns) + 1, question)
        params = self.model.within_context(params, prompt) if is_free else params
        request = Request(prompt, params, name=name, seed_parts=parts)
        if isinstance(self.model, LanguageModel):
            self.model.longest(request)  # a refusal must leave the thread as it was
        thread.forgotten = forgotten
        return request

    def check(self, dialogues: Sequence[Dialogue]) -> None:
        """Refuses a context that leaves no room for the longest question. Needs no weights.

        For an endpoint it tells how many requests the dialogues take.
        """
        if isinstance(self.model, HostedModel):
            known = [x for own in dialogues for _, x in self._next_turns(Thread.opening(own), own)]
            lacking = sum(x.answer is None or x.samples is None for y in dialogues for x in y.turns)
            return self.model.announce(known, lacking - len(known))
        for dialogue in dialogues:
            self.request(
                Thread.opening(dialogue), max((x.question for x in dialogue.turns), key=len)
            )

    def complete(self, dialogues: Sequence[Dialogue]) -> list[Dialogue]:
        """Fills in what each turn lacks. A dialogue that is under way goes before a new one, so
        that its history is still in the cache."""
        pairs = [(Thread.opening(dialogue), dialogue) for dialogue in dialogues]
        ready = collections.deque(pairs)

        def requests() -> Iterator[tuple[tuple[Thread, Dialogue, int], Request] | None]:
            while True:
                yield from self._next_turns(*ready.popleft()) if ready else [None]

        for (thread, dialogue, at), response in self.model.as_completed(requests()):
            thread.turns[at] = filled(thread.turns[at], response)
            if dialogue.turns[at].answer is None:
                ready.appendleft((thread, dialogue))
        return [dataclasses.replace(dialogue, turns=thread.turns) for thread, dialogue in pairs]

    def _next_turns(
        self, thread: Thread, dialogue: Dialogue
    ) -> Iterator[tuple[tuple[Thread, Dialogue, int], Request]]:
        """Adds turns to the thread for as long as their history is known, and yields those that
        need the model."""
        for turn in dialogue.turns[len(thread.turns) :]:
            needs_model = turn.answer is None or turn.samples is None
            request = self.request(thread, turn.question) if needs_model else None
            thread.turns.append(turn)
            if request:
                yield (thread, dialogue, len(thread.turns) - 1), request
            if turn.answer is None:
                return


def filled(turn: Turn, response: Response) -> Turn:
    """Returns the turn with the answer and the samples that it lacked."""
    if turn.answer is None:
        turn = turn.with_answer(response.replies[0])
    sums = [sum(x.log_probs) if x.log_probs else None for x in response.answers[1:]]
    samples = SavedSamples(response.replies[1:], list(sums))
    return turn.with_samples(samples) if turn.samples is None else turn
