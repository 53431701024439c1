"""`jaxsep.Detector`: answers with their risks."""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from jaxsep.data.questions import Question
from jaxsep.data.readers import as_questions
from jaxsep.detector import abstention, calibration, evidence, stored
from jaxsep.detector.answering import Answerer, Reading
from jaxsep.errors import InputError
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.layers import resolve_dtype
from jaxsep.models.memory import device_memory
from jaxsep.runs.manifest import Resources, Settings, model_label
from jaxsep.semantics import judges
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.grading import is_correct
from jaxsep.semantics.verdicts import LlmJudge

Questions = Iterable[str | Mapping[str, Any] | Question]
_CASCADE_BATCH = 256
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Answer:
    id: str
    question: str
    answer: str | None  # None before generating
    risk: float | None  # None for a written answer that is empty
    risk_of: str  # "wrong" or "high_entropy"
    abstain: bool | None = None  # None where no guarantee applies
    semantic_entropy: float | None = None  # where a cascade measured it
    correct: bool | None = None  # None without references


class _Models:
    """Opened on first use, so that a head can be read without its model."""

    def __init__(
        self, parts: stored.Parts, name: str | None, dtype: str | None, mesh: tuple[int, int] | None
    ):
        self.parts, self.name, self.dtype, self.mesh = parts, name, dtype, mesh

    @functools.cached_property
    def answerer(self) -> Answerer:
        parts = self.parts
        checkpoint = _as_in_training(self.name or parts.model["name"], parts.model)
        settings = dataclasses.replace(
            Settings(**parts.settings),
            prompt=parts.prompt,
            taps=(parts.tap,),
            layers=tuple(parts.layers),
            dtype=self.dtype or parts.settings["dtype"],
        )
        return Answerer(checkpoint, settings, Resources(self.mesh))

    @functools.cached_property
    def judge(self) -> judges.LoadedJudge:
        if "url" in (nli := self.parts.nli):  # a folder alone must never make text leave
            raise InputError(
                f"The detector's entailment came from {nli['name']} at an endpoint. For a cascade, "
                "name the judge with --nli and --nli_url, or pass nli=load_judge(...)."
            )
        source = judges.source_of(_as_in_training(nli["name"], nli))
        dtype = resolve_dtype(self.answerer.settings.dtype)
        return judges.load_alone(source, dtype, device_memory())[0]


def _as_in_training(name: str, identity: dict[str, str]) -> Checkpoint:
    if (checkpoint := Checkpoint.pinned(name, identity)).revision != identity["revision"]:
        raise InputError(
            f"The detector reads {model_label(identity)}, and means nothing for "
            f"{model_label(checkpoint.identity)}. Train one for that model."
        )
    return checkpoint


