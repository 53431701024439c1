"""Token sequences that wait for the NLI model, dealt into full batches of few shapes."""

import bisect
import collections
import itertools
from collections.abc import Hashable, Iterable
from typing import NamedTuple

_GRID_LENGTHS = (24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384, 512)
LONGEST_PAIR = _GRID_LENGTHS[-1]
_PATIENCE = 16  # batches that a rare length waits for company


class Waiting(NamedTuple):
    ticket: Hashable
    tokens: list[int]


def grid_rows(tokens: int, length: int) -> int:
    """Enough rows to use up `tokens` with pairs a little shorter than the grid."""
    return -(-tokens * 7 // (length * 6))


class PairQueue:
    def __init__(self, batch_tokens: int, lanes: int):
        self._batch_tokens, self._lanes = batch_tokens, lanes
        # A CPU pays for padding, and an accelerator, whose batches are large, for compiling.
        shares = (16, 8, 4, 2) if batch_tokens <= 1024 else (4,)
        self._sizes = [batch_tokens // share for share in shares]
        self._by_length: dict[int, collections.deque[Waiting]] = {}
        self._last_served: dict[int, int] = {}
        self._batches = 0

    def __len__(self) -> int:
        return sum(map(len, self._by_length.values()))

    def shapes(self, longest: int) -> list[tuple[int, int]]:
        """Returns the tokens and the grid's length of each batch that `take` can give."""
        return [
            (tokens, length)
            for length in _GRID_LENGTHS[: bisect.bisect_left(_GRID_LENGTHS, longest) + 1]
            for tokens in (*self._sizes, max(self._batch_tokens, length))
            if tokens >= length
        ]

    def add(self, pairs: Iterable[Waiting]) -> None:
        for pair in pairs:
            length = _GRID_LENGTHS[bisect.bisect_left(_GRID_LENGTHS, len(pair.tokens))]
            if length not in self._by_length:
                self._by_length[length] = collections.deque()
                self._last_served[length] = self._batches
            self._by_length[length].append(pair)

    def take(self) -> tuple[list[list[Waiting]], int, int]:
        """A batch for each lane, the tokens that each may hold, and the grid's length."""
        length = self._next_length()
        self._batches = self._last_served[length] = self._batches + 1
        needed = max(self._tokens_for(length) / self._lanes, length)
        tokens = next(
            (size for size in self._sizes if size >= needed), max(self._batch_tokens, length)
        )
        batches: list[list[Waiting]] = [[] for _ in range(self._lanes)]
        room, rows, lane = [tokens] * self._lanes, grid_rows(tokens, length), 0
        for queue in self._fitting(length):
            while queue and len(queue[0].tokens) <= room[lane] and len(batches[lane]) < rows:
                batches[lane].append(queue.popleft())
                room[lane] -= len(batches[lane][-1].tokens)
                lane = room.index(max(room))
        self._by_length = {n: queue for n, queue in self._by_length.items() if queue}
        return batches, tokens, length

    def _next_length(self) -> int:
        """The one that has waited longest, among those that can fill a batch or are overdue."""
        in_turn = sorted(self._by_length, key=self._last_served.__getitem__)
        full = 0.97 * self._lanes * self._batch_tokens
        if self._batches - self._last_served[in_turn[0]] >= _PATIENCE:
            return in_turn[0]
        return next((n for n in in_turn if self._tokens_for(n) >= full), in_turn[0])

    def _fitting(self, length: int) -> list[collections.deque[Waiting]]:
        """Longest first."""
        return [self._by_length[n] for n in sorted(self._by_length, reverse=True) if n <= length]

    def _tokens_for(self, length: int) -> int:
        """What the pairs that would take a full grid's rows hold."""
        pairs = itertools.chain(*self._fitting(length))
        rows = self._lanes * grid_rows(self._batch_tokens, length)
        return sum(len(pair.tokens) for pair in itertools.islice(pairs, rows))
