"""What each task is like, and what its layers hold."""

import numpy as np

from jaxsep.probes.training import best_band, mean_of_defined
from jaxsep.runs.folder import POSITIONS
from jaxsep.studies.bench import PROBES, Bench, Tables, TaskBench, curve, estimates
from jaxsep.training.bootstrap import Draws


def accuracy(bench: Bench) -> Tables:
    """Table C.1."""
    by_task = {
        task.name: {
            "accuracy": task.bootstrap.mean(~task.wrong, task.graded),
            "semantic_entropy": task.bootstrap.mean(task.entropies),
            "characters": task.bootstrap.mean(np.array([len(row.answer) for row in task.rows])),
        }
        for task in bench.tasks
    }
    return {"accuracy": estimates(by_task, "measure")}


def layers(bench: Bench) -> Tables:
    """Figures 2, 3 and C.1 to C.7, and intervals for what the paper concludes from them."""
    curves = [
        point
        for task in bench.tasks
        for probe in task.probes
        for at in reversed(POSITIONS)
        for target, design in task.designs.items()
        for point in curve(
            task, task.fitted(probe, at).curve(design), probe=probe, position=at, target=target
        )
    ]
    by_task = {task.name: _fidelity(task) for task in bench.tasks}
    return {"layers": curves, "fidelity": estimates(by_task, "measure")}


def _fidelity(task: TaskBench) -> dict[str, Draws]:
    slt, tbg = (
        task.for_high_entropy(task.fitted("probe", at).tested_logits) for at in ("slt", "tbg")
    )
    found = {"slt": slt, "tbg": tbg, "slt_minus_tbg": slt - tbg}
    if "accuracy_probe" in task.probes:
        correctness = task.for_wrong(task.fitted("accuracy_probe").tested_logits)
        found["entropy_minus_correctness"] = slt - correctness
    if len(task.run.layers) > 3:
        held_out = task.fitted().layers.inner_logits[:, task.folds, np.arange(len(task.rows))]
        blocks = held_out[np.array(task.run.layers) > 0]
        early, middle, late = (
            np.mean([task.for_high_entropy(logits) for logits in third], 0)
            for third in np.array_split(blocks, 3)
        )
        found |= {"late_minus_early": late - early, "middle_minus_late": middle - late}
    return found


def bands(bench: Bench) -> Tables:
    """Table D.1: for each task, and for the mean of their validation scores."""
    records = []
    for probe in PROBES:
        for at in reversed(POSITIONS):
            scores: dict[str | None, np.ndarray] = {
                task.name: task.fitted(probe, at).validation[-1]
                for task in bench.tasks
                if probe in task.probes
            }
            if len(scores) > 1:
                scores[None] = mean_of_defined(list(scores.values()))
            for name, by_layer in scores.items():
                band = bench.run.layers[best_band(by_layer)]
                records.append({"task": name, "method": f"{probe}_{at}", "layers": band})
    return {"bands": records}
