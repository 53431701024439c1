"""Answer a file of questions, and give each answer's risk.

--before scores without generating, and --written_column scores answers from elsewhere.
"""

import dataclasses
from typing import Any

from absl import flags
lazy from tqdm import tqdm

import jaxsep
from jaxsep.cli import label
from jaxsep.cli.flags import (
    define_data,
    define_dtype,
    define_model_url,
    define_nli,
    define_required,
    define_written,
    keywords_of,
    loaded_judge,
    tasks_of,
)
from jaxsep.cli.process import print_records
lazy from jaxsep.detector.detector import Detector

_DEFAULT = "the one that the detector was trained with"


def define_detector(values: flags.FlagValues) -> None:
    define_required(values, "detector", "The detector's folder, such as RUN/detector.")
    define_model(values)
    define_model_url(values)
    define_dtype(values, _DEFAULT)


def define_model(values: flags.FlagValues) -> None:
    about = "Where the detector's model is, if it has moved. Any other model is refused."
    flags.DEFINE_string("model", None, about, values)
    label.define_mesh(values)


def define_modes(values: flags.FlagValues) -> None:
    flags.DEFINE_boolean("before", False, "Give the risk without generating an answer.", values)
    about = "Sample for semantic entropy unless risk is this near to 0 or 1, such as 0.2."
    flags.DEFINE_float("cascade", None, about, 0, 0.5, values)
    define_nli(values, _DEFAULT)


def define_flags(values: flags.FlagValues) -> None:
    define_detector(values)
    define_data(values, None)
    define_written(values)
    define_modes(values)


def detector_of(values: flags.FlagValues) -> Detector:
    mesh = label.mesh_of(values)
    hosted = keywords_of(values, ("model_url", "concurrency"))
    if hosted.get("model_url") and (values.nli or values.nli_url):
        hosted["nli"] = loaded_judge(values)
    return jaxsep.Detector.load(
        values.detector, values.model, dtype=values.dtype, mesh=mesh, **hosted
    )


def mode_of(values: flags.FlagValues) -> dict[str, Any]:
    is_named = values.cascade is not None and (values.nli or values.nli_url)
    nli = loaded_judge(values) if is_named else None
    return {"before": values.before, "cascade": values.cascade, "nli": nli}


def main(values: flags.FlagValues) -> None:
    questions = [x for task in tasks_of(values, with_labels=False) for x in task.questions]
    written = [x.written.text for x in questions if x.written] or None
    found = detector_of(values).stream(questions, written, **mode_of(values))
    first = next(found)  # what is refused is refused before a bar is drawn
    print_records([dataclasses.asdict(first)])
    with tqdm(found, "Scoring", len(questions), unit="question", initial=1, smoothing=0) as bar:
        print_records(map(dataclasses.asdict, bar))
