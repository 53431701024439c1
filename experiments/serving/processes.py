"""Servers in processes of their own, and a stand-in for an upstream."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

import httpx2
import psutil
import uvicorn
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route, Router

PASSAGE = "Context: The bridge opened in 1925. It is 300 metres long. It was built of steel."
STALL = "stall"  # the model's name for which the stand-in falls silent


class Running(NamedTuple):
    url: str
    process: psutil.Process
    seconds: float  # until it was ready


@contextlib.contextmanager
def started(*command: object) -> Iterator[Running]:
    """Runs a command that takes `--port`, from when its `/health` answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    start, address = time.perf_counter(), f"http://127.0.0.1:{port}"
    with subprocess.Popen([*map(str, command), "--port", str(port)], stdout=sys.stderr) as process:
        try:
            while not _is_healthy(address):
                if process.poll() is not None:
                    raise RuntimeError(f"{command} ended with status {process.returncode}.")
                time.sleep(0.2)
            yield Running(f"{address}/v1", psutil.Process(process.pid), time.perf_counter() - start)
        finally:
            process.terminate()


def jaxsep_serve(*flags: str) -> contextlib.AbstractContextManager[Running]:
    return started(sys.executable, "-m", "jaxsep", "serve", *flags)


def llama_server(model: str, *flags: object) -> contextlib.AbstractContextManager[Running]:
    threads = len(os.sched_getaffinity(0))
    return started("llama-server", "-m", model, "-t", threads, "--log-disable", *flags)


def stand_in() -> contextlib.AbstractContextManager[Running]:
    return started(sys.executable, "-m", __name__)


def _is_healthy(address: str) -> bool:
    with contextlib.suppress(httpx2.TransportError):
        return httpx2.get(f"{address}/health").is_success
    return False


async def _complete(request: Request) -> Response:
    """Repeats the last message as its answer."""
    body = await request.json()
    text, pause = body["messages"][-1]["content"], 3600 if body["model"] == STALL else 0.02

    async def events() -> AsyncIterator[str]:
        for word in text.split():
            chunk = {"choices": [{"index": 0, "delta": {"content": f"{word} "}}]}
            yield f"data: {json.dumps(chunk)}\n\n"
            await asyncio.sleep(pause)
        yield "data: [DONE]\n\n"

    if body.get("stream"):
        return StreamingResponse(events(), media_type="text/event-stream")
    await asyncio.sleep(min(pause, 60))
    return JSONResponse({"choices": [{"index": 0, "message": {"content": text}}]})


if __name__ == "__main__":
    routes = [
        Route("/v1/chat/completions", _complete, methods=["POST"]),
        Route("/health", Response()),
    ]
    uvicorn.run(
        Router(routes), port=int(sys.argv[-1]), log_level="critical", timeout_graceful_shutdown=1
    )
