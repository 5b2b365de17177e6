"""`tl.Scalar`, the annotation of a number that is given at run time."""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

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


def scalar_parameters(function: Callable[..., Any]) -> dict[str, str | None]:
    """The parameters that are marked `tl.Scalar`, each with its stated dtype if it has one."""
    found: dict[str, str | None] = {}
    for name, parameter in inspect.signature(function).parameters.items():
        annotation = parameter.annotation
        while isinstance(annotation, str):
            annotation = _evaluate(annotation, function)
        if annotation is Scalar:
            found[name] = None
        elif get_origin(annotation) is Annotated and get_args(annotation)[0] is Scalar:
            found[name] = get_args(annotation)[1]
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
