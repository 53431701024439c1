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
from jaxsep.sampling.stopping import StopTable, answer_texts, stop_table
from jaxsep.semantics.clustering import cluster, entropy_of_clusters
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.grading import is_correct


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
        answered = (
            ((job, samples, texts), one_line(job.question.question), texts[1:])
            for job, samples, texts in self.answered(model, jobs, memory)
        )
        for (job, samples, texts), cluster_ids in cluster(judge, answered, self.settings.fast):
            row = None if cluster_ids is None else self._row(job, samples, texts, cluster_ids)
            yield Labelled(job.key, row, np.stack([samples.tbg, samples.slt[0]]))

    def answered(
        self, model: Decoder, jobs: Sequence[Job], memory: float, prefix: Prefix | None = None
    ) -> Iterator[tuple[Job, Samples, list[str]]]:
        generated = (
            (alike[index], samples)
            for alike in by_prompt(jobs)
            for index, samples in engine.generate(
                model, [job.prompt for job in alike], self._stop, self.decoding, memory, prefix
            )
        )
        for job, samples in generated:
            check_finite(job, samples.log_probs, samples.entropies, samples.tbg, samples.slt)
            yield job, samples, answer_texts(self.tokenizer, self.config, samples.drawn_tokens())

    @functools.cached_property
    def _stop(self) -> StopTable:
        return stop_table(self.config, self.tokenizer)

    def _row(self, job: Job, samples: Samples, texts: list[str], cluster_ids: list[int]) -> Row:
        question = job.question
        return Row(
            task=job.task,
            rank=job.rank,
            id=question.id,
            question=question.question,
            answers=list(question.answers),
            passage=question.passage,
            prompt=job.prompter.text(question.question, question.context),
            answer=texts[0],
            samples=texts[1:],
            cluster_ids=cluster_ids,
            semantic_entropy=entropy_of_clusters(cluster_ids),
            correct=None if self.settings.long_form else is_correct(texts[0], question.answers),
            prompt_tokens=job.prompt.tokens.tolist(),
            tokens=samples.drawn_tokens(),
            lengths=samples.lengths.tolist(),
            log_probs=_ragged(samples.log_probs, samples.scored),
            entropies=_ragged(samples.entropies, samples.scored),
        )


def check_finite(job: Job, *numbers: Any) -> None:
    # A NaN spreads among prompts that are packed together.
    work = f"question {job.question.id} of {job.task}, or one read with it"
    require_finite("The model", work, *numbers)


def _ragged(rows: Any, lengths: Any) -> list[list[Any]]:
    return [row[:length].tolist() for row, length in zip(rows, lengths, strict=True)]
