"""`jaxsep serve`, through the official client."""

import concurrent.futures
import contextlib
import dataclasses
import json
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx2
import jax
import numpy as np
import openai
import pytest
from absl import flags

import jaxsep
from jaxsep.cli import serve
from jaxsep.detector import stored
from jaxsep.detector.abstention import Guarantee
from jaxsep.serving.server import listening_socket
from tests import chat_server, tiny
from tests.commands import refusal

PASSAGE = "The bridge opened in 1925. It is 300 metres long. It was built of steel."
GROUNDED = [
    {"role": "system", "content": f"Context: {PASSAGE}"},
    {"role": "user", "content": "When?"},
]
WRONG = "The bridge opened in 1889. It is 300 metres long."


def chat(text):
    return [{"role": "user", "content": text}]


@contextlib.contextmanager
def serving(*arguments):
    serve.define_flags(values := flags.FlagValues())
    values(["serve", *map(str, arguments)])
    with listening_socket("127.0.0.1", 0) as listening, serve.server_of(values).running(listening):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/v1"
        with openai.OpenAI(base_url=url, api_key="theirs", max_retries=0) as client:
            yield client


def ask(client, messages, **options):
    return client.chat.completions.create(model="any", messages=messages, **options)


def metric(client, name):
    page = httpx2.get(str(client.base_url.join("/metrics"))).text
    return float((re.findall(rf"(?m)^jaxsep_{re.escape(name)} (.*)", page) or [0])[0])


def eventually(condition):
    for _ in range(600):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    """One by sentence. Random weights may teach a head nothing, so it gets weights of its own."""
    tiny.save_talker(model := tmp_path_factory.mktemp("talker"))
    rows = [
        {"question": x.question, "said": "It is red. It is tall.", "spans": [[0, 9]] * (n % 2)}
        for n, x in enumerate(tiny.QUESTIONS[:60])
    ]
    job = {"model": model, "written_column": "said", "max_new_tokens": 40, "mesh": "1x1"}
    run = jaxsep.label(rows, tmp_path_factory.mktemp("run"), nli=lambda *_: True, **job)
    trained = jaxsep.train(run).detector
    weights = np.random.default_rng(0).normal(0, 0.2, trained.head.weights.shape)
    changed = {"head": jaxsep.Head(trained.head.center, weights, 0.1, -0.3), "familiarity": None}
    changed["guarantee"] = Guarantee(0.2, 0.9, 0.0, 0.5, 200)
    stored.write(dataclasses.replace(trained, **changed), folder := model / "detector")
    return folder


@pytest.fixture(scope="module")
def local(detector):
    limits = "--max_requests=16", "--cache_tokens=1024", "--max_body_bytes=100000"
    with serving("--detector", detector, "--mesh=1x1", "--max_tokens=900", *limits) as client:
        yield client


@pytest.fixture(scope="module")
def alone(detector):
    questions = [x.question for x in tiny.QUESTIONS[:12]]
    return jaxsep.Detector.load(detector, mesh=(1, 1)).ask(questions)


def test_clients_at_once_get_what_each_gets_alone_and_compile_nothing(local, alone, caplog):
    with concurrent.futures.ThreadPoolExecutor(12) as pool:
        jax.config.update("jax_log_compiles", True)  # for the engine's thread too
        try:
            found = list(pool.map(lambda x: ask(local, chat(x.question)), alone))
        finally:
            jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text
    for completion, expected in zip(found, alone, strict=True):
        (choice,) = completion.choices
        assert (choice.message.content, choice.jaxsep["untrained"]) == (expected.answer, [])
        assert choice.finish_reason == ("length" if expected.truncated else "stop")
        assert choice.jaxsep["risk"] == pytest.approx(expected.risk, abs=1e-4)
        assert choice.jaxsep["sentences"] == [
            pytest.approx(x, abs=1e-4) for x in expected.sentences
        ]
    assert [x.id for x in local.models.list()] == [found[0].model]


