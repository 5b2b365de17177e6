"""A program built for one device and config, with the memory that its caller does not give."""

from collections.abc import Callable
from typing import Any

from tilecl.dsl.compiled import Compiled
from tilecl.dsl.ir import Program
from tilecl.runtime import binding, programs
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.drivers.interface import Launcher, Queue


class Executable:
    def __init__(self, device: Device, program: Program, compiled: Compiled) -> None:
        self.device, self.program, self.compiled = device, program, compiled
        #: Enqueues the launches, and checks nothing. It takes a list that it may extend: the memory
        #: and the offset of each given buffer, then the scalars.
        self.run: Callable[[list[Any]], object] = lambda values: None
        if compiled.launches:
            queue = connection_of(device).queue
            launch = binding.bind(queue, programs.build(device, compiled), compiled)
            self.run = _providing(queue, compiled, launch)


def _providing(queue: Queue, compiled: Compiled, launch: Launcher) -> Callable[[list[Any]], object]:
    """`launch`, given scratch memory for each run, and tables that are made at the first."""
    own = [(slot, slot.nbytes) for slot in compiled.buffers if not slot.given]
    if not own:
        return launch
    allocate = queue.pool.allocate
    tables: dict[int, object] = {}

    def run(values: list[Any]) -> object:
        for row, (slot, size) in enumerate(own):
            if slot.role == "scratch":
                values.append(allocate(size))
            else:
                values.append(tables.get(row) or tables.setdefault(row, queue.constant(slot.data)))
        values.append(0)
        return launch(values)

    return run
