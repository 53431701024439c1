"""Checking a function's keywords, which take the same forms as the commands' flags."""

import difflib
import os
import re
from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator

from jaxsep.errors import InputError


def _names(given: Any) -> Any:
    return [x.strip() for x in given.split(",") if x.strip()] if isinstance(given, str) else given


def _layers(given: Any) -> Any:
    if not isinstance(given, str):
        return [given] if isinstance(given, int) else given
    spans = [re.fullmatch(r" *(\d{1,4})(?:-(\d{1,4}))? *", part) for part in given.split(",")]
    if not all(spans):
        raise ValueError("expected a list, or something like 0,16,28-32")
    ends = (sorted(map(int, span.groups(span[1]))) for span in spans if span)
    return [layer for low, high in ends for layer in range(low, high + 1)]


def _mesh(given: Any) -> Any:
    return given.lower().split("x") if isinstance(given, str) else given


def _name(given: Any) -> Any:
    return os.fspath(given) if isinstance(given, os.PathLike) else given


Name = Annotated[str, pydantic.Field(min_length=1), BeforeValidator(_name)]  # or a path
Texts = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Layers = Annotated[tuple[int, ...], pydantic.Field(min_length=1), BeforeValidator(_layers)]
Mesh = Annotated[tuple[pydantic.PositiveInt, pydantic.PositiveInt], BeforeValidator(_mesh)]


class Arguments(pydantic.BaseModel, frozen=True, defer_build=True):
    @classmethod
    def of(cls, **given: Any) -> Self:
        """Returns them checked, or raises an `InputError` that says what is expected."""
        for name in given.keys() - cls.model_fields.keys():
            close = difflib.get_close_matches(name, cls.model_fields, 1)
            hint = f"Is it {close[0]}?" if close else f"They are {', '.join(cls.model_fields)}."
            raise InputError(f"{name!r} is not one of the arguments. {hint}")
        try:
            return cls(**given)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            name, cause = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            raise InputError(
                f"{name}={given[name]!r:.60} cannot be used: {cause[0].lower()}{cause[1:]}."
            ) from None
