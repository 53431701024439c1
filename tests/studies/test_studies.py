"""The studies, against scikit-learn on a run with planted signals, and their launchers."""

import csv
import dataclasses
import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import jaxsep
from jaxsep.probes import training
from jaxsep.report.table import select
from jaxsep.semantics.verdicts import LlmJudge
from jaxsep.storage import Storage
from jaxsep.studies import stored
from jaxsep.studies.agreement import agreement
from jaxsep.studies.bench import Bench
from jaxsep.studies.context import context
from tests import tiny
from tests.commands import launch, small_job, succeed
from tests.references import converged_reference

TASKS = ["=first", "$second$", "<b>third"]


def plant(source, folder, shift=0.0, with_context=False):
    """Three tasks, in whose states one direction follows entropy, as wrong answers do."""
    run, random = jaxsep.open_run(source), np.random.default_rng(0)
    manifest = json.loads(json.dumps(run.manifest))
    manifest["settings"]["prompt"]["with_context"] = with_context
    manifest["settings"]["taps"] = ["hidden", "mlp"]
    data = [{"name": task, "fingerprint": ""} for task in TASKS]
    Storage(folder).write_json("manifest.json", manifest | {"data": data})
    doubts = random.random(180) + shift
    rows = [
        dataclasses.replace(
            run.rows[n % 60],
            task=TASKS[n // 60],
            question=f"Question {n}",
            passage=str(n // 2),
            semantic_entropy=float(doubt),
            correct=None if n % 20 == 0 else bool(doubt + 0.3 * random.normal() < 0.5),
        )
        for n, doubt in enumerate(doubts)
    ]
    states = random.normal(size=(180, 2, 2, 4, 64)).astype(np.float32)
    states[:, 1, 0, 2:, 0] += 12 * doubts[:, None]
    jaxsep.open_run(folder).write_shard(rows, states)
    return jaxsep.open_run(folder)


@pytest.fixture(scope="module")
def planted(finished, tmp_path_factory):
    run = plant(finished, tmp_path_factory.mktemp("planted"))
    succeed("train", "--run", run.storage.path)
    return run


def value(records, **wanted):
    (record,) = select(records, **wanted)
    return record["value"]


@pytest.mark.parametrize("probe", ["probe", "accuracy_probe"])
def test_both_generalisation_protocols_match_scikit_learn(planted, probe):
    tables, rows = stored.current(planted, "hidden"), planted.rows
    states, tasks = np.asarray(planted.activations("slt"), float), np.repeat(range(3), 60)
    entropies = np.array([row.semantic_entropy for row in rows])
    wrong, graded = (np.array([row.correct is x for row in rows]) for x in (False, None))
    graded = ~graded

    def transferred(train, test, features):
        train = train if probe == "probe" else train & graded
        labels = (
            entropies > float(jaxsep.best_split(entropies[train])) if probe == "probe" else wrong
        )
        fitted = converged_reference(features[train], labels[train])
        return roc_auc_score(
            wrong[test & graded], fitted.decision_function(features[test & graded])
        )

    for protocol, sources in {
        "each_other_task": [tasks == 0, tasks == 2],
        "other_tasks_pooled": [tasks != 1],
    }.items():
        where = {"task": TASKS[1], "protocol": protocol}
        band = np.mean([transferred(x, tasks == 1, states.reshape(180, -1)) for x in sources])
        found = value(tables["detection"], method=f"{probe}_slt", metric="auroc", **where)
        assert found == pytest.approx(band, abs=3e-3)
        layer = np.mean([transferred(x, tasks == 1, states[:, 2]) for x in sources])
        found = value(tables["generalisation_layers"], probe=probe, layer=2, **where)
        assert found == pytest.approx(layer, abs=3e-3)


def test_means_and_differences_add_up_and_the_planted_layers_are_found(planted):
    tables = stored.current(planted, "hidden")
    where = {"protocol": "each_other_task", "metric": "auroc"}
    gaps = [
        value(tables["detection"], task=task, method="probe_slt", **where)
        - value(tables["detection"], task=task, method="semantic_entropy", **where)
        for task in TASKS
    ]
    (mean,) = select(tables["differences"], task=None, method="semantic_entropy", **where)
    assert mean["low"] < mean["value"] == pytest.approx(np.mean(gaps))
    assert mean["standard_error"] == pytest.approx(np.std(gaps, ddof=1) / 3**0.5)
    for measure in ("slt_minus_tbg", "late_minus_early"):
        assert select(tables["fidelity"], task=None, measure=measure)[0]["low"] > 0.15
    assert select(tables["taps"], measure="hidden_minus_mlp")[0]["low"] > 0.15
    correct = [row.correct for row in planted.rows[:60] if row.correct is not None]
    found = value(tables["accuracy"], task=TASKS[0], measure="accuracy")
    assert found == pytest.approx(np.mean(correct))


def test_the_report_holds_the_studies_and_names_stay_text(planted):
    succeed("report", "--run", planted.storage.path)
    page = (planted.storage.path / "report.html").read_text()
    assert "trained on each other task" in page
    assert "&lt;b&gt;third" in page
    assert "<b>third" not in page
    assert (planted.storage.path / "figures/splits.pdf").read_bytes().startswith(b"%PDF")
    with open(planted.storage.path / "studies/accuracy.csv") as file:
        assert {line["task"] for line in csv.DictReader(file)} == {"'=first", *TASKS[1:], ""}


def test_a_launcher_refits_nothing_and_new_rows_outdate_a_study(
    planted, tmp_path, monkeypatch, capsys
):
    folder = shutil.copytree(planted.storage.path, tmp_path / "run")
    shutil.rmtree(folder / "studies")
    monkeypatch.setattr(training, "fit_logistic", lambda *_: pytest.fail("A probe was refitted."))
    launch("studies.bands", monkeypatch, "--run", folder)
    assert json.loads(capsys.readouterr().out.splitlines()[0])["layers"] == [0, 1, 2, 3]
    run = jaxsep.open_run(folder)
    assert list(stored.current(run, "hidden")) == ["bands"]
    run.write_shard([dataclasses.replace(run.rows[0], rank=99)], np.zeros((1, 2, 2, 4, 64), "f"))
    assert stored.current(jaxsep.open_run(folder), "hidden") == {}


def test_a_question_in_two_tasks_is_in_neither(planted, tmp_path):
    run = jaxsep.open_run(shutil.copytree(planted.storage.path, tmp_path / "run"))
    copy = dataclasses.replace(run.rows[0], task=TASKS[1], rank=99, passage=None)
    run.write_shard([copy], np.zeros((1, 2, 2, 4, 64), "f"))
    tasks = Bench(jaxsep.open_run(tmp_path / "run")).tasks
    assert [len(task.rows) for task in tasks] == [58, 60, 60]  # its passage goes with it


def test_the_probe_follows_a_planted_drop_in_entropy(finished, planted, tmp_path):
    same = plant(finished, tmp_path / "same", with_context=True)
    easier = plant(finished, tmp_path / "easier", -0.4, with_context=True)
    change = {"task": None, "condition": "change"}
    found = context(Bench(planted), same)["context"]
    assert value(found, measure="probability_high", **change) == pytest.approx(0, abs=1e-5)
    found = context(Bench(planted), easier)["context"]
    assert value(found, measure="semantic_entropy", **change) == pytest.approx(-0.4)
    assert value(found, measure="probability_high", **change) < -0.2
    with pytest.raises(jaxsep.InputError, match="in only the second"):
        context(Bench(planted), planted)


class Recording:
    """Says yes to a prompt by a hash of its answers, and remembers what it said."""

    batch = 1000

    def __init__(self, modulus):
        self.modulus, self.said = modulus, []

    def choose(self, prompts, words):
        self.said.append([sum(prompt.encode()) % self.modulus == 0 for prompt in prompts])
        return [words[not yes] for yes in self.said[-1]]


def test_agreement_matches_scikit_learn(finished):
    judge, other = Recording(2), Recording(4)
    records = agreement(jaxsep.open_run(finished), LlmJudge(judge), LlmJudge(other))["agreement"]
    expected = cohen_kappa_score(judge.said[0], other.said[0])
    assert value(records, measure="kappa") == pytest.approx(expected, abs=1e-6)
    assert value(records, measure="judge_passes_other") == np.mean(judge.said[-1])


@pytest.mark.parametrize("form", ["short_form", "long_form"])
def test_one_command_runs_every_study(form, llama, nli, server, tmp_path, monkeypatch):
    for name, questions in (("a", tiny.QUESTIONS[:66]), ("b", tiny.QUESTIONS[66:132])):
        rows = [{"question": q.question, "answers": q.answers, "context": q.id} for q in questions]
        (tmp_path / f"{name}.json").write_text(json.dumps(rows))
    command = [*small_job(llama, nli), f"--data={tmp_path}/a.json,{tmp_path}/b.json", "--mesh=1x1"]
    command += [
        "--judge=m",
        "--judge_url",
        server.url,
        "--nop_true",
        "--taps=hidden",
        "--out",
        tmp_path / "out",
    ]
    launch(form, monkeypatch, *command)
    run = jaxsep.open_run(tmp_path / "out/run")
    own = {"short_form": {"context"}, "long_form": {"agreement"}}[form]
    assert own | {"detection", "layers", "bands", "splits"} <= set(stored.current(run, "hidden"))
    assert "Task by task" in (tmp_path / "out/run/report.html").read_text()
    if form == "short_form":
        for task, rows in (("a", run.rows[:60]), ("b", run.rows[60:])):
            shown = dict(run.prompt(task).demonstrations)
            assert len(shown) == 5
            assert set(shown) < {
                x["question"] for x in json.loads((tmp_path / f"{task}.json").read_text())
            }
            assert not set(shown) & {row.question for row in rows}
            assert all(question in rows[0].prompt for question in shown)
        assert (
            jaxsep.Detector.load(tmp_path / "out/run/detector").prompt.demonstrations[0][0]
            in run.rows[0].prompt
        )
