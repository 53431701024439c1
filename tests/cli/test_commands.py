"""The commands, and the run folder that they share."""

import dataclasses
import html.parser
import http.server
import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
import scipy.special
import scipy.stats
from sklearn.metrics import roc_auc_score

import jaxsep
from jaxsep.runs import folder as run_folder
from jaxsep.runs.manifest import FORMAT_VERSION
from jaxsep.semantics.entailment import NliJudge
from jaxsep.semantics.screening import may_agree
from tests import references, tiny
from tests.commands import assert_same_run, attempt, refusal, rewritten, small_job, succeed
from tests.references import converged_reference
from tests.tiny import edited


@pytest.fixture
def job(llama, nli):
    return [*small_job(llama, nli), "--mesh=1x1"]


@pytest.fixture
def no_loading(monkeypatch):
    monkeypatch.setattr(NliJudge, "load", lambda *_: pytest.fail("Weights were loaded."))


def test_rows_and_activations_line_up_with_the_reference(finished, llama):
    run, records = jaxsep.open_run(finished), succeed("export", "--run", finished).records
    tbg, slt = (np.asarray(run.activations(position)) for position in ("tbg", "slt"))
    assert tbg.shape == (60, 4, 64)
    for index, (row, record) in enumerate(zip(run.rows, records, strict=True)):
        prompt = tiny.byte_tokenizer().encode(record["prompt"]) if index < 3 else row.prompt_tokens
        _, hidden = references.forward(
            tiny.reference(llama), prompt + row.tokens[0][: row.lengths[0]]
        )
        references.assert_states_close(tbg[index], hidden[:, len(prompt) - 1], 2e-4)
        references.assert_states_close(slt[index], hidden[:, -1], 2e-4)
        assert record["prompt"].endswith(f"Question: {record['question']}\nAnswer:")
        expected = scipy.stats.entropy(np.bincount(record["cluster_ids"]))
        assert record["semantic_entropy"] == pytest.approx(expected, abs=1e-6)
    np.testing.assert_array_equal(run.activations("slt", layers=[3, 1]), slt[:, [3, 1]])
    assert any(record["answer"] == "" for record in records)


def test_results_and_detector_match_scikit_learn(finished, tmp_path):
    folder = rewritten(
        finished, tmp_path, lambda row: {"correct": [True, False, None][row.rank % 3]}
    )
    records = succeed("train", "--run", folder, "--form=paper").records
    printed = {x["method"]: x for x in records if (x["target"], x["metric"]) == ("wrong", "auroc")}
    run, results = jaxsep.open_run(folder), json.loads((folder / "results.json").read_text())
    graded = [row for row in run.rows if row.correct is not None]
    for method, score in {
        "probe_slt": lambda row: results["tested_logits"]["slt"][row.rank],
        "semantic_entropy": lambda row: row.semantic_entropy,
        "naive_entropy": lambda row: -np.mean([np.mean(values) for values in row.log_probs[1:]]),
        "log_likelihood_mean": lambda row: -np.mean(row.log_probs[0]),
        "log_likelihood_sum": lambda row: -np.sum(row.log_probs[0]),
        "log_likelihood_worst": lambda row: -np.min(row.log_probs[0]),
    }.items():
        expected = roc_auc_score([not row.correct for row in graded], list(map(score, graded)))
        assert printed[method]["value"] == pytest.approx(expected, abs=1e-6)

    detector = jaxsep.Detector.load(folder / "detector")
    high = [row.semantic_entropy > detector.entropy_threshold for row in run.rows]
    for position, head in (("slt", detector.head), ("tbg", detector.early_head)):
        states = np.asarray(run.activations(position, layers=detector.layers))
        features = states.reshape(60, -1)
        expected = converged_reference(features, high).predict_proba(np.float64(features))[:, 1]
        found = scipy.special.expit(head.score(states, np.ones(60)))
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_larger_limit_extends_a_run(finished, job, tmp_path):
    succeed("label", *job, "--limit=6", "--out", tmp_path)
    assert (
        "6 questions are already labelled; 54 to go"
        in succeed("label", *job, "--out", tmp_path).err
    )
    assert_same_run(tmp_path, finished)


