"""What every request passes first: the key, the limits, the metrics, and a watch on its client."""

import asyncio
import hmac
import ipaddress
import logging
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

import prometheus_client as prometheus
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jaxsep.serving.protocol import Refusal, json_response, stopping

CHAT, MODELS, CHECK = "/v1/chat/completions", "/v1/models", "/v1/check"
_CLIENT_SECONDS = 30  # to send its body, or to take the next part of a reply
_CLIENT_LEFT = 499  # as nginx counts it
_log = logging.getLogger(__name__)


class Limits(NamedTuple):
    body_bytes: int
    requests: int  # that are running or waiting


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def log_failure(what: str, error: BaseException) -> None:
    """Logs where an error came from, without its message, which may hold a user's text."""
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in frames)
    _log.error("%s failed with a %s%s.", what, type(error).__name__, place)


class Gate:
    """An ASGI application around another, which it hands each request with its whole body."""

    def __init__(self, app: ASGIApp, key: str, limits: Limits, is_ready: Callable[[], bool]):
        self._app, self._key, self._limits, self._is_ready = app, key, limits, is_ready
        self._running, self._registry = 0, prometheus.CollectorRegistry()
        named = {"namespace": "jaxsep", "registry": self._registry}
        prometheus.ProcessCollector(registry=self._registry)
        running = prometheus.Gauge("requests_running", "Requests running or waiting.", **named)  # type: ignore[arg-type]
        running.set_function(lambda: self._running)
        self._ended = prometheus.Counter("requests", "Requests ended.", ["path", "status"], **named)  # type: ignore[arg-type]
        self._seconds = prometheus.Histogram("request_seconds", "Their time.", ["path"], **named)  # type: ignore[arg-type]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 0

        async def sending(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            try:
                async with asyncio.timeout(_CLIENT_SECONDS):
                    await send(message)
            except TimeoutError:
                raise ClientDisconnect from None

        try:
            await self._handle(Request(scope, receive), sending)
        except ClientDisconnect:
            status = _CLIENT_LEFT
        except asyncio.CancelledError:  # the time for draining is over
            if not status:
                await stopping().response()(scope, receive, sending)
            raise
        except Exception as error:
            if not isinstance(error, Refusal):
                log_failure("A request", error)
                error = Refusal(500, "The server failed on this request.")
            if not status:
                await error.response()(scope, receive, sending)
        path = scope["path"] if scope["path"] in (CHAT, MODELS, CHECK) else "other"
        self._ended.labels(path, status).inc()
        self._seconds.labels(path).observe(time.perf_counter() - start)

    async def _handle(self, request: Request, send: Send) -> None:
        if response := self._own_page(request):
            return await response(request.scope, request.receive, send)
        if not self._is_ready():
            raise Refusal(503, "The server is still starting.")
        if self._running >= self._limits.requests:
            message = f"The server already has its limit of {self._limits.requests} requests."
            raise Refusal(429, message, code="rate_limit_exceeded")
        self._running += 1
        try:
            await self._until_the_client_leaves(request, await self._body(request), send)
        finally:
            self._running -= 1

    def _own_page(self, request: Request) -> Response | None:
        """Returns the health or the metrics. Only the former needs no key."""
        if request.scope["path"] == "/health":
            state = ("ready", 200) if self._is_ready() else ("starting", 503)
            return json_response({"status": state[0]}, state[1])
        self._check_caller(request)
        if request.scope["path"] != "/metrics":
            return None
        metrics = prometheus.generate_latest(self._registry)
        return Response(metrics, media_type=prometheus.CONTENT_TYPE_LATEST)

    def _check_caller(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if self._key:
            is_right = hmac.compare_digest(given.strip().encode(), self._key.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise Refusal(401, "The key is missing or wrong.", code="invalid_api_key")
        # Any web page can make a browser call this machine, even under a name of its own.
        elif "origin" in request.headers or not is_loopback(request.url.hostname or ""):
            raise Refusal(403, "Without a key, only programs on this machine are served.")

    async def _body(self, request: Request) -> bytes:
        most, body = self._limits.body_bytes, bytearray()
        too_large = Refusal(413, f"The body is over {most:,} bytes.", code="request_too_large")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        try:
            async with asyncio.timeout(_CLIENT_SECONDS):
                async for part in request.stream():
                    body += part
                    if len(body) > most:
                        raise too_large
        except TimeoutError:
            raise Refusal(408, f"The body did not come within {_CLIENT_SECONDS} seconds.") from None
        return bytes(body)

    async def _until_the_client_leaves(self, request: Request, body: bytes, send: Send) -> None:
        inbox, is_answered = asyncio.Queue[Message](), False
        inbox.put_nowait({"type": "http.request", "body": body})

        async def sending(message: Message) -> None:
            nonlocal is_answered
            is_answered = "body" in message and not message.get("more_body")
            await send(message)

        work = asyncio.ensure_future(self._app(request.scope, inbox.get, sending))
        leaving = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
            if not (work.done() or is_answered):
                raise ClientDisconnect
            await work
        finally:
            leaving.cancel()
            work.cancel()
            await asyncio.wait([work])  # so that it has let go of the model or the upstream
