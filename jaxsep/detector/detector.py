"""`jaxsep.Detector`: answers with their risks."""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from jaxsep.data.finished_answers import passages_of
from jaxsep.data.questions import Question
from jaxsep.data.readers import as_questions
from jaxsep.detector import abstention, calibrating, stored
from jaxsep.detector.answering import Answerer, Reading, Sampled, check_contexts
from jaxsep.detector.answers import Answer, Scores, assess, said
from jaxsep.detector.kept_answers import KeptAnswer, read_answers, write_answers
from jaxsep.detector.sampler import Sampler
from jaxsep.detector.second_opinions import Assessed, cascaded, join_evidence
from jaxsep.detector.watching import Watch
from jaxsep.errors import InputError
from jaxsep.evidence.checking import Joiner
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.resources import Resources
from jaxsep.runs.sentence_labeller import WITHOUT_SOURCE
from jaxsep.sampling.endpoint import Endpoint
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel
from jaxsep.semantics import judges
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.own_grader import FunctionGrader
from jaxsep.semantics.verdicts import LlmJudge
from jaxsep.text.answers import Reply

OneQuestion = str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Question
Questions = Iterable[OneQuestion]
_CASCADE_BATCH = 256
_log = logging.getLogger(__name__)


@dataclasses.dataclass
class _Models:
    """Opened on first use, so that a head can be read without its model."""

    parts: stored.Parts
    name: str | None
    dtype: str | None
    mesh: tuple[int, int] | None
    url: str | None
    concurrency: int
    nli: judges.AnyJudge | None
    kept_answers: dict[str, KeptAnswer] = dataclasses.field(default_factory=dict)  # in calibrating

    @functools.cached_property
    def speaker(self) -> Answerer | Sampler:
        """What generates the answers."""
        parts, name = self.parts, self.parts.model["name"]
        if parts.stopping is None:
            return self.answerer
        if self.url is None:  # a folder alone must never make text leave
            raise InputError(
                f"The detector samples from {name} at an endpoint. Give its address as --model_url."
            )
        if self.name not in (None, name):
            raise InputError(f"The detector is for {name}, and means nothing for {self.name}.")
        model = HostedModel(
            Endpoint(self.url, name, self.concurrency, "model"), self.dtype, Resources(self.mesh)
        )
        return Sampler(model, parts.run_settings, parts.stopping, lambda: self.judge)

    @functools.cached_property
    def answerer(self) -> Answerer:
        if (parts := self.parts).stopping:
            raise InputError(
                "The detector samples from an endpoint and reads no states, so it can only answer "
                "whole questions, without a cascade."
            )
        checkpoint = Checkpoint.as_recorded(parts.model, self.name)
        dtype = self.dtype or parts.settings["dtype"]
        # The heads' layers come first, and then those that tell an unfamiliar input.
        layers = [*parts.layers, *map(int, parts.familiarity.layers if parts.familiarity else ())]
        model = LanguageModel(checkpoint, dtype, mesh=self.mesh, taps=[parts.tap], layers=layers)
        return Answerer(model, dataclasses.replace(parts.run_settings, dtype=dtype))

    @functools.cached_property
    def judge(self) -> judges.LoadedJudge:
        model = self.speaker.model
        if self.nli is None:
            local = model if isinstance(model, LanguageModel) else None
            source = judges.recorded_source(self.parts.nli, local)
        else:
            source = judges.given_source(judges.as_judge(self.nli))
        plan = model.make_room_for(source.bytes)
        return source.load(model.dtype, plan.team, plan.judge_allowance)


