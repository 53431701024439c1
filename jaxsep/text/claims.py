"""Whether a sentence claims anything, or is only a question, a courtesy or a refusal."""

import re

from jaxsep.text.polarity import yes_or_no
from jaxsep.text.questions import is_question
from jaxsep.text.refusals import is_refusal
from jaxsep.text.terms import content, read_terms

_COURTESY = re.compile(
    r"(?i)\b(?:thanks?(?! to)|sorry|apologi[sz]e|hello|hi|hey|dear|regards|glad|hope(?= \w)"
    r"|happy to (?:help|assist)|good luck|welcome(?=[.!]|$)|(?:let|tell) (?:me|us)|feel free"
    r"|hesitate|(?:good|great) question|not sure why|one moment|for (?:more|further) \w+"
    r"|if you(?:'d| would)? (?:like|need|want|wish|have any)|(?:^|, )I(?: can(?!')|'ll| will)"
    r"|have an? (?:\w+ )?(?:day|trip|evening|night|weekend|time)"
    r"|(?:based on|according to) the (?:\w+ )?(?:passages?|context|text)|here (?:is|are))\b"
)
_REACTION = re.compile(
    r"(?i)(?:\w+[,!]? )?that(?:'s| is| sounds| must be| seems)(?! not\b)(?: \w+){1,3}\W*$"
)
_ASSENT = re.compile(r"(?i)(?:sure|certainly|of course|absolutely|ok(?:ay)?|great|all right)\W*$")
_FRAMING = re.compile(r"(?i)```\w*$|\W*(?:sources?|references?):|(?:dear|hi|hello) [^,]{1,30},$")


def is_claim(sentence: str, question: str, is_alone: bool) -> bool:
    """Whether a sentence claims anything. One that is a whole answer may be a bare "Absolutely!".

    >>> [is_claim(x, "", False) for x in ("Thanks for waiting!", "Sorry, it is sold out.")]
    [False, True]
    """
    terms = read_terms(sentence)
    if not terms or is_question(sentence) or is_refusal(sentence, question):
        return False
    if _FRAMING.match(sentence) or (_ASSENT.match(sentence) and not is_alone):
        return False
    if re.search(r"\d", sentence) or yes_or_no(terms) is not None:
        return True
    # A courtesy may lead in to a claim, so every clause must be one or say next to nothing.
    clauses = [x for x in re.split(r"[,;:] | but | - ", sentence) if _says_something(x)]
    has_courtesy = _COURTESY.search(re.sub(r"^I(?: can|'ll| will)", "", sentence))
    is_polite = has_courtesy and all(map(_COURTESY.search, clauses))
    is_exclaimed = sentence.endswith("!") and not (clauses or is_alone)
    has_name = any(term.is_capitalised and term.is_joined for term in content(terms))
    return not (is_polite or ((is_exclaimed or _REACTION.match(sentence)) and not has_name))


def _says_something(clause: str) -> bool:
    meant = content(read_terms(clause))
    return len(meant) > 1 or any(term.is_capitalised and term.is_joined for term in meant)
