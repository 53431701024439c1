"""Whether other samples of an answer say what each of its sentences says."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from jaxsep.evidence.judging import Finding, judged, log_odds, sigmoid
from jaxsep.semantics.entailment import CONTRADICTED, ENTAILED, Chances, Judge
from jaxsep.text import agreement
from jaxsep.text.retrieval import Index, keys
from jaxsep.text.statements import Statement, read_statements

_SAMPLES_READ = 8  # for each sentence: those with most of its words
_SHARE_OF_ANSWER = 1 / 3  # a model that makes up one sentence has often made up its neighbours
_SCALE = 2.0  # log-odds of the NLI model for one of risk
_UNSAID = Chances(0.05, 0.0)  # what a sample that claims nothing says of any claim


class Case(NamedTuple):
    question: str
    claims: Sequence[Statement]
    samples: Sequence[str]  # without their reasoning


class _Witness(NamedTuple):
    """The sentence of one sample that bears most on a claim."""

    sample: int  # from 1
    statement: Statement | None
    known: Chances | None  # where words and values settle it


def compare_samples(judge: Judge, cases: Sequence[Case]) -> list[list[Finding]]:
    """Returns, for each case and claim, the risk that the samples do not bear it out."""
    witnesses = [_witnesses(case) for case in cases]
    chances = judged(
        judge,
        (
            (witness.statement.wording, claim.wording)
            for case, by_claim in zip(cases, witnesses, strict=True)
            for claim, own in zip(case.claims, by_claim, strict=True)
            for witness in own
            if witness.statement and not witness.known
        ),
    )

    def against(claim: Statement, witness: _Witness) -> float:
        if not witness.statement:
            return log_odds(*_UNSAID)
        return log_odds(*(witness.known or chances[witness.statement.wording, claim.wording]))

    return [
        _findings(
            by_claim,
            [
                [against(claim, x) for x in own]
                for claim, own in zip(case.claims, by_claim, strict=True)
            ],
        )
        for case, by_claim in zip(cases, witnesses, strict=True)
    ]


def _witnesses(case: Case) -> list[list[_Witness]]:
    said = [
        [x for x in read_statements(text, case.question) if x.is_claim] for text in case.samples
    ]
    indexes = [Index(keys(statement.wording) for statement in own) for own in said]
    found = []
    for claim in case.claims:
        wanted, ranked = keys(claim.wording), []
        for number, (own, index) in enumerate(zip(said, indexes, strict=True), 1):
            (place, _), *_ = index.search(wanted, 1) or [(0, 0.0)]
            shared = len(wanted & index.entries[place]) if own else 0
            ranked.append((-shared, number, own[place] if own else None))
        # A short answer has no words to spare, so choosing by them would choose those that agree.
        chosen = sorted(ranked)[:_SAMPLES_READ] if len(case.claims) > 1 else ranked
        found.append([_Witness(n, x, _settled(case.question, claim, x)) for _, n, x in chosen])
    return found


def _settled(question: str, claim: Statement, other: Statement | None) -> Chances | None:
    if other and claim.text == other.text:
        return ENTAILED
    if not (other and claim.is_fragment and other.is_fragment):
        return None
    same = agreement.settle(question, claim.text, other.text)
    return None if same is None else ENTAILED if same else CONTRADICTED


def _findings(witnesses: list[list[_Witness]], against: list[list[float]]) -> list[Finding]:
    means = list(map(statistics.fmean, against))
    overall, findings = statistics.fmean(means or [0]), []
    for own, scores, mean in zip(witnesses, against, means, strict=True):
        risk = sigmoid((mean + _SHARE_OF_ANSWER * (overall - mean)) / _SCALE)
        # The evidence is the sample that speaks most strongly for what was found.
        shown = own[scores.index(max(scores) if risk > 0.5 else min(scores))]
        findings.append(
            Finding(risk, shown.statement and shown.statement.text, f"sample {shown.sample}")
        )
    return findings
