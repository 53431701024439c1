"""Which tokens the next step feeds. It reads no clock, so hosts that share a model agree."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np

from jaxsep.sampling.generation import Answer, Generation
from jaxsep.sampling.prefix_tree import PrefixTree, Span
from jaxsep.sampling.sizing import EngineSize

_TOKENS_AHEAD = 32  # a guess, for an answer that is running


@dataclasses.dataclass(eq=False, slots=True)
class Branch:
    """The answers to one request that agree so far. They share each row of a step."""

    generation: Generation
    answers: list[Answer]
    results: int = 0  # how many tokens have given results, counting from the prompt's last
    span: Span | None = None  # its latest tokens, while it runs


class Chunk(NamedTuple):
    """The last `length` tokens that a span has entries for. A step feeds them."""

    span: Span
    length: int
    branch: Branch  # the first that needs them


class Scheduler:
    """Serves the oldest request first. When the cache is full, the youngest is preempted: it keeps
    its tokens and feeds them again later, so its answers are the same."""

    def __init__(self, size: EngineSize, long_after: int):
        self.tree, self._width, self._long_after = PrefixTree(size.cache), size.width, long_after
        self._running: list[Branch] = []
        self._waiting: collections.deque[tuple[Branch, int]] = collections.deque()
        self.waiting_tokens = 0

    @property
    def generations(self) -> list[Generation]:
        branches = [*self._running, *(branch for branch, _ in self._waiting)]
        return list(dict.fromkeys(branch.generation for branch in branches))

    @property
    def is_idle(self) -> bool:
        return not (self._running or self._waiting)

    @property
    def load(self) -> int:
        """About how many tokens it has yet to feed."""
        return self.waiting_tokens + self.tree.unfed + _TOKENS_AHEAD * len(self._running)

    def cost(self, generation: Generation) -> int:
        """Returns how many tokens it would have to feed here before its first new one."""
        request = generation.request
        known = self.tree.known(request.prompt[:-1], generation.final_length > self._long_after)
        return len(request.prompt) + len(request.written or ()) - known

    def add(self, generation: Generation, cost: int) -> None:
        self._waiting.append((Branch(generation, generation.answers), cost))
        self.waiting_tokens += cost

    def remove_done(self) -> None:
        for branch in self._running:
            if branch.generation.is_done:
                self._stop(branch)
        self._running = [branch for branch in self._running if branch.span]
        self._waiting = collections.deque(x for x in self._waiting if not x[0].generation.is_done)
        self.waiting_tokens = sum(cost for _, cost in self._waiting)

    def restart(self, size: EngineSize) -> None:
        """Forgets the cache. What was running will feed its tokens again."""
        while self._running:
            self._preempt()
        self.tree, self._width = PrefixTree(size.cache), size.width

    def schedule(self) -> list[Chunk]:
        """Returns as many tokens as a step has rows for, each after those that it attends to."""
        while self.tree.used > self.tree.limit:
            self._preempt()
        self._admit()
        chunks, room = [], self._width
        for branch in self._running:
            for span in _unfed_spans(branch):
                if count := min(span.unfed, room):
                    self.tree.feed(span, count)
                    chunks.append(Chunk(span, count, branch))
                    room -= count
            if not room:
                break
        return chunks

    def advance(self) -> None:
        """Queues the tokens that a step drew. A branch forks where its answers part."""
        self._running = [fork for branch in self._running for fork in self._forks(branch)]

    def _forks(self, branch: Branch) -> list[Branch]:
        span = branch.span
        assert span
        if span.unfed or branch.generation.is_done:
            return [branch]
        by_token = collections.defaultdict(list)
        for answer in branch.answers:
            if not answer.is_done:
                by_token[(answer.tokens or answer.reasoning)[-1]].append(answer)
        if len(by_token) == 1:
            ((token, branch.answers),) = by_token.items()
            self.tree.append(span, token)
            return [branch]
        forks = [
            Branch(branch.generation, answers, branch.results, self.tree.branch(span, [token]))
            for token, answers in by_token.items()
        ]
        self._stop(branch)
        return forks

    def _admit(self) -> None:
        """Starts requests until a step is full, or their answers might overflow the cache."""
        if not self._waiting or self.tree.unfed >= self._width:
            return
        expected = sum(map(_expected_growth, self._running))
        while self._waiting and self.tree.unfed < self._width:
            self._start(branch := self._waiting[0][0])  # which shows how much of it is new
            expected += _expected_growth(branch)
            if self._running and self.tree.used + expected > self.tree.limit:
                self._stop(branch)
                return
            self._running.append(branch)
            self.waiting_tokens -= self._waiting.popleft()[1]

    def _start(self, branch: Branch) -> None:
        request, answer = branch.generation.request, branch.answers[0]
        after = request.written or (*answer.reasoning, *answer.tokens)
        tokens = np.append(request.prompt, np.array(after, np.int32))
        own = len(request.prompt) - 1 + branch.results
        shared = self.tree.acquire(tokens[:own], branch.generation.final_length > self._long_after)
        branch.span = self.tree.branch(shared, tokens[own:].tolist())
        self.tree.release(shared)  # the branch now holds it

    def _preempt(self) -> None:
        self._stop(youngest := self._running.pop())
        self._waiting.appendleft((youngest, 0))

    def _stop(self, branch: Branch) -> None:
        assert branch.span
        self.tree.release(branch.span)
        branch.span = None


def _unfed_spans(branch: Branch) -> list[Span]:
    spans, span = [], branch.span
    while span and span.unfed:
        spans.append(span)
        span = span.parent
    return spans[::-1]


def _expected_growth(branch: Branch) -> int:
    """Answers end at different times, so on average each needs half of what it may still draw."""
    request = branch.generation.request
    left = request.longest - len(request.prompt) - branch.results
    return len(branch.answers) * left // 2 if request.written is None else 0
