"""A detector's language model at work: the states and surprisals that its heads read."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.data.limits import check_text
from jaxsep.data.prompts import Prompter
from jaxsep.data.questions import Question, one_line
from jaxsep.errors import InputError
from jaxsep.models import decoder_loading
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder
from jaxsep.models.layers import resolve_dtype
from jaxsep.ordering import in_order
from jaxsep.runs import planning
from jaxsep.runs.folder import Row
from jaxsep.runs.labeller import Job, Labeller, check_finite
from jaxsep.runs.manifest import Resources, Settings
from jaxsep.sampling import scoring
from jaxsep.sampling.packing import NO_SEED, Prompt, check_fits, shared_length
from jaxsep.sampling.prefix import Prefix
from jaxsep.semantics.entailment import Judge
from jaxsep.text.answers import Reply

_TASK = "the questions"
_log = logging.getLogger(__name__)


class Reading(NamedTuple):
    reply: Reply | None  # None before generating
    tbg: Float[np.ndarray, "layers D"]
    first_entropy: float
    slt: Float[np.ndarray, "layers D"]
    surprisal: float


class Answerer:
    """Prompts are checked first. The weights load once, when they are first needed."""

    def __init__(self, checkpoint: Checkpoint, settings: Settings, resources: Resources):
        self.checkpoint, self.settings, self.resources = checkpoint, settings, resources
        self.config, tokenizer = decoder_loading.read_config(checkpoint), checkpoint.tokenizer
        self.prompter = Prompter(settings.prompt, tokenizer)
        greedy = dataclasses.replace(settings, num_samples=0, temperature=0)
        self._greedy = Labeller(self.config, tokenizer, greedy)
        self._sampling = Labeller(self.config, tokenizer, settings)
        self._prefix = Prefix(grows=True)

    def check_contexts(self, questions: Sequence[Question]) -> None:
        """Refuses a question that lacks the context it needs, and tells of any that are unused."""
        for question in questions if self.settings.prompt.with_context else ():
            if not question.context:
                raise InputError(
                    f"The detector was trained with contexts, and question {question.id} has none."
                )
        if not self.settings.prompt.with_context and (
            unused := sum(bool(x.context) for x in questions)
        ):
            _log.warning("%d contexts are not used: the detector was trained without them.", unused)

    def generate(self, questions: Sequence[Question]) -> Iterator[Reading]:
        jobs = self._jobs(questions)
        model, memory = self._loaded
        answered = self._greedy.answered(model, jobs, memory, self._prefix_for(jobs))
        yield from in_order((job.rank, _reading(x, replies[0])) for job, x, replies in answered)

    def read(
        self, questions: Sequence[Question], answers: Sequence[str | None]
    ) -> Iterator[Reading]:
        """One forward pass over each question with its written answer, or with none."""
        jobs = self._jobs(questions)
        prompts = [self._with_answer(job, text) for job, text in zip(jobs, answers, strict=True)]
        model, memory = self._loaded
        scored = scoring.score(
            model, prompts, self._greedy.decoding, memory, self._prefix_for(jobs)
        )
        for job, answer, x in zip(jobs, answers, in_order(scored), strict=True):
            check_finite(job, *x)
            reply = None if answer is None else Reply(answer)
            yield Reading(reply, x.tbg[0], x.entropies[0], x.slt[0], -x.log_probs.sum())

    def label(self, questions: Sequence[Question], judge: Judge) -> Iterator[Row | None]:
        """With samples, as in training. None where a verdict on entailment could not be read."""
        model, memory = self._loaded
        labelled = self._sampling.label(model, judge, self._jobs(questions), memory)
        return in_order((entry.key[1], entry.row) for entry in labelled)

    def _jobs(self, questions: Sequence[Question]) -> list[Job]:
        return [self._greedy.job(_TASK, n, x, self.prompter) for n, x in enumerate(questions)]

    def _with_answer(self, job: Job, answer: str | None) -> Prompt:
        prompter, question, own = self.prompter, job.question, job.prompt.tokens
        if answer:
            check_text(answer, f"Question {question.id}", "written answer")
            gap = " " if prompter.template.chat_template is None else ""
            text = prompter.text(question.question, question.context)
            tokens = np.array(prompter.encode(text + gap + prompter.inert(one_line(answer))))
        else:  # any one token gives the entropy of the distribution that it would come from
            tokens = np.append(own, own[-1])
        prompt = Prompt(tokens.astype(np.int32), NO_SEED, len(tokens) - shared_length(tokens, own))
        what = f"With its written answer, question {question.id}"
        check_fits(prompt, self.settings.max_new_tokens, self.config, what)
        return prompt

    def _prefix_for(self, jobs: Sequence[Job]) -> Prefix | None:
        """Single questions keep the demonstrations' cache. A batch is faster with a tight one."""
        return self._prefix if len(jobs) == 1 else None

    @functools.cached_property
    def _loaded(self) -> tuple[Decoder, float]:
        """The model, and the memory for a batch: half, since a cascade has two under way."""
        dtype, decoding = resolve_dtype(self.settings.dtype), self._sampling.decoding
        bare = Prompt(np.array(self.prompter.tokens("?"), np.int32), NO_SEED)
        name, shapes = self.checkpoint.name, Decoder(self.config)
        plan = planning.plan(name, shapes, dtype, [[bare]], decoding, self.resources)
        model = decoder_loading.load_decoder(self.checkpoint, dtype, plan.team.devices)
        return model, plan.decoding_memory / 2


def _reading(samples: Any, reply: Reply) -> Reading:
    surprisal = -samples.log_likelihoods[0]
    return Reading(reply, samples.tbg[0], samples.entropies[0, 0], samples.slt[0, 0], surprisal)
