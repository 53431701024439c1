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

from jaxsep.data.questions import Question, digest
from jaxsep.data.readers import as_questions
from jaxsep.detector import abstention, calibration, evidence, stored
from jaxsep.detector.answering import Answerer, Reading
from jaxsep.detector.kept_answers import KeptAnswer, read_answers, write_answers
from jaxsep.errors import InputError
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.runs.manifest import Settings, model_label
from jaxsep.sampling.language_model import LanguageModel
from jaxsep.semantics import judges
from jaxsep.semantics.entailment import Judge
from jaxsep.semantics.grading import grade_reply
from jaxsep.semantics.verdicts import LlmJudge
from jaxsep.text.answers import Reply, without_reasoning

Questions = Iterable[str | Mapping[str, Any] | Sequence[Mapping[str, Any]] | Question]
_CASCADE_BATCH = 256
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Answer:
    id: str
    question: str
    answer: str | None  # None before generating, and if the reply ended before any answer
    risk: float | None  # None for a missing answer, and for a written one that is empty
    risk_of: str  # "wrong" or "high_entropy"
    abstain: bool | None = None  # None where no guarantee applies
    semantic_entropy: float | None = None  # where a cascade measured it
    correct: bool | None = None  # None without references
    truncated: bool = False  # a limit cut the reply
    refused: bool = False  # the reply declines to answer


class _Models:
    """Opened on first use, so that a head can be read without its model."""

    def __init__(
        self, parts: stored.Parts, name: str | None, dtype: str | None, mesh: tuple[int, int] | None
    ):
        self.parts, self.name, self.dtype, self.mesh = parts, name, dtype, mesh
        self.kept_answers: dict[str, KeptAnswer] = {}  # from calibrating

    @functools.cached_property
    def answerer(self) -> Answerer:
        parts = self.parts
        checkpoint = _as_in_training(self.name or parts.model["name"], parts.model)
        settings = dataclasses.replace(
            Settings(**parts.settings),
            prompt=parts.prompt,
            dtype=self.dtype or parts.settings["dtype"],
        )
        model = LanguageModel(
            checkpoint, settings.dtype, mesh=self.mesh, taps=[parts.tap], layers=parts.layers
        )
        return Answerer(model, settings)

    @functools.cached_property
    def judge(self) -> judges.LoadedJudge:
        if "url" in (nli := self.parts.nli):  # a folder alone must never make text leave
            raise InputError(
                f"The detector's entailment came from {nli['name']} at an endpoint. For a cascade, "
                "name the judge with --nli and --nli_url, or pass nli=load_judge(...)."
            )
        model = self.answerer.model
        source = judges.source_of(_as_in_training(nli["name"], nli), model)
        plan = model.make_room_for(source.bytes)
        return source.load(model.dtype, plan.team, plan.judge_allowance)


def _as_in_training(name: str, identity: dict[str, str]) -> Checkpoint:
    if (checkpoint := Checkpoint.pinned(name, identity)).revision != identity["revision"]:
        raise InputError(
            f"The detector reads {model_label(identity)}, and means nothing for "
            f"{model_label(checkpoint.identity)}. Train one for that model."
        )
    return checkpoint