def test_the_manuals_client_gets_risks(local):
    page, names = (Path(__file__).parents[2] / "docs/serving.md").read_text(), {}
    code = re.search("(?s)```python(.*?)```", page)[1]
    exec(code.replace("http://127.0.0.1:8000/v1", str(local.base_url)), names)
    assert 0 <= names["sentence"]["risk"] <= 1


def test_in_a_stream_each_risk_follows_its_sentence(local, alone):
    expected = max(alone, key=lambda x: len(x.sentences))
    stream = ask(
        local, chat(expected.question), stream=True, stream_options={"include_usage": True}
    )
    (*chunks, usage), text, sentences = stream, "", []
    for choice in (chunk.choices[0] for chunk in chunks):
        text += choice.delta.content or ""
        if sentence := getattr(choice, "jaxsep", {}).get("sentence"):
            assert text[sentence["start"] :] == sentence["text"]
            sentences.append(sentence)
    assert (text, len(sentences) > 2) == (expected.answer, True)
    assert sentences == choice.jaxsep["sentences"]
    assert sentences == [pytest.approx(x, abs=1e-4) for x in expected.sentences]
    assert usage.usage == ask(local, chat(expected.question)).usage


def test_what_training_lacked_is_honoured_and_marked(local, alone):
    usual = max(alone, key=lambda x: len(x.answer))
    asked, word = chat(usual.question), usual.answer.split()[3]

    def only(messages, **options):
        (choice,) = ask(local, messages, **options).choices
        return choice.message.content, choice.jaxsep["untrained"]

    assert only(asked, stop=word) == (usual.answer.split(word)[0].strip(), ["stop"])
    assert only(asked, max_tokens=2) == (
        usual.answer[: len(only(asked, max_tokens=2)[0])],
        ["max_tokens"],
    )
    assert only(asked, presence_penalty=0, user="x", temperature=0) == (usual.answer, [])
    text, marks = only([{"role": "system", "content": "Be brief."}, *asked])
    assert (text != usual.answer, marks) == (True, ["system"])
    assert only([*asked, {"role": "assistant", "content": "No."}, *asked])[1] == ["history"]
    first, again = (ask(local, asked, temperature=2, seed=1, n=3).choices for _ in range(2))
    assert [x.message for x in first] == [x.message for x in again]
    assert len({x.message.content for x in first}) == 3
    assert first[2].jaxsep["untrained"] == ["temperature"]


