"""A model's weights by name: their shapes, where a checkpoint has them, and putting them in."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
from flax import nnx
from jax.sharding import Sharding
from jax.typing import DTypeLike
from jaxtyping import Int

from jaxsep.errors import InputError
from jaxsep.models.tensor_files import Block, StoredTensor

Model = TypeVar("Model", bound=nnx.Module)
Placement = Callable[[tuple[str | None, ...]], Sharding]  # from the names of a weight's axes


@dataclasses.dataclass(frozen=True)
class Fused:
    """Some rows of a stored tensor that holds several weights."""

    name: str
    rows: Int[np.ndarray, " rows"]
    total_rows: int


@dataclasses.dataclass(frozen=True)
class WeightTable:
    """Our name of a module or weight -> the checkpoint's. `{}` stands for the layer's number."""

    names: Mapping[str, str | Fused]
    unused: str  # a pattern for the stored tensors that are known not to matter

    def source(self, name: str, rows: int) -> Fused:
        layer, pattern = re.findall(r"\d+", name), re.sub(r"\d+", "{}", name)
        module, _, leaf = pattern.rpartition(".")
        entry = self.names.get(pattern) or self.names[module]
        if isinstance(entry, str):
            entry = Fused(entry, np.arange(rows), rows)
        suffix = "" if pattern in self.names else f".{leaf}"
        return dataclasses.replace(entry, name=entry.name.format(*layer) + suffix)


def shapes(
    model: nnx.Module, dtype: DTypeLike, place: Placement | None = None
) -> dict[str, jax.ShapeDtypeStruct]:
    """Each weight as it will be once loaded."""
    return {
        _name(path): jax.ShapeDtypeStruct(w.shape, dtype, sharding=place(w.axes) if place else None)
        for path, w in nnx.to_flat_state(nnx.state(model))
    }


def with_weights(model: Model, values: Mapping[str, Any]) -> Model:
    structure, state = nnx.split(model)
    return nnx.merge(structure, nnx.map_state(lambda at, w: w.replace(values[_name(at)]), state))


def locate(
    model: nnx.Module, tensors: Mapping[str, StoredTensor], table: WeightTable
) -> dict[str, StoredTensor]:
    """Each weight as a part of a stored tensor. All mismatches are reported together."""
    located, used, problems = {}, set(), []
    for name, weight in shapes(model, np.float32).items():
        source = table.source(name, weight.shape[0])
        used.add(source.name)
        if (tensor := tensors.get(source.name)) is None:
            problems.append(f"{source.name} is missing")
        elif tensor.dtype is None:
            problems.append(f"{source.name} is quantised, which is not supported")
        elif tensor.shape != (expected := (source.total_rows, *weight.shape[1:])):
            problems.append(f"{source.name} has shape {tensor.shape}, not {expected}")
        else:
            read = functools.partial(_read_rows, tensor, source.rows)
            located[name] = StoredTensor(weight.shape, tensor.dtype, read)
    extra = (name for name in sorted(set(tensors) - used) if not re.search(table.unused, name))
    if problems := [*problems, *(f"{name} is not expected" for name in extra)]:
        more = f"; and {len(problems) - 5} more" if len(problems) > 5 else ""
        raise InputError(f"The weights do not fit the config: {'; '.join(problems[:5])}{more}.")
    return located


def read(tensor: StoredTensor, target: jax.ShapeDtypeStruct) -> jax.Array:
    """Reads only the blocks that this host's devices hold, and each of them once."""

    @functools.cache
    def read_block(bounds: tuple[tuple[int, int, int], ...]) -> np.ndarray:
        return tensor.read(tuple(slice(*b) for b in bounds)).astype(target.dtype, copy=False)

    def shard(block: Any) -> np.ndarray:
        return read_block(tuple(s.indices(n) for s, n in zip(block, target.shape, strict=True)))

    if target.sharding is None:
        return jax.device_put(shard((slice(None),) * target.ndim))
    return jax.make_array_from_callback(target.shape, target.sharding, shard)


def _name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path))


def _read_rows(tensor: StoredTensor, rows: Int[np.ndarray, " rows"], block: Block) -> np.ndarray:
    rows = rows[block[0]]
    values = tensor.read((slice(int(rows[0]), int(rows[-1]) + 1), *block[1:]))
    return values if len(values) == len(rows) else values[rows - rows[0]]
