"""Sorting, which NumPy does tens of times as fast as XLA on a CPU."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np


def sorter(x: jax.Array) -> ModuleType:
    """NumPy for values that are at hand on a CPU; `jax.numpy` under `jit` or on an accelerator."""
    is_at_hand = not isinstance(x, jax.core.Tracer) and x.is_fully_addressable
    return np if is_at_hand and all(device.platform == "cpu" for device in x.devices()) else jnp
