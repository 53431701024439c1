"""A stored detector at work, in Python and through its commands."""

import dataclasses
import io
import json
import shutil

import numpy as np
import pytest
from scipy.special import expit

import jaxsep
from jaxsep.detector import evidence
from jaxsep.detector.answering import Answerer
from jaxsep.detector.ridge import fit_ridge
from jaxsep.probes import folds
from jaxsep.storage import Storage
from tests import references, tiny
from tests.commands import attempt, refusal, succeed
from tests.files import write_lines
from tests.tiny import edited


@pytest.fixture(scope="module")
def detector(finished):
    return jaxsep.Detector.load(finished / "detector", mesh=(1, 1))


@pytest.fixture(scope="module")
def run(finished):
    return jaxsep.open_run(finished)


@pytest.fixture
def flags(finished):
    return ["--detector", finished / "detector", "--mesh=1x1"]


def steep(detector):
    """Random weights may teach a head nothing, and then all risks are equal."""
    heads = {
        x: getattr(detector, x)._replace(slope=4.0, intercept=-3.0) for x in ("head", "early_head")
    }
    return dataclasses.replace(detector, **heads, evidence_line=[1.0, 0.0])


def stored_inputs(run, detector, position):
    surprisals = [
        -sum(x.log_probs[0]) if position == "slt" else x.entropies[0][0] for x in run.rows
    ]
    return np.asarray(run.activations(position, layers=detector.layers)), np.array(surprisals)


def answer_of(row):
    """A reply that was cut before any answer has none."""
    return None if row.replies[0].answer is None else row.answer


def test_each_row_is_tested_by_a_head_that_never_saw_it(run, detector):
    states, surprisals = stored_inputs(run, detector, "slt")
    inputs = states[:, 0], np.log1p(surprisals)[:, None]
    doubts = np.array([evidence.disagreement(x, detector.settings) for x in run.rows])
    fold = folds.split(run.rows)[1]
    assert (detector.layers, detector.risk_of, doubts.std() > 0) == ([2], "high_entropy", True)
    expected = fit_ridge(*inputs, doubts).predict(*inputs)
    np.testing.assert_allclose(detector.head.score(states, surprisals), expected, atol=1e-4)
    tested = np.array(run.storage.read_json("results.json")["detector"]["tested_scores"])
    expected = fit_ridge(*(x[fold != 1] for x in (*inputs, doubts))).predict(*inputs)
    np.testing.assert_allclose(tested[fold == 1], expected[fold == 1], atol=1e-4)


def test_asking_gives_the_answers_and_risks_of_training(run, detector):
    detector, questions = steep(detector), [row.question for row in run.rows]
    for method, head, position in (
        (detector.ask, detector.head, "slt"),
        (detector.before, detector.early_head, "tbg"),
    ):
        found = method(questions)
        expected = head.risk(*stored_inputs(run, detector, position))
        assert np.ptp(expected) > 0.02
        texts = [answer_of(row) if position == "slt" else None for row in run.rows]
        if position == "slt":
            assert 0 < texts.count(None) < len(texts) / 4
            expected = np.where([text is None for text in texts], np.nan, expected)
        np.testing.assert_allclose(np.array([x.risk for x in found], float), expected, atol=1e-4)
        assert [(x.question, x.answer) for x in found] == list(zip(questions, texts, strict=True))
    for index in (3, 4, 3):  # alone, on a cache that the one before has left
        (alone,) = detector.ask([questions[index]])
        expected = detector.head.risk(*stored_inputs(run, detector, "slt"))[index]
        assert (alone.answer, alone.risk) == (
            run.rows[index].answer,
            pytest.approx(float(expected), abs=1e-4),
        )
    assert detector.ask([]) == []


