"""A program built for one device and config, and its launches."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from operator import itemgetter
from typing import Any, TypeAlias

import pyopencl as cl

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import Argument, Compiled, Launch
from tilecl.dsl.errors import IllegalConfig
from tilecl.dsl.ir import Buffer, Program
from tilecl.runtime import hardware, programs
from tilecl.runtime.device import Device
from tilecl.runtime.launching import launcher
from tilecl.runtime.pool import Memory

#: Picks a launch's arguments from a call's values.
_Picker: TypeAlias = Callable[[list[Any]], Sequence[Any]]


def given(program: Program) -> list[Buffer]:
    """The buffers that a caller provides: the arguments, then the results."""
    return [*(buffer for buffer in program.buffers if buffer.role == "argument"), *program.results]


def scratch_sizes(program: Program, compiled: Compiled) -> list[int]:
    """The bytes of each buffer that lives for one call: the compiler's, then the temporaries."""
    temporaries = [buffer for buffer in program.buffers if buffer.role == "temporary"]
    return [*compiled.scratch, *(b.size * dtypes.SIZE[b.dtype] for b in temporaries)]


class TooWide(IllegalConfig):
    """A kernel needs so many registers that its work-groups may have only `limit` items."""

    limit = 1


class Executable:
    """Enqueues a program's launches. It checks nothing, and provides scratch memory and tables."""

    def __init__(self, device: Device, program: Program, compiled: Compiled) -> None:
        self.device, self.program, self.compiled = device, program, compiled
        self._pool = device._pool
        self._scratch = scratch_sizes(program, compiled)
        self._tables = [buffer for buffer in program.buffers if buffer.role == "table"]
        self._steps: list[tuple[cl.Kernel, _Picker, Callable[[], object]]] = []
        if compiled.launches:
            built = programs.build(device, compiled)
            self._lock = built.lock
            for launch in compiled.launches:
                kernel = built.kernels[launch.name]
                _check_group(device, kernel, launch)
                pick = _picker([self._position(argument) for argument in launch.arguments])
                self._steps.append((kernel, pick, launcher(device._queue, kernel, launch)))

    def run(self, values: list[Any]) -> None:
        """`values` holds the memory and offset of each buffer in `given`, then the scalars."""
        if not self._steps:
            return
        try:
            for size in self._scratch:
                values.append(self._pool.allocate(size))
            values += self._constants
            with self._lock:
                for kernel, pick, enqueue in self._steps:
                    kernel.set_args(*pick(values))
                    enqueue()
        except cl.Error as error:
            raise self.device._failure(error) from error

    @cached_property
    def _constants(self) -> list[Memory | int]:
        """The tables, and the offset of every buffer that the caller does not provide."""
        flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
        context = self.device._context
        return [*(cl.Buffer(context, flags, hostbuf=t.data or b"\0") for t in self._tables), 0]

    def _position(self, argument: Argument) -> int:
        """Where `run` has the value of a kernel's argument."""
        provided = given(self.program)
        scalars = 2 * len(provided)
        scratch = scalars + len(self.program.scalars)
        if argument.kind == "scalar":
            return scalars + argument.index
        if argument.kind == "scratch":
            return scratch + argument.index
        buffer = self.program.buffers[argument.index]
        if buffer in provided:
            return 2 * provided.index(buffer) + (argument.kind == "offset")
        if argument.kind == "offset":
            return -1
        own = [b for b in self.program.buffers if b.role == "temporary"] + self._tables
        return scratch + len(self.compiled.scratch) + own.index(buffer)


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
