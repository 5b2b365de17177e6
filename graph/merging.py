"""Merges runs of a planned program's launches, so that the host has fewer to enqueue."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from tilecl.dsl.compiled import Compiled
from tilecl.dsl.merging import Configured, Phase, compile_merged, varying_groups
from tilecl.dsl.opencl.phases import COUNTER_BYTES
from tilecl.dsl.target import Target
from tilecl.graph.caching import cached
from tilecl.graph.description import Given, Location, Memory, PlannedLaunch, PlannedProgram
from tilecl.graph.runs import Candidate, runs_of


def merged(program: PlannedProgram, target: Target) -> PlannedProgram:
    if not target.phases:
        return program
    kernels = {
        (compiled, number): Candidate(launch, compiled.efforts[number], target)
        for compiled in {each.compiled for each in program.launches}
        for number, launch in enumerate(compiled.launches)
    }
    candidates = [kernels[each.compiled, each.number] for each in program.launches]
    values = [list(dict(_values(each, program.memories))) for each in program.launches]
    counters, launches = Location(len(program.memories)), []
    for run in runs_of(candidates, values, target):
        parts = program.launches[run.start : run.stop]
        launches.append(_one(parts, program.memories, counters, target) if parts[1:] else parts[0])
    if len(launches) == len(program.launches):
        return program
    memory = Memory("counters", COUNTER_BYTES * max(len(each.groups) for each in launches))
    return replace(program, memories=(*program.memories, memory), launches=tuple(launches))


def _values(planned: PlannedLaunch, memories: Sequence[Memory]) -> Iterator[tuple[Hashable, Given]]:
    """Each argument's value, after a key that equal ones share."""
    for argument, value in zip(planned.launch.arguments, planned.values, strict=True):
        if isinstance(value, Location) and argument.kind == "buffer":
            yield value.memory, Location(value.memory)
            continue
        if isinstance(value, Location) and not memories[value.memory].given:
            value = value.offset
        yield (repr(value), argument.dtype), value


def _one(
    parts: Sequence[PlannedLaunch], memories: Sequence[Memory], counters: Location, target: Target
) -> PlannedLaunch:
    values = dict(pair for part in parts for pair in _values(part, memories))
    numbers = {key: number for number, key in enumerate(values)}
    # Equal sources may have launches of other sizes.
    codes: dict[Compiled, Configured] = {}
    phases = [
        Phase(
            codes.setdefault(part.compiled, part.groups[0].configured),
            part.number,
            tuple(numbers[key] for key, _ in _values(part, memories)),
        )
        for part in parts
    ]
    launches = [part.launch for part in parts]
    order = list(codes.values())
    key = list(codes), [(order.index(p.code), *p[1:]) for p in phases], target
    compiled = cached(key, lambda: compile_merged(phases, launches, target))
    given = counters, *values.values(), *varying_groups(launches)
    return PlannedLaunch(compiled, 0, given, tuple(part.groups[0] for part in parts))
