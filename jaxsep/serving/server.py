"""The server's routes, and its life from listening to draining."""

import contextlib
import http
import logging
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router

from jaxsep.errors import InputError
from jaxsep.serving import gate, protocol
from jaxsep.serving.checker import Checker
from jaxsep.serving.local import LocalChats
from jaxsep.serving.proxy import Proxy
from jaxsep.serving.worker import Worker

KEY_VARIABLE = "JAXSEP_SERVER_KEY"
_LAST_WORDS_SECONDS = 2  # to send answers without their checks, and errors in place of the rest
_log = logging.getLogger(__name__)


def server_key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()


def listening_socket(host: str, port: int) -> socket.socket:
    """Takes the port at once, before any model loads."""
    if not (server_key() or gate.is_loopback(host)):
        raise InputError(
            f"Others could reach {host or 'every address'}. Set a key in {KEY_VARIABLE}."
        )
    listening = socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
    )
    # Connections inherit this. Without it, each small event would wait for the last one's receipt.
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


class Server:
    def __init__(
        self,
        chats: LocalChats | Proxy,
        checker: Checker | None,
        workers: Sequence[Worker[Any]],
        limits: gate.Limits,
        drain_seconds: int,
    ):
        self._checker, self._workers, self._is_ready = checker, workers, False
        self._drain_seconds = drain_seconds
        routes = [
            Route(gate.CHAT, chats.complete, methods=["POST"]),
            Route(gate.MODELS, chats.models),
            Route(gate.CHECK, self._check, methods=["POST"]),
            Route("/{path:path}", _unknown, methods=list(http.HTTPMethod)),
        ]
        router = Router(routes, redirect_slashes=False)
        config = uvicorn.Config(
            gate.Gate(router, server_key(), limits, lambda: self._is_ready),
            access_log=False,  # an address may hold a key
            log_level="critical",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=drain_seconds + _LAST_WORDS_SECONDS,
        )
        self._uvicorn = uvicorn.Server(config)

    @contextlib.contextmanager
    def running(self, listening: socket.socket) -> Iterator[threading.Thread]:
        """Serves in a thread, and is ready within the block. Leaving it finishes what was begun."""
        host, port = listening.getsockname()[:2]
        thread = threading.Thread(target=self._uvicorn.run, args=([listening],), daemon=True)
        with contextlib.ExitStack() as stack:
            for worker in self._workers:
                stack.enter_context(worker.running())
            thread.start()
            stack.callback(self._drain, thread)
            _log.info("Loading and compiling.")
            for worker in self._workers:
                worker.warm_up()
            self._is_ready = True
            _log.info("Ready at http://%s:%d/v1", f"[{host}]" if ":" in host else host, port)
            yield thread

    def _drain(self, serving: threading.Thread) -> None:
        self._uvicorn.should_exit = True
        serving.join(self._drain_seconds)
        for worker in self._workers:
            worker.give_up()
        serving.join()

    async def _check(self, request: Request) -> Response:
        if self._checker is None:
            raise protocol.Refusal(404, "This server checks nothing. Start it with --nli.")
        return protocol.json_response(await self._checker.check(await protocol.body_of(request)))


async def _unknown(request: Request) -> Response:
    paths = f"POST {gate.CHAT}, GET {gate.MODELS} and POST {gate.CHECK}"
    raise protocol.Refusal(404, f"This server takes {paths}.")
