"""The words and examples that a report opens with."""

import types

from jaxsep.report.verdict import verdict
from tests.commands import rewritten, succeed


def results(low, target="wrong"):
    values = {"detector": 0.8, "log_likelihood_sum": 0.7, "log_likelihood_mean": 0.6}
    shared = {"target": target, "metric": "auroc", "low": low, "high": 0.9}
    methods = [shared | {"method": name, "value": value} for name, value in values.items()]
    return {"methods": methods, "detector": {"tested_scores": [3, 0, 2, 1, -1]}}


def test_a_verdict_claims_no_more_than_its_interval():
    rows = [types.SimpleNamespace(correct=x) for x in (False, True, False, False, None)]
    headline, own, rival, half = verdict(results(0.7), rows)
    assert headline == "The detector does better than chance."
    assert "a right one 80% of the time (70% to 90%)" in own
    assert ("has 70%" in rival, "50% are right, against 25%" in half) == (True, True)
    assert "do not show" in verdict(results(0.5), rows)[0]
    assert "high semantic entropy" in verdict(results(0.7, "high_entropy"), rows)[1]


def test_examples_come_before_the_tables(finished, tmp_path):
    run = rewritten(finished, tmp_path, lambda row: {"correct": row.rank % 2 == 0})
    succeed("train", "--run", run, "--scores=semantic_entropy")
    succeed("report", "--run", run)
    opening, rest = (run / "report.html").read_text().split("Confidently wrong answers")
    assert ("of the time" in opening, "<img" in opening) == (True, False)
    assert rest.split("Measurements")[0].count('class="wrong"') == 5