def test_fast_labelling_changes_only_the_clusters_and_is_recorded(finished, job, tmp_path):
    succeed("run", *job, "--fast", "--out", tmp_path)
    fast, exact = (jaxsep.open_run(folder).rows for folder in (tmp_path, finished))
    assert [row.tokens for row in fast] == [row.tokens for row in exact]
    assert [row.cluster_ids for row in fast] != [row.cluster_ids for row in exact]
    for row in fast:
        for sample, cluster in zip(row.samples, row.cluster_ids, strict=True):
            founder = row.samples[row.cluster_ids.index(cluster)]
            assert may_agree(row.question, founder, sample)
    assert jaxsep.Detector.load(tmp_path / "detector").settings["fast"]
    assert "--fast" in (tmp_path / "report.html").read_text()
    assert "fast (True, now False)" in refusal("label", *job, "--out", tmp_path)


def test_a_run_records_its_rules_and_keeps_them(finished, job, tmp_path):
    rules = ["--grader=f1", "--clustering=entailment"]
    succeed("label", *job, *rules, "--limit=2", "--out", tmp_path)
    succeed("label", *job, "--limit=3", "--out", tmp_path)
    for folder, expected in ((tmp_path, ["f1", "entailment"]), (finished, ["values", "values"])):
        settings = jaxsep.open_run(folder).manifest["settings"]
        assert [settings["grader"], settings["clustering"]] == expected
    assert "grader (f1, now values)" in refusal("label", *job, "--grader=values", "--out", tmp_path)


def test_export_marks_the_answers_that_the_limit_cut(finished, llama):
    ends, tokenizer = jaxsep.load_model(llama).config.end_tokens, tiny.byte_tokenizer()
    records = succeed("export", "--run", finished).records
    for row, record in zip(jaxsep.open_run(finished).rows, records, strict=True):
        texts = [tokenizer.decode(x, skip_special_tokens=True).lstrip() for x in row.tokens]
        cut = [x[-1] not in ends and "\n" not in y for x, y in zip(row.tokens, texts, strict=True)]
        assert (record["truncated"], record["truncated_samples"]) == (cut[0], sum(cut[1:]))
    assert {record["truncated"] for record in records} == {True, False}


def test_long_answers_are_graded_and_nothing_is_ignored_in_silence(job, tmp_path):
    for name in "ab":
        row = {"question": f"Why {name}?", "answer": "So", "context": "Because."}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(row))
    data = ["--data", tmp_path / "a.jsonl", "--data", tmp_path / "b.jsonl"]
    unused = ["--long_form", "--own_demonstrations", "--concurrency=2"]
    said = succeed("label", *job, *data, *unused, "--out", tmp_path / "run").err
    assert "2 questions have a context, which is not used without --context" in said
    assert "--own_demonstrations has no effect with --long_form" in said
    assert "--concurrency has no effect" in said
    rows = jaxsep.open_run(tmp_path / "run").rows
    assert [(row.task, row.correct) for row in rows] == [("a", False), ("b", False)]


def test_a_finished_run_loads_nothing(finished, job, no_loading):
    assert "0 to go" in succeed("label", *job, "--out", finished).err


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--seed=1", "seed (0, now 1)"),
        ("--taps=mlp", "taps"),
        ("--chat_template", "prompt"),
        ("--dtype=bfloat16", "dtype"),
        ("--data={folder}/more.txt", "data (demo, now more)"),
        ("--model={folder}", "another model"),
    ],
)
def test_a_rerun_with_other_settings_is_refused(finished, llama, job, tmp_path, flag, message):
    (edited(llama, tmp_path, rms_norm_eps=0.1) / "more.txt").write_text("Why?")
    assert message in refusal("label", *job, flag.format(folder=tmp_path), "--out", finished)


@pytest.mark.parametrize("file", ["generation_config.json", "tokenizer_config.json"])
def test_a_model_may_move_but_not_change(finished, llama, job, tmp_path, file):
    command = [
        "label",
        *job,
        "--model",
        shutil.copytree(llama, tmp_path / "moved"),
        "--out",
        finished,
    ]
    assert "0 to go" in succeed(*command).err
    path = tmp_path / "moved" / file
    path.write_text(json.dumps(json.loads(path.read_text()) | {"eos_token_id": 7}))
    assert "another model" in refusal(*command)


