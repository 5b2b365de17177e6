"""Compiles launches that follow each other into one, which saves the host's time for the rest."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilecl.dsl import ir, sizes
from tilecl.dsl.compiled import Argument, Compiled, Launch, grid_of
from tilecl.dsl.compiler import library_of, lowered, options_of
from tilecl.dsl.opencl.phases import MergedPrinter, Routine, RoutineCall
from tilecl.dsl.opencl.printer import KernelPrinter, program_source
from tilecl.dsl.sizes import Extent
from tilecl.dsl.target import Target


@dataclass(frozen=True, eq=False)
class Configured:
    """What `compile_program` is given."""

    program: ir.Program
    config: Mapping[str, Any]
    misaligned: Collection[int]


class Phase(NamedTuple):
    code: Configured
    #: Which of its launches.
    number: int
    #: For each of that launch's arguments, the number of the value that it takes.
    values: tuple[int, ...]


def varying_groups(launches: Sequence[Launch]) -> list[Extent]:
    """The distinct numbers of work-groups, along any dimension, that follow the lengths."""
    return list({n: None for launch in launches for n in grid_of(launch) if not isinstance(n, int)})


def compile_merged(phases: Sequence[Phase], launches: Sequence[Launch], target: Target) -> Compiled:
    """`launches` are the phases' own. The result has no table of buffers.

    Its launch takes the counters, the values in the order of their numbers, and `varying_groups`.
    """
    codes = dict.fromkeys(phase.code for phase in phases)
    programs = {c: lowered(c.program, target, c.config, c.misaligned, phased=True) for c in codes}
    library, sums = library_of(programs.values(), target), 0
    routines: dict[tuple[Configured, int], Routine] = {}
    values: dict[int, Argument] = {}
    calls = []
    for (code, number, own), launch in zip(phases, launches, strict=True):
        if (code, number) not in routines:
            plan, kernel = programs[code].kernels[number]
            printer = KernelPrinter(kernel, library, sums)
            arguments = programs[code].arguments(printer)
            routines[code, number] = Routine(printer, arguments, grid_of(launch), plan.cooperative)
            sums += len(printer.sums)
        for argument, at in zip(routines[code, number].arguments, own, strict=True):
            values.setdefault(at, replace(argument, index=at, name=f"x{at}"))
        calls.append(RoutineCall(routines[code, number], tuple(values[at] for at in own)))
    counts = {n: f"tilecl_groups{at}" for at, n in enumerate(varying_groups(launches))}
    arguments = (
        *(values[at] for at in range(len(values))),
        *(Argument("scalar", at, n, "uint32") for at, n in enumerate(counts.values(), len(values))),
    )
    merger, name = MergedPrinter(calls, counts, library), f"merged_{launches[0].name}"
    source = program_source(merger.sources(name, arguments, target), library)
    options = options_of(programs.values(), target, barriers=True) + library.options
    size = merger.items * sum(math.prod(grid_of(launch)) for launch in launches)
    most = merger.items * sum(math.prod(map(sizes.high, grid_of(each))) for each in launches)
    arguments = Argument("buffer", -1, "counters", "uint32"), *arguments
    merged = Launch(name, options, arguments, (most,), (merger.items,), (size,) * bool(counts))
    return Compiled(source, options, (), 0, (merged,), library.matrices.edit)
