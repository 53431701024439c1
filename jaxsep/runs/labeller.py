"""From questions to labelled rows, as a stream: only the questions in flight are in memory."""

import functools
import itertools
import math
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.data.questions import Question, Task, one_line
from jaxsep.errors import require_finite
from jaxsep.models.decoder import Decoder, DecoderConfig, Sites
from jaxsep.runs.folder import Row
from jaxsep.runs.manifest import Settings
from jaxsep.runs.notes import Key
from jaxsep.sampling import engine
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.packing import Prompt, check_fits, seed_of
from jaxsep.sampling.prefix import Prefix
from jaxsep.sampling.state import Decoding, Samples
from jaxsep.sampling.stopping import StopTable, answer_replies, stop_table
from jaxsep.semantics.clustering import cluster, entropy_of_clusters
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.equivalence import RULES
from jaxsep.semantics.grading import grade_reply
from jaxsep.text.answers import Reply


class Labelled(NamedTuple):
    key: Key
    row: Row | None  # None if the answers could not be clustered
    states: Float[np.ndarray, "positions taps layers D"]


class Job(NamedTuple):
    task: str
    rank: int
    question: Question
    prompter: Prompter
    prompt: Prompt

    @property
    def key(self) -> Key:
        return self.task, self.rank


def by_prompt(jobs: Sequence[Job]) -> list[list[Job]]:
    """Tasks with demonstrations of their own run apart, so that each shares a long prefix."""
    return [list(alike) for _, alike in itertools.groupby(jobs, lambda job: job.prompter.template)]


class Labeller:
    def __init__(self, config: DecoderConfig, tokenizer: Any, settings: Settings):
        self.config, self.tokenizer, self.settings = config, tokenizer, settings
        self.decoding = Decoding(
            settings.max_new_tokens,
            settings.num_samples,
            Choice(settings.temperature, settings.top_k, settings.top_p),
            Sites.of(config, settings.taps, settings.layers),
            greedy_first=True,
            tracked=1,
        )

    def jobs(
        self, task: Task, template: PromptTemplate, limit: int | None, done: Container[Key]
    ) -> Iterator[Job]:
        """Needs no weights, so that a prompt that cannot run is refused before they load."""
        prompter = Prompter(template, self.tokenizer)
        for rank, question in enumerate(self.settings.questions(task)[:limit]):
            if (task.name, rank) not in done:
                yield self.job(task.name, rank, question, prompter)

    def job(self, task: str, rank: int, question: Question, prompter: Prompter) -> Job:
        tokens = np.array(prompter.tokens(question.question, question.context), np.int32)
        prompt = Prompt(tokens, seed_of(self.settings.seed, one_line(question.question)))
        what = f"Question {question.id} of {task} ({question.question[:30]!r}...)"
        check_fits(prompt, self.settings.max_new_tokens, self.config, what)
        return Job(task, rank, question, prompter, prompt)

    def label(
        self, model: Decoder, judge: Judge, jobs: Sequence[Job], memory: float = math.inf
    ) -> Iterator[Labelled]:
        rule = RULES[self.settings.clustering]

        def to_cluster() -> Iterator[tuple[Any, str, list[str | None]]]:
            for job, samples, replies in self.answered(model, jobs, memory):
                question = one_line(job.question.question)
                answers = [rule.compared(question, reply) for reply in replies[1:]]
                yield (job, samples, replies), question, answers

        for (job, samples, replies), ids in cluster(judge, to_cluster(), rule, self.settings.fast):
            row = None if ids is None else self._row(job, samples, replies, ids)
            yield Labelled(job.key, row, np.stack([samples.tbg, samples.slt[0]]))

    def answered(
        self, model: Decoder, jobs: Sequence[Job], memory: float, prefix: Prefix | None = None
    ) -> Iterator[tuple[Job, Samples, list[Reply]]]:
        generated = (
            (alike[index], samples)
            for alike in by_prompt(jobs)
            for index, samples in engine.generate(
                model, [job.prompt for job in alike], self._stop, self.decoding, memory, prefix
            )
        )
        for job, samples in generated:
            check_finite(job, samples.log_probs, samples.entropies, samples.tbg, samples.slt)
            yield job, samples, answer_replies(self.tokenizer, self.config, samples.drawn_tokens())

    @functools.cached_property
    def _stop(self) -> StopTable:
        return stop_table(self.config, self.tokenizer)

    def _row(self, job: Job, samples: Samples, replies: list[Reply], cluster_ids: list[int]) -> Row:
        question, settings = job.question, self.settings
        grade = grade_reply(settings.grader, replies[0], question.answers, question.question)
        return Row(
            task=job.task,
            rank=job.rank,
            id=question.id,
            question=question.question,
            answers=list(question.answers),
            passage=question.passage,
            prompt=job.prompter.text(question.question, question.context),
            answer=replies[0].text,
            samples=[reply.text for reply in replies[1:]],
            cluster_ids=cluster_ids,
            semantic_entropy=entropy_of_clusters(cluster_ids),
            correct=grade if settings.is_graded else None,
            prompt_tokens=job.prompt.tokens.tolist(),
            tokens=samples.drawn_tokens(),
            lengths=samples.lengths.tolist(),
            log_probs=_ragged(samples.log_probs, samples.scored),
            entropies=_ragged(samples.entropies, samples.scored),
            truncated=[reply.is_cut for reply in replies],
        )


def check_finite(job: Job, *numbers: Any) -> None:
    # A NaN spreads among prompts that are packed together.
    work = f"question {job.question.id} of {job.task}, or one read with it"
    require_finite("The model", work, *numbers)


def _ragged(rows: Any, lengths: Any) -> list[list[Any]]:
    return [row[:length].tolist() for row, length in zip(rows, lengths, strict=True)]
