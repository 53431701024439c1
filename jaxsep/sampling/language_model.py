"""`jaxsep.LanguageModel`: from messages or text to answers. All generation goes through it."""

import dataclasses
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxsep import hosts
from jaxsep.data.limits import check_text
from jaxsep.data.messages import chat_of
from jaxsep.data.prompts import FREE_FORM, Prompt, Prompter, PromptTemplate
from jaxsep.data.questions import digest
from jaxsep.data.records import Record
from jaxsep.errors import InputError, require_finite
from jaxsep.models import decoder_loading, memory
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.models.layers import resolve_dtype
from jaxsep.ordering import in_order
from jaxsep.resources import Resources
from jaxsep.sampling import stopping
from jaxsep.sampling.engine import Engine
from jaxsep.sampling.generation import Answer, Generation, States, TokenRequest
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.reasoning import Thinking, thinking_marks
from jaxsep.sampling.sizing import EngineSize, Footprint
from jaxsep.sampling.step import Readout
from jaxsep.text.answers import Reply

Item = TypeVar("Item")
JudgeBytes = Callable[[jnp.dtype, int, int], int]  # of a dtype, a model axis and an allowance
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
    """

    prompt: str | Sequence[Mapping[str, Any]] | Prompt
    params: SamplingParams = SamplingParams()  # noqa: RUF009 (frozen)
    answer: str | None = None
    keep_states: bool = False
    name: str = "A request"
    seed_parts: tuple[object, ...] | None = None


class Response(NamedTuple):
    """What a request gave. Its lists hold the greedy answer, and then each sample."""

    prompt: Prompt
    replies: list[Reply]
    answers: list[Answer]  # the same, as tokens
    first_entropy: float  # of the distribution after the prompt
    prompt_states: States | None
    answer_states: States | None

    @property
    def text(self) -> str:
        return self.replies[0].text


class LanguageModel:
    """A model with its tokenizer, chat template, stop strings, KV cache and memory plan.

    The weights load once, when the first request has been found to fit.

    Args:
        model: A name on the hub, a folder or a gs:// path.
        dtype: By default bfloat16 on accelerators and float32 on a CPU.
        mesh: (data, model). By default as many copies as the devices hold.
        device_memory: The bytes to plan for on each device. By default what the devices report.
        taps: With `layers`, the states that requests can keep. `layers=None` is every layer.
        readout: A pure function of one token's states, [taps, layers, D]. It runs on the device,
            and each answer's `readouts` hold its result for each token.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Checkpoint,
        dtype: DTypeLike | None = None,
        *,
        mesh: tuple[int, int] | None = None,
        device_memory: int | None = None,
        taps: Sequence[str] = ("hidden",),
        layers: Sequence[int] | None = (),
        readout: Readout | None = None,
    ):
        self.checkpoint = model if isinstance(model, Checkpoint) else Checkpoint.open(str(model))
        self.config, self.dtype = decoder_loading.read_config(self.checkpoint), resolve_dtype(dtype)
        self.sites, self._readout = Sites.of(self.config, taps, layers), readout
        self._resources = Resources(mesh, device_memory)
        self.judge_bytes: JudgeBytes = lambda *_: 0  # what a plan leaves for a judge
        self._devices: np.ndarray | None = None
        self._size: EngineSize | None = None
        self._longest = 1
        self._engine: Engine | None = None
        self._submitted = weakref.WeakKeyDictionary[Generation, Request]()
        self._stop_table = functools.lru_cache(_STOP_TABLES)(
            lambda stop: stopping.stop_table(self.config, self.tokenizer, stop)
        )

    @property
    def tokenizer(self) -> Any:
        return self.checkpoint.tokenizer

    @property
    def identity(self) -> tuple[str, str]:
        """The revision and the dtype, which decide what it computes."""
        return self.checkpoint.revision, self.dtype.name

    @functools.cached_property
    def thinking_marks(self) -> tuple[str, str] | None:
        """What opens and closes its thinking, if it is a reasoning model."""
        return thinking_marks(self.tokenizer)

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        """Yields a response for each request, in input order. Requests are taken as needed."""
        return in_order(self.as_completed(enumerate(requests)))

    def read(self, requests: Iterable[Request]) -> Iterator[Response]:
        """Yields what `generate` would have, had the model drawn each request's `answer`."""
        return self.generate(dataclasses.replace(x, answer=x.answer or "") for x in requests)

    def as_completed(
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
        numbers = [x for answer in answers for x in (answer.log_probs, answer.entropies)]
        # A NaN spreads among the prompts of a step.
        work = f"{request.name[:1].lower()}{request.name[1:]}, or one read with it"
        require_finite("The model", work, *numbers, *(x for x in states if x is not None))
        if generation.is_done:
            require_finite("The model", work, generation.first_entropy)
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

    def needs(self, longest: int, model_devices: int) -> dict[str, int]:
        """Returns the least bytes that a device needs, by use, for a request of so many tokens."""
        weights = memory.weight_bytes(self._shapes, self.dtype, model_devices)
        return {"weights": weights, "cache": self._footprint(model_devices).least(longest)}

    def plan(self, longest: int = 1, *, one_copy: bool = False) -> memory.Plan:
        """Divides the devices' memory between this model and a judge, or refuses what cannot fit.

        Args:
            longest: The most tokens in a prompt with its answer.
            one_copy: Whether to use as few devices as hold the model, unless a mesh was asked for.
        """
        available, longest = memory.available(self._resources), max(longest, self._longest)

        def needs(model_devices: int) -> dict[str, int]:
            judge = self.judge_bytes(self.dtype, model_devices, memory.judge_allowance(available))
            return self.needs(longest, model_devices) | ({"entailment": judge} if judge else {})

        plan = memory.plan(self.checkpoint.name, needs, available, self._resources.mesh, one_copy)
        self._resources = Resources(plan.mesh, available)  # the weights stay where they first go
        self.place(plan.team, plan.spare + needs(plan.mesh[1])["cache"], longest)
        return plan

    def make_room_for(self, judge_bytes: JudgeBytes) -> memory.Plan:
        """Plans again, with a judge beside the model."""
        self.judge_bytes = judge_bytes
        return self.plan()

    def place(self, team: hosts.Team, cache_bytes: int, longest: int) -> None:
        """Takes these devices, and so many bytes of each besides the weights."""
        self._devices, self._longest = team.devices, longest
        self._size = self._footprint(team.devices.shape[1]).largest(cache_bytes, longest)
        if self._engine and self._engine.size != self._size:
            self._engine = Engine(self._engine.model, self._size, self.sites, self._readout)

    def longest(self, request: Request) -> int:
        """Returns the tokens in a request's prompt and longest answer. Needs no weights."""
        return self._in_tokens(request, self._prompt_of(request)).longest

    @property
    def is_planned(self) -> bool:
        return self._size is not None

    @property
    def room(self) -> int:
        """The most tokens in a prompt with its answer, given the context and any plan."""
        return min(self.config.context, self._size.cache if self._size else self.config.context)

    def load(self) -> Engine:
        """Loads the weights, unless that is done, and returns the engine."""
        if not self.is_planned:
            self.plan()
        assert self._size
        if self._engine is None:
            model = decoder_loading.load_decoder(self.checkpoint, self.dtype, self._devices)
            self._engine = Engine(model, self._size, self.sites, self._readout)
        return self._engine

    def unload(self) -> None:
        """Frees the devices. A later request loads the weights again."""
        self._engine = None

    @functools.cached_property
    def _shapes(self) -> Decoder:
        return Decoder(self.config)

    def _footprint(self, model_devices: int) -> Footprint:
        return Footprint(self.config, self.dtype, self.sites, model_devices)

    @functools.cached_property
    def _prompters(self) -> tuple[Prompter, Prompter]:
        """For texts, and for messages."""
        chat = FREE_FORM.as_chat(self.tokenizer) if self.tokenizer.chat_template else FREE_FORM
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
            return for_texts.continued(for_texts.inert(given), request.answer)
        if not isinstance(given, list | tuple):
            raise InputError(f"Expected a text or a list of messages; got {type(given).__name__}.")
        messages = chat_of(Record(request.name, {"messages": list(given)}), "messages")
        if messages[-1][0] == "assistant":
            raise InputError(f"{request.name} ends with the assistant's message. Leave that out.")
        return for_messages.prompt(messages, answer=request.answer)

    def _prepared(self, item: Item, request: Request) -> tuple[tuple[Item, Request], TokenRequest]:
        if not isinstance(request, Request):
            raise InputError(f"Expected a jaxsep.Request; got {type(request).__name__}.")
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
        found = TokenRequest(tokens, key, params, stop, prompt.written, request.keep_states)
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
        is_open = prompt.text.rstrip().endswith(marks[0])
        return Thinking(*marks, self._token_texts, is_open, min(params.max_thinking_tokens, room))
