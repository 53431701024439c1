"""Risks by sentence: labelling, the head, the detector, and what joins it with evidence."""

import dataclasses
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

import jaxsep
from jaxsep.data.questions import Question
from jaxsep.detector.abstention import Guarantee
from jaxsep.detector.calibrating import calibrated_fields
from jaxsep.detector.head import Head
from jaxsep.detector.kept_answers import KeptAnswer
from jaxsep.training.sentence_fit import SentenceFit, Sentences
from tests import references, tiny
from tests.commands import refusal, succeed
from tests.files import write_lines

FRUITS = ["apples", "pears", "plums", "figs", "limes", "dates"]
RETURNS = "Return shipping is free."


def shop(number):
    """Every other answer ends with a sentence that its passage lacks, which people marked."""
    said = f"Shop {number} sells {FRUITS[number % 6]}."
    made_up = f" Zoë Quixby won {number + 100} prizes there." * (number % 2)
    answer = f"Thanks for asking!\n{said} {RETURNS}{made_up}"
    spans = [[answer.index("won"), answer.index(" there")]] if made_up else []
    context = f"{said} {RETURNS}"
    return {
        "question": "Describe the <b>shop.",
        "context": context,
        "answer": answer,
        "spans": spans,
    }


SHOPS = list(map(shop, range(90)))


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
    tiny.save_talker(folder := tmp_path_factory.mktemp("talker"))
    return folder


def models(talker, nli):
    return "--model", talker, "--nli", nli, "--dtype=float32", "--mesh=1x1"


