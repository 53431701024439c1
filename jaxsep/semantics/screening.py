"""The first pass of fast labelling: answers with no word in common are taken to differ."""

import functools
import re
import unicodedata

_STEM = 4  # letters, so that "France" meets "Francia" and "1969" meets "1969s"
_IGNORED = frozenset(["a", "an", "and", "in", "of", "the"])
# From Thai on, many scripts have no spaces, so each character counts as a word.
_WORD = re.compile(r"(?=\w)[\u0e00-\U0003ffff]|[^\W\u0e00-\U0003ffff]+")


def may_agree(question: str, first: str, second: str) -> bool:
    """The question's own words say nothing, and an answer with no others is never ruled out.

    >>> [may_agree("Who wrote Emma?", "Austen", other) for other in ("Jane Austen", "Dickens")]
    [True, False]
    """
    ours, theirs = (
        {word[:_STEM] for word in _words(answer) - _words(question)} for answer in (first, second)
    )
    return not (ours and theirs and ours.isdisjoint(theirs))


@functools.lru_cache(1 << 14)
def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(unicodedata.normalize("NFC", text).casefold())) - _IGNORED
