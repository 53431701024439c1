"""`jaxsep.label`, `train` and `evaluate`."""

import json
import shutil
from functools import partial

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
import transformers
from absl import flags
from sklearn.metrics import roc_auc_score

import jaxsep
from jaxsep.cli import label as label_command
from jaxsep.data.fields import Columns
from jaxsep.data.sources import as_tasks
from jaxsep.estimators.table import ESTIMATORS, FREE, Choice
from jaxsep.runs.observing import run_scores
from jaxsep.runs.options import LabelOptions
from jaxsep.semantics.own_judge import FunctionJudge
from tests import tiny
from tests.commands import assert_same_run, small_job, succeed

SMALL = {"num_samples": 4, "max_new_tokens": 6, "dtype": "float32", "mesh": "1x1"}
QUESTIONS = [{"question": f"What is {n} and {n}?", "answers": [str(2 * n)]} for n in range(8)]


def is_even(answer, references, step=2):
    return len(answer) % step == 0


def same_length(premise, hypothesis):
    return len(premise) == len(hypothesis)


def aurocs(results):
    table = pd.DataFrame(results).query("target == 'wrong' and metric == 'auroc'")
    return dict(zip(table.method, table.value, strict=True))


def test_the_keywords_are_the_flags_with_their_defaults():
    label_command.define_flags(values := flags.FlagValues())
    for_hosts = {"distributed", "coordinator", "num_hosts", "host_id"}
    assert set(values) - for_hosts == {"data", "out", *LabelOptions.model_fields}
    values(["label", "--out=x"])
    assert LabelOptions.of(**label_command.keywords(values)) == LabelOptions.of()


def test_every_form_of_data_gives_the_same_questions(tmp_path):
    frame = pd.DataFrame(QUESTIONS)
    frame.to_json(path := tmp_path / "sums.jsonl", orient="records", lines=True)
    arrays = frame.assign(answers=frame.answers.map(np.array), note=pd.NA)
    forms = [path, str(path), [path], f"Sums={path}", QUESTIONS, iter(QUESTIONS), frame, arrays]
    forms += [frame.set_index("question"), frame.to_dict("list"), pyarrow.table(frame)]
    for form in [*forms, {"Sums": frame}]:
        (task,) = as_tasks(form, Columns())
        assert [(x.question, list(x.answers)) for x in task.questions] == [
            tuple(row.values()) for row in QUESTIONS
        ]
    gaps = {"question": ["A?", "B?", "C?"], "answers": [pd.NA, pd.NaT, {"y", "x"}]}
    assert [x.answers for x in as_tasks(gaps, Columns())[0].questions] == [(), (), ("x", "y")]
    for texts in (frame.question, ["What is a.txt?", "Why?"]):
        assert [x.question for x in as_tasks(texts, Columns())[0].questions] == list(texts)
    assert [x.name for x in as_tasks({"A": frame, "B": path}, Columns())] == ["A", "B"]


def test_python_labels_and_trains_as_the_command_does(llama, nli, finished, tmp_path):
    run = jaxsep.label(
        "demo", tmp_path, model=llama, nli=jaxsep.load_judge(str(nli)), limit=60, **SMALL
    )
    assert_same_run(tmp_path, finished)
    results = jaxsep.train(run)
    stored = json.loads((finished / "results.json").read_text())["methods"]
    pd.testing.assert_frame_equal(pd.DataFrame(results), pd.DataFrame(stored), atol=0.02)
    assert set(FREE) == set(ESTIMATORS) & {x["method"] for x in results}
    assert results.head is results.detector.head
    assert list(pd.DataFrame(run).answer) == [row.answer for row in run.rows]


