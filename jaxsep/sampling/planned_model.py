"""A model's place on the devices: its memory plan, its weights and its engine."""

import functools
import os
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxsep import hosts
from jaxsep.errors import InputError
from jaxsep.models import decoder_loading, memory
from jaxsep.models.checkpoint import Checkpoint
from jaxsep.models.decoder import Decoder, Sites
from jaxsep.models.layers import resolve_dtype
from jaxsep.resources import Resources
from jaxsep.sampling.engine import Engine
from jaxsep.sampling.sizing import EngineSize, Footprint
from jaxsep.sampling.step import Readout

JudgeBytes = Callable[[jnp.dtype, int, int], int]  # of a dtype, a model axis and an allowance


class PlannedModel:
    """A checkpoint whose memory is planned before its weights load, which they do only once."""

    def __init__(
        self,
        model: str | os.PathLike[str] | Checkpoint,
        dtype: DTypeLike | None = None,
        *,
        mesh: tuple[int, int] | None = None,
        device_memory: int | None = None,
        taps: Sequence[str] = ("hidden",),
        layers: Sequence[int] | None = (),
        readout: Readout | None = None,
    ):
        self.checkpoint = model if isinstance(model, Checkpoint) else Checkpoint.open(str(model))
        self.config, self.dtype = decoder_loading.read_config(self.checkpoint), resolve_dtype(dtype)
        self.sites, self._readout = Sites.of(self.config, taps, layers), readout
        if readout and not self.sites.layers:
            raise InputError("A readout needs states to read. Give `layers`, such as [-1].")
        self._resources = Resources(mesh, device_memory)
        self.judge_bytes: JudgeBytes = lambda *_: 0  # what a plan leaves for a judge
        self._devices: np.ndarray | None = None
        self._size: EngineSize | None = None
        self._longest = 1
        self._engine: Engine | None = None

    @property
    def identity(self) -> tuple[str, str]:
        """The revision and the dtype, which decide what it computes."""
        return self.checkpoint.revision, self.dtype.name

    def needs(self, longest: int, model_devices: int) -> dict[str, int]:
        """Returns the least bytes that a device needs, by use, for a request of so many tokens."""
        weights = memory.weight_bytes(self._shapes, self.dtype, model_devices)
        return {"weights": weights, "cache": self._footprint(model_devices).least(longest)}

    def plan(self, longest: int = 1, *, one_copy: bool = False) -> memory.Plan:
        """Divides the devices' memory between this model and a judge, or refuses what cannot fit.

        Args:
            longest: The most tokens in a prompt with its answer.
            one_copy: Whether to use as few devices as hold the model, unless a mesh was asked for.
        """
        available, longest = memory.available(self._resources), max(longest, self._longest)

        def needs(model_devices: int) -> dict[str, int]:
            judge = self.judge_bytes(self.dtype, model_devices, memory.judge_allowance(available))
            return self.needs(longest, model_devices) | ({"entailment": judge} if judge else {})

        plan = memory.plan(self.checkpoint.name, needs, available, self._resources.mesh, one_copy)
        self._resources = Resources(plan.mesh, available)  # the weights stay where they first go
        self.place(plan.team, plan.spare + needs(plan.mesh[1])["cache"], longest)
        return plan

    def keep(self, sites: Sites) -> None:
        """Changes which states requests can keep. Loaded weights stay where they are."""
        self.sites = sites
        if self._engine:
            self._engine.reset()
            self._engine = Engine(self._engine.model, self._engine.size, sites, self._readout)

    def fix_cache(self, tokens: int | None) -> None:
        """Gives the KV cache one size for good: so many tokens, or all that the plan holds."""
        if not self.is_planned:
            self.plan()
        assert self._size
        self._size = EngineSize(self._size.width, min(self._size.cache, tokens or 2**31), True)
        if self._engine:
            self._engine.resize(self._size)

    def make_room_for(self, judge_bytes: JudgeBytes) -> memory.Plan:
        """Plans again, with a judge beside the model."""
        self.judge_bytes = judge_bytes
        return self.plan()

    def place(self, team: hosts.Team, cache_bytes: int, longest: int) -> None:
        """Takes these devices, and so many bytes of each besides the weights."""
        self._devices, self._longest = team.devices, longest
        self._size = self._footprint(team.devices.shape[1]).largest(cache_bytes, longest)
        if self._engine and self._engine.size != self._size:
            self._engine.resize(self._size)

    @property
    def is_planned(self) -> bool:
        return self._size is not None

    @property
    def room(self) -> int:
        """The most tokens in a prompt with its answer, given the context and any plan."""
        return min(self.config.context, self._size.cache if self._size else self.config.context)

    def load(self) -> Engine:
        """Loads the weights, unless that is done, and returns the engine."""
        if not self.is_planned:
            self.plan()
        assert self._size
        if self._engine is None:
            model = decoder_loading.load_decoder(self.checkpoint, self.dtype, self._devices)
            self._engine = Engine(model, self._size, self.sites, self._readout)
        return self._engine

    def unload(self) -> None:
        """Frees the devices. A later request loads the weights again."""
        if self._engine:
            self._engine.reset()
        self._engine = None

    @functools.cached_property
    def _shapes(self) -> Decoder:
        return Decoder(self.config)

    def _footprint(self, model_devices: int) -> Footprint:
        return Footprint(self.config, self.dtype, self.sites, model_devices)
