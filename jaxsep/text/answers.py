"""What counts as a reply's answer: never its reasoning, and of worked steps only the result."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import regex

from jaxsep.text.refusals import is_refusal
from jaxsep.text.sentences import split_sentences
from jaxsep.text.terms import read_terms

_TAG = r"(?:think|thinking|thought|reasoning|reflection|scratchpad)"
_REASONING_MARK = re.compile(
    rf"(?P<opens><{_TAG}>|\[THINK\]|<\|begin_of_thought\|>|<\|channel\|>analysis)"
    rf"|</{_TAG}>|\[/THINK\]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_BRACED = r"(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,99}\}){0,99}\}){1,400}"
_BOXED = re.compile(rf"\\(?:boxed|fbox)\{{({_BRACED})\}}")
# A mark opens a clause, which "I hope this answer is helpful" does not.
_ANSWER_MARK = regex.compile(
    r"(?i:<answer>|(?<=^[^\w\n]{0,6}|[.,:;!?] \W{0,3}"
    r"|\b(?:so|thus|therefore|hence|think|believe|and|but) )"
    r"(?:(?:the|my|our) )?(?:(?:final|correct|right|best|short) (?:answer|result)"
    r"|(?<!my |our )answer)"
    r"(?: to (?:the|this|your) question)?[*_]*(?: is\b[*_]*:?|[*_ ]?:))[*_]*"
    r"|^####(?= ?\W?\d)|(?<=\n)A:(?=.*\s*\Z)",
    regex.MULTILINE,
)
_LONGEST_RESULT = 12  # words; more than these are a statement, which needs what came before
_EQUATION = re.compile(r"\d[ a-z%)]{0,20}(?:[-+*/x×÷]|\\times|\\cdot)[ $(]{0,3}[\d.][^=\n]{0,80}=")
_CONCLUSION = re.compile(
    r"=(?=\W{0,4}\d)|(?:^|[,;] (?:and )?)"
    r"(?:so|therefore|thus|hence|now|leaving|(?:which|that) (?:leaves|makes|gives))\b",
    re.IGNORECASE,
)
_AFTERTHOUGHT = re.compile(r"(?i)\W*(?:let(?: me|'s| us) |to )?(?:verif|(?:double.)?check|note\b)")
_WORKING = re.compile(
    r"(?i)\W*(?:let(?: me|'s| us)\b|first,? (?:we|i)\b|to (?:solve|find)\b|step 1\b)"
)


class Reply(NamedTuple):
    """What a model replied, before any of it is compared."""

    text: str
    truncated: bool = False  # a token limit cut it
    refused: bool = False  # the server said that the model refused

    @property
    def is_cut(self) -> bool:
        """Whether a limit cut it, which an unclosed block of reasoning shows too."""
        marks = list(_REASONING_MARK.finditer(self.text))
        return self.truncated or bool(marks and marks[-1]["opens"])

    @property
    def answer(self) -> str | None:
        """The final answer, or None if the reply ends before giving one."""
        said = without_reasoning(self.text)
        if not (said or self.refused) and (self.truncated or self.text.strip()):
            return None
        if self.truncated and (_EQUATION.search(said) or _WORKING.match(said)):
            return marked_answer(said)  # its last line is only a step
        if self.truncated and _stops_short(said):
            return None
        return final_answer(said)

    def is_refusal(self, question: str = "") -> bool:
        return self.refused or is_refusal(without_reasoning(self.text), question)


def without_reasoning(text: str) -> str:
    """Removes blocks of reasoning, even one that the prompt opened or that never closes.

    >>> without_reasoning("<think>Sydney?</think> Canberra")
    'Canberra'
    """
    return " ".join(filter(None, (text[start:end].strip() for start, end in _said(text))))


def reasoning_blanked(text: str) -> str:
    """Returns a text with spaces in place of its reasoning, so that all else keeps its place."""
    parts, end = [], 0
    for start, stop in _said(text):
        parts += [" " * (start - end), text[start:stop]]
        end = stop
    return "".join(parts)


def _said(text: str) -> Iterator[tuple[int, int]]:
    """Yields the spans outside all reasoning."""
    start: int | None = 0
    for mark in _REASONING_MARK.finditer(text):
        if mark["opens"] and start is not None:
            yield start, mark.start()
        start = None if mark["opens"] else mark.end()
    if start is not None:
        yield start, len(text)


def final_answer(text: str) -> str:
    """Returns the answer that a reply marks or works out, and otherwise all but its reasoning.

    >>> [final_answer(x) for x in (r"So \\boxed{42}.", "Six sevens: 6 * 7 = 42.", "Paris")]
    ['42', '42', 'Paris']
    """
    said = without_reasoning(text)
    return marked_answer(said) or _worked_result(said) or said


def marked_answer(text: str) -> str | None:
    """Returns what a text sets apart as its answer, as with "The answer is" or a box."""
    if boxed := _BOXED.findall(text):
        return re.sub(r"\\text(?:bf)?\{([^{}]*)\}", r"\1", boxed[-1]).strip()
    if not (marks := list(_ANSWER_MARK.finditer(text))):
        return None
    rest = text[marks[-1].end() :].partition("</answer>")[0].strip()
    if not (sentences := split_sentences(rest)):
        return None
    # An opening answer takes its whole line. After the working, what follows it is a farewell.
    is_opening = len(text[: marks[-1].start()].split()) <= 2
    result = rest.partition("\n")[0].strip() if is_opening else rest[: sentences[0].end]
    is_list = re.match(r"(?:[-*•]|\d+[.)]) .*\n", rest)
    if is_list or len(result.split()) > _LONGEST_RESULT:
        return rest if is_opening else None
    return result


def _stops_short(text: str) -> bool:
    """Whether a text ends inside its first clause, as "The capital of Peru is" does."""
    terms = read_terms(text)
    is_one_clause = all(term.is_joined for term in terms[1:])
    return bool(terms) and is_one_clause and not terms[-1].is_content


def _worked_result(text: str) -> str | None:
    """Returns the last value of a text that ends a calculation, or concludes from numbers."""
    sentences = [re.sub("<<[^<>]*>>", "", x.text) for x in split_sentences(text)]
    worked = next((n for n, x in enumerate(sentences) if re.search(r"\d", x)), len(sentences))
    later = (n for n, x in enumerate(sentences) if n > worked and _AFTERTHOUGHT.match(x))
    # A check or a note after the result is left out, unless all the working is in it.
    if (end := next(later, None)) and (any(map(_EQUATION.search, sentences[:end])) or end == 1):
        sentences = sentences[:end]
    if not any(re.search(r"\d", x) for x in sentences[-2:]):
        return None
    *earlier, last = [x for x in sentences if re.search(r"\d", x)]
    calculates = any(map(_EQUATION.search, [*earlier[-3:], last]))
    *steps, conclusion = _CONCLUSION.split(last)
    amounts = re.findall(r"(?<![\w.])(?![12]\d{3}\b)\d", " ".join([*earlier, *steps]))  # no years
    if not (calculates or (steps and len(amounts) > 1 and last == sentences[-1])):
        return None
    values = [term.text for term in read_terms(conclusion) if term.value]
    return values[0] if len(values) == 1 else conclusion.strip() if values else None
