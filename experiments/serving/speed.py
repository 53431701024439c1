"""`jaxsep serve` beside bulk scoring and llama.cpp's server, and the delay that its proxy adds.

The detector must be one of a SmolLM2 in free form. `llama-server` must be on the PATH, and nothing
else should run meanwhile.
"""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openai
from absl import flags

import jaxsep
from experiments.benchmarks.bench import Bench
from experiments.serving import processes
from jaxsep.caches import cache_folder
from jaxsep.cli.flags import define_data, define_nli, define_required, tasks_of
from jaxsep.cli.main import launch
from jaxsep.data.messages import as_dicts
from jaxsep.data.prompts import ChatPrompter
from jaxsep.data.questions import Question
from jaxsep.data.readers import read_questions
from jaxsep.defaults import NLI

_CLIENTS, _ALONE, _PROXIED, _TURNS = 32, 4, 12, 3
Chats = Sequence[list[dict[str, str]]]


def define_flags(values: flags.FlagValues) -> None:
    define_required(values, "detector", "The detector's folder.")
    define_data(values, None)
    define_required(values, "passages", "Questions with contexts, for the proxy.")
    flags.DEFINE_integer("requests", 32, "How many are timed.", _CLIENTS, flag_values=values)
    flags.DEFINE_list("only", "bulk,llama,proxy", "Which measurements.", values)
    define_nli(values)


async def _load(url: str, chats: Chats, clients: int, **options: Any) -> tuple[float, list[Any]]:
    """Returns the seconds that so many clients take for these chats, and each one's last chunks."""
    slots = asyncio.Semaphore(clients)

    async def one(messages: Any) -> dict[str, Any]:
        async with slots:
            found: dict[str, Any] = {"text": "", "start": time.perf_counter()}
            async for chunk in await client.chat.completions.create(
                model="any",
                messages=messages,
                temperature=0,
                stream=True,
                stream_options={"include_usage": True},
                **options,
            ):
                for choice in chunk.choices:
                    found["text"] += choice.delta.content or ""
                    found |= getattr(choice, "jaxsep", {})
                if found["text"]:
                    found.setdefault("first", time.perf_counter() - found["start"])
                found |= {"tokens": chunk.usage.completion_tokens} if chunk.usage else {}
            return found | {"seconds": time.perf_counter() - found["start"]}

    async with openai.AsyncOpenAI(base_url=url, api_key="none", max_retries=0) as client:
        start, found = time.perf_counter(), await asyncio.gather(*map(one, chats))
    return time.perf_counter() - start, found


def _chats(questions: Sequence[Question]) -> Chats:
    return [as_dicts(x.chat)["messages"] for x in questions]


def _beside_bulk(folder: str, questions: list[Question]) -> Iterator[str]:
    """The two take turns, since a shared machine's speed drifts. Turn 0 warms both up."""
    detector, gaps, count = jaxsep.Detector.load(folder), [], 0
    with processes.jaxsep_serve(f"--detector={folder}") as server:
        for turn in range(_TURNS + 1):  # a number keeps each turn's prompts out of the cache
            asked = [Question(x.id, f"{turn}. {x.question}") for x in questions[_ALONE:]]
            seconds, served = asyncio.run(_load(server.url, _chats(asked), _CLIENTS))
            start, bulk = time.perf_counter(), detector.ask(asked)
            share, tokens = (
                (time.perf_counter() - start) / seconds,
                sum(x["tokens"] for x in served),
            )
            yield f"Turn {turn}: {tokens / seconds:.1f} tokens a second, {share:.0%} of bulk"
            pairs = list(zip(served, ((x.answer, x.risk) for x in bulk), strict=True))
            if turn == _TURNS:
                _, alone = asyncio.run(_load(server.url, _chats(asked[:_ALONE]), 1))
                pairs += zip(served, ((x["text"], x["risk"]) for x in alone), strict=False)
            gaps += [
                abs((x["risk"] or 0) - (y or 0)) for x, (text, y) in pairs if x["text"] == text
            ]
            count += len(pairs)
    yield f"{len(gaps)} of {count} answers as in bulk or alone; risks within {max(gaps):.0e}"
    yield f"The server was ready after {server.seconds:.0f} s."


