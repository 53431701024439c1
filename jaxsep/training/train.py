"""Training: from a labelled run to its probes, its detector and `results.json`."""

import math
from typing import Any

import numpy as np

from jaxsep import hosts, replacing
from jaxsep.detector import stored
from jaxsep.errors import InputError
from jaxsep.inert import as_csv
from jaxsep.runs.folder import POSITIONS, RESULTS, Run
from jaxsep.signals import uninterrupted
from jaxsep.training import detecting
from jaxsep.training.deployment import deployment
from jaxsep.training.evaluation import Evaluation, Scores, counts
from jaxsep.training.probing import ACCURACY, Prober, Probing, agree_on
from jaxsep.training.sampling_fit import SamplingFit
from jaxsep.training.sentence_fit import SentenceFit, Sentences
from jaxsep.training.sentence_results import sentence_results


def train_run(
    run: Run, scores: Scores, tap: str | None = None, form: str = "default"
) -> dict[str, Any]:
    """Returns the results, which it also stores. `scores` are compared with what it fits."""
    if not run.has_states and (tap or form == "paper"):
        raise InputError("A run on an endpoint has no states, so it has no taps and no probes.")
    tap = tap or (run.taps[0] if run.has_states else "")
    agree_on(run, tap)
    about = counts_of(run) | {"tap": tap}
    if not run.has_states:
        sampling = SamplingFit(Prober(run))
        return _store(run, sampling.parts(), about | sampling.results(scores))
    if run.by_sentence and form != "paper":
        fit = SentenceFit(Sentences(run), tap)
        return _store(run, fit.parts(), about | sentence_results(fit, scores))
    prober = Prober(run)
    probes = {position: prober.probing(position, tap) for position in reversed(POSITIONS)}
    detector = detecting.Fitted(detecting.Signals(prober, tap), form)
    results = _evaluate(prober, probes, detector, scores)

    by_layer = {position: fitted.layers.probe._asdict() for position, fitted in probes.items()}
    return _store(run, detector.parts(), about | results, by_layer)


def _store(
    run: Run, parts: stored.Parts, results: dict[str, Any], probes: Any = None
) -> dict[str, Any]:
    with uninterrupted():  # so that the results describe the detector beside them
        if probes:
            about = {"tap": parts.tap, "layers": run.layers}
            replacing.replace(run.storage.path / "probes", probes, about)
        stored.write(parts, run.storage.path / "detector")
        store_results(run, results)
    hosts.wait()
    return results


def store_results(run: Run, results: dict[str, Any]) -> None:
    if hosts.is_first():
        run.storage.write("results.csv", as_csv(results["methods"]))
        run.storage.write_json(RESULTS, results)


def current_results(run: Run) -> dict[str, Any] | None:
    """Returns the stored results, unless the run has grown or been graded since."""
    results = run.storage.read_json(RESULTS)
    with run.storage.damage_reported(RESULTS):
        if results is None or results["fingerprint"] != run.fingerprint():
            return None
        return results | {"methods": list(results["methods"])}  # without them it is damaged


def counts_of(run: Run) -> dict[str, Any]:
    return {
        "fingerprint": run.fingerprint(),
        **counts([row.correct for row in run.rows]),
        "ungraded": run.ungraded,
        "unclustered": run.unclustered,
        "judge": run.judge,
    }


def _evaluate(
    prober: Prober, probes: dict[str, Probing], detector: detecting.Fitted, others: Scores
) -> dict[str, Any]:
    run, design, for_wrong = prober.run, prober.design(), prober.design(ACCURACY)
    scores = {name: detector.signals.tested(at) for name, at in detecting.METHODS.items()}
    scores |= {f"probe_{at}": fitted.tested_logits for at, fitted in probes.items()}
    if for_wrong.has_both_classes:
        scores["accuracy_probe_slt"] = prober.probing("slt", detector.tap, ACCURACY).tested_logits
    scores |= others
    evaluation = Evaluation.of_run(run)

    def listed(values: np.ndarray) -> list[float | None]:
        return [None if math.isnan(value) else value for value in values.tolist()]

    count = len(design.outer)
    return {
        "threshold": design.final.threshold,
        "high_entropy": int(design.final.labels.sum()),
        "folds": count,
        "methods": evaluation.records(scores),
        "detector": deployment(detector, scores, evaluation.bootstrap),
        "layers": run.layers,
        "by_layer": {
            at: {"wrong": listed(fitted.curve(for_wrong)), "high_entropy": listed(fitted.curve())}
            for at, fitted in probes.items()
        },
        "bands": {
            at: {
                "final": run.layers[fitted.band()],
                "by_fold": [run.layers[fitted.band(fold)] for fold in range(count)],
            }
            for at, fitted in probes.items()
        },
        "tested_logits": {at: fitted.tested_logits.tolist() for at, fitted in probes.items()},
    }
