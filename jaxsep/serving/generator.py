"""The worker for a detector: requests join the engine as they arrive, and leave as they end."""

import asyncio
import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxsep.data.questions import Question
from jaxsep.detector.answering import check_contexts
from jaxsep.detector.answers import Answer
from jaxsep.detector.detector import Detector
from jaxsep.detector.watching import Watch
from jaxsep.errors import InputError
from jaxsep.sampling.params import SamplingParams
from jaxsep.sampling.warming import warm_up
from jaxsep.serving.protocol import Refusal
from jaxsep.serving.worker import Job, Worker
from jaxsep.text.statements import read_statements

_CPU_CACHE = 16384  # tokens; its memory is also other programs'


class Asked(NamedTuple):
    question: Question
    choices: list[SamplingParams]  # whose stop strings are added to those of training
    streams: bool


class Progress(NamedTuple):
    """One choice, as far as it has come. The counts are of tokens."""

    index: int  # type: ignore[assignment]
    answer: Answer
    is_done: bool = False
    prompt: int = 0
    drawn: int = 0
    length: int = 0  # of the answer, without any reasoning
    reasoning: str | None = None


class Generator(Worker[Asked]):
    """A job is told None once it is accepted, and then its choices' `Progress`."""

    def __init__(self, detector: Detector, cache_tokens: int | None, most_requests: int):
        super().__init__()
        self._detector, self._answerer = detector, detector.answerer
        self._cache_tokens, self._most_requests = cache_tokens, most_requests
        self._watches: dict[Watch, tuple[Job[Asked], int]] = {}

    def warm_up(self) -> None:
        model, usual = self._answerer.model, _CPU_CACHE if jax.default_backend() == "cpu" else None
        model.fix_cache(self._cache_tokens or usual)
        warm_up(model.load(), self._most_requests)
        read_statements("It was 2 km, on 3 May.", "")  # which loads the tables of units and months
        context = "So it is said." if self._detector.prompt.with_context else None
        list(itertools.islice(self._detector.watch(Question("1", "Why?", (), context)), 20))

    async def prepare(self, stops: Sequence[str]) -> None:
        """Does away from the engine's thread what would hold up every other request."""
        if stops:
            usual = self._detector.prompt.stop_strings()
            try:
                await asyncio.to_thread(self._answerer.model.prepare_stops, (*usual, *stops))
            except InputError as error:
                raise Refusal(400, str(error), "stop") from None

    def work(self, arrived: list[Job[Asked]]) -> bool:
        for job in arrived:
            self._start(job)
        model = self._answerer.model
        for watch in [watch for watch, (job, _) in self._watches.items() if not job.is_wanted]:
            model.cancel(watch.generation)
            del self._watches[watch]
        try:
            advanced = set(model.step())
        except Exception as error:  # the engine has dropped all that it had
            for job in {job for job, _ in self._watches.values()}:
                job.tell(error)
            self._watches.clear()
            return False
        for watch in [x for x in self._watches if x.generation.is_done or x.generation in advanced]:
            self._report(watch)
        return bool(self._watches)

    def _start(self, job: Job[Asked]) -> None:
        question, answerer = job.task.question, self._answerer
        try:
            check_contexts(answerer.settings, [question])
            for index, params in enumerate(job.task.choices):
                request = answerer.request(question, params)
                params = dataclasses.replace(params, stop=(*request.params.stop, *params.stop))
                params = answerer.model.within_context(params, request.prompt)  # type: ignore[arg-type]
                request = dataclasses.replace(request, params=params, name="The request")
                self._watches[Watch(self._detector, answerer, question, request)] = job, index
            job.tell(None)
        except InputError as error:
            job.tell(Refusal(400, str(error)))
        except Exception as error:
            job.tell(error)

    def _report(self, watch: Watch) -> None:
        (job, index), generation = self._watches[watch], watch.generation
        try:
            if generation.is_done:
                del self._watches[watch]
                own, decode = generation.answers[0], self._answerer.model.tokenizer.decode
                counts = len(generation.request.prompt), len(own.reasoning) + len(own.tokens)
                reasoning = decode(own.reasoning) if own.reasoning else None
                job.tell(
                    Progress(index, watch.finished(), True, *counts, len(own.tokens), reasoning)
                )
            elif job.task.streams and (news := watch.news()):
                job.tell(Progress(index, news))
        except Exception as error:
            job.tell(error)
