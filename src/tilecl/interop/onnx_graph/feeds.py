"""The inputs of one run, checked against what the model declares."""

import contextlib
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import tilecl as tl
from tilecl.interop.onnx_graph.declared import Declared
from tilecl.interop.onnx_graph.values import Lazy, constant, element_type


@dataclass(frozen=True)
class Feed:
    """All that a plan depends on in one input: its type, and for a few, their `contents`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    contents: bytes | None = None

    @classmethod
    def of(cls, tensor: Any, deciding: bool) -> Self:
        return cls(tensor.shape, tensor.dtype, np.asarray(tensor).tobytes() if deciding else None)

    def value(self) -> Lazy:
        if self.contents is None:
            return Lazy(self.shape, self.dtype)
        return constant(np.frombuffer(self.contents, self.dtype).reshape(self.shape))


def by_name(required: Sequence[str], optional: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    """What a run is given: a mapping, or else the required inputs in a sequence or alone."""
    if isinstance(inputs, Mapping):
        if not {*required} <= {*inputs} <= {*required, *optional}:
            extra = f" and the optional {reprlib.repr(list(optional))}" if optional else ""
            raise tl.ArgumentError(f"the model's inputs are {required}{extra}, not {list(inputs)}")
        return inputs
    inputs = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(inputs) != len(required):
        hint = ". Those that have defaults go by name, in a dict" if optional else ""
        problem = f"the model's inputs are {required}, but {len(inputs)} were given"
        raise tl.ArgumentError(problem + hint)
    return dict(zip(required, inputs, strict=True))


def checked(declared: Declared, given: Any) -> Any:
    """An array or a `Tensor` of the declared type and shape.

    As in ONNX Runtime, free extents of one name may differ: exporters reuse names, such as "?".
    An input with no axes takes any shape, since some write that for a shape they do not know.
    """
    name, dtype = declared.name, element_type(declared.code)
    if not isinstance(given, tl.Tensor):
        given = as_array(name, given, None if hasattr(given, "dtype") else dtype)
    if given.dtype != dtype:
        raise tl.ArgumentError(f"the input {name!r} is {given.dtype}, but it must be {dtype}")
    if declared.shape:
        pairs = zip(declared.shape, given.shape, strict=False)
        if len(declared.shape) != given.ndim or any(
            isinstance(a, int) and a != b for a, b in pairs
        ):
            shape = list(declared.shape)
            raise tl.ArgumentError(f"the input {name!r} has the shape {given.shape}, not {shape}")
    return given


def as_array(name: str, given: Any, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    with contextlib.suppress(OverflowError, RuntimeError, TypeError, ValueError):
        if given is not None:
            return np.asarray(given, dtype)
    wanted = f"an array of {dtype or 'numbers'}"
    raise tl.ArgumentError(f"the input {name!r} is {reprlib.repr(given)}, which is not {wanted}")