def test_own_functions_judge_grade_and_score_and_reach_the_report(llama, tmp_path):
    questions = pd.DataFrame({"q": [x.question for x in tiny.QUESTIONS[:60]], "answer": "<b>"})
    job = {"model": llama, "question_column": "q", "clustering": "entailment", **SMALL}
    run = jaxsep.label(questions, tmp_path, nli=same_length, grader=is_even, **job)
    for row in run:
        assert row["correct"] == is_even(row["answer"], [])
        assert len(set(row["cluster_ids"])) == len(set(map(len, row["samples"])))
    wrong, lengths = [not x["correct"] for x in run], [len(x["samples"][0]) for x in run]
    own = {
        "<i>mine": lambda row: len(row["samples"][0]),
        "given": pd.Series(wrong, [x["id"] for x in run]).sort_values(),
    }
    untrained = jaxsep.evaluate(run, own)
    assert aurocs(untrained)["<i>mine"] == pytest.approx(roc_auc_score(wrong, lengths), abs=1e-6)
    assert "<i>" not in untrained._repr_html_()
    assert "60 questions" in run._repr_html_()

    assert "degree" not in aurocs(jaxsep.train(run, scores="naive_entropy"))
    with pytest.raises(jaxsep.InputError, match="Pass it again"):
        jaxsep.evaluate(run, "degree")
    found = aurocs(jaxsep.evaluate(tmp_path, ["degree", own], nli=same_length))
    assert list(found)[-4:] == ["naive_entropy", "degree", "<i>mine", "given"]
    assert (found["given"], next(iter(found))) == (1, "detector")
    assert (
        aurocs(jaxsep.evaluate(run, {"given": {x["question"]: x["correct"] for x in run}}))["given"]
        == 0
    )
    page = (tmp_path / "report.html").read_text()
    assert all(x in page for x in ("&lt;i&gt;mine", "Degree score", "By the function is_even"))

    again = jaxsep.label(questions, tmp_path, nli=same_length, judge=lambda *_: True, **job)
    assert all(row["correct"] for row in again)
    again = jaxsep.label(questions, tmp_path, nli=same_length, grader="values", **job)
    assert (again.judge, all(row["correct"] for row in again)) == (None, False)
    again[0]["samples"].clear()
    assert again[0]["samples"]
    with pytest.raises(jaxsep.InputError, match="another nli"):
        jaxsep.label(questions, tmp_path, nli=lambda *_: True, **job)


