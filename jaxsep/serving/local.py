"""Chat completions from a detector's own model."""

import contextlib
import time
import uuid
from collections.abc import AsyncGenerator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from jaxsep.detector.answers import Answer
from jaxsep.detector.detector import Detector
from jaxsep.serving import protocol
from jaxsep.serving.chat_request import ChatRequest
from jaxsep.serving.generator import Asked, Generator, Progress
from jaxsep.serving.protocol import Refusal
from jaxsep.serving.worker import Job

_WITHHELD = "The answer is withheld, since it cannot be trusted."


class LocalChats:
    def __init__(self, detector: Detector, generator: Generator, most_tokens: int):
        self._detector, self._generator, self._most_tokens = detector, generator, most_tokens
        self._created = int(time.time())

    async def models(self, request: Request) -> Response:
        model = {"id": self._detector.model["name"], "object": "model", "owned_by": "jaxsep"}
        return protocol.json_response(
            {"object": "list", "data": [model | {"created": self._created}]}
        )

    async def complete(self, request: Request) -> Response:
        chat = protocol.validated(ChatRequest, await protocol.body_of(request))
        completion = _Completion(self._detector, chat)
        choices = chat.choices(self._detector, self._most_tokens)
        await self._generator.prepare(choices[0].stop)
        # An answer that may yet be withheld cannot be shown as it grows.
        asked = Asked(completion.question, choices, chat.stream and chat.jaxsep.abstain is False)
        async with contextlib.AsyncExitStack() as stack:
            job = await stack.enter_async_context(self._generator.job(asked))
            await job.result()
            if chat.stream:
                return protocol.EventStream(completion.events(job), stack.pop_all())
            return protocol.json_response(completion.whole([await job.result() for _ in choices]))


class _Completion:
    """The reply to one request."""

    def __init__(self, detector: Detector, chat: ChatRequest):
        self._detector, self._chat, self.question = detector, chat, chat.question(detector)
        self._untrained = chat.untrained(detector, self.question)
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": detector.model["name"],
        }
        if chat.jaxsep.abstain is True and (self._untrained or not detector.guarantee):
            cause = (
                "holds only without " + ", ".join(self._untrained)
                if detector.guarantee
                else "is missing"
            )
            message = f"The detector's guarantee {cause}. Give abstain as a risk, such as 0.5."
            raise Refusal(400, message, "jaxsep.abstain")

    def whole(self, done: list[Progress]) -> dict[str, Any]:
        choices = []
        for own in sorted(done, key=lambda x: x.index):
            text, ending = self._ending(own)
            message = {"role": "assistant", "content": None, "refusal": None} | text
            choices.append({"index": own.index, "message": message, "logprobs": None} | ending)
        return self._head | {"object": "chat.completion", "choices": choices, "usage": _usage(done)}

    async def events(self, job: Job[Asked]) -> AsyncGenerator[bytes]:
        streams, done = [_ChoiceStream() for _ in range(self._chat.n)], list[Progress]()
        for index in range(len(streams)):
            yield self._chunk(index, {"delta": {"role": "assistant", "content": ""}})
        while len(done) < len(streams):
            own: Progress = await job.result()
            text, ending = self._ending(own) if own.is_done else ({"content": None}, {})
            parts = streams[own.index].parts(own.answer) if "content" in text else []
            if own.is_done:
                done.append(own)
                ending["jaxsep"]["sentences"] = streams[own.index].sentences
                parts.append({"delta": {x: text[x] for x in text.keys() - {"content"}}} | ending)
            yield b"".join(self._chunk(own.index, part) for part in parts)
        if self._chat.stream_options.include_usage:
            usage = {"object": "chat.completion.chunk", "choices": [], "usage": _usage(done)}
            yield protocol.event(self._head | usage)
        yield protocol.DONE

    def _chunk(self, index: int, part: dict[str, Any]) -> bytes:
        choice = {"index": index, "delta": {}, "finish_reason": None} | part
        return protocol.event(self._head | {"object": "chat.completion.chunk", "choices": [choice]})

    def _ending(self, own: Progress) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the texts of a finished choice's message, and its other fields."""
        answer, wish = own.answer, self._chat.jaxsep.abstain
        usual = self._detector.run_settings.max_new_tokens
        has_other_length = own.length > usual or (answer.truncated and own.length < usual)
        untrained = self._untrained + ["max_tokens"] * has_other_length
        if isinstance(wish, bool):
            abstains = wish and bool(answer.abstain or untrained)
        else:
            abstains = bool(answer.risk is None or answer.unfamiliar or answer.risk > wish)
        risks = {
            "risk": answer.risk,
            "risk_of": answer.risk_of,
            "sentences": [] if abstains else answer.sentences,
            "unfamiliar": answer.unfamiliar,
            "untrained": untrained,
            "abstained": abstains,
        }
        text = {"content": answer.answer or ""}
        text |= {"reasoning_content": own.reasoning} if own.reasoning else {}
        reason = "length" if answer.truncated else "stop"
        return {"refusal": _WITHHELD} if abstains else text, {
            "finish_reason": reason,
            "jaxsep": risks,
        }


class _ChoiceStream:
    """What has been sent of one choice. A sentence's risk goes right after its last word."""

    def __init__(self) -> None:
        self.sentences: list[dict[str, Any]] = []
        self._sent, self._before, self._scored = "", 0, 0

    def parts(self, answer: Answer) -> list[dict[str, Any]]:
        text, parts = answer.answer or "", list[dict[str, Any]]()
        if not text.startswith(self._sent):  # what was sent has turned out to be reasoning
            parts.append({"delta": {"content": "\n"}})
            self._sent, self._before, self._scored = "", self._before + len(self._sent) + 1, 0
        for sentence in (x for x in answer.sentences if x["end"] > self._scored):
            parts += self._up_to(text, sentence["end"])
            self._scored = sentence["end"]
            moved = sentence | {end: sentence[end] + self._before for end in ("start", "end")}
            self.sentences.append(moved)
            parts.append({"jaxsep": {"sentence": moved}})
        return parts + self._up_to(text, len(text))

    def _up_to(self, text: str, end: int) -> list[dict[str, Any]]:
        self._sent += (new := text[len(self._sent) : end])
        return [{"delta": {"content": new}}] if new else []


def _usage(done: list[Progress]) -> dict[str, int]:
    prompt, drawn = done[0].prompt, sum(own.drawn for own in done)
    return {"prompt_tokens": prompt, "completion_tokens": drawn, "total_tokens": prompt + drawn}
