"""A language model behind an OpenAI-compatible endpoint, which gives answers but no states."""

import dataclasses
import itertools
import json
import logging
import queue
import re
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from jax.typing import DTypeLike

from jaxsep.caches import DiskCache
from jaxsep.data.completions import UNKNOWN, Sample
from jaxsep.data.messages import as_dicts
from jaxsep.data.prompts import ENDPOINTS_TEMPLATE, ChatPrompter, Prompt, PromptTemplate
from jaxsep.data.questions import digest
from jaxsep.errors import InputError
from jaxsep.models import memory
from jaxsep.models.layers import resolve_dtype
from jaxsep.ordering import in_order
from jaxsep.resources import Resources
from jaxsep.sampling.endpoint import Client, Endpoint
from jaxsep.sampling.language_model import Request, Response
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.planned_model import JudgeBytes
from jaxsep.text.answers import Reply, without_reasoning

_GREEDY = -1  # its number among a request's samples
_AHEAD = 8  # times the concurrency: requests that go on while the caller works on earlier ones
_LEAST_CAP = 50  # tokens
_DECLINED = Sample(Reply("", refused=True))
_log = logging.getLogger(__name__)


class HostedAnswer(NamedTuple):
    """An answer's tokens as text, with their log-probabilities. A server need give neither."""

    tokens: list[str]
    log_probs: list[float]
    entropies: tuple[()] = ()
    reasoning: tuple[()] = ()

    @property
    def length(self) -> int:
        return len(self.tokens)


