"""A kernel of the loop IR as a function of OpenCL C, and a program as its source."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from tilecl.dsl.lowering.code import (
    Assign,
    Barrier,
    Block,
    Break,
    Collect,
    Copy,
    For,
    Function,
    If,
    Let,
    Memory,
    Multiply,
    OnUnit,
    Pointer,
    Prefetch,
    Query,
    Read,
    Rescale,
    Settle,
    Statement,
    Sums,
    Vacate,
    Value,
    Variable,
    Write,
    all_values,
    blocks,
    operands,
)
from tilecl.dsl.opencl.expressions import Expressions, pointer_type
from tilecl.dsl.opencl.library import FunctionLibrary
from tilecl.dsl.opencl.spelling import Identifiers, type_name
from tilecl.dsl.target import Target

_INDENT = "    "

#: The values that a call takes as an array. No name of a user's begins so.
_ARRAY = "tilecl_values"


def program_source(kernels: Sequence[str], library: FunctionLibrary) -> str:
    """The library's functions may be contracted, but kernels fuse only where they say so."""
    pragmas = [f"#pragma OPENCL EXTENSION {name} : enable" for name in library.extensions]
    unfused = "#pragma OPENCL FP_CONTRACT OFF"
    sections = ["\n".join(pragmas), "\n".join(library.source), unfused, *kernels]
    return "\n\n".join(filter(None, sections)) + "\n"


def kernel_source(
    name: str,
    parameters: Sequence[str],
    lines: Sequence[str],
    local_size: Sequence[int],
    library: FunctionLibrary,
    target: Target,
) -> str:
    size = ", ".join(map(str, (*local_size, 1, 1)[:3]))
    attribute = f"__attribute__((reqd_work_group_size({size})))\n" * target.state_group_size
    if target.stop_vectorizer:
        library.extensions["cl_intel_vec_len_hint"] = None
        attribute += "__attribute__((intel_vec_len_hint(1)))\n"
    head = f",\n{_INDENT}".join(parameters)
    body = "".join(f"{line}\n" for line in indented(lines))
    return f"{attribute}__kernel void {name}(\n{_INDENT}{head})\n{{\n{body}}}"