def test_taps_layers_and_a_chat_template(llama, job, tmp_path):
    options = ["--taps=mlp,residual", "--layers=3,1-2", "--chat_template"]
    succeed("label", *job, *options, "--out", tmp_path)
    run = jaxsep.open_run(tmp_path)
    assert "add_generation_prompt" in run.manifest["settings"]["prompt"]["chat_template"]
    assert run.rows[0].prompt.endswith("[assistant]")
    for tap in ("mlp", "residual"):
        expected = (
            jaxsep.load_model(llama, "float32")
            .activations([run.rows[0].prompt_tokens], tap=tap)
            .hidden
        )
        np.testing.assert_allclose(
            run.activations("tbg", tap=tap)[0], expected[1:, 0, -1], atol=5e-4
        )
    succeed("train", "--run", tmp_path, "--tap=residual")
    detector = jaxsep.Detector.load(tmp_path / "detector")
    assert (detector.tap, detector.layers) == ("residual", [3])
    assert "no tap 'hidden'" in refusal("train", "--run", tmp_path, "--tap=hidden")


def test_bfloat16_activations_are_stored_as_they_are(job, tmp_path):
    succeed("label", *job, "--dtype=bfloat16", "--limit=2", "--out", tmp_path)
    (array,) = tmp_path.glob("activations/*/zarr.json")
    assert json.loads(array.read_text())["data_type"] == "bfloat16"
    states = np.asarray(jaxsep.open_run(tmp_path).activations("slt"))
    assert (states.dtype, states.shape) == (np.float32, (2, 4, 64))


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--data={folder}/absent.jsonl", "absent.jsonl: No such file"),
        ("--model={folder}/no/such/model", "There is no model"),
        ("--model={nli}", "'deberta-v2', which is not supported as a language model"),
        ("--data={folder}/long.txt", "more than the model's context of 1024"),
        ("--limit=49", "at least 50 questions; got 49"),
        ("--out={folder}", "exists and is not a run"),
        ("--out={folder}/long.txt/run", "long.txt is not a writable folder"),
        ("--out=s3://bucket/run", "Expected a folder, or gs://BUCKET/FOLDER"),
        ("--temperature=inf", "finite"),
        ("--device_memory=nan", "between"),
        ("--coordinator=127.0.0.1", "expected something like"),
        ("--data=~no-such-user/a", "No such file"),
        ("--context", "demo has no context"),
        ("--judge_url=http://127.0.0.1/v1", "--judge must name the model"),
        ("--judge={nli}", "not supported as a language model"),
        ("--layers=9", "layers 0 to 3"),
        ("--layers=top", "expected something like"),
        ("--taps=keys", "'keys'"),
        ("--temperature=0", "above 0"),
        ("--mesh=3x3", "takes 9 devices"),
        ("--device_memory=0.001", "does not fit the mesh 1x1"),
        ("--colour", "Unknown command line flag"),
        ("stray", "only flags"),
    ],
)
def test_bad_input_gets_one_line_before_any_loading(
    job, llama, nli, tmp_path, no_loading, flag, message
):
    (tmp_path / "long.txt").write_text("\n".join([*map(str, range(55)), "Why? " * 2000]))
    flag = flag.format(folder=tmp_path, llama=llama, nli=nli)
    assert message in refusal("run", *job, "--out", tmp_path / "run", flag)
    assert os.listdir(tmp_path) == ["long.txt"]


@pytest.mark.parametrize("fault", ["everywhere", "after one token of a sample"])
def test_non_finite_values_never_reach_a_row(finished, llama, job, tmp_path, fault):
    file = edited(llama, tmp_path / "model") / "model.safetensors"
    tensors, row = safetensors.numpy.load_file(file), jaxsep.open_run(finished).rows[0]
    if fault == "everywhere":
        tensors["model.norm.weight"][:] = np.inf
    else:
        drawn = {tokens[0] for tokens in row.tokens[1:] if len(tokens) > 1}
        token = min(drawn - {*row.prompt_tokens, *row.tokens[0]})
        tensors["model.embed_tokens.weight"][token] = np.nan
    safetensors.numpy.save_file(tensors, file)
    job = [*job, "--limit=1"]
    outcome = attempt("label", *job, "--model", file.parent, "--out", tmp_path / "run")
    assert (outcome.status, jaxsep.open_run(tmp_path / "run").rows) == (1, [])
    assert "non-finite" in outcome.err


def test_a_gated_model_says_how_to_get_access(tmp_path):
    class Gate(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(403)
            self.send_header("X-Error-Code", "GatedRepo")
            self.end_headers()

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Gate) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [
            sys.executable,
            "-m",
            "jaxsep",
            "label",
            "--model=some/model",
            f"--out={tmp_path}",
        ]
        variables = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        variables.pop("HF_HUB_OFFLINE", None)
        result = subprocess.run(command, env=variables, capture_output=True, text=True)
        server.shutdown()
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Ask for access at https://huggingface.co/some/model" in result.stderr


