"""Dividing the devices, and their memory, between the models and the work."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp

from jaxsep import hosts
from jaxsep.models import memory
from jaxsep.models.decoder import Decoder
from jaxsep.runs.manifest import Resources
from jaxsep.sampling import engine
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.packing import Prompt
from jaxsep.sampling.state import Decoding

JudgeBytes = Callable[[jnp.dtype, int, int], int]  # as `Source.bytes`


class Plan(NamedTuple):
    mesh: tuple[int, int]
    team: hosts.Team
    decoding_memory: int
    judge_memory: int


def plan(
    name: str,
    decoder: Decoder,
    dtype: jnp.dtype,
    batches: Sequence[Sequence[Prompt]],
    decoding: Decoding,
    resources: Resources,
    judge_bytes: JudgeBytes = lambda *_: 0,
) -> Plan:
    """The decoder needs only its shapes. What cannot fit is refused."""
    available = available_memory(resources)
    allowance = available // 16
    works = [
        work
        for prompts in batches
        for _, work in engine.workloads(decoder.config, prompts, decoding, dtype.itemsize, (1, 1))
    ]

    def needs(model_devices: int) -> dict[str, int]:
        split = [work._replace(model_devices=model_devices) for work in works]
        return {
            "weights": memory.weight_bytes(decoder, dtype, model_devices),
            "entailment": judge_bytes(dtype, model_devices, allowance),
            "cache": max(Capacity.plan(work, memory=0).bytes(work) for work in split),
        }

    mesh = memory.choose_mesh(name, needs, available, resources.mesh)
    parts = needs(mesh[1])
    left = available - parts["weights"] - parts["entailment"]
    return Plan(mesh, hosts.Team.of(*mesh), left, allowance)


def available_memory(resources: Resources) -> int:
    kibibytes = (resources.device_memory or memory.device_memory()) >> 10
    return int(hosts.gather(kibibytes).min()) << 10  # all hosts must make the same plan
