"""A planned program in plain values: its memories, and the launches that use them.

Replay and export both read this, and nothing else of the planner's.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from tilecl.dsl import dtypes
from tilecl.dsl.compiled import Compiled, Launch
from tilecl.dsl.ir import Number
from tilecl.dsl.merging import Configured
from tilecl.dsl.sizes import Size
from tilecl.dsl.target import Target
from tilecl.graph import arena
from tilecl.graph.calls import CallGraph, GraphCall
from tilecl.runtime.dispatch import Choice
from tilecl.runtime.recording import Formula


@dataclass(frozen=True)
class Memory:
    """One buffer on the device.

    Each call gives an "argument" and an "output". A "live" one is the buffer of a `Tensor` that the
    function closes over. A "constant" and a "table" are filled once, the table with `data`. An
    "arena" may hold anything between calls. Merged launches' "counters" are zeros between them.
    """

    kind: Literal["argument", "output", "live", "constant", "table", "arena", "counters"]
    nbytes: int
    #: The position of an argument or an output, or the storage of a live or a constant one.
    number: int = 0
    data: bytes = field(default=b"", repr=False)

    @property
    def given(self) -> bool:
        return self.kind in ("argument", "output")


class Code(NamedTuple):
    """A call's program, and what it was made from."""

    choice: Choice
    compiled: Compiled
    configured: Configured


class Location(NamedTuple):
    """Where a buffer's first element lies, counted in its own elements.

    They are counted from the memory's start, or from the first element of a tensor that is given.
    With dynamic extents, the offset may be a `Size`.
    """

    memory: int
    offset: int = 0


class Computed(NamedTuple):
    """A kernel's run-time number that follows from those of a run."""

    formula: Formula
    name: str
    #: It may be narrower than it is passed.
    dtype: str


#: What an argument of a launch is. A "buffer" and its "offset" share a location.
Given: TypeAlias = Location | Number | Computed | Size


@dataclass(frozen=True)
class PlannedGroup:
    """One program. Groups that have equal `compiled.source` share a build."""

    call: GraphCall
    choice: Choice
    compiled: Compiled
    configured: Configured
    #: One for each row of `compiled.buffers`.
    locations: tuple[Location, ...]

    @property
    def launches(self) -> Iterator["PlannedLaunch"]:
        pairs = zip(self.call.scalars, self.call.call.trace.program.scalars, strict=True)
        numbers: list[Given] = [
            *(Computed(n, of.name, of.dtype) if isinstance(n, Formula) else n for n, of in pairs),
            *map(Size.of, self.compiled.lengths),
        ]
        for number, launch in enumerate(self.compiled.launches):
            values = tuple(
                numbers[each.index] if each.kind == "scalar" else self.locations[each.index]
                for each in launch.arguments
            )
            yield PlannedLaunch(self.compiled, number, values, (self,))


@dataclass(frozen=True)
class PlannedLaunch:
    compiled: Compiled
    #: Which of its launches.
    number: int
    #: One for each argument.
    values: tuple[Given, ...]
    #: The group of each of its phases. Only a merged launch has several.
    groups: tuple[PlannedGroup, ...]

    @property
    def launch(self) -> Launch:
        return self.compiled.launches[self.number]


@dataclass(frozen=True)
class PlannedProgram:
    """The memories begin with the arguments, and the outputs come next."""

    memories: tuple[Memory, ...]
    groups: tuple[PlannedGroup, ...]
    launches: tuple[PlannedLaunch, ...]

    @property
    def temp_bytes(self) -> int:
        return sum(memory.nbytes for memory in self.memories if memory.kind == "arena")

    @property
    def programs(self) -> dict[str, Compiled]:
        """The distinct ones by their source, in the order of their first launches."""
        return {each.compiled.source: each.compiled for each in self.launches}

    @property
    def source(self) -> str:
        return "\n".join(self.programs)

    def __str__(self) -> str:
        return "\n".join(
            f"{at}: {each.launch.name}: {', '.join(map(str, group.call.sites))}"
            for at, each in enumerate(self.launches)
            for group in each.groups
        )


def described(graph: CallGraph, programs: Sequence[Code], target: Target) -> PlannedProgram:
    """`programs` has one for each of the graph's calls."""
    memories, homes = _homes(graph, target)
    # The compiler's scratch takes no offset, so groups share whole buffers, the largest first.
    scratch = [_scratch(code.compiled) for code in programs]
    first = len(memories)
    for rank in range(max(map(len, scratch), default=0)):
        pairs = zip(programs, scratch, strict=True)
        slots = (c.compiled.buffers[rows[rank]] for c, rows in pairs if rank < len(rows))
        memories.append(Memory("arena", max(slot.nbytes for slot in slots)))
    tables: dict[bytes, int] = {}
    groups = []
    for call, (choice, compiled, configured), rows in zip(
        graph.calls, programs, scratch, strict=True
    ):
        locations = [
            Location(homes[source].memory, homes[source].offset + offset)
            for source, _, offset in call.views
        ]
        for row, slot in list(enumerate(compiled.buffers))[len(locations) :]:
            if slot.role == "table" and slot.data not in tables:
                tables[slot.data] = len(memories)
                memories.append(Memory("table", slot.nbytes, data=slot.data))
            table = slot.role == "table"
            locations.append(Location(tables[slot.data] if table else first + rows.index(row)))
        groups.append(PlannedGroup(call, choice, compiled, configured, tuple(locations)))
    launches = tuple(launch for group in groups for launch in group.launches)
    return PlannedProgram(tuple(memories), tuple(groups), launches)


def _scratch(compiled: Compiled) -> list[int]:
    rows = (row for row, slot in enumerate(compiled.buffers) if slot.role == "scratch")
    return sorted(rows, key=lambda row: -compiled.buffers[row].nbytes)


def _homes(graph: CallGraph, target: Target) -> tuple[list[Memory], Mapping[int, Location]]:
    """The memories that hold storages, and where each storage that is used lies."""
    storages = graph.storages
    lives: dict[int, arena.Lifetime] = {}
    for at, call in enumerate(graph.calls):
        for number in call.storages:
            first = lives[number].first if number in lives else at
            lives[number] = arena.Lifetime(first, at, storages[number].nbytes)
    own = {
        number: Memory("argument", storage.nbytes, number)
        for number, storage in enumerate(storages)
        if storage.kind == "argument"
    }
    own |= {n: Memory("output", storages[n].nbytes, at) for at, n in enumerate(graph.outputs)}
    for number in lives:
        if (kind := storages[number].kind) == "live" or kind == "constant":
            own[number] = Memory(kind, storages[number].nbytes, number)
    homes = {number: Location(at) for at, number in enumerate(own)}
    passed = {number: life for number, life in lives.items() if number not in own}
    spots, sizes = arena.placed(passed, target.max_buffer_bytes)
    for number, spot in spots.items():
        itemsize = dtypes.SIZE[storages[number].layout.dtype]
        homes[number] = Location(len(own) + spot.arena, spot.start // itemsize)
    return [*own.values(), *(Memory("arena", size) for size in sizes)], homes
