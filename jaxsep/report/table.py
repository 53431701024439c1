"""The results table, as cells for the page and as text for a terminal."""

from typing import Any, NamedTuple

TARGETS = {"wrong": "Wrong answer", "high_entropy": "High semantic entropy"}

# A method's name for people, and whether it needs the samples as well as the answer.
_METHODS = {
    "probe_slt": ("Probe, after the answer (SLT)", False),
    "probe_tbg": ("Probe, before the answer (TBG)", False),
    "semantic_entropy": ("Semantic entropy", True),
    "likelihood_semantic_entropy": ("Semantic entropy, by likelihood", True),
    "naive_entropy": ("Naive entropy", True),
    "log_likelihood_mean": ("Log-likelihood, mean", False),
    "log_likelihood_sum": ("Log-likelihood, sum", False),
    "log_likelihood_worst": ("Log-likelihood, worst token", False),
}


class Line(NamedTuple):
    name: str
    needs_samples: bool
    estimates: dict[str, dict[str, float] | None]

    @property
    def cells(self) -> list[str]:
        shown = "{auroc:.3f} ({low:.3f} to {high:.3f})"
        values = [shown.format(**found) if found else "n/a" for found in self.estimates.values()]
        return [self.name, "yes" if self.needs_samples else "no", *values]


HEADER = ["Method", "Needs samples", *TARGETS.values()]


def lines(results: dict[str, Any]) -> list[Line]:
    return [
        Line(*_METHODS[entry["method"]], {target: entry[target] for target in TARGETS})
        for entry in results["methods"]
    ]


def summary(results: dict[str, Any]) -> str:
    rows, graded, wrong = results["rows"], results["graded"], results["wrong"]
    if not graded:
        return f"{rows:,} questions. None has a reference answer, so none is known to be wrong."
    among = "" if graded == rows else f" of the {graded:,} with a reference"
    sentence = f"{rows:,} questions, {1 - wrong / graded:.0%}{among} answered correctly."
    if wrong in (0, graded):
        verdict = "wrong" if wrong else "right"
        return f"{sentence} With every answer {verdict}, AUROC for wrong answers is undefined."
    return sentence


def as_text(results: dict[str, Any]) -> str:
    table = [HEADER, *(line.cells for line in lines(results))]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    body = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    title = f"AUROC (95% interval), by {results['folds']}-fold cross-validation:"
    return "\n".join([summary(results), title, "", *body])
