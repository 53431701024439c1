"""Whether an answer commits to one of its terms, or denies it, or offers it among other guesses."""

from collections.abc import Iterator

from jaxsep.text import values, words
from jaxsep.text.terms import Term, Terms, content, is_same, unasked

_FARTHEST = 12  # terms that a name or a list of guesses may span
_DOUBTS = words.word_set("either maybe perhaps possibly probably")
_BARE_ANSWER = 6  # new terms, at most


def phrase_beside(terms: Terms, n: int, step: int) -> Iterator[int]:
    """Yields the places, to one side of term `n`, of the rest of its name or phrase."""
    for at in range(n + step, n + step * _FARTHEST, step):
        if not (0 <= at < len(terms) and terms[at].is_content):
            return
        left, right = terms[min(at, at - step)], terms[max(at, at - step)]
        follows_initial = len(left.word) == 1 and right.mark == "."
        if not (right.is_joined or follows_initial):
            return
        if terms[n].is_capitalised and not (terms[at].is_capitalised or terms[at].value):
            return
        yield at


class Stances:
    """An answer's stance on each of its terms, given the question."""

    def __init__(self, answer: Terms, question: Terms):
        self.terms = answer
        self._new = set(map(id, unasked(answer, question)))
        self._question_denies = any(term.is_denied for term in question)

    def is_new(self, term: Term) -> bool:
        """Whether the term has a meaning, and the question lacks it."""
        return id(term) in self._new

    def denies(self, n: int) -> bool:
        """As "not Paris", "rather than Paris" and "Paris is not the capital" do."""
        start, end = self._phrase(n)
        before = [x for x in self.terms[max(start - 3, 0) : start] if x.word not in words.ARTICLES]
        if self._is_retracted(end):
            return True
        if before and before[-1].word == "than":
            return not (self.terms[n].value or any(x.word == "none" for x in before))
        if self._question_denies:  # so the answer may only be repeating its "not"
            return self.terms[n].is_denied and (not before or not before[-1].is_denied)
        return self.terms[n].is_denied or self._is_denied_after(end)

    def hedges(self, n: int, accepted: Terms) -> bool:
        """As "Paris, Lyon or Nice" does, unless the other guess is `accepted` too."""
        terms, (start, end) = self.terms, self._phrase(n)
        near = terms[max(start - 4, 0) : end + 4]
        if sum(x.word in _DOUBTS for x in near) > 1 and len(self._new) <= _BARE_ANSWER:
            return True
        if len(terms) > 3 and all(x.mark == "," and x.is_capitalised for x in terms[1:]):
            return not any(is_same(x, y) for x in terms for y in accepted if x is not terms[n])
        for step, edge in ((1, end), (-1, start)):
            for at in range(edge + step, edge + step * _FARTHEST, step):
                if not 0 <= at < len(terms):
                    break
                if terms[at].word in words.ALTERNATIVES:
                    return self._offers_another(n, at, step, accepted)
                is_listed = terms[at].is_content and step > 0 and terms[edge + 1].mark == ","
                if not (is_listed or terms[at].word in _DOUBTS | words.ARTICLES):
                    break
        return False

    def bounds(self, n: int) -> bool:
        """Whether a value is only a limit, as in "more than 9" or, in a bare answer, "5 to 9"."""
        terms, is_bare = self.terms, len(self._new) <= 2
        before = terms[n - 1].word if n and terms[n].is_joined else ""
        if before in ("than", "before") or (
            is_bare and before in ("after", "under", "least", "most")
        ):
            return True
        ends = [x for x in (*terms[max(n - 2, 0) : n], *terms[n + 1 : n + 3]) if x.value]
        is_range = any(x.word in ("to", "between") or x.mark == "-" for x in terms)
        return len(self._new) <= 3 and is_range and any(map(self.is_new, ends))

    def _is_retracted(self, end: int) -> bool:
        """As in "Paris? No, Lyon." and "Paris, but it is actually Lyon"."""
        after = [term.word for term in self.terms[end + 1 : end + 6]]
        if after[:1] == ["but"]:
            return "actually" in after
        is_apart = len(after) > 1 and not self.terms[end + 1].is_joined
        is_no = (
            is_apart
            and after[0] == "no"
            and (after[1] == "wait" or self.terms[end + 2].mark == ",")
        )
        return is_no or after[:1] == ["नहीं"]

    def _phrase(self, n: int) -> tuple[int, int]:
        start, end = ([n, *phrase_beside(self.terms, n, step)][-1] for step in (-1, 1))
        return start, end

    def _is_denied_after(self, end: int) -> bool:
        after = self.terms[end + 1 : end + _FARTHEST]
        if len(after) < 2 or not (after[0].is_joined and after[0].word in words.AUXILIARIES):
            return False
        # "Paris is not on the coast" says something else of Paris, and takes nothing back.
        denied = [term for term in content(after) if term.is_denied]
        is_retraction = after[1].word == "not" and sum(map(self.is_new, denied)) <= 1
        is_more = any(term.word in ("only", "just") for term in after[2:3])
        return after[1].word in ("wrong", "incorrect") or (is_retraction and not is_more)

    def _offers_another(self, n: int, at: int, step: int, accepted: Terms) -> bool:
        terms, own = self.terms, self.terms[n]
        beyond = terms[at + 1 : at + 5] if step > 0 else terms[max(at - 4, 0) : at][::-1]
        other = next((x for x in beyond if x.is_content and x.word not in _DOUBTS), None)
        if other is None or any(is_same(other, term) for term in accepted):
            return False
        if own.value or other.value:
            return bool(own.value and other.value and values.are_comparable(own.value, other.value))
        # Set off by punctuation, or in the midst of prose, "or" gives another name for one thing.
        near = {term.word for term in terms[max(at - _FARTHEST, 0) : at + 3]}
        is_bare = len(self._new) <= _BARE_ANSWER and (not terms[at].mark or abs(at - n) > 2)
        return bool(near & _DOUBTS) or (is_bare and not near & {"known", "called"})
