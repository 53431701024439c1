"""Splitting a text into sentences, with their places in it."""

import re
from typing import NamedTuple

import sentencex

_LONGEST = 2000  # characters; a text without punctuation is split between words
_PART = re.compile(rf"\S(?:.{{0,{_LONGEST}}}$|.{{0,{_LONGEST}}}(?=\s)|.{{{_LONGEST}}})")
_LIST_MARK = re.compile(r"(?:[-*+•]|\d{1,3}[.)]|#{1,6})\s+(?=\S)")


class Sentence(NamedTuple):
    text: str
    start: int
    end: int


def split_sentences(text: str) -> list[Sentence]:
    """Returns the sentences of a text. A line break ends one, and a list's marks are left out.

    >>> [x.text for x in split_sentences("Dr. Ito paid $3.50. She said:\\n1. Thanks")]
    ['Dr. Ito paid $3.50.', 'She said:', 'Thanks']
    """
    found, sound = [], text.encode(errors="replace").decode()  # half a surrogate pair is no UTF-8
    for line in re.finditer(r"\S.*", text):
        start = mark.end() if (mark := _LIST_MARK.match(text, *line.span())) else line.start()
        for span in sentencex.get_sentence_boundaries("en", sound[start : line.end()]):
            for part in _PART.finditer(
                sound, start + span["start_index"], start + span["end_index"]
            ):
                own = part[0].rstrip()
                found.append(Sentence(own, part.start(), part.start() + len(own)))
    return found
