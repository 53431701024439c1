"""Which tokens the next step feeds. It reads no clock, so hosts that share a model agree."""

import collections
import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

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
    draw: int | None = None  # the place of its first draw among those of its latest step
    drawn: int | None = None  # what such a draw gave, until the scheduler has acted on it


class Chunk(NamedTuple):
    """The last `length` tokens that a span has entries for. A step feeds them."""

    span: Span
    length: int
    branch: Branch  # the first that needs them


class Scheduler:
    """Serves the oldest request first. When the cache is full, the youngest is preempted: it keeps
    its tokens and feeds them again later, so its answers are the same."""

    def __init__(self, size: EngineSize, long_after: int, page: int = 1):
        self.tree, self._width = PrefixTree(size.cache, page, size.is_fixed), size.width
        self._long_after = long_after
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
        self.tree, self._width = PrefixTree(size.cache, self.tree.page, size.is_fixed), size.width

    def schedule(self) -> list[Chunk]:
        """Returns as many tokens as a step has rows for, each after those that it attends to."""
        while self.tree.used > self.tree.limit:
            self._preempt()
        self._admit()
        if self.tree.unfed < self._width // 4:  # a fuller step is worth running without them
            self._run_ahead()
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

    def _run_ahead(self) -> None:
        """Queues the tokens that the step under way is drawing, for the device to fill in.

        Such a token is negative: `~n` stands for that step's draw number n.
        """
        tree = self.tree
        for branch in self._running:
            span = branch.span
            assert span
            is_drawing = branch.draw is not None and branch.answers[0].may_feed_its_next_token
            if is_drawing and not span.unfed and tree.used + tree.page <= tree.limit:
                tree.append(span, ~branch.draw)  # type: ignore[operator]

    def _forks(self, branch: Branch) -> list[Branch]:
        span, drawn, branch.drawn = branch.span, branch.drawn, None
        assert span
        if drawn is None or branch.generation.is_done:
            return [branch]
        by_token: dict[int, list[Answer]] = {}
        for answer in branch.answers:
            if not answer.is_done:
                by_token.setdefault((answer.tokens or answer.reasoning)[-1], []).append(answer)
        staying = None
        if span.tokens[-1] < 0:  # it ran ahead, which was right for the answers that drew the same
            span.tokens[-1], staying = drawn, by_token.pop(drawn, None)
            span = self.tree.split(span, len(span.tokens) - 1) if by_token else span
        elif len(by_token) == 1:
            token, staying = by_token.popitem()
            self.tree.append(span, token)
        forks = [
            Branch(branch.generation, answers, branch.results, self.tree.branch(span, [token]))
            for token, answers in by_token.items()
        ]
        if not staying:
            self._stop(branch)
            return forks
        if len(staying) < len(branch.answers):
            branch.answers = staying
        return [branch, *forks]

    def _admit(self) -> None:
        """Starts requests until a step is full, or their answers might overflow the cache."""
        if not self._waiting or self.tree.unfed >= self._width:
            return
        expected = sum(map(_expected_growth, self._running))
        tree = self.tree
        while self._waiting and tree.unfed < self._width:
            shared, own = _tokens_to_feed(branch := self._waiting[0][0])
            is_long = branch.generation.final_length > self._long_after
            expected += _expected_growth(branch)
            needed = tree.used + tree.needs(shared, is_long) + tree.in_pages(len(own))
            if self._running and needed + expected > tree.limit:
                return
            if needed > tree.limit:  # its prefix is cached in too many part-filled pages
                tree.drop_unused()
            branch.span = tree.branch(prompt := tree.acquire(shared, is_long), own)
            tree.release(prompt)  # the branch now holds it
            self._running.append(branch)
            self.waiting_tokens -= self._waiting.popleft()[1]

    def _preempt(self) -> None:
        self._stop(youngest := self._running.pop())
        self._waiting.appendleft((youngest, 0))

    def _stop(self, branch: Branch) -> None:
        assert branch.span
        self.tree.release(branch.span)
        branch.span = None


def _tokens_to_feed(branch: Branch) -> tuple[Int[np.ndarray, " T"], list[int]]:
    """Returns the tokens that other requests may share, and then those that give results."""
    request, answer = branch.generation.request, branch.answers[0]
    after = request.written or (*answer.reasoning, *answer.tokens)
    tokens = np.append(request.prompt, np.array(after, np.int32))
    own = len(request.prompt) - 1 + branch.results
    return tokens[:own], tokens[own:].tolist()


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
