"""The worker that checks finished answers against their passages, samples and earlier turns."""

import asyncio
from typing import Any

from jaxsep.data.finished_answers import FinishedAnswer, read_finished
from jaxsep.data.records import Record
from jaxsep.dialogue.history import with_history
from jaxsep.errors import InputError
from jaxsep.evidence.checking import SentenceDetector, check_answers
from jaxsep.semantics.entailment import NliJudge
from jaxsep.semantics.judges import LoadedJudge
from jaxsep.serving.protocol import Refusal
from jaxsep.serving.worker import Job, Worker

Row = dict[str, Any]
# In characters. One worker checks for everyone, and cannot be stopped within an answer.
_LONGEST_ANSWERS, _LONGEST_EVIDENCE = 50_000, 500_000
_ROWS_AT_ONCE = 8


class Checker(Worker[Row]):
    def __init__(
        self,
        judge: LoadedJudge,
        threshold: float,
        seconds: float,
        detector: SentenceDetector | None,
    ):
        super().__init__()
        self._judge, self._threshold, self._detector = judge, threshold, detector
        self._seconds, self._waiting = seconds, list[Job[Row]]()

    async def check(self, row: Row) -> dict[str, Any]:
        """Returns the record that `jaxsep check` would print, with conflicts in the chat added."""
        try:
            async with asyncio.timeout(self._seconds), self.job(row) as job:
                return await job.result()
        except TimeoutError:
            raise Refusal(504, f"The check took over {self._seconds:g} seconds.") from None

    def warm_up(self) -> None:
        if isinstance(self._judge, NliJudge):
            self._judge.warm_up()
        row = {"question": "When?", "answer": "It is 2 km, as of May.", "context": "It is 3 miles."}
        self._records([_read(row)])

    def work(self, arrived: list[Job[Row]]) -> bool:
        waiting = [job for job in self._waiting + arrived if job.is_wanted]
        batch, self._waiting = waiting[:_ROWS_AT_ONCE], waiting[_ROWS_AT_ONCE:]
        self._answer(batch)
        return bool(self._waiting)

    def _answer(self, jobs: list[Job[Row]]) -> None:
        try:
            records = self._records([_read(job.task) for job in jobs])
        except Exception as error:
            if len(jobs) == 1:
                return jobs[0].tell(error)
            for job in jobs:  # alone, so that only the one at fault fails
                self._answer([job])
            return
        for job, record in zip(jobs, records, strict=True):
            job.tell(record)

    def _records(self, answers: list[FinishedAnswer]) -> list[dict[str, Any]]:
        judge, threshold = self._judge.fresh(), self._threshold
        records = list(check_answers(judge, answers, threshold, self._detector))
        return with_history(judge, answers, records, threshold)


def _read(row: Row) -> FinishedAnswer:
    try:
        answer = read_finished(Record("The request", row))
    except InputError as error:
        raise Refusal(400, str(error)) from None
    said = sum(len(reply.text) for reply in (answer.reply, *answer.samples))
    given = sum(map(len, answer.passages)), sum(len(text) for _, text in answer.chat)
    if said > _LONGEST_ANSWERS or max(given) > _LONGEST_EVIDENCE:
        raise Refusal(
            400,
            f"The server checks up to {_LONGEST_ANSWERS:,} characters of answer and samples, "
            f"against up to {_LONGEST_EVIDENCE:,} of passages or chat.",
        )
    return answer