def test_written_answers_match_transformers(run, detector, llama):
    detector, answers = steep(detector), ["Lima", " two\nlines ", "", "7"]
    found = detector.score([row.question for row in run.rows[:4]], answers)
    assert found[2].risk is None
    for index in (0, 1, 3):
        row, text = run.rows[index], " ".join(answers[index].split())
        tokens, start = tiny.byte_tokenizer().encode(f"{row.prompt} {text}"), len(row.prompt_tokens)
        logits, hidden = references.forward(tiny.reference(llama), tokens)
        log_probs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
        surprisal = -log_probs[np.arange(start - 1, len(tokens) - 1), tokens[start:]].sum()
        expected = detector.head.risk(hidden[detector.layers, -1], surprisal)
        assert found[index].risk == pytest.approx(float(expected), abs=1e-4)


def test_a_cascade_samples_only_where_it_is_unsure(run, detector):
    detector, questions = steep(detector), [row.question for row in run.rows]
    plain = detector.ask(questions)
    distances = np.array([0 if x.risk is None else min(x.risk, 1 - x.risk) for x in plain])
    margin = float(np.sort(distances)[29:31].mean())
    graded = dataclasses.replace(detector, risk_of="wrong").ask(questions, cascade=margin)
    found = detector.ask(questions, cascade=margin)
    assert [x.semantic_entropy is not None for x in found] == list(distances > margin)
    for row, before, after, blended in zip(run.rows, plain, found, graded, strict=True):
        if after.semantic_entropy is None:
            assert after == before
            continue
        assert after.semantic_entropy == pytest.approx(row.semantic_entropy)
        assert after.risk == (row.semantic_entropy > detector.entropy_threshold)
        score = (np.log(before.risk / (1 - before.risk)) + 3) / 4
        expected = expit(4 * (0.7 * score + 0.3 * evidence.measured(row, detector.settings)) - 3)
        assert blended.risk == pytest.approx(expected, abs=1e-4)
    assert detector.ask(questions, cascade=0.5) == plain


def test_calibration_holds_out_training_and_abstains(run, detector, flags, tmp_path):
    questions = [f"What is {n} and {n % 7}?" for n in range(500)]
    first = steep(detector).ask(questions)
    questions, first = zip(
        *((q, x) for q, x in zip(questions, first, strict=True) if x.answer), strict=True
    )
    middle = np.median([x.risk for x in first])
    rows = [
        {"question": x.question, "answer": x.answer if x.risk < middle else "never"} for x in first
    ]
    seen = [{"question": row.question.upper(), "answer": "never"} for row in run.rows]
    data = write_lines(tmp_path / "a.jsonl", [*rows, *rows[:9], *seen, {"question": "Unknown?"}])
    command = ["calibrate", *flags, "--data", data, "--out", tmp_path / "sure"]
    outcome = succeed(*command, "--max_error=0.2")
    assert "1 have no reference, and 69 repeat" in outcome.err
    assert outcome.records[0]["questions"] == len(rows)

    sure = jaxsep.Detector.load(tmp_path / "sure", mesh=(1, 1))
    assert dataclasses.asdict(sure.guarantee) == outcome.records[0]
    found = sure.ask(rows)
    given = [x.correct for x in found if not x.abstain]
    assert len(given) / len(rows) == sure.guarantee.answered > 0.3
    assert np.mean(given) > 0.8
    assert {x.risk_of for x in found} == {"wrong"}
    wrong = np.mean([not x.correct for x in found])
    assert np.mean([x.risk for x in found]) == pytest.approx(wrong, abs=0.01)
    assert np.mean([x.risk for x in sure.before(rows)]) == pytest.approx(wrong, abs=0.01)
    assert sure.score(questions[:4], ["x"] * 4)[0].abstain is None
    worst = max(found, key=lambda x: x.risk).question
    assert "Abstains" in succeed("ask", "--detector", tmp_path / "sure", "--mesh=1x1", worst).err

    with pytest.raises(jaxsep.InputError, match="No threshold"):
        detector.calibrate(rows, 0.001)
    with pytest.raises(jaxsep.InputError, match="needs 200 new questions"):
        detector.calibrate(seen * 4)
    with pytest.raises(jaxsep.InputError, match=r"between 0 and 1, such as 0\.2"):
        detector.calibrate(rows, 20)
    with pytest.raises(jaxsep.InputError, match="needs 200 new questions"):
        detector.calibrate([row | {"context": f"Page {n % 99}"} for n, row in enumerate(rows)])
    with pytest.raises(jaxsep.InputError, match="guarantee is for float32"):
        jaxsep.Detector.load(tmp_path / "sure", dtype="bfloat16")
    assert "exists already" in refusal(*command)


