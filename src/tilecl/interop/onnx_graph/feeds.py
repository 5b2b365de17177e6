"""The inputs of one run, checked against what the model declares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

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


def read(declared: Sequence[Declared], inputs: Any) -> list[Any]:
    """An array or a `Tensor` for each input, from a sequence, a mapping or a lone tensor."""
    names = [each.name for each in declared]
    if isinstance(inputs, Mapping):
        if set(inputs) != set(names):
            raise tl.ArgumentError(f"the model's inputs are {names}, not {list(inputs)}")
        inputs = [inputs[name] for name in names]
    elif not isinstance(inputs, list | tuple):
        inputs = [inputs]
    if len(inputs) != len(names):
        raise tl.ArgumentError(f"the model's inputs are {names}, but {len(inputs)} were given")
    dims: dict[str, int] = {}
    return [_checked(each, given, dims) for each, given in zip(declared, inputs, strict=True)]


def _checked(declared: Declared, given: Any, dims: dict[str, int]) -> Any:
    """`dims` gathers the symbolic dimensions, on which all inputs must agree."""
    name, dtype = declared.name, element_type(declared.code)
    if not isinstance(given, tl.Tensor):
        given = np.asarray(given, None if hasattr(given, "dtype") else dtype)
    if given.dtype != dtype:
        raise tl.ArgumentError(f"the input {name!r} is {given.dtype}, but it must be {dtype}")
    if declared.shape is not None:
        wanted = [
            dims.setdefault(extent, n)
            if isinstance(extent, str)
            else n
            if extent is None
            else extent
            for extent, n in zip(declared.shape, given.shape, strict=False)
        ]
        if len(declared.shape) != given.ndim or tuple(wanted) != given.shape:
            shape = [f"{n}={dims[n]}" if n in dims else n for n in declared.shape]
            raise tl.ArgumentError(f"the input {name!r} has the shape {given.shape}, not {shape}")
    return given
