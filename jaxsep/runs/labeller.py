"""From questions to labelled rows, as a stream: only the questions in flight are in memory."""

import dataclasses
from collections.abc import Container, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.data.prompts import PromptTemplate
from jaxsep.data.questions import Task, one_line
from jaxsep.runs.asking import Asker, Job
from jaxsep.runs.manifest import Settings
from jaxsep.runs.notes import Key
from jaxsep.runs.row import Row
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel, Response
from jaxsep.semantics.clustering import cluster, entropy_of_clusters
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.equivalence import RULES
from jaxsep.semantics.grading import grade_reply


class Labelled(NamedTuple):
    key: Key
    row: Row | None  # None if the prompt was declined, or the answers could not be clustered
    states: Float[np.ndarray, "positions taps layers D"] | None  # None from an endpoint
    sentence_states: Float[np.ndarray, "sentences taps layers D"] | None = None
    is_declined: bool = False  # by an endpoint


class Labeller:
    def __init__(self, model: LanguageModel | HostedModel, settings: Settings):
        self.model, self.settings = model, settings
        self.asker = Asker(model, settings.sampling, settings.by_sentence)

    def jobs(
        self, task: Task, template: PromptTemplate, limit: int | None, done: Container[Key]
    ) -> list[Job]:
        prompter = self.model.prompter(template)
        ranked = enumerate(self.settings.questions(task)[:limit])
        return [Job(task.name, n, x, prompter) for n, x in ranked if (task.name, n) not in done]

    def answered(self, jobs: Iterable[Job]) -> Iterator[tuple[Job, Response]]:
        return self.model.as_completed((job, self.asker.request(job)) for job in jobs)

    def label(self, judge: Judge, jobs: Iterable[Job]) -> Iterator[Labelled]:
        answered = (self._unclustered(job, response) for job, response in self.answered(jobs))
        return self._clustered(judge, answered)

    def _clustered(self, judge: Judge, entries: Iterable[Labelled]) -> Iterator[Labelled]:
        rule = RULES[self.settings.clustering]

        def to_cluster(entry: Labelled) -> tuple[Labelled, str, list[str | None]]:
            if entry.row is None:
                return entry, "", []
            question = one_line(entry.row.question)
            return entry, question, [rule.compared(question, x) for x in entry.row.replies[1:]]

        for entry, ids in cluster(judge, map(to_cluster, entries), rule, self.settings.fast):
            if entry.row is None or ids is None:
                yield entry._replace(row=None)
                continue
            entropy = entropy_of_clusters(ids)
            row = dataclasses.replace(entry.row, cluster_ids=ids, semantic_entropy=entropy)
            yield entry._replace(row=row)

    def _unclustered(self, job: Job, response: Response) -> Labelled:
        if (reply := response.replies[0]).refused and not reply.text:
            return Labelled(job.key, None, None, is_declined=True)
        states: Any = response.prompt_states, response.answer_states
        stacked = None if response.prompt_states is None else np.stack(states)
        return Labelled(job.key, self._row(job, response), stacked)

    def _row(self, job: Job, response: Response) -> Row:
        question, settings = job.question, self.settings
        replies, answers = response.replies, response.answers
        grade = grade_reply(settings.grader, replies[0], question.answers, question.question)
        reasoning = answers[0].reasoning  # which only a local model's answers keep
        return Row(
            task=job.task,
            rank=job.rank,
            id=question.id,
            question=question.question,
            answers=list(question.answers),
            passage=question.passage,
            prompt=response.prompt.text,
            answer=replies[0].text,
            samples=[reply.text for reply in replies[1:]],
            cluster_ids=[],
            semantic_entropy=None,
            correct=grade if settings.is_graded else None,
            prompt_tokens=response.prompt.tokens,
            tokens=[answer.tokens for answer in answers],
            lengths=[answer.length for answer in answers],
            log_probs=[answer.log_probs for answer in answers],
            entropies=[list(answer.entropies) for answer in answers],
            truncated=[reply.is_cut for reply in replies],
            reasoning=self.model.tokenizer.decode(reasoning) if reasoning else None,  # type: ignore[union-attr]
            first_entropy=response.first_entropy,
            messages=question.messages,
        )
