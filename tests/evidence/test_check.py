"""`jaxsep check`: its input, its records, stopping and its page. Quality needs real weights."""

import json
import re

import numpy as np
import pytest
import torch
import transformers

import jaxsep
from jaxsep.evidence import checking
from jaxsep.evidence.judging import judged
from jaxsep.evidence.sources import Source
from tests import tiny
from tests.commands import attempt, refusal, succeed
from tests.files import write_lines

PASSAGE = "Returns take 30 days. Shipping is free."
ANSWER = "Hello!\n\n- Returns take 90 days.\n- Shipping is free.\n\nAnything else?"
ROW = {"question": "How do returns work?", "answer": ANSWER, "context": PASSAGE}
ASKED, SAID = {"role": "user", "content": ROW["question"]}, {"role": "assistant", "content": ANSWER}
CALL = {"role": "assistant", "content": None, "tool_calls": []}


def by_quotation(prompt):
    """A premise entails what it quotes, and contradicts anything else."""
    premise, hypothesis = re.search("Answer 1: (.*)\nPossible Answer 2: (.*)\n", prompt).groups()
    return "entailment" if hypothesis in premise else "contradiction"


@pytest.fixture
def judge(server):
    server.reply = by_quotation
    return jaxsep.load_judge("m", url=server.url)


@pytest.fixture
def command(server, judge):
    return ["check", "--nli=m", "--nli_url", server.url]


def flagged(record):
    return [sentence["text"] for sentence in record["sentences"] if sentence["flagged"]]


@pytest.mark.parametrize(
    "row",
    [
        ROW,
        ROW | {"context": ["Returns take 30 days.", "Shipping is free."]},
        ROW | {"context": {"returns": "Returns take 30 days.", "more": ["Shipping is free."]}},
        ROW | {"answer": {"choices": [{"message": SAID}]}},
        {"messages": [{"role": "system", "content": f"Be brief.\n{PASSAGE}"}, ASKED, SAID]},
        {"messages": [{"role": "user", "content": f"{PASSAGE} How do returns work?"}, SAID]},
        {"messages": [ASKED, CALL, {"role": "tool", "content": PASSAGE}, SAID, ASKED]},
        {
            "messages": [
                ASKED,
                {"role": "user", "content": [{"type": "tool_result", "content": PASSAGE}]},
                SAID,
            ]
        },
        {"messages": [ASKED], "answer": ANSWER, "contexts": [PASSAGE]},
        ROW | {"context": None, "samples": [PASSAGE, f"<think>90 days?</think>{PASSAGE}"]},
    ],
)
def test_every_form_of_evidence_flags_the_same_sentence(judge, row):
    (record,) = jaxsep.check([row], judge)
    assert (flagged(record), record["flagged"]) == (["Returns take 90 days."], True)
    assert all(ANSWER[x["start"] : x["end"]] == x["text"] for x in record["sentences"])
    greeting, wrong, right, question = record["sentences"]
    assert (
        greeting["risk"] == question["risk"] == 0 < right["risk"] < wrong["risk"] == record["risk"]
    )
    assert "Returns take 30 days." in wrong["evidence"]


def test_with_passages_and_samples_either_can_flag(judge):
    (record,) = jaxsep.check([ROW | {"samples": ["Returns take 90 days. Shipping is $5."]}], judge)
    assert record["checked_against"] == ["context", "samples"]
    found = [x["evidence_from"] for x in record["sentences"] if x["flagged"]]
    assert found == ["context", "sample 1"]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (ROW | {"context": ""}, "no passage and no sample"),
        (
            {"messages": [{"role": "system", "content": "You are a helpful bot."}, ASKED, SAID]},
            "no passage",
        ),
        (ROW | {"context": None, "samples": ["<think>30"]}, "no passage and no sample"),
        (ROW | {"answer": "<think>Returns take"}, "ends before any answer"),
        (ROW | {"answer": "I don't know."}, "refusal"),
        (ROW | {"answer": ""}, "claims nothing"),
    ],
)
def test_what_cannot_be_checked_has_no_risk_and_says_why(judge, row, reason):
    (record,) = jaxsep.check([row], judge)
    assert (record["risk"], record["flagged"], reason in record["reason"]) == (None, False, True)
    assert record["checked_against"] or {x["risk"] for x in record["sentences"]} == {None}


def test_reasoning_is_not_checked_and_places_stay_the_users_own(judge):
    answer = "  <think>Returns take 5 days.</think>Ship\u00a0it. Shipping is free."
    (record,) = jaxsep.check([ROW | {"answer": answer}], judge)
    assert [answer[x["start"] : x["end"]] for x in record["sentences"]] == [
        "Ship\u00a0it.",
        "Shipping is free.",
    ]


def test_the_evidence_is_found_anywhere_in_a_long_source_at_a_fixed_cost(server, judge):
    filler = [f"Shelf s{n} holds returns of kind k{n}." for n in range(5000)]
    context = " ".join([*filler[:2500], PASSAGE, *filler[2500:]])
    assert flagged(jaxsep.check([ROW | {"context": context}], judge)[0]) == [
        "Returns take 90 days."
    ]
    assert len(server.requests) <= 3
    assert max(len(request["messages"][0]["content"]) for request in server.requests) < 500


def test_json_is_read_a_field_at_a_time():
    data = {"openLate": True, "extras": {"WiFi": "no", "Music": None, "valet": False}, "stars": [4]}
    found = Source((json.dumps(data),)).sentences
    assert found == ["open late.", "extras: no wifi.", "extras: no valet.", "stars: 4"]
    orders = [{"id": 1, "status": "sent"}, {"id": 2, "status": "lost"}]
    assert Source((json.dumps(orders),)).sentences == ["id: 1, status: sent", "id: 2, status: lost"]


