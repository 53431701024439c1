"""One answer as it grows, with a risk for each sentence as soon as that has ended."""

import dataclasses
from collections.abc import Sequence

import regex

from jaxsep.data.questions import Question
from jaxsep.detector.answering import Answerer
from jaxsep.detector.answers import Answer, Scores, assess
from jaxsep.detector.stored import Parts
from jaxsep.sampling.language_model import Request, Response
from jaxsep.text.answers import Reply, reasoning_blanked
from jaxsep.text.sentences import split_sentences

# Each character of a script without spaces is a word.
_LAST_WORD = regex.compile(r"(?r)\s*[^\s\u0e00-\U0003ffff]*\Z")


class Watch:
    """Submits a request to the model. Whoever steps the model then asks how far it has come."""

    def __init__(self, parts: Parts, answerer: Answerer, question: Question, request: Request):
        self._parts, self._answerer, self._question = parts, answerer, question
        self._stops, self._last_start = request.params.stop, 0
        self._so_far = Answer(question.id, question.question, "", None, parts.risk_of)
        self.generation = answerer.model.submit(request)

    def news(self) -> Answer | None:
        """Returns the whole words so far, with the sentences that have ended, if any are new."""
        if not self.generation.answers[0].is_growing:  # its last token may yet have to be fed
            return None
        response, before = self._answerer.model.response(self.generation), self._so_far
        words, so_far = _settled(reasoning_blanked(response.text), self._stops), before
        if begun := split_sentences(words[self._last_start :])[1:]:
            self._last_start += begun[-1].start
            answer = self._assessed(response._replace(replies=[Reply(response.text[: len(words)])]))
            marks = {"sentences": answer.sentences[:-1], "unfamiliar": answer.unfamiliar}
            so_far = dataclasses.replace(so_far, **marks)  # type: ignore[arg-type]
        elif not words.lstrip().startswith(before.answer or ""):
            so_far = dataclasses.replace(so_far, sentences=[])
        self._so_far = dataclasses.replace(so_far, answer=words.lstrip())
        return None if self._so_far.answer == before.answer else self._so_far

    def finished(self) -> Answer:
        return self._assessed(self._answerer.model.response(self.generation))

    def _assessed(self, response: Response) -> Answer:
        reading = self._answerer.reading(self._question, response)
        return assess(self._parts, self._question, reading, Scores.of(self._parts, reading))


def _settled(text: str, stops: Sequence[str]) -> str:
    """Returns a growing text without what may yet change: half a character, word or stop string."""
    text = text.rstrip("\ufffd")
    begun = (stop[:n].rstrip() for stop in stops for n in range(len(stop)))
    held = max((len(x) for x in begun if text.endswith(x)), default=0)
    return text[: min(_LAST_WORD.search(text).start(), len(text) - held)].rstrip()
