import json
import os
import subprocess
import sys

from tests import buckets
from tests.commands import assert_same_run, small_job


def test_models_and_runs_in_a_bucket(finished, llama, nli, tmp_path):
    job = [*small_job("gs://bucket/model", "gs://bucket/nli"), "--out=gs://bucket/run"]
    commands = [
        ["convert", f"--model={llama}", "--out=gs://bucket/model"],
        ["run", *job, "--limit=55"],
        ["run", *job],  # extends the run, and replaces its probes
    ]
    code = f"""
import jaxsep
from jaxsep.cli.main import main
for command in {commands!r}:
    main(command)
print(jaxsep.Detector.load("gs://bucket/run/detector").entropy_threshold)
"""
    with buckets.serve() as (objects, variables):
        objects |= {f"nli/{file.name}": ("1", file.read_bytes()) for file in nli.iterdir()}
        command, variables = [sys.executable, "-c", code], os.environ | variables
        result = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=400)
    assert result.returncode == 0, result.stderr
    for name, (_, content) in objects.items():
        if not name.endswith("/"):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content)
    assert_same_run(tmp_path / "run", finished)
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert (results["rows"], results["threshold"]) == (60, float(result.stdout.split()[-1]))
    assert "60 questions" in (tmp_path / "run/report.html").read_text()
