"""A trained probe, with everything needed to know what it reads."""

import dataclasses
import os
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from orbax.checkpoint import v1 as ocp

from jaxsep.data.prompts import PromptTemplate
from jaxsep.errors import InputError
from jaxsep.probes.logistic import LogisticProbe
from jaxsep.storage import Storage, check_version

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Detector:
    probe: LogisticProbe
    position: str
    tap: str
    layers: list[int]
    threshold: float  # semantic entropy above this was labelled high
    model: dict[str, str]  # name and revision
    settings: dict[str, Any]  # of the run, its prompt among them

    @property
    def prompt(self) -> PromptTemplate:
        return PromptTemplate(**self.settings["prompt"])

    def risk(self, states: Float[ArrayLike, "*rows layers D"]) -> Float[Array, "*rows"]:
        """The probe's probability of high semantic entropy, from the states of its `layers`."""
        states = jnp.asarray(states)
        expected = (len(self.layers), len(self.probe.weights) // len(self.layers))
        if states.shape[-2:] != expected:
            raise InputError(
                f"Expected states of layers {self.layers}, of a shape that ends in {expected}; "
                f"got {states.shape}."
            )
        return self.probe.predict_proba(states.reshape(*states.shape[:-2], -1))

    def save(self, folder: str | os.PathLike[str]) -> None:
        about = {name: value for name, value in vars(self).items() if name != "probe"}
        about["format_version"] = FORMAT_VERSION
        ocp.save(Storage(folder).path, self.probe._asdict(), overwrite=True, custom_metadata=about)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Detector":
        path = Storage(folder).path
        is_orbax = ocp.is_orbax_checkpoint(path)
        about: Any = ocp.checkpointables_metadata(path).custom_metadata if is_orbax else None
        if "threshold" not in (about or {}):
            raise InputError(
                f"{path} is not a detector. `jaxsep train` writes one to RUN/detector."
            )
        check_version(about, FORMAT_VERSION, str(path))
        del about["format_version"]
        arrays: Any = ocp.load(path)
        return cls(LogisticProbe(**arrays), **about)
