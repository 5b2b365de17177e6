"""A planned program on a device, with all that does not change from call to call bound once."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from tilecl.dsl import sizes
from tilecl.dsl.ir import Number
from tilecl.dsl.sizes import Size
from tilecl.graph.description import Computed, Location, Memory, PlannedProgram
from tilecl.runtime import programs
from tilecl.runtime.device import Device, connection_of
from tilecl.runtime.drivers.interface import DeviceMemory, LaunchStep
from tilecl.runtime.recording import evaluated
from tilecl.runtime.signatures.scalars import scalar_value
from tilecl.runtime.tensors.place import Place

Enqueuer: TypeAlias = Callable[[Sequence[Any]], object]


class SharedArena:
    """One function's arena on one device. It is as large as its largest signature needs.

    Runs are enqueued one after another, and the in-order queue then keeps them apart.
    """

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, threading.Lock()
        self._memories: dict[int, DeviceMemory] = {}
        #: What enqueues each replay's launches. They hold the memories as they were.
        self.bound: WeakKeyDictionary[Replay, Enqueuer] = WeakKeyDictionary()

    def memory(self, number: int, nbytes: int) -> DeviceMemory:
        if number not in self._memories or self._memories[number].size < nbytes:
            self.bound.clear()
            self._memories[number] = connection_of(self.device).queue.pool.allocate(nbytes)
        return self._memories[number]


class Replay:
    """Any thread may run it."""

    def __init__(
        self, program: PlannedProgram, arena: SharedArena, held: Mapping[int, DeviceMemory]
    ) -> None:
        """`held` has the memory of each live and each constant storage."""
        self.program, self.device, self._arena, self._held = program, arena.device, arena, held
        self._programs = [programs.build(self.device, each.compiled) for each in program.launches]
        with arena.lock:
            self._bind()

    def _bind(self) -> Enqueuer:
        program, held, queue = self.program, self._held, connection_of(self.device).queue
        arenas = itertools.count()

        def memory_of(memory: Memory) -> DeviceMemory:
            if memory.kind == "arena":
                return self._arena.memory(next(arenas), memory.nbytes)
            if memory.kind == "counters":
                queue.fill(zeros := queue.buffer(memory.nbytes), 0, memory.nbytes, b"\0")
                return zeros
            return queue.constant(memory.data) if memory.kind == "table" else held[memory.number]

        given = sum(memory.given for memory in program.memories)
        fixed: list[Any] = list(map(memory_of, program.memories[given:]))
        #: Varying values, in the order in which a run lists them.
        tensors: dict[Hashable, Location] = {}
        formulas: dict[Hashable, Computed] = {}
        #: Each length is among them, since launch sizes follow it.
        symbols = {s.name: Size.of(s) for g in program.groups for s in g.compiled.lengths}
        dynamic = dict.fromkeys(symbols.values())
        launches = []
        for planned, built in zip(program.launches, self._programs, strict=True):
            keys: list[Hashable] = []
            for argument, value in zip(planned.launch.arguments, planned.values, strict=True):
                if isinstance(value, Computed):
                    keys.append((repr(value.formula), value.dtype))
                    formulas[keys[-1]] = value
                elif isinstance(value, Location) and value.memory < given:
                    tensors[value] = value
                    keys.append((argument.kind, value))
                elif isinstance(value, Location) and argument.kind == "buffer":
                    keys.append(value.memory - given)
                elif isinstance(number := getattr(value, "offset", value), Size):
                    keys.append(number)
                    dynamic[number] = None
                else:
                    keys.append(len(fixed))
                    fixed.append(number)
            launches.append((built, planned.launch, keys))
        varying = [
            *((kind, each) for each in tensors for kind in ("buffer", "offset")),
            *formulas,
            *dynamic,
        ]
        places = {key: at for at, key in enumerate([*range(len(fixed)), *varying])}
        steps, lengths = [], tuple((name, places[size]) for name, size in symbols.items())
        for built, launch, keys in launches:
            dtypes = tuple(a.passed_as for a in launch.arguments)
            shape = launch.global_size, launch.local_size, launch.needed_size
            own = tuple(places[key] for key in keys)
            step = LaunchStep(launch.name, own, dtypes, *shape, lengths * bool(launch.needed_size))
            steps.append((built, step))
        self._tensors, self._formulas = list(tensors.values()), list(formulas.values())
        self._dynamic = list(dynamic)
        enqueue = self._arena.bound[self] = queue.replayer(steps, fixed)
        return enqueue

    def run(
        self, places: Sequence[Place], numbers: Sequence[Number], lengths: sizes.Lengths
    ) -> None:
        """Enqueues the launches on the arguments and then the outputs. It checks only numbers."""
        values: list[Any] = []
        for at, shift in self._tensors:
            place = places[at]
            shift = sizes.substituted(shift, lengths) if lengths else shift
            values += place.memory, place.offset + shift
        for formula, name, dtype in self._formulas:
            values.append(scalar_value(name, evaluated(formula, numbers), dtype))
        if lengths:
            values += (sizes.substituted(size, lengths) for size in self._dynamic)
        with self._arena.lock:
            (self._arena.bound.get(self) or self._bind())(values)
