"""Multiple choice: the options that a question offers, and the one that an answer picks."""

import functools
import re
import string
from collections.abc import Mapping

from jaxsep.text.terms import content, read_terms

_LABEL = re.compile(r"(?<![^\s,;:?])(?:\(([A-Za-z])\)|([A-Za-z])[.):](?=\s))")
_LEAD_IN = r"(?i:(?:[a-z']+ ){0,4}?(?:option|choice|letter|is|it's|be|choose|pick|with|say):? )?"
_PICK = re.compile(
    rf"[\W_]{{0,9}}{_LEAD_IN}[\W_]{{0,9}}"
    r"(?P<letter>[A-J]|(?<=\()[a-j]|[a-j](?=\)|[\W_]{0,9}$))(?![\w+#'-])"
    r"(?P<more>(?:[)*]{0,3}(?:,? or |,? and |[,/] ?)(?:maybe |perhaps )?[(*]{0,3}[A-J]\b){0,9})"
    r"(?=[*_]*(?:\s*$|[)\]}:,;\n]|\.(?!\w)| [-\u2013\u2014(]| (?:is|because|since|as|seems)\b))"
)
_CONCLUDED = re.compile(
    r"(?:(?i:\b(?:so|therefore|thus|hence|pick|choose),?"
    r"|\b(?:option|choice|antwort|réponse|respuesta)"
    r"(?: here)?(?: is| ist| est| es| would be(?: option)?)|答案[是为:：]?) ?[(*]{0,3})"
    r"([A-J])(?=[)*]*(?:[.,。]|$| or))"
    r"|\b([A-J])\)? is (?:the )?(?:correct|right|best)\b"
)
_REJECTED = re.compile(r"\)? is (?:wrong|incorrect|not)\b")


@functools.lru_cache(1 << 10)
def read_options(question: str) -> Mapping[str, str]:
    """Returns the options by letter, or none unless the question labels at least A and B.

    >>> read_options("Which is a mammal? (A) Trout (B) Otter. Reply with a letter.")
    {'A': 'Trout', 'B': 'Otter'}
    """
    labels: list[re.Match[str]] = []
    for label in _LABEL.finditer(question):
        letter = (label[1] or label[2]).upper()
        if letter == "A" and (len(labels) < 2 or question[label.start() - 1] == "\n"):
            labels = [label]  # an earlier one was an initial, or a worked example's
        elif labels and letter == string.ascii_uppercase[len(labels) % 26]:
            labels += [label] * (label[0][-1] == labels[0][0][-1])
    ends = [*(label.start() for label in labels[1:]), len(question)]
    texts = [question[label.end() : end].strip() for label, end in zip(labels, ends, strict=False)]
    if len(texts) < 2:
        return {}
    texts[-1] = re.split(r"\n|\. (?=[A-Z])| Answer:", texts[-1])[0]  # an instruction may follow
    return dict(zip(string.ascii_uppercase, texts, strict=False))


def without_options(question: str) -> str:
    """Returns what the question asks, before it lists any options."""
    first = read_options(question).get("A")
    return question[: question.rindex(first)] if first else question


def bare_letter(text: str) -> str | None:
    """Returns the letter of a text that is nothing but an option's label, such as "(b)"."""
    found = re.fullmatch(r"\(?([A-Ja-j])[.)]?", text)
    return found[1].upper() if found else None


def picked_letter(answer: str) -> str | None:
    """Returns the letter that an answer concludes or opens with, or all of those in "A or B"."""
    if concluded := list(_CONCLUDED.finditer(answer)):
        answer = answer[concluded[-1].start(concluded[-1].lastindex or 0) :][:40]
    if not (found := _PICK.match(answer)) or _REJECTED.match(answer, found.end()):
        return None
    return "".join(sorted({found["letter"].upper(), *re.findall(r"\b[A-J]\b", found["more"])}))


def picked_option(answer: str, options: Mapping[str, str]) -> str | None:
    """Returns the letter of the option that an answer gives, by its exact text or its letter."""
    own = _wording(answer)
    by_text = [letter for letter, text in options.items() if own and _wording(text) == own]
    letter = picked_letter(answer)
    # Where the options are themselves letters, as vitamins are, a bare letter is still a label.
    if letter and set(letter) <= set(options) and (len(own) <= 1 or not by_text):
        return letter
    return by_text[0] if len(by_text) == 1 else None


def _wording(text: str) -> list[tuple[object, bool]]:
    return [(term.value or term.word, term.is_denied) for term in content(read_terms(text))]
