"""Arguments that share memory. A kernel runs as if each of its tensors had its own."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecl.dsl.errors import ArgumentError
from tilecl.runtime.calls.call import Call
from tilecl.runtime.tensors import copying
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.tensor import Tensor, empty


def share_elements(a: Tensor | NDArray[Any] | None, b: Tensor | NDArray[Any] | None) -> bool:
    """Whether some element is in both. Views that interleave share none."""
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        return a._may_overlap(b) and np.shares_memory(_outline(a), _outline(b))
    return isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and np.shares_memory(a, b)


def check_written(call: Call, arguments: list[Tensor]) -> None:
    """Refuse a call whose stores into its arguments have no one meaning."""
    written, buffers = call.trace.written, call.trace.given
    for count, at in enumerate(written):
        name = buffers[at].name
        if not isinstance(call.inputs[call.operands[at]._source], Tensor):
            raise ArgumentError(
                f"{call.trace.program.name} stores into {name}, but an array on the host is "
                "read-only. Pass a Tensor, from `tl.tensor`."
            )
        for other in written[:count]:
            if share_elements(arguments[at], arguments[other]):
                raise ArgumentError(
                    f"{buffers[other].name} and {name} overlap, and {call.trace.program.name} "
                    "stores into both. Give each its own memory."
                )


def separated(call: Call, arguments: list[Tensor]) -> list[Tensor]:
    """The arguments, with a copy in place of each that is only read and overlaps a written one."""
    written = call.trace.written
    return [
        _snapshot(argument)
        if at not in written and any(share_elements(argument, arguments[w]) for w in written)
        else argument
        for at, argument in enumerate(arguments)
    ]


def _snapshot(tensor: Tensor) -> Tensor:
    """A copy with the same strides, since the program is built for them."""
    assert tensor.device is not None
    copy, reach = empty(tensor._layout, tensor.device), tensor._layout.reach
    spanned = Layout.of([len(reach)], tensor._layout.dtype)
    source, target = (each._view(spanned, reach.start)._place for each in (tensor, copy))
    copying.copy(tensor.device, source, target)
    return copy


def _outline(tensor: Tensor) -> NDArray[Any]:
    """An array with the tensor's addresses, for NumPy to reason about. It must never be read."""
    size = tensor._layout.itemsize
    interface = {
        "version": 3,
        "data": (4096 + tensor._offset * size, True),
        "typestr": tensor.dtype.str,
        "shape": tensor.shape,
        "strides": tuple(stride * size for stride in tensor._layout.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
