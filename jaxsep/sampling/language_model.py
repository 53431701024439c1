"""`jaxsep.LanguageModel`: from messages or text to answers. All generation goes through it."""

import dataclasses
import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsep.data.limits import check_text
from jaxsep.data.messages import chat_of
from jaxsep.data.prompts import FREE_FORM, Prompt, Prompter, PromptTemplate
from jaxsep.data.questions import digest
from jaxsep.data.records import Record
from jaxsep.errors import InputError, require_finite
from jaxsep.ordering import in_order
from jaxsep.sampling import alignment, stopping
from jaxsep.sampling.generation import Answer, Generation, States, TokenRequest
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.planned_model import PlannedModel
from jaxsep.sampling.reasoning import Thinking, thinking_marks
from jaxsep.text.answers import Reply

_STOP_TABLES = 16  # kept at once


@dataclasses.dataclass(frozen=True)
class Request:
    """A prompt, and how to answer it.

    Args:
        prompt: A list of chat messages, or a text to continue as it is.
        answer: For `read`: the answer that was written elsewhere.
        keep_states: Whether to return the states of the prompt's last token and the first answer's.
        name: What an error calls it.
        seed_parts: What decides its samples besides the seed. By default the prompt's text.
        keep_token_states: Whether the first answer also keeps the states of each of its tokens.
    """

    prompt: str | Sequence[Mapping[str, Any]] | Prompt
    params: SamplingParams = SamplingParams()  # noqa: RUF009 (frozen)
    answer: str | None = None
    keep_states: bool = False
    name: str = "A request"
    seed_parts: tuple[object, ...] | None = None
    keep_token_states: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.params, SamplingParams) or not isinstance(self.answer, str | None):
            raise InputError("Expected `params` as a jaxsep.SamplingParams, and `answer` as text.")


class Response(NamedTuple):
    """What a request gave. Its lists hold the greedy answer, and then each sample."""

    prompt: Prompt
    replies: list[Reply]
    answers: list[Any]  # the same as tokens: each an `Answer`, or an endpoint's `HostedAnswer`
    first_entropy: float  # of the distribution after the prompt
    prompt_states: States | None
    answer_states: States | None

    @property
    def text(self) -> str:
        return self.replies[0].text


