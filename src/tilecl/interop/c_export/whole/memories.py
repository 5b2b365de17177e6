"""An export's buffers: those of its inputs and outputs, then those that its plans share."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilecl.dsl import sizes
from tilecl.graph.description import PlannedProgram
from tilecl.graph.specialization import Specialization
from tilecl.interop.c_export.whole.subject import Subject
from tilecl.runtime.foresight import present
from tilecl.runtime.store.records import DeviceRecord
from tilecl.runtime.tensors.layout import Layout


class Memories:
    def __init__(
        self, subject: Subject, plans: Sequence[PlannedProgram], record: DeviceRecord
    ) -> None:
        terminals = (*subject.inputs, *subject.outputs)
        self.all = [Held(most_bytes(each.layout)) for each in terminals]
        self._numbers: dict[Hashable, int] = {
            each.memory: at for at, each in enumerate(terminals) if each.memory is not None
        }
        #: For each input and output: the memory that it is copied from, or else its own.
        self.sources: list[int] = []
        for at, each in enumerate(terminals):
            if isinstance(each.source, np.ndarray):
                self.sources.append(self._number(("output", at), 0, each.source))
            else:
                self.sources.append(at if each.source is None else self.sources[each.source])
        program = subject.program
        stored = dict(program.constants(record.limits, device=present(record)))
        stored |= _live(program, record)
        #: For each plan, the number of each of its memories.
        self.of_plans = [list(self._numbered(plan, stored)) for plan in plans]

    def _numbered(self, plan: PlannedProgram, stored: dict[int, NDArray[Any]]) -> Iterator[int]:
        arenas = count()
        for at, memory in enumerate(plan.memories):
            match memory.kind:
                case "argument" | "output":
                    # A model passes a length that no input shows as a tensor which nothing reads.
                    yield self._numbers[at] if at in self._numbers else self._number(at, 0)
                case "arena":
                    yield self._number(("arena", next(arenas)), memory.nbytes)
                case "counters":
                    zeros = np.zeros(memory.nbytes, "uint8")
                    yield self._number(("counters", memory.nbytes), 0, zeros)
                case "table":
                    yield self._number(memory.data, 0, np.frombuffer(memory.data, "uint8"))
                case _:
                    yield self._number(("storage", memory.number), 0, stored[memory.number])

    def _number(self, key: Hashable, nbytes: int, values: NDArray[Any] | None = None) -> int:
        if (at := self._numbers.setdefault(key, len(self.all))) == len(self.all):
            self.all.append(Held(0))
        data = None if values is None else np.ascontiguousarray(values).reshape(-1).view("uint8")
        self.all[at] = Held(max(nbytes, self.all[at].nbytes) if data is None else len(data), data)
        return at


class Held(NamedTuple):
    nbytes: int
    #: Its first contents, as bytes.
    data: NDArray[Any] | None = None


def most_bytes(layout: Layout) -> int:
    return max(sizes.high(layout.size), 0) * layout.itemsize


def _live(program: Specialization, record: DeviceRecord) -> dict[int, NDArray[Any]]:
    """What the tensors that it closes over hold now, as far as any launch reaches into them."""
    ends = dict.fromkeys(program.captured.live, 0)
    for call in program.fused(record.limits).graph.calls:
        for source, layout, offset in call.operands:
            if source in ends and layout.size:
                end = (sizes.high(offset + layout.ends[1]) + 1) * layout.itemsize
                ends[source] = max(ends[source], end)
    found = {}
    for number, start in program.captured.live_memories.items():
        extent = -(-ends[number] // start.layout.itemsize)
        found[number] = start.view(Layout.of([extent], start.layout.dtype)).read()
    return found
