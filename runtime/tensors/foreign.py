"""Other libraries' arrays: NumPy's, those with DLPack or the array protocol, and pyopencl's."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tilecl.dsl import dtypes, sizes
from tilecl.dsl.errors import ArgumentError
from tilecl.dsl.language import Length, Tile, View
from tilecl.dsl.language.callers import mistake
from tilecl.dsl.quant import Quant, fitted
from tilecl.dsl.shapes import integers
from tilecl.runtime import device as devices
from tilecl.runtime import recording
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.drivers.interface import Queue
from tilecl.runtime.drivers.opencl import arrays
from tilecl.runtime.drivers.opencl.arrays import Array
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.operand import Operand
from tilecl.runtime.tensors.place import Place, upload
from tilecl.runtime.tensors.tensor import Tensor, place_of

#: A tensor argument: on a device, on the host, or a stand-in that has no values.
Input: TypeAlias = Tensor | NDArray[Any] | Layout

_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__", "__cuda_array_interface__")
#: DLPack's codes for memory that the host can read: its own, and CUDA's and ROCm's pinned kinds.
_HOST_MEMORY = (1, 3, 11)
#: The types that PyTorch will not give to NumPy, and the integers as which it gives their bits.
_TORCH_BITS = {"torch.bfloat16": "int16", "torch.float8_e4m3fn": "uint8"}


class Borrowed(Tensor):
    """A pyopencl array given to a call, whose results are then pyopencl arrays too."""

    __slots__ = ("array", "queue")

    def __init__(self, place: Place, array: Array, queue: Queue) -> None:
        super().__init__(place)
        self.array, self.queue = array, queue


def tensor(
    array: object, device: Device | int | str | None = None, quant: Quant | None = None
) -> Tensor:
    """A contiguous copy of `array` on a device: this one, or the one in use.

    A `Tensor` or a pyopencl array that is already there is not copied: the result is a view.
    """
    found = adopt("array", as_array("array", array))
    assert not isinstance(found, Layout)
    layout = layout_of(found)
    if quant is not None:
        quant = fitted(quant, layout.shape, layout.dtype)
        form = layout.form and quant and quant.axis is None and replace(layout.form, quant=quant)
        layout = replace(layout if form else layout.fixed, quant=quant, form=form or None)
    if isinstance(found, Tensor):
        if device is None or devices.find(device) is found.device:
            return Tensor(place_of(found).view(layout))
        found = found.numpy()
    if recorder := recording.recorder():
        traced: Tensor = recorder.tensor(found, layout.dense)
        return traced
    target = device_or_host() if device is None else devices.find(device)
    return Tensor(upload(found, layout.dense, target))


def device_or_host() -> Device | None:
    """The device in use, or None on a machine that has none."""
    return devices.find() if devices.asked_for() else None


def is_array(value: object) -> bool:
    """Whether `value` is an array or a stand-in for one. NumPy's scalars are numbers."""
    if type(value) in (tuple, list) or isinstance(
        value, int | float | np.generic | type | Length | None
    ):
        return False
    return _has_values(value) or (_has(value, "shape") and _has(value, "dtype"))


def adopt(name: str, value: Any, *, values: bool = True) -> Input:
    """An array as the runtime holds it. Without `values`, a stand-in will do."""
    if isinstance(value, Tensor) or (isinstance(value, Layout) and not values):
        return value
    if isinstance(value, Operand):
        raise mistake(
            f"{name} is an op's operand, which has no values to run a kernel on",
            "An op runs one kernel: end it with `return my_kernel.bind(...)`.",
        )
    if isinstance(value, View | Tile):
        raise mistake(
            f"{name} is a kernel's own tensor or tile, which has no values to run anything on",
            "Inside a kernel, call kernels and ops plainly, as in `ops.relu(x)`.",
        )
    if isinstance(value, Array):
        return _borrowed(name, value)
    if not isinstance(value, np.ndarray):
        if not values and hasattr(value, "shape") and hasattr(value, "dtype"):
            return _stand_in(name, value)
        value = _on_host(name, value)
    _dtype(name, value.dtype)
    if type(value) is not np.ndarray and np.ma.is_masked(value):
        raise ArgumentError(f"{name} has masked elements. Pass `{name}.filled(value)`.")
    return np.asarray(value)