def test_equal_entropies_are_refused(finished, tmp_path):
    rewritten(finished, tmp_path, lambda row: {"semantic_entropy": 0.0})
    assert "same semantic entropy" in refusal("train", "--run", tmp_path)
    assert "no results yet" in refusal("report", "--run", tmp_path)


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        (lambda row: {"correct": None, "answers": []}, "None has a reference"),
        (lambda row: {"correct": False}, "every answer wrong"),
        (lambda row: {"correct": None, "semantic_entropy": float(row.rank == 0)}, "for 1 question"),
    ],
)
def test_thin_labels_still_give_a_probe_and_a_report(finished, tmp_path, change, sentence):
    records = succeed("train", "--run", rewritten(finished, tmp_path, change)).records
    succeed("report", "--run", tmp_path)
    assert {x["value"] for x in records if x["target"] == "wrong" and x["metric"] != "aurac"} == {
        None
    }
    assert sentence in (tmp_path / "report.html").read_text()
    assert np.isfinite(jaxsep.Detector.load(tmp_path / "detector").head.weights).all()


def test_the_report_is_self_contained_and_text_stays_text(finished, tmp_path):
    nasty = '<script>alert(1)</script><img src="x">{{ 7 * 7 }}'
    fields = {"answer": nasty, "answers": [nasty], "samples": [nasty] * 4, "prompt": nasty}
    rewritten(finished, tmp_path, lambda row: fields | {"question": nasty + row.id})
    succeed("train", "--run", tmp_path)
    assert str(tmp_path / "report.html") in succeed("report", "--run", tmp_path).err
    tags, texts, parser = [], [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda *tag: tags.append(tag), texts.append
    parser.feed((tmp_path / "report.html").read_text())
    assert "script" not in [name for name, _ in tags]
    links = [value for _, pairs in tags for key, value in pairs if key in ("src", "href")]
    assert [link[:18] for link in links] == ["data:image/svg+xml"] * 4
    assert (
        texts.count(nasty) > 30
    )  # 10 or more questions with their answers and samples, and a prompt


def test_damaged_stale_and_newer_runs_are_refused(finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    run = jaxsep.open_run(folder)
    run.write_shard([dataclasses.replace(run.rows[0], rank=99)], np.zeros((1, 2, 1, 4, 64), "f"))
    assert "has grown" in refusal("report", "--run", folder)
    shutil.rmtree(next(folder.glob("activations/*/c")))
    assert "damaged" in attempt("train", "--run", folder).err
    run.storage.write_json(run_folder.MANIFEST, {"format_version": FORMAT_VERSION + 1})
    assert "Upgrade jaxsep" in refusal("export", "--run", folder)
    assert "not a run" in refusal("export", "--run", tmp_path)
    with pytest.raises(jaxsep.InputError, match="not a detector"):
        jaxsep.Detector.load(tmp_path)


def test_help_shows_a_commands_own_flags_and_flagfiles_work(tmp_path):
    shown = succeed("questions", "--help").out
    names = [word for word in shown.split() if word.startswith("--") and "_column" not in word]
    assert names == ["--data", "--flagfile"]
    (tmp_path / "q.txt").write_text("Why?")
    (tmp_path / "flags").write_text(f"# A comment\n--data={tmp_path}/q.txt\n")
    (record,) = succeed("questions", "--flagfile", tmp_path / "flags").records
    assert record | {"id": ""} == {"id": "", "question": "Why?", "answers": [], "context": None}
    assert "There is no command" in refusal("lable")
    assert "required" in refusal("train")


def test_names_cannot_steer_a_terminal(job, tmp_path):
    name = "\x1b[2J\x07quiz"
    (tmp_path / f"{name}.txt").write_text("\n".join(x.question for x in tiny.QUESTIONS[:5]))
    data = f"--data=demo,{tmp_path / name}.txt"
    said = succeed("run", *job, data, "--limit=50", "--out", tmp_path / name).err
    assert said.count("[2J quiz") >= 2  # the task is too small for the studies; the report's path
    assert "\x1b[2J" not in said + (tmp_path / name / "report.html").read_text()
    assert jaxsep.open_run(tmp_path / name).tasks == ["demo", " [2J quiz"]


def test_a_command_does_not_import_pytorch(finished):
    program = "import sys, jaxsep.cli.main as m; m.main(); sys.exit('torch' in sys.modules)"
    command = [sys.executable, "-c", program, "ask", "--detector", finished / "detector", "Why?"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, json.loads(result.stdout)["question"]) == (0, "Why?")
