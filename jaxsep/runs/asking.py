"""From questions to requests for a language model, as a run's settings ask them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from jaxsep.data.prompts import ChatPrompter, Prompter
from jaxsep.data.questions import Question, one_line
from jaxsep.sampling.hosted_model import HostedModel
from jaxsep.sampling.language_model import LanguageModel, Request
from jaxsep.sampling.params import SamplingParams

_MARKS = 32  # more tokens than a template puts around a message


class Job(NamedTuple):
    task: str
    rank: int
    question: Question
    prompter: Prompter | ChatPrompter
    written: str | None = None  # an answer to read, in place of generating

    @property
    def key(self) -> tuple[str, int]:
        return self.task, self.rank

    @property
    def size(self) -> int:
        """At most how many tokens it adds to its template's, since each has a byte or more."""
        context = self.question.context if self.prompter.template.with_context else None
        texts = [*(text for _, text in self.question.chat), context or "", self.written or ""]
        return sum(len(text.encode(errors="replace")) + _MARKS for text in texts)


class Asker(NamedTuple):
    model: LanguageModel | HostedModel
    params: SamplingParams
    by_sentence: bool = False  # then each token's states are kept

    def request(self, job: Job) -> Request:
        question, template = job.question, job.prompter.template
        prompt = job.prompter.prompt(question.chat, question.context, job.written)
        params = dataclasses.replace(self.params, stop=template.stop_strings())
        if template.free_form:  # its limit is generous, and should not keep a long prompt out
            params = self.model.within_context(params, prompt)
        name = f"Question {question.id} of {job.task} ({question.question[:30]!r}...)"
        parts = one_line(question.question), *question.messages
        name = f"With its written answer, q{name[1:]}" if job.written else name
        return Request(
            prompt,
            params,
            keep_states=True,
            name=name,
            seed_parts=parts,
            keep_token_states=self.by_sentence,
        )

    def make_room(self, jobs: Sequence[Job]) -> None:
        """Plans the model's memory for these jobs, and refuses any that will not fit.

        It needs no weights, and tokenizes only the jobs that are large enough to be in doubt.
        For an endpoint it tells how many requests they take.
        """
        if isinstance(model := self.model, HostedModel):
            return model.announce(map(self.request, jobs))
        if not model.is_planned:
            model.plan(model.longest(self.request(max(jobs, key=lambda job: job.size))))
        room: dict[Prompter | ChatPrompter, int] = {}
        for job in jobs:
            if job.prompter not in room:
                bare = job._replace(question=Question(job.question.id, "?"), written=None)
                room[job.prompter] = model.room - model.longest(self.request(bare))
            if job.size > room[job.prompter]:
                model.longest(self.request(job))