@dataclasses.dataclass(frozen=True, eq=False)
class Detector(stored.Parts):
    """Answers questions, and gives each answer a risk. One trained by sentence also gives one to
    each sentence.

    A question is its text, a list of chat messages, or a dict with `question` or `messages` and
    perhaps `id`, `context` and `answers`.
    """

    _models: _Models = dataclasses.field(kw_only=True, repr=False)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        model: str | None = None,
        *,
        dtype: str | None = None,
        mesh: tuple[int, int] | None = None,
        model_url: str | None = None,
        concurrency: int = 8,
        nli: judges.AnyJudge | None = None,
    ) -> Detector:
        """Opens a detector's folder. Its models load on first use.

        Args:
            model: Where the detector's model is, if it has moved. Any other is refused.
            model_url: For a detector that was trained on an endpoint, that endpoint's address.
            nli: The judge for its samples, in place of the one that it was trained with.
        """
        fields = stored.read(folder)
        models = _Models(stored.Parts(**fields), model, dtype, mesh, model_url, concurrency, nli)
        if model_url and not fields["stopping"]:
            raise InputError("The detector reads its model's states, which no endpoint gives.")
        if fields["guarantee"] and dtype not in (None, used := fields["settings"]["dtype"]):
            raise InputError(f"The guarantee is for {used}. For {dtype}, calibrate the original.")
        if model:
            _ = models.speaker
        return cls(**fields, _models=models)

    @property
    def answerer(self) -> Answerer:
        """Its language model, with the prompt of training."""
        return self._models.answerer

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        stored.check_target(folder)
        stored.write(self, folder)

    def ask(
        self,
        questions: Questions,
        *,
        cascade: float | None = None,
        nli: judges.AnyJudge | None = None,
    ) -> list[Answer]:
        """Generates an answer to each. `cascade` samples unless risk is that near to 0 or 1."""
        return list(self.stream(questions, cascade=cascade, nli=nli))

    def before(self, questions: Questions) -> list[Answer]:
        """The risk of the answers that the model would give, without generating them."""
        return list(self.stream(questions, before=True))

    def score(self, questions: Questions, answers: Sequence[str]) -> list[Answer]:
        """The risk of answers that were written elsewhere, from one forward pass."""
        return list(self.stream(questions, answers))

    def stream(
        self,
        questions: Questions,
        answers: Sequence[str] | None = None,
        *,
        before: bool = False,
        cascade: float | None = None,
        nli: judges.AnyJudge | None = None,
    ) -> Iterator[Answer]:
        """Yields a scored answer for each question, in input order."""
        asked = as_questions(questions)
        _check_mode(len(asked), answers, before, cascade)
        if not asked:
            return
        check_contexts(self.run_settings, asked)
        generates = answers is None and not before
        if generates and cascade is None:
            readings = self._models.speaker.generate(asked)
            yield from (x.answer for x in map(self._assessed, asked, readings, strict=True))
            return
        answerer = self._models.answerer
        judge = None
        if cascade is not None:
            judge = self._models.judge.fresh() if nli is None else judges.as_judge(nli)
        if judge and nli:
            answerer.model.make_room_for(lambda *_: judge.device_bytes)
        if generates:
            readings = answerer.generate(asked)
        elif answers is None:
            readings = answerer.read(asked, [None] * len(asked))
        else:
            readings = self._read(asked, answers)
        found = map(self._assessed, asked, readings, strict=True)
        if cascade is None or judge is None:
            yield from (x.answer for x in found)
            return
        while batch := list(itertools.islice(found, _CASCADE_BATCH)):
            yield from cascaded(self, answerer, batch, cascade, judge)

    def watch(self, question: OneQuestion) -> Iterator[Answer]:
        """Yields the answer to one question as it grows, and at last what `ask` would return.

        Until then `answer` has the words so far, `sentences` those that have ended, and `risk` is
        None. The words start again if they turn out to have been reasoning.
        """
        (asked,), answerer = as_questions([question]), self._models.answerer
        check_contexts(self.run_settings, [asked])
        watch = Watch(self, answerer, asked, answerer.request(asked))
        try:
            while not watch.generation.is_done:
                answerer.model.step()
                yield from filter(None, [watch.news()])
            yield watch.finished()
        finally:
            answerer.model.cancel(watch.generation)

    def join_evidence(self, judge: Judge) -> Joiner:
        """Returns what `jaxsep.check` calls to join this detector's risks with its own."""
        if not self.by_sentence:
            raise InputError(
                "The detector gives one risk for a whole answer, so it cannot help to check "
                "sentences. Train one with --written_column or --free_form."
            )
        answerer = self._models.answerer
        answerer.model.make_room_for(lambda *_: getattr(judge, "device_bytes", 0))
        answerer.check_can_read(Question("1", "Why?"))
        return functools.partial(join_evidence, self, answerer)

    def calibrate(
        self,
        questions: Questions,
        max_error: float | None = None,
        confidence: float = 0.9,
        *,
        judge: LlmJudge | Callable[..., Any] | None = None,
        progress: bool = False,
        answers_file: str | None = None,
    ) -> Detector:
        """A detector whose risk is of a wrong answer, from new questions with references.

        With `max_error` it also abstains, under a guarantee, or this raises that none is possible.
        `judge` grades in place of the detector's grader. After a failure the answers are kept for
        the next call, and also in `answers_file` if that is given.
        """
        if max_error is not None:
            abstention.check_promise(max_error, confidence)
        if not (judge is None or hasattr(judge, "grade") or callable(judge)):
            raise InputError("Expected judge as a language model from load_judge, or a function.")
        grader = FunctionGrader(judge) if callable(judge) else judge
        if not (judge or self.run_settings.is_graded):
            raise InputError("This detector grades by token F1, so its long answers need a judge.")
        asked = calibrating.held_out(self, as_questions(questions))
        answerer, kept = self._models.speaker, self._models.kept_answers
        kept.update(read_answers(answers_file) if answers_file else {})
        answers = calibrating.answers_to(self, answerer, asked, kept, progress)
        promise = None if max_error is None else (max_error, confidence)
        try:
            fields = calibrating.calibrated_fields(self, asked, answers, promise, grader)
        except InputError as error:
            if answers_file is None:
                raise
            write_answers(answers_file, kept)
            raise InputError(
                f"{error} The answers are kept in {answers_file}, for the next try."
            ) from error
        settings = self.settings | {"dtype": answerer.settings.dtype}
        return dataclasses.replace(self, settings=settings, **fields)

    def _read(self, asked: Sequence[Question], answers: Sequence[str]) -> Iterator[Reading]:
        settings = self.run_settings
        sources = (passages_of(x, self.prompt.system, self.prompt.with_context) for x in asked)
        if settings.by_sentence and not any(sources):
            _log.warning(WITHOUT_SOURCE)
        readings = self._models.answerer.read(asked, [said(settings, x) for x in answers])
        # The reply as it was written shows whether it was cut.
        return (x._replace(reply=Reply(y)) for x, y in zip(readings, answers, strict=True))

    def _assessed(self, question: Question, reading: Reading | Sampled) -> Assessed:
        scores = Scores.of(self, reading)
        return Assessed(question, assess(self, question, reading, scores), scores)


def _check_mode(
    count: int, answers: Sequence[str] | None, before: bool, cascade: float | None
) -> None:
    if (answers is not None) + before + (cascade is not None) > 1:
        raise InputError("Written answers, scoring before and a cascade exclude one another.")
    if cascade is not None and not 0 <= cascade <= 0.5:
        raise InputError(f"Expected a cascade's margin from 0 to 0.5, such as 0.2; got {cascade}.")
    if answers is not None and (
        isinstance(answers, str)
        or len(answers) != count
        or not all(isinstance(x, str) for x in answers)
    ):
        raise InputError(f"Expected a list of {count} answers as text, one for each question.")
