"""Every estimator from saved samples, beside LM-Polygraph: the time, and whether the two agree."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.stats

import jaxsep
from experiments.benchmarks.bench import PEERS_RULE, Bench, Line, Side, side
from jaxsep.estimators.observed import scores_of
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.sampling.alignment import token_pieces

_WIDTH = 960  # of the samples' states, which are random: both sides only do algebra on them


def estimators(bench: Bench) -> Iterator[Line]:
    rows, saved = _saved_rows(bench), bench.scratch / "scored.json"
    saved.write_text(json.dumps(rows))
    job = "entropy", f"--nli={bench.nli}", f"--data={saved}", "--dtype=float32", PEERS_RULE
    whole = bench.warm(lambda: bench.command(*job, "--scores=all"))
    run = bench.peer("polygraph", "all_scores", nli=bench.nli, rows=rows[: bench.sized(16, 8)])
    ours = list(map(json.loads, whole.output.splitlines()))
    timed = Side("", whole.seconds / len(rows), whole.peak_bytes)
    yield Line("All estimators", timed, side("LM-Polygraph", run), 5, _agreement(ours, run.result))


def _saved_rows(bench: Bench) -> list[dict[str, Any]]:
    run = jaxsep.open_run(bench.label(bench.sized(64, 8), "--fast", may_compile=True).folder)
    tokenizer, random = Checkpoint.open(bench.model).tokenizer, np.random.default_rng(0)
    return [
        record
        | {
            "tokens": [
                token_pieces(tokenizer, tokens[: len(counted)])
                for tokens, counted in zip(row.tokens[1:], row.log_probs[1:], strict=True)
            ],
            "sample_states": random.normal(size=(len(row.samples), _WIDTH)).round(3).tolist(),
        }
        for record, row in zip(run, run.rows, strict=True)
    ]


def _agreement(ours: list[dict[str, Any]], theirs: dict[str, Any]) -> str:
    """Compares the kernels on the peer's own similarities, and then both sides' final scores."""
    scores, rows = theirs["scores"], ours[: len(theirs["observed"])]
    observed: Any = [row | own for row, own in zip(rows, theirs["observed"], strict=True)]
    names = [name for name in scores if name != "semantic_entropy"]
    gap = max(np.abs(x - scores[name]).max() for name, x in scores_of(names, observed).items())
    likeness = (
        f"{name} {scipy.stats.pearsonr([row[name] for row in rows], own).statistic:.4f}"
        for name, own in scores.items()
    )
    return f"the kernels differ by at most {gap:.0e}; correlations: {', '.join(likeness)}"
