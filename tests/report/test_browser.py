"""The pages in a real browser, with their content security policy taken out."""

import os
import re
import shutil
import subprocess

import pytest

from tests.commands import rewritten, succeed

BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
MARK = "document.documentElement.dataset.ran=1"
NASTY = f"</title></pre></td>\"'><script>{MARK}</script><img src=x onerror={MARK}>"
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium or Chrome")


def as_loaded(page, folder):
    (folder / "page.html").write_text(re.sub("<meta http-equiv.*", "", page))
    quiet = "gpu quic background-networking component-update sync"
    options = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet.split())]
    options += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    options += [f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    command = [BROWSER, *options, (folder / "page.html").as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout


def test_text_in_a_report_never_runs(finished, tmp_path):
    fields = {"answer": NASTY, "answers": [NASTY], "samples": [NASTY] * 4, "prompt": NASTY}
    run = rewritten(finished, tmp_path / "run", lambda row: fields | {"question": NASTY + row.id})
    about = (run / "manifest.json").read_text()
    escaped = NASTY.replace('"', '\\"')
    (run / "manifest.json").write_text(
        re.sub('"name": "/[^"]*', lambda _: f'"name": "{escaped}', about)
    )
    succeed("train", "--run", run)
    succeed("report", "--run", run)
    page = (run / "report.html").read_text()
    shown = as_loaded(page, tmp_path)
    assert "data-ran" not in shown
    assert shown.count(f"&lt;script&gt;{MARK}") > 25
    assert "data-ran" in as_loaded(page.replace("<body>", f"<body>{NASTY}"), tmp_path)
