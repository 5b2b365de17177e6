"""A workload's tensors on the device, between guard zones, in copies that runs rotate through."""

import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
import pyopencl as cl
from pyopencl._cl import _Program

from tilecl.dsl import ir
from tilecl.dsl.compiled import Argument, Compiled, table_order
from tilecl.dsl.dtypes import SIZE
from tilecl.dsl.errors import DeviceError
from tilecl.runtime import pages
from tilecl.tuner.trial import data
from tilecl.tuner.trial.problem import TuningProblem

_GUARD_BYTES = 16384
#: As a float of any width this is huge, so that a read of it spoils a sum or a maximum.
_GUARD = 0x7A
#: Each copy starts where a fresh buffer could.
_BOUNDARY = 256
_PIECE_BYTES = 1 << 30


class Region:
    """One OpenCL buffer with `copies` of: a guard zone, `size` bytes from `start`, a guard zone.

    `first` is the place of the tensor's first element in those bytes, and `skew` is its distance
    from a boundary. Memory that kernels take without an offset has no guard zone before it.
    """

    def __init__(
        self,
        queue: cl.CommandQueue,
        name: str,
        size: int,
        copies: int = 1,
        first: int | None = None,
        skew: int = 0,
    ) -> None:
        limit = int(queue.device.max_mem_alloc_size)
        guard = max(0, min(_GUARD_BYTES, (limit - size) // 2 // _BOUNDARY * _BOUNDARY - _BOUNDARY))
        self.queue, self.name, self.size = queue, name, size
        self.start = 0 if first is None else guard + (skew - first) % _BOUNDARY
        self.first = self.start + (first or 0)
        self.pitch = -(-(self.start + size + guard) // _BOUNDARY) * _BOUNDARY
        if self.pitch > limit:
            raise DeviceError(
                f"{name} needs {size} bytes, and the device allows {limit} in one piece"
            )
        self.copies = min(copies, limit // self.pitch)
        self.memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self.pitch * self.copies)
        pages.made_huge(queue, self.memory)

    def clear(self) -> None:
        """Makes all of it look like a guard zone."""
        self._fill(_GUARD, 0, self.memory.size)

    def poison(self, byte: int) -> None:
        self._fill(byte, self.start, self.size)

    def write(self, contents: data.Contents) -> None:
        """Fills the first copy."""
        if self.size:
            cl.enqueue_copy(self.queue, self.memory, contents.block, dst_offset=self.start)
            self._repeat(self.start, contents.block.nbytes, self.size)
        if contents.tail.size:
            place = self.start + self.size - contents.tail.nbytes
            cl.enqueue_copy(self.queue, self.memory, contents.tail, dst_offset=place)

    def spread(self) -> None:
        """Makes the other copies like the first."""
        self._repeat(0, self.pitch, self.memory.size)

    def snapshot(self) -> cl.Buffer:
        """A new buffer with the bytes of the first copy."""
        snapshot = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, self.pitch)
        cl.enqueue_copy(self.queue, snapshot, self.memory, byte_count=self.pitch)
        return snapshot

    def breach(self) -> str | None:
        """Where something was written in the first copy's guard zones, if anywhere."""
        end = self.start + self.size
        for side, start, stop in (("before", 0, self.start), ("after", end, self.pitch)):
            zone = np.empty(stop - start, np.uint8)
            if zone.size:
                cl.enqueue_copy(self.queue, zone, self.memory, src_offset=start)
            if count := np.count_nonzero(zone != _GUARD):
                return f"it wrote {count} bytes {side} {self.name}"
        return None

    def _fill(self, byte: int, start: int, size: int) -> None:
        # Drivers fill faster by words, and no piece is so long that a 32-bit count overflows.
        pattern = bytes([byte]) * math.gcd(start, size, 4)
        for done in range(0, size, _PIECE_BYTES):
            count = min(_PIECE_BYTES, size - done)
            cl.enqueue_fill_buffer(self.queue, self.memory, pattern, start + done, count)

    def _repeat(self, start: int, done: int, size: int) -> None:
        while done < size:
            count = min(done, size - done)
            cl.enqueue_copy(
                self.queue,
                self.memory,
                self.memory,
                src_offset=start,
                dst_offset=start + done,
                byte_count=count,
            )
            done += count


class Memory:
    """A region for each buffer of a program."""

    def __init__(self, queue: cl.CommandQueue, problem: TuningProblem, copies: int) -> None:
        self.queue, self.problem = queue, problem
        self.regions: dict[ir.Buffer, Region] = {}
        self._turns = itertools.count(1)
        for number, buffer in enumerate(problem.program.buffers):
            width = SIZE[buffer.dtype]
            size = data.span(buffer) * width
            if buffer.role in ("argument", "output"):
                first = -buffer.reach[0] * width if size else 0
                skew = width if number in problem.misaligned else 0
                self.regions[buffer] = Region(queue, buffer.name, size, copies, first, skew)
            else:
                self.regions[buffer] = Region(queue, buffer.name, size)

    def fill(self, contents: Mapping[ir.Buffer, data.Contents]) -> None:
        for buffer, region in self.regions.items():
            region.clear()
            if buffer in contents:
                region.write(contents[buffer])
                region.spread()

    def next_turn(self) -> int:
        return next(self._turns)


class Bound:
    """A built program with its arguments. A call enqueues a run on the next copy of the tensors."""

    def __init__(self, memory: Memory, compiled: Compiled, program: _Program | None) -> None:
        self._memory = memory
        self._rows = table_order(memory.problem.program)
        made = compiled.buffers[len(self._rows) :]
        self.scratch = [Region(memory.queue, "its scratch memory", slot.nbytes) for slot in made]
        for region in self.scratch:
            region.clear()
        self._launches = []
        for launch in compiled.launches:
            assert program
            kernel = cl.Kernel(program, launch.name)
            offsets = []
            for place, argument in enumerate(launch.arguments):
                if argument.kind == "offset":
                    offsets.append((place, self._offset(argument.index)))
                else:
                    kernel.set_arg(place, self._value(argument))
            self._launches.append((kernel, offsets, launch.global_size, launch.local_size))

    def __call__(self, turn: int | None = None) -> list[cl.Event]:
        turn = self._memory.next_turn() if turn is None else turn
        events = []
        for kernel, offsets, items, group in self._launches:
            for place, offset in offsets:
                kernel.set_arg(place, np.int64(offset(turn)))
            events.append(cl.enqueue_nd_range_kernel(self._memory.queue, kernel, items, group))
        return events

    def _offset(self, number: int) -> Callable[[int], int]:
        buffer = self._rows[number]
        region, width = self._memory.regions[buffer], SIZE[buffer.dtype]
        return lambda turn: (region.first + turn % region.copies * region.pitch) // width

    def _value(self, argument: Argument) -> cl.Buffer | np.generic:
        problem = self._memory.problem
        if argument.kind == "buffer":
            regions = [*(self._memory.regions[buffer] for buffer in self._rows), *self.scratch]
            return regions[argument.index].memory
        stated = np.dtype(problem.program.scalars[argument.index].dtype)
        value: np.generic = stated.type(problem.scalars[argument.index]).astype(argument.dtype)
        return value
