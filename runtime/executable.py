"""A program built for one device and config, and its launches."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias

import pyopencl as cl

from tilecl.dsl.compiled import Compiled, Launch
from tilecl.dsl.errors import IllegalConfig
from tilecl.dsl.ir import Program
from tilecl.runtime import binding, hardware, programs
from tilecl.runtime.device import Device
from tilecl.runtime.launching import launcher
from tilecl.runtime.pool import Memory

#: Picks a launch's arguments from a call's values.
_Picker: TypeAlias = Callable[[list[Any]], Sequence[Any]]


class TooWide(IllegalConfig):
    """A kernel needs so many registers that its work-groups may have only `limit` items."""

    limit = 1


class Executable:
    """Enqueues a program's launches. It checks nothing, and provides scratch memory and tables."""

    def __init__(self, device: Device, program: Program, compiled: Compiled) -> None:
        self.device, self.program, self.compiled = device, program, compiled
        self._pool = device._pool
        self._own = [slot for slot in compiled.buffers if not slot.given]
        self._steps: list[tuple[cl.Kernel, _Picker, Callable[[], object]]] = []
        if compiled.launches:
            built = programs.build(device, compiled)
            self._lock = built.lock
            for launch, places in zip(compiled.launches, binding.positions(compiled), strict=True):
                kernel = built.kernels[launch.name]
                _check_group(device, kernel, launch)
                pick = _picker(list(places))
                self._steps.append((kernel, pick, launcher(device._queue, kernel, launch)))

    def run(self, values: list[Any]) -> None:
        """`values` holds the memory and offset of each buffer in `given`, then the scalars."""
        if not self._steps:
            return
        try:
            for slot, table in zip(self._own, self._tables, strict=True):
                values.append(table or self._pool.allocate(slot.nbytes))
            values.append(0)
            with self._lock:
                for kernel, pick, enqueue in self._steps:
                    kernel.set_args(*pick(values))
                    enqueue()
        except cl.Error as error:
            raise self.device._failure(error) from error

    @cached_property
    def _tables(self) -> list[Memory | None]:
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        context = self.device._context
        return [
            cl.Buffer(context, flags, hostbuf=slot.data or b"\0") if slot.role == "table" else None
            for slot in self._own
        ]


def _check_group(device: Device, kernel: cl.Kernel, launch: Launch) -> None:
    limit = hardware.group_limit(device._cl, kernel)
    if math.prod(launch.local_size) > limit:
        error = TooWide(f"{device.name} runs {launch.name} in groups of at most {limit} items.")
        error.limit = limit
        raise error


def _picker(positions: list[int]) -> _Picker:
    if len(positions) > 1:
        return itemgetter(*positions)
    return lambda values: [values[position] for position in positions]
