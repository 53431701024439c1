"""Finding the sentence that is most like another, by the words that they share."""

import collections
from collections.abc import Sequence

from jaxsep.text.terms import content, read_terms

_MOST_PLACES = 64  # a word in more sentences than this singles none of them out


def keywords(sentence: str) -> frozenset[str]:
    """Returns the stems of a sentence's words with a meaning. Values are compared, not matched."""
    return frozenset(term.stem for term in content(read_terms(sentence)) if not term.value)


def overlap(first: frozenset[str], second: frozenset[str]) -> float:
    """Returns Dice's coefficient of two sets."""
    return 2 * len(first & second) / max(len(first) + len(second), 1)


def nearest(sentences: Sequence[str], candidates: Sequence[str]) -> list[tuple[int, float]]:
    """Returns, for each sentence, the place of the candidate most like it, and their overlap.

    Among equals it takes the one that stands at most nearly the same point of its text.
    """
    known = list(map(keywords, candidates))
    places = collections.defaultdict(list)
    for place, own in enumerate(known):
        for word in own:
            places[word].append(place)
    found = []
    for number, sentence in enumerate(sentences):
        own, level = keywords(sentence), number * len(known) // len(sentences)
        sharing = (places[word] for word in own if len(places[word]) <= _MOST_PLACES)
        scores = {x: overlap(own, known[x]) for x in {level}.union(*sharing)}
        found.append(max(scores.items(), key=lambda x: (x[1], -abs(x[0] - level), -x[0])))
    return found