class HostedModel:
    """Answers requests as a `LanguageModel` does. Each answer is kept on disk as it arrives.

    Args:
        dtype: With `resources`, what a local judge beside it is planned with.
    """

    thinking_marks = None
    room = sys.maxsize  # only the server knows its context

    def __init__(
        self,
        endpoint: Endpoint,
        dtype: DTypeLike | None = None,
        resources: Resources = Resources(),  # noqa: B008 (frozen)
    ):
        self.endpoint, self.origin, self.dtype = endpoint, endpoint.identity, resolve_dtype(dtype)
        self._client, self._cache = Client(endpoint), DiskCache("answers")
        self._resources, self._thinks, self._told = resources, False, set[str]()
        self._locks = weakref.WeakValueDictionary[bytes, threading.Lock]()
        self._locks_lock = threading.Lock()

    def prompter(self, template: PromptTemplate) -> ChatPrompter:
        return ChatPrompter(template)

    def chat_form(self, template: PromptTemplate, thinking: bool | None = None) -> PromptTemplate:
        if thinking is not None:
            raise InputError("An endpoint's thinking is set on its server. Leave out --thinking.")
        return dataclasses.replace(template, chat_template=ENDPOINTS_TEMPLATE)

    def within_context(self, params: SamplingParams, prompt: Prompt) -> SamplingParams:
        return params

    def make_room_for(self, judge_bytes: JudgeBytes) -> memory.Plan:
        """Plans the devices for a judge, which has them to itself."""
        available = memory.available(self._resources)

        def needs(model_devices: int) -> dict[str, int]:
            allowance = memory.judge_allowance(available)
            return {"entailment": judge_bytes(self.dtype, model_devices, allowance)}

        return memory.plan("The judge", needs, available, self._resources.mesh)

    def announce(self, requests: Iterable[Request], unknown: int = 0) -> None:
        """Logs how many calls these will take, with any whose prompts are not known yet."""
        fewest = most = 0
        for request in requests:
            lacking = [n for n, key in self._keys(request).items() if not self._cache.get(key)]
            fewest += len({number == _GREEDY for number in lacking})
            most += len(lacking)
        if unknown:
            fewest, most = fewest + 2 * unknown, most + request.params.num_answers * unknown
        message = "This takes %s requests to %s, or %s if it gives only one sample at a time."
        _log.info(message, f"{fewest:,}", self.endpoint.url, f"{most:,}")

    def generate(self, requests: Iterable[Request]) -> Iterator[Response]:
        """Yields a response for each request, in input order."""
        return in_order(self.as_completed(enumerate(requests)))

    def as_completed[Item](
        self, requests: Iterable[tuple[Item, Request] | None]
    ) -> Iterator[tuple[Item, Response]]:
        """Yields each item with its response. None stands for a request that waits on another."""
        unread, running, done = iter(requests), 0, queue.SimpleQueue[Any]()
        with ThreadPool(self.endpoint.concurrency) as pool:
            while True:
                while running < _AHEAD * self.endpoint.concurrency and (x := next(unread, None)):
                    pool.apply_async(self._answered, x, {}, done.put, done.put)
                    running += 1
                if not running:
                    return
                if isinstance(result := done.get(), BaseException):
                    raise result
                running -= 1
                yield result

    def _answered[Item](self, item: Item, request: Request) -> tuple[Item, Response]:
        keys = self._keys(request)
        with self._lock_for(next(iter(keys.values()))):
            found = {n: _read(text) for n, key in keys.items() if (text := self._cache.get(key))}
            # The greedy answer goes first, and shows what the server refuses and whether it thinks.
            for _, own in itertools.groupby([n for n in keys if n not in found], _GREEDY.__eq__):
                if found.get(_GREEDY) is not _DECLINED:
                    found |= self._ask_all(request, list(own))
        samples = (found.get(n, _DECLINED) for n in keys)
        replies, answers = zip(*(_cut(x, request.params) for x in samples), strict=True)
        assert isinstance(request.prompt, Prompt)
        return item, Response(request.prompt, list(replies), list(answers), 0.0, None, None)

    def _lock_for(self, key: bytes) -> threading.Lock:
        """A repeated prompt waits for its twin, and then finds the answers kept."""
        with self._locks_lock:
            return self._locks.setdefault(key, threading.Lock())

    def _ask_all(self, request: Request, numbers: list[int]) -> dict[int, Sample]:
        found = self._ask(request, numbers)
        if left := [[n] for n in numbers if n not in found]:
            with ThreadPool(min(len(left), self.endpoint.concurrency)) as pool:
                for more in pool.map(lambda one: self._ask(request, one), left, 1):
                    found |= more
        return found

    def _ask(self, request: Request, numbers: list[int]) -> dict[int, Sample]:
        """Makes one call, and returns as many of these answers as the server gave."""
        params, keys, thinks = request.params, self._keys(request), self._thinks
        options: dict[str, Any] = {"temperature": 0}
        if numbers != [_GREEDY]:
            options = {"temperature": params.temperature, "top_p": params.top_p}
            options |= {"top_k": params.top_k} if params.top_k else {}
            options |= {"n": len(numbers)} if numbers[1:] else {}
            options["seed"] = int.from_bytes(keys[numbers[0]][:4]) >> 2
        options["logprobs"] = True
        assert isinstance(request.prompt, Prompt)
        messages = as_dicts(request.prompt.messages)["messages"]
        cap = params.max_new_tokens + thinks * params.max_thinking_tokens
        # Some servers decline a prompt if its longest reply would not fit their context.
        while not (samples := self._client.complete(messages, max_tokens=cap, **options)):
            if (cap := cap // 2) < _LEAST_CAP:
                return dict.fromkeys(numbers, _DECLINED)
        for name in self._client.refused & {"temperature", "top_k", "top_p"} - self._told:
            self._told.add(name)
            _log.warning("%s takes no %s, so its own is used.", self.endpoint.model, name)
        may_think_longer = params.max_thinking_tokens and not thinks
        given = dict(zip(numbers, samples, strict=False))
        cut = [n for n, sample in given.items() if may_think_longer and _was_thinking(sample)]
        self._cache.put({keys[n]: json.dumps(x) for n, x in given.items() if n not in cut})
        self._thinks |= bool(cut)
        return given | (self._ask_all(request, cut) if cut else {})

    def _keys(self, request: Request) -> dict[int, bytes]:
        """Returns what each answer is kept under. More samples do not change the first ones."""
        params, address = request.params, (self.endpoint.url.rstrip("/"), self.endpoint.model)
        assert isinstance(request.prompt, Prompt)
        limits = params.max_new_tokens, params.max_thinking_tokens
        greedy = digest(address, request.prompt.messages, limits)
        drawing = greedy.hex(), params.seed, params.temperature, params.top_k, params.top_p
        keys = {n: digest(drawing, n) for n in range(params.num_samples)}
        return ({_GREEDY: greedy} if params.greedy else {}) | keys


def _read(text: str) -> Sample:
    reply, *rest = json.loads(text)
    return Sample(reply and Reply(*reply), *rest)


def _was_thinking(sample: Sample) -> bool:
    """Whether the limit cut a reply before its answer had begun."""
    return bool(sample.reply and sample.reply.is_cut and not without_reasoning(sample.reply.text))


def _cut(sample: Sample, params: SamplingParams) -> tuple[Reply, HostedAnswer]:
    """Ends an answer at its stop. A server would also stop within its model's thinking."""
    reply = sample.reply or Reply("", truncated=True)
    whole, stops = without_reasoning(reply.text).strip(), "|".join(map(re.escape, params.stop))
    text, *rest = re.split(stops, whole, maxsplit=1) if stops else [whole]
    cut = Reply(text := text.rstrip(), reply.is_cut and not rest, reply.refused)
    tokens, log_probs = sample.tokens, sample.log_probs
    are_lists = isinstance(tokens, list) and isinstance(log_probs, list)
    if (
        not are_lists
        or len(tokens) != len(log_probs)
        or not all(isinstance(x, str) for x in tokens)
    ):
        return cut, HostedAnswer([], [])
    joined, ends = "".join(tokens), list(itertools.accumulate(map(len, tokens)))
    if (start := joined.rfind(whole)) >= 0:
        end = start + len(text)
    else:  # a token that holds part of a character has no true text
        start = len(joined) - len(joined.lstrip())
        end = start + len(re.split(stops, joined[start:])[0] if rest else joined)
    if text:
        own = slice(sum(x <= start for x in ends), sum(x < end for x in ends) + 1)
        tokens, log_probs = tokens[own], log_probs[own]
    is_known = all(isinstance(x, int | float) and x > UNKNOWN for x in log_probs)
    return cut, HostedAnswer(tokens, log_probs) if is_known else HostedAnswer([], [])
