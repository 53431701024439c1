"""A hosted model at work for its detector: answers, and only as many samples as settle them."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxsep.data.questions import Question
from jaxsep.detector.answering import TASK, Sampled
from jaxsep.detector.stopping import StoppingRule, features_of
from jaxsep.errors import InputError
from jaxsep.runs.asking import Job
from jaxsep.runs.labeller import Labeller
from jaxsep.runs.manifest import Settings
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.semantics.judges import LoadedJudge
from jaxsep.text.answers import Reply

_QUESTIONS_AT_ONCE = 128
_log = logging.getLogger(__name__)


class Sampler:
    def __init__(
        self,
        model: HostedModel,
        settings: Settings,
        rule: StoppingRule,
        judge: Callable[[], LoadedJudge],
    ):
        self.model, self.settings, self._rule, self._judge = model, settings, rule, judge

    def generate(self, questions: Sequence[Question]) -> Iterator[Sampled]:
        """Yields in input order. A round pays only for its new samples, since the rest are kept."""
        count, most = len(questions), (len(self._rule.counts), self.settings.num_samples)
        message = "This takes up to %s requests, or %s if the server gives one sample at a time."
        _log.info(message, *(f"{count * (1 + x):,}" for x in most))
        prompter = self.model.prompter(self.settings.prompt)
        jobs = (Job(TASK, n, question, prompter) for n, question in enumerate(questions))
        for batch in itertools.batched(jobs, _QUESTIONS_AT_ONCE, strict=False):
            found: dict[int, Sampled] = {}
            for number in range(len(self._rule.counts)):
                found |= self._round(number, [job for job in batch if job.rank not in found])
            yield from (found[job.rank] for job in batch)

    def _round(self, number: int, jobs: Sequence[Job]) -> Iterator[tuple[int, Sampled]]:
        """Yields the questions that this round settles."""
        settings = dataclasses.replace(self.settings, num_samples=int(self._rule.counts[number]))
        for entry in Labeller(self.model, settings).label(self._judge().fresh(), jobs):
            if entry.is_declined:
                yield entry.key[1], Sampled(Reply("", refused=True), math.inf, None, 0)
                continue
            if (row := entry.row) is None:
                raise InputError(f"A verdict on question {entry.key[1] + 1} could not be read.")
            features = np.array([features_of(row, vars(settings))])
            (score,), (is_settled,) = self._rule.after(number, features)
            if is_settled:
                yield (
                    row.rank,
                    Sampled(row.replies[0], float(score), row.semantic_entropy, len(row.samples)),
                )
