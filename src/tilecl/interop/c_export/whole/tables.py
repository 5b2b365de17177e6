"""The tables of model.c. `agent/model/tables.h` says what each field means."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from tilecl.dsl import dtypes, sizes
from tilecl.dsl.compiled import IMAGE, Compiled
from tilecl.graph.description import Computed, Location, PlannedLaunch
from tilecl.interop.c_export.literals import PIECE, block, row, string
from tilecl.interop.c_export.whole.memories import Memories, most_bytes
from tilecl.interop.c_export.whole.plans import Plan
from tilecl.interop.c_export.whole.subject import Setting, Subject, Terminal
from tilecl.interop.c_export.whole.values import Values, real_literal, whole_literal
from tilecl.runtime.store.records import DeviceRecord

#: How many short items go on one line.
_LINE = 8


class File(NamedTuple):
    name: str
    nbytes: int
    checksum: int

    def __str__(self) -> str:
        return row([string(self.name), f"{self.nbytes}u", f"UINT64_C({self.checksum:#x})"])


def programs_of(plans: Iterable[Plan]) -> dict[str, Compiled]:
    """The distinct ones by their source, in the order in which kernels.cl holds them."""
    return dict(pair for plan in plans for pair in plan.program.programs.items())


class Tables:
    def __init__(
        self, subject: Subject, plans: Sequence[Plan], memories: Memories, record: DeviceRecord
    ) -> None:
        self._subject, self._plans, self._memories, self._record = subject, plans, memories, record
        self._values = Values(subject)
        self._programs = programs_of(plans)
        self._definitions: list[str] = []

    def render(self, weights: File, kernels: File) -> str:
        self._describe()
        steps, arguments, plans = self._launches()
        ports, places = self._ports()
        memories = [row([f"{m.nbytes}u", int(m.data is not None)]) for m in self._memories.all]
        sources = [self._source(at, each) for at, each in enumerate(self._programs.values())]
        self._values.place(0)  # so that there is an array
        values = self._values.fixed
        fields = [
            f"&description, {string(self._record.driver[:PIECE])}, {self._record.limits.cpu:d}",
            str(weights),
            str(kernels),
            ", ".join(str(len(each)) for each in (memories, sources, steps, arguments, values)),
            self._array("tcl_memory", "memories", memories, _LINE),
            self._array("tcl_source", "sources", sources),
            self._array("tcl_step", "steps", steps),
            self._array("tcl_argument", "arguments", arguments, _LINE),
            self._array("tcl_plan", "plans", plans),
            self._array("tcl_port", "ports", ports, _LINE),
            self._array("uint32_t", "places", places, _LINE),
            self._array("int64_t", "fixed_values", values, _LINE),
            self._resize(),
            self._compute(),
        ]
        return "\n\n".join(
            [*self._definitions, f"static const tcl_tables tables = {block(fields)};"]
        )

    def _array(self, kind: str, name: str, items: Sequence[object], width: int = 1) -> str:
        """An expression for a new array. C has no empty ones."""
        if not items:
            return "NULL"
        texts = list(map(str, items))
        lines = [", ".join(texts[at : at + width]) for at in range(0, len(texts), width)]
        body = block(lines) if len(lines) > 1 else row(lines)
        self._definitions.append(f"static const {kind} {name}[] = {body};")
        return name

    def _function(self, name: str, first: str, statements: Iterable[str]) -> str:
        body = "".join(f"    {each}\n" for each in statements)
        self._definitions.append(f"static int {name}(const {first}, int64_t *values) {{\n{body}}}")
        return name

    def _describe(self) -> None:
        subject = self._subject
        inputs = [self._tensor(f"input{at}", each) for at, each in enumerate(subject.inputs)]
        outputs = [self._tensor(f"output{at}", each) for at, each in enumerate(subject.outputs)]
        lengths = [row([string(s.name[:PIECE]), s.low, s.high]) for s in subject.lengths]
        numbers = list(map(_number, subject.settings))
        fields = [
            string(self._record.name[:PIECE]),
            ", ".join(str(len(each)) for each in (inputs, outputs, lengths, numbers)),
            self._array("tilecl_tensor", "input_tensors", inputs),
            self._array("tilecl_tensor", "output_tensors", outputs),
            self._array("tilecl_dimension", "dimensions", lengths),
            self._array("tilecl_number", "scalars", numbers),
        ]
        self._definitions.append(f"static const tilecl_description description = {block(fields)};")

    def _tensor(self, prefix: str, terminal: Terminal) -> str:
        layout, quant = terminal.layout, terminal.layout.quant
        shape = [max(sizes.high(n), 0) for n in layout.shape]
        scales = list(map(real_literal, np.ravel(quant.scale))) if quant else []
        zeros = np.ravel(quant.zero_point).tolist() if quant else []
        return row(
            [
                string(terminal.name[:PIECE]),
                string(layout.dtype),
                len(shape),
                self._array("int64_t", f"{prefix}_shape", shape, _LINE),
                f"{most_bytes(layout)}u",
                len(scales),
                (quant.axis or 0) % max(len(shape), 1) if quant else 0,
                self._array("double", f"{prefix}_scales", scales, _LINE),
                self._array("int64_t", f"{prefix}_zero_points", zeros, _LINE),
                int(terminal.memory in self._subject.program.written),
            ]
        )

    def _source(self, number: int, compiled: Compiled) -> str:
        edit = compiled.edit
        texts = (
            [string(edit.option), *map(string, chain(*edit.replacements)), "NULL"] if edit else []
        )
        return row(
            [
                len(compiled.source.encode()),
                string(" ".join(compiled.options)),
                self._array("char *const", f"edit{number}", texts),
            ]
        )

    def _launches(self) -> tuple[list[str], list[str], list[str]]:
        """The steps, their arguments, and the plans."""
        steps, arguments, plans = list[str](), list[str](), list[str]()
        programs = {source: at for at, source in enumerate(self._programs)}
        for plan, memories in zip(self._plans, self._memories.of_plans, strict=True):
            first = len(steps)
            for planned in plan.program.launches:
                launch = planned.launch
                size = (*(launch.needed_size or launch.global_size), 1, 1)[:3]
                counts = len(arguments), len(launch.arguments), len(launch.local_size)
                shape = row(map(self._values.place, size)), row((*launch.local_size, 1, 1)[:3])
                name = string(launch.name)
                steps.append(row([name, programs[planned.compiled.source], *counts, *shape]))
                arguments += self._arguments(planned, memories)
            plans.append(row([first, len(steps) - first]))
        return steps, arguments, plans

    def _arguments(self, planned: PlannedLaunch, memories: Sequence[int]) -> Iterator[str]:
        for argument, value in zip(planned.launch.arguments, planned.values, strict=True):
            if isinstance(value, Location) and argument.kind == "buffer":
                kind = "TCL_AS_IMAGE" if argument.dtype == IMAGE else "TCL_AS_MEMORY"
                yield row([kind, memories[value.memory]])
                continue
            if isinstance(value, Computed):
                place = self._values.place(value.formula, value.dtype)
            else:
                number = value.offset if isinstance(value, Location) else value
                place = self._values.place(number, argument.dtype)
            yield row([dtypes.SIZE[argument.dtype], place])

    def _ports(self) -> tuple[list[str], list[int]]:
        ports, places = [], list[int]()
        terminals = (*self._subject.inputs, *self._subject.outputs)
        for (_, layout, *_), source in zip(terminals, self._memories.sources, strict=True):
            ports.append(row([len(places), source]))
            places += map(self._values.place, (layout.size * layout.itemsize, *layout.shape))
        return ports, places

    def _resize(self) -> str:
        values, last = self._values, len(self._plans) - 1
        statements = [
            "(void)lengths, (void)values;",
            *(f"if ({values.size(n)} < 0) return -1;" for n in self._subject.program._signed),
            *values.sized,
            *(f"if ({plan.condition}) return {at};" for at, plan in enumerate(self._plans[:last])),
            f"return {last};",
        ]
        return self._function("resize", "int64_t *lengths", statements)

    def _compute(self) -> str:
        statements = "int fine = 1;", "(void)numbers, (void)values;", *self._values.computed
        return self._function("compute", "tilecl_number *numbers", [*statements, "return fine;"])


def _number(setting: Setting) -> str:
    name, dtype, value = setting
    whole = dtype in dtypes.RANGE
    number = whole_literal(int(value)) if whole else 0
    return row([string(name[:PIECE]), int(whole), number, real_literal(value)])