@pytest.mark.parametrize("wish", [True, 0.5])
def test_a_request_may_ask_for_abstention(local, alone, wish):
    outcomes = set()
    for expected in alone:
        asked = {"messages": chat(expected.question), "extra_body": {"jaxsep": {"abstain": wish}}}
        withheld = expected.abstain if wish is True else (expected.risk or 1) > wish
        streamed = "".join(x.model_dump_json() for x in ask(local, **asked, stream=True))
        (choice,) = ask(local, **asked).choices
        assert choice.message.content == (None if withheld else expected.answer)
        assert bool(choice.message.refusal) == choice.jaxsep["abstained"] == withheld
        assert ('"text"' in streamed) == (not withheld)
        outcomes.add(withheld)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "not support tools"),
        ({"frequency_penalty": 1}, "not support frequency_penalty"),
        ({"stop": ["x" * 40, "y" * 40]}, "64 characters"),
        ({"max_tokens": 901}, "at most 900"),
        ({"temperature": "hot"}, "temperature cannot"),
        ({"messages": chat("why " * 2000)}, "context of 1024"),
        ({"messages": chat([{"type": "image_url"}])}, "only text"),
        ({"messages": [{"role": "user"}], "stream": True}, "no content"),
        ({"extra_body": {"jaxsep": {"upstream": "x"}}}, "jaxsep.upstream"),
        ({"extra_body": {"jaxsep": {"abstain": True}}, "temperature": 1}, "without temperature"),
    ],
)
def test_the_rest_is_refused(local, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        ask(local, **{"messages": chat("Why?")} | options)


def test_bad_bodies_and_callers_get_errors_in_openais_form(local):
    url = f"{local.base_url}chat/completions"
    for status, options in [
        (400, {"content": b"{"}),
        (400, {"content": b"[" * 50000}),
        (413, {"content": b" " * 100001}),
        (413, {"content": iter([b" " * 60000] * 2)}),
        (403, {"json": {}, "headers": {"origin": "https://page.example"}}),
        (403, {"json": {}, "headers": {"host": "page.example"}}),
    ]:
        reply = httpx2.post(url, **options)
        assert (reply.status_code, set(reply.json()["error"])) == (
            status,
            {"message", "type", "param", "code"},
        )
    assert httpx2.get(url).status_code == 404


def test_a_client_that_leaves_stops_its_generation(local, monkeypatch):
    cancelled, step = [], jaxsep.LanguageModel.step
    monkeypatch.setattr(jaxsep.LanguageModel, "step", lambda self: time.sleep(0.1) or step(self))
    monkeypatch.setattr(
        jaxsep.LanguageModel, "cancel", lambda _, x: cancelled.append(x) or x.cancel()
    )
    with ask(local, chat("Why?"), stream=True, n=2) as stream:
        next(stream)
    with pytest.raises(openai.APITimeoutError):
        ask(local, chat("Why?"), timeout=0.2)
    assert eventually(lambda: len(cancelled) == 3)
    assert all(x.is_cancelled for x in cancelled)
    assert metric(local, "requests_running") == 0


def test_a_failed_step_fails_its_requests_and_no_later_one(local, alone, monkeypatch, caplog):
    def fail(*_):
        raise ValueError("a secret question")

    with monkeypatch.context() as patched:
        patched.setattr("jaxsep.sampling.step.Step.__call__", fail)
        with pytest.raises(openai.InternalServerError):
            ask(local, chat("Why?"))
    assert "secret" not in caplog.text
    assert ask(local, chat(alone[0].question)).choices[0].message.content == alone[0].answer


@pytest.fixture(scope="module")
def upstream():
    with chat_server.running() as running:
        yield running


@pytest.fixture(scope="module")
def proxy(upstream, nli):
    with pytest.MonkeyPatch.context() as patched:
        patched.delenv("OPENAI_API_KEY", raising=False)
        patched.setattr("jaxsep.semantics.entailment.NliJudge.warm_up", lambda _: None)
        with serving("--upstream", upstream.url, "--nli", nli, "--max_requests=2") as client:
            yield client


def chunk(**delta):
    return (
        f"data: {json.dumps({'id': 'c', 'choices': [{'index': 0, 'delta': delta}]})}\n\n".encode()
    )


def test_a_reply_passes_through_with_the_check_added(proxy, upstream, nli):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    choices = [
        {"message": {"content": WRONG}},
        {"message": {"content": None, "tool_calls": [call]}},
    ]
    upstream.respond = lambda _: (200, {"choices": choices, "own": [1.5]})
    body = {"messages": GROUNDED, "model": "m", "tools": [], "unusual": {"a": 1}}
    found = proxy.post("chat/completions", body=body, cast_to=object)
    sent = upstream.requests[-1]
    assert ({name: sent[name] for name in body}, sent["key"]) == (body, "Bearer theirs")
    text, called = (choice.pop("jaxsep") for choice in found["choices"])
    assert found == {"choices": choices, "own": [1.5]}
    row = {"messages": [*GROUNDED, {"role": "assistant", "content": WRONG}]}
    (expected,) = jaxsep.check([row], nli)
    assert text["sentences"] == [pytest.approx(x) for x in expected["sentences"]]
    assert (text["checked_against"], called["risk"]) == (["context"], None)
    assert proxy.post("check", body=row, cast_to=object)["risk"] == pytest.approx(expected["risk"])
    assert [x.id for x in proxy.models.list()] == ["mock"]

    upstream.respond = lambda _: (429, "Slow down")
    with pytest.raises(openai.RateLimitError) as refused:
        ask(proxy, GROUNDED, stream=True)
    assert refused.value.body == {"message": "Slow down"}
    assert refused.value.response.headers["retry-after-ms"] == "1"


def test_a_stream_passes_through_as_it_comes(proxy, upstream):
    parts, has_come = (
        [chunk(content=WRONG[:9]), b": ping\r\n\r\n", chunk(content=WRONG[9:])],
        threading.Event(),
    )

    def respond(_):
        yield from (parts[0], parts[1], parts[2][:7])
        assert has_come.wait(30)
        yield from (parts[2][7:], b"data: [DONE]\n\n")

    upstream.respond, received = respond, b""
    body = {"messages": GROUNDED, "stream": True}
    with httpx2.stream("POST", f"{proxy.base_url}chat/completions", json=body, timeout=60) as reply:
        for part in reply.iter_bytes():
            received += part
            has_come.set()
    added, last, _ = received.removeprefix(b"".join(parts)).split(b"\n\n")
    risks = json.loads(added.removeprefix(b"data:"))["choices"][0]["jaxsep"]
    assert (" ".join(x["text"] for x in risks["sentences"]), last) == (WRONG, b"data: [DONE]")


def test_a_streams_usage_stays_last(proxy, upstream):
    usage = b'data: {"choices": [], "usage": {"total_tokens": 3}}\n\n'
    upstream.respond = lambda _: (x for x in (chunk(content=WRONG), usage, b"data: [DONE]\n\n"))
    _, checked, last = ask(proxy, GROUNDED, stream=True)
    assert (checked.choices[0].jaxsep["risk"] > 0, last.usage.total_tokens) == (True, 3)


def test_an_answer_goes_out_unchecked_when_draining_ends(server):
    is_judging, is_over = threading.Event(), threading.Event()

    def respond(body):
        if body["model"] == "judge":
            is_judging.set()
            is_over.wait(30 * bool(pending))
        return "neutral" if body["model"] == "judge" else "It is made of wood."

    server.respond, pending = respond, []
    judge = "--nli=judge", "--nli_url", server.url, "--drain_seconds=1"
    with concurrent.futures.ThreadPoolExecutor() as pool:
        with serving("--upstream", server.url, *judge) as client:
            is_judging.clear()
            own = openai.OpenAI(base_url=client.base_url, api_key="none", max_retries=0)
            pending.append(pool.submit(ask, own, GROUNDED))
            pending[0].add_done_callback(lambda _: is_over.set())
            assert is_judging.wait(30)
        (choice,) = pending[0].result().choices
    assert (choice.message.content, "stopping" in choice.jaxsep["reason"]) == (
        "It is made of wood.",
        True,
    )


def test_history_and_samples_are_evidence_too(proxy, upstream, monkeypatch):
    monkeypatch.setattr("jaxsep.dialogue.conflicts.conflicts", lambda _, x: [0.99] * len(x))
    upstream.respond = lambda _: "The bridge opened in 1889."
    earlier = {"role": "assistant", "content": "The bridge opened in 1925."}
    risks = ask(proxy, [*chat("When did it open?"), earlier, *chat("When?")]).choices[0].jaxsep
    assert (risks["checked_against"], risks["flagged"]) == (["history"], True)
    assert risks["sentences"][0]["evidence"] == earlier["content"]
    assert "no passage" in ask(proxy, chat("When?")).choices[0].jaxsep["reason"]
    monkeypatch.setattr("jaxsep.dialogue.conflicts.conflicts", lambda _, x: [0.1] * len(x))
    risks = ask(proxy, [*chat("When did it open?"), earlier, *chat("When?")]).choices[0].jaxsep
    assert (risks["checked_against"], risks["risk"]) == (["history"], None)

    upstream.requests.clear()
    sampled = {"temperature": 0, "seed": 1, "extra_body": {"jaxsep": {"samples": 3}}}
    assert ask(proxy, chat("When?"), **sampled).choices[0].jaxsep["checked_against"] == ["samples"]
    sent = [
        [x.get(name) for name in ("temperature", "n", "seed", "jaxsep")] for x in upstream.requests
    ]
    assert sent == [[0, None, 1, None], [1, 3, None, None], *[[1, None, None, None]] * 2]
    upstream.respond = lambda body: (500, "No") if body["temperature"] else "Then."
    (choice,) = ask(proxy, chat("When?"), **sampled).choices
    assert (choice.message.content, choice.jaxsep["reason"][:15]) == ("Then.", "Sampling failed")


def test_an_answer_outlives_its_check(proxy, upstream, monkeypatch):
    monkeypatch.setattr("jaxsep.serving.checker.check_answers", lambda *_: 1 / 0)
    upstream.respond = lambda _: WRONG
    (choice,) = ask(proxy, GROUNDED).choices
    assert (choice.message.content, choice.jaxsep["risk"]) == (WRONG, None)
    assert "ZeroDivisionError" in choice.jaxsep["reason"]


def test_a_full_queue_is_refused_and_a_client_that_leaves_frees_the_upstream(proxy, upstream):
    ended = []

    def endless(_):
        try:
            while True:
                yield chunk(content="a")
                time.sleep(0.02)
        finally:
            ended.append(True)

    upstream.respond = endless
    refused = 'requests_total{path="/v1/chat/completions",status="429"}'
    before = metric(proxy, refused)
    with ask(proxy, GROUNDED, stream=True), ask(proxy, GROUNDED, stream=True):
        with pytest.raises(openai.RateLimitError, match="limit of 2"):
            ask(proxy, GROUNDED)
        assert (metric(proxy, "requests_running"), metric(proxy, refused)) == (2, before + 1)
    assert eventually(lambda: len(ended) == 2 and not metric(proxy, "requests_running"))


def test_another_address_needs_a_key(monkeypatch):
    monkeypatch.delenv("JAXSEP_SERVER_KEY", raising=False)
    for host in ("0.0.0.0", "", "::"):
        assert "JAXSEP_SERVER_KEY" in refusal(
            "serve", "--upstream=http://localhost/v1", f"--host={host}"
        )


def test_the_command_takes_a_key_times_out_drains_and_logs_no_text(server, monkeypatch):
    def respond(body):
        if (said := body["messages"][0]["content"]) == "echo":
            return 401, "Wrong key: upstream-secret"
        return slowly(5 if said == "stall" else 1) if body.get("stream") else "entailment"

    def slowly(seconds):
        yield chunk(content="A private ")
        time.sleep(seconds)
        yield from (chunk(content="answer."), b"data: [DONE]\n\n")

    server.respond = respond
    monkeypatch.setenv("JAXSEP_SERVER_KEY", "client-secret")
    monkeypatch.setenv("JAXSEP_MODEL_KEY", "upstream-secret")
    monkeypatch.setenv("XDG_CACHE_HOME", str(jaxsep.caches.cache_folder()))
    command = [sys.executable, "-m", "jaxsep", "serve", "--port=0", "--timeout=3"]
    command += ["--upstream", server.url, "--nli=judge", "--nli_url", server.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(x for x in process.stderr if "Ready at" in x).split()[-1]
            client = openai.OpenAI(base_url=url, api_key="client-secret", max_retries=0)
            assert httpx2.get(url.replace("v1", "health")).json() == {"status": "ready"}
            with pytest.raises(openai.AuthenticationError, match="missing or wrong"):
                ask(client.with_options(api_key="guess"), chat("Why?"))
            with pytest.raises(openai.AuthenticationError, match=r"Wrong key: \[key\]"):
                ask(client, chat("echo"))
            with pytest.raises(openai.APIError, match="did not reply in time"):
                list(ask(client, chat("stall"), stream=True))
            stream = ask(client, chat("A private question?"), stream=True)
            process.send_signal(signal.SIGTERM)
            assert "".join(x.choices[0].delta.content or "" for x in stream) == "A private answer."
            assert (process.wait(30), process.stderr.read()) == (0, "Stopped.\n")
        finally:
            process.kill()
    assert server.requests[-1]["key"] == "Bearer upstream-secret"
    with pytest.raises(ConnectionError):
        socket.create_connection((client.base_url.host, client.base_url.port))