def test_saving_replaces_nothing(detector, tmp_path, caplog):
    for name in ("hidden", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "hidden/.env").write_text("mine")
    (tmp_path / "link").symlink_to(tmp_path / "empty")
    detector.save(tmp_path / "first")
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    for name in ("hidden", "hidden/.env", "link", "first", "first/inner"):
        with pytest.raises(jaxsep.InputError, match=r"exists already|inside another|Cannot write"):
            detector.save(tmp_path / name)
    assert (tmp_path / "hidden/.env").read_text() == "mine"


def test_a_run_with_enough_references_gives_the_risk_of_a_wrong_answer(run, tmp_path):
    random = np.random.default_rng(0)
    doubts = random.integers(0, 5, 400)
    rows = [
        dataclasses.replace(
            run.rows[0],
            rank=n,
            question=f"Question {n}",
            answer="yes",
            samples=["no"] * doubt + ["yes"] * (4 - doubt),
            semantic_entropy=doubt / 4,
            correct=bool(random.random() > 0.02 + doubt / 5),
        )
        for n, doubt in enumerate(doubts.tolist())
    ]
    states = random.normal(size=(400, 2, 1, 4, 64)).astype(np.float32)
    states[..., :8] += doubts[:, None, None, None, None]
    Storage(tmp_path).write_json("manifest.json", run.manifest)
    jaxsep.open_run(tmp_path).write_shard(rows, states)
    succeed("train", "--run", tmp_path)
    succeed("report", "--run", tmp_path)
    detector, planted = jaxsep.Detector.load(tmp_path / "detector"), jaxsep.open_run(tmp_path)
    risks = detector.head.risk(*stored_inputs(planted, detector, "slt"))
    assert detector.risk_of == "wrong"
    assert np.abs(risks - (0.02 + doubts / 5)).mean() < 0.08
    found = planted.storage.read_json("results.json")["detector"]
    assert found["calibration_error"] < 0.08
    assert [x["questions"] for x in found["learning"]] == [40, 80, 160, 320]
    assert (found["cascade"][-1]["sampled"], found["guarantee"][-1]["found"]) == (1, 1)
    assert "The promise holds" in (tmp_path / "report.html").read_text()


def test_calibration_keeps_its_answers_when_it_finds_no_threshold(
    detector, flags, tmp_path, monkeypatch
):
    asked = detector.ask([f"What is {n} less {n % 5}?" for n in range(260)])
    rows = [
        {"question": x.question, "answer": x.answer if n % 2 else "never"}
        for n, x in enumerate(asked)
    ]
    data = write_lines(
        tmp_path / "a.jsonl", [row | {"answer": row["answer"] or "never"} for row in rows]
    )
    command = ["calibrate", *flags, "--data", data, "--out", tmp_path / "sure"]
    outcome = attempt(*command, "--max_error=0.01")
    assert (outcome.status, "sure.answers.jsonl" in outcome.err) == (1, True)
    assert not (tmp_path / "sure").exists()
    kept = map(json.loads, (tmp_path / "sure.answers.jsonl").read_text().splitlines())
    replies = {x["question"]: x["answer"] for x in kept}
    assert len(replies) == 260
    assert all(replies[x.question] == x.answer for x in asked if x.answer is not None)
    monkeypatch.setattr(Answerer, "generate", lambda *_: pytest.fail("It answered again."))
    assert succeed(*command, "--max_error=0.9").records[0]["questions"] == 260


