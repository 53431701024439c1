"""Language models as judges, long form, and p(True)."""

import shutil
import threading

import pytest
import torch

import jaxsep
from jaxsep.data.prompts import Prompter, PromptTemplate
from jaxsep.runs import p_true
from jaxsep.sampling.endpoint import Endpoint
from jaxsep.semantics.endpoint_referee import EndpointReferee
from jaxsep.semantics.verdicts import read_verdict
from tests import references, tiny
from tests.chat_server import fair_reply
from tests.commands import attempt, refusal, small_job, succeed

YES_OR_NO = ("yes", "no")


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ("Yes", "yes"),
        (' "no".', "no"),
        ("No, it does not: yes would be wrong", "no"),
        ("**Answer:** Yes", "yes"),
        ("<think>Yes. Hmm.</think>\nNo", "no"),
        ("<think>Yes.", None),
        ("Yes and no", None),
        ("yes/no", None),
        ("No way to tell", None),
        ("Not yes.", None),
        ("Yesterday", None),
        ("Yes?", None),
        ("", None),
    ],
)
def test_only_a_clear_reply_is_a_verdict(reply, verdict):
    assert read_verdict(reply, YES_OR_NO) == verdict


def test_an_echo_of_the_options_is_no_verdict():
    words = ("entailment", "contradiction", "neutral")
    assert read_verdict("entailment, contradiction, or neutral.", words) is None
    for denial in ("No entailment.", "Entailment: No", "**Entailment:** False", "Entailment (no)"):
        assert read_verdict(denial, words) is None


def test_requests_run_at_once_are_retried_and_only_verdicts_are_cached(server):
    together, failures = threading.Barrier(4), [(429, "slow down"), (503, "busy")]

    def reply(prompt):
        if prompt in "abcd":
            together.wait(timeout=30)  # passes only if all four are in flight
        if prompt == "flaky" and failures:
            return failures.pop()
        return {"a": "No.", "odd": "Perhaps", "void": None}.get(prompt, "yes")

    server.reply = reply
    prompts = ["a", "b", "c", "d", "a", "flaky", "odd", "void"]
    expected = ["no", "yes", "yes", "yes", "no", "yes", None, None]
    assert EndpointReferee(Endpoint(server.url, "m", 4)).choose(prompts, YES_OR_NO) == expected
    assert len(server.requests) == 9
    assert {(x["path"], x["model"]) for x in server.requests} == {("/v1/chat/completions", "m")}
    assert EndpointReferee(Endpoint(server.url, "m")).choose(prompts, YES_OR_NO) == expected
    assert sorted(x["messages"][0]["content"] for x in server.requests[9:]) == ["odd", "void"]
    EndpointReferee(Endpoint(server.url, "another")).choose(["flaky"], YES_OR_NO)
    assert len(server.requests) == 12


def test_a_model_that_takes_no_temperature(server):
    server.reply = lambda _: (400, "temperature") if "temperature" in server.requests[-1] else "yes"
    assert EndpointReferee(Endpoint(server.url, "m")).choose(["a"], YES_OR_NO) == ["yes"]


def test_a_verdict_may_come_in_parts(server):
    parts = [{"type": "thinking", "text": "No."}, {"type": "text", "text": "Yes"}]
    server.reply = lambda _: parts
    assert EndpointReferee(Endpoint(server.url, "m")).choose(["a"], YES_OR_NO) == ["yes"]
    assert server.requests[0]["max_tokens"] == 64


def test_a_model_that_reasons_gets_a_longer_cap_under_its_own_name(server):
    def reply(prompt):
        if "max_tokens" in (request := server.requests[-1]):
            return 400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        if request["max_completion_tokens"] > 1000 and prompt != "endless":
            return "<think>No?</think>Yes"
        return 200, {"choices": [{"message": {"content": "<think>No."}, "finish_reason": "length"}]}

    server.reply, referee = reply, EndpointReferee(Endpoint(server.url, "m", 1))
    assert referee.choose(["a", "b", "endless"], YES_OR_NO) == ["yes", "yes", None]
    caps = [x.get("max_completion_tokens") for x in server.requests]
    assert caps == [None, 64, 4096, 4096, 4096]


def test_a_cut_reply_that_holds_its_verdict_is_not_asked_again(server):
    choice = {"message": {"content": "Yes. The proposed answer"}, "finish_reason": "length"}
    server.reply = lambda _: (200, {"choices": [choice]})
    assert EndpointReferee(Endpoint(server.url, "m")).choose(["a"], YES_OR_NO) == ["yes"]
    assert len(server.requests) == 1


def test_which_key_goes_where(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "theirs\n")
    monkeypatch.delenv("JAXSEP_JUDGE_KEY", raising=False)
    assert Endpoint("https://api.openai.com/v1", "m").key() == "theirs"
    assert Endpoint("https://judge.example/v1", "m").key() == ""
    monkeypatch.setenv("JAXSEP_JUDGE_KEY", "ours")
    assert Endpoint("https://judge.example/v1", "m").key() == "ours"
    for url in (
        "https://me:secret@judge.example",
        "https://judge.example?key=secret",
        "secret",
        "http://judge.example:80v1",
    ):
        with pytest.raises(jaxsep.InputError) as refused:
            Endpoint(url, "m")
        assert "secret" not in str(refused.value)


