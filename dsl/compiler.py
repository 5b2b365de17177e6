"""The compiler's front door: a program and a config in, OpenCL C and its launches out."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tilecl.dsl import dtypes, ir
from tilecl.dsl.analysis.rounding import rounding_of
from tilecl.dsl.compiled import IMAGE, Argument, Compiled, Launch, slot_of, table_order
from tilecl.dsl.lowering.code import Function, all_values
from tilecl.dsl.lowering.effort import effort_of
from tilecl.dsl.lowering.kernels import lower
from tilecl.dsl.opencl.library import FunctionLibrary
from tilecl.dsl.opencl.printer import KernelPrinter, program_source
from tilecl.dsl.opencl.spelling import identifier
from tilecl.dsl.schedule.plan import Plan
from tilecl.dsl.schedule.space import plans, space_of
from tilecl.dsl.sizes import symbols
from tilecl.dsl.target import Target

#: Stored with each winner. Raise it when the same config comes to mean code of another speed.
VERSION = "2"


@dataclass(frozen=True)
class Lowered:
    """A program's kernels in the loop IR, in order."""

    program: ir.Program
    kernels: list[tuple[Plan, Function]]
    exact_division: bool

    @cached_property
    def rows(self) -> dict[ir.Buffer, int]:
        """Each buffer's row of the table."""
        used = (m.buffer for _, kernel in self.kernels for m in kernel.memories if m.buffer)
        return {buffer: row for row, buffer in enumerate(table_order(self.program, used))}

    def arguments(self, printer: KernelPrinter) -> tuple[Argument, ...]:
        found, names = [], printer.names
        for memory in printer.kernel.memories:
            if memory.buffer:
                row = self.rows[memory.buffer]
                found.append(Argument("buffer", row, names[memory], memory.dtype))
                if memory in printer.offsets:
                    found.append(Argument("offset", row, printer.offsets[memory], "int64"))
                if memory in printer.images:
                    found.append(Argument("buffer", row, printer.images[memory], IMAGE))
        numbers = (*self.program.scalars, *self.program.symbols)
        for scalar, value in printer.kernel.scalars.items():
            found.append(Argument("scalar", numbers.index(scalar), names[value], value.dtype))
        return tuple(found)


def compile_program(
    program: ir.Program,
    target: Target,
    config: Mapping[str, Any],
    misaligned: Collection[int] = frozenset(),
    show: Callable[[str, Function], None] = lambda name, kernel: None,
) -> Compiled:
    """`misaligned` holds the places in `program.buffers` of those that are not aligned."""
    code = lowered(program, target, config, misaligned)
    library, sources, launches, efforts = library_of([code], target), [], [], []
    for number, (plan, kernel) in enumerate(code.kernels):
        name = f"{identifier(program.name)}_{number}_kernel"
        printer = KernelPrinter(kernel, library)
        unstated = replace(target, state_group_size=False) if plan.registers else target
        sources.append(printer.source(name, unstated))
        needed = plan.needed_size if symbols(plan.needed_size) else ()
        arguments = code.arguments(printer)
        launches.append(Launch(name, (), arguments, plan.global_size, plan.local_size, needed))
        if target.phases:
            efforts.append(effort_of(kernel, math.prod(plan.global_size), plan.cooperative))
        show(name, kernel)  # for TILECL_DEBUG
    barriers = any(plan.cooperative for plan, _ in code.kernels)
    options = options_of([code], target, barriers) + library.options
    return Compiled(
        program_source(sources, library),
        options,
        tuple(slot_of(program, buffer) for buffer in code.rows),
        len(program.scalars) + len(program.symbols),
        tuple(replace(launch, options=options) for launch in launches),
        library.matrices.edit,
        program.symbols,
        tuple(efforts),
    )


def lowered(
    program: ir.Program,
    target: Target,
    config: Mapping[str, Any],
    misaligned: Collection[int],
    phased: bool = False,
) -> Lowered:
    """The kernels are `phased` if they are to be part of a merged one."""
    unaligned = {program.buffers[place] for place in misaligned}

    def for_target(target: Target, config: Mapping[str, Any]) -> Lowered:
        planned = list(plans(space_of(program, target), config))
        if phased:
            # A streamed load takes its memory to be constant throughout the launch.
            planned = [replace(plan, streamed=frozenset(), registers=None) for plan in planned]
        rounding = rounding_of([p.loop for p in planned], {v for p in planned for v in p.placed})
        kernels = [(plan, lower(plan, target, unaligned, rounding.fused)) for plan in planned]
        return Lowered(program, kernels, rounding.exact_division)

    code = for_target(target, config)
    if any(_too_wide(plan, kernel, target) for plan, kernel in code.kernels):
        # Lowering can need 64-bit lanes where the plan, from tighter ranges, foresaw 32.
        half = replace(target, max_vector_bytes=target.max_vector_bytes // 2)
        return for_target(half, space_of(program, half).fit(config))
    return code


def _too_wide(plan: Plan, kernel: Function, target: Target) -> bool:
    sizes = (value.width * dtypes.SIZE[value.dtype] for value in all_values(kernel.body))
    most = target.max_vector_bytes
    return 8 * plan.lanes > most and any(size > most for size in sizes)


def options_of(parts: Collection[Lowered], target: Target, barriers: bool) -> tuple[str, ...]:
    exact = any(part.exact_division for part in parts)
    registers = max((plan.registers or 0 for part in parts for plan, _ in part.kernels), default=0)
    wanted = {
        f"-cl-nv-maxrregcount={registers}": registers > 0,
        "-cl-fp32-correctly-rounded-divide-sqrt": exact and target.exact_divide,
        "-cl-opt-disable": barriers and not target.optimizes_barriers,
    }
    return tuple(option for option, needed in wanted.items() if needed)


def library_of(parts: Collection[Lowered], target: Target) -> FunctionLibrary:
    exact = any(part.exact_division for part in parts)
    library = FunctionLibrary(target, exact and not target.exact_divide)
    if any(
        node.dtype == "float64" for p in parts for loop in p.program.loops for node in loop.nodes
    ):
        library.extensions["cl_khr_fp64"] = None
    return library
