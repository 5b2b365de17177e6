"""`tl.Scalar`, the annotation of a number that is given at run time."""

import inspect
import re
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from numpy.typing import DTypeLike

from tilecl.dsl.errors import KernelError
from tilecl.dsl.language.callers import definition
from tilecl.dsl.language.checks import dtype_name
from tilecl.dsl.language.tiles import Tile


class Scalar(Tile):
    """Marks a parameter whose value may change from call to call without a new build.

    It is int64 for an int and float32 for a float, unless stated as in `tl.Scalar["int32"]`.
    """

    __slots__ = ()

    def __class_getitem__(cls, dtype: DTypeLike) -> Any:
        return Annotated[cls, dtype_name(dtype)]


class Marking(NamedTuple):
    """The dtype that an annotation states, if any, and whether it also allows None."""

    dtype: str | None
    optional: bool


def scalar_parameters(function: Callable[..., Any]) -> dict[str, Marking]:
    """The parameters that are marked `tl.Scalar`."""
    found: dict[str, Marking] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        while isinstance(annotation, str):
            annotation = _evaluate(annotation, function)
        union = get_origin(annotation) in (Union, UnionType)
        options = get_args(annotation) if union else (annotation,)
        for option in options:
            kind, dtype, *_ = (
                get_args(option) if get_origin(option) is Annotated else (option, None)
            )
            if kind is Scalar:
                found[name] = Marking(dtype, union and NoneType in options)
    return found


def _evaluate(text: str, function: Callable[..., Any]) -> object:
    """An annotation that was left as text. Those of other parameters need not resolve."""
    try:
        return eval(text, getattr(inspect.unwrap(function), "__globals__", {}))
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        if not re.search(r"\bScalar\b", text):
            return None
        raise KernelError(
            f"the annotation `{text}` cannot be read: {error}",
            "Use only module-level names in it, or drop `from __future__ import annotations`.",
            definition(function),
        ) from None
