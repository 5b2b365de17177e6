"""A merged kernel: several launches in one, each as a *phase* with work-groups of its own.

A work-group waits until those of the phase before have all finished, which a counter for each
phase tells. None waits for a later one, so they need not fit on the device together. They must
only start in the order of their numbers.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilecl.dsl.compiled import Argument
from tilecl.dsl.lowering.code import Query
from tilecl.dsl.lowering.effort import local_arrays
from tilecl.dsl.opencl.expressions import pointer_type
from tilecl.dsl.opencl.library import FunctionLibrary
from tilecl.dsl.opencl.printer import KernelPrinter, indented, kernel_source
from tilecl.dsl.opencl.spelling import type_name
from tilecl.dsl.sizes import Extent
from tilecl.dsl.target import Target

#: Each counter has a cache line to itself, so that waiting for one does not delay another.
COUNTER_BYTES = 128
_WORDS = COUNTER_BYTES // 4

_POINTER = "__global uchar *"
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"


@dataclass(frozen=True, eq=False)
class Routine:
    """A kernel that some phases run, as its own launch would."""

    printer: KernelPrinter
    arguments: tuple[Argument, ...]
    #: The work-groups along each dimension.
    groups: tuple[Extent, ...]
    cooperative: bool

    @property
    def items(self) -> int:
        return math.prod(self.printer.kernel.local_size)


class RoutineCall(NamedTuple):
    routine: Routine
    #: For each of its arguments, one of the merged kernel's.
    arguments: tuple[Argument, ...]


class MergedPrinter:
    """The kernel's first argument is the counters, which are zeros before and after a launch.

    `counts` has the name of an argument for each number of work-groups that is no constant.
    """

    def __init__(
        self, phases: Sequence[RoutineCall], counts: Mapping[Extent, str], library: FunctionLibrary
    ) -> None:
        self._phases, self._counts, self._library = phases, counts, library
        routines = dict.fromkeys(phase.routine for phase in phases)
        self._numbers = {routine: number for number, routine in enumerate(routines)}
        self.items = max(routine.items for routine in routines)

    def sources(self, name: str, arguments: Sequence[Argument], target: Target) -> list[str]:
        """A function for each routine, and then the kernel."""
        routines = self._numbers
        arrays = [local_arrays(routine.printer.kernel) for routine in routines]
        size = max(1, *(size for _, size in arrays))
        alignment = max((array.alignment for starts, _ in arrays for array in starts), default=1)
        slots = dict.fromkeys(slot for routine in routines for slot in _slots(routine))
        lines = [
            f"__local uchar boxes[{size}] __attribute__((aligned({alignment})));",
            *(line for routine in routines for line in routine.printer.registers()),
            "uint item = get_local_id(0), group = get_group_id(0), phase, routine, awaited;",
            *(f"{kind}{variable} = 0;" for variable, kind in slots),
            *self._search(0, len(self._phases)),
            "switch (routine) {",
            *(line for routine in routines for line in self._case(routine)),
            "}",
            *self._arrival(),
        ]
        parameters = ["__global uint *counters", *(_type_of(a) + a.name for a in arguments)]
        kernel = kernel_source(name, parameters, lines, (self.items,), self._library, target)
        return [*map(self._function, routines), kernel]

    def _groups(self, phases: Sequence[RoutineCall]) -> str:
        """An expression for the work-groups of some phases."""
        constant, terms = 0, []
        for routine, times in Counter(phase.routine for phase in phases).items():
            factor = times * math.prod(n for n in routine.groups if isinstance(n, int))
            if names := [self._counts[n] for n in routine.groups if not isinstance(n, int)]:
                terms.append(" * ".join([str(factor), *names]))
            else:
                constant += factor
        return " + ".join([*terms, str(constant)])

    def _search(self, low: int, high: int) -> Iterator[str]:
        """Finds a work-group's phase by halving, and its number there."""
        if high - low > 1:
            middle = (low + high) // 2
            before = self._groups(self._phases[low:middle])
            yield from (f"if (group < {before}) {{", *indented(self._search(low, middle)))
            yield "} else {"
            yield from indented([f"group -= {before};", *self._search(middle, high)])
            yield "}"
            return
        routine, arguments = self._phases[low]
        awaited = self._groups(self._phases[:low][-1:])
        yield f"phase = {low}, routine = {self._numbers[routine]}, awaited = {awaited};"
        pairs = zip(_slots(routine), arguments, strict=True)
        yield " ".join(f"{variable} = {argument.name};" for (variable, _), argument in pairs)

    def _case(self, routine: Routine) -> list[str]:
        printer = routine.printer
        pairs = zip(routine.arguments, _slots(routine), strict=True)
        values = {argument.name: variable for argument, (variable, _) in pairs}
        for memory in printer.kernel.memories:
            if memory.buffer:
                own = printer.names[memory]
                values[own] = f"({pointer_type(memory)}){values[own]}"
        given = [*values.values(), "boxes", "item", "group", *self._varying(routine)]
        call = [f"tilecl_routine{self._numbers[routine]}({', '.join(given)});"]
        if routine.items < self.items and routine.cooperative:
            # NVIDIA's barriers do not wait for work-items that have ended.
            call.insert(0, f"if (item >= {routine.items}) return;")
        elif routine.items < self.items:
            call = [f"if (item < {routine.items})", *indented(call)]
        wait = f"{self._library.phased('await')}(counters + (phase - 1) * {_WORDS}, awaited);"
        lines = [f"if (item == 0 && phase) {wait}", _BARRIER, *call, "break;"]
        return [f"case {self._numbers[routine]}:", *indented(lines)]

    def _arrival(self) -> list[str]:
        """The last work-group of all clears the counters."""
        last, counter = len(self._phases) - 1, f"counters + phase * {_WORDS}"
        lines = [
            f"if (phase < {last})",
            f"    {self._library.phased('arrive')}({counter});",
            f"else if (atomic_inc({counter}) + 1 == {self._groups(self._phases[last:])})",
            f"    for (uint n = 0; n <= {last}; n++) counters[n * {_WORDS}] = 0;",
        ]
        return [_BARRIER, "if (item == 0) {", *indented(lines), "}"]

    def _varying(self, routine: Routine) -> list[str]:
        return list({self._counts[n]: None for n in routine.groups if not isinstance(n, int)})

    def _function(self, routine: Routine) -> str:
        printer, shape = routine.printer, routine.printer.kernel.local_size
        groups = [n if isinstance(n, int) else self._counts[n] for n in routine.groups]
        queries = {}
        for axis, size in enumerate(shape):
            item, group = _digit("tilecl_item", shape, axis), _digit("tilecl_group", groups, axis)
            queries[Query("get_local_id", axis)] = item
            queries[Query("get_group_id", axis)] = group
            queries[Query("get_global_id", axis)] = f"{group} * {size} + {item}"
        arrays = []
        for array, start in local_arrays(printer.kernel)[0].items():
            kind = pointer_type(array)
            arrays.append(f"{kind}{printer.names[array]} = ({kind})(tilecl_boxes + {start});")
        own = ["tilecl_item", "tilecl_group", *self._varying(routine)]
        more = ", uint ".join(["__local uchar *tilecl_boxes", *own])
        head = ",\n".join(indented([*printer.parameters(), more]))
        body = "\n".join(indented([*arrays, *printer.body(queries)]))
        name = f"tilecl_routine{self._numbers[routine]}"
        return f"static inline __attribute__((always_inline)) void {name}(\n{head})\n{{\n{body}\n}}"


def _type_of(argument: Argument) -> str:
    return _POINTER if argument.kind == "buffer" else f"{type_name(argument.dtype)} "


def _slots(routine: Routine) -> list[tuple[str, str]]:
    """The variable that holds each argument, and its type. Routines share them."""
    counts, slots = Counter[str](), []
    for argument in routine.arguments:
        stem = "memory" if argument.kind == "buffer" else argument.dtype
        slots.append((f"{stem}_{counts[stem]}", _type_of(argument)))
        counts[stem] += 1
    return slots


def _digit(index: str, counts: Sequence[int | str], axis: int) -> str:
    """A flat index's part along one dimension. The first is the fastest."""
    below = "".join(f" / {count}" for count in counts[:axis] if count != 1)
    return index + below + f" % {counts[axis]}" * any(n != 1 for n in counts[axis + 1 :])