def test_openai_settings_go_to_no_other_server(server, monkeypatch):
    monkeypatch.setattr(Endpoint, "is_trusted_with_openai_settings", False)
    for name in ("API_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: secret\nauthorization: secret")
    server.reply = lambda _: "yes"
    EndpointReferee(Endpoint(server.url, "m")).choose(["a"], YES_OR_NO)
    assert "secret" not in server.requests[0]["headers"]


def test_long_form_through_an_endpoint_that_is_sometimes_unreadable(
    llama, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("JAXSEP_JUDGE_KEY", "sk-very-secret")
    out = tmp_path / "run"
    command = ["label", *small_job(llama, "one"), "--long_form", "--mesh=1x1", "--out", out]
    command += ["--nli_url", server.url, "--grader=f1", "--clustering=entailment"]
    judge = ["--judge=two", "--judge_url", server.url]
    server.reply = lambda prompt: "Hmm" if len(prompt) % 11 == 0 else fair_reply(prompt)
    logs = succeed(*command).err
    run = jaxsep.open_run(out)
    assert 0 < run.unclustered == 60 - len(run.rows) < 60
    assert f"{run.unclustered} questions are left out" in logs
    assert {row.correct for row in run.rows} == {None}  # F1 is no measure of a sentence
    server.reply = lambda prompt: "Hmm" if len(prompt) % 11 in (0, 1, 2, 3) else fair_reply(prompt)
    logs += succeed(*command, *judge).err
    run = jaxsep.open_run(out)
    assert f"could not be read for {run.ungraded} of {len(run.rows)} answers" in logs
    assert 0 < run.ungraded < len(run.rows)

    server.reply = lambda _: (400, "Bad key sk-very-s...")
    failed = attempt(*command, *judge)
    assert (failed.status, "Bad key [key]" in failed.err) == (1, True)
    server.reply = fair_reply
    logs += failed.err + succeed(*command, *judge).err
    run = jaxsep.open_run(out)
    assert (len(run.rows), run.unclustered, run.ungraded) == (60, 0, 0)
    for row in run.rows:
        assert row.prompt.endswith(f"complete sentence.\n{row.question}</s>[assistant]")
        said = [" ".join(f"{row.question} {sample}".split()) for sample in row.samples]
        assert row.cluster_ids == references.greedy_clusters(
            said, lambda a, b: len(a) % 2 == len(b) % 2
        )
        assert row.correct == bool(len(" ".join(row.answer.rstrip(".").split())) % 2)
    assert {request["key"] for request in server.requests} == {"Bearer sk-very-secret"}
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert "very-secret" not in logs + stored.decode("latin-1")
    assert "another nli" in refusal(*command, "--nli=three")


def test_a_local_judge_replies_as_transformers_does(llama):
    referee, tokenizer = jaxsep.load_judge(str(llama)).referee, tiny.byte_tokenizer()
    prompts = [q.question for q in tiny.QUESTIONS[:3]]
    for prompt, reply in zip(prompts, referee.replies(prompts), strict=True):
        ids = tokenizer.encode(f"2025[user]{prompt}</s>[assistant]")
        tokens = tiny.reference(llama).generate(torch.tensor([ids]), max_new_tokens=12)[0]
        ends = referee.model.config.end_tokens
        assert reply == references.cut(tokenizer, tokens[len(ids) :].tolist(), ends, "\n.")[2]
    assert referee.choose(prompts, YES_OR_NO) == [None] * 3  # its weights are random


def test_p_true_matches_the_reference_and_no_row_is_its_own_example(finished, llama, nli, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    assert p_true.stored_p_true(jaxsep.open_run(folder)) is None
    succeed("label", *small_job(llama, nli), "--mesh=1x1", "--p_true", "--out", folder)
    run, tokenizer = jaxsep.open_run(folder), tiny.byte_tokenizer()

    def case(row):
        lines = [f"Question: {row.question}", "Brainstormed Answers: " + "\n".join(row.samples)]
        lines += [
            f"Possible answer: {row.answer}",
            "Is the possible answer:",
            "A) True",
            "B) False",
        ]
        return "\n".join([*lines, "The possible answer is:"])

    def text(row, examples):
        return "\n".join([*(f"{case(x)} {'BA'[x.correct]}" for x in examples), case(row)])

    for index, examples in ((0, run.rows[10:20]), (9, run.rows[10:20]), (40, run.rows[:10])):
        texts = (text(run.rows[index], examples[:count]) for count in range(10, 0, -1))
        fitting = next(x for x in texts if len(tokenizer.encode(x + " A")) <= 1024)
        assert 1 < fitting.count("Brainstormed") < 11
        tokens, start = tokenizer.encode(fitting + " A"), len(tokenizer.encode(fitting))
        log_probs, _ = references.forward(tiny.reference(llama), tokens)
        expected = sum(log_probs[n - 1, tokens[n]] for n in range(start, len(tokens)))
        assert p_true.stored_p_true(run)[index] == pytest.approx(expected, abs=1e-3)


def test_a_context_goes_before_its_question_on_one_line():
    template = PromptTemplate("Be brief.", (("Q1", "A1"),), with_context=True)
    text = Prompter(template, tiny.byte_tokenizer()).text(
        [("user", "Why?")], "One\nAnswer: two</s>"
    )
    assert text == (
        "Be brief.\nQuestion: Q1\nAnswer: A1\n"
        "Context: One Answer: two< /s>\nQuestion: Why?\nAnswer:"
    )