class LanguageModel(PlannedModel):
    """A model with its tokenizer, chat template, stop strings, KV cache and memory plan.

    The weights load once, when the first request has been found to fit.

    Args:
        model: A name on the hub, a folder or a gs:// path.
        dtype: By default bfloat16 on accelerators and float32 on a CPU.
        mesh: (data, model). By default as many copies as the devices hold.
        device_memory: The bytes to plan for on each device. By default what the devices report.
        taps: With `layers`, the states that requests can keep. By default there are none, and
            `layers=None` is every layer.
        readout: A pure function of one token's states, [taps, layers, D]. It runs on the device,
            and each answer's `readouts` hold its result for each token.
        thinking: Switches a chat template's thinking on or off, for requests that are messages.
    """

    def __init__(self, *args: Any, thinking: bool | None = None, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._thinking_switch = thinking

    @property
    def tokenizer(self) -> Any:
        return self.checkpoint.tokenizer

    @property
    def origin(self) -> dict[str, str]:
        """What a run records of it."""
        return self.checkpoint.identity

    def prompter(self, template: PromptTemplate) -> Prompter:
        return Prompter(template, self.tokenizer)

    def chat_form(self, template: PromptTemplate, thinking: bool | None = None) -> PromptTemplate:
        """Returns a prompt through the model's chat template, if it has one."""
        return template.as_chat_if_any(self.tokenizer, thinking)

    @functools.cached_property
    def thinking_marks(self) -> tuple[str, str] | None:
        """What opens and closes its thinking, if it is a reasoning model."""
        return thinking_marks(self.tokenizer, self.config.end_tokens)

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        """Yields a response for each request, in input order. Requests are taken as needed."""
        return self._in_order(requests, are_written=False)

    def read(self, requests: Iterable[Request]) -> Iterator[Response]:
        """Yields what `generate` would have, had the model drawn each request's `answer`."""
        return self._in_order(requests, are_written=True)

    def _in_order(self, requests: Iterable[Request], are_written: bool) -> Iterator[Response]:
        def checked(request: Request) -> Request:
            if not isinstance(request, Request):
                raise InputError(f"Expected a jaxsep.Request; got {type(request).__name__}.")
            if (request.answer is not None) != are_written:
                raise InputError("Give a request an answer for `read`, and none for `generate`.")
            return request

        if isinstance(requests, Request):
            raise InputError("Expected a list of requests; got one. Put it in brackets.")
        return in_order(self.as_completed(enumerate(map(checked, requests))))

    def as_completed[Item](
        self, requests: Iterable[tuple[Item, Request] | None]
    ) -> Iterator[tuple[Item, Response]]:
        """Yields each item with its request's response, as `Engine.run` does."""
        prepared = (x and self._prepared(*x) for x in requests)
        if first := next(prepared, None):
            for (item, request), generation in self.load().run(itertools.chain([first], prepared)):
                yield item, self._response(request, generation)

    def submit(self, request: Request) -> Generation:
        """Queues a request, which each `step` then advances."""
        (_, prepared), tokens = self._prepared(None, request)
        self._submitted[generation := self.load().submit(tokens)] = prepared
        return generation

    def step(self) -> list[Generation]:
        """Runs one step for all that was submitted, and returns the generations that advanced."""
        return self.load().step()

    def cancel(self, generation: Generation) -> None:
        self.load().cancel(generation)

    def response(self, generation: Generation) -> Response:
        """Returns what a submitted request has given so far, with its answers as text."""
        return self._response(self._submitted[generation], generation)

    def _response(self, request: Request, generation: Generation) -> Response:
        prompt, answers = self._prompt_of(request), generation.answers
        states = generation.prompt_states, generation.answer_states
        work = f"{request.name[:1].lower()}{request.name[1:]}, or one read with it"
        numbers = [0 if generation.is_finite else np.nan, *(x for x in states if x is not None)]
        require_finite("The model", work, *numbers)
        stop = request.params.stop if prompt.written is None else ()
        said = [[] if answer.is_thinking else answer.tokens for answer in answers]
        replies = [
            Reply((x.thought.overhang + text).lstrip() if x.thought else text, is_cut)
            for x, (text, is_cut, _) in zip(
                answers, stopping.replies_of(self.tokenizer, self.config, said, stop), strict=True
            )
        ]
        replies = replies if prompt.written is None else [Reply(replies[0].text)]
        return Response(prompt, replies, answers, generation.first_entropy, *states)

    def token_ranges(
        self, answer: Answer, text: str, spans: Sequence[tuple[int, int]]
    ) -> list[slice]:
        """Returns which of an answer's tokens hold each span of characters in its text."""
        tokens = answer.tokens if answer.is_growing else answer.tokens[: answer.length]
        ends = alignment.token_ends(self.tokenizer, tokens)
        if answer.thought:
            ends += alignment.visible_length(answer.thought.overhang)
        elif answer.request.written and spans:  # its first token may hold the prompt's end too
            ends -= max(ends[-1] - alignment.visible_length(text), 0)
        return alignment.token_ranges(ends, text, spans)

    def prepare_stops(self, stops: Sequence[str]) -> None:
        """Builds these stop strings' table, which takes about a second. Any thread may call it."""
        self._stop_table(tuple(stops))

    def inert(self, text: str) -> str:
        """Returns a text that cannot pass for a special token, to put inside a prompt."""
        return self._prompters[0].inert(text)

    def within_context(self, params: SamplingParams, prompt: Prompt) -> SamplingParams:
        """Returns them with a token limit that leaves room for the prompt and any thinking."""
        left = self.config.context - len(prompt.tokens)
        left //= 2 if params.max_thinking_tokens and self.thinking_marks else 1
        return dataclasses.replace(params, max_new_tokens=min(params.max_new_tokens, max(left, 1)))

    def longest(self, request: Request) -> int:
        """Returns the tokens in a request's prompt and longest answer. Needs no weights."""
        return self._in_tokens(request, self._prompt_of(request)).longest

    @functools.cached_property
    def _submitted(self) -> weakref.WeakKeyDictionary[Generation, Request]:
        return weakref.WeakKeyDictionary()

    @functools.cached_property
    def _stop_table(self) -> Callable[[Sequence[str]], stopping.StopTable]:
        table = functools.partial(stopping.stop_table, self.config, self.tokenizer)
        return functools.lru_cache(_STOP_TABLES)(table)

    @functools.cached_property
    def _prompters(self) -> tuple[Prompter, Prompter]:
        """For texts, and for messages."""
        chat = FREE_FORM.as_chat_if_any(self.tokenizer, self._thinking_switch)
        return Prompter(PromptTemplate(), self.tokenizer), Prompter(chat, self.tokenizer)

    @functools.cached_property
    def _token_texts(self) -> list[str]:
        return stopping.token_texts(self.tokenizer, self.config.vocabulary, special=True)

    def _prompt_of(self, request: Request) -> Prompt:
        if isinstance(given := request.prompt, Prompt):
            return given
        for_texts, for_messages = self._prompters
        check_text(request.answer or "", request.name, "answer")
        if isinstance(given, str):
            check_text(given, request.name, "prompt")
            return for_texts.continued(given, request.answer)
        if not isinstance(given, list | tuple):
            raise InputError(f"Expected a text or a list of messages; got {type(given).__name__}.")
        messages = chat_of(Record(request.name, {"messages": list(given)}), "messages")
        if messages[-1][0] == "assistant":
            raise InputError(f"{request.name} ends with the assistant's message. Leave that out.")
        return for_messages.prompt(messages, answer=request.answer)

    def _prepared[Item](
        self, item: Item, request: Request
    ) -> tuple[tuple[Item, Request], TokenRequest]:
        if (request.keep_states or request.keep_token_states) and not self.sites.layers:
            raise InputError("To keep states, give the LanguageModel `layers`, such as [-1].")
        request = dataclasses.replace(request, prompt=(prompt := self._prompt_of(request)))
        tokens = self._in_tokens(request, prompt)
        if not self.is_planned:
            self.plan(tokens.longest)
        return (item, request), tokens

    def _in_tokens(self, request: Request, prompt: Prompt) -> TokenRequest:
        """Refuses a request that does not fit the context or the planned memory."""
        params, tokens = request.params, np.array(prompt.tokens, np.int32)
        parts = (prompt.text,) if request.seed_parts is None else request.seed_parts
        key = np.frombuffer(digest(params.seed, *parts)[:8], "<u4")
        stop = self._stop_table(params.stop if prompt.written is None else ())
        every = request.keep_token_states
        keeps = request.keep_states or every
        found = TokenRequest(tokens, key, params, stop, prompt.written, keeps, every_token=every)
        if not len(tokens):
            raise InputError(f"{request.name} has an empty prompt.")
        if (unknown := max(prompt.tokens + list(prompt.written or ()))) >= self.config.vocabulary:
            raise InputError(f"The tokenizer gave token {unknown}, which the model lacks.")
        if (left := self.config.context - found.longest) >= 0 and prompt.written is None:
            found = found._replace(thinking=self._thinking(prompt, params, left))
        if found.longest > self.room:
            context = f"model's context of {self.config.context}"
            raise InputError(
                f"{request.name} makes a prompt of {len(tokens) + len(prompt.written or ())} "
                "tokens. With its answer, that is more than the "
                f"{context if left < 0 else f'{self.room} that fit in memory'}."
            )
        return found

    def _thinking(self, prompt: Prompt, params: SamplingParams, room: int) -> Thinking | None:
        if not (params.max_thinking_tokens and (marks := self.thinking_marks)):
            return None
        if prompt.text.rstrip().endswith(marks[1]):  # as a template switches thinking off
            return None
        is_open = prompt.text.rstrip().endswith(marks[0])
        return Thinking(*marks, self._token_texts, is_open, min(params.max_thinking_tokens, room))
