"""Which tokens are in which entries of the KV cache: a tree, so that a prefix is held once."""

import array
import dataclasses
from collections.abc import Iterator

import numpy as np
from jaxtyping import Int

from jaxsep.ordering import shared_length
from jaxsep.sampling.sizing import bucket

_FIRST_SIZE = 2048  # entries
_ROOM_FOR_REUSE = 32768  # up to this size the cache grows, rather than drop a prefix that recurs


@dataclasses.dataclass(eq=False, slots=True)
class Span:
    """Consecutive tokens. Those that have been fed to the model have an entry in the cache."""

    parent: "Span | None"
    start: int  # the first token's position
    tokens: "array.array[int]"
    is_shared: bool  # other prompts can find it. An answer's tokens are not, and leave with it.
    entries: "array.array[int]" = dataclasses.field(default_factory=lambda: array.array("i"))
    children: dict[int, "Span"] = dataclasses.field(default_factory=dict)  # by their first token
    users: int = 0  # sequences that run through it
    was_reused: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)

    @property
    def unfed(self) -> int:
        return len(self.tokens) - len(self.entries)

    def up(self) -> Iterator["Span"]:
        """Yields this span and those before it, latest first, without the root."""
        span = self
        while span.parent:
            yield span
            span = span.parent


class PrefixTree:
    """Spans that nothing uses stay until their entries are needed, and the oldest leave first.

    Attributes:
        size: How many entries the cache must have. It grows with use, up to `limit`.
        used: How many tokens the running sequences have. Feeding needs it within the limit.
        unfed: How many of those have yet to be fed.
    """

    def __init__(self, limit: int):
        self.limit, self.size, self.used, self.unfed = limit, 0, 0, 0
        self._roots: dict[bool, Span] = {}
        self._free = array.array("i")
        self._unused_leaves: dict[Span, None] = {}

    def known(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> int:
        """Returns how many of these tokens the tree starts with."""
        return self._find(tokens, is_long)[1]

    def acquire(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> Span:
        """Adds what is new of a prompt, and returns its last span. `release` gives it up.

        Args:
            is_long: Whether its keys turn at the long frequencies, and so differ from others'.
        """
        span, known = self._find(tokens, is_long)
        if known < span.end:
            span = self._split(span, known - span.start)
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
        span.tokens.append(token)
        self.used += 1
        self.unfed += 1

    def release(self, last: Span) -> None:
        for span in last.up():
            span.users -= 1
            if not span.users:
                self.used -= len(span.tokens)
                self.unfed -= span.unfed
                if not (span.is_shared and span.entries):
                    self._drop(span)
                elif not span.children:
                    self._unused_leaves[span] = None

    def feed(self, span: Span, count: int) -> None:
        """Gives entries to the span's next `count` tokens."""
        while len(self._free) < count:
            oldest = next(iter(self._unused_leaves), None)
            may_grow = self.size < min(self.limit, _ROOM_FOR_REUSE)
            if oldest is None or self.used > self.size or (oldest.was_reused and may_grow):
                self._grow()
            else:
                self._drop(oldest)
        span.entries += self._free[-count:]
        del self._free[-count:]
        self.unfed -= count

    def _find(self, tokens: Int[np.ndarray, " T"], is_long: bool) -> tuple[Span, int]:
        """Returns the last span that these tokens reach into, and how many of them are known."""
        span = self._roots.setdefault(is_long, Span(None, 0, array.array("i"), is_shared=True))
        known = 0
        while span.end == known < len(tokens) and (child := span.children.get(int(tokens[known]))):
            span, known = child, known + shared_length(child.tokens, tokens[known:])
        return span, known

    def _split(self, span: Span, length: int) -> Span:
        """Returns a new parent with the span's first tokens. The span itself keeps the rest."""
        assert span.parent
        first = dataclasses.replace(
            span,
            tokens=span.tokens[:length],
            entries=span.entries[:length],
            children={span.tokens[length]: span},
        )
        span.parent.children[span.tokens[0]] = first
        span.parent, span.start = first, first.end
        del span.tokens[:length], span.entries[:length]
        return first

    def _use(self, last: Span) -> None:
        for span in last.up():
            if not span.users:
                self.used += len(span.tokens)
                self.unfed += span.unfed
                self._unused_leaves.pop(span, None)
            span.users += 1

    def _drop(self, span: Span) -> None:
        self._free += span.entries
        self._unused_leaves.pop(span, None)
        if span.is_shared and (parent := span.parent):
            del parent.children[span.tokens[0]]
            if parent.parent and not (parent.children or parent.users):
                self._unused_leaves[parent] = None

    def _grow(self) -> None:
        size = min(bucket(max(self.used, self.size + 1, _FIRST_SIZE)), self.limit)
        assert size > self.size, "the running sequences must fit the limit"
        self._free[:0] = array.array("i", range(self.size, size))
        self.size = size
