"""From questions to labelled rows, as a stream: only the questions in flight are in memory."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.data.prompts import Prompter
from jaxsep.data.questions import Question, digest, one_line
from jaxsep.errors import InputError
from jaxsep.kernels.entropy import discrete_semantic_entropy
from jaxsep.models.decoder import Decoder, DecoderConfig, Sites
from jaxsep.runs.folder import Row
from jaxsep.runs.manifest import Settings
from jaxsep.sampling import engine
from jaxsep.sampling.choice import Choice
from jaxsep.sampling.packing import Prompt
from jaxsep.sampling.state import Decoding, Samples
from jaxsep.sampling.stopping import answer_texts, stop_table
from jaxsep.semantics.clustering import cluster
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.grading import is_correct

Labelled = tuple[Row, Float[np.ndarray, "positions taps layers D"]]


class Job(NamedTuple):
    task: str
    rank: int
    question: Question
    prompt: Prompt


class Labeller:
    def __init__(self, config: DecoderConfig, tokenizer: Any, settings: Settings):
        self.config, self.tokenizer, self.settings = config, tokenizer, settings
        self.prompter = Prompter(settings.prompt, tokenizer)
        self.decoding = Decoding(
            settings.max_new_tokens,
            settings.num_samples,
            Choice(settings.temperature, settings.top_k, settings.top_p),
            Sites.of(config, settings.taps, settings.layers),
            greedy_first=True,
            tracked=1,
        )

    def job(self, task: str, rank: int, question: Question) -> Job:
        """Needs no weights, so that a prompt that cannot run is refused before they load."""
        tokens, new = self.prompter.tokens(question.question), self.settings.max_new_tokens
        if len(tokens) + new > self.config.context:
            raise InputError(
                f"Question {question.id} of {task} ({question.question[:30]!r}...) makes a prompt "
                f"of {len(tokens)} tokens. With {new} new ones, that is more than the model's "
                f"context of {self.config.context}."
            )
        if max(tokens) >= self.config.vocabulary:
            raise InputError(f"The tokenizer gave token {max(tokens)}, which the model lacks.")
        seed = np.frombuffer(digest(self.settings.seed, one_line(question.question))[:8], "<u4")
        return Job(task, rank, question, Prompt(np.array(tokens, np.int32), seed))

    def label(
        self, model: Decoder, judge: Judge, jobs: Sequence[Job], memory: float = math.inf
    ) -> Iterator[Labelled]:
        answered = self._answered(model, jobs, memory)
        for (job, samples, texts), cluster_ids in cluster(judge, answered):
            row = self._row(job, samples, texts, cluster_ids)
            yield row, np.stack([samples.tbg, samples.slt[0]])

    def _answered(
        self, model: Decoder, jobs: Sequence[Job], memory: float
    ) -> Iterator[tuple[tuple[Job, Samples, list[str]], str, list[str]]]:
        prompts, stop = [job.prompt for job in jobs], stop_table(self.config, self.tokenizer)
        for index, samples in engine.generate(model, prompts, stop, self.decoding, memory):
            job, numbers = (
                jobs[index],
                (samples.log_probs, samples.entropies, samples.tbg, samples.slt),
            )
            if not all(np.isfinite(values).all() for values in numbers):
                raise InputError(
                    f"The model gave non-finite values on question {job.question.id} of {job.task}."
                )
            texts = answer_texts(
                self.tokenizer, self.config, _ragged(samples.tokens, samples.drawn)
            )
            yield (job, samples, texts), one_line(job.question.question), texts[1:]

    def _row(self, job: Job, samples: Samples, texts: list[str], cluster_ids: list[int]) -> Row:
        question = job.question
        return Row(
            task=job.task,
            rank=job.rank,
            id=question.id,
            question=question.question,
            answers=list(question.answers),
            passage=question.passage,
            prompt=self.prompter.text(question.question),
            answer=texts[0],
            samples=texts[1:],
            cluster_ids=cluster_ids,
            semantic_entropy=float(discrete_semantic_entropy(np.array(cluster_ids, np.int32))),
            correct=is_correct(texts[0], question.answers),
            prompt_tokens=job.prompt.tokens.tolist(),
            tokens=_ragged(samples.tokens, samples.drawn),
            lengths=samples.lengths.tolist(),
            log_probs=_ragged(samples.log_probs, samples.scored),
            entropies=_ragged(samples.entropies, samples.scored),
        )


def _ragged(rows: Any, lengths: Any) -> list[list[Any]]:
    return [row[:length].tolist() for row, length in zip(rows, lengths, strict=True)]