def test_a_runs_scores_are_those_of_its_saved_samples(llama, nli, finished, tmp_path):
    folder = shutil.copytree(finished, tmp_path / "run")
    job = "label", *small_job(llama, nli), "--mesh=1x1", "--out", folder
    succeed(*job, "--scores=sar,eigenscore")
    succeed(*job, "--limit=62")  # what was asked for once is kept whole
    run = jaxsep.open_run(folder)
    scores = run_scores(run)
    assert set(scores) == set(ESTIMATORS) - {"p_true"}
    assert all(np.isfinite(own).all() for own in scores.values())
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)

    @torch.inference_mode()
    def states(row):
        for tokens, length in zip(row.tokens[1:], row.lengths[1:], strict=True):
            found = model(
                torch.tensor([row.prompt_tokens + tokens[:length]]), output_hidden_states=True
            )
            yield found.hidden_states[model.config.num_hidden_layers // 2][0, -1].tolist()

    whole = [n for n, row in enumerate(run.rows) if all(x.answer for x in row.replies)]
    assert len(whole) > 2
    rows = [run[n] | {"sample_states": list(states(run.rows[n]))} for n in whole]
    for n, row in zip(whole, jaxsep.entropy(rows, nli, scores="all"), strict=True):
        for name in set(scores) - {"sar"}:
            assert row[name] == pytest.approx(scores[name][n], abs=2e-3), name
    notes = set((folder / "notes").rglob("*"))
    assert {"cocoa", "detector"} <= {x["method"] for x in succeed("train", "--run", folder).records}
    succeed("report", "--run", folder, "--scores=sar")
    assert set((folder / "notes").rglob("*")) == notes
    assert list(run_scores(run, Choice.of("sar"))) == ["sar"]


def from_elsewhere(count, seed):
    """Layer 1 of 3 holds how sure the model is, which decides both its samples and its grade."""
    random = np.random.default_rng(seed)
    sure, states = random.random(count), random.standard_normal((count, 3, 12))
    states[:, 1, 0] = 5 * sure
    rows = [
        {
            "question": f"Number {seed} {n}?",
            "answer": "7",
            "answers": ["7" if random.random() < chance else "8"],
            "samples": ["7" if random.random() < chance else str(10 + k) for k in range(6)],
        }
        for n, chance in enumerate(sure)
    ]
    return rows, states, sure


def test_states_from_elsewhere_give_a_calibrated_head():
    rows, states, _ = from_elsewhere(400, 0)
    results = jaxsep.train(pd.DataFrame(rows), torch.tensor(states), nli=same_length)
    about, wrong = results.details["detector"], [x["answers"] != ["7"] for x in rows]
    assert (about["layer"], about["risk_of"]) == (1, "wrong")
    assert aurocs(results)["detector"] == pytest.approx(
        roc_auc_score(wrong, about["tested_risks"]), abs=0.01
    )
    _, new_states, sure = from_elsewhere(400, 1)
    assert np.abs(results.head.risk(new_states) - (1 - sure)).mean() < 0.08

    for row in rows:
        row |= {"answers": None, "answer_log_probs": [-len(set(row["samples"]))]}
    flat = jaxsep.train(rows, states[:, 0], nli=same_length)
    assert flat.details["detector"]["risk_of"] == "high_entropy"
    low, high = flat.head.risk(np.zeros((2, 12)), [1.0, 6.0])
    assert low < 0.2 < 0.8 < high
    with pytest.raises(jaxsep.InputError, match="surprisal"):
        flat.head.risk(states[:, 0])


def test_saved_rows_are_evaluated_from_a_frame_or_a_file(tmp_path):
    rows = from_elsewhere(30, 0)[0]
    frame = pd.DataFrame(rows).assign(correct=lambda x: x.pop("answers").str[0] == "7")
    frame.to_csv(tmp_path / "a.csv", index=False)
    entropies = [round(x["semantic_entropy"], 5) for x in jaxsep.entropy(frame, same_length)]
    expected = {"semantic_entropy": pytest.approx(roc_auc_score(~frame.correct, entropies))}
    for given in (rows, frame, tmp_path / "a.csv"):
        assert aurocs(jaxsep.evaluate(given, nli=same_length)) == expected


def test_a_function_is_known_by_its_code_and_not_by_its_line():
    def revision(function):
        return FunctionJudge(function).identity["revision"]

    first = revision(lambda a, b: a == b)
    assert first == revision(lambda a, b: a == b) != revision(lambda a, b: a != b)
    assert revision(partial(is_even, step=2)) != revision(partial(is_even, step=3))


ROWS = [{"question": "Why?", "answer": "So", "samples": ["So", "No"], "correct": True}]
BAD = {
    "Is it num_samples": lambda job, run: jaxsep.label(QUESTIONS, **job, num_sample=3),
    "limit=0 cannot": lambda job, run: jaxsep.label(QUESTIONS, **job, limit=0),
    "layers='x'": lambda job, run: jaxsep.label(QUESTIONS, **job, layers="x"),
    "stop=3.*list": lambda job, run: jaxsep.label(QUESTIONS, **job, stop=3),
    "question_column": lambda job, run: jaxsep.label({"text": ["A?"], "answers": ["x"]}, **job),
    "are shuffled": lambda job, run: jaxsep.evaluate(run, {"mine": pd.Series(range(60))}),
    "model=3": lambda job, run: jaxsep.label(QUESTIONS, **job | {"model": 3}),
    "Expected nli as a model": lambda job, run: jaxsep.label(QUESTIONS, **job | {"nli": 3}),
    r"\(premise, hypothesis\)": lambda job, run: jaxsep.label(QUESTIONS, **job | {"nli": len}),
    "give that as nli": lambda job, run: jaxsep.label(QUESTIONS, **job, judge=same_length),
    "data frame of questions": lambda job, run: jaxsep.label(None, **job),
    "has no questions": lambda job, run: jaxsep.label(pd.DataFrame(), **job),
    "no question": lambda job, run: jaxsep.label(pd.DataFrame({"x": ["Why?"]}), **job),
    "one length": lambda job, run: jaxsep.label({"question": ["A?"], "answer": []}, **job),
    "out as a folder": lambda job, run: jaxsep.label(QUESTIONS, **job | {"out": 3}),
    "goes to jaxsep.evaluate": lambda job, run: jaxsep.label(QUESTIONS, **job, scores=[len]),
    "together with their `states`": lambda job, run: jaxsep.train(ROWS),
    "its own states": lambda job, run: jaxsep.train(run, np.ones((60, 3))),
    "for 1 rows": lambda job, run: jaxsep.train(ROWS, np.ones((2, 3))),
    "one array": lambda job, run: jaxsep.train(ROWS, [[1], [2, 3]]),
    "at least 50": lambda job, run: jaxsep.train(ROWS, np.ones((1, 3))),
    "form='best'": lambda job, run: jaxsep.train(run, form="best"),
    "no score 'mine'": lambda job, run: jaxsep.evaluate(run, "mine"),
    "Expected scores": lambda job, run: jaxsep.evaluate(run, 3),
    "2 values, for 1": lambda job, run: jaxsep.evaluate(ROWS, {"mine": [1, 2]}),
    "got None for row 0": lambda job, run: jaxsep.evaluate(run, lambda row: None),
    "Two scores": lambda job, run: jaxsep.evaluate(run, {"degree": len}),
    "data frame of rows": lambda job, run: jaxsep.evaluate(None),
    "No row says": lambda job, run: jaxsep.evaluate([ROWS[0] | {"correct": None}]),
    "to give True or False": lambda job, run: jaxsep.evaluate(ROWS, nli=lambda *_: "maybe"),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_arguments_are_refused_with_the_fix(cause, llama, nli, finished, tmp_path):
    with pytest.raises(jaxsep.InputError, match=cause):
        BAD[cause]({"out": tmp_path / "run", "model": llama, "nli": nli}, finished)
    assert not (tmp_path / "run").exists()