@pytest.fixture(scope="module")
def written(talker, nli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    data = write_lines(folder / "shops.jsonl", SHOPS)
    flags = "--data", data, "--written_column=answer", "--out", folder / "run"
    succeed("run", *models(talker, nli), *flags)
    return jaxsep.open_run(folder / "run")


@pytest.fixture(scope="module")
def reader(written):
    return jaxsep.Detector.load(written.storage.path / "detector", mesh=(1, 1))


@pytest.fixture(scope="module")
def generated(talker, nli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    flags = "--free_form", "--limit=60", "--num_samples=3", "--max_new_tokens=40", "--out", folder
    succeed("label", *models(talker, nli), *flags, "--limit=30")
    succeed("run", *models(talker, nli), *flags)
    return jaxsep.open_run(folder)


@pytest.fixture(scope="module")
def speaker(generated):
    """Random weights may teach a head nothing, so this one gets weights of its own."""
    detector = jaxsep.Detector.load(generated.storage.path / "detector", mesh=(1, 1))
    weights = np.random.default_rng(0).normal(0, 0.2, detector.head.weights.shape)
    head = Head(detector.head.center, weights, 0.1, -0.3)
    return dataclasses.replace(detector, head=head)


def by_transformers(talker, row):
    """Returns the states and the log-probability of each of an answer's tokens."""
    start, count = len(row.prompt_tokens), row.lengths[0]
    tokens = row.prompt_tokens + row.tokens[0][:count]
    logits, hidden = references.forward(tiny.reference(talker), tokens)
    every = (logits - np.logaddexp.reduce(logits, -1, keepdims=True))[start - 1 : -1]
    return hidden[:, start:].swapaxes(0, 1), every[np.arange(count), tokens[start:]]


def test_stored_sentences_have_the_states_of_transformers(written, generated, talker):
    for run in (written, generated):
        assert run.layers == [1, 2, 3]
        stored = Sentences(run).by_row(run.sentence_states(2))
        longest = np.argsort([len(row.sentences) for row in run.rows])[-3:]
        for row, found in ((run.rows[n], stored[n]) for n in longest):
            states, _ = by_transformers(talker, row)
            assert len(row.sentences) > 1
            for sentence, own in zip(row.sentences, found, strict=True):
                expected = states[slice(*sentence["tokens"]), 2].mean(0)
                np.testing.assert_allclose(own, expected, atol=2e-4)


def test_sentences_are_labelled_as_check_and_people_label_them(written, generated, nli):
    judge = jaxsep.load_judge(str(nli), dtype="float32")
    exported = succeed("export", "--run", written.storage.path).records
    by_answer = {row["answer"]: row for row in SHOPS}
    for rows, kept in (
        ([by_answer[x["answer"]] for x in exported], exported),
        [succeed("export", "--run", generated.storage.path).records] * 2,
    ):
        for checked, row in zip(jaxsep.check(rows, judge), kept, strict=True):
            if not row["truncated_samples"] or row["answer"] in by_answer:
                expected = [
                    (x["text"], pytest.approx(x["risk"], abs=1e-3)) for x in checked["sentences"]
                ]
                assert [(x["text"], x["risk"]) for x in row["sentences"]] == expected
    marks = [(x["marked"], "Quixby" in x["text"]) for row in exported for x in row["sentences"]]
    assert set(marks) == {(True, True), (False, False)}
    assert {x["marked"] for row in generated.rows for x in row.sentences} == {None}


def test_only_short_answers_are_clustered(generated):
    kinds = {(len(row.sentences) > 1, row.semantic_entropy is None) for row in generated.rows}
    assert kinds == {(True, True), (False, False)}


def test_a_head_learns_peoples_marks_and_is_tested_on_other_passages(written, reader):
    results = written.storage.read_json("results.json")
    assert results["sentences"] == {"claims": 225, "unsupported": 45, "by_people": 225}
    sentences = Sentences(written)
    assert len(set(sentences.row_groups)) == 90  # though all ask the same
    risks = np.concatenate(results["detector"]["tested_risks"])
    (record,) = (x for x in results["methods"] if x["method"] == "detector")
    claims = sentences.is_claim
    assert record["value"] == pytest.approx(roc_auc_score(sentences.labels[claims], risks[claims]))
    assert record["value"] > 0.95
    flipped = np.where(sentences.folds == 0, 1 - sentences.labels, sentences.labels)
    own, other = (SentenceFit(sentences, "hidden", x).tested_scores for x in (None, flipped))
    assert np.array_equal(own == other, sentences.folds == 0)
    rows = [shop(n) for n in (94, 95)]
    sound, unsound = reader.score(rows, [x["answer"] for x in rows])
    assert [x["flagged"] for x in unsound.sentences] == [False, False, False, True]
    assert (sound.risk < 0.1 < unsound.risk, sound.risk_of) == (True, "unsupported")
    assert unsound.sentences[0]["risk"] == 0  # a courtesy claims nothing
    assert all(unsound.answer[x["start"] : x["end"]] == x["text"] for x in unsound.sentences)
    assert reader.score(rows[:1], ["Thanks for asking!"])[0].risk is None


def test_the_pure_head_gives_the_detectors_risks(written, reader, generated, speaker, talker):
    shops = {x["answer"]: x for x in SHOPS}
    for run, detector in ((written, reader), (generated, speaker)):
        row = max(run.rows, key=lambda row: sum(x["is_claim"] for x in row.sentences))
        (found,) = (
            detector.score([shops[row.answer]], [row.answer])
            if run is written
            else detector.ask([row.question])
        )
        states, log_probs = by_transformers(talker, row)
        ranges = [slice(*x["tokens"]) for x in row.sentences]
        means = np.array([states[own, detector.layers[0]].mean(0) for own in ranges])
        surprisals = np.array([-log_probs[own].sum() for own in ranges])
        risks = np.asarray(jax.jit(Head.risk)(detector.head, means[:, None], surprisals))
        claims = np.array([x["is_claim"] for x in row.sentences])
        np.testing.assert_allclose([x["risk"] for x in found.sentences], risks * claims, atol=1e-3)
        assert found.risk == pytest.approx(risks[claims].mean(), abs=1e-3)


def test_the_stored_head_is_the_fit_calibrated(written, reader):
    sentences, shops = Sentences(written), {x["answer"]: x for x in SHOPS}
    texts = [row.answer for row in written.rows]
    found = reader.score([shops[x] for x in texts], texts)
    risks = np.array([x["risk"] for answer in found for x in answer.sentences])
    claims = sentences.is_claim
    assert risks[claims].mean() == pytest.approx(sentences.labels[claims].mean(), abs=0.02)
    early = [x.risk for x in reader.before(SHOPS)]
    assert np.mean(early) == pytest.approx(1 / 6, abs=0.03)  # each answer's share is 0 or 1/3


def test_watching_gives_each_sentences_final_risk_as_it_ends(generated, speaker):
    rows = sorted(generated.rows, key=lambda row: -len(row.sentences))[:4]
    early = 0
    for row, expected in zip(rows, speaker.ask([row.question for row in rows]), strict=True):
        *growing, last = speaker.watch(row.question)
        assert (last.answer, last.risk) == (row.answer, pytest.approx(expected.risk, abs=1e-4))
        for part in growing:
            assert (row.answer.startswith(part.answer), part.risk) == (True, None)
            ended = expected.sentences[: len(part.sentences)]
            assert part.sentences == [pytest.approx(x, abs=1e-4) for x in ended]
            early += bool(part.sentences)
    assert early > 4
    next(abandoned := speaker.watch(rows[0].question))
    abandoned.close()
    engine = speaker._models.answerer.model.load()
    assert (engine.step(), engine.is_idle) == ([], True)


def test_ask_marks_doubtful_sentences_in_the_text(generated, speaker, tmp_path):
    speaker.save(tmp_path)
    answers = speaker.ask([row.question for row in generated.rows])
    answer = next(
        x for x in answers if len({y["flagged"] for y in x.sentences}) == 2 and not x.unfamiliar
    )
    outcome = succeed("ask", "--detector", tmp_path, "--mesh=1x1", answer.question)
    marks = re.findall(r"\[doubtful: ([\d.]+)\]", outcome.err)
    assert marks == [f"{x['risk']:.2f}" for x in answer.sentences if x["flagged"]]
    assert outcome.records[0]["sentences"] == [pytest.approx(x, abs=1e-4) for x in answer.sentences]
    assert all(c.isprintable() for c in outcome.err.replace("\n", ""))


def test_a_cascade_joins_each_sentence_with_its_samples(generated, speaker):
    rows = [row for row in generated.rows if len(row.sentences) > 1][:3]
    questions = [row.question for row in rows]
    pairs = zip(speaker.ask(questions), speaker.ask(questions, cascade=0), strict=True)
    for row, (before, after) in zip(rows, pairs, strict=True):
        expected = [
            expit((logit(x["risk"]) + logit(y["evidence_risk"])) / 2)
            for x, y in zip(before.sentences, row.sentences, strict=True)
            if y["is_claim"]
        ]
        assert [x["risk"] for x in after.sentences if x["risk"]] == pytest.approx(
            expected, abs=1e-3
        )
        assert after.risk == pytest.approx(np.mean(expected), abs=1e-3)


def test_check_joins_the_head_only_where_it_can_tell(written, reader, nli, finished, tmp_path):
    sampled = {"question": "Who?", "answer": "Ann did it.", "samples": ["Bob did it."]}
    strange = shop(1) | {"question": "def f(x):\n    return {x: [x] * 3}\n" * 9}
    rows = [shop(7), sampled, strange, shop(3) | {"context": "Far too long. " * 400}]
    flags = "--data", write_lines(tmp_path / "a.jsonl", rows), "--nli", nli, "--dtype=float32"
    alone = succeed("check", *flags).records
    outcome = succeed(
        "check", *flags, "--mesh=1x1", "--detector", written.storage.path / "detector"
    )
    assert outcome.records[1:] == alone[1:]
    assert "3 answers were checked without the detector" in outcome.err
    assert outcome.records[0]["checked_against"] == ["context", "detector"]
    (by_head,) = reader.score(rows[:1], [rows[0]["answer"]])
    risks = [[x["risk"] for x in own[1:]] for own in (by_head.sentences, alone[0]["sentences"])]
    expected = expit(reader.joining[:2] @ logit(np.clip(risks, 1e-4, 1 - 1e-4)) + reader.joining[2])
    found = [x["risk"] for x in outcome.records[0]["sentences"]]
    assert found == pytest.approx([0, *expected], abs=1e-3)
    with pytest.raises(jaxsep.InputError, match="one risk for a whole answer"):
        jaxsep.check(rows, str(nli), detector=jaxsep.Detector.load(finished / "detector"))
    with pytest.raises(jaxsep.InputError, match=r"Detector\.load"):
        jaxsep.check(rows, str(nli), detector="a/folder")


def test_an_unfamiliar_input_is_marked_and_abstained_from(finished, tmp_path):
    detector = jaxsep.Detector.load(finished / "detector", mesh=(1, 1))
    usual = detector.ask([x.question for x in tiny.QUESTIONS[:100]])
    assert np.mean([x.unfamiliar for x in usual]) < 0.1
    code = "for(;;){x[i]=~y;}" * 20
    familiar = next(x.question for x in usual if x.answer and not x.unfamiliar)
    assert [x.unfamiliar for x in detector.before([code, familiar])] == [True, False]
    assert detector.score([familiar], ["It is a long story. " * 9])[0].unfamiliar
    promise = Guarantee(0.5, 0.9, 1e30, 1.0, 200)
    careless = dataclasses.replace(detector, guarantee=promise)
    assert [x.abstain for x in careless.ask([code, familiar])] == [True, False]
    said = succeed("ask", "--detector", finished / "detector", "--mesh=1x1", code).err
    assert ("unfamiliar" in said, "probability" in said) == (True, False)


def test_a_sentence_detector_is_calibrated_for_wrong_answers(speaker):
    asked = [x for x in speaker.ask([f"Why {n}?" for n in range(260)]) if x.risk is not None]
    middle = np.median([x.risk for x in asked])
    rows = [{"question": x.question, "answer": "Ann"} for x in asked]
    wrong = {x.question: x.risk > middle for x in asked}
    judge = type("Judge", (), {"grade": lambda _, cases: [not wrong[x[0]] for x in cases]})()
    sure = speaker.calibrate(rows, 0.2, judge=judge)
    found = sure.ask(rows)
    assert np.mean([x.risk for x in found]) == pytest.approx(0.5, abs=0.02)
    assert np.mean([wrong[x.question] for x in found if not x.abstain]) < 0.2
    assert np.mean([not x.abstain for x in found]) == sure.guarantee.answered > 0.3
    assert found[0].sentences == [pytest.approx(x, abs=1e-4) for x in asked[0].sentences]


def test_the_python_in_the_docs_runs(generated, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/sentences.md").read_text()
    shutil.copytree(generated.storage.path, tmp_path / "runs/paragraphs")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall("```python\n(.*?)```", page, re.DOTALL)), names := {})
    head, own = names["detector"].head._replace(slope=1.0), names["own"]
    inputs = names["states"], names["log_probs"], np.ones((1, own.length))
    expected = head.on_host(np.mean(own.token_states, 0)[0], -sum(own.log_probs))[1]
    assert float(names["sentence_risks"](head, *inputs)[0]) == pytest.approx(expected, abs=1e-4)


def test_the_report_marks_sentences(written):
    page = written.storage.read("report.html").decode()
    assert re.search(r'class="unsupported"[^>]*>Zoë Quixby[^<]*</span><sup class="wrong">', page)
    assert "not against the world" in page
    assert "Describe the &lt;b&gt;shop." in page


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"spans": [[3, 999]]}, [], "line 1: the span [3, 999] is not a range"),
        ({"spans": [[5, 2]]}, [], "is not a range"),
        ({"spans": "the end"}, [], "expected spans as a list"),
        ({"spans": [[1, 2, 3]]}, [], "expected spans as a list"),
        ({"spans": ["s"]}, [], "times in the written answer"),
        ({"spans": None, "context": None}, [], "Nothing tells which"),
        ({}, ["--long_form"], "Leave out --long_form"),
        ({}, ["--noby_sentence"], "need a run by sentence"),
    ],
)
def test_what_cannot_be_labelled_is_refused(talker, nli, tmp_path, change, flags, message):
    data = write_lines(tmp_path / "a.jsonl", [shop(1) | change])
    job = "label", *models(talker, nli), "--data", data, "--out", tmp_path / "run"
    assert message in refusal(*job, "--written_column=answer", *flags)
    assert not (tmp_path / "run/manifest.json").exists()


