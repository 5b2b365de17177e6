"""Tensors: views of memory on a device, and their way to and from the host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.errors import ArgumentError
from tilecl.runtime.device import Device
from tilecl.runtime.tensors import copying
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.operand import Strided, spread

#: A strided view is read by fetching all that it spans, unless that wastes more bytes than this.
_WASTE_BYTES = 32 << 20


class Tensor(Strided):
    """An array on a device. Make one with `tl.tensor`.

    On a machine with no OpenCL device its memory is the host's, and `device` is None.
    """

    __slots__ = ("__weakref__", "_address", "_device", "_key", "_memory")

    def __init__(
        self, device: Device | None, memory: Any, layout: Layout, offset: int = 0, key: bytes = b""
    ) -> None:
        self._device = device
        self._memory = memory
        self._layout = layout
        self._offset = offset
        #: Equal for tensors that may share elements.
        self._address: int = id(memory) if device is None else memory.int_ptr
        self._key = key or tensor_key(device, layout, offset)

    @property
    def device(self) -> Device | None:
        return self._device

    def numpy(self) -> NDArray[Any]:
        """A contiguous copy on the host. This waits for the calls that produce it."""
        layout = self._layout
        if self._device and (len(layout.reach) - layout.size) * layout.itemsize > _WASTE_BYTES:
            return self._copy().numpy()
        flat = self._read()
        if layout.contiguous and self._device:
            return flat.reshape(layout.shape)
        return layout.view(flat, -layout.reach.start).copy()

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape: a view where strides allow it, else a copy."""
        layout = self._layout.reshape(spread(shape))
        return self._copy().reshape(*shape) if layout is None else self._view(layout)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("A Tensor cannot become a NumPy array without a copy.")
        return np.asarray(self.numpy(), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __eq__(self, other: object) -> Any:
        """By value, as NumPy's arrays compare."""
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        quantized = ", quantized," if self.quant else ""
        place = self._device.name if self._device else "the host"
        return f"<Tensor {self._layout}{quantized} on {place}>"

    def _view(self, layout: Layout, shift: int = 0) -> Tensor:
        return Tensor(self._device, self._memory, layout, self._offset + shift)

    @property
    def _place(self) -> copying.Place:
        return copying.Place(self._layout, self._memory, self._offset)

    @property
    def _bytes(self) -> range:
        """The part of its memory within which its elements lie."""
        reach, size = self._layout.reach, self._layout.itemsize
        return range((self._offset + reach.start) * size, (self._offset + reach.stop) * size)

    def _may_overlap(self, other: Tensor) -> bool:
        if self._address != other._address:
            return False
        ours, theirs = self._bytes, other._bytes
        return max(ours.start, theirs.start) < min(ours.stop, theirs.stop)

    def _copy(self) -> Tensor:
        """A contiguous copy on the same device."""
        if self._device is None:
            return upload(self.numpy(), self._layout.dense, None)
        copy = empty(self._layout.dense, self._device)
        copying.copy(self._device, self._place, copy._place)
        return copy

    def _read(self) -> NDArray[Any]:
        """All that it spans, as one flat array."""
        reach = self._layout.reach
        if self._device is None:
            spanned: NDArray[Any] = self._memory[self._offset + reach.start :][: len(reach)]
            return spanned
        flat = np.empty(len(reach), self._layout.dtype)
        self._device._queue.read(self._memory, self._bytes.start, flat)
        return flat

    def _write(self, array: NDArray[Any]) -> None:
        """Set its elements from the host."""
        layout = self._layout
        if layout.contiguous and self._device:
            flat = np.ascontiguousarray(array, layout.dtype)
        else:
            flat = self._read()
            layout.view(flat, -layout.reach.start)[...] = array
        if self._device:
            self._device._queue.write(self._memory, self._bytes.start, flat)


def tensor_key(device: Device | None, layout: Layout, offset: int) -> bytes:
    """All that a call needs to know of a tensor in order to pick a built program."""
    serial = device._serial if device else 0
    return b"%d %d %b" % (serial, offset * layout.itemsize % ALIGNMENT, layout.key)


def empty(layout: Layout, device: Device | None) -> Tensor:
    """A new tensor with any contents, its first element aligned."""
    if layout.dtype == "float64" and device and not device._limits.float64:
        raise ArgumentError(f"{device.name} has no float64. Cast to float32 with `astype`.")
    step = ALIGNMENT // layout.itemsize
    offset = -(layout.reach.start // step * step)
    count = offset + layout.reach.stop
    if device is None:
        return Tensor(None, np.empty(count, layout.dtype), layout, offset)
    return Tensor(device, device._pool.allocate(count * layout.itemsize), layout, offset)


def upload(array: NDArray[Any], layout: Layout, device: Device | None) -> Tensor:
    """A new tensor with the values of `array`, which has the layout's shape."""
    tensor = empty(layout, device)
    tensor._write(array)
    return tensor
