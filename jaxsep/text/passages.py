"""Telling the passages in a prompt from its instructions and its question."""

import re

from jaxsep.text import values, words
from jaxsep.text.questions import is_question
from jaxsep.text.sentences import split_sentences
from jaxsep.text.terms import content, read_terms

_INSTRUCTION = re.compile(
    r"(?i)\W*(?:you(?:'re| are| will (?:be given|act))|your (?:job|task|role|name|goal)|today\b"
    r"|the current (?:date|time)|du bist|vous êtes|tu es|eres|você é|你是|あなたは"
    r"|(?:\w+ ){1,2}(?:should|must)\b|if (?:you|the (?:answer|user|context))\b"
    r"|(?:please|always|never|only|do not|don't|answer|reply|respond|be|act|use|keep|write|explain"
    r"|summari[sz]e|tell|give|list|help|describe|translate|say|cite|follow|avoid|assist|provide)\b)"
)
# What follows such a colon is handed over to be read.
_HANDOVER = re.compile(
    r"(?i)\b(?:context|passages?|documents?|text|article|email|sources?|following|below|this|these)"
    r"(?: \w+)?:\s"
)
_LEAST_CONTENT = 3  # terms with a meaning


def hands_over_passage(message: str) -> bool:
    """Whether a message sets a passage apart, as "Summarise this: ..." and "Context: ..." do."""
    found = _HANDOVER.search(message)
    rest = split_sentences(message[found.end() :]) if found else []
    return any(_says_enough(x.text) and not is_question(x.text) for x in rest)


def system_holds_passage(message: str) -> bool:
    """Whether a system message states facts, and does not only instruct.

    >>> [system_holds_passage(x) for x in ("You are a bot. Be brief.", "Return shipping is free.")]
    [False, True]
    """
    return hands_over_passage(message) or any(_states(x.text) for x in split_sentences(message))


def user_holds_passage(message: str, least: int = 1) -> bool:
    """Whether a user states at least so many facts beside a request, and not their own affairs."""
    sentences = [sentence.text for sentence in split_sentences(message)]
    stated = list(filter(_states, sentences))
    is_personal = any(term.word in ("i", "my") for term in read_terms(message))
    is_enough = len(stated) >= max(least, 5 * is_personal)
    return hands_over_passage(message) or (is_enough and len(sentences) > 1)


def _states(sentence: str) -> bool:
    """An instruction states a fact only if it gives an amount, as a policy does."""
    if is_question(sentence) or sentence.endswith(":") or not _says_enough(sentence):
        return False
    terms = read_terms(sentence)
    is_instruction = _INSTRUCTION.match(sentence) or terms[0].word in words.AUXILIARIES
    return not is_instruction or any(values.has_unit(term.value) for term in terms)


def _says_enough(sentence: str) -> bool:
    return len(content(read_terms(sentence))) >= _LEAST_CONTENT
