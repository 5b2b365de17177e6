"""`tl.empty` and `tl.full`: a kernel's own tensors inside one, and a device's outside."""

from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from tilecl.dsl import language
from tilecl.dsl.errors import ArgumentError, KernelError
from tilecl.dsl.language.callers import mistake
from tilecl.dsl.language.checks import Shape, dtype_name, extents
from tilecl.dsl.language.graph import Graph
from tilecl.dsl.language.state import ACTIVE
from tilecl.dsl.language.tiles import Value
from tilecl.dsl.language.views import View
from tilecl.dsl.quant import Quant, fitted
from tilecl.runtime import device as devices
from tilecl.runtime import recording
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.drivers import filling
from tilecl.runtime.tensors import foreign, place
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.tensor import Tensor

Where = Device | int | str | None


@overload
def empty(shape: Shape, dtype: DTypeLike, quant: Quant | None = None) -> View: ...
@overload
def empty(
    shape: Shape, dtype: DTypeLike, quant: Quant | None = None, *, device: Where
) -> Tensor: ...
def empty(
    shape: Shape, dtype: DTypeLike, quant: Quant | None = None, *, device: Where = None
) -> View | Tensor:
    """In a kernel, an output or a temporary. Outside, a `Tensor` that holds anything."""
    if _in_kernel(device):
        return language.empty(shape, dtype, quant)
    layout = _layout(shape, dtype, quant)
    recorder = recording.recorder()
    made: Tensor = recorder.tensor(None, layout) if recorder else Tensor(_allocated(layout, device))
    return made


@overload
def full(shape: Shape, value: Value, dtype: DTypeLike, quant: Quant | None = None) -> View: ...
@overload
def full(
    shape: Shape, value: Value, dtype: DTypeLike, quant: Quant | None = None, *, device: Where
) -> Tensor: ...
def full(
    shape: Shape, value: Any, dtype: DTypeLike, quant: Quant | None = None, *, device: Where = None
) -> View | Tensor:
    """As `empty`, with `value`, a stored code, in every element. Nothing is uploaded."""
    if _in_kernel(device):
        return language.full(shape, value, dtype, quant)
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float):
        raise ArgumentError(f"value is {value!r}, but it must be a number.")
    layout = _layout(shape, dtype, quant)
    if recorder := recording.recorder():
        traced: Tensor = recorder.full(layout, number)
        return traced
    made = _allocated(layout, device)
    element = np.array(Graph().const(number, layout.dtype).value, layout.dtype)
    if made.device is None:
        made.memory[...] = element
    elif layout.size:
        size = layout.size * layout.itemsize
        filling.fill(connection_of(made.device).queue, made.memory, 0, size, element.tobytes())
    return Tensor(made)


def _in_kernel(device: Where) -> bool:
    if ACTIVE.get() and device is not None:
        raise mistake("a tensor of a kernel is given a device", "Leave `device=` out.")
    return ACTIVE.get() is not None


def _layout(shape: Shape, dtype: DTypeLike, quant: Quant | None) -> Layout:
    try:
        sizes, name = extents(shape), dtype_name(dtype)
    except KernelError as error:
        raise ArgumentError(f"{error.problem}. {error.mend}") from None
    return Layout.of(sizes, name, fitted(quant, sizes, name))


def _allocated(layout: Layout, device: Where) -> place.Place:
    return place.empty(layout, foreign.device_or_host() if device is None else devices.find(device))
