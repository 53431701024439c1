"""What counts as a reply's answer: never its reasoning, and of worked steps only the result."""

import re
from typing import NamedTuple

import regex

from jaxsep.text.sentences import split_sentences
from jaxsep.text.terms import content, read_terms

_TAG = r"(?:think|thinking|thought|reasoning|reflection|scratchpad)"
_REASONING_MARK = re.compile(
    rf"(?P<opens><{_TAG}>|\[THINK\]|<\|begin_of_thought\|>|<\|channel\|>analysis)"
    rf"|</{_TAG}>|\[/THINK\]|<\|end_of_thought\|>|<\|channel\|>final<\|message\|>",
    re.IGNORECASE,
)
_BOXED = regex.compile(r"\\(?:boxed|fbox)(\{((?:[^{}]{1,400}+|(?1)){0,40}+)\})")
_ANSWER_MARK = re.compile(
    r"(?i:<answer>|\b(?:answer|result)[*_]*(?: is\b[*_]*:?|[*_ ]?:))[*_]*"
    r"|^####(?= ?\W?\d)|(?<=\n)A:",
    re.MULTILINE,
)
_LONGEST_RESULT = 12  # words; more than these are a statement, which needs what came before
_EQUATION = re.compile(r"\d[ a-z%)]{0,20}(?:[-+*/x×÷]|\\times|\\cdot)[ $(]{0,3}[\d.][^=\n]{0,80}=")
_CONCLUSION = re.compile(
    r"=(?=\W{0,4}\d)|(?:^|[,;] (?:and )?)"
    r"(?:so|therefore|thus|hence|leaving|which (?:leaves|makes|gives))\b",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"(?:as an? [^,]{1,60}|(?:i'm |i am )?(?:sorry|afraid)|unfortunately|i apologi[sz]e)?"
    r"\W{0,9}(?:but )?(?:cannotanswer|unanswerable|(?:no idea|not sure|unknown|n/a)\W*$"
    r"|(?:it is |it's )?not (?:mentioned|stated|specified|given)\b"
    r"|(?:there is |there's )?(?:no|not enough|insufficient) information"
    r"|i(?: really| honestly| simply)? (?:do not|don't|cannot|can't|can not|won't|will not"
    r"|could not|couldn't) (?:know|remember|recall|say|tell|answer|help|assist|provide|find|share"
    r"|verify|give|comply|determine|discuss|do th|be sure"
    r"|have\b.{0,40}\b(?:information|data|access|answer))"
    r"|i have no (?:idea|information|way|answer)|i (?:must|have to) (?:decline|refuse)"
    r"|i(?:'m| am) (?:not (?:sure|certain|able|aware|allowed|familiar)|unable|unsure)"
    r"|(?:the|this) (?:text|passage|context|article) (?:does not|doesn't))"
    r"|(?:i'm |i am )?sorry\W*$",
    re.IGNORECASE,
)
_GUESS = re.compile(r"\bbut (?:i think|i believe|it (?:is|was)|it's|probably|maybe|my guess)\b")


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
        if self.truncated and _EQUATION.search(said):  # its last line is only a step
            return marked_answer(said)
        return final_answer(said)

    def is_refusal(self, question: str = "") -> bool:
        return self.refused or is_refusal(without_reasoning(self.text), question)


def without_reasoning(text: str) -> str:
    """Removes blocks of reasoning, even one that the prompt opened or that never closes.

    >>> without_reasoning("<think>Sydney?</think> Canberra")
    'Canberra'
    """
    kept: list[str] = []
    start: int | None = 0
    for mark in _REASONING_MARK.finditer(text):
        if mark["opens"] and start is not None:
            kept.append(text[start : mark.start()])
        start = None if mark["opens"] else mark.end()
    return " ".join(filter(None, map(str.strip, [*kept, "" if start is None else text[start:]])))


def final_answer(text: str) -> str:
    """Returns the answer that a reply marks or works out, and otherwise all but its reasoning.

    >>> [final_answer(x) for x in (r"So \\boxed{42}.", "Six sevens: 6 * 7 = 42.", "Paris")]
    ['42', '42', 'Paris']
    """
    said = without_reasoning(text)
    return marked_answer(said) or _worked_result(said) or said


def is_refusal(text: str, question: str = "") -> bool:
    """Whether an English reply declines to answer, and then offers no guess, name or value."""
    text = text.strip("*\"' ").replace("\u2019", "'")
    is_title = (
        " " in text and all(word[0].isupper() for word in text.split()) and not text.isupper()
    )
    if is_title or not (found := _REFUSAL.match(text)):
        return False
    asked = {term.word for term in read_terms(question)}
    later = re.split(r"[.!;] |, (?=but|though)", text[found.end() :], maxsplit=1)[1:]
    offered = (
        term
        for term in content(read_terms("".join(later)))
        if term.word not in asked and (term.value or (term.is_capitalised and term.is_joined))
    )
    return not (_GUESS.search(text.lower()) or any(offered))


def marked_answer(text: str) -> str | None:
    """Returns what a text sets apart as its answer, as with "The answer is" or a box."""
    if boxed := _BOXED.findall(text):
        return boxed[-1][1].strip()
    if not (marks := list(_ANSWER_MARK.finditer(text))):
        return None
    rest = text[marks[-1].end() :].partition("</answer>")[0].strip()
    if not (sentences := split_sentences(rest)):
        return None
    # An opening answer may go on to say more. After the working, what follows it is a farewell.
    is_opening = len(split_sentences(text[: marks[-1].end()])) == 1
    if is_opening or re.search(r"^\s*(?:[-*•]|\d+[.)]) ", rest, re.MULTILINE):
        return rest if len(text[: marks[-1].start()].split()) <= 4 or len(sentences) == 1 else None
    result = rest[: sentences[0].end]
    return result if len(result.split()) <= _LONGEST_RESULT else None


def _worked_result(text: str) -> str | None:
    """Returns the last value of a text that ends a calculation, or concludes from numbers."""
    sentences = [re.sub("<<[^<>]*>>", "", x.text) for x in split_sentences(text)]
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
