"""A chat request for a detector: what is honoured, what is marked as untrained, what is refused."""

import dataclasses
import secrets
from typing import Annotated, Any

import pydantic
from pydantic import Field

from jaxsep.data.messages import chat_of, last_question
from jaxsep.data.passages import joined_passages
from jaxsep.data.questions import Question
from jaxsep.data.records import Record
from jaxsep.detector.stored import Parts
from jaxsep.errors import InputError
from jaxsep.sampling.params import SamplingParams
from jaxsep.serving.protocol import Refusal

Stop = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1)]
_STOP_CHARACTERS = 64  # each takes a row of a table as wide as the vocabulary
# These are taken only with the value that leaves the answer as it would be without them.
_NEUTRAL: dict[str, list[Any]] = {
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
    "store": [False],
}
_FOR_BOOKKEEPING = (
    "user",
    "metadata",
    "safety_identifier",
    "prompt_cache_key",
    "service_tier",
    "parallel_tool_calls",
)


class Extras(pydantic.BaseModel, extra="forbid", strict=True):
    abstain: bool | Annotated[float, Field(ge=0, le=1)] = False  # by the guarantee, or above a risk
    context: str | list[str] | None = None


class StreamOptions(pydantic.BaseModel, strict=True):
    include_usage: bool = False


class ChatRequest(pydantic.BaseModel, extra="forbid", strict=True):
    messages: Annotated[list[dict[str, Any]], Field(min_length=1)]
    model: str = ""
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1
    top_k: Annotated[int, Field(ge=0)] = 0
    seed: int | None = None
    n: Annotated[int, Field(ge=1, le=16)] = 1
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    stop: Stop | Annotated[list[Stop], Field(max_length=4)] = []
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    jaxsep: Extras = Extras()

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_idle_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in body.items()
            if not (value is None or name in _FOR_BOOKKEEPING or value in _NEUTRAL.get(name, ()))
        }

    def question(self, detector: Parts) -> Question:
        """Returns the chat, without a system message that only repeats the detector's own."""
        record = Record("The request", {"messages": self.messages})
        try:
            chat = chat_of(record, "messages")
            context = record.as_text(joined_passages(self.jaxsep.context), "context")
        except InputError as error:
            raise Refusal(400, str(error), "messages") from None
        if chat[-1][0] == "assistant":
            raise Refusal(400, "The last message must not be the assistant's.", "messages")
        if context and not detector.prompt.with_context:
            raise Refusal(400, "The detector was trained without contexts.", "jaxsep.context")
        chat = tuple(x for x in chat if x != ("system", detector.prompt.system.strip()))
        return Question("1", last_question(chat), (), context or None, chat)

    def choices(self, detector: Parts, most_tokens: int) -> list[SamplingParams]:
        usual = detector.run_settings.sampling
        if (given := self.max_completion_tokens or self.max_tokens or 0) > most_tokens:
            message = f"This server gives at most {most_tokens:,} tokens; {given:,} were asked for."
            raise Refusal(400, message, "max_tokens")
        seed, is_sampled = (
            secrets.randbits(62) if self.seed is None else self.seed,
            self.temperature > 0,
        )
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        if sum(map(len, stops)) > _STOP_CHARACTERS:
            raise Refusal(
                400, f"Stop strings may have {_STOP_CHARACTERS} characters in all.", "stop"
            )
        params = dataclasses.replace(
            usual,
            max_thinking_tokens=min(usual.max_thinking_tokens, given or most_tokens),
            max_new_tokens=given or min(usual.max_new_tokens, most_tokens),
            greedy=not is_sampled,
            num_samples=int(is_sampled),
            temperature=self.temperature,
            top_k=self.top_k,
            top_p=self.top_p,
            stop=stops,
        )
        return [dataclasses.replace(params, seed=seed + (n << 64)) for n in range(self.n)]

    def untrained(self, detector: Parts, question: Question) -> list[str]:
        """Returns what it asks for that the detector's training did not have."""
        roles = {role for role, _ in question.messages} - {"user", *(detector.roles or ())}
        marks = {
            "system": "system" in roles,
            "history": roles - {"system"},
            "temperature": self.temperature > 0,
            "stop": self.stop,
        }
        return [name for name, holds in marks.items() if holds]
