"""`jaxsep serve --upstream`, and the command's key and draining."""

import concurrent.futures
import json
import signal
import socket
import subprocess
import sys
import threading
import time

import httpx2
import openai
import pytest

import jaxsep
from tests import chat_server
from tests.commands import refusal
from tests.serving.clients import ask, chat, eventually, metric, serving

PASSAGE = "The bridge opened in 1925. It is 300 metres long. It was built of steel."
GROUNDED = [
    {"role": "system", "content": f"Context: {PASSAGE}"},
    {"role": "user", "content": "When?"},
]
WRONG = "The bridge opened in 1889. It is 300 metres long."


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
