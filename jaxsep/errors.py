"""The error that users can act on."""

from typing import Any


class InputError(ValueError):
    """Something given to jaxsep cannot be used. The message is one line and names the cause."""


def require(condition: Any, message: str) -> None:
    """Checks the values of an array. Under `jit` they are not known yet, and pass."""
    import jax

    if not isinstance(condition, jax.core.Tracer) and not condition.all():
        raise InputError(message)


def require_finite(model: str, work: str, *numbers: Any) -> None:
    import numpy as np

    if not all(np.isfinite(values).all() for values in numbers):
        raise InputError(
            f"{model} gave non-finite logits or activations on {work}. Its weights may be damaged."
        )
