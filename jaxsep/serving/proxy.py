"""Chat completions from another server, passed through, with the sentence check added."""

import asyncio
import collections
import contextlib
import json
import os
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from typing import Annotated, Any

import httpx2
import pydantic
from starlette.requests import Request
from starlette.responses import Response

from jaxsep.data.completions import message_text
from jaxsep.sampling.endpoint import CONNECT_SECONDS, Endpoint
from jaxsep.serving import protocol
from jaxsep.serving.checker import Checker
from jaxsep.serving.protocol import Refusal

# These describe one connection or one encoding, or are for this server alone.
_NOT_PASSED = re.compile(
    r"host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|proxy-.*|date|server"
    r"|accept-encoding|content-(?:length|encoding)|(?:set-)?cookie|authorization"
)
_EVENT_END = re.compile(rb"(?<=\n\n)|(?<=\r\n\r\n)")
_FOR_THE_ANSWER_ALONE = ("stream", "stream_options", "n", "seed", "logprobs", "top_logprobs")
_IN_EVERY_CHUNK = ("id", "object", "created", "model", "system_fingerprint", "usage")
_ADDED = ("risk", "flagged", "sentences", "checked_against", "reason")


class Extras(pydantic.BaseModel, extra="forbid", strict=True):
    samples: Annotated[int, pydantic.Field(ge=0, le=20)] = 0
    context: str | list[str] | None = None


