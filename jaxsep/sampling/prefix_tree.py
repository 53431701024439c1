"""Which tokens are in which entries of the KV cache: a tree, so that a prefix is held once."""

import array
import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsep.ordering import shared_length
from jaxsep.sampling.sizing import bucket, round_up

_FIRST_SIZE = 2048  # pages
_ROOM_FOR_REUSE = 32768  # up to this size the cache grows, rather than drop a prefix that recurs


@dataclasses.dataclass(eq=False, slots=True)
class Span:
    """Consecutive tokens. Those that have been fed to the model have an entry in the cache."""

    parent: Span | None
    start: int  # the first token's position
    tokens: array.array[int]
    is_shared: bool  # other prompts can find it. An answer's tokens are not, and leave with it.
    entries: array.array[int] = dataclasses.field(default_factory=lambda: array.array("i"))
    children: dict[int, Span] = dataclasses.field(default_factory=dict)  # by their first token
    users: int = 0  # sequences that run through it
    was_reused: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def unfed(self) -> int:
        return len(self.tokens) - len(self.entries)

    def up(self) -> Iterator[Span]:
        """Yields this span and those before it, latest first, without the root."""
        span = self
        while span.parent:
            yield span
            span = span.parent


class PrefixTree:
    """Spans that nothing uses stay until their entries are needed, and the oldest leave first.

    Entries are given out in pages of neighbours. A page belongs to the span that has its first.

    Attributes:
        size: How many entries the cache must have. It grows with use, up to `limit`.
        used: How many entries the running sequences take. Feeding needs it within the limit.
        unfed: How many of their tokens have yet to be fed.
    """

    def __init__(self, tokens: int, page: int = 1, is_fixed: bool = False):
        self._first_size = tokens + page if is_fixed else _FIRST_SIZE * page
        self.page, self.size, self.used, self.unfed = page, 0, 0, 0
        self.limit = self.in_pages(tokens + page - 1)  # a prompt and its answer share no page
        self._roots: dict[bool, Span] = {}
        self._free = array.array("i")  # each page's first entry
        self._unused_leaves: dict[Span, None] = {}

    def known(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> int:
        """Returns how many of these tokens the tree starts with."""
        return self._find(tokens, is_long)[1]

    def in_pages(self, tokens: int) -> int:
        """Returns how many entries a span of so many tokens takes."""
        return tokens + -tokens % self.page

    def needs(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> int:
        """Returns the most that `acquire` would add to `used`."""
        span, known = self._find(tokens, is_long)
        lengths = [min(x.end, known) - x.start for x in span.up() if not x.users]
        for_a_split = self.page - 1 if known < span.end else 0
        return sum(map(self.in_pages, [*lengths, len(tokens) - known, for_a_split]))

    def acquire(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> Span:
        """Adds what is new of a prompt, and returns its last span. `release` gives it up.

        Args:
            is_long: Whether its keys turn at the long frequencies, and so differ from others'.
        """
        span, known = self._find(tokens, is_long)
        if known < span.end:
            span = self.split(span, known - span.start)
        for earlier in span.up():
            earlier.was_reused |= not earlier.users and bool(earlier.entries)
        if known < len(tokens):
            new = Span(span, known, array.array("i", tokens[known:].tolist()), is_shared=True)
            span.children[new.tokens[0]] = new
            span = new
        self._use(span)
        return span

    def branch(self, parent: Span, tokens: list[int]) -> Span:
        """Returns a new span after `parent`, which no other prompt can share."""
        self._use(span := Span(parent, parent.end, array.array("i", tokens), is_shared=False))
        return span

    def append(self, span: Span, token: int) -> None:
        self.used += 0 if len(span.tokens) % self.page else self.page
        span.tokens.append(token)
        self.unfed += 1

    def release(self, last: Span) -> None:
        for span in last.up():
            span.users -= 1
            if not span.users:
                self.used -= self.in_pages(len(span.tokens))
                self.unfed -= span.unfed
                if not (span.is_shared and (span.entries or span.children)):
                    self._drop(span)
                elif not span.children:
                    self._unused_leaves[span] = None

    def feed(self, span: Span, count: int) -> None:
        """Gives entries to the span's next `count` tokens."""
        entries, page, end = span.entries, self.page, len(span.entries) + count
        self.unfed -= count
        while (missing := end - len(entries)) > 0:
            if not entries or (entry := entries[-1] + 1) % page == 0:
                entry = self._take_page()
            entries.extend(range(entry, entry + min(missing, page - entry % page)))

    def split(self, span: Span, length: int) -> Span:
        """Returns a new parent with the span's first tokens. The span itself keeps the rest."""
        assert span.parent
        first = dataclasses.replace(
            span, tokens=span.tokens[:length], entries=span.entries[:length], children={}
        )
        if span.is_shared:
            span.parent.children[span.tokens[0]], first.children[span.tokens[length]] = first, span
        if span.users:
            parts = self.in_pages(length) + self.in_pages(len(span.tokens) - length)
            self.used += parts - self.in_pages(len(span.tokens))
        span.parent, span.start = first, first.end
        del span.tokens[:length], span.entries[:length]
        return first

    def drop_unused(self) -> None:
        while self._unused_leaves:
            self._drop(next(iter(self._unused_leaves)))

    def _take_page(self) -> int:
        while not self._free:
            oldest = next(iter(self._unused_leaves), None)
            may_grow = self.size < min(self.limit, _ROOM_FOR_REUSE)
            if oldest is None or self.used > self.size or (oldest.was_reused and may_grow):
                self._grow()
            else:
                self._drop(oldest)
        return self._free.pop()

    def _find(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> tuple[Span, int]:
        """Returns the last span that these tokens reach into, and how many of them are known."""
        span = self._roots.setdefault(is_long, Span(None, 0, array.array("i"), is_shared=True))
        known = 0
        while span.end == known < len(tokens) and (child := span.children.get(int(tokens[known]))):
            span, known = child, known + shared_length(child.tokens, tokens[known:])
        return span, known

    def _use(self, last: Span) -> None:
        for span in last.up():
            if not span.users:
                self.used += self.in_pages(len(span.tokens))
                self.unfed += span.unfed
                self._unused_leaves.pop(span, None)
            span.users += 1

    def _drop(self, span: Span) -> None:
        if span.entries:
            self._free += span.entries[-span.entries[0] % self.page :: self.page]
        self._unused_leaves.pop(span, None)
        if span.is_shared and (parent := span.parent):
            del parent.children[span.tokens[0]]
            if parent.parent and not (parent.children or parent.users):
                self._unused_leaves[parent] = None

    def _grow(self) -> None:
        # Each size compiles the layer again, which on a GPU costs more than the memory.
        rounded = bucket if self.page == 1 else round_up
        size = min(rounded(max(self.used, self.size + 1, self._first_size)), self.limit)
        assert size > self.size, "the running sequences must fit the limit"
        self._free[:0] = array.array("i", range(size - self.page, self.size - 1, -self.page))
        self.size = size
