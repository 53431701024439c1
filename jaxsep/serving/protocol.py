"""OpenAI's forms on the wire: errors, JSON bodies and server-sent events."""

import contextlib
import json
from collections.abc import AsyncGenerator, Mapping
from typing import Any

import pydantic
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

DONE = b"data: [DONE]\n\n"
_STREAM_HEADERS = {"content-type": "text/event-stream", "cache-control": "no-cache"}
_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Refusal(Exception):
    """An error for the client. Its message is never logged, so it may quote the request."""

    def __init__(
        self, status: int, message: str, param: str | None = None, code: str | None = None
    ):
        super().__init__(message)
        kind = "server_error" if status >= 500 else _KINDS.get(status, "invalid_request_error")
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}

    def response(self) -> Response:
        retry = {"retry-after": "1"} if self.status in (429, 503) else {}
        return json_response(self.body, self.status, retry)


def stopping() -> Refusal:
    return Refusal(503, "The server is stopping.")


class EventStream(Response):
    """Server-sent events. A refusal on the way ends them with an error, as OpenAI's streams do.

    Args:
        held: What the events come from. It is let go however the stream ends.
    """

    def __init__(
        self,
        events: AsyncGenerator[bytes],
        held: contextlib.AsyncExitStack,
        headers: Mapping[str, str] = _STREAM_HEADERS,
    ):
        self._events, self._held = events, held
        self.status_code = 200
        self.init_headers(headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        last = b""
        async with self._held, contextlib.aclosing(self._events):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            try:
                async for part in self._events:
                    await send({"type": "http.response.body", "body": part, "more_body": True})
            except Refusal as refusal:
                last = event(refusal.body)
        await send({"type": "http.response.body", "body": last})


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body), status, headers, "application/json")


def event(data: Any) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def parsed(content: bytes) -> dict[str, Any] | None:
    """Returns a JSON object, or None for anything else."""
    try:
        found = json.loads(content)
    except ValueError, RecursionError:
        return None
    return found if isinstance(found, dict) else None


async def body_of(request: Request) -> dict[str, Any]:
    if (body := parsed(await request.body())) is None:
        raise Refusal(400, "Expected the body as a JSON object.")
    return body


def validated[Model: pydantic.BaseModel](model: type[Model], body: Any, *within: str) -> Model:
    """Returns a body as its model, or refuses it by the first field that is wrong."""
    try:
        return model.model_validate(body)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        param = ".".join(map(str, [*within, *first["loc"]]))[:100]
        if first["type"] == "extra_forbidden":
            message = f"This server does not support {param}."
            raise Refusal(400, message, param, "unsupported_parameter") from None
        raise Refusal(400, f"{param} cannot be used: {first['msg']}.", param) from None
