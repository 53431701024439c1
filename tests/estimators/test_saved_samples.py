"""Semantic entropy of samples from elsewhere: files, clients' objects and batches."""

import dataclasses
import json
import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
import transformers
from openai.types import Completion
from openai.types.chat import ChatCompletion

import jaxsep
from tests import references, tiny
from tests.commands import refusal, succeed


@pytest.fixture
def judge(server):
    """It finds no two answers equivalent, so any that are joined were joined by their words."""
    server.reply = lambda _: "contradiction"
    return jaxsep.load_judge("m", url=server.url)


def choice(content, finish_reason="stop", log_probs=(-0.5,), **more):
    tokens = [{"token": "x", "logprob": x, "top_logprobs": []} for x in log_probs]
    message = {"role": "assistant", "content": content, **more}
    return {
        "index": 0,
        "message": message,
        "finish_reason": finish_reason,
        "logprobs": {"content": tokens},
    }


def completion(*choices):
    about = {"id": "a", "created": 0, "model": "m", "object": "chat.completion"}
    return {**about, "choices": list(choices)}


def measured(judge, **row):
    return jaxsep.entropy([{"question": "Which city?", **row}], judge)[0]


@dataclasses.dataclass
class Logprob:
    logprob: float


@dataclasses.dataclass
class CompletionOutput:
    """The fields of vLLM's."""

    index: int
    text: str
    token_ids: tuple = (7,)
    cumulative_logprob: float | None = None
    logprobs: list | None = None
    finish_reason: str = "stop"


class RequestOutput:
    def __init__(self, outputs):
        self.request_id, self.outputs = "0", outputs


