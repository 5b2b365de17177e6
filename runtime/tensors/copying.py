"""Copies between two views on one device."""

from typing import NamedTuple

from tilecl.dsl import ir
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space
from tilecl.runtime.binding import narrowing
from tilecl.runtime.bounded import Lru
from tilecl.runtime.device import Device
from tilecl.runtime.drivers.interface import Memory
from tilecl.runtime.executable import Executable
from tilecl.runtime.store.records import Config
from tilecl.runtime.tensors.layout import Layout


class Place(NamedTuple):
    """Elements on a device: the first is `offset` elements into `memory`."""

    layout: Layout
    memory: Memory
    offset: int


_executables: Lru[Executable] = Lru(256)


def copy(device: Device, source: Place, target: Place) -> None:
    """Enqueue a copy between places of one shape and type, which must not overlap."""
    layout = source.layout
    if not layout.size:
        return
    if layout.contiguous and target.layout.contiguous:
        size = layout.itemsize
        ends = source.memory, source.offset * size, target.memory, target.offset * size
        device._queue.copy(*ends, layout.size * size)
        return
    misaligned = frozenset(
        index
        for index, place in enumerate((source, target))
        if place.offset * layout.itemsize % ALIGNMENT
    )

    def build() -> Executable:
        program, limits = _program(layout, target.layout), device._limits

        def built(config: Config) -> Executable:
            return Executable(device, program, compile_program(program, limits, config, misaligned))

        return narrowing(program, limits, Space(program, limits).default, built)

    key = device, layout.key, target.layout.key, misaligned
    _executables.get(key, build).run([source.memory, source.offset, target.memory, target.offset])


def _program(source: Layout, target: Layout) -> ir.Program:
    x = ir.Buffer("x", "argument", source.dtype, source.shape, source.strides)
    y = ir.Buffer("y", "argument", target.dtype, target.shape, target.strides)
    axes = tuple(ir.Axis("int64", f"i{k}", n, span=False) for k, n in enumerate(x.shape))
    loop = ir.Loop(axes, (ir.Store(y, axes, ir.Load(x.dtype, x, axes)),))
    return ir.Program("copy", (x, y), (), (loop,), ())
