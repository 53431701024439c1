"""`jaxsep.label`: from questions to a run."""

import datetime
import os
import uuid
from typing import Any

from jaxsep.data.readers import DEMO, is_demo
from jaxsep.data.sources import as_tasks
from jaxsep.defaults import DEMO_NLI
from jaxsep.errors import InputError
from jaxsep.runs.folder import Run
from jaxsep.runs.label import label_tasks
from jaxsep.runs.options import LabelOptions


def label(data: Any = DEMO, out: str | os.PathLike[str] | None = None, **options: Any) -> Run:
    """Answers questions, samples, clusters, and stores it all with the model's states.

    The same call again goes on where it stopped, and a larger `limit` extends the run.

    Args:
        data: A file or a data set, as `--data` takes them; a list of questions, each a text, a dict
            or a chat; a data frame; or a dict of any of these, by the tasks' names.
        out: The run's folder. By default a new one in `runs/`.
        options: Any other flag of `jaxsep label`, such as `model`, `limit` or `scores`. `nli` may
            also be a judge from `load_judge`, or a function of (premise, hypothesis). `grader` and
            `judge` may be functions of (answer, references, question).

    Returns:
        The run. It is a sequence of records, which `pandas.DataFrame` takes.
    """
    checked = LabelOptions.of(**options)
    if out is None:
        out = f"runs/{datetime.date.today()}-{uuid.uuid4().hex[:6]}"
    if not isinstance(out, str | os.PathLike) or not os.fspath(out):
        raise InputError(f"Expected out as a folder's path; got {out!r:.60}.")
    tasks = as_tasks(data, checked.columns, checked.written_column)
    if checked.nli is None and checked.nli_url is None and is_demo(tasks):
        checked = checked.model_copy(update={"nli": DEMO_NLI})
    return label_tasks(tasks, out, checked)
