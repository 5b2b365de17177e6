"""A workload's tensors on the device, between guard zones, in copies that runs rotate through."""

import itertools
import math
from collections.abc import Mapping

from tilecl.dsl import ir
from tilecl.dsl.compiled import Compiled, given, table_order
from tilecl.dsl.dtypes import SIZE
from tilecl.dsl.errors import DeviceError
from tilecl.runtime import binding
from tilecl.runtime.drivers import filling
from tilecl.runtime.drivers.interface import BuiltProgram, DeviceMemory, Event, Queue
from tilecl.tuner.trial import data
from tilecl.tuner.trial.problem import TuningProblem

_GUARD_BYTES = 16384
#: As a float of any width this is huge, so that a read of it spoils a sum or a maximum.
GUARD = 0x7A
#: Each copy starts where a fresh buffer could.
_BOUNDARY = 256


class GuardedBuffer:
    """One OpenCL buffer with `copies` of: a guard zone, `size` bytes from `start`, a guard zone.

    `first` is the place of the tensor's first element in those bytes, and `skew` is its distance
    from a boundary. Memory that kernels take without an offset has no guard zone before it.
    """

    def __init__(
        self,
        queue: Queue,
        name: str,
        size: int,
        copies: int = 1,
        first: int | None = None,
        skew: int = 0,
    ) -> None:
        limit = queue.report.max_buffer_bytes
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
        self.memory = queue.buffer(self.pitch * self.copies)
        self._sent: tuple[data.Contents, DeviceMemory] | None = None

    def clear(self) -> None:
        """Makes all of it look like a guard zone."""
        self._fill(GUARD, 0, self.memory.size)

    def poison(self, byte: int) -> None:
        self._fill(byte, self.start, self.size)

    def write(self, contents: data.Contents) -> None:
        """Fills the first copy. The same contents cross to the device only once."""
        if not self.size:
            return
        block, tail = contents.block.nbytes, contents.tail.nbytes
        if self._sent is None or self._sent[0] is not contents:
            both = contents.block.tobytes() + contents.tail.tobytes()
            self._sent = contents, self.queue.constant(both)
        self.queue.copy(self._sent[1], 0, self.memory, self.start, block)
        filling.repeat(self.queue, self.memory, self.start, block, self.size)
        if tail:
            self.queue.copy(self._sent[1], block, self.memory, self.start + self.size - tail, tail)

    def spread(self) -> None:
        """Makes the other copies like the first."""
        filling.repeat(self.queue, self.memory, 0, self.pitch, self.memory.size)

    def snapshot(self) -> DeviceMemory:
        """A new buffer with the bytes of the first copy."""
        snapshot = self.queue.buffer(self.pitch)
        self.queue.copy(self.memory, 0, snapshot, 0, self.pitch)
        return snapshot

    def _fill(self, byte: int, start: int, size: int) -> None:
        # Drivers fill faster by words.
        pattern = bytes([byte]) * math.gcd(start, size, 4)
        filling.fill(self.queue, self.memory, start, size, pattern)


def nbytes(problem: TuningProblem, copies: int) -> int:
    """About how much memory a workload takes, with the reference's results."""
    program = problem.fixed
    return sum(
        (data.span(buffer) * SIZE[buffer.dtype] + 2 * _GUARD_BYTES)
        * ((copies if number in problem.rotated else 1) + (buffer in program.written))
        for number, buffer in enumerate(program.buffers)
    )


class TrialMemory:
    """A region for each buffer of a program."""

    def __init__(self, queue: Queue, problem: TuningProblem, copies: int) -> None:
        self.queue, self.problem, self.nbytes = queue, problem, nbytes(problem, copies)
        self.regions: dict[ir.Buffer, GuardedBuffer] = {}
        self._turns = itertools.count(1)
        for number, buffer in enumerate(problem.fixed.buffers):
            width = SIZE[buffer.dtype]
            size = data.span(buffer) * width
            if buffer.role in ("argument", "output"):
                first = -buffer.reach[0] * width if size else 0
                skew = width if number in problem.misaligned else 0
                count = copies if number in problem.rotated else 1
                self.regions[buffer] = GuardedBuffer(queue, buffer.name, size, count, first, skew)
            else:
                capacity = problem.program.buffers[number].size * width
                self.regions[buffer] = GuardedBuffer(queue, buffer.name, capacity)

    def fill(self, contents: Mapping[ir.Buffer, data.Contents]) -> None:
        for buffer, region in self.regions.items():
            region.clear()
            if buffer in contents:
                region.write(contents[buffer])
                region.spread()

    def next_turn(self) -> int:
        return next(self._turns)


class TrialRun:
    """A built program with its arguments. A call enqueues a run on the next copy of the tensors."""

    def __init__(
        self, memory: TrialMemory, compiled: Compiled, program: BuiltProgram | None
    ) -> None:
        self._memory, self.program, problem = memory, program, memory.problem
        regions = [memory.regions[buffer] for buffer in table_order(problem.fixed)]
        made = compiled.buffers[len(regions) :]
        #: The regions of the scratch memory that the compiler added.
        self.scratch = []
        own = [region.memory for region in regions[len(given(problem.fixed)) :]]
        for slot in made:
            if slot.role == "table":
                own.append(memory.queue.constant(slot.data))
                continue
            self.scratch.append(GuardedBuffer(memory.queue, "its scratch memory", slot.nbytes))
            self.scratch[-1].clear()
            own.append(self.scratch[-1].memory)
        pairs = zip(regions, compiled.buffers, strict=False)
        self._given = [(region, SIZE[slot.dtype]) for region, slot in pairs if slot.given]
        lengths = [problem.lengths[symbol.name] for symbol in compiled.lengths]
        self._rest = [*problem.scalars, *lengths, *own, 0]
        self._launch = program and binding.bind(memory.queue, program, compiled, checked=True)

    def __call__(self, turn: int | None = None) -> list[Event]:
        turn = self._memory.next_turn() if turn is None else turn
        values: list[object] = []
        for region, width in self._given:
            values += region.memory, (region.first + turn % region.copies * region.pitch) // width
        return self._launch([*values, *self._rest]) if self._launch else []