class Proxy:
    """Stands in front of one upstream, whose address no request can change.

    Args:
        passes_keys: Whether a client's key is meant for the upstream, and not for this server.
    """

    def __init__(self, upstream: Endpoint, checker: Checker, seconds: float, passes_keys: bool):
        self._upstream, self._checker, self._passes_keys = upstream, checker, passes_keys
        self._key = upstream.key() if os.environ.get(upstream.key_variable) else ""
        self.client = httpx2.AsyncClient(
            base_url=upstream.url,
            timeout=httpx2.Timeout(seconds, connect=CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        )

    async def models(self, request: Request) -> Response:
        with _failures_refused():
            return self._passed(await self.client.get("models", headers=self._headers(request)))

    async def complete(self, request: Request) -> Response:
        body, content = await protocol.body_of(request), await request.body()
        extras = Extras()
        if "jaxsep" in body:
            extras = protocol.validated(Extras, body.pop("jaxsep") or {}, "jaxsep")
            content = json.dumps(body).encode()
        exchange = _Exchange(self.client, self._checker, self._headers(request), body, extras)
        async with contextlib.AsyncExitStack() as stack:
            with _failures_refused():
                reply = await stack.enter_async_context(exchange.start(content))
                if reply.is_success and "event-stream" in reply.headers.get("content-type", ""):
                    headers = _passed_headers(reply.headers)
                    return protocol.EventStream(
                        exchange.events(reply, self._without_key), stack.pop_all(), headers
                    )
                await reply.aread()
        whole = protocol.parsed(reply.content) if reply.is_success else None
        if not (whole and (choices := _choices(whole))):
            return self._passed(reply)
        risks = await exchange.risks([_text(choice.get("message")) for choice in choices])
        for choice, own in zip(choices, risks, strict=True):
            choice["jaxsep"] = own
        return protocol.json_response(whole, reply.status_code, _passed_headers(reply.headers))

    def _headers(self, request: Request) -> dict[str, str]:
        own = request.headers.get("authorization") if self._passes_keys else None
        key = f"Bearer {self._key}" if self._key else own
        return _passed_headers(request.headers) | ({"authorization": key} if key else {})

    def _passed(self, reply: httpx2.Response) -> Response:
        content = self._without_key(reply.content) if reply.is_error else reply.content
        if self._key and reply.status_code == 401:  # such a reply may quote a part of the key
            content = self._upstream.without_key(content.decode("latin-1")).encode("latin-1")
        return Response(content, reply.status_code, _passed_headers(reply.headers))

    def _without_key(self, error: bytes) -> bytes:
        """The client must not learn the server's key from an upstream's complaint."""
        return error.replace(self._key.encode(), b"[key]") if self._key else error


class _Exchange:
    """One request's dealings with the upstream and the checker."""

    def __init__(
        self,
        client: httpx2.AsyncClient,
        checker: Checker,
        headers: dict[str, str],
        body: dict[str, Any],
        extras: Extras,
    ):
        self._client, self._checker, self._headers = client, checker, headers
        self._body, self._extras = body, extras

    def start(self, content: bytes) -> contextlib.AbstractAsyncContextManager[httpx2.Response]:
        return self._client.stream(
            "POST", "chat/completions", content=content, headers=self._headers
        )

    async def events(
        self, reply: httpx2.Response, cleaned: Callable[[bytes], bytes]
    ) -> AsyncGenerator[bytes]:
        """Passes each event on as it comes, and adds the risks before the usage and the end."""
        texts, head = collections.defaultdict[Any, list[str]](list), dict[str, Any]()
        last, has_failed = b"", False
        async for raw in _events(reply):
            data = b"\n".join(x[5:] for x in raw.splitlines() if x.startswith(b"data:")).strip()
            if data == b"[DONE]":
                last += raw
                break
            chunk = protocol.parsed(data) or {}
            if chunk.get("usage") and not chunk.get("choices"):  # clients expect it to come last
                last += raw
                continue
            has_failed |= bool(chunk.get("error")) or raw.startswith((b"error:", b"event: error"))
            yield last + (cleaned(raw) if has_failed else raw)
            last = b""
            head |= {name: chunk[name] for name in _IN_EVERY_CHUNK if name in chunk}
            for choice in _choices(chunk):
                texts[choice.get("index", 0)].append(_text(choice.get("delta")))
        if texts and not has_failed:
            risks = await self.risks(["".join(own) for own in texts.values()])
            for index, own in zip(texts, risks, strict=True):
                choice = {"index": index, "delta": {}, "finish_reason": None, "jaxsep": own}
                yield protocol.event(head | {"choices": [choice]})
        yield last

    async def risks(self, answers: list[str]) -> list[dict[str, Any]]:
        """Returns what to add to each answer's choice. No failure here may cost the answer."""
        try:
            samples = await self._samples() if any(answers) else []
        except Refusal as refusal:
            return [_unchecked(f"Sampling failed. {refusal}")] * len(answers)
        return await asyncio.gather(*(self._risk(answer, samples) for answer in answers))

    async def _risk(self, answer: str, samples: list[Any]) -> dict[str, Any]:
        if not answer.strip():
            return _unchecked("The reply has no text.")
        messages = self._body.get("messages")
        said = {"role": "assistant", "content": answer}
        row = {"messages": [*(messages if isinstance(messages, list) else ()), said]}
        try:
            found = await self._checker.check(
                row | {"context": self._extras.context, "samples": samples or None}
            )
        except Refusal as refusal:
            return _unchecked(f"The check failed. {refusal}")
        return {name: found[name] for name in _ADDED}

    async def _samples(self) -> list[Any]:
        """Asks for all at once, and then singly for any that the upstream did not give."""
        wanted, found = self._extras.samples, list[Any]()
        if wanted > 1:
            with contextlib.suppress(Refusal):
                found = await self._draw(n=wanted)
        singles = (self._draw() for _ in range(wanted - len(found)))
        for more in await asyncio.gather(*singles, return_exceptions=True):
            if isinstance(more, BaseException):
                raise more
            found += more
        return found[:wanted]

    async def _draw(self, **count: int) -> list[Any]:
        body = {name: x for name, x in self._body.items() if name not in _FOR_THE_ANSWER_ALONE}
        with _failures_refused():
            async with self.start(json.dumps(body | {"temperature": 1} | count).encode()) as reply:
                found = _choices(protocol.parsed(await reply.aread()) or {})
        if not (reply.is_success and found):
            raise Refusal(502, f"The upstream gave status {reply.status_code} and no choice.")
        return found


async def _events(reply: httpx2.Response) -> AsyncGenerator[bytes]:
    rest = b""
    with _failures_refused():
        async for part in reply.aiter_bytes():
            *whole, rest = _EVENT_END.split(rest + part)
            for event in whole:
                yield event
    if rest.strip():
        yield rest + b"\n\n"


@contextlib.contextmanager
def _failures_refused() -> Iterator[None]:
    try:
        yield
    except httpx2.TimeoutException:
        raise Refusal(504, "The upstream did not reply in time.") from None
    except httpx2.HTTPError as error:
        raise Refusal(502, f"The upstream failed with a {type(error).__name__}.") from None


def _passed_headers(headers: Mapping[str, str]) -> dict[str, str]:
    passed = {name.lower(): x for name, x in headers.items() if x.isascii()}
    return {name: x for name, x in passed.items() if not _NOT_PASSED.fullmatch(name)}


def _choices(completion: dict[str, Any]) -> list[dict[str, Any]]:
    choices = completion.get("choices")
    return [x for x in choices if isinstance(x, dict)] if isinstance(choices, list) else []


def _text(message: Any) -> str:
    text = message_text(message.get("content")) if isinstance(message, dict) else None
    return text if isinstance(text, str) else ""


def _unchecked(reason: str) -> dict[str, Any]:
    return {
        "risk": None,
        "flagged": False,
        "sentences": [],
        "checked_against": [],
        "reason": reason,
    }
