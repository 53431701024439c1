"""Whether an answer is correct, without a language model."""

import numbers
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jaxsep.data.limits import check_text
from jaxsep.errors import InputError
from jaxsep.semantics.token_f1 import passes_f1
from jaxsep.text import options
from jaxsep.text.answers import Reply, final_answer, marked_answer, without_reasoning
from jaxsep.text.dates import Moment
from jaxsep.text.formulas import as_formula, compact
from jaxsep.text.mentions import Mentions
from jaxsep.text.numbers import OTHER_LANGUAGES
from jaxsep.text.polarity import yes_or_no
from jaxsep.text.refusals import is_refusal
from jaxsep.text.terms import Terms, read_terms, with_versions


def is_correct(
    answer: str | None, references: Iterable[str] | str, question: str | None = None
) -> bool | None:
    """Returns whether an answer gives one of the references, or None if there are none.

    Numbers, units, dates and option letters are compared as values. The answer may be a sentence,
    a paragraph or a worked solution, in any script. Its reasoning is not read.

    Args:
        answer: What the model replied. None, a missing answer, is wrong.
        references: The right answers, of which one is enough.
        question: It tells which words only repeat the question, and what the options are.

    >>> is_correct("It opened on 27 May 1969.", ["May 27, 1969"])
    True
    >>> is_correct("5 mg", ["50 mg"]), is_correct("2,000 metres", ["2 km"])
    (False, True)
    """
    is_several = isinstance(references, Iterable) and not isinstance(references, str)
    listed = (_text(x, "reference") for x in (references if is_several else [references]))
    if not (right := [marked_answer(reference) or reference for reference in listed if reference]):
        return None
    reply, asked = without_reasoning(_text(answer, "answer")), _text(question, "question")
    wants_value = any(_has_value(read_terms(reference)) for reference in right)
    said = final_answer(reply) if wants_value else marked_answer(reply) or reply
    if not said:
        return False
    if any(said.casefold().rstrip(".") == x.casefold().rstrip(".") for x in right):
        return True
    if (verdict := _picks_the_option(said, right, asked)) is not None:
        return verdict
    if is_refusal(said, asked):
        return False
    offered = options.read_options(asked)
    right = [offered.get(options.bare_letter(reference) or "", reference) for reference in right]
    said, *right = (with_versions(asked, text) for text in (said, *right))
    return _gives_any(said, right, options.without_options(asked))


def grade_reply(grader: str, reply: Reply, references: Sequence[str], question: str) -> bool | None:
    """Grades a reply by a run's grader: "values" is `is_correct`, and "f1" the papers' token F1."""
    if grader == "f1":
        return passes_f1(reply.text, references)
    return is_correct(None if reply.answer is None else reply.text, references, question)


def _text(value: Any, what: str) -> str:
    if value is None or value != value:  # a data frame holds NaN for what is missing
        return ""
    if not isinstance(value, str | numbers.Number):
        raise InputError(f"Expected the {what} as text; got a {type(value).__name__}.")
    check_text(text := str(value).strip(), "is_correct", what)
    return text


def _picks_the_option(answer: str, references: Sequence[str], question: str) -> bool | None:
    """Returns None unless both the answer and a reference are options."""
    if offered := options.read_options(question):
        right = {options.picked_option(reference, offered) for reference in references} - {None}
        picked = options.picked_option(answer, offered)
    else:
        right, picked = (
            set(map(options.bare_letter, references)) - {None},
            options.picked_letter(answer),
        )
    return picked in right if right and picked else None


def _gives_any(answer: str, references: Sequence[str], question: str) -> bool:
    asked, terms = read_terms(question), read_terms(answer)
    mentions = Mentions(terms, asked)
    forms = list(
        dict.fromkeys(form for reference in references for form in _forms(reference, question))
    )
    all_terms = tuple(term for form in forms for term in read_terms(form))
    for form in forms:
        wanted = read_terms(form)
        if (verdict := _gives_formula(answer, form)) is not None:
            if verdict:
                return True
        elif len(wanted) == 1 and (polarity := yes_or_no(wanted)) is not None:
            if yes_or_no(terms, asked) == polarity:
                return True
        elif mentions.gives(wanted, all_terms) or (
            _has_value(wanted) != _has_value(terms)
            and any(
                Mentions(read_terms(answer, language), asked).gives(read_terms(form, language))
                for language in _languages_of_numbers(answer if _has_value(wanted) else form)
            )
        ):
            return True
    return False


def _gives_formula(answer: str, reference: str) -> bool | None:
    """Returns None if their words and values are to decide, as for a range in a sentence."""
    given, wanted = as_formula(answer), as_formula(reference)
    if given and "=" in given and "=" not in reference:  # "x = 3" gives 3
        return None if wanted is None else given.rpartition("=")[2] == wanted
    if given or wanted is None:
        return given == wanted if given and (wanted or _has_value(read_terms(reference))) else None
    is_inside = re.search(rf"(?<![-+*/^\d]){re.escape(wanted)}(?![-+*/^\d])", compact(answer))
    return bool(is_inside) or (None if re.fullmatch(r"[\d.]+[-:][\d.]+", wanted) else False)


def _forms(reference: str, question: str) -> Iterator[str]:
    """Yields the reference, and what it leaves open: "(John) Smith or Jones" takes either."""
    bare = re.sub(r"(?<!\S)\([^()]*\)", " ", reference).strip()
    if as_formula(reference) or not bare:
        yield reference
        return
    yield from (bare, "none") if bare == "0" else (bare,)
    yield from filter(str.strip, re.split(r" or (?!more|less|fewer)", bare))
    if re.search(r"\b(?:what|which) year\b", question, re.IGNORECASE):  # a whole date says more
        dates = (x.text for x in read_terms(reference) if isinstance(x.value, Moment))
        yield from re.findall(r"\d{4}", " ".join(dates))


def _has_value(terms: Terms) -> bool:
    return any(term.value for term in terms)


def _languages_of_numbers(text: str) -> Iterator[str]:
    """Yields the languages in which a text spells a number. English "once" is not Spanish 11."""
    is_english = any(term.word in ("the", "of", "is", "it", "and") for term in read_terms(text))
    return (x for x in OTHER_LANGUAGES if not is_english and _has_value(read_terms(text, x)))
