"""Answers that are formulas, scores or tuples, in which signs and order carry the meaning."""

import functools
import re

from jaxsep.text.terms import plain_wording, read_terms

_LONGEST = 200  # characters
_NAMES = re.compile(r"sqrt|frac|infty|theta|sin|cos|tan|log|exp|ln|pi")
_OPERATOR = re.compile(r"[-+*/^<>=:(\[√π±≤≥≠]|sqrt|pi")
_SPELLINGS = {"√": "sqrt", "π": "pi", "cdot": "*", "×": "*", "≤": "<=", "≥": ">=", "≠": "!="}


@functools.lru_cache(1 << 12)
def as_formula(text: str) -> str | None:
    """Returns a text that is all mathematics in one spelling, and None for any other.

    >>> [as_formula(x) for x in (r"$2\\sqrt{3} + x$", "2√3+x", "-4", "5 km")]
    ['2sqrt3+x', '2sqrt3+x', None, None]
    """
    if len(text) > _LONGEST or not _OPERATOR.search(spelled := compact(text)):
        return None
    if re.search(r"[^\W\d]{3}|[^\x00-\x7f±]|\d[a-z]{2}", _NAMES.sub(" ", spelled)):
        return None
    terms = read_terms(text)
    is_bounded = re.search(r"[<>^]|sqrt|pi", spelled) and not re.search(r"10\^", spelled)
    has_unit = any(term.value and term.text[-1].isalpha() and len(term.text) > 3 for term in terms)
    return spelled if (len(terms) > 1 or is_bounded) and not has_unit else None


def compact(text: str) -> str:
    """Returns a text without spaces or markup, and with one spelling for each sign."""
    spelled = plain_wording(text).rstrip(".")
    for sign, spelling in _SPELLINGS.items():
        spelled = spelled.replace(sign, spelling)
    return re.sub(r"sqrt\((\w+)\)", r"sqrt\1", re.sub(r"[\s$]|(?<=\d)\*(?=[a-z(])", "", spelled))
