"""A detector's language model at work: the states and surprisals that its heads read."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsep.data.limits import check_text
from jaxsep.data.prompts import Prompter
from jaxsep.data.questions import Question
from jaxsep.errors import InputError
from jaxsep.ordering import in_order
from jaxsep.runs.asking import Asker, Job
from jaxsep.runs.manifest import Settings
from jaxsep.runs.row import Row
from jaxsep.runs.sentence_labeller import labeller_for
from jaxsep.runs.sentences import SplitAnswer
from jaxsep.sampling.language_model import LanguageModel, Request, Response
from jaxsep.sampling.params import SamplingParams
from jaxsep.semantics.entailment import Judge
from jaxsep.text.answers import Reply

TASK = "the questions"
_log = logging.getLogger(__name__)


class Reading(NamedTuple):
    reply: Reply | None  # None before generating
    tbg: Float[np.ndarray, "layers D"]
    first_entropy: float
    slt: Float[np.ndarray, "layers D"]
    surprisal: float
    length: int  # of the answer, in tokens
    is_own: bool  # and not written elsewhere
    split: SplitAnswer | None  # for a detector by sentence


class Sampled(NamedTuple):
    """What a detector that samples has in place of a reading."""

    reply: Reply
    score: float
    semantic_entropy: float | None
    samples: int


class Answerer:
    """Prompts are checked first. The weights load once, when they are first needed."""

    def __init__(self, model: LanguageModel, settings: Settings):
        self.model, self.settings = model, settings
        self.prompter = Prompter(settings.prompt, model.tokenizer)
        greedy = dataclasses.replace(settings.sampling, num_samples=0)
        self._greedy = Asker(model, greedy, settings.by_sentence)

    def generate(self, questions: Sequence[Question]) -> Iterator[Reading]:
        responses = self._responses(self._jobs(questions, [None] * len(questions)))
        return map(self.reading, questions, responses, strict=True)

    def request(self, question: Question, params: SamplingParams | None = None) -> Request:
        """Returns the request for a question's answer, which by default is as in training."""
        asker = self._greedy._replace(params=params or self._greedy.params)
        return asker.request(self._jobs([question], [None])[0])

    def read(
        self, questions: Sequence[Question], answers: Sequence[str | None]
    ) -> Iterator[Reading]:
        """One forward pass over each question with its written answer, or with none."""
        if any(answers):
            self.check_can_read(questions[0])
        for question, answer in zip(questions, answers, strict=True):
            check_text(answer or "", f"Question {question.id}", "written answer")
        responses = self._responses(self._jobs(questions, [(x or "").strip() for x in answers]))
        for question, answer, response in zip(questions, answers, responses, strict=True):
            reading = self.reading(question, response, answer or "")
            yield reading._replace(reply=None if answer is None else Reply(answer))

    def check_can_read(self, question: Question) -> None:
        if not self.settings.written and self._thinks_about(question):
            raise InputError(
                "The detector reads its model's answers after that model's own thinking, so it "
                "cannot score written ones. Train one with --written_column, or use `jaxsep check` "
                "without a detector."
            )

    def fits(self, question: Question, answer: str) -> bool:
        """Whether a question with this written answer fits the model's context and memory."""
        try:
            self.model.longest(self._greedy.request(self._jobs([question], [answer])[0]))
        except InputError:
            return False
        return True

    def label(self, questions: Sequence[Question], judge: Judge) -> Iterator[Row | None]:
        """With samples, as in training. None where a verdict on entailment could not be read."""
        jobs = self._jobs(questions, [None] * len(questions))
        settings = dataclasses.replace(self.settings, written=False)
        labelled = labeller_for(self.model, settings).label(judge, jobs)
        return in_order((entry.key[1], entry.row) for entry in labelled)

    def reading(
        self, question: Question, response: Response, written: str | None = None
    ) -> Reading:
        answer, before, after = response.answers[0], response.prompt_states, response.answer_states
        assert before is not None
        assert after is not None
        is_split = self.settings.by_sentence
        return Reading(
            response.replies[0],
            before[0],
            response.first_entropy,
            after[0],
            -sum(answer.log_probs),
            len(answer.tokens) if answer.is_growing else answer.length,
            is_own=written is None,
            split=SplitAnswer.of(self.model, response, question.question, written)
            if is_split
            else None,
        )

    def _thinks_about(self, question: Question) -> bool:
        """Some models have the marks for thinking, and never use them."""
        if not (self.settings.max_thinking_tokens and self.model.thinking_marks):
            return False
        brief = dataclasses.replace(self._greedy.params, max_thinking_tokens=8)
        request = Asker(self.model, brief).request(Job(TASK, 0, question, self.prompter))
        return bool(next(self.model.generate([request])).answers[0].reasoning)

    def _jobs(self, questions: Sequence[Question], written: Sequence[str | None]) -> list[Job]:
        pairs = enumerate(zip(questions, written, strict=True))
        return [Job(TASK, n, question, self.prompter, text) for n, (question, text) in pairs]

    def _responses(self, jobs: Sequence[Job]) -> Iterator[Response]:
        if len(jobs) > 1:  # a lone one is checked as it starts
            self._greedy.make_room(jobs)
        return self.model.generate(map(self._greedy.request, jobs))


def check_contexts(settings: Settings, questions: Sequence[Question]) -> None:
    """Refuses a question that lacks the context it needs, and tells of any that are unused."""
    is_needed = settings.prompt.with_context and not settings.by_sentence
    for question in questions if is_needed else ():
        if not question.context:
            raise InputError(
                f"The detector was trained with contexts, and question {question.id} has none."
            )
    if not settings.prompt.with_context and (unused := sum(bool(x.context) for x in questions)):
        _log.warning("%d contexts are not used: the detector was trained without them.", unused)
