"""Running a resolved call in full generality, on a device or in the interpreter."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilecl.dsl import interpreter
from tilecl.runtime.calls import aliasing, outputs
from tilecl.runtime.calls.call import Call, misaligned
from tilecl.runtime.device import Device
from tilecl.runtime.executable import Executable
from tilecl.runtime.tensors import copying, foreign
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.tensor import Tensor, empty, upload


def launch(
    call: Call,
    device: Device,
    targets: list[outputs.Target],
    build: Callable[[frozenset[int]], Executable],
) -> list[Tensor]:
    """Enqueue a call and fill `targets`. `build` is told which buffers are misaligned."""
    trace = call.trace
    for buffer in trace.program.buffers:  # before any time is spent on it
        if buffer.role != "argument":
            device._pool.check(buffer.size * np.dtype(buffer.dtype).itemsize)
    arguments = aliasing.separated(call, _arguments(call, device))
    results = [
        _place(layout, target, device, arguments)
        for layout, target in zip(trace.results, targets, strict=True)
    ]
    values = [value for t in (*arguments, *results) for value in (t._memory, t._offset)]
    build(misaligned(trace, values[1::2])).run([*values, *call.scalars])
    for result, target in zip(results, targets, strict=True):
        if isinstance(target, np.ndarray):
            target[...] = result.numpy()
        elif target is not None and target is not result:
            copying.copy(device, result._place, target._place)
    foreign.note_written(
        [*targets, *(call.inputs[call.operands[w]._source] for w in trace.written)]
    )
    return results


def interpret(call: Call, out: Any) -> Any:
    """What the call would return, computed by NumPy."""
    trace = call.trace
    targets = outputs.targets(trace, out)
    device = call.device(targets)
    arguments = _arguments(call, None)
    arrays = [argument.numpy() for argument in arguments]
    computed = interpreter.interpret(trace.program, arrays, call.scalars)
    for at in trace.written:
        arguments[at]._write(arrays[at])
    on_device = any(isinstance(found, Tensor) for found in call.inputs)
    results: list[Tensor | NDArray[Any]] = []
    for array, layout, target in zip(computed, trace.results, targets, strict=True):
        if isinstance(target, Tensor):
            target._write(array)
        elif target is not None:
            target[...] = array
        elif on_device or layout.quant:
            results.append(upload(array, layout, device if on_device else foreign.device_or_host()))
            continue
        results.append(array)
    return outputs.returned(call, out, results)


def _arguments(call: Call, device: Device | None) -> list[Tensor]:
    """The program's tensor arguments, with the caller's arrays now on `device`."""
    tensors: dict[int, Tensor] = {}
    for at in dict.fromkeys(operand._source for operand in call.operands):
        found = call.inputs[at]
        assert not isinstance(found, Layout)
        if isinstance(found, Tensor) and (found.device or device is None):
            tensors[at] = found
        else:
            tensors[at] = upload(np.asarray(found), call.layouts[at], device)
    arguments = [tensors[view._source]._view(view._layout, view._offset) for view in call.operands]
    aliasing.check_written(call, arguments)
    return arguments


def _place(layout: Layout, target: outputs.Target, device: Device, others: list[Tensor]) -> Tensor:
    """`target` if the kernel may write straight into it, and else a new tensor."""
    if not isinstance(target, Tensor) or not target._layout.contiguous:
        return empty(layout, device)
    return empty(layout, device) if any(map(target._may_overlap, others)) else target
