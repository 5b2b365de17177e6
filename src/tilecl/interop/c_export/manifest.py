"""All that a program needs in order to run one workload, as plain values.

The fields are those of the JSON manifest. `types.h` says what each means.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

import tilecl as tl
from tilecl.dsl import compiled, dtypes, ir
from tilecl.runtime import dispatch
from tilecl.runtime.calls.call import Call, misaligned
from tilecl.runtime.store.records import Config, DeviceRecord


@dataclass(frozen=True)
class Buffer:
    name: str
    role: str
    dtype: str
    bytes: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    #: A table's contents, in hexadecimal.
    data: str = ""


@dataclass(frozen=True)
class Scalar:
    name: str
    dtype: str
    #: Its bytes in hexadecimal, since JSON has neither NaN nor every 64-bit integer.
    value: str


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str
    index: int


@dataclass(frozen=True)
class Launch:
    kernel: str
    arguments: tuple[Argument, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


@dataclass(frozen=True)
class Entry:
    id: str
    name: str
    signature: str
    origin: str
    stale: bool
    config: Config
    source: str
    options: str
    buffers: tuple[Buffer, ...]
    scalars: tuple[Scalar, ...]
    launches: tuple[Launch, ...]
    scratch_bytes: int

    @classmethod
    def of(cls, identifier: str, workload: tl.Workload, device: DeviceRecord) -> Self:
        """The workload, with the config that a call on `device` would use."""
        call, trace = workload._call, workload._trace
        program = trace.program
        arguments = [_argument(call, place) for place in range(len(call.operands))]
        choice = dispatch.decide(call, device)
        unaligned = misaligned(trace, [buffer.offset for buffer in arguments])
        code = trace.compile(device.limits, choice.config, unaligned)
        order = list(dict.fromkeys([*program.buffers[: len(arguments)], *program.results]))
        order += [buffer for buffer in program.buffers if buffer not in order]
        buffers = (
            *arguments,
            *map(_own, order[len(arguments) :]),
            *(Buffer("partials", "scratch", "uint8", n, 0, (n,), (1,)) for n in code.scratch),
        )
        scalars = zip(program.scalars, workload._scalars, strict=True)
        return cls(
            id=identifier,
            name=workload.name,
            signature=workload.signature,
            origin=choice.origin,
            stale=choice.stale,
            config=choice.config,
            source=code.source,
            options=" ".join(code.options),
            buffers=buffers,
            scalars=tuple(_scalar(*pair) for pair in scalars),
            launches=tuple(_launch(launch, program, order) for launch in code.launches),
            scratch_bytes=sum(buffer.bytes for buffer in buffers if buffer.role == "scratch"),
        )


def _argument(call: Call, place: int) -> Buffer:
    """Its memory is all of the caller's tensor, though an op may read only a view of that."""
    buffer, view = call.trace.program.buffers[place], call.operands[place]
    reach = call.layouts[view._source].reach
    role = "updated" if place in call.trace.written else "input"
    size, offset = len(reach) * dtypes.SIZE[buffer.dtype], view._offset - reach.start
    name = call.names[view._source]
    return Buffer(name, role, buffer.dtype, size, offset, buffer.shape, buffer.strides)


def _own(buffer: ir.Buffer) -> Buffer:
    role = "scratch" if buffer.role == "temporary" else buffer.role
    size = buffer.size * dtypes.SIZE[buffer.dtype]
    shape, strides = buffer.shape, buffer.strides
    return Buffer(buffer.name, role, buffer.dtype, size, 0, shape, strides, buffer.data.hex())


def _scalar(scalar: ir.Scalar, value: ir.Number) -> Scalar:
    stored = np.array(value, np.dtype(scalar.dtype).newbyteorder("<"))
    return Scalar(scalar.name, scalar.dtype, stored.tobytes().hex())


def _launch(launch: compiled.Launch, program: ir.Program, order: list[ir.Buffer]) -> Launch:
    def argument(each: compiled.Argument) -> Argument:
        if each.kind == "scalar":
            return Argument(each.name, "scalar", each.index)
        if each.kind == "scratch":
            return Argument(each.name, "buffer", len(order) + each.index)
        return Argument(each.name, each.kind, order.index(program.buffers[each.index]))

    arguments = tuple(map(argument, launch.arguments))
    return Launch(launch.name, arguments, launch.global_size, launch.local_size)
