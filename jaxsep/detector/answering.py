"""A detector's language model at work: the states and surprisals that its heads read."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex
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
from jaxsep.sampling.language_model import LanguageModel, Response
from jaxsep.semantics.entailment import Judge
from jaxsep.text.answers import Reply, reasoning_blanked
from jaxsep.text.sentences import split_sentences

_TASK = "the questions"
# Each character of a script without spaces is a word.
_LAST_WORD = regex.compile(r"(?r)\s*[^\s\u0e00-\U0003ffff]*\Z")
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


class Answerer:
    """Prompts are checked first. The weights load once, when they are first needed."""

    def __init__(self, model: LanguageModel, settings: Settings):
        self.model, self.settings = model, settings
        self.prompter = Prompter(settings.prompt, model.tokenizer)
        greedy = dataclasses.replace(settings.sampling, num_samples=0)
        self._greedy = Asker(model, greedy, settings.by_sentence)

    def check_contexts(self, questions: Sequence[Question]) -> None:
        """Refuses a question that lacks the context it needs, and tells of any that are unused."""
        is_needed = self.settings.prompt.with_context and not self.settings.by_sentence
        for question in questions if is_needed else ():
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
        return map(self._reading, questions, responses, strict=True)

    def follow(self, question: Question) -> Iterator[tuple[str | None, Reading | None]]:
        """Yields one answer's whole words after each token, and at last None with its reading.

        The words come with a reading of their own whenever they have begun another sentence.
        """
        generation = self.model.submit(self._greedy.request(self._jobs([question], [None])[0]))
        stops, last_start = self.settings.prompt.stop_strings(), 0
        try:
            while not generation.is_done:
                self.model.step()
                if not generation.answers[0].is_growing:  # its last token may yet have to be fed
                    continue
                response, reading = self.model.response(generation), None
                words = _settled(reasoning_blanked(response.text), stops)
                if begun := split_sentences(words[last_start:])[1:]:
                    last_start += begun[-1].start
                    so_far = response._replace(replies=[Reply(response.text[: len(words)])])
                    reading = self._reading(question, so_far)
                yield words.lstrip(), reading
            yield None, self._reading(question, self.model.response(generation))
        finally:
            self.model.cancel(generation)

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
            reading = self._reading(question, response, answer or "")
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

    def _reading(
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
        request = Asker(self.model, brief).request(Job(_TASK, 0, question, self.prompter))
        return bool(next(self.model.generate([request])).answers[0].reasoning)

    def _jobs(self, questions: Sequence[Question], written: Sequence[str | None]) -> list[Job]:
        pairs = enumerate(zip(questions, written, strict=True))
        return [Job(_TASK, n, question, self.prompter, text) for n, (question, text) in pairs]

    def _responses(self, jobs: Sequence[Job]) -> Iterator[Response]:
        if len(jobs) > 1:  # a lone one is checked as it starts
            self._greedy.make_room(jobs)
        return self.model.generate(map(self._greedy.request, jobs))


def _settled(text: str, stops: Sequence[str]) -> str:
    """Returns a growing text without what may yet change: half a character, word or stop string."""
    text = text.rstrip("\ufffd")
    begun = (stop[:n].rstrip() for stop in stops for n in range(len(stop)))
    held = max((len(x) for x in begun if text.endswith(x)), default=0)
    return text[: min(_LAST_WORD.search(text).start(), len(text) - held)].rstrip()
