"""Functions that users pass in, as judges, graders and scores."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from jaxsep.errors import InputError


def name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def takes(function: Callable[..., Any], count: int) -> bool:
    """Returns whether it can be called with so many arguments."""
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in function may not tell
        pass
    return True


def check_arguments(function: Callable[..., Any], role: str, *arguments: str) -> None:
    if not takes(function, len(arguments)):
        raise InputError(
            f"Expected {role} as a function of ({', '.join(arguments)}), "
            f"which {name_of(function)} is not."
        )