def as_array(name: str, value: object) -> object:
    """`value` if it is an array, and else an array of its numbers."""
    if is_array(value):
        return value
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biufc" or array.dtype in _names():
            return array
    except ValueError:  # ragged
        pass
    raise ArgumentError(f"{name} is {reprlib.repr(value)}, but it must be a tensor or an array.")


def layout_of(found: Input) -> Layout:
    if isinstance(found, np.ndarray):
        return Layout.of(found.shape, _dtype("array", found.dtype))
    return place_of(found).layout if isinstance(found, Tensor) else found


def to_opencl(result: Place, like: Borrowed) -> Array:
    """A pyopencl array on the memory of a new tensor, and on the queue of the user's array."""
    shape, dtype = result.layout.shape, np.dtype(result.layout.dtype)
    return arrays.wrap(result.memory, shape, dtype, like.array, like.queue)


def note_written(tensors: Iterable[object]) -> None:
    """Tell pyopencl of stores into its arrays, so that `finish` and other queues wait for them."""
    for written in tensors:
        if isinstance(written, Borrowed):
            arrays.note_written(written.array, written.queue)


def _has_values(value: object) -> bool:
    return any(hasattr(type(value), p) or _has(value, p) for p in _PROTOCOLS)


def _has(value: object, name: str) -> bool:
    """A dict that serves its items as attributes may answer None, or raise a `KeyError`."""
    try:
        return getattr(value, name, None) is not None
    except KeyError:
        return False


def _dtype(name: str, dtype: Any) -> str:
    try:
        # PyTorch's types print as "torch.float32".
        text = str(dtype).removeprefix("torch.")
        text = text.lower() if text.lower() in dtypes.ALL else text  # "B" is not "b"
        known = np.dtype(dtype if isinstance(dtype, np.dtype | type) else text)
        return _names()[known if known.isnative else known.newbyteorder()]
    except (TypeError, ValueError, KeyError):
        allowed = ", ".join(dtypes.ALL)
        raise ArgumentError(f"{name} has dtype {dtype}, but it must be one of {allowed}.") from None


def _stand_in(name: str, value: Any) -> Layout:
    shape, dtype = integers(f"{name}.shape", value.shape), _dtype(name, value.dtype)
    if min(map(sizes.high, shape), default=0) < 0:
        raise ArgumentError(f"{name} has shape {shape}, but no extent may be negative.")
    return Layout.of(shape, dtype, fitted(getattr(value, "quant", None), shape, dtype))


def _on_host(name: str, value: Any) -> NDArray[Any]:
    if not _has_values(value):
        raise ArgumentError(
            f"{name} has a shape and a dtype but no values, and they are needed here. "
            "Pass a tensor or an array."
        )
    try:
        if hasattr(value, "__dlpack_device__"):
            elsewhere = value.__dlpack_device__()[0] not in _HOST_MEMORY
        else:
            elsewhere = hasattr(value, "__cuda_array_interface__")
        if not elsewhere:
            # PyTorch will not export a tensor that tracks gradients, such as a layer's weight.
            value = value.detach() if hasattr(value, "requires_grad") else value
            if bits := _TORCH_BITS.get(dtype := str(getattr(value, "dtype", ""))):
                codes = value.view(getattr(sys.modules["torch"], bits))
                return np.asarray(codes).view(_dtype(name, dtype))
            if hasattr(value, "__array__") or hasattr(value, "__array_interface__"):
                return np.asarray(value)
            return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"{name} cannot be read ({error}). It must be on the CPU, with a type that NumPy has."
        ) from error
    raise ArgumentError(
        f"{name} is on a GPU, in memory that OpenCL cannot reach. Move it to the CPU first: "
        f"`{name}.cpu()` in PyTorch, `jax.device_get({name})` in JAX, `{name}.get()` in CuPy."
    )


def _borrowed(name: str, array: Array) -> Borrowed:
    device = devices.find() if array.queue is None else Device.from_queue(array.queue)
    dtype, size = _dtype(name, array.dtype), array.dtype.itemsize
    queue = connection_of(device).queue
    memory, offset = arrays.borrow(name, array, queue)
    layout = Layout.of(map(int, array.shape), dtype, strides=(s // size for s in array.strides))
    return Borrowed(Place(device, memory, layout, offset // size), array, queue)


@cache
def _names() -> dict[np.dtype[Any], str]:
    """Made at first use, since a child process starts without `ML_FLOATS`."""
    return {np.dtype(name): name for name in dtypes.ALL}
