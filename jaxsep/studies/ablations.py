"""The probe's own choices: where it reads, and how entropy becomes a label."""

import numpy as np

from jaxsep.kernels.binarize import split_error
from jaxsep.probes.targets import SPLITS
from jaxsep.studies.bench import Bench, Tables, curve, estimates
from jaxsep.training.bootstrap import Draws

_THRESHOLDS = 100


def taps(bench: Bench) -> Tables:
    """Figure C.11: on the first task, as in the paper, if the run holds several taps."""
    if len(bench.run.taps) < 2 or not bench.tasks:
        return {}
    task = bench.tasks[0]
    fits = {tap: task.probing("slt", tap) for tap in bench.run.taps}
    found = {tap: task.for_high_entropy(fit.tested_logits) for tap, fit in fits.items()}
    return {
        "taps": estimates({task.name: _with_differences(found)}, "measure"),
        "tap_layers": [x for tap, fit in fits.items() for x in curve(task, fit.curve(), tap=tap)],
    }


def splits(bench: Bench) -> Tables:
    """Figures C.12 and C.13. Splits differ on what is high, so all are tested on wrong answers."""
    by_task, curves, objective = {}, [], []
    for task in bench.tasks:
        if task.can_be_tested:
            fits = {split: task.probing("slt", task.tap, split) for split in SPLITS}
            found = {split: task.for_wrong(fit.tested_logits) for split, fit in fits.items()}
            by_task[task.name] = _with_differences(found)
            for split, fit in fits.items():
                curves += curve(task, fit.curve(task.designs["wrong"]), split=split)
        thresholds = np.linspace(0, task.entropies.max(), _THRESHOLDS)
        errors = split_error(task.entropies, thresholds).tolist()
        objective += [
            {"task": task.name, "threshold": threshold, "value": error}
            for threshold, error in zip(thresholds.tolist(), errors, strict=True)
        ]
    return {"splits": estimates(by_task, "measure"), "split_layers": curves, "objective": objective}


def _with_differences(found: dict[str, Draws]) -> dict[str, Draws]:
    first, *others = found
    return found | {f"{first}_minus_{other}": found[first] - found[other] for other in others}
