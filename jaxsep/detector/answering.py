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
from jaxsep.runs.folder import Row
from jaxsep.runs.labeller import Labeller
from jaxsep.runs.manifest import Settings
from jaxsep.sampling.language_model import LanguageModel, Response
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

    @classmethod
    def of(cls, response: Response, reply: Reply | None) -> "Reading":
        assert response.prompt_states is not None
        assert response.answer_states is not None
        tbg, slt = response.prompt_states[0], response.answer_states[0]
        return cls(reply, tbg, response.first_entropy, slt, -sum(response.answers[0].log_probs))


class Answerer:
    """Prompts are checked first. The weights load once, when they are first needed."""

    def __init__(self, model: LanguageModel, settings: Settings):
        self.model, self.settings = model, settings
        self.prompter = Prompter(settings.prompt, model.tokenizer)
        self._greedy = Asker(model, dataclasses.replace(settings.sampling, num_samples=0))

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
        responses = self._responses(self._jobs(questions, [None] * len(questions)))
        return (Reading.of(response, response.replies[0]) for response in responses)

    def read(
        self, questions: Sequence[Question], answers: Sequence[str | None]
    ) -> Iterator[Reading]:
        """One forward pass over each question with its written answer, or with none."""
        if any(answers) and self._thinks_about(questions[0]):
            raise InputError(
                "The detector reads its model's answers after that model's own thinking, so it "
                "cannot score written ones. `jaxsep check` can, against their sources."
            )
        for question, answer in zip(questions, answers, strict=True):
            check_text(answer or "", f"Question {question.id}", "written answer")
        responses = self._responses(self._jobs(questions, [x or "" for x in answers]))
        for answer, response in zip(answers, responses, strict=True):
            yield Reading.of(response, None if answer is None else Reply(answer))

    def label(self, questions: Sequence[Question], judge: Judge) -> Iterator[Row | None]:
        """With samples, as in training. None where a verdict on entailment could not be read."""
        jobs = self._jobs(questions, [None] * len(questions))
        labelled = Labeller(self.model, self.settings).label(judge, jobs)
        return in_order((entry.key[1], entry.row) for entry in labelled)

    def _thinks_about(self, question: Question) -> bool:
        """Some models have the marks for thinking, and never use them."""
        if not (self.settings.max_thinking_tokens and self.model.thinking_marks):
            return False
        brief = dataclasses.replace(self._greedy.params, max_thinking_tokens=8)
        request = Asker(self.model, brief).request(Job(_TASK, 0, question, self.prompter))
        return bool(next(self.model.generate([request])).answers[0].reasoning)

    def _jobs(self, questions: Sequence[Question], written: Sequence[str | None]) -> list[Job]:
        pairs = enumerate(zip(questions, written, strict=True))
        return [Job(_TASK, n, question, self.prompter, text) for n, (question, text) in pairs]

    def _responses(self, jobs: Sequence[Job]) -> Iterator[Response]:
        if len(jobs) > 1:  # a lone one is checked as it starts
            self._greedy.make_room(jobs)
        return self.model.generate(map(self._greedy.request, jobs))
