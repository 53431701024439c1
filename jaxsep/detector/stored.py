"""What a detector is made of, and its folder."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np
from jaxtyping import UInt32
from orbax.checkpoint import v1 as ocp

from jaxsep import replacing
from jaxsep.data.prompts import PromptTemplate
from jaxsep.data.questions import digest
from jaxsep.detector.abstention import Guarantee
from jaxsep.detector.familiarity import Familiarity
from jaxsep.detector.head import Head
from jaxsep.detector.stopping import StoppingRule
from jaxsep.errors import InputError
from jaxsep.probes.folds import Related, opening_key, question_key
from jaxsep.runs.manifest import Settings, upgrade
from jaxsep.storage import Storage, check_version

FORMAT_VERSION = 5
_TREES = {"head": Head, "early_head": Head, "familiarity": Familiarity, "stopping": StoppingRule}


@dataclasses.dataclass(frozen=True, eq=False)
class Parts:
    head: Head | None  # reads the states and surprisal of an answer or a sentence
    early_head: Head | None  # reads TBG, and the entropy of the answer's first token
    tap: str
    layers: list[int]
    risk_of: str  # "wrong", "high_entropy" or "unsupported"
    seen: UInt32[np.ndarray, " keys"]  # of the questions and passages in training
    model: dict[str, str]  # name and revision
    nli: dict[str, str]
    settings: dict[str, Any]  # of the run, its prompt among them
    guarantee: Guarantee | None = None
    familiarity: Familiarity | None = None  # None in detectors from before format 5
    entropy_threshold: float | None = None  # this and the next are for whole answers
    evidence_line: list[float] | None = None
    answer_line: list[float] | None = None  # by sentence: the sigmoid for an answer's score
    joining: list[float] | None = None  # and how the head's risk joins the evidence's
    roles: list[str] | None = None  # of the messages in the training questions' own chats
    stopping: StoppingRule | None = None  # in place of heads, for a model at an endpoint

    @property
    def prompt(self) -> PromptTemplate:
        return PromptTemplate.from_json(self.settings["prompt"])

    @property
    def by_sentence(self) -> bool:
        """Whether it gives each sentence a risk of its own."""
        return self.settings["by_sentence"]

    @property
    def fingerprint(self) -> str:
        """Changes when the detector is trained again or calibrated."""
        arrays = (
            np.ravel(x).tolist()
            for x in (*(self.head or self.stopping or ()), *(self.familiarity or ()))
        )
        return digest(*arrays, self.joining).hex()

    @functools.cached_property
    def run_settings(self) -> Settings:
        return dataclasses.replace(Settings(**self.settings), prompt=self.prompt)


def keys_of(row: Related) -> list[int]:
    """Short hashes. A collision only keeps a new question out of calibration."""
    names = [question_key(row), opening_key(row), *filter(None, [row.passage])]
    return [int.from_bytes(digest(name)[:4]) for name in names]


def check_target(folder: str | os.PathLike[str]) -> None:
    """Writing replaces a folder whole, and training does that to its detector's."""
    (storage := Storage(folder)).check_writable()
    path = storage.path
    if os.path.islink(path) or (path.exists() and (not path.is_dir() or any(path.iterdir()))):
        raise InputError(f"{path} exists already. Choose a new or empty folder.")
    if path.parent != path and _about(Storage(path.parent)):
        raise InputError(f"{path} is inside another detector. Choose a folder outside it.")


def write(parts: Parts, folder: str | os.PathLike[str]) -> None:
    about = {field.name: getattr(parts, field.name) for field in dataclasses.fields(Parts)}
    trees = {name: about.pop(name) for name in _TREES}
    arrays = {
        name: {key: np.asarray(x, np.float32) for key, x in tree._asdict().items()}
        for name, tree in trees.items()
        if tree
    } | {"seen": about.pop("seen")}
    about["guarantee"] = parts.guarantee and dataclasses.asdict(parts.guarantee)
    about["format_version"] = FORMAT_VERSION
    replacing.replace(folder, arrays, about)


def read(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of `Parts`."""
    if not (about := _about(storage := replacing.current(folder))):
        raise InputError(
            f"{storage.path} is not a detector. `jaxsep train` writes one to RUN/detector."
        )
    check_version(about, FORMAT_VERSION, str(storage.path))
    with storage.damage_reported():
        upgrade(about["settings"], about["format_version"])
        arrays: Any = ocp.load(storage.path)
        trees = {name: kind(**arrays[name]) for name, kind in _TREES.items() if name in arrays}
        fields = (
            dict.fromkeys((*_TREES, "answer_line", "joining", "roles")) | about | arrays | trees
        )
        if not trees.keys() & {"head", "stopping"}:
            raise KeyError("head")
        fields["guarantee"] = about["guarantee"] and Guarantee(**about["guarantee"])
        return {field.name: fields[field.name] for field in dataclasses.fields(Parts)}


def _about(storage: Storage) -> dict[str, Any] | None:
    # Orbax takes any folder of folders for a checkpoint, and warns about each of them.
    is_orbax = storage.read_json("_CHECKPOINT_METADATA") is not None
    with storage.damage_reported():
        about: Any = is_orbax and ocp.checkpointables_metadata(storage.path).custom_metadata
    return about if "risk_of" in (about or {}) else None
