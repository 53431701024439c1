"""A model behind an endpoint: labelling, dialogue, and the detector that samples."""

import json
import random
import re

import numpy as np
import pytest

import jaxsep
from jaxsep.detector import stopping
from jaxsep.estimators.table import ESTIMATORS
from tests.commands import attempt, refusal, succeed


def questions(start, count):
    return [{"question": f"Which is {n}?", "answers": ["7"]} for n in range(start, start + count)]


def guesser(takes_n=True, log_probs=True):
    """Returns a model that says 7, which is right, as often as the question's number sets."""

    def choice(body, number, chance):
        is_right = chance.random() < (number % 11) / 10
        tokens = [str(7 if is_right else chance.randrange(8, 99)), "\n", "More."]
        content = [{"token": x, "logprob": -1.5 + (number % 11) / 10} for x in tokens]
        found = {"message": {"content": "".join(tokens)}, "finish_reason": "stop"}
        return found | ({"logprobs": {"content": content}} if body.get("logprobs") else {})

    def respond(body):
        if ("n" in body and takes_n == "refuses") or ("logprobs" in body and not log_probs):
            return 400, "Only one choice is allowed" if "n" in body else "logprobs is unsupported"
        number = int(re.findall(r"\d+", body["messages"][-1]["content"])[-1])
        chance = random.Random(f"{number} {body.get('seed')}")
        count = body.get("n", 1) if takes_n is True else 1
        return 200, {"choices": [choice(body, number, chance) for _ in range(count)]}

    return respond


def never(*_):
    pytest.fail("Numbers are compared as values.")


@pytest.mark.parametrize(("takes_n", "calls"), [(True, 2), ("ignores", 6), ("refuses", 6)])
def test_samples_come_together_or_singly_and_are_paid_for_once(server, tmp_path, takes_n, calls):
    server.respond = guesser(takes_n)
    job = {"model": "m", "model_url": server.url, "nli": never, "num_samples": 5, "concurrency": 1}
    run = jaxsep.label(questions(0, 11), tmp_path / "a", **job)
    assert len(server.requests) == 11 * calls + (takes_n == "refuses")
    assert [x["temperature"] for x in server.requests].count(0) == 11
    assert server.requests[0]["messages"][1] == {"role": "assistant", "content": "Ottawa"}
    by_question = {row["question"]: row for row in run}
    sure, lost = by_question["Which is 10?"], by_question["Which is 0?"]
    assert (sure["samples"], sure["correct"], sure["log_probs"]) == (["7"] * 5, True, [[-0.5]] * 5)
    assert (lost["semantic_entropy"] > 1, lost["correct"]) == (True, False)
    server.requests.clear()
    assert list(jaxsep.label(questions(0, 11), tmp_path / "b", **job)) == list(run)
    assert not server.requests


def test_the_command_counts_its_requests_and_goes_on_after_a_failure(
    server, nli, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAXSEP_MODEL_KEY", "sk-very-secret")
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, questions(0, 60))))
    job = "run", "--data", tmp_path / "q.jsonl", "--out", tmp_path / "run", "--nli", nli
    job += "--model=m", "--model_url", server.url, "--concurrency=1", "--mesh=1x1"
    server.respond = lambda _: (401, "Bad key sk-very-secret")
    assert "Set JAXSEP_MODEL_KEY" in attempt(*job).err
    assert not (tmp_path / "run/manifest.json").exists()
    server.requests.clear()
    answer = guesser(log_probs=False)
    server.respond = lambda body: answer(body) if len(server.requests) <= 42 else (404, "Gone")
    assert "takes 120 requests" in attempt(*job).err
    server.requests.clear()
    server.respond = answer
    outcome = succeed(*job, "--scores=all")
    assert "takes 79 requests" in outcome.err
    assert len(server.requests) == 79 + 2  # which find out again that it takes no `logprobs`
    graphs = {"semantic_entropy", "kernel_language_entropy", "degree", "eigenvalue"}
    assert {x["method"] for x in outcome.records} & set(ESTIMATORS) == graphs
    assert "draws samples until its verdict" in (tmp_path / "run/report.html").read_text()
    assert {x["key"] for x in server.requests} == {"Bearer sk-very-secret"}
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"very-secret" not in stored

    ask = "ask", "--detector", tmp_path / "run/detector", "Which is 109?"
    assert "--model_url" in refusal(*ask)
    (found,) = succeed(*ask, "--model_url", server.url).records
    assert (found["answer"], found["risk"] < 0.5) == ("7", True)
    assert "reads no states" in refusal(*ask, "--model_url", server.url, "--before")
    for flag in ("--layers=1", "--p_true", "--scores=eigenscore", "--studies", "--nothinking"):
        assert refusal(*job, flag)


