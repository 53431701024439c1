"""Runs and detectors as released versions stored them. Add a sample for each new format.

`python -m tests.test_formats` writes the current one. No sample is ever rewritten.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import jaxsep
from jaxsep.data.prompts import Prompter
from jaxsep.detector import stored
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.runs import manifest
from tests.commands import succeed

SAMPLES = Path(__file__).with_name("samples")
NEWEST = max(manifest.FORMAT_VERSION, stored.FORMAT_VERSION)


def job(folder):
    models = ["--model", folder / "model", "--nli", folder / "nli", "--out", folder / "run"]
    return [*models, "--num_samples=3", "--max_new_tokens=3", "--dtype=float32", "--mesh=1x1"]


def detector_in(folder):
    return jaxsep.Detector.load(folder / "run/detector", str(folder / "model"))


def as_read(folder):
    run, detector = jaxsep.open_run(folder / "run"), detector_in(folder)
    return {
        "rows": succeed("export", "--run", folder / "run").records,
        "states": [np.asarray(run.activations(at)).sum((1, 2)).tolist() for at in ("tbg", "slt")],
        "risks": [answer.risk for answer in detector.ask(["Why?", "Who wrote Emma?"])],
    }


# In "1-ended" the tokenizer appends its end token, which that format kept in the prompt.
@pytest.mark.parametrize("version", [*range(1, NEWEST + 1), "1-ended"])
def test_a_stored_run_and_detector_open_whole_and_the_run_goes_on(version, tmp_path):
    for name in ("models", f"format-{version}"):
        shutil.unpack_archive(SAMPLES / f"{name}.zip", tmp_path)
    found, expected = as_read(tmp_path), json.loads((tmp_path / "expected.json").read_text())
    assert found["rows"] == expected["rows"]
    for name in ("states", "risks"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)
    row, template = jaxsep.open_run(tmp_path / "run").rows[0], detector_in(tmp_path).prompt
    prompter = Prompter(template, Checkpoint.open(tmp_path / "model").tokenizer)
    assert prompter.prompt([("user", row.question)]).tokens == row.prompt_tokens
    if version == 1:
        succeed("report", "--run", tmp_path / "run")
    succeed("label", *job(tmp_path), "--limit=51")
    rows = succeed("export", "--run", tmp_path / "run").records
    assert (rows[:50], len(rows)) == (expected["rows"], 51)
    for settings in (
        jaxsep.open_run(tmp_path / "run").manifest["settings"],
        detector_in(tmp_path).settings,
    ):
        rules = settings["grader"], settings["clustering"]
        assert rules == (
            ("f1", "entailment") if version in (1, 2, "1-ended") else ("values", "values")
        )
    assert jaxsep.open_run(tmp_path / "run").activations("slt").read().result().shape[0] == 51


def write_sample(folder):
    shutil.unpack_archive(SAMPLES / "models.zip", folder)
    succeed("label", *job(folder), "--limit=50", "--p_true")
    succeed("train", "--run", folder / "run")
    for file in (folder / "run/manifest.json", folder / "run/detector/_CHECKPOINT_METADATA"):
        file.write_text(file.read_text().replace(f"{folder}/", ""))
    (folder / "expected.json").write_text(json.dumps(as_read(folder)))
    for name in ("model", "nli", "run/fits"):
        shutil.rmtree(folder / name)
    shutil.make_archive(SAMPLES / f"format-{NEWEST}", "zip", folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_sample(Path(scratch).resolve())
