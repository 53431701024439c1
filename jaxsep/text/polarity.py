"""Whether an answer says yes or no."""

import itertools

from jaxsep.text.terms import Terms, unasked
from jaxsep.text.words import AUXILIARIES, word_set

_YES = word_set("yes yeah yep true correct absolutely indeed certainly definitely oui ja si")
_NO = word_set("no nope false incorrect non nein")
_ASSENT = word_set("absolutely certainly definitely course right")
_FILLERS = word_set("of that is not at all")
_STILL_NO = word_set("it he she they there i we you the that this")  # "No it is not"


def yes_or_no(answer: Terms, question: Terms = ()) -> bool | None:
    """Returns True for yes, False for no, and None for an answer that says neither or both.

    An answer may also say it by repeating a question that takes a yes or a no, as "It is not" does.
    """
    spoken = {term.word for term in answer}
    if (
        spoken <= _ASSENT | _FILLERS and spoken & (_ASSENT | {"all"}) and spoken - {"right", "all"}
    ):  # "Of course not"
        return "not" not in spoken
    said = []
    for n, term in enumerate(answer):
        after = answer[n + 1] if n + 1 < len(answer) else None
        # The "no" of "no idea" or "No. 10" answers nothing.
        stands_alone = after is None or (
            not after.is_joined and not (after.value and after.mark in ("", "."))
        )
        if term.word in _YES | _NO and (
            stands_alone or (n == 0 and after and (term.word == "yes" or after.word in _STILL_NO))
        ):
            if any(x.word in ("or", "and") and x.is_joined for x in answer[max(n - 1, 0) : n + 2]):
                return None
            said.append((term.word in _YES) != term.is_denied)
    if said:
        return said[0]
    if not (answer and question and question[0].word in AUXILIARIES):
        return None
    clause = (answer[0], *itertools.takewhile(lambda term: term.is_joined, answer[1:]))
    is_echo = not unasked(clause, question) and any(
        x.word in AUXILIARIES or x.is_content for x in clause
    )
    return not any(term.word in ("not", "never", "no") for term in clause) if is_echo else None
