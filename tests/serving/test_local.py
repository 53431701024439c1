"""`jaxsep serve --detector`, through the official client."""

import concurrent.futures
import dataclasses
import re
import time
from pathlib import Path

import httpx2
import jax
import numpy as np
import openai
import pytest

import jaxsep
from jaxsep.detector import stored
from jaxsep.detector.abstention import Guarantee
from tests import tiny
from tests.serving.clients import ask, chat, eventually, metric, serving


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
