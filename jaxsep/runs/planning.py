"""Dividing the devices, and their memory, between the two models and the work."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp

from jaxsep import hosts
from jaxsep.models import memory
from jaxsep.models.deberta import Deberta
from jaxsep.models.decoder import Decoder
from jaxsep.runs.manifest import Resources
from jaxsep.sampling import engine
from jaxsep.sampling.capacity import Capacity
from jaxsep.sampling.packing import Prompt
from jaxsep.sampling.state import Decoding
from jaxsep.semantics import entailment


class Plan(NamedTuple):
    mesh: tuple[int, int]
    team: hosts.Team
    decoding_memory: int
    entailment_tokens: int


def plan(
    name: str,
    decoder: Decoder,
    nli: Deberta,
    dtype: jnp.dtype,
    prompts: Sequence[Prompt],
    decoding: Decoding,
    resources: Resources,
) -> Plan:
    """The models need only their shapes. What cannot fit is refused."""
    kibibytes = (resources.device_memory or memory.device_memory()) >> 10
    available = int(hosts.gather(kibibytes).min()) << 10  # all hosts must make the same plan
    tokens = entailment.batch_tokens_within(nli.config, available // 16)
    for_entailment = memory.weight_bytes(nli, dtype) + entailment.batch_bytes(nli.config, tokens)
    works = [
        w for _, w in engine.workloads(decoder.config, prompts, decoding, dtype.itemsize, (1, 1))
    ]

    def needs(model_devices: int) -> dict[str, int]:
        split = [work._replace(model_devices=model_devices) for work in works]
        return {
            "weights": memory.weight_bytes(decoder, dtype, model_devices),
            "entailment": for_entailment,
            "cache": max(Capacity.plan(work, memory=0).bytes(work) for work in split),
        }

    mesh = memory.choose_mesh(name, needs, available, resources.mesh)
    left = available - needs(mesh[1])["weights"] - for_entailment
    return Plan(mesh, hosts.Team.of(*mesh), left, tokens)
