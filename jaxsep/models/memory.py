"""Whether a model fits, and on how many devices, worked out before any weight is fetched."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import psutil
from flax import nnx

from jaxsep import hosts
from jaxsep.errors import InputError
from jaxsep.models import sharding
from jaxsep.models.decoder import Decoder

_USABLE = 0.95  # of a device's memory; the rest is for programs and fragmentation
_LARGEST_SPLIT = 256

Needs = Callable[[int], dict[str, int]]  # the size of the model axis -> bytes a device, by use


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


def choose_mesh(
    name: str, needs: Needs, memory: int, asked: tuple[int, int] | None
) -> tuple[int, int]:
    """The mesh `asked` for, or by default the most data-parallel one that fits."""
    mesh = asked or _fitting_mesh(needs, memory) or (1, jax.device_count())
    hosts.check_mesh(*mesh)
    check_fit(name, needs, memory, mesh)
    return mesh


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
