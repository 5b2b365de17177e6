"""All that a program needs in order to run one workload, as plain values.

The fields are those of the JSON manifest. `types.h` says what each means.
"""

from dataclasses import asdict, dataclass
from typing import Self

import numpy as np

import tilecl as tl
from tilecl.dsl import compiled, dtypes, ir
from tilecl.runtime.calls.call import Call, misaligned
from tilecl.runtime.foresight import foresee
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
class Exported:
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
    launches: tuple[compiled.Launch, ...]
    scratch_bytes: int

    @classmethod
    def of(cls, identifier: str, workload: tl.Workload, device: DeviceRecord) -> Self:
        """The workload, with the config that a call on `device` would use."""
        call, trace = workload._call, workload._trace
        program = trace.program
        arguments = [_argument(call, place) for place in range(len(call.operands))]
        unaligned = misaligned(trace, [buffer.offset for buffer in arguments])
        choice, code = foresee(call, device, unaligned)
        buffers = (*arguments, *map(_own, code.buffers[len(arguments) :]))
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
            launches=code.launches,
            scratch_bytes=code.scratch_bytes,
        )

    def listed(self) -> dict[str, object]:
        """As it stands in the manifest."""
        launches = list(map(_launch, self.launches))
        return asdict(self) | {"source": f"{self.id}.cl", "launches": launches}


def _argument(call: Call, place: int) -> Buffer:
    """Its memory is all of the caller's tensor, though an op may read only a view of that."""
    buffer, view = call.trace.program.buffers[place], call.operands[place]
    reach = call.layouts[view.source].reach
    role = "updated" if place in call.trace.written else "input"
    size, offset = len(reach) * dtypes.SIZE[buffer.dtype], view.offset - reach.start
    name = call.names[view.source]
    return Buffer(name, role, buffer.dtype, size, offset, buffer.shape, buffer.strides)


def _own(slot: compiled.Slot) -> Buffer:
    shape, strides = slot.shape, slot.strides
    return Buffer(slot.name, slot.role, slot.dtype, slot.nbytes, 0, shape, strides, slot.data.hex())


def _scalar(scalar: ir.Scalar, value: ir.Number) -> Scalar:
    stored = np.array(value, np.dtype(scalar.dtype).newbyteorder("<"))
    return Scalar(scalar.name, scalar.dtype, stored.tobytes().hex())


def _launch(launch: compiled.Launch) -> dict[str, object]:
    arguments = [{"name": a.name, "kind": a.kind, "index": a.index} for a in launch.arguments]
    sizes = {"global_size": launch.global_size, "local_size": launch.local_size}
    return {"kernel": launch.name, "arguments": arguments, **sizes}
