"""Training: from a labelled run to its probes, its detector and `results.json`."""

import math
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from orbax.checkpoint import v1 as ocp

from jaxsep import hosts
from jaxsep.data.questions import digest
from jaxsep.probes import folds, training
from jaxsep.probes.detector import Detector
from jaxsep.probes.logistic import LogisticProbe
from jaxsep.runs.evaluate import estimate_auroc
from jaxsep.runs.folder import POSITIONS, RESULTS, Run
from jaxsep.runs.scores import baseline_scores

_DETECTOR_POSITION = "slt"  # the paper's choice


class _Probes(NamedTuple):
    """All that is fitted at one token position."""

    layers: training.LayerFit  # stacked
    bands: list[list[int]]  # for each fold, then for the final probe
    tested_logits: Float[np.ndarray, " rows"]  # each by the band probe that did not see the row
    final: LogisticProbe


def train(run: Run, tap: str | None = None) -> dict[str, Any]:
    """Returns the results, which it also stores."""
    rows, tap = run.rows, tap or run.taps[0]
    hosts.agree(digest(len(rows), tap), "The hosts see different rows. Is the run still growing?")
    groups, row_folds = folds.split(rows)
    entropies = np.array([row.semantic_entropy for row in rows], np.float32)
    design = training.Design.of(entropies, row_folds)
    probes = {position: _fit_position(run, position, tap, design) for position in POSITIONS}
    results = {"tap": tap, **_evaluate(run, probes, design, groups)}

    chosen = probes[_DETECTOR_POSITION]
    by_layer = {position: fitted.layers.probe._asdict() for position, fitted in probes.items()}
    about = {"tap": tap, "layers": run.layers}
    ocp.save(run.storage.path / "probes", by_layer, overwrite=True, custom_metadata=about)
    Detector(
        probe=chosen.final,
        position=_DETECTOR_POSITION,
        tap=tap,
        layers=chosen.bands[-1],
        threshold=design.final.threshold,
        model=run.manifest["model"],
        settings=run.manifest["settings"],
    ).save(run.storage.path / "detector")
    if hosts.is_first():
        run.storage.write_json(RESULTS, results)
    hosts.wait()
    return results


def _fit_position(run: Run, position: str, tap: str, design: training.Design) -> _Probes:
    states = run.activations(position, tap=tap)  # lazy: a layer or a band is read at a time

    def read(columns: int | slice) -> np.ndarray:
        with run.storage.damage_reported():
            return np.asarray(states[:, columns])

    layers = hosts.spread(
        lambda column: training.fit_layer(read(column), design),
        range(len(run.layers)),
        f"Probing each layer at {position.upper()}",
    )
    bands = training.choose_bands(layers.inner_logits, design)
    fits = hosts.spread(
        lambda job: training.fit_band(read(job[0]), job[1]),
        list(zip(bands, [*design.outer, design.final], strict=True)),
        f"Probing the best band at {position.upper()}",
    )
    tested, final = (
        np.choose(design.folds, fits.logits),
        jax.tree.map(lambda x: np.asarray(x[-1]), fits.probe),
    )
    return _Probes(layers, [run.layers[band] for band in bands], tested, final)


def _evaluate(
    run: Run, probes: dict[str, _Probes], design: training.Design, groups: np.ndarray
) -> dict[str, Any]:
    rows = run.rows
    graded = np.array([row.correct is not None for row in rows])
    wrong = np.array([row.correct is False for row in rows])
    scores = {f"probe_{at}": probes[at].tested_logits for at in reversed(POSITIONS)}
    scores |= baseline_scores(rows)
    table = np.stack(list(scores.values()))
    for_wrong = estimate_auroc(wrong[graded], table[:, graded], groups[graded])
    for_high = estimate_auroc(design.tested_high, table, groups)

    def curves(fitted: _Probes) -> dict[str, list[float | None]]:
        logits = fitted.layers.inner_logits
        values = {
            "wrong": training.held_out_auroc(logits, design, lambda _: wrong, graded),
            "high_entropy": training.held_out_auroc(
                logits, design, lambda s: s.high, design.final.train
            ),
        }
        return {k: [None if math.isnan(x) else x for x in v.tolist()] for k, v in values.items()}

    return {
        "rows": len(rows),
        "graded": int(graded.sum()),
        "wrong": int(wrong.sum()),
        "threshold": design.final.threshold,
        "high_entropy": int(design.final.high.sum()),
        "folds": len(design.outer),
        "methods": [
            # Semantic entropy defines "high", so its AUROC for it would say nothing.
            {"method": name, "wrong": a, "high_entropy": None if name == "semantic_entropy" else b}
            for name, a, b in zip(scores, for_wrong, for_high, strict=True)
        ],
        "layers": run.layers,
        "by_layer": {at: curves(fitted) for at, fitted in probes.items()},
        "bands": {at: {"final": p.bands[-1], "by_fold": p.bands[:-1]} for at, p in probes.items()},
        "tested_logits": {at: fitted.tested_logits.tolist() for at, fitted in probes.items()},
    }
