"""A run, taken apart into its tasks for study."""

import collections
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxsep.errors import InputError
from jaxsep.kernels.metrics import auroc
from jaxsep.probes import folds
from jaxsep.probes.training import mean_of_defined
from jaxsep.runs.folder import Run
from jaxsep.training.bootstrap import Bootstrap, Draws, estimate
from jaxsep.training.detecting import Signals
from jaxsep.training.probing import ACCURACY, Prober, Probing, agree_on

Records = list[dict[str, Any]]
Tables = dict[str, Records]
PROBES = {"probe": "best", "accuracy_probe": ACCURACY}  # each one's target
_log = logging.getLogger(__name__)


class TaskBench(Prober):
    def __init__(
        self, run: Run, indices: Int[np.ndarray, " rows"], tap: str, scored_folds: Sequence[int]
    ):
        super().__init__(run, indices)
        self.scored = self.graded & np.isin(self.folds, scored_folds)
        self.name, self.tap = self.rows[0].task, tap
        self.bootstrap = Bootstrap(self.groups, seed=run.tasks.index(self.name))
        self.designs = {"high_entropy": self.design(), "wrong": self.design(ACCURACY)}
        can_learn_accuracy = self.designs["wrong"].has_both_classes
        self.can_be_tested = len(set(self.wrong[self.scored])) == 2  # on wrong answers
        self.probes = list(PROBES) if can_learn_accuracy else ["probe"]

    @functools.cached_property
    def signals(self) -> Signals:
        return Signals(self, self.tap)

    def fitted(self, probe: str = "probe", position: str = "slt") -> Probing:
        return self.probing(position, self.tap, PROBES[probe])

    def for_wrong(self, scores: Float[np.ndarray, " rows"], kernel: Callable = auroc) -> Draws:
        return self.bootstrap.metric(kernel, self.wrong, scores, self.scored)

    def for_high_entropy(self, scores: Float[np.ndarray, " rows"]) -> Draws:
        return self.bootstrap.metric(auroc, self.designs["high_entropy"].tested_labels, scores)


class Bench:
    def __init__(
        self, run: Run, tap: str | None = None, scored_folds: Sequence[int] = range(folds.FOLDS)
    ):
        """Only the `scored_folds` count toward a metric for wrong answers."""
        if not run.has_states:
            raise InputError("The studies need states, which a run on an endpoint does not have.")
        self.run, self.tap, self._scored_folds = run, tap or run.taps[0], scored_folds
        agree_on(run, self.tap)

    @functools.cached_property
    def tasks(self) -> list[TaskBench]:
        """Those that a probe can be trained on, without the rows that two of them share."""
        rows, groups = self.run.rows, folds.split(self.run.rows)[0]
        owners = collections.defaultdict(set)
        for row, group in zip(rows, groups, strict=True):
            owners[group].add(row.task)
        own = np.array([len(owners[group]) == 1 for group in groups])
        if not own.all():
            _log.info("Studies leave out %d rows that are in several tasks.", (~own).sum())
        tasks = []
        for name in self.run.tasks:
            indices = np.flatnonzero(own & [row.task == name for row in rows])
            try:
                tasks.append(TaskBench(self.run, indices, self.tap, self._scored_folds))
            except InputError as error:
                _log.warning("Studies leave out %s. %s", name, error)
        return tasks


def estimates(by_task: Mapping[str, Mapping[Any, Draws]], *fields: str) -> Records:
    """A record for each task and key, then the means over tasks, whose task is null.

    A key gives the values of the `fields`: as a tuple, if there are several.
    """
    records = []
    # A mean over only some of the tasks could not be compared with its neighbours.
    usable = [task for task, found in by_task.items() if any(map(_is_defined, found.values()))]
    keys = dict.fromkeys(key for found in by_task.values() for key in found)
    for key in keys:
        named = dict(zip(fields, key if len(fields) > 1 else [key], strict=True))
        own = {task: found[key] for task, found in by_task.items() if key in found}
        records += [{"task": task, **named, **estimate(draws)} for task, draws in own.items()]
        defined = [draws for draws in own.values() if _is_defined(draws)]
        if len(defined) == len(usable) > 1:
            error = np.std([draws[0] for draws in defined], ddof=1) / len(defined) ** 0.5
            mean = estimate(mean_of_defined(defined))
            records.append({"task": None, **named, **mean, "standard_error": float(error)})
    return records


def _is_defined(draws: Draws) -> bool:
    return not np.isnan(draws[0])


def curve(task: TaskBench, values: Float[np.ndarray, " layers"], **fields: Any) -> Records:
    return [
        {"task": task.name, **fields, "layer": layer, "value": None if np.isnan(x) else float(x)}
        for layer, x in zip(task.run.layers, values, strict=True)
    ]
