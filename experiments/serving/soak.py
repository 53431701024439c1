"""Minutes of load on both kinds of server, with clients and an upstream that misbehave.

It fails if a request that was accepted, and whose client stayed, gets no whole reply.
"""

import asyncio
import collections
import contextlib
import json
import random
import re
import sys
import time
from typing import Any

import httpx2
from absl import flags

from experiments.serving import processes
from jaxsep.cli.flags import define_data, define_nli, define_required, tasks_of
from jaxsep.cli.main import launch
from jaxsep.defaults import NLI

_CLIENTS, _MOST_REQUESTS, _MOST_BYTES, _TIMEOUT = 16, 12, 100_000, 20
# What each kind of request may end in, besides a refusal for a full queue.
_EXPECTED = {
    "whole": {"answered"},
    "streamed": {"answered"},
    "leaves": {"left", "answered"},
    "oversized": {"413"},
    "malformed": {"400"},
    "stalls": {"504", "error in the stream"},
}


def define_flags(values: flags.FlagValues) -> None:
    define_required(values, "detector", "The detector's folder.")
    define_data(values, None)
    define_nli(values)
    flags.DEFINE_float("minutes", 10, "How long the load lasts.", flag_values=values)


async def _outcome(client: httpx2.AsyncClient, kind: str, question: str) -> str:
    messages = [
        {"role": "system", "content": processes.PASSAGE},
        {"role": "user", "content": question},
    ]
    streams = kind == "streamed" or (kind != "whole" and random.random() < 0.5)
    model = processes.STALL if kind == "stalls" else "any"
    body = json.dumps({"model": model, "messages": messages, "stream": streams, "max_tokens": 12})
    spoiled = {
        "oversized": body + " " * _MOST_BYTES,
        "malformed": body[: random.randrange(len(body))],
    }
    try:
        async with asyncio.timeout(random.uniform(0, 1) if kind == "leaves" else 300):
            reply = await client.post("chat/completions", content=spoiled.get(kind, body))
    except TimeoutError:
        return "left" if kind == "leaves" else "no reply"
    except httpx2.TransportError as error:
        return type(error).__name__
    if not reply.is_success:
        return str(reply.status_code)
    if '"error"' in reply.text:
        return "error in the stream"
    is_whole = '"risk"' in reply.text and (not streams or reply.text.endswith("[DONE]\n\n"))
    return (
        "answered"
        if is_whole and "failed" not in reply.text.replace(question, "")
        else "incomplete"
    )


async def _soak(
    name: str, server: processes.Running, questions: list[str], seconds: float, stalls: float
) -> bool:
    counts, end, memory = collections.Counter[Any](), time.monotonic() + seconds, []

    async def keep_asking() -> None:
        while time.monotonic() < end:
            (kind,) = random.choices(list(_EXPECTED), [3, 3, 2, 1, 1, stalls])
            counts[kind, await _outcome(client, kind, random.choice(questions))] += 1
            await asyncio.sleep(random.uniform(0, 2))

    async with httpx2.AsyncClient(base_url=server.url, timeout=None) as client:
        asking = asyncio.gather(*(keep_asking() for _ in range(_CLIENTS)))
        for _ in range(10):
            await asyncio.sleep(seconds / 10)
            memory.append(round(server.process.memory_info().rss / 1e6))
        await asking
        await asyncio.sleep(2)
        metrics = (await client.get(server.url.replace("/v1", "/metrics"))).text
    left = float(re.findall(r"(?m)^jaxsep_requests_running (.*)", metrics)[0])
    lost = sum(n for (kind, end), n in counts.items() if end not in {*_EXPECTED[kind], "429"})
    print(f"{name}: {counts.total()} requests, {lost} lost, {left:.0f} still running.")
    print(f"  Megabytes after each tenth: {memory}\n  {dict(sorted(counts.items()))}", flush=True)
    return not (lost or left)


def main(values: flags.FlagValues) -> None:
    questions, seconds = [x.question for x in tasks_of(values)[0].questions], 60 * values.minutes
    limits = f"--max_requests={_MOST_REQUESTS}", f"--max_body_bytes={_MOST_BYTES}"
    with contextlib.ExitStack() as stack:
        upstream = f"--upstream={stack.enter_context(processes.stand_in()).url}"
        checking = f"--nli={values.nli or NLI}", f"--timeout={_TIMEOUT}"
        proxy = stack.enter_context(processes.jaxsep_serve(upstream, *checking, *limits))
        local = stack.enter_context(
            processes.jaxsep_serve(f"--detector={values.detector}", *limits)
        )

        async def both() -> tuple[bool, bool]:
            return await asyncio.gather(
                _soak("With a detector", local, questions, seconds, stalls=0),
                _soak("With an upstream", proxy, questions, seconds, stalls=1),
            )

        if not all(asyncio.run(both())):
            sys.exit("A request was lost, or never ended.")


if __name__ == "__main__":
    launch("python -m experiments.serving.soak", sys.modules[__name__], sys.argv[1:])