CITIES = ["Lima", "Lima", "Cusco"]
WHOLE = completion(*map(choice, CITIES))
TEXTS = [
    {"index": 0, "text": x, "finish_reason": "stop", "logprobs": {"token_logprobs": [-0.5]}}
    for x in CITIES
]
OUTPUTS = [CompletionOutput(n, x, cumulative_logprob=-0.5) for n, x in enumerate(CITIES)]
BY_TOKEN = [{3: Logprob(-0.1), 7: Logprob(-0.5)}]
FORMS = {
    "chat choices": {"samples": ChatCompletion(**WHOLE).choices},
    "messages": {
        "samples": [x.message for x in ChatCompletion(**WHOLE).choices],
        "log_probs": [[-0.5]] * 3,
    },
    "one completion": {"samples": ChatCompletion(**WHOLE)},
    "completions": {"samples": [ChatCompletion(**completion(choice(x))) for x in CITIES]},
    "completions as JSON": {
        "samples": [completion(*WHOLE["choices"][:2]), completion(choice("Cusco"))]
    },
    "text choices": {
        "choices": Completion(**completion(*TEXTS) | {"object": "text_completion"}).choices
    },
    "vLLM outputs": {"samples": OUTPUTS},
    "vLLM request": {"samples": RequestOutput(OUTPUTS)},
    "vLLM by token": {"outputs": [CompletionOutput(0, x, logprobs=BY_TOKEN) for x in CITIES]},
    "parts": {
        "choices": [
            choice(
                [
                    {"type": "thinking", "thinking": str(n)},
                    {"type": "text", "text": x[:2]},
                    {"type": "text", "text": x[2:]},
                ]
            )
            for n, x in enumerate(CITIES)
        ]
    },
    "reasoning": {"choices": [choice(x, reasoning_content=str(n)) for n, x in enumerate(CITIES)]},
    "batch": {"response": {"status_code": 200, "body": WHOLE}, "error": None},
    "one failed": {"samples": [{"error": {"code": "timeout"}}, WHOLE]},
    "harness": {"resps": [CITIES], "log_probs": [[-0.5]] * 3},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_entropies(judge, form):
    found = measured(judge, **FORMS[form])
    assert found["cluster_ids"] == [0, 0, 1]
    for name in ("semantic_entropy", "likelihood_semantic_entropy"):
        assert found[name] == pytest.approx(scipy.stats.entropy([2, 1]), abs=1e-6)
    assert found["naive_entropy"] == pytest.approx(0.5)


@pytest.mark.parametrize("sample", [object(), {"Lima"}, b"Lima", ["Lima"], Logprob(-1.0)])
def test_any_other_object_is_refused(judge, sample):
    with pytest.raises(
        jaxsep.InputError, match=r"Row 0: (expected each sample as|a sample has no) text"
    ):
        measured(judge, samples=["Lima", sample])


@pytest.mark.parametrize("unknown", [None, -9999.0, -math.inf])
def test_an_unknown_log_probability_leaves_the_discrete_form(judge, unknown):
    for row in (
        {"samples": ["Lima", "Cusco"], "log_probs": [[-0.1], [-0.1, unknown]]},
        {"samples": ["Lima", "Cusco"], "log_likelihoods": [-0.1, unknown]},
        {"choices": [choice("Lima"), choice("Cusco", log_probs=[-0.1, unknown])]},
    ):
        found = measured(judge, **row)
        assert found["semantic_entropy"] == pytest.approx(math.log(2))
        assert "monte_carlo_semantic_entropy" not in found


def test_refusals_are_one_meaning_and_are_counted(judge):
    refusals = [choice(None, refusal="No."), choice("", "content_filter"), choice("I don't know.")]
    found = measured(judge, choices=[choice("Lima"), *refusals])
    assert (found["cluster_ids"], found["refused_samples"]) == ([0, 1, 1, 1], 3)
    assert found["semantic_entropy"] == pytest.approx(scipy.stats.entropy([1, 3]))
    found = measured(judge, choices=refusals)
    assert (found["semantic_entropy"], found["refused_samples"]) == (None, 3)


def test_a_reply_that_is_cut_says_so_and_one_cut_before_its_answer_is_missing(judge):
    missing = [choice("", "length", reasoning="Lima?"), choice("<think>Lima", log_probs=[None])]
    found = measured(
        judge, choices=[missing[0], choice("Lima", "length"), missing[1], choice("Cusco")]
    )
    assert (found["cluster_ids"], found["truncated_samples"]) == ([None, 0, None, 1], 3)
    assert found["likelihood_semantic_entropy"] == pytest.approx(math.log(2))
    assert measured(judge, choices=missing)["semantic_entropy"] is None


def test_failed_requests_second_files_and_unused_input(server, judge, tmp_path):
    lines = [
        {"custom_id": "Which?", "response": {"status_code": 200, "body": WHOLE}, "context": "Peru"},
        {"custom_id": "Why?", "response": None, "error": {"code": "batch_expired"}},
        {"custom_id": "How?", "response": {"status_code": 429, "body": {"error": {"code": "x"}}}},
    ]
    for name, own in (("a.jsonl", lines[:2]), ("b.jsonl", lines[2:])):
        (tmp_path / name).write_text("\n".join(map(json.dumps, own)))
    command = ["entropy", "--nli=m", "--nli_url", server.url, "--question_column=custom_id"]
    outcome = succeed(*command, "--data", tmp_path / "a.jsonl", "--data", tmp_path / "b.jsonl")
    assert [x["semantic_entropy"] is None for x in outcome.records] == [False, True, True]
    assert "2 rows have no entropy" in outcome.err
    assert "1 rows have a context" in outcome.err


def test_entropy_of_saved_samples_matches_the_reference(nli, tmp_path):
    random, tokenizer = np.random.default_rng(0), tiny.byte_tokenizer()
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(nli)
    rows = [
        {
            "question": q.question,
            "samples": random.choice(["a", "", "007", "Paris", "no"], n).tolist(),
        }
        for q, n in zip(tiny.QUESTIONS, [3, 1, 40, 0, 7], strict=False)
    ]
    for row in rows[2:]:
        row |= {
            "log_probs": [(-random.random(1 + n % 3)).tolist() for n in range(len(row["samples"]))]
        }
    (tmp_path / "saved.jsonl").write_text("\n".join(json.dumps(x | {"cost": 1.5}) for x in rows))
    printed = succeed(
        "entropy", "--nli", nli, "--data", tmp_path / "saved.jsonl", "--clustering=entailment"
    ).records
    judge = jaxsep.load_judge(str(nli))
    assert printed == [
        x | {"cost": 1.5} for x in jaxsep.entropy(rows, judge, clustering="entailment")
    ]
    for row, found, summed in zip(
        rows,
        printed,
        jaxsep.entropy(rows, judge, summed=True, clustering="entailment"),
        strict=True,
    ):

        def entails(a, b, question=row["question"]):
            pair = tokenizer(f"{question} {a}", f"{question} {b}", return_tensors="pt")
            return reference(pair.input_ids).logits.argmax() == 2

        ids = references.greedy_clusters(
            row["samples"], lambda a, b: entails(a, b) and entails(b, a)
        )
        assert found["cluster_ids"] == ids
        expected = pytest.approx(scipy.stats.entropy(np.bincount(ids)), abs=1e-6) if ids else None
        assert found["semantic_entropy"] == expected
        assert ("naive_entropy" in found) == bool(row.get("log_probs"))
        for result, pool in ((found, np.mean), (summed, np.sum)) if row.get("log_probs") else ():
            mass = np.bincount(ids, scipy.special.softmax(list(map(pool, row["log_probs"]))))
            assert result["likelihood_semantic_entropy"] == pytest.approx(
                scipy.stats.entropy(mass), abs=1e-5
            )
            assert result["monte_carlo_semantic_entropy"] == pytest.approx(
                -np.log(mass).mean(), abs=1e-5
            )
            assert result["naive_entropy"] == pytest.approx(
                -np.mean(list(map(np.mean, row["log_probs"])))
            )


def test_samples_as_apis_and_tables_give_them(server, tmp_path):
    texts, log_probs = ["a", "", "bbb"], [[-1.0, -3.0], [-0.5], [-0.25]]
    both = list(zip(texts, log_probs, strict=True))
    forms = [
        {"samples": tuple(texts), "log_probs": [np.array(x) for x in log_probs]},
        {"samples": [*texts, None], "log_likelihoods": [-2, -0.5, -0.25, None]},
        {"choices": [
            {"message": {"content": t}, "logprobs": {"content": [{"logprob": x} for x in own]}}
            for t, own in both
        ]},
        {"samples": [{"text": t, "logprobs": {"token_logprobs": own}} for t, own in both]},
        {"samples": [
            {"text": t, "cumulative_logprob": sum(own), "token_ids": [1] * len(own)}
            for t, own in both
        ]},
    ]  # fmt: skip
    judge = jaxsep.load_judge("m", url=server.url)
    found = jaxsep.entropy(
        [{"question": "Why", **form} for form in forms], judge, clustering="entailment"
    )
    assert len({(str(x["cluster_ids"]), x["likelihood_semantic_entropy"]) for x in found}) == 1
    assert (found[0]["cluster_ids"], found[0]["naive_entropy"]) == (
        [0, 0, 0],
        pytest.approx(2.75 / 3),
    )

    (tmp_path / "a.csv").write_text("Question;Sample 1;Sample 2;Sample 3\nWhy;a;bb;\n")
    command = ["entropy", "--nli=m", "--nli_url", server.url, "--data", tmp_path / "a.csv"]
    assert succeed(*command).records[0]["cluster_ids"] == [0, 1]
    server.reply = lambda _: "Who knows"
    (tmp_path / "a.csv").write_text("question,samples\nHow,\"['x', 'y']\"\n")
    outcome = succeed(*command)
    assert (outcome.records[0]["semantic_entropy"], "1 rows have no" in outcome.err) == (None, True)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"answers": ["a"]}, "no samples"),
        ({"samples": ["a", "b"], "log_probs": [[-1]]}, "each of 2 samples; got 1"),
        ({"samples": ["a"], "log_probs": [[0.9]]}, "at most 0"),
        ({"samples": [{"words": "a"}]}, "has no text"),
        ({"samples": "a; b"}, "as a list"),
        ({"samples": ["a"] * 1001}, "limit of 1000"),
    ],
)
def test_bad_samples_are_refused_before_a_model_loads(tmp_path, row, message):
    (tmp_path / "a.jsonl").write_text(json.dumps({"question": "Why?", **row}))
    assert message in refusal("entropy", "--nli", tmp_path, "--data", tmp_path / "a.jsonl")
