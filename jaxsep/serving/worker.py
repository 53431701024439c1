"""A thread that owns a model, and works on whatever the server's requests have handed it."""

import abc
import asyncio
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Any

from jaxsep.serving.gate import log_failure
from jaxsep.serving.protocol import Refusal, stopping


class Job[Task]:
    """A task, and the way back to the request that waits for it."""

    def __init__(self, task: Task):
        self.task, self.is_wanted = task, True
        self._loop, self._results = asyncio.get_running_loop(), asyncio.Queue[Any]()

    def tell(self, result: Any) -> None:
        """Any thread may call it."""
        if isinstance(result, Exception) and not isinstance(result, Refusal):
            log_failure("A model", result)
            result = Refusal(500, f"The model failed with a {type(result).__name__}.")
        with contextlib.suppress(RuntimeError):  # the server has stopped
            self._loop.call_soon_threadsafe(self._results.put_nowait, result)

    async def result(self) -> Any:
        """Returns the next thing that the worker tells, or raises it if it is an error."""
        if isinstance(result := await self._results.get(), Exception):
            raise result
        return result


class Worker[Task](abc.ABC):
    def __init__(self) -> None:
        self._jobs = queue.SimpleQueue[Job[Task] | None]()
        self._open, self._has_given_up = set[Job[Task]](), False

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Loads the model, and compiles what requests will need."""

    @abc.abstractmethod
    def work(self, arrived: list[Job[Task]]) -> bool:
        """Works for a moment, with these new jobs. Returns whether any is left unfinished."""

    @contextlib.asynccontextmanager
    async def job(self, task: Task) -> AsyncIterator[Job[Task]]:
        """Hands over a task, which is given up when the block is left."""
        self._open.add(job := Job(task))
        try:
            if self._has_given_up:
                raise stopping()
            self._jobs.put(job)
            yield job
        finally:
            job.is_wanted = False
            self._open.remove(job)

    def give_up(self) -> None:
        """Refuses the jobs that are left, and any later one. Any thread may call it."""
        self._has_given_up = True
        for job in self._open.copy():
            job.tell(stopping())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        (thread := threading.Thread(target=self._run, daemon=True)).start()
        try:
            yield
        finally:
            self._jobs.put(None)
            thread.join()

    def _run(self) -> None:
        is_busy = False
        while True:
            arrived = [] if is_busy else [self._jobs.get()]
            arrived += [self._jobs.get() for _ in range(self._jobs.qsize())]
            if None in arrived:
                return
            is_busy = self.work([job for job in arrived if job and job.is_wanted])