def test_chances_match_transformers_and_no_piece_of_a_long_pair_is_lost(nli, monkeypatch):
    judge, tokenizer = jaxsep.load_judge(str(nli)), tiny.byte_tokenizer()
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(nli)
    short, long = (
        ("It rains.", "It is wet."),
        tuple(" ".join(f"{x}{n}" for n in range(40)) for x in "ab"),
    )
    read, probabilities = [], judge.probabilities
    monkeypatch.setattr(
        judge, "probabilities", lambda pairs: read.extend(pairs) or probabilities(pairs)
    )
    expected = reference(torch.tensor([tokenizer.encode(*short)])).logits.softmax(-1)[0, [0, 2]]
    np.testing.assert_allclose(judged(judge, [short, long])[short], expected.detach(), atol=1e-4)
    assert max(len(tokenizer.encode(*pair)) for pair in read) <= judge.max_tokens
    for side, text in enumerate(long):
        assert {word for pair in read for word in pair[side].split()} >= set(text.split())


def test_a_table_gives_what_python_does(command, judge, tmp_path):
    (tmp_path / "a.csv").write_text(
        f'Question;Reply;Context\n{ROW["question"]};"{ANSWER}";{PASSAGE}'
    )
    printed = succeed(*command, "--data", tmp_path / "a.csv", "--answer_column=reply").records
    assert printed == jaxsep.check([ROW], judge)


@pytest.mark.parametrize(
    ("row", "flag", "message"),
    [
        ({"question": "Why?"}, "--threshold=0.5", "line 2: no answer"),
        ({"messages": [ASKED]}, "--threshold=0.5", "line 2: no answer"),
        (
            {"messages": [{"role": "bot"}]},
            "--threshold=0.5",
            "line 2, message 1: expected the role",
        ),
        (ROW | {"samples": "a; b"}, "--threshold=0.5", "line 2: expected the samples as a list"),
        (ROW, "--context_column=source", "no field 'source'"),
        (ROW, "--report=a.txt", "end in .html"),
    ],
)
def test_a_bad_row_is_refused_by_its_line_before_a_model_loads(tmp_path, row, flag, message):
    file = write_lines(tmp_path / "a.jsonl", [ROW, row])
    assert message in refusal("check", "--nli", tmp_path, "--data", file, flag)


def test_a_stopped_job_goes_on_where_it_was(command, tmp_path, monkeypatch):
    rows = [ROW | {"id": f"r{n}", "answer": f"Returns take {n} days."} for n in range(70)]
    job, out = [*command, "--data", write_lines(tmp_path / "a.jsonl", rows)], tmp_path / "out.jsonl"
    whole, done, findings = succeed(*job).out, [], checking._findings

    def stopping(judge, answers, claims):
        if len(done) == 32 and not out.with_suffix(".seen").exists():
            out.with_suffix(".seen").touch()
            raise KeyboardInterrupt
        done.extend(answer.id for answer in answers)
        return findings(judge, answers, claims)

    monkeypatch.setattr(checking, "_findings", stopping)
    assert "goes on from here" in attempt(*job, "--out", out).err
    assert out.read_text().count("\n") == 32
    out.write_text(out.read_text()[:-40])  # as a kill in the midst of a write leaves it
    done.pop()
    assert "39 to go" in succeed(*job, "--out", out, "--report", tmp_path / "a.html").err
    assert (out.read_text(), done) == (whole, [row["id"] for row in rows])
    assert "of 70 answers" in (tmp_path / "a.html").read_text()

    assert "other input or flags" in refusal(*job, "--out", out, "--threshold=0.9")
    assert "a file of its own" in refusal(*job, "--out", tmp_path)
    for edited in (whole + "My note\n", whole.replace("r1", "r_1"), "Another file\n"):
        out.write_text(edited)
        assert ("has changed" in refusal(*job, "--out", out), out.read_text()) == (True, edited)
    out.write_text(whole)
    assert "not from this command" in refusal(*job, "--out", tmp_path / "a.jsonl")
    write_lines(tmp_path / "a.jsonl", [*rows, ROW])
    assert "1 to go" in succeed(*job, "--out", out).err
    assert out.read_text().startswith(whole)


def test_a_dialogue_job_goes_on_too(command, tmp_path):
    dialogues = [
        {"turns": [{"question": "When?", "answer": x} for x in (1889, n)]} for n in range(3)
    ]
    job = ["dialogue", *command[1:], "--data", write_lines(tmp_path / "a.jsonl", dialogues[:2])]
    succeed(*job, "--out", tmp_path / "out.jsonl")
    write_lines(tmp_path / "a.jsonl", dialogues)
    assert "2 are already" in succeed(*job, "--out", tmp_path / "out.jsonl").err
    assert (tmp_path / "out.jsonl").read_text() == succeed(*job).out


def test_the_page_puts_the_riskiest_first_and_keeps_text_as_text(command, tmp_path):
    rows = [
        ROW | {"id": "unchecked", "context": None},
        ROW | {"id": "sound", "answer": "<think>Secret.</think>Shipping is free."},
        {"id": "<u>", "question": "<i>", "answer": "It is <b>7</b> days.", "context": "<s>9 days"},
    ]
    succeed(
        *command, "--data", write_lines(tmp_path / "a.jsonl", rows), "--report", tmp_path / "a.html"
    )
    page = (tmp_path / "a.html").read_text()
    assert re.findall("Answer <bdi>(.*?)</bdi>", page) == ["&lt;u&gt;", "sound", "unchecked"]
    assert "<mark><sup>1</sup>It is &lt;b&gt;7&lt;/b&gt; days.</mark>" in page
    assert "&lt;s&gt;9 days" in page
    assert not any(text in page for text in ("<u>", "<s>", "<b>7", "Secret"))
