"""What `jaxsep.train` and `jaxsep.evaluate` return."""

import functools
from typing import Any

from jaxsep import notebook
from jaxsep.detector.detector import Detector
from jaxsep.detector.head import Head
from jaxsep.errors import InputError
from jaxsep.report import table
from jaxsep.runs.folder import Run


class Results(list[dict[str, Any]]):
    """A record for each `method`, `target` and `metric`, with its `value` and 95% interval.

    It prints as a table, and `pandas.DataFrame` takes it.

    Attributes:
        details: The rest of the results, as in a run's `results.json`.
    """

    def __init__(self, details: dict[str, Any], run: Run | None = None, head: Head | None = None):
        super().__init__(details["methods"])
        self.details, self._run, self._head = details, run, head

    @functools.cached_property
    def detector(self) -> Detector:
        """The run's detector."""
        if self._run is None:
            raise InputError("Only a trained run has a detector. For your own states, use `head`.")
        return Detector.load(self._run.storage.path / "detector")

    @property
    def head(self) -> Head:
        """The calibrated head, which gives a risk from states and a surprisal."""
        if self._head is None and self._run is None:
            raise InputError("Nothing was trained. Call jaxsep.train(rows, states=...) for a head.")
        if not (head := self._head or self.detector.head):
            raise InputError("A run on an endpoint has no states, so its detector has no head.")
        return head

    def __repr__(self) -> str:
        return table.as_text(self.details)

    def _repr_html_(self) -> str:
        caption = f"{table.summary(self.details)} {table.title(self.details)}"
        return notebook.as_html(caption, table.methods(self.details))
