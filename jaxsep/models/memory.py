"""The memory planner: what fits, and on how many devices, before any weight is fetched."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import psutil
from flax import nnx

from jaxsep import hosts
from jaxsep.errors import InputError
from jaxsep.models import sharding
from jaxsep.models.decoder import Decoder
from jaxsep.resources import Resources

_USABLE = 0.95  # of a device's memory; the rest is for programs and fragmentation
_LARGEST_SPLIT = 256

Needs = Callable[[int], dict[str, int]]  # the size of the model axis -> bytes a device, by use


class Plan(NamedTuple):
    mesh: tuple[int, int]
    team: hosts.Team
    spare: int  # bytes of each device, beyond what was needed
    judge_allowance: int


def available(resources: Resources) -> int:
    """Returns the bytes to plan for on each device. All hosts must make the same plan."""
    return int(hosts.gather((resources.device_memory or device_memory()) >> 10).min()) << 10


def judge_allowance(memory: int) -> int:
    """Returns the bytes for the batches of a judge that shares its devices."""
    return memory // 16


def device_memory() -> int:
    """The bytes that a plan may use on one device."""
    stats = jax.local_devices()[0].memory_stats() or {}
    total = stats.get("bytes_limit") or psutil.virtual_memory().total // jax.local_device_count()
    return int(_USABLE * total)


def weight_bytes(model: nnx.Module, dtype: jnp.dtype, model_devices: int = 1) -> int:
    """On each device. Only a decoder is split."""
    ways: dict[str | None, int] = {}
    if isinstance(model, Decoder):
        sizes = sharding.model_axes(model.config, model_devices)
        split = sharding.split_axes(model.config, model_devices)
        ways = {name: math.prod(sizes[axis] for axis in axes) for name, axes in split.items()}
    return dtype.itemsize * sum(
        math.prod(weight.shape) // math.prod(ways.get(axis, 1) for axis in weight.axes)
        for _, weight in nnx.to_flat_state(nnx.state(model))
    )


def plan(
    name: str, needs: Needs, memory: int, asked: tuple[int, int] | None, one_copy: bool = False
) -> Plan:
    """Takes the mesh `asked` for, or the most data-parallel one that fits, or else refuses."""
    data, model = asked or _fitting_mesh(needs, memory) or (1, jax.device_count())
    mesh = 1 if one_copy and not asked else data, model
    team = hosts.Team.of(*mesh)
    check_fit(name, needs, memory, mesh)
    return Plan(mesh, team, memory - sum(needs(model).values()), judge_allowance(memory))


def _fitting_mesh(needs: Needs, memory: int) -> tuple[int, int] | None:
    count = jax.device_count()
    sizes = (n for n in range(1, count + 1) if count % n == 0 and hosts.can_split(n))
    return next(((count // n, n) for n in sizes if sum(needs(n).values()) <= memory), None)


def check_fit(name: str, needs: Needs, memory: int, mesh: tuple[int, int]) -> None:
    data, model = mesh
    if sum((parts := needs(max(model, 1))).values()) <= memory:
        return
    larger = (1 << n for n in range(jax.device_count().bit_length(), _LARGEST_SPLIT.bit_length()))
    if here := _fitting_mesh(needs, memory):
        advice = f"The mesh {here[0]}x{here[1]} would fit."
    elif elsewhere := next((n for n in larger if sum(needs(n).values()) <= memory), None):
        advice = f"The mesh 1x{elsewhere} would fit, on {elsewhere} such devices."
    else:
        advice = "No mesh of such devices would fit."
    raise InputError(
        f"{name} does not fit the mesh {data}x{model}: each device has {_gib(memory)} to use and "
        f"needs {_gib(sum(parts.values()))} "
        f"({', '.join(f'{_gib(size)} of {use}' for use, size in parts.items())}). {advice}"
    )


def _gib(size: int) -> str:
    return f"{size / 2**30:.3g} GiB"
