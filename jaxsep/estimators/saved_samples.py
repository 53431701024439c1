"""`jaxsep.entropy`: the estimators' scores for answers that were sampled elsewhere."""

import itertools
import logging
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxsep import defaults
from jaxsep.data.frames import as_records
from jaxsep.data.questions import one_line
from jaxsep.data.records import Record
from jaxsep.data.saved_samples import SavedRow, read_saved_row
from jaxsep.errors import InputError
from jaxsep.estimators import observed
from jaxsep.estimators.comparing import COMPARED, MAX_COMPARED, Case, compare
from jaxsep.estimators.observed import Observed
from jaxsep.estimators.table import ESTIMATORS, NEEDS, Choice, needs_of
from jaxsep.kernels.spread import eigenscore
from jaxsep.semantics.clustering import cluster_in_order
from jaxsep.semantics.entailment import Pair, Verdict
from jaxsep.semantics.equivalence import REFUSAL, Rule, rule_named
from jaxsep.semantics.judges import AnyJudge, LoadedJudge, as_judge

_log = logging.getLogger(__name__)


def entropy(
    rows: Iterable[Any],
    nli: AnyJudge = defaults.NLI,
    *,
    scores: Iterable[str] | str | None = None,
    summed: bool = False,
    clustering: str = "values",
) -> list[dict[str, Any]]:
    """Returns each row with its samples' clusters and semantic entropy added.

    Args:
        rows: Dicts or a data frame. Each has a `question` and its `samples`: texts, or the choices
            or completions of the OpenAI client or vLLM.
        nli: A model's name; the result of `load_judge`, to load it only once; or a function.
        scores: Estimators' names, or "all" for all that the rows allow. By default the entropies.
        summed: Weigh a sample by the sum of its tokens' log-probabilities, not their mean.
        clustering: "entailment" is the papers' rule: whole replies, by two-way entailment alone.
    """
    given, records = as_records(rows, "with a question and its samples", start=0)
    measuring = Measuring(list(map(read_saved_row, records)), Choice.of(scores), summed, clustering)
    note_unused_contexts(records)
    found = list(measuring.fields(as_judge(nli)))
    return [{**row, **added} for row, added in zip(given, found, strict=True)]


def note_unused_contexts(records: Sequence[Record]) -> None:
    if count := sum(record.get("context") is not None for record in records):
        _log.warning("%d rows have a context, which semantic entropy does not read.", count)


class Measuring:
    """Rows with the estimators to compute. It refuses what they cannot give, before any work."""

    def __init__(
        self,
        rows: Sequence[SavedRow],
        choice: Choice,
        summed: bool = False,
        clustering: str = "values",
    ):
        self._summed, self._rule = summed, rule_named(clustering)
        self._rows = prepared = [_Row.of(row, self._rule) for row in rows]
        held = {need for row in prepared for need in row.possible} if rows else NEEDS
        self.names = choice.among(held, lambda x: f"{NEEDS[x].fields} in the rows")
        self._needs = needs_of(self.names) | {"cluster_ids"}
        most = max((len(row.samples.replies) for row in rows), default=0)
        if self._needs & COMPARED and most > MAX_COMPARED:
            raise InputError(
                f"A row has {most} samples, and scores that compare every pair take at most "
                f"{MAX_COMPARED}. Keep fewer samples, or use the default scores."
            )
        _note_gaps(rows, summed)

    def fields(self, judge: LoadedJudge) -> Iterator[dict[str, Any]]:
        """Yields the fields to add to each row, in order."""
        unreadable = unanswered = 0
        names = list(dict.fromkeys(["semantic_entropy", *self.names]))
        for batch in itertools.batched(self._clustered(judge), observed.ROWS_AT_ONCE, strict=False):
            scores = observed.scores_of(names, [known for _, _, known in batch])
            for number, (row, ids, _) in enumerate(batch):
                unreadable, unanswered = (
                    unreadable + (ids is None),
                    unanswered + (not row.is_answered),
                )
                own = {
                    name: None if math.isnan(score := scores[name].item(number)) else score
                    for name in names
                    if row.possible.issuperset(ESTIMATORS[name].needs)
                }
                yield row.fields(ids, own)
        if unreadable:
            cause = "a reply of the judge could not be read"
            _log.warning("%d rows have no entropy: %s.", unreadable, cause)
        if unanswered:
            cause = "their samples failed, were cut or refused"
            _log.warning("%d rows have no entropy: %s.", unanswered, cause)

    def _clustered(self, judge: LoadedJudge) -> Iterator[tuple[_Row, list[int] | None, Observed]]:
        """Pairs are compared first, so that clustering finds most of its verdicts made."""
        rows, for_cases = itertools.tee(self._rows)
        cases = (row.case(self._needs) for row in for_cases)
        compared = zip(rows, compare(judge.fresh(), cases, self._rule), strict=True)
        early, late = itertools.tee(compared)
        primed = _Primed(judge)

        def questions() -> Iterator[tuple[str, list[str]]]:
            for row, (_, verdicts) in early:
                primed.known |= verdicts
                yield row.question, row.answers

        clustered = cluster_in_order(primed, questions(), self._rule)
        for ids, (row, (known, verdicts)) in zip(clustered, late, strict=True):
            for pair in verdicts:
                primed.known.pop(pair, None)
            yield row, ids, known | self._own(row, ids) if ids and row.is_answered else {}

    def _own(self, row: _Row, ids: list[int]) -> Observed:
        """Returns what the row says itself, for the samples that are not missing."""
        saved, samples = row.saved, row.saved.samples.only(row.places)
        found: Observed = {"cluster_ids": ids}
        if samples.lengths:
            found |= observed.of_log_probs(samples.log_probs)  # type: ignore[arg-type]
        if samples.log_likelihoods and (self._summed or not samples.lengths):
            found["log_likelihoods"] = samples.log_likelihoods
        if saved.answer_log_probs:
            found["answer_log_probs"] = saved.answer_log_probs
        if saved.states is not None and "eigenscore" in self._needs:
            is_present = np.isin(np.arange(len(saved.states)), row.places)
            found["eigenscore"] = float(eigenscore(saved.states, is_present))
        return found