@dataclasses.dataclass(frozen=True, eq=False)
class Detector(stored.Parts):
    """A question is its text, or a dict with `question` and perhaps `id`, `context`, `answers`."""

    _models: _Models = dataclasses.field(kw_only=True, repr=False)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        model: str | None = None,
        *,
        dtype: str | None = None,
        mesh: tuple[int, int] | None = None,
    ) -> "Detector":
        """`model` says where the detector's model is, if it has moved. Any other is refused."""
        fields = stored.read(folder)
        models = _Models(stored.Parts(**fields), model, dtype, mesh)
        if fields["guarantee"] and dtype not in (None, used := fields["settings"]["dtype"]):
            raise InputError(f"The guarantee is for {used}. For {dtype}, calibrate the original.")
        if model:
            _ = models.answerer
        return cls(**fields, _models=models)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Into a new or empty folder."""
        stored.check_target(folder)
        stored.write(self, folder)

    def ask(
        self,
        questions: Questions,
        *,
        cascade: float | None = None,
        nli: judges.LoadedJudge | None = None,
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
        nli: judges.LoadedJudge | None = None,
    ) -> Iterator[Answer]:
        """Any of those three, in order, as the results come."""
        asked = as_questions(questions)
        _check_mode(len(asked), answers, before, cascade)
        if not asked:
            return
        answerer, generates = self._models.answerer, answers is None and not before
        written = [None] * len(asked) if answers is None else [x.strip() for x in answers]
        readings = answerer.generate(asked) if generates else answerer.read(asked, written)
        found = (self._assessed(*pair, generates) for pair in zip(asked, readings, strict=True))
        if cascade is None:
            yield from (answer for _, answer, _ in found)
            return
        judge = (nli or self._models.judge).fresh()
        while batch := list(itertools.islice(found, _CASCADE_BATCH)):
            yield from self._cascaded(batch, cascade, judge)

    def calibrate(
        self,
        questions: Questions,
        max_error: float | None = None,
        confidence: float = 0.9,
        *,
        judge: LlmJudge | None = None,
        progress: bool = False,
    ) -> "Detector":
        """A detector whose risk is of a wrong answer, from new questions with references.

        With `max_error` it also abstains, under a guarantee, or this raises that none is possible.
        `judge` grades in place of token F1.
        """
        if max_error is not None:
            abstention.check_promise(max_error, confidence)
        if self.settings["long_form"] and not judge:
            raise InputError("Long answers need a judge to grade them.")
        asked = self._held_out(as_questions(questions))
        generated = self._models.answerer.generate(asked)
        bar = tqdm(generated, "Answering", len(asked), unit="question", disable=not progress)
        found = ((x.answer, self._late(x)[0], self._early(x)[0]) for x in bar)
        answers, *scores = zip(*found, strict=True)
        cases = [(x.question, x.answers, answer) for x, answer in zip(asked, answers, strict=True)]
        grades = judge.grade(cases) if judge else [is_correct(a, right) for _, right, a in cases]
        if unread := grades.count(None):  # leaving them out could hide errors
            _log.warning("%d grades could not be read, and count as wrong.", unread)
        wrong, (late, early) = np.array([not x for x in grades]), np.array(scores)
        if not calibration.can_calibrate(wrong):
            raise InputError(
                f"Calibration needs at least {calibration.MIN_OF_EACH} wrong answers and as many "
                f"right ones; {wrong.sum()} of these {len(wrong)} are wrong."
            )
        return dataclasses.replace(
            self,
            head=calibration.calibrated(self.head, late, wrong),
            early_head=calibration.calibrated(self.early_head, early, wrong),
            risk_of="wrong",
            settings=self.settings | {"dtype": self._models.answerer.settings.dtype},
            guarantee=None
            if max_error is None
            else abstention.guarantee(late, wrong, max_error, confidence),
        )

    def _held_out(self, asked: Sequence[Question]) -> list[Question]:
        """Those with references that training never saw: one a passage, to be independent."""
        seen = set(self.seen.tolist())
        keyed = [(stored.keys_of(x), x) for x in asked if x.answers]
        usable = list({keys[-1]: x for keys, x in keyed if seen.isdisjoint(keys)}.values())
        account = (
            f"Of {len(asked)} questions, {len(asked) - len(keyed)} have no reference, and "
            f"{len(keyed) - len(usable)} repeat a question or passage, here or in training"
        )
        if len(usable) < calibration.MIN_GRADED:
            raise InputError(
                f"Calibration needs {calibration.MIN_GRADED} new questions. {account}."
            )
        _log.info("%s. Calibrating on %d.", account, len(usable))
        return usable

    def _late(self, reading: Reading) -> tuple[float, float]:
        return self.head.on_host(reading.slt, reading.surprisal)

    def _early(self, reading: Reading) -> tuple[float, float]:
        return self.early_head.on_host(reading.tbg, reading.first_entropy)

    def _assessed(
        self, question: Question, reading: Reading, is_own: bool
    ) -> tuple[Question, Answer, float]:
        text = reading.answer
        score, risk = self._early(reading) if text is None else self._late(reading)
        is_gradable = text is not None and not self.settings["long_form"]
        answer = Answer(
            question.id,
            question.question,
            text,
            risk=None if text == "" and not is_own else risk,
            risk_of=self.risk_of,
            abstain=score > self.guarantee.threshold if self.guarantee and is_own else None,
            correct=is_correct(text or "", question.answers) if is_gradable else None,
        )
        return question, answer, score

    def _cascaded(
        self, batch: Sequence[tuple[Question, Answer, float]], margin: float, judge: Judge
    ) -> list[Answer]:
        """Abstention stays as it is: the guarantee is for the first score."""
        answers = [answer for _, answer, _ in batch]
        risks = np.array([answer.risk for answer in answers])
        unsure = np.flatnonzero(evidence.is_unsure(risks, margin)).tolist()
        rows = self._models.answerer.label([batch[n][0] for n in unsure], judge)
        for n, row in zip(unsure, rows, strict=True):
            if row is None:
                _log.warning("A verdict on question %s could not be read.", answers[n].id)
                continue
            # In bfloat16 another batch may give another greedy answer.
            row = dataclasses.replace(row, answer=answers[n].answer or "")
            measure = evidence.measured(row, self.settings["long_form"])
            score = evidence.refined(np.array(batch[n][2]), np.array(measure), self.evidence_line)
            is_high = row.semantic_entropy > self.entropy_threshold
            risk = evidence.sampled_risks(self.risk_of, self.head.risk_of_score(score), is_high)
            answers[n] = dataclasses.replace(
                answers[n], risk=float(risk), semantic_entropy=row.semantic_entropy
            )
        return answers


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
