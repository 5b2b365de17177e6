"""Copies of a tensor's elements: on its device, and to the host."""

from typing import Any

from numpy.typing import NDArray

from tilecl.dsl import ir
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import space_of
from tilecl.runtime.binding import narrowing
from tilecl.runtime.bounded import Lru
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.executable import Executable
from tilecl.runtime.store.records import Config
from tilecl.runtime.tensors.layout import Layout
from tilecl.runtime.tensors.place import Place, empty, upload

#: A strided view is read by fetching all that it spans, unless that wastes more bytes than this.
_WASTE_BYTES = 32 << 20

_executables: Lru[Executable] = Lru(256)


def download(place: Place) -> NDArray[Any]:
    """A contiguous copy on the host."""
    layout = place.layout
    if place.device and (len(layout.reach) - layout.size) * layout.itemsize > _WASTE_BYTES:
        return download(dense(place))
    flat = place.read()
    if layout.contiguous and place.device:
        return flat.reshape(layout.shape)
    return layout.view(flat, -layout.reach.start).copy()


def dense(place: Place) -> Place:
    """A contiguous copy on the same device."""
    if place.device is None:
        return upload(download(place), place.layout.dense, None)
    result = empty(place.layout.dense, place.device)
    copy(place.device, place, result)
    return result


def copy(device: Device, source: Place, target: Place) -> None:
    """Enqueue a copy between places of one shape and type, which must not overlap."""
    layout = source.layout
    if not layout.size:
        return
    if layout.contiguous and target.layout.contiguous:
        size = layout.itemsize
        ends = source.memory, source.offset * size, target.memory, target.offset * size
        connection_of(device).queue.copy(*ends, layout.size * size)
        return
    misaligned = frozenset(
        index
        for index, place in enumerate((source, target))
        if place.offset * layout.itemsize % ALIGNMENT
    )

    def build() -> Executable:
        program, limits = _program(layout, target.layout), connection_of(device).limits

        def built(config: Config) -> Executable:
            return Executable(device, program, compile_program(program, limits, config, misaligned))

        return narrowing(program, limits, space_of(program, limits).default, built)

    key = device, layout.key, target.layout.key, misaligned
    _executables.get(key, build).run([source.memory, source.offset, target.memory, target.offset])


def _program(source: Layout, target: Layout) -> ir.Program:
    x = ir.Buffer("x", "argument", source.dtype, source.shape, source.strides)
    y = ir.Buffer("y", "argument", target.dtype, target.shape, target.strides)
    axes = tuple(ir.Axis("int64", f"i{k}", n, span=False) for k, n in enumerate(x.shape))
    loop = ir.Loop(axes, (ir.Store(y, axes, ir.Load(x.dtype, x, axes)),))
    return ir.Program("copy", (x, y), (), (loop,), ())