def indented(lines: Iterable[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def has_offset(memory: Memory) -> bool:
    return memory.buffer is not None and memory.buffer.role in ("argument", "output")


class KernelPrinter:
    """Its parameters are the buffers, each with any offset and image, then the scalars."""

    def __init__(self, kernel: Function, library: FunctionLibrary, first_sums: int = 0) -> None:
        """Sums of matrix units that share an OpenCL kernel each have a number of their own."""
        self.kernel, self._library = kernel, library
        self._expressions = Expressions(library)
        self._fresh = Identifiers().fresh
        self._variables: dict[Variable, str] = {}
        self.names = self._expressions.names
        self.names |= {memory: self._fresh(memory.name) for memory in kernel.memories}
        self.names |= {value: self._fresh(value.hint) for value in kernel.scalars.values()}
        statements = (statement for block in blocks(kernel.body) for statement in block.statements)
        sums = (statement for statement in statements if isinstance(statement, Sums))
        self.sums = {each: number for number, each in enumerate(sums, first_sums)}
        self.names |= {each: self._fresh("acc") for each in self.sums}
        self.offsets = {
            m: self._fresh(f"{m.name}_offset") for m in kernel.memories if has_offset(m)
        }
        values = all_values(kernel.body) if any(m.imaged for m in kernel.memories) else ()
        reads = (v for v in values if isinstance(v.op, Read) and v.address.is_texel(v))
        imaged = {read.address.memory for read in reads}
        self.images = {m: self._fresh(f"{m.name}_image") for m in kernel.memories if m in imaged}
        self._expressions.images |= {m: (n, self.offsets.get(m)) for m, n in self.images.items()}

    def source(self, name: str, target: Target) -> str:
        lines = [
            f"__local {type_name(memory.dtype)} {self.names[memory]}[{memory.last + 1}] "
            f"__attribute__((aligned({memory.alignment})));"
            for memory in self.kernel.memories
            if memory.buffer is None
        ]
        lines += [*self.registers(), *self.body({})]
        size = self.kernel.local_size
        return kernel_source(name, self.parameters(), lines, size, self._library, target)

    def parameters(self) -> list[str]:
        parameters, names = [], self.names
        for memory in self.kernel.memories:
            if memory.buffer is None:
                continue
            # Other work-items write what this one reads again.
            restrict = "" if memory.reread else "restrict "
            parameters.append(f"{pointer_type(memory)}{restrict}{names[memory]}")
            if memory in self.offsets:
                parameters[-1] += f", long {self.offsets[memory]}"
            if memory in self.images:
                parameters[-1] += f", __read_only image1d_buffer_t {self.images[memory]}"
        return parameters + [
            f"{type_name(v.dtype)} {names[v]}" for v in self.kernel.scalars.values()
        ]

    def registers(self) -> list[str]:
        """The declarations that must stand at the start of an OpenCL kernel."""
        declare = self._library.matrices.declare
        functions = (declare(sums.product, number) for sums, number in self.sums.items())
        return [f"{function}();" for function in functions if function]

    def body(self, queries: Mapping[Query, str]) -> list[str]:
        """`queries` has expressions that stand for the work-item functions."""
        names, self._expressions.queries = self.names, queries
        return [
            *(f"{names[memory]} += {offset};" for memory, offset in self.offsets.items()),
            *(f"{type_name(s.product.dtype)} {names[s]}[{s.product.sums}];" for s in self.sums),
            *self._block(self.kernel.body),
        ]

    def _block(self, block: Block) -> list[str]:
        outer = dict(self.names)
        lines = [line for statement in block.statements for line in self._statement(statement)]
        self.names.clear()
        self.names |= outer
        return lines

    def _nested(self, block: Block) -> list[str]:
        return indented(self._block(block))

    def _statement(self, statement: Statement) -> Iterator[str]:
        text = self._expressions.text
        match statement:
            case Let(value, source):
                given = (
                    self._variables[source]
                    if isinstance(source, Variable)
                    else text(source or value)
                )
                yield f"{self._declaration(value)} = {given};"
            case Assign(variable, value, declares):
                if declares:
                    self._variables[variable] = self._fresh(variable.name)
                kind = f"{type_name(variable.dtype, variable.width)} " * declares
                yield f"{kind}{self._variables[variable]} = {self._expressions.rounded(value)};"
            case Write():
                yield self._store(statement)
            case Prefetch(pointer):
                yield f"{self._library.prefetch(text(pointer))};"
            case Vacate():
                yield f"{self._library.vacate()}();"
            case For(index, start, stop, body):
                declared, name = self._declaration(index), self.names[index]
                yield f"for ({declared} = {text(start)}; {name} < {text(stop)}; {name}++) {{"
                yield from (*self._nested(body), "}")
            case Break(condition):
                yield f"if ({text(condition)}) break;"
            case If(body=body) if not body.conditional:
                yield from self._block(body)
            case If(condition, body, otherwise):
                yield from (f"if ({text(condition)}) {{", *self._nested(body))
                if otherwise:
                    yield from ("} else {", *self._nested(otherwise))
                yield "}"
            case Barrier(updating=updating):
                yield f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * updating});"
            case Copy() | Sums() | Multiply() | Rescale() | Settle() | Collect():
                function, *arguments = self._on_unit(statement)
                call = f"{function}({', '.join(map(str, arguments))});"
                if _ARRAY in arguments:
                    items = statement.left if type(statement) is Multiply else operands(statement)
                    yield from ("{", _INDENT + self._array(items), _INDENT + call, "}")
                elif function:
                    yield call

    def _on_unit(self, statement: OnUnit) -> tuple[str | None, ...]:
        """The function to call, if any, and its arguments."""
        functions, text = self._library.matrices, self._expressions.text
        if isinstance(statement, Settle):
            return (functions.settle(statement.unit, statement.copies, statement.products),)
        if isinstance(statement, Copy):
            mask, fill = statement.mask, statement.fill
            ends = map(
                self._expressions.address, statement.pointers, (statement.to, statement.source)
            )
            copy = functions.copy(statement.words, not fill.high, statement.kept)
            return copy, *ends, text(mask), text(fill)
        sums = statement if isinstance(statement, Sums) else statement.sums
        own, name = (sums.product, self.sums[sums]), self.names[sums]
        match statement:
            case Multiply(_, left, right, lane):
                factors = (
                    _ARRAY if sums.product.held else self._box(*left),
                    self._box(*right),
                )
                return functions.multiply(*own), name, *factors, text(lane)
            case Rescale():
                return functions.rescale(*own), name, _ARRAY
            case Collect(_, lane):
                return functions.collect(*own), name, text(lane)
        return functions.clear(*own), name

    def _box(self, pointer: Value, slot: Value) -> str:
        text = self._expressions.text
        return f"(__local const uchar *){text(pointer)}, {text(slot)}"

    def _array(self, values: Sequence[Value]) -> str:
        items = ", ".join(map(self._expressions.text, values))
        return f"{type_name(values[0].dtype, values[0].width)} {_ARRAY}[] = {{{items}}};"

    def _declaration(self, value: Value) -> str:
        if isinstance(value.op, Pointer):
            self.names[value] = self._fresh("p")
            return f"{pointer_type(value.op.memory)}{self.names[value]}"
        self.names[value] = self._fresh(value.hint)
        return f"{type_name(value.dtype, value.width)} {self.names[value]}"

    def _store(self, store: Write) -> str:
        expressions, value, mask = self._expressions, store.value, store.mask
        text, address = expressions.text(value), expressions.address(store.pointer, store.address)
        local = store.address.memory.buffer is None
        if store.combine:
            line = f"{self._library.atomic(store.combine, value.dtype, local)}({address}, {text});"
        elif mask and mask.width > 1:
            function = self._library.storing("store_some", value.dtype, value.width)
            return f"{function}({text}, {address}, {expressions.text(mask)});"
        elif store.address.streams(value):
            function = self._library.streamed_store(value.dtype, value.width)
            line = f"{function}({text}, {address});"
        elif value.width > 1 and not store.address.aligned:
            line = f"{self._library.store(text, address, value.dtype, value.width, local)};"
        else:
            line = f"{expressions.element(store.pointer, store.address, value)} = {text};"
        return f"if ({expressions.text(mask)}) {line}" if mask else line