def _beside_llama(folder: str, model: str, questions: list[Question]) -> Iterator[str]:
    """Each side first answers a few other questions, so that it has the prompts' shared start."""
    detector, chats = jaxsep.Detector.load(folder), _chats(questions)
    with processes.jaxsep_serve(f"--detector={folder}") as server:
        asyncio.run(_load(server.url, chats[:_ALONE], _CLIENTS))
        seconds, served = asyncio.run(_load(server.url, chats[_ALONE:], _CLIENTS))
    yield f"jaxsep serve: {sum(x['tokens'] for x in served) / seconds:.1f} tokens a second"
    prompter, settings = ChatPrompter(detector.prompt), detector.run_settings
    chats = [as_dicts(prompter.prompt(x.chat).messages)["messages"] for x in questions]
    for cache in ("--kv-unified", "--no-kv-unified"):
        options = "-np", _CLIENTS, "-c", 512 * _CLIENTS, "-fa", "on", cache
        with processes.llama_server(model, *options) as server:
            limit = {"max_tokens": settings.max_new_tokens}
            asyncio.run(_load(server.url, chats[:_ALONE], _CLIENTS, **limit))
            seconds, theirs = asyncio.run(_load(server.url, chats[_ALONE:], _CLIENTS, **limit))
        same = sum(x["text"].strip() == y["text"] for x, y in zip(theirs, served, strict=True))
        rate = sum(x["tokens"] for x in theirs) / seconds
        yield f"llama.cpp with {cache}: {rate:.1f} tokens a second; {same} same answers"


def _proxy(model: str, nli: str, questions: list[Question]) -> Iterator[str]:
    grounded = [
        [{"role": "system", "content": f"Context: {x.context}"}, *as_dicts(x.chat)["messages"]]
        for x in questions
    ]
    echoed = [
        [
            {"role": "system", "content": processes.PASSAGE},
            {"role": "user", "content": "It opened in 1889."},
        ]
    ]
    for name, upstream, chats in (
        ("a stand-in", processes.stand_in(), echoed * 100),
        (
            "llama.cpp",
            processes.llama_server(model, "-np", _PROXIED, "-c", 1024 * _PROXIED),
            grounded,
        ),
    ):
        with contextlib.ExitStack() as stack:
            url = stack.enter_context(upstream).url
            proxy = stack.enter_context(processes.jaxsep_serve(f"--upstream={url}", f"--nli={nli}"))
            # The first pass leaves the prompts in the upstream's cache, as it does for the others.
            _, direct, proxied = (
                asyncio.run(_load(x, chats, 1, max_tokens=24))[1] for x in (url, url, proxy.url)
            )
        pairs = list(zip(direct, proxied, strict=True))
        median, high = np.percentile([1000 * (y["first"] - x["first"]) for x, y in pairs], [50, 95])
        later = statistics.median(y["seconds"] - x["seconds"] for x, y in pairs)
        yield (
            f"Before {name}: the first token is {median:.1f} ms later ({high:.1f} at the 95th "
            f"percentile), and the end {later:.2f} s. Of {len(pairs)} answers, "
            f"{sum(x['text'] == y['text'] for x, y in pairs)} are the same and "
            f"{sum(y['risk'] is not None for y in proxied)} have a risk. "
            f"Ready after {proxy.seconds:.0f} s."
        )


def main(values: flags.FlagValues) -> None:
    checkpoint = jaxsep.Detector.load(values.detector).answerer.model.checkpoint
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench("", "", "", "", "", cache_folder() / "benchmarks", Path(scratch), 1)
        bench.peer(
            "llama_cpp",
            "convert",
            folder=str(checkpoint.folder),
            out=(model := f"{scratch}/model.gguf"),
        )
        questions = tasks_of(values)[0].shuffled(0)[: _ALONE + values.requests]
        passages = read_questions(values.passages)
        lines = {
            "bulk": _beside_bulk(values.detector, questions),
            "llama": _beside_llama(values.detector, model, questions),
            "proxy": _proxy(
                model, values.nli or NLI, passages[:: len(passages) // _PROXIED][:_PROXIED]
            ),
        }
        for name in values.only:
            for line in lines[name]:
                print(line, flush=True)


if __name__ == "__main__":
    launch("python -m experiments.serving.speed", sys.modules[__name__], sys.argv[1:])
