"""The manual's examples, links and references. `python -m tests.test_docs` rewrites flags.md."""

import collections
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from absl import flags

import jaxsep
from jaxsep.cli.main import COMMANDS
from jaxsep.defaults import MODEL, NLI
from jaxsep.estimators.table import ESTIMATORS
from tests import tiny
from tests.commands import small_job, succeed

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "third_party/README.md"]


def blocks(page, language):
    return "\n".join(re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def commands(page):
    text = blocks(page, "sh").replace("\\\n", " ")
    lines = re.findall(r"(?<!cd )\bjaxsep (.*?)'?$", text, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def flags_of(name):
    values = flags.FlagValues()
    values.set_gnu_getopt()
    COMMANDS[name].define_flags(values)
    return values


def flag_reference():
    takers = collections.defaultdict(list)
    for command in COMMANDS:
        values = flags_of(command)
        for flag in (values[name] for name in values):
            default = "" if flag.default is None or flag.boolean else f"={flag.default_unparsed}"
            about = flag.help.replace("|", "\\|").replace("<", "&lt;")
            takers[flag.name, default, about].append(command)
    rows = (
        f"| `--{name}{default}` | {', '.join(names)} | {about} |\n"
        for (name, default, about), names in sorted(takers.items())
    )
    return (
        "# Flags\n\nWith their defaults, as `jaxsep COMMAND --help` lists them. `--noNAME` "
        "switches one off, and\n`--flagfile FILE` reads flags from a file, one a line.\n\n"
        f"| Flag | Commands | |\n|---|---|---|\n{''.join(rows)}"
    )


def test_the_references_are_complete():
    assert (ROOT / "docs/flags.md").read_text() == flag_reference()
    described = " ".join(re.findall("`(.*?)`", (ROOT / "docs/python.md").read_text()))
    assert set(jaxsep.__all__) <= set(re.findall(r"\w+", described))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_commands_parse(page, monkeypatch):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]
    monkeypatch.chdir(ROOT)
    for words in commands(page):
        flags_of(words[0])(words)
    for module in re.findall(r"python -m ([\w.]+)", page.read_text()):
        assert (ROOT / f"{module.replace('.', '/')}.py").exists()


@pytest.mark.parametrize("page", ["meaning.md", "check.md"])
def test_the_python_that_needs_no_run_runs(page, nli):
    names = {}
    exec(blocks(ROOT / "docs" / page, "python").replace(NLI, str(nli)), names)
    assert "row" not in names or len(names["checked"]["sentences"]) == 2


def test_the_commands_of_a_first_day_run(llama, nli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("questions.txt").write_text("\n".join(x.question for x in tiny.QUESTIONS))
    Path("more.csv").write_text("Question\nWhy?\n")
    Path("saved.jsonl").write_text(re.search("echo '(.*)'", (ROOT / "docs/data.md").read_text())[1])
    Path("transcripts.jsonl").write_text('{"turns": [{"question": "Why?", "answer": "So."}]}')
    run, ask, check, _ = commands(ROOT / "README.md")
    assert succeed(*run, *small_job(llama, nli), "--mesh=1x1").records
    score = commands(ROOT / "docs/detector.md")[2]
    entropy, audit = commands(ROOT / "docs/data.md")[-1], commands(ROOT / "docs/dialogue.md")[0]
    for words in (ask, score, [*audit, "--nli", nli]):
        assert 0 <= succeed(*words).records[0]["risk"] <= 1
    assert len(succeed(*entropy, "--nli", nli).records[0]["cluster_ids"]) == 3
    row = {"question": "When?", "answer": "It opened in 1889.", "context": "It opened in 1925."}
    (tmp_path / "logs.jsonl").write_text(json.dumps(row))
    assert succeed(*check, "--nli", nli).records[0]["checked_against"] == ["context"]
    assert "It opened in 1889." in (tmp_path / "audit.html").read_text()


@pytest.mark.parametrize("page", ["python.md", "devices.md", "dialogue.md", "detector.md"])
def test_the_python_in_the_docs_runs(page, llama, nli, finished, tmp_path, monkeypatch):
    code = blocks(ROOT / "docs" / page, "python")
    shutil.copytree(finished, tmp_path / "runs/demo")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code.replace(MODEL, str(llama)).replace(NLI, str(nli)), names)
    if "risks" in names:
        assert names["risks"].shape == (60,)
        return
    samples = names["chat"].turns[0].samples if "chat" in names else names["samples"].lengths.T
    assert len(samples) == 10


def test_the_notebook_runs_and_every_estimator_is_described(llama, nli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Random weights answer nothing correctly, and their answers never end.
    code = blocks(ROOT / "docs/notebooks.md", "python").replace(
        "num_samples=5,", "num_samples=5, max_new_tokens=3, mesh='1x1', grader=is_even,"
    )
    names = {"is_even": lambda answer, _: len(answer) % 2 == 0}
    exec(code.replace(MODEL, str(llama)).replace(NLI, str(nli)), names)
    assert {*ESTIMATORS, "detector", "distinct_samples"} <= set(names["table"].dropna().method)
    assert "Distinct samples" in Path("runs/sums/report.html").read_text()
    risks = jaxsep.Head(**np.load("head.npz")).risk(np.array(names["states"]))
    assert risks.tolist() == names["trained"].head.risk(np.array(names["states"])).tolist()
    assert all(f"`{name}`" in (ROOT / "docs/estimators.md").read_text() for name in ESTIMATORS)


if __name__ == "__main__":
    (ROOT / "docs/flags.md").write_text(flag_reference())