@dataclasses.dataclass(frozen=True, eq=False)
class Detector(stored.Parts):
    """Answers questions, and gives each answer a risk.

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
        """Yields a scored answer for each question, in input order."""
        asked = as_questions(questions)
        _check_mode(len(asked), answers, before, cascade)
        if not asked:
            return
        answerer, generates = self._models.answerer, answers is None and not before
        answerer.check_contexts(asked)
        if cascade is not None and nli:
            answerer.model.make_room_for(lambda *_: nli.device_bytes)
        judge = None if cascade is None else (nli or self._models.judge).fresh()
        written = [None] * len(asked) if answers is None else list(map(self._said, answers))
        readings = answerer.generate(asked) if generates else answerer.read(asked, written)
        if answers is not None:  # the reply as it was written shows whether it was cut
            readings = (x._replace(reply=Reply(y)) for x, y in zip(readings, answers, strict=True))
        found = (self._assessed(*pair, generates) for pair in zip(asked, readings, strict=True))
        if cascade is None or judge is None:
            yield from (answer for _, answer, _ in found)
            return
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
        answers_file: str | None = None,
    ) -> "Detector":
        """A detector whose risk is of a wrong answer, from new questions with references.

        With `max_error` it also abstains, under a guarantee, or this raises that none is possible.
        `judge` grades in place of the detector's grader. After a failure the answers are kept for
        the next call, and also in `answers_file` if that is given.
        """
        if max_error is not None:
            abstention.check_promise(max_error, confidence)
        if not (judge or self._models.answerer.settings.is_graded):
            raise InputError("This detector grades by token F1, so its long answers need a judge.")
        asked = self._held_out(as_questions(questions))
        answers = self._answers_to(asked, progress, answers_file)
        try:
            return self._calibrated(asked, answers, max_error, confidence, judge)
        except InputError as error:
            if answers_file is None:
                raise
            write_answers(answers_file, self._models.kept_answers)
            raise InputError(
                f"{error} The answers are kept in {answers_file}, for the next try."
            ) from error

    def _answers_to(
        self, asked: Sequence[Question], progress: bool, answers_file: str | None
    ) -> list[KeptAnswer]:
        """Generates only those that this detector has not answered before."""
        answerer, kept = self._models.answerer, self._models.kept_answers
        answerer.check_contexts(asked)
        kept.update(read_answers(answers_file) if answers_file else {})
        weights = [np.ravel(head.weights).tolist() for head in (self.head, self.early_head)]
        own = digest(weights, self.model["revision"], answerer.settings.dtype).hex()
        keys = [digest(own, *x.parts).hex() for x in asked]
        if new := {key: x for key, x in zip(keys, asked, strict=True) if key not in kept}:
            found = answerer.generate(list(new.values()))
            bar = tqdm(found, "Answering", len(new), unit="question", disable=not progress)
            for (key, question), x in zip(new.items(), bar, strict=True):
                (text, truncated, _), scores = x.reply, (self._late(x)[0], self._early(x)[0])
                kept[key] = KeptAnswer(question.question, text, truncated, *scores)
        return [kept[key] for key in keys]

    def _calibrated(
        self,
        asked: Sequence[Question],
        answers: Sequence[KeptAnswer],
        max_error: float | None,
        confidence: float,
        judge: LlmJudge | None,
    ) -> "Detector":
        pairs = list(zip(asked, answers, strict=True))
        if judge:
            grades = judge.grade([(x.question, x.answers, kept.answer) for x, kept in pairs])
        else:
            grades = [self._grade(x, Reply(kept.answer, kept.truncated)) for x, kept in pairs]
        if unread := grades.count(None):  # leaving them out could hide errors
            _log.warning("%d grades could not be read, and count as wrong.", unread)
        wrong = np.array([not x for x in grades])
        late, early = np.array([(x.score, x.early_score) for x in answers]).T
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
        if (reply := reading.reply) is None:
            score, risk = self._early(reading)
            return question, Answer(question.id, question.question, None, risk, self.risk_of), score
        score, risk = self._late(reading)
        is_missing = self.settings["grader"] != "f1" and reply.answer is None
        text = None if is_missing else self._said(reply.text)
        is_unsafe = self.guarantee and (is_missing or score > self.guarantee.threshold)
        answer = Answer(
            question.id,
            question.question,
            text,
            risk=None if is_missing or (text == "" and not is_own) else risk,
            risk_of=self.risk_of,
            abstain=bool(is_unsafe) if self.guarantee and is_own else None,
            correct=self._grade(question, reply),
            truncated=reply.is_cut,
            refused=reply.is_refusal(question.question),
        )
        return question, answer, score

    def _said(self, text: str) -> str:
        """The papers' rules take a reply whole, with any reasoning in it."""
        return text.strip() if self.settings["grader"] == "f1" else without_reasoning(text)

    def _grade(self, question: Question, reply: Reply) -> bool | None:
        settings = self._models.answerer.settings
        grade = grade_reply(settings.grader, reply, question.answers, question.question)
        return grade if settings.is_graded else None

    def _cascaded(
        self, batch: Sequence[tuple[Question, Answer, float]], margin: float, judge: Judge
    ) -> list[Answer]:
        """Abstention stays as it is: the guarantee is for the first score."""
        answers = [answer for _, answer, _ in batch]
        risks = np.array([answer.risk for answer in answers], float)  # NaN is never unsure
        unsure = np.flatnonzero(evidence.is_unsure(risks, margin)).tolist()
        rows = self._models.answerer.label([batch[n][0] for n in unsure], judge)
        for n, row in zip(unsure, rows, strict=True):
            if row is None:
                _log.warning("A verdict on question %s could not be read.", answers[n].id)
                continue
            # In bfloat16 another batch may give another greedy answer.
            row = dataclasses.replace(row, answer=answers[n].answer or "")
            measure = evidence.measured(row, self.settings)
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
