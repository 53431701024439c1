"""Finding the sentences that bear on another, by the words that they share."""

import bisect
import collections
import functools
import heapq
import itertools
import math
from collections.abc import Hashable, Iterable, Sequence

from jaxsep.text.terms import Term, content, read_terms
from jaxsep.text.words import is_unspaced

Keys = frozenset[Hashable]
_MOST_PLACES = 256  # of one word that a search visits, so that a long text slows no search down
_STEM = 6  # letters, so that "Australia" meets "Australian"


def key_of(term: Term) -> Hashable:
    return term.value or term.stem[:_STEM]


@functools.lru_cache(1 << 14)
def keys(sentence: str) -> Keys:
    """Returns what a sentence is found by: its values, and the stems of its content words."""
    own = content(read_terms(sentence))
    # A character says too little, so a script without spaces is also found by pairs of them.
    pairs = (a.word + b.word for a, b in itertools.pairwise(own) if is_unspaced(a.word))
    return frozenset([*map(key_of, own), *pairs])


def keywords(sentence: str) -> Keys:
    """Returns a sentence's keys without its values, which may be all that changed."""
    return frozenset(key for key in keys(sentence) if isinstance(key, str))


def overlap(first: Keys, second: Keys) -> float:
    """Returns Dice's coefficient of two sets."""
    return 2 * len(first & second) / max(len(first) + len(second), 1)


class Index:
    """Sentences by their keys. It can grow, and be searched as it was at any earlier size."""

    def __init__(self, entries: Iterable[Keys] = ()):
        self.entries: list[Keys] = []
        self._places: dict[Hashable, list[int]] = collections.defaultdict(list)
        for entry in entries:
            self.add(entry)

    def add(self, entry: Keys) -> None:
        for key in entry:
            self._places[key].append(len(self.entries))
        self.entries.append(entry)

    def search(self, wanted: Keys, count: int, size: int | None = None) -> list[tuple[int, float]]:
        """Returns the best places among the first `size`, each with the weight that it shares.

        A rare key weighs more than a common one. Of equal sentences, the later comes first.
        """
        size = len(self.entries) if size is None else size
        weights, found = {}, set()
        for key in wanted:
            places = self._places.get(key, [])
            if end := bisect.bisect_left(places, size):
                weights[key] = math.log(1 + size / end)
                found.update(places[max(end - _MOST_PLACES, 0) : end])
        # An exact sum makes the order the same in every process, whatever the keys' hashes are.
        scores = (
            (math.fsum(weights[key] for key in self.entries[place] & weights.keys()), place)
            for place in found
        )
        return [(place, score) for score, place in heapq.nlargest(count, scores)]

    def cover(self, wanted: Keys, count: int) -> list[int]:
        """Returns up to `count` places, each the best for the keys that the earlier ones lack."""
        chosen: list[int] = []
        while len(chosen) < count and (found := self.search(wanted, 1)):
            chosen.append(found[0][0])
            wanted -= self.entries[chosen[-1]]
        return chosen


def nearest(sentences: Sequence[str], candidates: Sequence[str]) -> list[tuple[int, float]]:
    """Returns, for each sentence, the place of the candidate most like it, and their overlap.

    Among equals it takes the one that stands at most nearly the same point of its text.
    """
    index, found = Index(map(keywords, candidates)), []
    for number, own in enumerate(map(keywords, sentences)):
        level = number * len(candidates) // len(sentences)
        places = {level, *(place for place, _ in index.search(own, 16))}
        scores = {place: overlap(own, index.entries[place]) for place in places}
        found.append(max(scores.items(), key=lambda x: (x[1], -abs(x[0] - level), -x[0])))
    return found
