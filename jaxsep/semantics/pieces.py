"""Fitting a question and its answers into a judge's window, without cutting any answer short."""

import functools
from collections.abc import Iterator

from jaxsep.semantics.entailment import Judge, Pair
from jaxsep.text.sentences import split_sentences

_MARKS = 3  # the tokens around a pair's two texts


class Window:
    """One side of a pair: the question, and the room that it leaves for a piece of an answer."""

    def __init__(self, judge: Judge, question: str):
        self._judge, self._whole_question = judge, question
        self._size = (judge.max_tokens - _MARKS) / 2 - 2  # where two texts join, tokens may split

    def holds(self, answer: str) -> bool:
        """Whether the whole question and the whole answer fit."""
        return self._fits(f"{self._whole_question} {answer}", self._size)

    def holds_pair(self, pair: Pair) -> bool:
        """Whether two texts fit both sides together, however they share the room."""
        return self._fits(" ".join(pair), 2 * self._size)

    def question_for(self, *answers: str) -> str:
        """Returns the whole question if that leaves room, and else the part of it that asks."""
        return self._whole_question if all(map(self.holds, answers)) else self._short_question

    def pieces(self, answer: str) -> Iterator[str]:
        """Yields all of an answer, in pieces that fit."""
        if self.holds(answer):
            return iter([answer])
        return self._halved(answer, self._size - self._judge.count_tokens(self._short_question))

    @functools.cached_property
    def _short_question(self) -> str:
        """Fills half of the room: with sentences that ask, and then with the last of the others."""
        room, sentences = self._size / 2, split_sentences(self._whole_question)
        if self._fits(self._whole_question, room):
            return self._whole_question
        kept = {}
        for sentence in sorted(sentences, key=lambda x: (not x.text.endswith("?"), -x.start)):
            if (size := self._judge.count_tokens(sentence.text)) > room:
                break
            kept[sentence.start], room = sentence.text, room - size
        else:
            return " ".join(x.text for x in sentences)
        return (
            " ".join(map(kept.__getitem__, sorted(kept)))
            or [*self._halved(sentence.text, room)][-1]
        )

    def _halved(self, text: str, room: float) -> Iterator[str]:
        if len(text) < 2 or self._fits(text, room):
            yield text
            return
        middle = len(text) // 2
        at = space if (space := text.rfind(" ", 0, middle + 1)) > middle // 2 else middle
        for half in filter(None, (text[:at].strip(), text[at:].strip())):
            yield from self._halved(half, room)

    def _fits(self, text: str, room: float) -> bool:
        # A token has at least one byte, so a short text need not be tokenized.
        return len(text.encode()) < room or self._judge.count_tokens(text) <= room