def _possible(row: SavedRow, places: list[int]) -> set[str]:
    samples = row.samples.only(places)
    by_condition = [
        (True, "cluster_ids similarities contradictions"),
        (samples.log_likelihoods, "log_likelihoods"),
        (samples.lengths, "log_probs mean_log_probs"),
        (samples.lengths and samples.tokens, "relevances"),
        (row.answer, "answer_similarities"),
        (row.answer_log_probs, "answer_log_probs"),
        (row.states is not None, "eigenscore"),
    ]
    return {need for holds, needs in by_condition if holds for need in needs.split()}


class _Row(NamedTuple):
    saved: SavedRow
    question: str
    places: list[int]  # of the samples that are not missing
    answers: list[str]  # what is compared of those
    answer: str | None  # and of the answer
    possible: set[str]  # the needs that it can meet

    @classmethod
    def of(cls, saved: SavedRow, rule: Rule) -> _Row:
        question = one_line(saved.question)
        compared = enumerate(rule.compared(question, x) for x in saved.samples.replies)
        present = {place: answer for place, answer in compared if answer is not None}
        answer = saved.answer and rule.compared(question, saved.answer)
        return cls(
            saved,
            question,
            list(present),
            list(present.values()),
            answer,
            _possible(saved, list(present)),
        )

    @property
    def is_answered(self) -> bool:
        """One answer beside missing ones shows nothing of how sure the model is."""
        is_lone = len(self.answers) == 1 < len(self.saved.samples.replies)
        return not is_lone and any(answer != REFUSAL for answer in self.answers)

    def case(self, needs: set[str]) -> Case:
        needs = needs & self.possible if self.is_answered else set()
        tokens = self.saved.samples.only(self.places).tokens
        return Case(self.question, self.answers, needs, self.answer, tokens)

    def fields(self, ids: list[int] | None, scores: dict[str, float | None]) -> dict[str, Any]:
        replies, by_place = (
            self.saved.samples.replies,
            dict(zip(self.places, ids or (), strict=False)),
        )
        return {
            "cluster_ids": None if ids is None else list(map(by_place.get, range(len(replies)))),
            **scores,
            "refused_samples": sum(reply.is_refusal(self.question) for reply in replies),
            "truncated_samples": sum(reply.is_cut for reply in replies),
        }


class _Primed:
    """A judge that is asked only about the pairs whose verdicts are not known."""

    def __init__(self, judge: LoadedJudge):
        self.known: dict[Pair, Verdict] = {}
        self._judge = judge
        self._ready: list[tuple[Any, Verdict | None]] = []
        self.max_tokens, self.count_tokens = judge.max_tokens, judge.count_tokens

    @property
    def wants_more(self) -> bool:
        return not self._ready and self._judge.wants_more

    def submit(self, ticket: Hashable, pair: Pair) -> None:
        if pair in self.known:
            self._ready.append((ticket, self.known[pair]))
        else:
            self._judge.submit(ticket, pair)

    def decide(self) -> Sequence[tuple[Any, Verdict | None]]:
        ready, self._ready = self._ready, []
        return ready or self._judge.decide()


def _note_gaps(rows: Sequence[SavedRow], summed: bool) -> None:
    samples = [row.samples for row in rows]
    if len(rows) > 1 and all(len(saved.replies) < 2 for saved in samples):
        _log.warning("No row has more than one sample. A question's samples belong in one row.")
    if any(own is not None for saved in samples for own in saved.log_probs):
        if count := sum(saved.log_likelihoods is None for saved in samples):
            _log.warning(
                "%d rows lack some log-probabilities, and get the discrete form only.", count
            )
    elif summed:
        _log.warning("--summed has no effect, since no sample has log-probabilities.")
