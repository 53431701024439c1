"""Labelling by sentence: each gets its pooled states, and its support in the evidence."""

import dataclasses
import itertools
import logging
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from jaxsep.data.finished_answers import FinishedAnswer, passages_of
from jaxsep.data.prompts import PromptTemplate
from jaxsep.data.questions import Task
from jaxsep.data.written import overlaps
from jaxsep.errors import InputError
from jaxsep.evidence.checking import check_answers
from jaxsep.runs.asking import Job
from jaxsep.runs.labeller import Labelled, Labeller
from jaxsep.runs.manifest import Settings
from jaxsep.runs.notes import Key
from jaxsep.runs.row import StoredSentence
from jaxsep.runs.sentences import SplitAnswer
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel, Response
from jaxsep.semantics.entailment import Judge
from jaxsep.text.answers import Reply, without_reasoning
from jaxsep.text.retrieval import keys
from jaxsep.text.sentences import split_sentences

_ROWS_AT_ONCE = 16  # their sentences fill the judge's batches
WITHOUT_SOURCE = (
    "The written answers come without their sources. A small model can check another's text "
    "against a passage, but not against the world, so these risks say little."
)
_log = logging.getLogger(__name__)


def labeller_for(model: LanguageModel | HostedModel, settings: Settings) -> Labeller:
    return (SentenceLabeller if settings.by_sentence else Labeller)(model, settings)


def check_sentence_labels(tasks: Sequence[Task], settings: Settings) -> None:
    """Refuses settings or data that can give no sentence a label, and tells of weak ones."""
    if settings.by_sentence and not settings.prompt.free_form:
        raise InputError("Only free answers are labelled by sentence. Give --free_form.")
    if not settings.written:
        return
    if not settings.by_sentence:
        raise InputError("Written answers need a run by sentence, which this one is not.")
    prompt, questions = settings.prompt, [x for task in tasks for x in task.questions]
    answers = [x.written for x in questions if x.written]
    has_source = any(passages_of(x, prompt.system, prompt.with_context) for x in questions)
    if not (has_source or any(x.samples or x.spans is not None for x in answers)):
        raise InputError(
            "Nothing tells which written sentences are made up. Give the rows a `context`, "
            "`samples` or `spans`."
        )
    if not has_source:
        _log.warning(WITHOUT_SOURCE)
    if 0 < (unmarked := sum(x.spans is None for x in answers)) < len(answers):
        _log.warning(
            "%d rows have no spans, so any passages and samples label them. "
            "Write [] for an answer in which nothing is made up.",
            unmarked,
        )


class SentenceLabeller(Labeller):
    model: LanguageModel

    def jobs(
        self, task: Task, template: PromptTemplate, limit: int | None, done: Container[Key]
    ) -> list[Job]:
        """Those with one context are neighbours, so that the KV cache still holds it."""
        by_context: dict[str | None, list[Job]] = {}
        for job in super().jobs(task, template, limit, done):
            text = job.question.written and without_reasoning(job.question.written.text)
            by_context.setdefault(job.question.context, []).append(job._replace(written=text))
        return list(itertools.chain(*by_context.values()))

    def label(self, judge: Judge, jobs: Iterable[Job]) -> Iterator[Labelled]:
        pooled_rows = itertools.starmap(self._pooled, self.answered(jobs))
        while batch := list(itertools.islice(pooled_rows, _ROWS_AT_ONCE)):
            entries, answers = zip(*batch, strict=True)
            checked = list(map(_with_evidence, entries, check_answers(judge, answers), strict=True))
            yield from itertools.filterfalse(self._is_short, checked)
            yield from self._clustered(judge, filter(self._is_short, checked))

    def _is_short(self, entry: Labelled) -> bool:
        """Whether to cluster its samples, which for paragraphs would be most of the work."""
        assert entry.row
        reply = entry.row.replies[0]
        return not self.settings.written and len(split_sentences(reply.answer or reply.text)) < 2

    def _pooled(self, job: Job, response: Response) -> tuple[Labelled, FinishedAnswer]:
        """Returns a row that no longer holds each token's states, and its answer to check."""
        question, template, written = job.question, job.prompter.template, job.question.written
        split = SplitAnswer.of(self.model, response, question.question, written and written.text)
        if written:
            response = response._replace(replies=[Reply(written.text), *written.samples])
        spans = written and written.spans
        passages = passages_of(question, template.system, template.with_context)
        sentences = [
            StoredSentence(
                start=x.start,
                end=x.end,
                tokens=[tokens.start, tokens.stop],
                is_claim=x.is_claim,
                is_echo=not (passages or x.is_fragment) and keys(x.text) <= keys(question.question),
                evidence_risk=None,
                marked=None if spans is None else overlaps((x.start, x.end), spans),
            )
            for x, tokens in zip(split.statements, split.tokens, strict=True)
        ]
        entry = self._unclustered(job, response)
        assert entry.row
        entry = entry._replace(
            row=dataclasses.replace(entry.row, sentences=sentences),
            sentence_states=split.states,
        )
        reply, *samples = response.replies
        return entry, FinishedAnswer(question.id, question.question, reply, passages, samples)


def _with_evidence(entry: Labelled, checked: dict[str, Any]) -> Labelled:
    assert entry.row
    risks = {sentence["start"]: sentence["risk"] for sentence in checked["sentences"]}
    for sentence in entry.row.sentences:
        sentence["evidence_risk"] = risks[sentence["start"]]
    return entry
