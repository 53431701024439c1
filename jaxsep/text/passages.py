"""Telling the passages in a prompt from its instructions and its question."""

import re

from jaxsep.text.questions import is_question
from jaxsep.text.sentences import split_sentences
from jaxsep.text.terms import content, read_terms

_INSTRUCTION = re.compile(
    r"(?i)\W*(?:you(?:'re| are| must| should| will (?:be given|act))"
    r"|your (?:job|task|role|name|goal)"
    r"|(?:please|always|never|only|do not|don't|if (?:you|the (?:answer|user|context)))\b"
    r"|(?:answer|reply|respond|be|act|use|keep|write|summari[sz]e|explain|tell|give|list|help"
    r"|describe|translate|say|cite|follow|avoid|assist|provide|make|think|show|name|compare)\b(?!:))"
)
_LEAST_CONTENT = 3  # terms with a meaning


def holds_passage(message: str) -> bool:
    """Whether a system or user message states facts, and does not only instruct, ask or confide.

    >>> holds_passage("You are a helpful assistant. Answer briefly.")
    False
    >>> holds_passage("Answer from this: the tower opened in 1889. When did it open?")
    True
    """
    for sentence in split_sentences(message):
        if is_question(sentence.text) and ": " not in sentence.text:
            continue
        is_instruction = _INSTRUCTION.match(sentence.text)
        stated = sentence.text.partition(": ")[2] if is_instruction else sentence.text
        terms = read_terms(stated)
        is_personal = any(term.word in ("i", "my", "me") for term in terms)
        is_heading = stated.endswith(":") or is_question(stated)
        if len(content(terms)) >= _LEAST_CONTENT and not (is_personal or is_heading):
            return True
    return False