def test_written_answers_without_a_source_come_with_a_warning(written, talker, nli, tmp_path):
    row = {"question": "Who?", "answer": "Ann did it. It rained.", "samples": ["Bob did it."]}
    flags = "--data", write_lines(tmp_path / "a.jsonl", [row]), "--written_column=answer"
    assert (
        "not against the world"
        in succeed("label", *models(talker, nli), *flags, "--out", tmp_path / "run").err
    )
    (stored,) = jaxsep.open_run(tmp_path / "run").rows
    assert (stored.samples, stored.answers) == (["Bob did it."], [])
    assert all(0 < x["evidence_risk"] < 1 for x in stored.sentences)
    detector = "--detector", written.storage.path / "detector", "--mesh=1x1"
    write_lines(
        tmp_path / "a.jsonl", [row | {"spans": "of another column"}]
    )  # which scoring ignores
    assert "not against the world" in succeed("score", *detector, *flags).err
    assert "--noby_sentence" in refusal("train", "--run", written.storage.path, "--form=paper")


def test_answers_that_claim_nothing_have_no_part_in_calibration(speaker):
    random = np.random.default_rng(0)
    scores = np.append(random.normal(size=1000), [np.inf] * 40)
    wrong = np.append(random.random(1000) < expit(2 * scores[:1000]), [False] * 40)
    asked = [Question("", "Who?", ("Ann",))] * 1040
    kept = [
        KeptAnswer("", "Bob" if x else "Ann", False, y, 0)
        for x, y in zip(wrong, scores, strict=True)
    ]
    fields = calibrated_fields(speaker, asked, kept, (0.9, 0.9), None)
    assert fields["answer_line"] == pytest.approx([2, 0], abs=0.3)
    assert fields["guarantee"].answered == 1000 / 1040


@pytest.mark.parametrize(
    ("reply", "learned"), [("It froze in 1947. It thawed in May.", 100), ("", 50)]
)
def test_echoes_are_not_learned_from_unless_they_are_the_answers(
    talker, nli, tmp_path, reply, learned
):
    rows = [
        {
            "question": f"Which river flows past mill {n}?",
            "answer": f"A river flows past mill {n}. {reply}",
            "samples": ["The Ouse does."],
        }
        for n in range(50)
    ]
    flags = "--data", write_lines(tmp_path / "a.jsonl", rows), "--written_column=answer"
    succeed("label", *models(talker, nli), *flags, "--out", tmp_path / "run")
    sentences = Sentences(jaxsep.open_run(tmp_path / "run"))
    assert np.isfinite(sentences.labels).sum() == learned