def test_the_detector_draws_only_the_samples_that_settle_it(server, tmp_path):
    server.respond, hosted = guesser(), {"model_url": server.url, "nli": never}
    results = jaxsep.train(jaxsep.label(questions(0, 220), tmp_path, model="m", **hosted))
    assert 4 < results.details["detector"]["samples_drawn"] < 9
    detector = jaxsep.Detector.load(tmp_path / "detector", **hosted)
    server.requests.clear()
    answers = detector.ask(questions(1100, 220))
    drawn = sum(x.get("n", 1) for x in server.requests if x["temperature"])
    assert drawn == sum(x.samples_drawn for x in answers) < 9 * 220
    sure, lost = answers[10::11], answers[::11]
    assert max(x.risk for x in sure) < 0.2 < 0.8 < min(x.risk for x in lost)
    assert {x.samples_drawn for x in sure} == {4}
    assert max(x.samples_drawn for x in answers) == 10

    server.respond = lambda _: (400, "context_length_exceeded")
    (declined,) = detector.ask(["Which is 5000?"])
    assert (declined.risk, declined.refused, declined.samples_drawn) == (None, True, 0)
    server.respond = guesser()
    detector.calibrate(questions(1100, 220), 0.3).save(tmp_path / "careful")
    careful = jaxsep.Detector.load(tmp_path / "careful", **hosted)
    assert [x.abstain for x in careful.ask(["Which is 1100?", "Which is 1110?"])] == [True, False]


def test_the_last_round_gives_the_full_score_and_earlier_ones_least_squares():
    features = np.random.default_rng(0).random((2, 80, 4))
    features[..., 0], features[:, :10, 3] = 1, np.nan
    rule = stopping.fit_stopping([2, 4], features, 0.5)
    target = features[1, :, 1:3].mean(1)
    np.testing.assert_allclose(rule.after(1, features[1])[0], target, atol=1e-5)
    errors = (rule.after(0, features[0])[0] - target)[10:]
    np.testing.assert_allclose(errors @ features[0, 10:], 0, atol=1e-4)


def test_a_model_that_thinks_gets_room_and_its_thoughts_are_no_answer(server, tmp_path):
    def respond(body):
        tokens = ["<think>", "Question:\n", "</think>", "\n", "7"][
            : 2 + 3 * (body["max_tokens"] > 99)
        ]
        content = [{"token": x, "logprob": -n} for n, x in enumerate(tokens)]
        reason = "stop" if "7" in tokens else "length"
        choice = {"message": {"content": "".join(tokens)}, "logprobs": {"content": content}}
        return 200, {"choices": [choice | {"finish_reason": reason}]}

    server.respond = respond
    job = {"model": "m", "model_url": server.url, "nli": never, "num_samples": 2}
    (row,) = jaxsep.label(questions(0, 1), tmp_path, **job)
    assert (row["answer"], row["answer_log_probs"], row["samples"]) == ("7", [-4], ["7", "7"])


def test_a_declined_prompt_is_left_out_and_a_repeated_one_is_asked_once(server, tmp_path):
    def respond(body):
        if body["max_tokens"] > 300 or (is_strict and "is 1?" in body["messages"][-1]["content"]):
            return 400, "This model's maximum context length is 300 tokens."
        return guesser()(body)

    server.respond, is_strict = respond, True
    rows = questions(1, 1) + [{"question": "Which is 10?", "id": n} for n in "abcd"]
    job = {"model": "m", "model_url": server.url, "nli": never, "free_form": True, "stop": ["\n"]}
    run = jaxsep.label(rows, tmp_path, **job)
    assert ([row["answer"] for row in run], run.unclustered) == (["7"] * 4, 1)
    assert sum("is 10?" in str(x) and x["max_tokens"] == 256 for x in server.requests) == 2
    is_strict = False
    assert len(jaxsep.label(rows, tmp_path, **job)) == 5


def test_tokens_that_split_a_character_still_end_at_the_stop(server, tmp_path):
    content = [{"token": x, "logprob": -1} for x in ("Dvo", "\\xc5", "\\x99", "ák", "\n", "He")]
    choice = {"message": {"content": "Dvořák\nHe"}, "logprobs": {"content": content}}
    server.respond = lambda _: (200, {"choices": [choice]})
    (row,) = jaxsep.label(["Who?"], tmp_path, model="m", model_url=server.url, nli=never)
    assert (row["answer"], row["answer_log_probs"]) == ("Dvořák", [-1] * 4)


def test_a_dialogue_sends_its_history(server, nli, tmp_path):
    server.respond = guesser()
    (tmp_path / "a.jsonl").write_text(json.dumps({"turns": ["Which is 10?", "And which is 0?"]}))
    job = "dialogue", "--data", tmp_path / "a.jsonl", "--nli", nli, "--model_url", server.url
    assert "must name the model" in refusal(*job)
    outcome = succeed(*job, "--model=m", "--free_form", "--stop=\\n")
    assert ("takes 4 requests" in outcome.err, len(server.requests)) == (True, 4)
    said = [x["content"] for x in server.requests[-1]["messages"]]
    assert said == ["Which is 10?", "7", "And which is 0?"]
    first, second = outcome.records
    assert first["semantic_entropy"] == 0 < second["semantic_entropy"]
