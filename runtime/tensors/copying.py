"""Copies between two views on one device."""

from typing import NamedTuple

import pyopencl as cl

from tilecl.dsl import ir
from tilecl.dsl.compiled import ALIGNMENT
from tilecl.dsl.compiler import compile_program
from tilecl.dsl.schedule.space import Space
from tilecl.runtime.bounded import Lru
from tilecl.runtime.device import Device
from tilecl.runtime.executable import Executable
from tilecl.runtime.pool import Memory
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
        offsets = source.offset * size, target.offset * size
        # pyopencl's public function takes no pooled buffer for a plain one.
        cl._cl._enqueue_copy_buffer(
            device._queue, source.memory, target.memory, layout.size * size, *offsets
        )
        return
    misaligned = frozenset(
        index
        for index, place in enumerate((source, target))
        if place.offset * layout.itemsize % ALIGNMENT
    )

    def build() -> Executable:
        program, limits = _program(layout, target.layout), device._limits
        config = Space(program, limits).default
        return Executable(device, program, compile_program(program, limits, config, misaligned))

    key = device, layout.key, target.layout.key, misaligned
    _executables.get(key, build).run([source.memory, source.offset, target.memory, target.offset])


def _program(source: Layout, target: Layout) -> ir.Program:
    x = ir.Buffer("x", "argument", source.dtype, source.shape, source.strides)
    y = ir.Buffer("y", "argument", target.dtype, target.shape, target.strides)
    axes = tuple(ir.Axis("int64", f"i{k}", n, span=False) for k, n in enumerate(x.shape))
    loop = ir.Loop(axes, (ir.Store(y, axes, ir.Load(x.dtype, x, axes)),))
    return ir.Program("copy", (x, y), (), (loop,), ())