def test_reasoning_is_not_scored_and_unused_contexts_are_named(detector, flags, tmp_path):
    written = ["Ann", "<think>Bob?</think> Ann", "<think>Ann", "I don't know."]
    plain, reasoned, cut, refused = detector.score(
        [{"question": "Who?", "answer": "Ann"}] * 4, written
    )
    assert (reasoned.answer, reasoned.correct, reasoned.risk) == (
        "Ann",
        True,
        pytest.approx(plain.risk, abs=1e-5),
    )
    assert (cut.answer, cut.risk, cut.correct, cut.truncated) == (None, None, False, True)
    assert (refused.refused, plain.refused) == (True, False)
    data = write_lines(tmp_path / "a.jsonl", [{"question": "Who?", "context": "Ann did."}])
    said = succeed("score", *flags, "--data", data, "--nli=other").err
    assert "1 contexts are not used" in said
    assert "--nli has no effect without --cascade" in said


def test_the_commands_print_what_python_gives(run, detector, flags, tmp_path, monkeypatch):
    rows = [{"id": x.id, "question": x.question, "answer": x.answer or "?"} for x in run.rows]
    data = write_lines(tmp_path / "a.jsonl", rows)
    found = succeed("score", *flags, "--data", data).records
    for record, expected in zip(found, map(dataclasses.asdict, detector.ask(rows)), strict=True):
        sentences = [pytest.approx(x, abs=1e-5) for x in expected.pop("sentences")]
        assert record.pop("sentences") == sentences
        assert record == pytest.approx(expected, abs=1e-5)
    assert [x["correct"] for x in found] == [bool(answer_of(row)) for row in run.rows]

    table = tmp_path / "b.csv"
    table.write_text(
        "Our chat log\n\nQuestion;Answer;Reference\nWho?;Ann;Ann\nWhen?;007;7\nWhy?;;So\nHow?;So;\n"
    )
    found = succeed("score", *flags, "--data", table, "--written_column=answer").records
    expected = [("Ann", True), ("007", False), ("", False), ("So", None)]
    assert [(x["answer"], x["correct"]) for x in found] == expected
    assert "no field 'reply'" in refusal("score", *flags, "--data", data, "--written_column=reply")
    assert "exclude one another" in refusal(
        "score", *flags, "--data", data, "--before", "--cascade=0"
    )

    outcome = succeed("ask", *run.rows[0].question.split(), *flags)
    assert outcome.records[0]["answer"] == run.rows[0].answer
    assert "the probability of high semantic entropy" in outcome.err
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{'long ' * 999}\n\n{run.rows[1].question}\n"))
    outcome = succeed("ask", *flags)
    assert [x["answer"] for x in outcome.records] == [run.rows[1].answer]
    assert "more than the model's context" in outcome.err


def test_a_model_may_move_but_not_change(finished, llama, flags, tmp_path):
    moved = shutil.copytree(llama, tmp_path / "moved")
    copy = shutil.copytree(finished / "detector", tmp_path / "detector")
    assert jaxsep.Detector.load(copy, str(moved)).model["name"] == str(llama)
    other = edited(llama, tmp_path / "other", rms_norm_eps=0.1)
    assert "means nothing for" in refusal("ask", *flags, "--model", other, "Who?")


def test_a_detector_never_calls_an_endpoint_by_itself(detector, server, tmp_path):
    nli = {"name": "m", "revision": "m", "url": server.url}
    dataclasses.replace(detector, nli=nli).save(tmp_path)
    assert "--nli_url" in refusal("ask", "--detector", tmp_path, "--cascade=0", "Who?")
    assert not server.requests


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.ask("Who?"), "Put it in brackets"),
        (lambda x: x.ask(["Who?", " "]), "Question 2: no question"),
        (lambda x: x.ask(["Who?", None]), "a list of messages; got NoneType"),
        (lambda x: x.score(["Who?"], "A"), "a list of 1 answers"),
        (lambda x: x.score(["Who?"], [None]), "a list of 1 answers"),
        (lambda x: x.score(["Who?"], ["long " * 999]), "With its written answer"),
        (lambda x: x.ask(["Who?"], cascade=20), "from 0 to 0.5"),
    ],
)
def test_bad_calls_are_refused(detector, call, message):
    with pytest.raises(jaxsep.InputError, match=message):
        call(detector)
