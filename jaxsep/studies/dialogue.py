"""The analyses of the paper on memory-conditioned semantic entropy, and a test on planted changes.

Intervals come from resampling whole dialogues.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxsep.data.dialogues import Dialogue
from jaxsep.dialogue.planting import ANSWER_TYPES
from jaxsep.dialogue.scoring import Scorer, as_records, moments_of, padded
from jaxsep.kernels.consistency import turn_scores
from jaxsep.kernels.metrics import auroc
from jaxsep.semantics.token_f1 import passes_f1
from jaxsep.studies.bench import Records, Tables
from jaxsep.training.bootstrap import Bootstrap, Draws, estimate

PENALTIES = (0.001, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
_ENTROPIES = ("likelihood_semantic_entropy", "mc_se", "plain_mc_se")


class Turns:
    """The same turns, scored with retrieved memory and in the paper's plain form."""

    def __init__(self, retrieved: Records, plain: Records):
        self.by_memory = {"retrieved": retrieved, "plain": plain}
        self.records = [
            ours | {f"plain_{name}": value for name, value in theirs.items()}
            for ours, theirs in zip(retrieved, plain, strict=True)
        ]
        self.bootstrap = Bootstrap(self["dialogue"])

    def __getitem__(self, field: str) -> np.ndarray:
        return np.array([record.get(field) for record in self.records])

    def score(self, name: str) -> np.ndarray:
        return np.nan_to_num(self[name].astype(float))

    def mean(self, name: str, counted: np.ndarray) -> Draws:
        return self.bootstrap.mean(self.score(name), counted)


def in_plain_form(scorer: Scorer, dialogues: Sequence[Dialogue], scored: Records) -> Records:
    """The turns of `scored` by the paper's rule, without clustering them again."""
    moments = (moment for dialogue in dialogues for moment in moments_of(dialogue))
    known = [m._replace(cluster_ids=x["cluster_ids"]) for m, x in zip(moments, scored, strict=True)]
    return as_records(dialogues, dataclasses.replace(scorer, memory="plain").score(known))


def study(generated: Turns, planted: Turns, real: Records) -> Tables:
    return {
        "planted": list(_planted(planted)),
        "flags": list(_flags(planted, real)),
        "by_turn": list(_by_turn(generated)),
        "regimes": list(_regimes(generated)),
        "correlation": list(_correlation(generated)),
        "penalty": list(_penalty(generated)),
    }


def _planted(turns: Turns) -> Iterator[dict[str, Any]]:
    """Scores are compared on the turns that have samples. Drift needs none, so it is also tested
    on every turn after the first."""
    changed = turns["planted"] == "changed"
    sampled = np.array([bool(record["samples"]) for record in turns.records])
    subsets = {"all": changed} | {kind: turns["kind"] == kind for kind in ("repeat", "paraphrase")}
    subsets |= {kind: turns["answer_type"] == kind for kind in ANSWER_TYPES}
    tested = dict.fromkeys(
        ("risk", "plain_risk", "mc_se", "plain_mc_se", "semantic_entropy"), sampled
    )
    for name, subset in subsets.items():
        for score, among in (tested | {"drift": turns["turn"] > 1}).items():
            counted = among & (subset | ~changed)
            found = estimate(turns.bootstrap.metric(auroc, changed, turns.score(score), counted))
            yield {
                "changes": name,
                "score": score,
                "changed": int((counted & changed).sum()),
                **found,
            }


def _flags(planted: Turns, real: Records) -> Iterator[dict[str, Any]]:
    sorts = {name: planted["planted"] == name for name in ("changed", "kept", "reworded")}
    sorts["unrelated"] = (planted["kind"] == "unrelated") & (planted["turn"] > 1)
    for name, counted in sorts.items():
        for memory, field in (("retrieved", "flagged"), ("plain", "plain_flagged")):
            found = estimate(planted.mean(field, counted))
            yield {"turns": name, "memory": memory, "cases": int(counted.sum()), **found}
    if real:
        names, flagged = (np.array([x[field] for x in real]) for field in ("dialogue", "flagged"))
        found = estimate(Bootstrap(names).mean(flagged))
        yield {"turns": "real", "memory": "retrieved", "cases": len(real), **found}


def _by_turn(turns: Turns) -> Iterator[dict[str, Any]]:
    """Figure 3."""
    for score in _ENTROPIES:
        for turn in np.unique(turns["turn"]).tolist():
            yield {
                "score": score,
                "turn": turn,
                **estimate(turns.mean(score, turns["turn"] == turn)),
            }


def _regimes(turns: Turns) -> Iterator[dict[str, Any]]:
    """Table 1, figure 4 and section 8.5."""
    filled, again = turns["turn"] > 1, np.isin(turns["kind"], ["repeat", "paraphrase"])
    for score in _ENTROPIES:
        field = "plain_conflicting" if score.startswith("plain") else "conflicting"
        conflicting = np.array([any(record[field]) for record in turns.records])
        contrasts = [
            {"filled_memory": filled, "empty_memory": ~filled},
            {"repeated_question": again, "new_question": filled & ~again},
            {"a_conflicting_sample": conflicting, "none": filled & ~conflicting},
        ]
        for contrast in contrasts:
            means = {name: turns.mean(score, counted) for name, counted in contrast.items()}
            for name, counted in contrast.items():
                yield {
                    "turns": name,
                    "score": score,
                    "cases": int(counted.sum()),
                    **estimate(means[name]),
                }
            first, second = means.values()
            yield {"turns": "_minus_".join(means), "score": score, **estimate(first - second)}


def _correlation(turns: Turns) -> Iterator[dict[str, Any]]:
    """Section 7.2. Neither outcome owes anything to the NLI model."""
    answers = {(x["dialogue"], x["turn"]): x["answer"] for x in turns.records}
    references = {
        "wrong": [x.get("references", ()) for x in turns.records],
        "inconsistent": [
            [answers[x["dialogue"], x["repeats"]]] if "repeats" in x else [] for x in turns.records
        ],
    }
    for outcome, expected in references.items():
        correct = list(map(passes_f1, turns["answer"].tolist(), expected, strict=True))
        known, y = (
            np.array([x is not None for x in correct]),
            np.array([x is False for x in correct]),
        )
        for score in ("semantic_entropy", *_ENTROPIES, "conflict", "risk"):
            x = turns.score(score)
            mean_x, mean_y, xy, xx = (turns.bootstrap.mean(v, known) for v in (x, y, x * y, x * x))
            with np.errstate(invalid="ignore", divide="ignore"):
                spread = np.sqrt((xx - mean_x**2) * mean_y * (1 - mean_y))
                draws = np.where(spread > 1e-9, (xy - mean_x * mean_y) / spread, np.nan)
            yield {"score": score, "outcome": outcome, "cases": int(known.sum()), **estimate(draws)}


def _penalty(turns: Turns) -> Iterator[dict[str, Any]]:
    for memory, records in turns.by_memory.items():
        columns = padded(
            [(x["cluster_ids"], x["log_likelihoods"], x["conflicting"]) for x in records]
        )
        affected = np.asarray(columns[2].any(-1))
        for penalty in PENALTIES if affected.any() else ():
            mc_se = turn_scores(*columns, turns.score("drift"), penalty).mc_se
            draws = turns.bootstrap.mean(np.asarray(mc_se), affected)
            yield {
                "memory": memory,
                "penalty": penalty,
                "cases": int(affected.sum()),
                **estimate(draws),
            }
