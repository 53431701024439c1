"""Detecting wrong answers: on the task that a probe was trained on, and on others."""

import numpy as np
from jaxtyping import Float

from jaxsep import hosts
from jaxsep.kernels.metrics import auroc
from jaxsep.probes import training
from jaxsep.probes.logistic import LogisticProbe
from jaxsep.runs.folder import POSITIONS
from jaxsep.runs.observing import run_scores
from jaxsep.studies.bench import PROBES, Bench, Records, Tables, TaskBench, curve, estimates
from jaxsep.training.bootstrap import METRICS, Draws
from jaxsep.training.detecting import METHODS, Signals
from jaxsep.training.probing import Prober

_Logits = Float[np.ndarray, "layers+1 rows"]  # by each layer's probe, then by the band's


def detection(bench: Bench) -> Tables:
    """Table 1 and figures 1, 4 and C.8 to C.10."""
    baselines, by_task, curves = run_scores(bench.run), {}, []
    for task in (task for task in bench.tasks if task.can_be_tested):
        transferred = _transferred(bench, task)
        probes: dict[str, dict[str, list[np.ndarray]]] = _detectors(bench, task)
        for probe in task.probes:
            for at in reversed(POSITIONS):
                probes["in_distribution"][f"{probe}_{at}"] = [task.fitted(probe, at).tested_logits]
        for (protocol, probe), each in transferred.items():
            probes[protocol][f"{probe}_slt"] = [logits[-1] for logits in each]
        untrained = {name: _metrics(task, [x[task.indices]]) for name, x in baselines.items()}
        by_task[task.name] = {
            (protocol, method, metric): draws
            for protocol, methods in probes.items()
            for method, found in (
                {m: _metrics(task, x) for m, x in methods.items()} | untrained
            ).items()
            for metric, draws in found.items()
        }
        curves += _curves(task, transferred)

    def differences(reference: str) -> Records:
        found = {
            name: {
                (protocol, method, metric): own[protocol, reference, metric] - draws
                for (protocol, method, metric), draws in own.items()
                if method != reference
            }
            for name, own in by_task.items()
        }
        return estimates(found, "protocol", "method", "metric")

    return {
        "detection": estimates(by_task, "protocol", "method", "metric"),
        "differences": differences("probe_slt"),
        "detector_differences": differences("detector"),
        "generalisation_layers": curves,
    }


def _detectors(bench: Bench, task: TaskBench) -> dict[str, dict[str, list[np.ndarray]]]:
    """For each protocol and head, the task's scores by detectors that never saw them."""
    own, others = task.signals, [x for x in bench.tasks if x is not task]
    found = {"in_distribution": {name: [own.tested(at)] for name, at in METHODS.items()}}
    if others:
        pool = Signals(Prober(task.run, np.concatenate([x.indices for x in others])), task.tap)
        sources = {"each_other_task": [x.signals for x in others], "other_tasks_pooled": [pool]}
        for protocol, each in sources.items():
            found[protocol] = {
                name: [own.scores(x.head(at), at) for x in each] for name, at in METHODS.items()
            }
    return found


def _metrics(task: TaskBench, each: list[Float[np.ndarray, " rows"]]) -> dict[str, Draws]:
    """Averaged over several probes' scores."""
    return {
        name: np.mean([task.for_wrong(scores, kernel) for scores in each], 0)
        for name, kernel in METRICS.items()
    }


def _curves(task: TaskBench, transferred: dict[tuple[str, str], list[_Logits]]) -> Records:
    found = {
        ("in_distribution", p): task.fitted(p).curve(task.designs["wrong"]) for p in task.probes
    }
    for key, each in transferred.items():
        found[key] = np.mean([auroc(task.wrong, logits[:-1], task.graded) for logits in each], 0)
    return [
        point
        for (protocol, probe), values in found.items()
        for point in curve(task, values, protocol=protocol, probe=probe)
    ]


def _transferred(bench: Bench, task: TaskBench) -> dict[tuple[str, str], list[_Logits]]:
    """For each protocol and kind of probe, the task's logits by probes that never saw it."""
    found = {}
    for probe in PROBES:
        if sources := [x for x in bench.tasks if x is not task and probe in x.probes]:
            found["each_other_task", probe] = each = _by_each(task, sources, probe)
            found["other_tasks_pooled", probe] = (
                each if len(sources) == 1 else [_by_pooled(task, sources, probe)]
            )
    return found


def _by_each(task: TaskBench, sources: list[TaskBench], probe: str) -> list[_Logits]:
    fits = [source.fitted(probe) for source in sources]
    by_layer = []
    for column in range(len(task.run.layers)):
        states = task.states("slt", task.tap, column)
        probes = [LogisticProbe(*(x[column] for x in fit.layers.probe)) for fit in fits]
        by_layer.append([each.logits(states) for each in probes])
    by_band = [fit.probe().logits(_joined(task, fit.band())) for fit in fits]
    return list(np.stack([*by_layer, by_band], axis=1))


def _by_pooled(task: TaskBench, sources: list[TaskBench], probe: str) -> _Logits:
    pool = Prober(task.run, np.concatenate([source.indices for source in sources]))
    split = pool.target(PROBES[probe])(np.ones(len(pool.rows), bool))
    scores = training.mean_of_defined([source.fitted(probe).validation[-1] for source in sources])
    spans = [*(slice(n, n + 1) for n in range(len(scores))), training.best_band(scores)]

    def logits(span: slice) -> np.ndarray:
        fit = training.fit_band(pool.states("slt", task.tap, span), split)
        return np.asarray(fit.probe.logits(_joined(task, span)))

    return pool.kept(
        ("pooled", task.tap, [row.key for row in task.rows]),
        split,
        np.zeros(0),
        lambda: hosts.spread(logits, spans, f"Probing all tasks but {task.name}"),
    )


def _joined(task: TaskBench, span: slice) -> Float[np.ndarray, "rows features"]:
    return task.states("slt", task.tap, span).reshape(len(task.rows), -1)
