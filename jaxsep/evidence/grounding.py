"""Whether the passages in a prompt support each sentence of its answer."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jaxsep.evidence.judging import Finding, judged, log_odds, sigmoid
from jaxsep.evidence.sources import Source
from jaxsep.semantics.entailment import Chances, Judge
from jaxsep.text import agreement, values
from jaxsep.text.polarity import yes_or_no
from jaxsep.text.questions import is_question
from jaxsep.text.retrieval import key_of, keys, keywords
from jaxsep.text.statements import Statement
from jaxsep.text.terms import content, read_terms
from jaxsep.text.words import AUXILIARIES

_EVIDENCE = 4  # sentences of the source, at most
_NEARLY = 0.8  # of the best match, from which a sentence is as good


class Signs(NamedTuple):
    """What makes a sentence look unsupported."""

    not_entailed: float  # log-odds
    contradicted: float  # log-odds
    new_values: float  # how many, up to 2
    new_names: float  # likewise
    new_words: float  # their share
    new_word_pairs: float  # their share
    affirms_denied: float  # 1 if the source has one of its words only after a denial


# From logistic regression on RAGTruth's tuning half, rounded. The bias sets where flags begin.
WEIGHTS, BIAS = Signs(0.1, 0.12, 1.0, 0.9, 1.0, 0.8, 0.5), -1.25


class Claim(NamedTuple):
    statement: Statement
    source: Source
    question: str


def ground(judge: Judge, claims: Sequence[Claim]) -> list[Finding]:
    """Returns each claim's risk of being unsupported, with the sentences that bear on it."""
    return [
        Finding(
            sigmoid(BIAS + sum(w * x for w, x in zip(WEIGHTS, own, strict=True))), text, "context"
        )
        for own, text in signs_of(judge, claims)
    ]


def signs_of(judge: Judge, claims: Sequence[Claim]) -> list[tuple[Signs, str | None]]:
    pairs = [(_evidence(claim), _hypothesis(claim.statement)) for claim in claims]
    rivals = [(_with_other_value(claim), claim.statement.wording) for claim in claims]
    chances, found = judged(judge, (pair for pair in (*pairs, *rivals) if pair[0])), []
    for claim, pair, rival in zip(claims, pairs, rivals, strict=True):
        # Beside several sentences, the NLI model takes a value from the wrong one.
        is_misplaced = rival in chances and chances[rival].contradiction > 0.5
        pair = rival if is_misplaced else pair
        signs = _signs(claim, chances.get(pair, Chances(0.0, 0.0)))
        found.append(
            (signs._replace(new_values=max(signs.new_values, is_misplaced)), pair[0] or None)
        )
    return found


def _with_other_value(claim: Claim) -> str:
    """Returns the sentence that has most of a claim's words, if it has another value for them."""
    index, wording = claim.source.index, claim.statement.wording
    # In a list of many values, such as opening hours, no one sentence holds them all.
    has_few = 0 < len(keys(wording) - keywords(wording)) <= 2
    found = index.search(keywords(wording), _EVIDENCE) if has_few else []
    best = [
        claim.source.sentences[place] for place, score in found if score >= _NEARLY * found[0][1]
    ]
    for sentence in best:
        theirs, ours = agreement.lone_values("", sentence, claim.statement.text)
        pairs = itertools.product(theirs, ours)
        if not any(
            x.value and y.value and values.are_comparable(x.value, y.value) for x, y in pairs
        ):
            return ""
    return "".join(best[:1])


def _polarity(statement: Statement) -> bool | None:
    """Returns whether it says yes to its question, if that is all it says."""
    is_reply = statement.is_fragment and is_question(statement.lead_in)
    return yes_or_no(read_terms(statement.text)) if is_reply else None


def _hypothesis(statement: Statement) -> str:
    """The NLI model overlooks a bare yes or no, so it is asked what the question supposes."""
    if _polarity(statement) is None:
        return statement.wording
    opening, _, rest = statement.lead_in.rstrip("? ").partition(" ")
    return f"{rest}." if opening.lower() in AUXILIARIES else statement.lead_in


def _evidence(claim: Claim) -> str:
    """The few sentences that together hold most of the claim's words, in their own order."""
    source = claim.source
    places = source.index.cover(keys(claim.statement.wording), _EVIDENCE)
    # A short source is read whole, since it may say the same in other words.
    places = places if len(source.sentences) > _EVIDENCE else list(range(len(source.sentences)))
    return " ".join(source.sentences[place] for place in sorted(places))


def _signs(claim: Claim, chances: Chances) -> Signs:
    source, terms = claim.source, content(read_terms(claim.statement.text))
    if (polarity := _polarity(claim.statement)) is not None:
        chances = chances if polarity else Chances(*chances[::-1])
        # No source has the word "yes" to match, so it is new as far as it is not entailed.
        odds = -log_odds(chances.entailment), log_odds(chances.contradiction)
        return Signs(*odds, 0, 0, 1 - chances.entailment, 0, 0)
    asked = keys(claim.question)
    new = [term for term in terms if not (source.has(term) or key_of(term) in asked)]
    pairs = itertools.pairwise(map(key_of, terms))
    return Signs(
        not_entailed=-log_odds(chances.entailment),
        contradicted=log_odds(chances.contradiction),
        new_values=min(sum(bool(term.value) for term in new), 2),
        new_names=min(sum(x.is_capitalised and x.is_joined and not x.value for x in new), 2),
        new_words=len(new) / max(len(terms), 1),
        new_word_pairs=sum(pair not in source.word_pairs for pair in pairs) / max(len(terms), 1),
        affirms_denied=any(source.only_denies(term) and not term.is_denied for term in terms),
    )
