"""Does the probe follow semantic entropy down when a context makes the question easy?"""

import dataclasses

import numpy as np
import scipy.special

from jaxsep.errors import InputError
from jaxsep.runs.folder import Run
from jaxsep.studies.bench import Bench, Records, Tables, TaskBench, estimates
from jaxsep.training.bootstrap import Bootstrap, Draws

_BINS = np.linspace(0, 1, 11)


def context(bench: Bench, with_context: Run) -> Tables:
    """Figure 5. Each question is scored by a probe that saw neither it nor any context."""
    first, second = bench.run.manifest, with_context.manifest
    shown = [manifest["settings"]["prompt"]["with_context"] for manifest in (first, second)]
    same_prompts = all(
        dataclasses.replace(bench.run.prompt(task), with_context=True) == with_context.prompt(task)
        for task in set(bench.run.tasks) & set(with_context.tasks)
    )
    same_model = first["model"]["revision"] == second["model"]["revision"]
    if not (same_model and same_prompts and shown == [False, True]):
        raise InputError(
            "Expected two runs of one model and prompt, and --context in only the second."
        )
    by_task, histogram = {}, []
    for task in bench.tasks:
        if found := _compare(task, with_context):
            by_task[task.name] = found[0]
            histogram += found[1]
    if not by_task:
        raise InputError(f"{with_context.storage.path} has none of the other run's questions.")
    return {"context": estimates(by_task, "measure", "condition"), "context_histogram": histogram}


def _compare(task: TaskBench, other: Run) -> tuple[dict[tuple[str, str], Draws], Records] | None:
    places = {row.id: index for index, row in enumerate(task.rows)}
    pairs = [
        (places[row.id], index)
        for index, row in enumerate(other.rows)
        if row.task == task.name and row.id in places and row.passage
    ]
    if not pairs:
        return None
    own, theirs = np.array(pairs).T
    fit, by_fold = task.fitted(), []
    for fold in range(len(fit.design.outer)):
        states = other.activations("slt", layers=task.run.layers[fit.band(fold)], tap=task.tap)
        by_fold.append(fit.probe(fold).logits(np.asarray(states)[theirs].reshape(len(own), -1)))
    conditions = {
        "without": ([task.rows[n] for n in own], fit.tested_logits[own]),
        "with": ([other.rows[n] for n in theirs], np.choose(task.folds[own], by_fold)),
    }
    bootstrap, found, histogram = Bootstrap(task.groups[own]), {}, []
    for condition, (rows, logits) in conditions.items():
        high = scipy.special.expit(logits)
        correct = np.array([row.correct for row in rows], float)
        found["accuracy", condition] = bootstrap.mean(correct == 1, ~np.isnan(correct))
        entropies = np.array([row.semantic_entropy for row in rows])
        found["semantic_entropy", condition] = bootstrap.mean(entropies)
        found["probability_high", condition] = bootstrap.mean(high)
        shares = (np.histogram(high, _BINS)[0] / len(high)).tolist()
        histogram += [
            {"task": task.name, "condition": condition, "probability": middle, "value": share}
            for middle, share in zip(((_BINS[1:] + _BINS[:-1]) / 2).tolist(), shares, strict=True)
        ]
    for measure in ("accuracy", "semantic_entropy", "probability_high"):
        found[measure, "change"] = found[measure, "with"] - found[measure, "without"]
    return found, histogram
